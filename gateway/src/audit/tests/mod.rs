//! Floods, failures and limits, on real files and a paused clock.

mod reading;
mod recordings;
mod retention;
mod writing;

use std::time::Duration;

use crate::audit::testing::{Rig, sandbox_of};
use crate::audit::{Actor, Command, Event, SandboxRef, SessionKind};
use crate::model::names::SandboxId;

/// A paused clock moves only when every task and every write has come to rest.
async fn wait(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}

/// Another sandbox of alice's than `sandbox_of` gives.
fn other_sandbox(number: usize) -> SandboxRef {
    SandboxRef {
        id: SandboxId::derived(["sandbox", &number.to_string()]),
        ..sandbox_of("alice")
    }
}

fn session(user: &str, command: &str) -> Event {
    Event::Session {
        actor: Actor {
            user: user.parse().unwrap(),
            key: "SHA256:key".into(),
            address: ([127, 0, 0, 1], 22).into(),
        },
        session: "1".into(),
        kind: SessionKind::Exec,
        command: Some(Command::line(command.as_bytes())),
    }
}

fn refused_login() -> Event {
    Event::LoginRefused {
        login: "x".repeat(80),
        key: "SHA256:key".into(),
        address: ([127, 0, 0, 1], 22).into(),
        reason: "unlisted".into(),
    }
}

/// Records that the user ran `command` in their sandbox.
async fn run(rig: &Rig, user: &str, command: &str) {
    let sandbox = sandbox_of(user);
    let recorded = rig.audit.try_record(Some(&sandbox), session(user, command));
    recorded.await.unwrap();
}

/// The commands in the timeline of the user's sandbox.
async fn commands(rig: &Rig, user: &str) -> Vec<String> {
    let lines = rig.timeline(user).await;
    let commands = lines.iter().filter_map(|line| line["command"].as_str());
    commands.map(String::from).collect()
}
