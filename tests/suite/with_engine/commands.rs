//! `init` and `check` against a real engine.

use arq_tests::{Container, Gateway, Setup, arq_gateway};

use super::setup;

#[track_caller]
fn assert_check_fails_on(setup: &Setup, subject: &str) {
    let report = setup.command("check").run().exits(1).text();
    assert!(
        report
            .lines()
            .any(|l| l.starts_with("FAIL") && l.contains(subject)),
        "{report}"
    );
}

#[test(docker)]
fn config_from_init_passes_check_and_serves() {
    let setup = Setup::standalone();
    arq_gateway([
        "init",
        &setup.dir.path(""),
        "--container",
        &Container::shared().name,
    ])
    .args(["--key", &setup.key.public_path(), "--listen", "127.0.0.1:0"])
    .run()
    .ok();
    arq_gateway(["check", "--config", &setup.dir.path("gateway.toml")])
        .run()
        .ok();
    assert_eq!(Gateway::serve(setup).client.run("whoami").ok(), "dev");
}

#[test(docker)]
fn check_passes_a_working_setup() {
    let report = setup().command("check").run().ok();
    assert!(
        report
            .lines()
            .all(|l| l.starts_with("ok") || l.starts_with("warn")),
        "{report}"
    );
    assert!(
        report.lines().any(|line| line.starts_with("ok")),
        "{report}"
    );
}

#[test(docker)]
fn check_fails_on_a_missing_or_stopped_container() {
    let container = Container::absent();
    let setup = Setup::on(&container);
    assert_check_fails_on(&setup, &container.name);
    container.create(&["--network", "none"]);
    container.control("stop");
    assert_check_fails_on(&setup, &container.name);
}

#[test(docker)]
fn check_fails_on_a_bad_workdir_or_user() {
    assert_check_fails_on(
        &setup().set("profiles.dev", "workdir = '/not/there'"),
        "/not/there",
    );
    assert_check_fails_on(
        &setup().set("profiles.dev", "run_as = 'stranger'"),
        "stranger",
    );
}
