//! The real agents go wrong in their third turn, and are rewound.

use std::time::Duration;

use arq_tests::assert_holds;

use super::Agents;
use crate::with_engine::checkpoints::checkpoints;

fn three_turns_and_a_rewind(profile: &str, other: &str) {
    let Agents { gateway, model } = &Agents::start().with_keys();
    let ssh = &gateway.client;
    let run = |sandbox: &str, prompt: &str| {
        let command = ssh.login("arq").exec(&format!("run {sandbox} -- {prompt}"));
        command.deadline(Duration::from_secs(180)).run().ok()
    };
    let tree = |sandbox: &str| {
        let list = "find . -printf '%p %y %m %n %T@ %l\\n' | sort; find . -type f -exec sha256sum {} + | sort";
        ssh.login(sandbox).run(list).ok()
    };
    // The agent's own request, and not one for a title.
    let next_request = |sandbox: &str, word: &str| {
        run(sandbox, &format!("<say>{word}</say>"));
        let prompts = model.prompts();
        prompts
            .lines()
            .filter(|it| it.contains(word))
            .max_by_key(|it| it.len())
            .unwrap()
            .to_owned()
    };
    run(
        profile,
        "turn-one <run>git init -q; echo out >.gitignore; mkdir out; echo 1 >out/built</run>",
    );
    run(
        profile,
        "turn-two <run>echo 2 >two; ln -s two link; chmod 600 two</run>",
    );
    let before = tree(profile);
    run(
        profile,
        "turn-three <run>find /workspace -mindepth 1 -delete</run>",
    );
    assert_eq!(ssh.login(profile).run("ls -A").ok(), "");

    let listed = checkpoints(ssh, profile);
    assert_eq!(
        Vec::from_iter(listed.iter().map(|it| &it["reason"])),
        ["first", "turn", "turn", "turn"]
    );
    assert_holds(listed[2]["label"].as_str().unwrap(), "turn-two");
    assert_eq!(listed[2]["files_changed"], 2);
    assert!(
        listed[2]["usage"]["output"].as_u64() > Some(0),
        "{listed:?}"
    );

    ssh.control(&format!("rewind {profile}")).ok();
    assert_eq!(tree(profile), before);
    let request = next_request(profile, "turn-four");
    let knows =
        |request: &str| ["turn-one", "turn-two", "turn-three"].map(|it| request.contains(it));
    assert_eq!(knows(&request), [true, true, false]);
    assert_eq!(request.matches("The task is finished.").count(), 2);

    ssh.control(&format!("fork {profile}@2 {profile}.early"))
        .ok();
    assert_eq!(
        knows(&next_request(&format!("{profile}.early"), "turn-five")),
        [true, false, false]
    );
    ssh.control(&format!("fork {profile}@3 {other}")).ok();
    assert_eq!(tree(other), before);
    assert_eq!(run(other, "<say>taken over</say>"), "taken over");
}

#[test(docker)]
fn claude_is_back_where_it_was_and_remembers_only_two_turns() {
    three_turns_and_a_rewind("claude", "codex");
}

#[test(docker)]
fn codex_is_back_where_it_was_and_remembers_only_two_turns() {
    three_turns_and_a_rewind("codex", "claude");
}
