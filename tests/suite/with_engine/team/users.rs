//! Adding and removing users.

use arq_tests::{Cmd, Key, Login, assert_holds, eventually, test_image};

use super::{add_user, give, rows, setup};

#[test(docker)]
fn a_newcomer_gets_in_with_what_was_printed_and_nothing_else() {
    let gateway = setup().start();
    let (admin, dir) = (&gateway.client, &gateway.setup.dir);
    let file_before = std::fs::read(dir.path("gateway.toml")).unwrap();
    let (first, second) = (Key::ed25519(), Key::ed25519());
    let pasted = format!("\r\n{}\r\n\r\n{}\r\n", first.public(), second.public());
    let added = give(admin, "user add bob --profiles dev --json", pasted).json();
    let config = dir.write("bobs-config", added["ssh_config"].as_str().unwrap());
    let hosts = dir.write("bobs-hosts", added["known_hosts"].as_str().unwrap());
    let hosts = format!("-oUserKnownHostsFile={hosts}");
    let options = [
        "-F",
        &config,
        &hosts,
        "-oBatchMode=yes",
        "-i",
        &second.path(),
    ];
    assert_eq!(
        Cmd::new("ssh")
            .args(options)
            .args(["arq-runner", "echo in"])
            .run()
            .ok(),
        "in"
    );

    let listed = rows(admin, "user ls");
    assert_eq!([&listed[1]["sandboxes"], &listed[1]["keys"]], [1, 2]);
    let bob = admin.key(&first);
    for (ssh, command, cause) in [
        (&bob, "user add carol", "only an admin"),
        (&bob, "user rm alice", "only an admin"),
        (admin, "user add bob", "already"),
        (admin, "user add carol", "another user's"),
        (admin, "user add carol --profiles deb", "no profile deb"),
        (admin, "user rm alice", "last admin"),
        (admin, "user rm carol", "no user carol"),
    ] {
        assert_holds(&give(ssh, command, first.public()).arq_failure(), cause);
    }
    assert!(gateway.hang_up());
    assert_eq!(rows(admin, "user ls"), listed);
    assert_eq!(
        std::fs::read(dir.path("gateway.toml")).unwrap(),
        file_before
    );
    assert_holds(
        &gateway.setup.command("check").run().ok(),
        "user bob: 2 keys",
    );
}

#[test(docker)]
fn a_removed_user_leaves_only_history_and_the_next_of_that_name_sees_none_of_it() {
    let credential = "profiles.dev.credentials.api";
    let gateway = setup()
        .set("profiles.dev", "home = 'shared'")
        .set("profiles.dev", "egress = { approvals = true }")
        .set(credential, "upstream = 'https://api.example.com'")
        .set(credential, "header = 'x-key'")
        .set(credential, "paths = ['/v1']")
        .start();
    let (bob, bobs_key) = add_user(&gateway, "bob");
    let (carol, carols_key) = add_user(&gateway, "carol");
    for ssh in [&bob, &carol] {
        give(ssh, "secret set api", "sesame").ok();
        ssh.run("echo own >~/file; echo own >file").ok();
        ssh.control("allow --mine example.com").ok();
        ssh.control("checkpoint dev").ok();
    }
    carol.control("share dev bob").ok();

    let gateway = gateway.restart();
    let admin = &gateway.client;
    let (bob, carol) = (admin.key(&bobs_key), admin.key(&carols_key));
    let mut session = bob.exec("echo up; cat").spawn();
    session.expect("up");
    assert_holds(&admin.control("user rm bob").arq_failure(), "still has dev");
    admin.control("user rm bob --force").ok();
    assert_ne!(session.wait().code, Some(0));
    assert_eq!(bob.try_login(), Login::Denied);
    assert_holds(&admin.control("log bob/dev").ok(), "echo up; cat");

    let (later, _key) = add_user(&gateway, "bob");
    assert_eq!(bob.try_login(), Login::Denied);
    assert_eq!(later.control("events").ok(), "");
    assert_holds(&later.control("log dev").arq_failure(), "no sandbox");
    assert_eq!(rows(&later, "secret ls")[0]["set"], false);
    assert!(!later.control("egress --mine").ok().contains("example.com"));
    assert!(rows(&later, "share").is_empty());
    later.run("test ! -e file && test ! -e ~/file").ok();
    assert!(rows(&later, "checkpoints dev").is_empty());

    assert_eq!(carol.run("cat file ~/file").ok(), "own\nown");
    assert_eq!(rows(&carol, "secret ls")[0]["set"], true);
    assert_eq!(rows(&carol, "checkpoints dev").len(), 1);
}

