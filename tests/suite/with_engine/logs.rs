//! What the log holds, and what it never does.

use std::collections::BTreeSet;

use arq_tests::{Setup, Signal, assert_holds};

use super::setup;

#[test(docker)]
fn json_log_is_one_object_a_line_with_an_id_for_each_connection() {
    let mut gateway = setup().start();
    for _ in 0..2 {
        gateway.client.run("true").ok();
    }
    gateway.terminate().exits(0);
    let events = gateway.events();
    assert_eq!(
        events.len(),
        gateway.log().lines().count(),
        "a line is not JSON"
    );
    for event in &events {
        assert!(
            ["timestamp", "level", "message"]
                .iter()
                .all(|f| event[f].is_string()),
            "{event}"
        );
    }
    let of_alice = events
        .iter()
        .filter(|event| event.to_string().contains("alice"));
    let ids: BTreeSet<_> = of_alice
        .filter_map(|event| Some(event["span"].get("conn")?.to_string()))
        .collect();
    assert_eq!(ids.len(), 2, "{ids:?}");
}

#[test(docker)]
fn text_log_goes_to_stderr_without_colour_codes() {
    let setup = setup();
    let mut server = setup
        .command("serve")
        .args(["--log-format", "text"])
        .spawn();
    server.expect_stderr("listening");
    server.signal(Signal::TERM);
    let output = server.wait().exits(0);
    assert_holds(&output.stderr, "127.0.0.1:");
    assert!(
        output.stdout.is_empty() && !output.stderr.contains('\x1b'),
        "{output:?}"
    );
}

#[test(no_engine)]
fn log_holds_no_word_of_a_control_command_that_failed() {
    let mut gateway = Setup::standalone().log_level("trace").start();
    for command in [
        "hush",
        "ls hush",
        "ls --hush",
        "secret rm api hush",
        "new hush",
    ] {
        gateway.client.control(command).arq_failure();
    }
    let log = gateway.terminate().stderr;
    assert_holds(&log, "session failed");
    assert_eq!(log.lines().find(|line| line.contains("hush")), None);
}

#[test(docker)]
fn most_verbose_log_holds_no_value_and_no_session_data() {
    let setup = setup().set("profiles.dev", "env = { TOKEN = 'hush-profile' }");
    let mut gateway = setup.log_level("trace").start();
    let ssh = gateway
        .client
        .with(&["-o", "SetEnv=LC_KEY=hush-accepted OTHER=hush-refused"]);
    let output = ssh
        .exec("cat; printenv TOKEN LC_KEY")
        .feed("hush-input\n")
        .ok();
    assert_eq!(output, "hush-input\nhush-profile\nhush-accepted");
    let log = gateway.terminate().stderr;
    let host_key = gateway.setup.dir.read("state/host_key");
    // As text, and as Rust prints bytes in decimal and in hex.
    for secret in [
        "hush",
        "104, 117, 115, 104",
        "68757368",
        host_key.lines().nth(3).unwrap(),
    ] {
        assert_eq!(log.lines().find(|line| line.contains(secret)), None);
    }
}
