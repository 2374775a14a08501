//! A team's day, with nothing but `ssh`.

mod disk;
mod keys;
mod restarts;
mod sharing;
mod users;

use arq_tests::{Client, Gateway, Key, Output, Setup, eventually, test_image};
use serde_json::Value;

/// alice is the admin. The main terminal of `dev` shows its arguments, and then is a shell.
fn setup() -> Setup {
    let command = r#"command = ['sh', '-c', 'echo "args:$*."; exec sh', 'main']"#;
    Setup::sandboxed(test_image())
        .set("users.alice", "admin = true")
        .set("profiles.dev", "detachable = true")
        .set("profiles.dev", command)
}

/// A control command with `input` on its stdin.
fn give(ssh: &Client, command: &str, input: impl AsRef<[u8]>) -> Output {
    ssh.login("arq").exec(command).feed(input)
}

/// Has alice add a user with a new key.
#[track_caller]
fn add_user(gateway: &Gateway, name: &str) -> (Client, Key) {
    let key = Key::ed25519();
    give(&gateway.client, &format!("user add {name}"), key.public()).ok();
    (gateway.client.key(&key), key)
}

#[track_caller]
fn rows(ssh: &Client, command: &str) -> Vec<Value> {
    let listed = ssh.control(&format!("{command} --json")).json();
    listed.as_array().unwrap().clone()
}

#[track_caller]
fn expect_screen(ssh: &Client, sandbox: &str, text: &str) {
    eventually(&format!("the screen shows {text}"), || {
        ssh.control(&format!("peek {sandbox}"))
            .text()
            .contains(text)
    });
}
