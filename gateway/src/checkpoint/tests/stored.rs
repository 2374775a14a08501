//! What goes into the store comes out exactly, now and in every later release.

use arq_files::{Answer, Entry, Kind, Order, Scope, Stat, receive, send};

use super::rig::Rig;
use crate::checkpoint::catalog::Reason;
use crate::files::Connection;
use crate::snapshot::Thrift;

#[tokio::test(flavor = "multi_thread")]
async fn random_trees_come_back_exactly_in_any_order_and_after_a_sweep() {
    for seed in 0..4 {
        let rig = Rig::new();
        let mut trees = Vec::new();
        for step in 0..4 {
            rig.tree(&format!("grow {seed}-{step}"));
            trees.push((rig.checkpoint().await.number, rig.tree("show")));
            if step == 1 {
                rig.restore(1).await;
            }
        }
        rig.shelf
            .edit(&rig.sandbox.id, |it| {
                it.remove(3);
                Ok(())
            })
            .unwrap();
        assert!(rig.shelf.sweep(Thrift::None, 0).unwrap());
        for index in [0, 3, 1, 3] {
            rig.tree(&format!("grow {seed}-after-{index}"));
            rig.restore(trees[index].0).await;
            assert_eq!(
                rig.tree("show"),
                trees[index].1,
                "seed {seed}, tree {index}"
            );
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn only_what_changed_is_stored_and_written_back() {
    let rig = Rig::new();
    rig.sh("mkdir a b; head -c 3M /dev/urandom >a/large; echo one >b/small; ln b/small a/link");
    assert_eq!(rig.checkpoint().await.files_changed, 3);
    let (tree, inode) = (rig.tree("show"), rig.sh("stat -c %i,%z a/large"));
    assert_eq!(rig.take(Reason::Turn, None).await.unwrap(), None);
    rig.sh("chmod 644 b/small; echo x >../home/note");
    assert_eq!(rig.take(Reason::Edit, None).await.unwrap(), None);

    rig.sh("cp a/large copy; mv b c");
    let second = rig.take(Reason::Turn, None).await.unwrap().unwrap();
    assert_eq!((second.number, second.files_changed), (2, 3));
    assert!(second.bytes_added < 10_000, "{second:?}");
    rig.restore(1).await;
    assert_eq!(
        (rig.tree("show"), rig.sh("stat -c %i,%z a/large")),
        (tree, inode)
    );
}

/// Serves one file of three bytes, for which `read` gives the answers at each attempt.
async fn take_from(rig: &Rig, read: fn(usize, Entry, &mut Vec<u8>)) -> Result<Vec<String>, String> {
    let connection = Connection::to_thread(rig.connect().scope, move |mut peer| {
        let _: Scope = receive(&mut peer)?;
        let stat = |kind, size, seconds| {
            Stat::new(kind, 0o644, size, arq_files::Time { seconds, nanos: 0 })
        };
        let (mut attempt, mut answers) = (0, Vec::new());
        loop {
            if receive::<Order>(&mut peer)? == Order::List {
                attempt += 1;
                for (depth, name, kind, size) in
                    [(0, "workspace", Kind::Folder, 0), (1, "f", Kind::File, 3)]
                {
                    let stat = Some(stat(kind, size, 10 * attempt as i64));
                    send(
                        &mut answers,
                        &Answer::Listed {
                            depth,
                            name: name.into(),
                            stat,
                        },
                    )?;
                }
                send(&mut answers, &Answer::Done)?;
            } else {
                send(
                    &mut answers,
                    &Answer::Entry(Entry::plain(stat(Kind::Folder, 0, 0))),
                )?;
                send(&mut answers, &Answer::End { is_steady: true })?;
                read(
                    attempt,
                    Entry::plain(stat(Kind::File, 3, attempt as i64)),
                    &mut answers,
                );
            }
            std::io::Write::write_all(&mut peer, &answers)?;
            if std::mem::take(&mut answers).ends_with(b"!") {
                return Ok(());
            }
        }
    });
    let taken = rig
        .take_from(connection.unwrap(), Reason::Manual, None)
        .await;
    taken
        .map(|it| it.unwrap().unsteady)
        .map_err(|it| it.to_string())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_that_changes_is_read_again_or_marked_and_a_broken_answer_lists_nothing() {
    fn answer(entry: Entry, is_steady: bool, to: &mut Vec<u8>) {
        send(to, &Answer::Entry(entry)).unwrap();
        to.extend(b"abc");
        send(to, &Answer::End { is_steady }).unwrap();
    }
    let rig = Rig::new();
    let cut_off = take_from(&rig, |_, entry, to| {
        send(to, &Answer::Entry(entry)).unwrap();
        to.push(b'!');
    });
    assert!(cut_off.await.unwrap_err().contains("cut off"));
    let false_size = take_from(&rig, |_, mut entry, to| {
        entry.stat.size = 2;
        answer(entry, true, to);
    });
    assert!(false_size.await.unwrap_err().contains("rubbish"));
    let endless = take_from(&rig, |_, mut entry, to| {
        entry.stat.size = 1 << 60;
        answer(Entry::plain(entry.stat), true, to);
    });
    assert!(endless.await.unwrap_err().contains("1 TiB"));
    assert!(rig.numbers().is_empty());

    let always = take_from(&rig, |_, entry, to| answer(entry, false, to));
    assert_eq!(always.await.unwrap(), ["workspace/f"]);
    let once = take_from(&rig, |attempt, entry, to| answer(entry, attempt > 1, to));
    assert!(once.await.unwrap().is_empty());
}

const FIXTURE: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../tests/fixtures/v1/checkpoints"
);

/// The fixture's key is all zeros, so that none is kept with it.
const ZERO_KEY: &str = r#"mkdir -p state/checkpoints/alice; z() { head -c $1 /dev/zero | base64; }
    echo "{\"mac\":{\"k\":\"$(z 16)\",\"r\":\"$(z 16)\"},\"encrypt\":\"$(z 32)\"}" >state/checkpoints/alice/key.json"#;

#[tokio::test(flavor = "multi_thread")]
async fn format_1_opens_whole_and_takes_more() {
    let rig = Rig::with(&format!(
        "{ZERO_KEY}; cp -r {FIXTURE}/alice state/checkpoints"
    ));
    assert_eq!(rig.numbers(), [1, 2]);
    for number in [1, 2] {
        rig.restore(number).await;
        let expected = std::fs::read_to_string(format!("{FIXTURE}/tree-{number}.txt")).unwrap();
        assert_eq!(rig.tree("show"), expected);
    }
    let third = rig.checkpoint().await;
    assert_eq!((third.number, third.files_changed), (3, 0));
}
