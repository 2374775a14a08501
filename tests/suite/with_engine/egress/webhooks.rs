//! A user's webhook for their inbox.

use arq_tests::{Web, assert_holds, eventually};
use serde_json::Value;

use super::{EGRESS, Outside, reaches, recorded};
use crate::terminals::reports::{expect_inbox, reporting};

#[track_caller]
fn body(hook: &Web, index: usize) -> String {
    eventually("the webhook is called", || hook.requests().len() > index);
    hook.requests()[index]["body"].as_str().unwrap().into()
}

#[test(docker)]
fn a_webhook_reaches_only_what_is_listed_and_carries_the_sandboxs_text_only_if_asked() {
    let hook = Web::start();
    let (address, port) = (hook.address.ip(), hook.port());
    let gateway = reporting(Outside::shared().setup(&[]))
        .set(EGRESS, "approvals = true")
        .set(
            "notify",
            &format!("allow = ['hook.test:{port}', 'localhost:{port}']"),
        )
        .set(
            "notify",
            &format!("hosts = {{ 'hook.test' = '{address}' }}"),
        )
        .log_level("debug")
        .start();
    let ssh = &gateway.client;
    let set = |host: &str, rest: &str| {
        ssh.control(&format!("notify set http://{host}:{port}/t0ken/{rest}"))
    };
    assert_holds(&set("other.test", "").arq_failure(), "[notify]");
    set("localhost", "").ok();
    ssh.control("notify test").arq_failure();
    assert!(hook.requests().is_empty());
    set("hook.test", "redirect?to=/elsewhere").ok();
    assert_holds(
        &ssh.control("notify test").arq_failure(),
        "no redirect is followed",
    );

    set("hook.test", "").ok();
    assert!(!reaches(ssh, "denied.test"));
    let item: Value = serde_json::from_str(&body(&hook, 1)).unwrap();
    assert_eq!([&item["sandbox"], &item["kind"]], ["dev", "host"]);
    assert!(!item.to_string().contains("denied"), "{item}");
    let inbox = expect_inbox(ssh, &["dev host"]);
    let command = inbox[0]["command"].as_str().unwrap().splitn(3, ' ').last();
    ssh.control(command.unwrap()).ok();
    assert!(reaches(ssh, "denied.test"));
    expect_inbox(ssh, &[]);

    set("hook.test", " --format slack --messages").ok();
    ssh.control("run dev -- ask <!channel> which?").exits(2);
    assert_holds(&body(&hook, 2), "&lt;!channel&gt; which?");

    set("hook.test", "redirect?to=/").ok();
    ssh.control("send dev 'fail now'").ok();
    recorded(ssh, serde_json::json!({ "event": "notify_failed" }));
    ssh.control("notify rm").ok();
    assert_holds(
        &ssh.control("notify test").arq_failure(),
        "you have no webhook",
    );
    let logs = gateway.log() + &gateway.setup.dir.read("state/audit/audit.jsonl");
    assert!(!logs.contains("t0ken"));
}

#[test(docker)]
fn a_webhook_that_is_down_is_tried_again() {
    let address = arq_tests::own_loopback();
    let gateway = Outside::shared()
        .setup(&[])
        .set("notify", "allow = ['hook.test:80']")
        .set(
            "notify",
            &format!("hosts = {{ 'hook.test' = '{address}' }}"),
        )
        .start();
    let ssh = &gateway.client;
    ssh.control("notify set http://hook.test/ --format ntfy")
        .ok();
    assert!(!reaches(ssh, "denied.test"));
    let hook = Web::options().at(address, 80).start();
    assert_holds(&body(&hook, 0), "dev (host): a host was refused");
}
