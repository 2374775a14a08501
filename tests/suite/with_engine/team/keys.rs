//! Users' own keys.

use arq_tests::{Client, Cmd, Key, Login, Setup, assert_holds};

use super::{add_user, give, rows};

fn setup() -> Setup {
    Setup::standalone().set("users.alice", "manage_keys = true")
}

fn fingerprint(key: &Key) -> String {
    let printed = Cmd::new("ssh-keygen")
        .args(["-lf", &key.public_path()])
        .run()
        .ok();
    printed.split(' ').nth(1).unwrap().into()
}

fn gets_in(ssh: &Client, key: &Key) -> bool {
    ssh.key(key).login("arq").try_login() == Login::Admitted
}

/// The options of an added key.
#[track_caller]
fn options_of(ssh: &Client, key: &Key) -> String {
    let mut listed = rows(ssh, "key ls").into_iter();
    let row = listed
        .find(|it| it["fingerprint"] == fingerprint(key))
        .unwrap();
    row["options"].as_str().unwrap().into()
}

#[test(docker)]
fn a_key_is_rotated_and_the_last_one_stays() {
    let gateway = super::setup().start();
    let (bob, old) = add_user(&gateway, "bob");
    let remove_old = format!("key rm {}", fingerprint(&old));
    assert_holds(&bob.control(&remove_old).arq_failure(), "last key");
    let new = Key::ed25519();
    give(&bob, "key add", new.public()).ok();
    let mut connection = bob.login("arq").stay_connected();
    bob.key(&new).control(&remove_old).ok();
    connection.wait().exits(255);

    let gateway = gateway.restart();
    let admin = &gateway.client;
    assert_eq!([gets_in(admin, &old), gets_in(admin, &new)], [false, true]);
    let for_alice = give(&admin.key(&new), "key add --user alice", old.public());
    assert_holds(&for_alice.arq_failure(), "only an admin");
    give(admin, "key add --user bob", old.public()).ok();
    assert!(gets_in(admin, &old));
}

#[test(no_engine)]
fn the_operators_files_outweigh_an_added_key() {
    let (added, bobs) = (Key::ed25519(), Key::ed25519());
    let setup = setup()
        .user("bob", &bobs.public())
        .set("", "revoked_keys = 'revoked'");
    setup.dir.write("revoked", "");
    let gateway = setup.start();
    let ssh = &gateway.client;
    assert_holds(
        &give(&ssh.key(&bobs), "key add", added.public()).arq_failure(),
        "manage_keys",
    );
    assert_holds(
        &give(ssh, "key add", bobs.public()).arq_failure(),
        "another user's",
    );
    give(ssh, "key add", added.public()).ok();
    let from_file = format!("key rm {}", fingerprint(&gateway.setup.key));
    assert_holds(&ssh.control(&from_file).arq_failure(), "key file");

    gateway.setup.dir.write("revoked", added.public());
    assert!(!gets_in(ssh, &added));
    gateway.setup.dir.write("revoked", "");
    gateway.authorize("bob", added.public());
    let as_bob = rows(&ssh.key(&added), "key ls");
    assert_eq!((as_bob.len(), &as_bob[0]["source"]), (1, &"file".into()));

    gateway.authorize("bob", bobs.public());
    assert!(gets_in(ssh, &added));
    let gateway = gateway.reconfigure(|it| it.set("users.alice", "manage_keys = false"));
    assert!(!gets_in(&gateway.client, &added));
}

#[test(no_engine)]
fn an_added_key_has_the_limits_and_the_life_of_what_added_it() {
    let (ca, limited) = (Key::ed25519(), Key::ed25519());
    let gateway = setup().trust(&ca).start();
    let limits = r#"no-pty,from="127.0.0.1",expiry-time="20990101""#;
    gateway.authorize("alice", format!("{limits} {}", limited.public()));
    let (ssh, added) = (gateway.client.key(&limited), Key::ed25519());
    let wider = give(&ssh, "key add", format!("pty {}", added.public()));
    assert_holds(&wider.arq_failure(), "your own limits");
    give(&ssh, "key add", added.public()).ok();
    assert_eq!(options_of(&ssh, &added), limits);

    let terms = [
        "-n",
        "alice",
        "-V",
        "-1d:20980102030405Z",
        "-O",
        "no-port-forwarding",
    ];
    let (certified, added) = (ca.issue(&terms), Key::ed25519());
    give(&gateway.client.key(&certified), "key add", added.public()).ok();
    let inherited = r#"no-port-forwarding,expiry-time="20980102030405Z""#;
    assert_eq!(options_of(&ssh.key(&added), &added), inherited);
}

#[test(no_engine)]
fn a_private_key_is_refused_and_kept_nowhere() {
    let gateway = setup().log_level("debug").start();
    let private = std::fs::read_to_string(Key::ed25519().path()).unwrap();
    let secret = private.lines().nth(3).unwrap();
    assert_holds(
        &give(&gateway.client, "key add", &private).arq_failure(),
        "private key",
    );
    for command in ["key add", "key rm", "user add"] {
        let refusal = gateway
            .client
            .control(&format!("{command} {secret}"))
            .arq_failure();
        assert!(!refusal.contains(secret), "{refusal}");
    }
    let state = gateway.setup.dir.path("state");
    Cmd::new("grep")
        .args(["-rF", "-e", secret, &state])
        .run()
        .exits(1);
    assert!(!gateway.log().contains(secret));
}
