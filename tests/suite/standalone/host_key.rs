//! The host key.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use arq_tests::{Cmd, Login, Setup, arq_gateway, assert_holds, at_once};

#[test(no_engine)]
fn host_key_is_ed25519_and_private() {
    let gateway = Setup::standalone().start();
    let path = gateway.setup.dir.path("state/host_key");
    assert_holds(
        &Cmd::new("ssh-keygen").args(["-y", "-f", &path]).run().ok(),
        "ssh-ed25519 ",
    );
    assert_eq!(
        fs::metadata(path).unwrap().permissions().mode() & 0o7777,
        0o600
    );
}

#[test(no_engine)]
fn host_key_survives_a_restart() {
    let gateway = Setup::standalone().start();
    let before = gateway.setup.dir.read("state/host_key");
    let gateway = gateway.restart();
    assert!(
        gateway.setup.dir.read("state/host_key") == before,
        "the host key changed"
    );
    assert_eq!(gateway.client.try_login(), Login::Admitted);
}

#[test(no_engine)]
fn commands_that_race_to_make_the_host_key_agree_on_it() {
    let setup = Setup::standalone();
    let config = setup.save();
    let ask = [
        "ssh-config",
        "--config",
        &config,
        "--port",
        "2222",
        "--only",
        "known-hosts",
    ];
    let lines = at_once(8, |_| arq_gateway(ask).run().ok());
    assert!(lines.iter().all(|line| *line == lines[0]), "{lines:#?}");
}

#[test(no_engine)]
fn damaged_host_key_stops_the_start_and_is_not_replaced() {
    let setup = Setup::standalone();
    setup.dir.write("state/host_key", "damaged");
    assert_holds(&setup.command("serve").run().exits(1).stderr, "host_key");
    assert_eq!(setup.dir.read("state/host_key"), "damaged");
}

#[test(no_engine)]
fn crash_leaves_no_copy_of_a_key_or_secret() {
    let setup = Setup::standalone().start().kill();
    let strays = ["state/.tmpAb12Cd", "state/secrets/alice/.tmpEf34Gh"];
    let strays = strays.map(|name| setup.dir.write(name, "half written"));
    // Another gateway may be writing them, for all that `check` knows.
    setup.command("check").run();
    assert!(strays.iter().all(|stray| fs::exists(stray).unwrap()));

    let _gateway = setup.start();
    assert!(strays.iter().all(|stray| !fs::exists(stray).unwrap()));
}
