//! The audit log and the recordings, as an operator finds them on disk and an owner asks for them.

mod access;
mod events;
mod fairness;
mod recordings;
mod storage;

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use arq_tests::{Client, Gateway, Setup, eventually, test_image};
use serde_json::Value;

const LOG: &str = "state/audit/audit.jsonl";

/// A gateway whose profile `dev` makes sandboxes, and records them.
fn recorded() -> Setup {
    Setup::sandboxed(test_image()).set("profiles.dev", "record = true")
}

/// As [`recorded`], with a main terminal that runs each line typed, unechoed and with no prompt.
fn detachable() -> Setup {
    let script = "stty -echo; echo ready; while read -r line; do eval \"$line\"; done";
    let command = format!("command = ['sh', '-c', '{script}']");
    recorded()
        .set("profiles.dev", "detachable = true")
        .set("profiles.dev", &command)
}

/// Starts the main terminal of a [`detachable`] sandbox, and waits until it reads.
#[track_caller]
fn start(ssh: &Client, name: &str) {
    ssh.control(&format!("start {name}")).ok();
    eventually("the main terminal reads", || {
        ssh.control(&format!("peek {name}")).ok().contains("ready")
    });
}

#[track_caller]
fn send(ssh: &Client, name: &str, line: &str) {
    let send = ssh.login("arq").exec(&format!("send {name} -"));
    send.feed(line).ok();
}

/// Parses JSON Lines, all of which must be sound.
#[track_caller]
fn parse(text: &str) -> Vec<Value> {
    let parse = |line| serde_json::from_str(line).unwrap_or_else(|e| panic!("{e}: {line:?}"));
    text.lines().map(parse).collect()
}

/// The finished lines of the current log file.
#[track_caller]
fn on_disk(gateway: &Gateway) -> Vec<Value> {
    let text = gateway.setup.dir.read(LOG);
    parse(&text[..text.rfind('\n').unwrap_or(0)])
}

#[track_caller]
fn timeline(ssh: &Client, sandbox: &str) -> Vec<Value> {
    parse(&ssh.control(&format!("log {sandbox} --json")).ok())
}

fn has(event: &Value, fields: &Value) -> bool {
    let mut fields = fields.as_object().unwrap().iter();
    fields.all(|(name, value)| &event[name] == value)
}

/// Waits for the first line of the log that has all these fields.
#[track_caller]
fn logged(gateway: &Gateway, fields: Value) -> Value {
    let mut found = None;
    eventually(&format!("the audit log has {fields}"), || {
        found = on_disk(gateway).into_iter().find(|e| has(e, &fields));
        found.is_some()
    });
    found.unwrap()
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().expect("not a string")
}

#[track_caller]
fn id_of(ssh: &Client, name: &str) -> String {
    text(&ssh.control(&format!("inspect {name} --json")).json()["id"]).to_owned()
}

#[track_caller]
fn recordings(ssh: &Client, sandbox: &str) -> Vec<Value> {
    let list = ssh.control(&format!("recordings {sandbox} --json")).json();
    list.as_array().unwrap().clone()
}

/// The paths in a folder, sorted.
#[track_caller]
fn files(folder: &str) -> Vec<String> {
    let entries = fs::read_dir(folder).expect(folder).flatten();
    let mut paths: Vec<_> = entries.map(|e| e.path().display().to_string()).collect();
    paths.sort();
    paths
}

/// The size of a folder's files. One that is pruned meanwhile counts as empty.
fn total_size(folder: &str) -> u64 {
    let sizes = files(folder).into_iter().flat_map(fs::metadata);
    sizes.map(|metadata| metadata.len()).sum()
}

/// Dates a file back, and returns that time in milliseconds.
fn age(path: &str, days: u64) -> u128 {
    let then = SystemTime::now() - Duration::from_secs(days * 86_400);
    File::open(path).unwrap().set_modified(then).unwrap();
    let since = then.duration_since(SystemTime::UNIX_EPOCH).unwrap();
    since.as_millis()
}
