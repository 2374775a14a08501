//! What a sandbox can push, and what is told of it.

use arq_tests::{Forge, assert_holds, eventually};
use serde_json::Value;

use super::{COMMIT, Rig};
use crate::terminals::reports::expect_inbox;

#[test(docker)]
fn only_its_own_branches_are_pushed_and_each_push_is_told() {
    let rig = Rig::start("gitlab");
    let ssh = rig.sandbox("dev.a");
    rig.forge
        .git("team/app", "config receive.advertisePushOptions true");
    let refs = || rig.forge.git("team/app", "for-each-ref");
    let before = refs();
    // Larger than git's buffer, so that it probes first and sends in chunks.
    ssh.run(&format!(
        "head -c 5M /dev/urandom >big && git add big && {COMMIT} Big && git tag v1"
    ))
    .ok();
    let rule = "(arq: this sandbox may push only to arq/alice/dev.a, arq/alice/dev.a_*";
    for (arguments, expected) in [
        ("HEAD:main", rule),
        (":main", rule),
        ("v1", rule),
        ("HEAD:refs/heads/arq/alice/dev.b", rule),
        ("HEAD:refs/for/main", rule),
        (
            "HEAD -o merge_request.auto_merge",
            "cannot use push-options",
        ),
        ("HEAD HEAD:main", "and the push has refs/heads/main"),
    ] {
        let refused = ssh
            .run(&format!("git push origin {arguments}"))
            .exits(1)
            .stderr;
        assert_holds(&refused, "! [remote rejected]");
        assert_holds(&refused, expected);
    }
    let inbox = expect_inbox(&ssh, &["dev.a push"]);
    assert_holds(
        &inbox[0]["message"].to_string(),
        "main, arq/alice/dev.a was refused",
    );

    let own = "http://git.example.com/team/app.git";
    let command = "printf '0066%040d %s refs/heads/main\\0000000' 0 $(git rev-parse HEAD)";
    for attempt in [
        "git ls-remote http://git.example.com/team/other.git".into(),
        format!("git ls-remote {}", rig.forge.url("team/other.git")),
        format!("curl -f --path-as-is '{own}/../other.git/info/refs?service=git-upload-pack'"),
        format!("curl -f {own}/HEAD"),
        "curl -f http://git.example.com/api/v4/projects".into(),
        format!("{command} | curl -f --data-binary @- {own}/git-receive-pack"),
        format!("{command} | curl -f --data-binary @- '{own}/git-receive-pack?x'"),
        format!(
            "{command} | gzip | curl -f -H Content-Encoding:gzip --data-binary @- {own}/git-receive-pack"
        ),
    ] {
        assert_holds(&ssh.run(&format!("! {attempt}")).exits(0).stderr, "403");
    }
    assert_eq!(refs(), before);
    let requests = rig.forge.dir.read("requests");
    assert!(
        !requests.contains(".git/git-receive-pack") && !requests.contains("other"),
        "{requests}"
    );

    ssh.run("git push -q && git push -q origin HEAD:refs/heads/arq/alice/dev.a_try")
        .ok();
    rig.forge.git("team/app", "config receive.denyDeletes true");
    ssh.run("git push -q origin :arq/alice/dev.a_try").exits(1);
    expect_inbox(&ssh, &["dev.a push", "dev.a push", "dev.a host"]);
    assert_holds(
        &ssh.control("result dev.a").exits(0).stderr,
        "pushed to arq/alice/dev.a_try",
    );
    expect_inbox(&ssh, &["dev.a host"]);
    eventually("the timeline has each push", || {
        let log = ssh.control("log dev.a --json").ok();
        let lines = log
            .lines()
            .map(|it| serde_json::from_str::<Value>(it).unwrap());
        let results = lines
            .filter(|it| it["event"] == "push")
            .map(|it| it["result"].to_string());
        String::from_iter(results) == r#""refused""#.repeat(9) + r#""accepted""accepted""rejected""#
    });

    let head = ssh
        .run(&format!(
            "curl -fi '{own}/info/refs?service=git-upload-pack'"
        ))
        .ok();
    assert!(
        !head.contains(Forge::TOKEN),
        "the forge's cookie was passed on"
    );
}

#[test(docker)]
fn a_token_or_a_forge_that_is_taken_away_is_gone_at_once() {
    let rig = Rig::start("github");
    let ssh = rig.sandbox("dev.a");
    ssh.control("secret rm work").ok();
    assert_holds(&ssh.run("git fetch").exits(128).stderr, "secret set work");
    Forge::give_token(&ssh);
    ssh.run("git fetch").ok();
    let _gateway = rig
        .gateway
        .reconfigure(|it| it.set("profiles.dev.git", "forges = []"));
    assert_holds(
        &ssh.run("git fetch").exits(128).stderr,
        "no longer has the forge work",
    );
}
