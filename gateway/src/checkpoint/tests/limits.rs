//! Which checkpoints make room, and when a new one is refused.

use super::rig::Rig;
use crate::checkpoint::catalog::Reason;
use crate::config::Size;
use crate::snapshot::Thrift;

const MIB: u64 = 1 << 20;

/// Replaces a file with so many new bytes, and takes a checkpoint.
async fn turn(rig: &Rig, mebibytes: u64, label: Option<&str>) -> Result<(), String> {
    rig.sh(&format!("head -c {mebibytes}M /dev/urandom >data"));
    let reason = label.map_or(Reason::Turn, |_| Reason::Manual);
    rig.take(reason, label)
        .await
        .map(drop)
        .map_err(|it| it.to_string())
}

fn swept_mebibytes(rig: &Rig) -> u64 {
    assert!(rig.shelf.sweep(Thrift::None, 0).unwrap());
    rig.shelf.use_store().unwrap().store.size() / MIB
}

#[tokio::test(flavor = "multi_thread")]
async fn the_first_and_the_labelled_stay_and_past_keep_a_new_one_is_refused() {
    let mut rig = Rig::new();
    rig.limits.sandbox.keep = 4.try_into().unwrap();
    for label in [None, None, Some("a"), None, None, None] {
        turn(&rig, 1, label).await.unwrap();
    }
    assert_eq!(
        (rig.numbers(), swept_mebibytes(&rig)),
        (vec![1, 3, 5, 6], 4)
    );
    for label in ["b", "c"] {
        turn(&rig, 1, Some(label)).await.unwrap();
    }
    assert!(
        turn(&rig, 1, None)
            .await
            .unwrap_err()
            .contains("`keep` of 4")
    );
    assert_eq!(
        (rig.numbers(), swept_mebibytes(&rig)),
        (vec![1, 3, 7, 8], 4)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_size_limit_drops_the_oldest_and_a_refusal_drops_nothing() {
    for limit in ["max_size", "max_checkpoint_size_per_user"] {
        let mut rig = Rig::new();
        match limit {
            "max_size" => rig.limits.sandbox.max_size = Size(7 * MIB),
            _ => rig.limits.user = Size(7 * MIB),
        }
        for _ in 0..5 {
            turn(&rig, 2, None).await.unwrap();
        }
        assert_eq!((rig.numbers(), swept_mebibytes(&rig)), (vec![1, 4, 5], 6));
        for too_much in [6, 40] {
            assert!(
                turn(&rig, too_much, None)
                    .await
                    .unwrap_err()
                    .contains(limit)
            );
            assert!(rig.shelf.use_store().unwrap().store.size() <= 14 * MIB);
            assert_eq!((rig.numbers(), swept_mebibytes(&rig)), (vec![1, 4, 5], 6));
        }
        rig.restore(4).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_written_into_the_reserve_and_no_sweep_runs_beside_a_reader() {
    let mut rig = Rig::new();
    turn(&rig, 1, None).await.unwrap();
    rig.limits.reserve = Size(u64::MAX);
    assert!(
        turn(&rig, 1, None)
            .await
            .unwrap_err()
            .contains("min_free_disk")
    );
    let in_use = rig.shelf.use_store().unwrap();
    assert!(!rig.shelf.sweep(Thrift::None, 0).unwrap());
    assert_eq!(in_use.store.size() / MIB, 1);
}
