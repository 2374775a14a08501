//! What a failed control command tells its user, and what it tells the logs.

use arq_tests::{Setup, assert_holds};
use serde_json::Value;

#[test(no_engine)]
fn a_failure_under_json_has_a_kind_beside_its_arq_line() {
    let gateway = Setup::standalone().start();
    for (command, kind) in [
        ("--json nonsense", "invalid"),
        ("ls --all --json", "denied"),
        ("secret rm api --json", "not_found"),
        ("inspect dev --json", "unavailable"),
        ("log dev.a --json", "unavailable"),
    ] {
        let output = gateway.client.control(command).exits(125);
        let printed: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(printed["error"]["kind"], kind, "{command}: {printed}");
        let message = printed["error"]["message"].as_str().unwrap();
        assert_eq!(output.stderr.trim_end(), format!("arq: {message}"));
    }
}

#[test(no_engine)]
fn a_word_that_was_not_understood_reaches_neither_log() {
    let mut gateway = Setup::standalone().log_level("trace").start();
    assert_holds(
        &gateway.client.control("ls hunter2").arq_failure(),
        "hunter2",
    );
    for command in [
        "hunter2",
        "new hunter2",
        "secret set hunter2",
        "secret set api hunter2",
        "secrets set api hunter2",
        "send hunter2 dev",
        "send dev my hunter2",
    ] {
        gateway.client.control(command).arq_failure();
    }
    let own_log = gateway.terminate().stderr;
    let audit_log = gateway.setup.dir.read("state/audit/audit.jsonl");
    assert_holds(&audit_log, r#"["secret","set","?"]"#);
    for log in [own_log, audit_log] {
        assert_eq!(log.lines().find(|line| line.contains("hunter2")), None);
    }
}