#[test(docker)]
fn a_removed_users_certificate_does_not_open_the_next_of_that_name() {
    let authority = Key::ed25519();
    let gateway = setup().trust(&authority).start();
    let login = |key: &Key| gateway.client.key(key).try_login();
    let old = ["always:forever", "-5m:+1h"].map(|it| authority.issue(&["-n", "bob", "-V", it]));
    add_user(&gateway, "bob");
    assert_eq!(
        old.each_ref().map(login),
        [Login::Admitted, Login::Admitted]
    );
    gateway.client.control("user rm bob --force").ok();
    add_user(&gateway, "bob");
    assert_eq!(old.each_ref().map(login), [Login::Denied, Login::Denied]);
    let new = authority.issue(&["-n", "bob", "-V", "+0s:+52w"]);
    assert_eq!(login(&new), Login::Admitted);
}

#[test(docker)]
fn the_file_takes_a_user_over_with_their_keys_and_the_reload_says_with_what_rights() {
    let mut gateway = setup().start();
    let (bob, _key) = add_user(&gateway, "bob");
    gateway.setup = gateway.setup.set("users.bob", "manage_keys = true");
    gateway.setup.save();
    let said = gateway.client.control("reload").ok();
    assert_holds(
        &said,
        "bob is now a user of the file: no admin, with all profiles",
    );
    assert_eq!(bob.try_login(), Login::Admitted);
}

#[test(docker)]
fn what_a_user_of_the_file_left_is_cleared_before_the_name_is_given_again() {
    let key = Key::ed25519();
    let gateway = setup().user("bob", &key.public()).start();
    gateway.client.key(&key).run("true").ok();
    assert_holds(
        &gateway.client.control("user rm bob --force").arq_failure(),
        "config file",
    );
    let gateway = gateway.reconfigure(|it| it.without("users.bob"));
    assert_holds(
        &give(&gateway.client, "user add bob", key.public()).arq_failure(),
        "earlier user",
    );

    // As a crash leaves it, just after the first step of `user rm`.
    let setup = gateway.kill();
    let begun = r#"{"format": 1, "departures": {"bob": {"cleared_ms": null, "metered": []}}}"#;
    setup.dir.write("state/team.json", begun);
    let gateway = setup.start();
    eventually("the name is free", || {
        give(&gateway.client, "user add bob", key.public()).code == Some(0)
    });
    assert!(rows(&gateway.client, "ls --all").is_empty());
}

#[test(docker)]
fn a_user_who_was_moved_into_the_file_goes_with_it_and_leaves_no_history_behind() {
    let gateway = setup().set("profiles.tmp", &format!("image = '{}'", test_image()));
    let gateway = gateway
        .set("profiles.tmp", "lifetime = 'ephemeral'")
        .start();
    let (bob, key) = add_user(&gateway, "bob");
    bob.login("tmp").run(": private").ok();
    let gateway =
        gateway.reconfigure(|it| it.user("bob", "").set("users.bob", "manage_keys = true"));
    assert_holds(&bob.control("events").ok(), "private");
    let gateway = gateway.reconfigure(|it| it.without("users.bob"));
    assert_eq!(bob.try_login(), Login::Denied);

    give(&gateway.client, "user add bob", key.public()).ok();
    assert_eq!(bob.control("events").ok(), "");
}
