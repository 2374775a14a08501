//! SIGHUP.

use arq_tests::{Container, Key, Login, Process, assert_holds};

use super::setup;

#[track_caller]
fn assert_echoes(session: &mut Process, word: &str) {
    session.send(word);
    session.expect(word);
}

#[test(docker)]
fn reload_adds_users_and_profiles_and_keeps_sessions() {
    let (gateway, bob) = (setup().start(), Key::ed25519());
    let mut session = gateway.client.exec("cat").spawn();
    assert_echoes(&mut session, "before");
    let gateway = gateway.reconfigure(|setup| {
        setup
            .user("bob", &bob.public())
            .profile("extra", &Container::shared().name)
    });
    assert_eq!(
        gateway.client.key(&bob).login("extra").run("echo in").ok(),
        "in"
    );
    assert_echoes(&mut session, "after");
}

#[test(docker)]
fn reload_removes_users_and_profiles() {
    let bob = Key::ed25519();
    let setup = setup()
        .user("bob", &bob.public())
        .profile("extra", &Container::shared().name);
    let gateway = setup
        .start()
        .reconfigure(|s| s.without("users.bob").without("profiles.extra"));
    assert_eq!(gateway.client.key(&bob).try_login(), Login::Denied);
    gateway.client.login("extra").run("true").arq_failure();
}

#[test(docker)]
fn bad_config_is_reported_and_the_old_one_kept() {
    let gateway = setup().start();
    let mut session = gateway.client.exec("cat").spawn();
    assert_echoes(&mut session, "before");
    gateway.setup.dir.write("gateway.toml", "\nlisen = 1\n");
    assert!(!gateway.hang_up());
    assert_holds(&gateway.log(), "gateway.toml:2");
    assert_eq!(gateway.client.run("echo in").ok(), "in");
    assert_echoes(&mut session, "after");

    let gateway = gateway.reconfigure(|setup| setup.set("profiles.dev", "workdir = '/usr'"));
    assert_eq!(gateway.client.run("pwd").ok(), "/usr");
}
