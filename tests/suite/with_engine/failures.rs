//! Failures of the gateway's own: one `arq:` line, status 125, and recovery without a restart.

use arq_tests::{Client, Container, EngineProxy, Setup, assert_holds};

use super::setup;

/// Asserts that sessions with and without a terminal fail with a line that names `subject`.
#[track_caller]
fn assert_fails_naming(ssh: &Client, subject: &str) {
    assert_holds(&ssh.run("echo ran").arq_failure(), subject);
    assert_holds(
        &ssh.with(&["-tt", "-q"]).shell().run().arq_failure(),
        subject,
    );
}

#[test(docker)]
fn engine_outage_is_explained_and_outlived() {
    let mut engine = EngineProxy::default();
    let gateway = setup().set("engine", &engine.setting()).start();
    let shared = gateway.client.share();
    for _ in 0..2 {
        assert_fails_naming(&shared.client, &engine.socket());
        engine.up();
        assert_eq!(shared.client.run("echo back").ok(), "back");
        engine.down();
    }
}

#[test(docker)]
fn engine_lost_during_a_command_is_a_failure() {
    let mut engine = EngineProxy::default();
    engine.up();
    let gateway = setup().set("engine", &engine.setting()).start();
    let mut session = gateway.client.exec("echo up; sleep 60").spawn();
    session.expect("up");
    engine.down();
    let output = session.wait().exits(125);
    assert_holds(&output.stderr, "arq: ");
    assert_eq!(output.text(), "up");
}

#[test(docker)]
fn engine_that_never_answers_fails_at_the_deadline() {
    let mut engine = EngineProxy::default();
    engine.hang();
    let setup = setup().set("engine", &engine.setting());
    setup
        .set("limits", "engine_timeout = '1s'")
        .start()
        .client
        .run("true")
        .arq_failure();
}

#[test(docker)]
fn stopped_or_paused_container_is_explained_and_found_again() {
    let container = Container::start();
    let gateway = Setup::on(&container).start();
    for (halt, resume) in [("stop", "start"), ("pause", "unpause")] {
        container.control(halt);
        assert_fails_naming(&gateway.client, &container.name);
        assert_holds(&gateway.client.run("true").arq_failure(), resume);
        container.control(resume);
        assert_eq!(gateway.client.run("echo back").ok(), "back");
    }
}

#[test(docker)]
fn missing_container_is_explained_and_found_each_time_it_is_made() {
    let container = Container::absent();
    let gateway = Setup::on(&container).start();
    for hostname in ["first", "second"] {
        assert_fails_naming(&gateway.client, &container.name);
        container.create(&["--network", "none", "--hostname", hostname]);
        assert_eq!(gateway.client.run("uname -n").ok(), hostname);
        container.control("kill");
        container.control("rm");
    }
}

#[test(docker)]
fn container_killed_during_a_command_is_not_a_success() {
    let container = Container::start();
    let gateway = Setup::on(&container).start();
    let mut session = gateway.client.exec("echo up; sleep 600").spawn();
    session.expect("up");
    container.control("kill");
    let output = session.wait();
    assert!(matches!(output.code, Some(125 | 137)), "{output:?}");
}

#[test(docker)]
fn unknown_login_name_is_told_the_names_that_work() {
    let gateway = setup().start();
    assert_fails_naming(&gateway.client.login("root"), "dev");
}

#[test(docker)]
fn shared_container_takes_no_sandbox_name() {
    setup()
        .start()
        .client
        .login("dev.mine")
        .run("true")
        .arq_failure();
}

#[test(docker)]
fn missing_workdir_is_explained() {
    let gateway = setup()
        .set("profiles.dev", "workdir = '/not/there'")
        .start();
    assert_fails_naming(&gateway.client, "/not/there");
}

#[test(docker)]
fn forbidden_workdir_is_explained() {
    assert_fails_naming(
        &setup()
            .set("profiles.dev", "workdir = '/root'")
            .start()
            .client,
        "/root",
    );
}

#[test(docker)]
fn unknown_run_as_is_explained() {
    let gateway = setup().set("profiles.dev", "run_as = 'stranger'").start();
    assert_fails_naming(&gateway.client, "stranger");
}

#[test(docker)]
fn the_start_of_another_containers_id_is_not_a_name() {
    let id = arq_tests::docker(["inspect", "--format", "{{.Id}}", &Container::shared().name])
        .run()
        .ok();
    let gateway = Setup::on(Container::shared())
        .profile("dev", &id[..6])
        .profile("whole", &id[..12])
        .start();
    assert_holds(&gateway.client.run("true").arq_failure(), "does not exist");
    gateway.client.login("whole").run("true").ok();
}
