//! Real agents at work with nobody attached: `run`, and five at once that each end another way.

use std::time::Duration;

use arq_tests::{
    Client, Gateway, Output, Tmux, Web, assert_holds, at_once, eventually, eventually_same,
};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Agents, Mock, delays, shipped_setup};
use crate::terminals::reports::expect_inbox;

fn run(ssh: &Client, words: &str, prompt: &str) -> Output {
    let command = ssh.login("arq").exec(&format!("run {words} -- -"));
    command.deadline(Duration::from_secs(180)).feed(prompt)
}

/// `ARQ_TEST_TURNS` makes a trial of it.
fn runs(profile: &str) {
    let Agents { gateway, model } = &Agents::start().with_keys();
    let ssh = &gateway.client;
    ssh.login(profile).run("touch made.txt").ok();
    let long =
        Vec::from_iter((0..2000).map(|line| format!("Line {line}: it's \"é\" $HOME `x` @y \\")))
            .join("\n");
    let prompt = format!("<say>{long}</say> \\");
    assert_eq!(run(ssh, profile, &prompt).ok(), long);
    assert_holds(
        &model.prompts(),
        json!(prompt)
            .to_string()
            .replace('é', "\\u00e9")
            .trim_matches('"'),
    );

    let turns = std::env::var("ARQ_TEST_TURNS").map_or(2, |it| it.parse().unwrap());
    for turn in 0..turns {
        assert_eq!(
            ssh.control(&format!("run {profile} -- <say>It's turn {turn}.</say>"))
                .ok(),
            format!("It's turn {turn}.")
        );
    }
    for end in ["$s", "@made", "C:\\"] {
        ssh.control(&format!("send {profile} --key x y")).ok();
        assert_eq!(
            run(ssh, profile, &format!("<say>Hi.</say> {end}")).ok(),
            "Hi."
        );
        assert_holds(
            &model.prompts(),
            &json!(format!("<say>Hi.</say> {end}")).to_string(),
        );
    }
    assert_holds(
        &run(ssh, profile, "/nosuch thing").exits(0).stderr,
        "screen",
    );
    let answer = run(ssh, &format!("{profile} --json"), "<run>touch made</run>").json();
    assert_eq!(
        [&answer["state"], &answer["answer"]],
        ["done", "The task is finished."]
    );
    ssh.login(profile).run("test -e made").ok();

    eventually("the answer is kept", || {
        let kept = std::fs::read_dir(gateway.setup.dir.path("state/inbox"))
            .unwrap()
            .flatten();
        kept.flat_map(|it| std::fs::read_to_string(it.path()))
            .any(|it| it.contains("is finished"))
    });
    ssh.control(&format!("stop {profile} --force")).ok();
    assert_eq!(
        ssh.control(&format!("result {profile}")).ok(),
        "The task is finished."
    );
    assert_eq!(run(ssh, profile, "<say>Resumed.</say>").ok(), "Resumed.");
    let failed = run(ssh, profile, "<fail>it is unwell</fail>").exits(3);
    assert_holds(&(failed.text() + &failed.stderr), "it is unwell");
    ssh.control(&format!("stop {profile} --force")).ok();
    ssh.control(&format!("wait {profile}")).exits(3);
}

#[test(docker)]
fn claude_gets_each_prompt_verbatim_and_its_whole_answer_is_printed() {
    runs("claude");
}

#[test(docker)]
fn codex_gets_each_prompt_verbatim_and_its_whole_answer_is_printed() {
    runs("codex");
}

/// Each sandbox, its prompt, and the state and status that it comes to.
const FIVE: [(&str, &str, &str, i32); 5] = [
    ("claude.asks", "<ask>Which way?</ask>", "blocked", 2),
    (
        "claude.fails",
        "<fail>the model is unwell</fail>",
        "error",
        3,
    ),
    (
        "claude.spends",
        "<run>until test -e go; do sleep 1; done</run>",
        "error",
        3,
    ),
    ("codex.ends", "<say>All is well.</say>", "done", 0),
    (
        "codex.refused",
        "<run>curl -s https://refused.test/</run>",
        "done",
        0,
    ),
];
const INBOX: [&str; 7] = [
    "claude.asks blocked",
    "claude.spends budget",
    "claude.fails error",
    "claude.spends error",
    "codex.ends done",
    "codex.refused done",
    "codex.refused host",
];

fn sorted(items: impl IntoIterator<Item = Value>) -> String {
    let mut all = Vec::from_iter(
        items
            .into_iter()
            .map(|it| format!("{} {}", it["sandbox"], it["kind"]).replace('"', "")),
    );
    all.sort();
    all.join(", ")
}

