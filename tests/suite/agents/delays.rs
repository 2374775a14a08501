//! Measures how long after a change each view first shows it.

use std::collections::HashMap;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use arq_tests::{Client, PATIENCE, Tmux, Web};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

const PAUSE: Duration = Duration::from_millis(100);

/// When each `SANDBOX STATE` or `SANDBOX KIND` was first seen.
type Sightings = HashMap<String, Timestamp>;

fn pairs(items: &[Value], name: &str, pointer: &str) -> Vec<String> {
    let pair = |it: &Value| {
        Some(format!(
            "{} {}",
            it[name].as_str()?,
            it.pointer(pointer)?.as_str()?
        ))
    };
    items.iter().filter_map(pair).collect()
}

fn list(ssh: &Client, command: &str) -> Vec<Value> {
    serde_json::from_value(ssh.control(command).json()).unwrap()
}

fn poll(wanted: &[String], mut look: impl FnMut() -> Vec<String>) -> Sightings {
    let (mut seen, deadline) = (Sightings::new(), Instant::now() + 4 * PATIENCE);
    loop {
        for it in look().into_iter().filter(|it| wanted.contains(it)) {
            seen.entry(it).or_insert_with(Timestamp::now);
        }
        if seen.len() == wanted.len() {
            return seen;
        }
        assert!(Instant::now() < deadline, "saw only {seen:?} of {wanted:?}");
        sleep(PAUSE);
    }
}

/// Watches all five views while `act` runs, until each shows `states` or `items`. Returns each
/// view's longest delay, counted from the change or from `not_before`, whichever is later.
pub fn longest(
    ssh: &Client,
    hook: &Web,
    [states, items]: [&[String]; 2],
    not_before: Timestamp,
    act: impl FnOnce(),
) -> Vec<(&'static str, SignedDuration)> {
    let sightings = scope(|scope| {
        let ls = || pairs(&list(ssh, "ls --json"), "name", "/agent/state");
        let inbox = || pairs(&list(ssh, "inbox --json"), "sandbox", "/kind");
        let top = Tmux::ssh(&ssh.login("arq"), "top", 40, 80);
        let top = move || {
            let first_two = |line: &str| Vec::from_iter(line.split_whitespace().take(2)).join(" ");
            top.screen().lines().map(first_two).collect()
        };
        let webhook = || {
            let body = |it: &Value| serde_json::from_str(it["body"].as_str().unwrap()).unwrap();
            let bodies = Vec::from_iter(hook.requests().iter().map(body));
            pairs(&bodies, "sandbox", "/kind")
        };
        let mut views = vec![
            ("ls", scope.spawn(move || poll(states, ls))),
            ("top", scope.spawn(move || poll(states, top))),
            ("inbox", scope.spawn(move || poll(items, inbox))),
            ("webhook", scope.spawn(move || poll(items, webhook))),
        ];
        for state in states {
            let wait = move || {
                let name = state.split(' ').next().unwrap();
                let output = ssh.control(&format!("wait {name} --json --timeout 30s"));
                let rested: Vec<Value> = serde_json::from_str(&output.text()).unwrap_or_default();
                pairs(&rested, "sandbox", "/state")
            };
            views.push((
                "wait",
                scope.spawn(move || poll(std::slice::from_ref(state), wait)),
            ));
        }
        act();
        Vec::from_iter(
            views
                .into_iter()
                .map(|(view, it)| (view, it.join().unwrap())),
        )
    });

    // An agent's own report is the start, and for a host or a budget the refusal.
    let mut changed = Sightings::new();
    for (command, name, kind, since) in [
        ("inbox --json", "sandbox", "/kind", "/since"),
        ("ls --json", "name", "/agent/state", "/agent/since"),
    ] {
        for it in list(ssh, command) {
            let time = it
                .pointer(since)
                .unwrap()
                .as_str()
                .unwrap()
                .parse()
                .unwrap();
            changed.insert(pairs(&[it], name, kind).remove(0), time);
        }
    }
    let longest = |view| {
        let seen = sightings
            .iter()
            .filter(|it| it.0 == view)
            .flat_map(|it| &it.1);
        let delays = seen.map(|(what, at)| at.duration_since(changed[what].max(not_before)));
        (view, delays.max().unwrap())
    };
    ["ls", "inbox", "wait", "top", "webhook"]
        .map(longest)
        .into()
}
