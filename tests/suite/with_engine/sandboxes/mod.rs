//! Sandboxes made on demand, observed from inside and from the engine.

mod control;
mod control_rights;
mod ephemeral;
mod git;
mod gvisor;
mod hardening;
mod homes;
mod idle;
mod image_volumes;
mod images;
mod lifecycle;
mod links;
mod machine;
mod mounts;
mod neighbours;
mod own_images;
mod registries;
mod resources;
mod secrets;
mod services;
mod set_up;

use arq_tests::{Client, Gateway, Process, Setup, eventually, test_image};
use serde_json::Value;

/// A gateway whose profile `dev` makes sandboxes of the test image, with these further settings.
fn setup(settings: &[&str]) -> Setup {
    let setup = Setup::sandboxed(test_image());
    settings
        .iter()
        .fold(setup, |setup, line| setup.set("profiles.dev", line))
}

#[track_caller]
fn ls(ssh: &Client) -> Vec<Value> {
    ssh.control("ls --json").json().as_array().unwrap().clone()
}

/// The names in `ls`, sorted.
#[track_caller]
fn names(ssh: &Client) -> Vec<String> {
    let mut names: Vec<_> = ls(ssh).iter().map(|row| text(&row["name"])).collect();
    names.sort();
    names
}

/// One sandbox's row of `ls`.
#[track_caller]
fn listed(ssh: &Client, name: &str) -> Value {
    let rows = ls(ssh);
    let row = rows.iter().find(|row| row["name"] == name);
    row.unwrap_or_else(|| panic!("no {name} in {rows:?}"))
        .clone()
}

#[track_caller]
fn text(value: &Value) -> String {
    value.as_str().expect("not a string").to_owned()
}

/// What the engine says of a sandbox's container.
#[track_caller]
fn on_engine(gateway: &Gateway, name: &str) -> Value {
    gateway.instance().describe(name)
}

/// The CPU limit in a container's `HostConfig`.
#[track_caller]
fn cpus(limits: &Value) -> f64 {
    limits["NanoCpus"].as_f64().unwrap() / 1e9
}

#[track_caller]
fn is_running(gateway: &Gateway, name: &str) -> bool {
    gateway.instance().is_running(name)
}

/// Opens a channel that stays open.
#[track_caller]
fn hold(ssh: &Client) -> Process {
    let session = ssh.exec("echo held; cat").spawn();
    session.expect("held");
    session
}

/// Runs `stop` or `rm` without `--force`, once the gateway has seen the last channel close.
#[track_caller]
fn when_unused(ssh: &Client, verb: &str, name: &str) {
    eventually("no channel is open", || listed(ssh, name)["channels"] == 0);
    ssh.control(&format!("{verb} {name}")).ok();
}

#[track_caller]
fn assert_read_only(ssh: &Client, path: &str) {
    let output = ssh.run(&format!("touch '{path}'")).exits(1);
    arq_tests::assert_holds(&output.stderr, "Read-only file system");
}
