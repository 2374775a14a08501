//! Variables that the client sends.

use std::time::{SystemTime, UNIX_EPOCH};

use arq_tests::{Cmd, assert_holds, docker};

use super::{on_engine, setup};

const ACCEPT: &str = "accept_env = ['ANTHROPIC_*']";
const SEND: [&str; 2] = ["-o", "SendEnv=ANTHROPIC_API_KEY ANTHROPIC_AUTH_TOKEN"];

fn now() -> String {
    let time = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    format!("{:.3}", time.as_secs_f64())
}

#[test(docker)]
fn secret_reaches_its_session_and_nothing_else() {
    let began = now();
    let gateway = setup(&[ACCEPT]).log_level("trace").start();
    let (ssh, instance) = (&gateway.client, gateway.instance());
    let secret = format!("sk-made-up-{began}");
    let command = ssh.with(&SEND).exec("printenv ANTHROPIC_API_KEY; cat");
    let session = command
        .env("ANTHROPIC_API_KEY", &secret)
        .env("ANTHROPIC_AUTH_TOKEN", "")
        .spawn();
    session.expect(&secret);

    let container = instance.container("dev");
    let events = [
        "events",
        "--since",
        &began,
        "--until",
        &now(),
        "--format={{json .}}",
    ];
    let files = "find /workspace ~ /tmp /dev/shm /etc/passwd -type f -exec cat {} +";
    let state = gateway.setup.dir.path("state");
    let views = [
        ("another session", ssh.exec("env")),
        ("files inside", ssh.exec(files)),
        (
            "command lines",
            docker(["top", &container, "-ww", "-o", "pid,args"]),
        ),
        ("the container", docker(["inspect", &container])),
        (
            "its volumes",
            docker(["volume", "inspect"]).args(instance.volumes(&[])),
        ),
        (
            "the engine's events",
            docker(events).arg(format!("--filter=container={container}")),
        ),
        ("inspect", ssh.login("arq").exec("inspect dev --json")),
        (
            "state_dir",
            Cmd::new("find").args([&state, "-type", "f", "-exec", "cat", "{}", "+"]),
        ),
    ];
    let engine_log = &on_engine(&gateway, "dev")["HostConfig"]["LogConfig"];
    assert_eq!(engine_log["Type"], "none");
    for (place, view) in views {
        let output = view.run().exits(0);
        assert!(
            !(output.text() + &output.stderr).contains(&secret),
            "the secret is in {place}"
        );
    }
    assert!(!gateway.log().contains(&secret), "the secret is in the log");
}

#[test(docker)]
fn require_env_names_the_variables_before_anything_is_made() {
    let gateway = setup(&[
        ACCEPT,
        "command = ['printenv', 'ANTHROPIC_AUTH_TOKEN']",
        "require_env = ['ANTHROPIC_API_KEY', 'ANTHROPIC_AUTH_TOKEN']",
    ])
    .start();
    let open = |token: &str| {
        let shell = gateway.client.with(&SEND).with(&["-tt", "-q"]).shell();
        shell
            .env("ANTHROPIC_API_KEY", "")
            .env("ANTHROPIC_AUTH_TOKEN", token)
            .run()
    };
    let refusal = open("").arq_failure();
    assert_holds(&refusal, "ANTHROPIC_API_KEY");
    assert_holds(&refusal, "ANTHROPIC_AUTH_TOKEN");
    assert!(gateway.instance().is_empty());
    assert_eq!(open("made-up").ok(), "made-up");
}
