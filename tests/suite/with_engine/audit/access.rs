//! Who may read a timeline or a recording.

use arq_tests::{Client, Key, assert_holds, eventually};

use super::{id_of, recorded, recordings, timeline};

#[track_caller]
fn assert_reads(ssh: &Client, sandbox: &str) {
    assert_holds(&ssh.control(&format!("log {sandbox}")).ok(), "private");
    assert_eq!(recordings(ssh, sandbox).len(), 1);
    eventually("the recording is whole", || {
        let cast = ssh.control(&format!("recording {sandbox}")).ok();
        cast.contains(r"private\r\n")
    });
}

#[track_caller]
fn assert_cannot_read(ssh: &Client, sandbox: &str) {
    for verb in ["log", "recordings", "recording"] {
        ssh.control(&format!("{verb} {sandbox}")).arq_failure();
    }
}

#[test(docker)]
fn only_owner_and_admins_read_the_record_which_outlives_the_sandbox() {
    let (bob, root) = (Key::ed25519(), Key::ed25519());
    let setup = recorded()
        .user("bob", &bob.public())
        .user("root", &root.public());
    let mut gateway = setup.set("users.root", "admin = true").start();
    gateway.client.tty().run("echo private").ok();
    let id = id_of(&gateway.client, "dev");
    let check = |alice: &Client| {
        let (bob, root) = (alice.key(&bob), alice.key(&root));
        assert_reads(alice, "dev");
        assert_reads(alice, &id);
        assert_reads(&root, "alice/dev");
        assert_reads(&root, &id);
        for sandbox in ["dev", "alice/dev", &id] {
            assert_cannot_read(&bob, sandbox);
        }
    };
    check(&gateway.client);
    gateway.client.control("rm dev --force").ok();
    gateway = gateway.restart();
    check(&gateway.client);

    let alice = &gateway.client;
    alice.control("new dev").ok();
    assert!(recordings(alice, "dev").is_empty());
    assert!(
        timeline(alice, "dev")
            .iter()
            .all(|event| event["sandbox_id"] != id)
    );
    alice.control("recording dev").arq_failure();
    assert_reads(alice, &id);
}

#[test(docker)]
fn users_of_one_container_each_have_their_own_record() {
    let key = Key::ed25519();
    let setup = super::super::setup().user("bob", &key.public());
    let gateway = setup.set("profiles.dev", "record = true").start();
    let (alice, bob) = (&gateway.client, gateway.client.key(&key));
    alice.tty().run("echo private").ok();
    bob.tty().run("echo other").ok();
    assert_reads(alice, "dev");
    assert_cannot_read(&bob, "alice/dev");
    assert_eq!(recordings(&bob, "dev").len(), 1);
    for verb in ["log", "recording"] {
        let text = bob.control(&format!("{verb} dev")).ok();
        assert!(!text.contains("private"), "{text}");
    }

    // An id is no path.
    let folder = &super::files(&gateway.setup.dir.path("state/recordings/alice"))[0];
    let file = &super::files(folder)[0];
    let file = file.strip_suffix(".cast").unwrap();
    let relative = format!("../../alice/{}", file.split_once("/alice/").unwrap().1);
    for id in [file, &relative] {
        bob.control(&format!("recording dev {id}")).arq_failure();
    }
}
