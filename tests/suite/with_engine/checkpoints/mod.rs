//! Checkpoints, and all else that moves a sandbox's files.

mod backups;
mod exact;
mod turns;

use std::time::Duration;

use arq_tests::{Client, Output, Setup, test_image};
use serde_json::Value;

fn setup(settings: &[&str]) -> Setup {
    let setup = Setup::sandboxed(test_image());
    settings
        .iter()
        .fold(setup, |setup, line| setup.set("profiles.dev", line))
}

/// Runs `peers/tree.py` in a sandbox.
#[track_caller]
pub fn tree_program(ssh: &Client, words: &str) -> String {
    ssh.exec(&format!("python3 - {words}"))
        .feed(include_str!("../../../peers/tree.py"))
        .ok()
}

/// All that there is to say of a sandbox's workspace and home.
#[track_caller]
pub fn tree(ssh: &Client, sandbox: &str) -> String {
    tree_program(&ssh.login(sandbox), "show /workspace ~")
}

#[track_caller]
pub fn grow(ssh: &Client, sandbox: &str, seed: impl std::fmt::Display) {
    tree_program(&ssh.login(sandbox), &format!("grow {seed} /workspace ~"));
}

/// Asserts that two trees are the same, and shows only the lines that are not.
#[track_caller]
pub fn assert_same(found: &str, expected: &str) {
    let only_in = |a: &str, b: &str| {
        Vec::from_iter(a.lines().filter(|it| !b.lines().any(|other| other == *it))).join("\n")
    };
    assert!(
        found == expected,
        "found:\n{}\nexpected:\n{}",
        only_in(found, expected),
        only_in(expected, found)
    );
}

#[track_caller]
pub fn checkpoints(ssh: &Client, sandbox: &str) -> Vec<Value> {
    ssh.control(&format!("checkpoints {sandbox} --json"))
        .json()
        .as_array()
        .unwrap()
        .clone()
}

/// A command that may start several containers, one after another.
#[track_caller]
fn slow(ssh: &Client, command: &str) -> Output {
    ssh.login("arq")
        .exec(command)
        .deadline(Duration::from_secs(240))
        .run()
}
