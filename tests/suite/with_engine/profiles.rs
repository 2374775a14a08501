//! Where a login name leads, and what a profile's settings do there.

use arq_tests::{Container, Gateway, Key, Setup};

use super::setup;

fn gateway_with(setting: &str) -> Gateway {
    setup().set("profiles.dev", setting).start()
}

/// Adds the profile `ops`, which is told from `dev` by its user.
fn with_ops(setup: Setup) -> Setup {
    setup
        .profile("ops", &Container::shared().name)
        .set("profiles.ops", "run_as = 'root'")
}

#[test(docker)]
fn login_name_picks_the_profile_in_any_letter_case() {
    let gateway = with_ops(setup()).start();
    for (login, user) in [("dev", "dev"), ("ops", "root"), ("OpS", "root")] {
        assert_eq!(gateway.client.login(login).run("whoami").ok(), user);
    }
}

#[test(docker)]
fn user_reaches_only_their_profiles() {
    let (bob, ca) = (Key::ed25519(), Key::ed25519());
    let setup = with_ops(setup()).trust(&ca).user("bob", &bob.public());
    let gateway = setup.set("users.bob", "profiles = ['dev']").start();
    for key in [&bob, &ca.issue(&["-n", "bob"])] {
        let ssh = gateway.client.key(key);
        assert_eq!(ssh.run("whoami").ok(), "dev");
        ssh.login("ops").run("whoami").arq_failure();
        let hint = ssh.login("nowhere").run("true").arq_failure();
        assert!(
            !hint.contains("ops"),
            "bob is shown a profile that is not his: {hint}"
        );
    }
}

#[test(docker)]
fn empty_list_of_profiles_reaches_none() {
    setup()
        .set("users.alice", "profiles = []")
        .start()
        .client
        .run("true")
        .arq_failure();
}

#[test(docker)]
fn run_as_takes_a_name_a_uid_or_both_ids() {
    for (run_as, ids) in [
        ("root", "0:0"),
        ("1000", "1000:1000"),
        ("4321:8765", "4321:8765"),
    ] {
        let setup = setup().set("profiles.dev", &format!("run_as = '{run_as}'"));
        let gateway = setup.set("profiles.dev", "workdir = '/tmp'").start();
        assert_eq!(gateway.client.run("echo $(id -u):$(id -g)").ok(), ids);
    }
}

#[test(docker)]
fn commands_and_shells_start_in_workdir() {
    let gateway = gateway_with("workdir = '/usr/share'");
    assert_eq!(gateway.client.run("pwd").ok(), "/usr/share");
    assert_eq!(gateway.client.shell().feed("pwd\n").ok(), "/usr/share");
}

#[test(docker)]
fn tilde_as_workdir_is_the_users_home() {
    let gateway = with_ops(setup())
        .set("profiles.ops", "workdir = '~'")
        .start();
    assert_eq!(gateway.client.login("ops").run("pwd").ok(), "/root");
}

#[test(docker)]
fn command_runs_only_for_a_shell_request_with_a_terminal() {
    let gateway = gateway_with("command = ['printf', '[%s]', 'a b', '$HOME']");
    let ssh = &gateway.client;
    assert_eq!(ssh.tty().shell().run().ok(), "[a b][$HOME]");
    assert_eq!(ssh.shell().feed("echo shell\n").ok(), "shell");
    assert_eq!(ssh.tty().run("echo exec").ok(), "exec");
}

#[test(docker)]
fn env_sets_variables() {
    let gateway = gateway_with("env = { EDITOR = 'ed -s' }");
    assert_eq!(gateway.client.run("printenv EDITOR").ok(), "ed -s");
}

#[test(docker)]
fn accept_env_replaces_the_default_patterns() {
    let gateway = gateway_with("accept_env = ['APP_*']");
    let ssh = gateway
        .client
        .with(&["-o", "SetEnv=APP_MODE=yes LC_NOTE=no"]);
    assert_eq!(ssh.run("echo $APP_MODE$LC_NOTE").ok(), "yes");
}

#[test(docker)]
fn read_only_container_without_capabilities_serves_sessions() {
    let container = Container::start_with(&["--network=none", "--read-only", "--cap-drop=ALL"]);
    let gateway = Setup::on(&container).start();
    assert_eq!(gateway.client.exec("cat").feed("piped").ok(), "piped");
    assert_eq!(gateway.client.tty().run("echo terminal").ok(), "terminal");
}
