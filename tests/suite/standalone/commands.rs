//! `init`, `ssh-config` and `check`, as far as they go without an engine.

use std::fs;

use arq_tests::{Cmd, Key, Scratch, Setup, arq_gateway, assert_holds};

fn init(dir: &Scratch, container: &str, key_file: &str) -> Cmd {
    arq_gateway([
        "init",
        &dir.path("new"),
        "--container",
        container,
        "--key",
        key_file,
    ])
}

#[test(no_engine)]
fn init_writes_a_config_and_the_admins_key() {
    let (dir, key) = (Scratch::default(), Key::ed25519());
    init(&dir, "my-box", &key.public_path())
        .args(["--listen", "127.0.0.1:2345"])
        .run()
        .ok();
    for part in [
        "[users.admin]",
        "[profiles.dev]",
        "my-box",
        "127.0.0.1:2345",
    ] {
        assert_holds(&dir.read("new/gateway.toml"), part);
    }
    assert_holds(&dir.read("new/keys/admin"), &key.public());
}

#[test(no_engine)]
fn init_overwrites_nothing() {
    let dir = Scratch::default();
    init(&dir, "first", &Key::ed25519().public_path())
        .run()
        .ok();
    let files = || [dir.read("new/gateway.toml"), dir.read("new/keys/admin")];
    let before = files();
    init(&dir, "second", &Key::ed25519().public_path()).run();
    assert_eq!(files(), before);
}

#[test(no_engine)]
fn init_refuses_a_private_key() {
    let dir = Scratch::default();
    init(&dir, "box", &Key::ed25519().path()).run().exits(1);
    assert!(!fs::exists(dir.path("new/keys/admin")).unwrap());
}

#[test(no_engine)]
fn ssh_config_output_is_all_that_a_client_needs() {
    let gateway = Setup::standalone().start();
    let (setup, port) = (&gateway.setup, gateway.address.port().to_string());
    let part = |only| {
        let command = setup
            .command("ssh-config")
            .args(["--host", "box", "--only", only]);
        command
            .args([
                "--hostname",
                "127.0.0.1",
                "--port",
                &port,
                "--identity",
                &setup.key.path(),
            ])
            .args(["--known-hosts", &setup.dir.path("known_hosts")])
            .run()
            .ok()
    };
    assert!(part("known-hosts").starts_with("box ssh-ed25519 "));
    setup.dir.write("known_hosts", part("known-hosts"));
    let config = setup.dir.write("ssh_config", part("config"));
    let ssh = Cmd::new("ssh").args(["-F", &config, "-o", "BatchMode=yes"]);
    let output = ssh
        .args(["-o", "StrictHostKeyChecking=yes", "box", "true"])
        .run();
    assert_holds(&output.arq_failure(), "no-engine.sock");
}

#[test(no_engine)]
fn ssh_config_prints_both_parts_with_the_configured_port() {
    let setup = Setup::standalone().set("", "listen = '127.0.0.1:2345'");
    let output = setup
        .command("ssh-config")
        .args(["--host", "box"])
        .run()
        .ok();
    for part in [
        "Host box",
        "Port 2345",
        "HostKeyAlias box",
        "box ssh-ed25519 ",
    ] {
        assert_holds(&output, part);
    }
}

#[test(no_engine)]
fn check_fails_when_the_engine_is_down_and_names_it() {
    let report = Setup::standalone().command("check").run().exits(1).text();
    let names_it = |line: &str| line.starts_with("FAIL") && line.contains("no-engine.sock");
    assert!(report.lines().any(names_it), "{report}");
}

#[test(no_engine)]
fn check_names_a_bad_line_of_a_key_file() {
    let setup = Setup::standalone().user("bob", "\nnot a key\n");
    assert_holds(&setup.command("check").run().text(), "keys/bob:2");
}

#[test(no_engine)]
fn check_reports_a_config_error() {
    let output = Setup::standalone()
        .set("", "lisen = 'x'")
        .command("check")
        .run()
        .exits(1);
    assert_holds(&(output.text() + &output.stderr), "did you mean `listen`?");
}

#[test(no_engine)]
fn bash_completes_commands_and_their_options() {
    let script = arq_gateway(["completions", "bash"]).run().ok();
    for (words, expected) in [
        ("ss", "ssh-config"),
        ("serve --con", "--config"),
        ("ssh-config --hostn", "--hostname"),
    ] {
        let press_tab = format!(
            "{script}\nCOMP_WORDS=(arq-gateway {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))\n\
             _arq__gateway arq-gateway ${{COMP_WORDS[-1]}} ${{COMP_WORDS[-2]}}; echo ${{COMPREPLY[@]}}"
        );
        assert_eq!(Cmd::new("bash").feed(press_tab).ok(), expected);
    }
}

#[test(no_engine)]
fn init_container_of_another_build_brings_no_guest() {
    let dir = Scratch::default();
    let output = arq_gateway(["guest", &dir.path("guest"), "0123"]).run();
    assert_holds(&output.exits(1).stderr, "another build");
    assert!(!fs::exists(dir.path("guest")).unwrap());
}

#[test(no_engine)]
fn check_warns_of_a_door_that_users_share_by_a_sandboxs_name() {
    let report = |to: &str| {
        let setup = Setup::standalone()
            .set("profiles.doors", "image = 'absent'")
            .set(
                "profiles.doors",
                &format!("doors = [{{ path = '/tmp/door', to = '{to}' }}]"),
            );
        setup.command("check").run().text()
    };
    let warning = "are one caller at the door";
    assert_holds(
        &report("/doors/{sandbox}"),
        &format!("{warning} /doors/{{sandbox}}; add {{user}}"),
    );
    assert!(!report("/doors/{user}/{sandbox}").contains(warning));
}
