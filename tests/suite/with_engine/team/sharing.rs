//! Showing a teammate an agent.

use arq_tests::{Terminal, assert_holds, eventually};
use serde_json::json;

use super::{add_user, expect_screen, rows, setup};

#[test(any_engine)]
fn a_share_gives_what_it_says_shows_who_is_there_and_ends_at_once() {
    let gateway = setup().start();
    let [(bob, _), (carol, _)] = &["bob", "carol"].map(|it| add_user(&gateway, it));
    bob.control("start dev").ok();
    let hidden = carol.control("peek bob/dev").arq_failure();
    assert_holds(&hidden, "no sandbox");

    bob.control("share dev carol").ok();
    expect_screen(carol, "bob/dev", "args:");
    for command in [
        "send X id",
        "stop X",
        "log X",
        "export X",
        "share X alice",
        "restart X",
    ] {
        let refusal = carol
            .control(&command.replace('X', "bob/dev"))
            .arq_failure();
        assert_holds(&refusal, "only for `watch` and `peek`");
    }
    let mut watcher = Terminal::run(carol.login("arq").tty().exec("watch bob/dev"), 24, 80);
    eventually("bob sees carol", || {
        rows(bob, "ls")[0]["watchers"] == json!(["carol"])
    });

    bob.control("share dev carol --type").ok();
    carol.control("send bob/dev 'echo $((6 * 7))'").ok();
    watcher.process.expect("42");
    let timeline = bob.control("log dev").ok();
    let is_hers = |line: &str| {
        line.contains(r#""send""#) && line.contains("carol") && !line.contains("error")
    };
    assert!(timeline.lines().any(is_hers), "{timeline}");

    bob.control("unshare dev carol").ok();
    watcher.process.wait().exits(125);
    assert_eq!(carol.control("peek bob/dev").arq_failure(), hidden);

    bob.control("share dev carol").ok();
    bob.control("stop dev --force").ok();
    let stopped = carol.control("peek bob/dev").arq_failure();
    assert_holds(&stopped, "ask bob to start it");
    bob.control("rm dev --force").ok();
    bob.control("start dev").ok();
    assert_eq!(carol.control("peek bob/dev").arq_failure(), hidden);
    assert!(rows(carol, "share").is_empty());
}
