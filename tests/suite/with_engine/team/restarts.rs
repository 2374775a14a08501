//! Applying changes: `reload` and `restart`.

use arq_tests::{EngineProxy, Setup, assert_holds};

use super::{expect_screen, rows, setup};

#[test(no_engine)]
fn a_reload_says_what_it_did_and_a_bad_config_changes_nothing() {
    let mut gateway = Setup::standalone()
        .set("users.alice", "admin = true")
        .start();
    let profiles = |gateway: &arq_tests::Gateway| rows(&gateway.client, "profiles").len();
    gateway.setup = gateway
        .setup
        .profile("more", "absent")
        .set("limits", "max_channel = 9");
    gateway.setup.save();
    let cause = "limits.max_channel: unknown key";
    assert_holds(&gateway.client.control("reload").arq_failure(), cause);
    assert_holds(
        &gateway.setup.command("reload").run().exits(1).stderr,
        cause,
    );
    assert_eq!(profiles(&gateway), 1);

    gateway.setup = gateway
        .setup
        .without("limits")
        .set("limits", "max_channels = 9");
    gateway.setup.save();
    assert_holds(
        &gateway.setup.command("reload").run().ok(),
        "restarts: limits",
    );
    assert_eq!(profiles(&gateway), 2);
    assert_eq!(
        gateway.client.control("reload --json").json()["needs_restart"][0],
        "limits"
    );

    let setup = gateway.kill();
    assert_holds(
        &setup.command("reload").run().exits(1).stderr,
        "cannot reach a gateway",
    );
}

#[test(no_engine)]
fn a_reload_over_ssh_keeps_an_admin_and_applies_the_limits_on_space() {
    let mut gateway = Setup::standalone()
        .set("users.alice", "admin = true")
        .start();
    gateway.setup = gateway.setup.set("limits", "min_free_disk = '2GiB'");
    gateway.setup.save();
    assert!(!gateway.client.control("reload").ok().contains("restarts"));

    let demoted = gateway
        .setup
        .dir
        .read("gateway.toml")
        .replace("admin = true", "");
    gateway.setup.dir.write("gateway.toml", demoted);
    assert_holds(&gateway.client.control("reload").arq_failure(), "no admin");
    // She is still an admin, or this would be refused for that.
    let keyless = "[users.alice]\nadmin = true\nmanage_keys = true\n";
    let whole = gateway
        .setup
        .dir
        .read("gateway.toml")
        .replace("[users.alice]", "[users.bob]");
    gateway
        .setup
        .dir
        .write("gateway.toml", format!("{whole}\n{keyless}"));
    assert_holds(
        &gateway.client.control("reload").arq_failure(),
        "would leave no admin",
    );
    let mistyped = format!("{whole}\n{keyless}authorized_keys = 'mistyped'\n");
    gateway.setup.dir.write("gateway.toml", mistyped);
    let refusal = gateway.client.control("reload").arq_failure();
    assert_holds(&refusal, "would leave no admin");
    assert_holds(&refusal, "mistyped: No such file");
}

#[test(docker)]
fn a_restart_whose_client_leaves_still_brings_the_agent_back() {
    let mut engine = EngineProxy::default();
    engine.up();
    let gateway = setup()
        .set("profiles.dev", "resume_args = ['--resume']")
        .set("engine", &engine.setting())
        .start();
    let ssh = &gateway.client;
    ssh.control("start dev").ok();
    let delay = engine.delay(&["POST", "/stop"], 0);
    let restarting = ssh.login("arq").exec("restart dev --force").spawn();
    let stop = delay.wait();
    drop(restarting);
    // For the gateway to notice.
    std::thread::sleep(std::time::Duration::from_millis(500));
    stop.resume();
    expect_screen(ssh, "dev", "args:--resume.");
}

#[test(docker)]
fn a_restart_applies_changes_waits_for_rest_and_resumes_as_it_was_started() {
    let gateway = setup()
        .set("profiles.dev", "bypass_args = ['--bypass']")
        .set("profiles.dev", "resume_args = ['--resume']")
        .start();
    let report = |ssh: &arq_tests::Client, state: &str| {
        let command = format!(r#"send dev.a "printf '\033]7501;state={state}\007'""#);
        ssh.control(&command).ok();
    };
    gateway.client.control("start dev.a --no-bypass").ok();
    gateway.client.control("new dev.b").ok();
    assert_holds(
        &gateway.client.control("restart dev.a").arq_failure(),
        "does not report",
    );
    report(&gateway.client, "working");

    let gateway = gateway.reconfigure(|it| it.set("profiles.dev", "pids = 999"));
    let ssh = &gateway.client;
    let mut restarting = ssh
        .login("arq")
        .exec("restart --pending --when-idle")
        .spawn();
    restarting.expect_stderr("waiting for dev.a");
    report(ssh, "done");
    let said = restarting.wait().ok();
    assert_eq!(
        said,
        "Restarted dev.b.\nRestarted dev.a, and the program on its main terminal."
    );
    expect_screen(ssh, "dev.a", "args:--resume.");
    assert!(rows(ssh, "ls").iter().all(|it| it["pending"] == false));

    assert_holds(
        &ssh.control("stop dev.b dev.c").arq_failure(),
        "no sandbox dev.c",
    );
    let partly = ssh.control("stop dev.a dev.b").exits(125);
    assert_eq!(partly.text(), "Stopped dev.b.");
    assert_holds(&partly.stderr, "dev.a: ");
    assert_eq!(rows(ssh, "rm dev.a dev.b --force").len(), 2);
}