fn tells_the_truth(gateway: &Gateway, model: &Mock, hook: &Web) {
    let ssh = &gateway.client;
    let mut expected = INBOX;
    expected.sort();
    let expected = expected.join(", ");
    let top = Tmux::ssh(&ssh.login("arq"), "top", 40, 80);
    top.expect("Needs you (7)");
    let (listed, screen) = (ssh.control("ls --json").json(), top.screen());
    for (index, (name, _, state, status)) in FIVE.into_iter().enumerate() {
        assert_eq!(
            [&listed[index]["name"], &listed[index]["agent"]["state"]],
            [name, state]
        );
        ssh.control(&format!("wait {name}")).exits(status);
        assert!(
            screen
                .lines()
                .any(|it| it.split_whitespace().take(2).eq([name, state])),
            "{screen}"
        );
    }
    for text in [
        "Which way?",
        "the model is unwell",
        "has spent its budget",
        "refused.test was refused",
    ] {
        assert_holds(&ssh.control("inbox").ok(), text);
    }
    assert_eq!(
        sorted(
            ssh.control("inbox --json")
                .json()
                .as_array()
                .unwrap()
                .clone()
        ),
        expected
    );
    eventually_same(|| {
        let bodies = hook
            .requests()
            .into_iter()
            .map(|it| serde_json::from_str(it["body"].as_str().unwrap()).unwrap());
        (sorted(bodies), expected.clone())
    });
    let usage = ssh.control("usage --json").json();
    let sum = |field: &str| {
        usage
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it[field].as_u64().unwrap())
            .sum::<u64>()
    };
    assert_eq!(["input", "output", "cache_read"].map(sum), model.served());
}

/// Every view must come to the truth. In a trial, which has the machine to itself, within a second.
fn is_told_promptly(ssh: &Client, hook: &Web, act: impl FnOnce()) {
    let states = FIVE.map(|(name, _, state, _)| format!("{name} {state}"));
    let items = INBOX.map(String::from);
    let delays = delays::longest(ssh, hook, [&states, &items], Timestamp::now(), act);
    println!("longest delays: {delays:?}");
    let is_trial = std::env::var_os("ARQ_TEST_TURNS").is_some();
    let limit = if is_trial { 1 } else { 60 };
    assert!(delays.iter().all(|it| it.1.as_secs() < limit), "{delays:?}");
}

#[test(docker)]
fn five_agents_at_once_are_each_told_truly_across_a_kill() {
    let (model, hook) = (Mock::model_api(), Web::start());
    let setup = shipped_setup(&model);
    let config = setup.dir.read("gateway.toml").replace(
        "[profiles.claude]\n",
        "[profiles.claude]\nbudget = { tokens = 100_000 }\n",
    );
    let (address, port) = (hook.address.ip(), hook.port());
    let notify = format!(
        "\n[notify]\nallow = ['hook.test:{port}']\nhosts = {{ 'hook.test' = '{address}' }}\n"
    );
    setup.dir.write("gateway.toml", config + &notify);
    let Agents { gateway, model } = Agents {
        gateway: Gateway::serve(setup),
        model,
    }
    .with_keys();
    let ssh = &gateway.client;
    ssh.control(&format!("notify set http://hook.test:{port}/"))
        .ok();

    // Its own requests use the budget up while its agent's command runs.
    let request = json!({ "model": "m", "messages": [] });
    let curl = format!("curl -fs -o /dev/null -d '{request}' $ANTHROPIC_BASE_URL/v1/messages");
    let spend = format!(
        "until pgrep -x sleep; do read -rt 0.2 <> <(:); done; for n in $(seq 200); do {curl} || break; done; touch go"
    );
    is_told_promptly(ssh, &hook, || {
        at_once(FIVE.len(), |index| {
            run(ssh, &format!("{} --detach", FIVE[index].0), FIVE[index].1).ok()
        });
        ssh.login("claude.spends").run(&spend).ok();
    });
    let names = FIVE.map(|it| it.0).join(" ");
    ssh.control(&format!("wait {names}")).exits(3);
    tells_the_truth(&gateway, &model, &hook);
    let gateway = gateway.restart();
    is_told_promptly(&gateway.client, &hook, || ());
    tells_the_truth(&gateway, &model, &hook);

    let ssh = &gateway.client;
    ssh.control("send claude.asks --key Down Enter").ok();
    ssh.control("wait claude.asks").ok();
    assert_holds(&model.prompts(), r#"Which way?\"=\"Right"#);
    for (name, ..) in FIVE {
        ssh.control(&format!("result {name}")).ok();
    }
    expect_inbox(ssh, &["claude.spends budget", "codex.refused host"]);
}
