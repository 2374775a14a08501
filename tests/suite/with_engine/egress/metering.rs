//! What is counted at a model's API, and what a budget and `server_tools` refuse.

use arq_tests::{Client, Gateway, Process, Setup, assert_holds, eventually, peer, test_image};
use serde_json::{Value, json};

use super::credentials::credential;
use super::{UPGRADE, ask};
use crate::terminals::reports::expect_inbox;

const MESSAGES: &str = "anthropic/v1/messages";
const RESPONSES: &str = "openai/v1/responses";

fn start(change: impl FnOnce(Setup) -> Setup) -> (Gateway, Process) {
    let api = peer("metered_api.py").spawn();
    api.expect("is open");
    let upstream = format!(
        "http://127.0.0.1:{}",
        api.printed().split(' ').nth(1).unwrap()
    );
    let mut setup = Setup::sandboxed(test_image())
        .set("prices.'m*'", "input = 1000.0")
        .set("prices.'m*'", "output = 2000.0");
    setup.dir.write("secret", "key");
    for name in ["anthropic", "openai"] {
        let api = format!("api = '{name}'");
        let more = [
            &api,
            "secret_file = 'secret'",
            "server_tools = false",
            "paths = ['/v1']",
        ];
        setup = credential(setup, name, &upstream, &more);
    }
    (change(setup).start(), api)
}

/// Returns the reply's body.
fn post(ssh: &Client, path: &str, options: &str, mut request: Value) -> String {
    request["model"] = "m1".into();
    let curl =
        format!("curl -sN --compressed {options} --data-binary @- http://127.0.0.1:3128/{path}");
    String::from_utf8(ssh.exec(&curl).feed(request.to_string()).stdout).unwrap()
}

fn events(all: &[Value]) -> String {
    let event = |it: &Value| format!("event: {}\ndata: {it}\n\n", it["type"].as_str().unwrap());
    all.iter().map(event).collect()
}

fn message_start() -> Value {
    let usage = json!({ "input_tokens": 100, "output_tokens": 1, "cache_read_input_tokens": 7 });
    json!({ "type": "message_start", "message": { "model": "m1", "usage": usage } })
}

#[test(docker)]
fn prune_spares_an_agent_that_calls_its_model_from_the_background() {
    let (gateway, _api) = start(|setup| setup);
    let ssh = &gateway.client;
    let request = json!({ "model": "m1", "reply": events(&[message_start()]) });
    let agent = format!("while sleep 1; do curl -s -d @request 127.0.0.1:3128/{MESSAGES}; done");
    let starting = format!("cat >request; setsid sh -c '{agent}' </dev/null >/dev/null 2>&1 &");
    ssh.exec(&starting).feed(request.to_string()).ok();
    let mut pruned = Value::Null;
    eventually("it has had no session for long enough", || {
        pruned = ssh.control("prune --idle 5s --force --json").json();
        pruned["skipped"] != json!([]) || pruned["sandboxes"] != json!([])
    });
    let reason = "an agent in it has called its model lately";
    assert_eq!(pruned["skipped"][0]["reason"], reason, "{pruned}");
}

#[test(docker)]
fn every_form_of_reply_is_counted_exactly_and_the_figures_outlast_a_crash_and_rm() {
    let (gateway, _api) = start(|setup| setup);
    let ssh = &gateway.client;
    let delta = json!({ "type": "message_delta", "usage": { "output_tokens": 10 } });
    let usage = json!({ "input_tokens": 107, "output_tokens": 10, "input_tokens_details": { "cached_tokens": 7 } });
    let response = json!({ "object": "response", "model": "m1", "usage": usage });
    let mut message = message_start()["message"].take();
    (message["type"], message["usage"]["output_tokens"]) = ("message".into(), 10.into());
    for (path, reply) in [
        (
            MESSAGES,
            events(&[message_start(), delta, json!({ "type": "message_stop" })]),
        ),
        (MESSAGES, message.to_string()),
        (
            RESPONSES,
            events(&[json!({ "type": "response.completed", "response": response })]),
        ),
        (RESPONSES, response.to_string()),
    ] {
        for gzip in [false, true] {
            assert_eq!(
                post(ssh, path, "", json!({ "reply": reply, "gzip": gzip })),
                reply
            );
        }
    }
    assert_eq!(ssh.control("ls --json").json()[0]["tokens"], 880);
    ssh.control("rm dev --force").ok();
    let gateway = gateway.restart();
    let row = json!({
        "owner": "alice", "sandbox": "dev", "model": "m1", "requests": 8,
        "input": 800, "output": 80, "cache_read": 56, "cache_write": 0, "usd": 1.016,
    });
    for command in ["usage", "usage dev", "usage --since 1h"] {
        assert_eq!(
            gateway.client.control(&format!("{command} --json")).json(),
            json!([row])
        );
    }
}

#[test(docker)]
fn a_hang_up_is_estimated_and_a_spent_budget_refuses_until_it_is_raised() {
    let budget = |setup: Setup, tokens: u64| {
        setup.set("profiles.dev", &format!("budget = {{ tokens = {tokens} }}"))
    };
    let (gateway, api) = start(|setup| budget(setup, 500));
    let ssh = &gateway.client;
    let socket = format!("GET /{RESPONSES} HTTP/1.1\r\nHost: 127.0.0.1:3128\r\n{UPGRADE}");
    assert_holds(&ask(ssh, &socket).1, "cannot be metered");
    let search = json!({ "reply": "{}", "tools": [{ "type": "web_search" }] });
    assert_holds(&post(ssh, RESPONSES, "", search), "server_tools = false");

    let text = json!({ "type": "content_block_delta", "delta": { "type": "text_delta", "text": "word ".repeat(800) } });
    let reply = events(&[message_start(), text]);
    assert_eq!(
        post(
            ssh,
            MESSAGES,
            "--max-time 3",
            json!({ "reply": reply, "stall": true })
        ),
        reply
    );
    api.expect("hung up");
    eventually("the estimate is in", || {
        ssh.control("usage --json").json()[0]["estimated"].as_u64() > Some(500)
    });

    let tiny = || json!({ "reply": "{}" });
    assert_holds(&post(ssh, MESSAGES, "", tiny()), "billing_error");
    assert_holds(&post(ssh, RESPONSES, "", tiny()), "usage_limit_reached");
    assert_eq!(
        post(ssh, "anthropic/v1/messages/count_tokens", "", tiny()),
        "{}"
    );
    expect_inbox(ssh, &["dev budget"]);
    let gateway = gateway.reconfigure(|setup| budget(setup, 5000));
    expect_inbox(&gateway.client, &[]);
    assert_eq!(post(&gateway.client, MESSAGES, "", tiny()), "{}");
}
