//! Who loses lines when the log is full.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use super::{commands, other_sandbox, refused_login, run, session, wait};
use crate::audit::Event;
use crate::audit::testing::{Rig, sandbox_of};

const MAX_SIZE: usize = 64 << 10;

fn pruned_rig(file_size: &str) -> Rig {
    let rig = Rig::with(&format!("file_size = '{file_size}'\nmax_size = '64KiB'"));
    tokio::spawn(rig.audit.clone().keep_pruning());
    rig
}

/// The log's files by name, once they are pruned. Together they must be within the limit.
async fn files(rig: &Rig) -> BTreeMap<String, String> {
    wait(1).await;
    let entries = fs::read_dir(rig.path("audit")).unwrap().map(Result::unwrap);
    let read = |entry: fs::DirEntry| {
        let name = entry.file_name().into_string().unwrap();
        (name, fs::read_to_string(entry.path()).unwrap())
    };
    let files: BTreeMap<_, _> = entries.map(read).collect();
    assert!(files.values().map(String::len).sum::<usize>() <= MAX_SIZE);
    files
}

fn padded(n: usize) -> String {
    format!("{n:<2000}")
}

#[tokio::test(start_paused = true)]
async fn a_user_who_floods_loses_her_own_oldest_lines_and_the_timeline_says_how_many() {
    // The second size would leave no room for any rotated file.
    for file_size in ["8KiB", "1GiB"] {
        let rig = pruned_rig(file_size);
        let mut bobs = Vec::new();
        for n in 0..300 {
            if n % 10 == 0 {
                bobs.push(n.to_string());
                run(&rig, "bob", &n.to_string()).await;
            }
            run(&rig, "alice", &padded(n)).await;
        }
        let files = files(&rig).await;
        assert!(files.len() < 20, "{:?}", files.keys());
        assert_eq!(commands(&rig, "bob").await, bobs);

        let lines = rig.timeline("alice").await;
        let marks = lines.iter().take_while(|line| line["event"] == "dropped");
        let dropped: u64 = marks.map(|mark| mark["count"].as_u64().unwrap()).sum();
        let newest: Vec<_> = (dropped as usize..300).map(padded).collect();
        assert!(newest.len() > 5);
        assert_eq!(commands(&rig, "alice").await, newest);
    }
}

#[tokio::test(start_paused = true)]
async fn strangers_push_out_nothing_even_of_a_user_who_holds_most_of_the_log() {
    let rig = pruned_rig("8KiB");
    for n in 0..22 {
        run(&rig, "alice", &padded(n)).await;
    }
    for _ in 0..1000 {
        rig.audit.record(None, refused_login()).await;
        wait(1).await;
    }
    let files = files(&rig).await;
    assert_eq!(commands(&rig, "alice").await.len(), 22);
    assert!(
        files
            .values()
            .any(|text| text.contains(r#""event":"dropped""#))
    );
}

#[tokio::test(start_paused = true)]
async fn a_sandbox_does_not_push_out_what_its_owner_did() {
    let rig = pruned_rig("8KiB");
    run(&rig, "alice", "first").await;
    for n in 0..100 {
        let noise = Event::Stopped { reason: padded(n) };
        rig.audit.record(Some(&sandbox_of("alice")), noise).await;
    }
    files(&rig).await;
    assert_eq!(commands(&rig, "alice").await, ["first"]);
}

#[tokio::test(start_paused = true)]
async fn a_sandbox_does_not_push_out_what_its_owners_other_sandbox_did() {
    let rig = pruned_rig("8KiB");
    let quiet = sandbox_of("alice");
    rig.audit.record(Some(&quiet), Event::Created).await;
    for n in 0..100 {
        let noise = Event::Stopped { reason: padded(n) };
        rig.audit.record(Some(&other_sandbox(1)), noise).await;
    }
    files(&rig).await;
    assert_eq!(rig.event_names("alice").await, ["created"]);
}

#[tokio::test(start_paused = true)]
async fn marks_for_countless_sandboxes_push_out_nobody() {
    let rig = pruned_rig("16KiB");
    run(&rig, "bob", "first").await;
    for n in 0..500 {
        let sandbox = other_sandbox(n);
        rig.audit
            .record(Some(&sandbox), session("alice", &padded(n)))
            .await;
        wait(1).await;
    }
    files(&rig).await;
    assert_eq!(commands(&rig, "bob").await, ["first"]);
}

#[tokio::test(start_paused = true)]
async fn a_rotated_file_is_never_rewritten_and_what_is_kept_of_it_expires() {
    let rig = pruned_rig("8KiB");
    run(&rig, "bob", "first").await;
    let mut rotated = BTreeMap::new();
    for n in 0..60 {
        run(&rig, "alice", &padded(n)).await;
        for (name, text) in files(&rig).await {
            if name.starts_with("audit-") {
                assert_eq!(*rotated.entry(name).or_insert(text.clone()), text);
            }
        }
    }
    assert_eq!(commands(&rig, "bob").await, ["first"]);

    let long_ago = SystemTime::now() - Duration::from_secs(91 * 86_400);
    for name in files(&rig)
        .await
        .keys()
        .filter(|name| name.starts_with("kept-"))
    {
        let file = File::open(rig.path("audit").join(name)).unwrap();
        file.set_modified(long_ago).unwrap();
    }
    wait(61).await;
    assert!(commands(&rig, "bob").await.is_empty());
}
