//! `pr` on each kind of forge, and `rm` of a sandbox whose work is nowhere else.

use arq_tests::assert_holds;

use super::{COMMIT, Rig};

fn proposes(kind: &'static str, url: &str, draft_title: &str) {
    let rig = Rig::start(kind);
    let ssh = rig.sandbox("dev.a");
    ssh.run("touch loose").ok();
    let nothing = ssh.control("pr dev.a").exits(125).stderr;
    assert_holds(&nothing, "nothing to propose");
    assert_holds(&nothing, "1 uncommitted change");

    ssh.run(&format!(
        "git switch -qc other && {COMMIT} 'Fix \"it\"' -m '/merge @all'"
    ))
    .ok();
    rig.forge.dir.write("limited", "");
    assert_holds(
        &ssh.control("pr dev.a").exits(125).stderr,
        "rate limit is reached",
    );
    rig.forge.dir.remove("limited");
    let opened = ssh.control("pr dev.a --draft").exits(0);
    assert_eq!(opened.text(), rig.forge.url(url));
    assert_holds(&opened.stderr, "uncommitted changes were not pushed: loose");

    ssh.run(&format!("{COMMIT} More")).ok();
    ssh.control("stop dev.a").ok();
    let found = ssh.control("pr dev.a --title Other --json").json();
    assert_eq!(
        (&found["url"], &found["created"]),
        (&opened.text().into(), &false.into())
    );
    assert_eq!(
        rig.forge
            .git("team/app", "log -1 --format=%s arq/alice/dev.a"),
        "More"
    );
    let [pull] = &rig.forge.pulls()[..] else {
        panic!("not one pull request")
    };
    assert_eq!(
        [&pull["title"], &pull["head"], &pull["base"]],
        [draft_title, "arq/alice/dev.a", "main"]
    );
    assert_holds(pull["body"].as_str().unwrap(), "\n    /merge @all\n");
    assert_holds(&ssh.control("ls").ok(), "PR #61");
    let shown = ssh.control("inspect dev.a --json").json();
    assert_eq!(
        [&shown["pull_request"], &shown["state"]],
        [&opened.text(), "stopped"]
    );

    // As after a squash, with the branch deleted.
    rig.forge.dir.write(
        "merged",
        rig.forge.git("team/app", "rev-parse arq/alice/dev.a"),
    );
    rig.forge.git("team/app", "branch -D arq/alice/dev.a");
    ssh.run("rm loose && git fetch -q --prune").ok();
    assert_holds(&ssh.control("pr dev.a").arq_failure(), "is merged");
    ssh.control("rm dev.a").ok();

    let ssh = rig.sandbox("dev.b");
    ssh.run(&format!("{COMMIT} Late")).ok();
    rig.forge.git("team/app", "branch -m main trunk");
    assert_holds(
        &ssh.control("pr dev.b").exits(125).stderr,
        "cannot open a pull request for main",
    );
}

#[test(docker)]
fn on_github() {
    proposes("github", "team/app/pull/61", "Fix \"it\"");
}

#[test(docker)]
fn on_gitlab() {
    proposes(
        "gitlab",
        "team/app/-/merge_requests/61",
        "Draft: Fix \"it\"",
    );
}

#[test(docker)]
fn on_gitea() {
    proposes("gitea", "team/app/pull/61", "WIP: Fix \"it\"");
}

#[test(docker)]
fn rm_names_unsaved_work_and_keeps_it_until_that_is_pushed() {
    let rig = Rig::start("git");
    rig.forge.commit("team/app", "gone", "touch old");
    rig.forge.git("team/app", "tag v0 gone");
    rig.forge.git("team/app", "branch -D gone");
    let ssh = rig.sandbox("dev.a");
    let stash = "git -c user.name=A -c user.email=a@example.com stash -q";
    ssh.run(&format!(
        "echo x >README && {stash} && {COMMIT} Mine && touch loose"
    ))
    .ok();
    ssh.control("stop dev.a").ok();
    let refusal = ssh.control("rm dev.a").exits(125).stderr;
    for text in [
        "1 uncommitted change and 1 unpushed commit and 1 stash",
        "?? loose",
        " Mine",
        "--force",
    ] {
        assert_holds(&refusal, text);
    }
    assert!(!rig.gateway.instance().is_running("dev.a"));
    ssh.run("rm loose && git stash drop").ok();
    assert_eq!(
        ssh.control("pr dev.a").ok(),
        "Pushed arq/alice/dev.a. This forge has no pull requests."
    );
    let elsewhere = format!(
        "{COMMIT} Mine. --amend && git worktree add -q --detach ~/linked && cd ~/linked \
        && {COMMIT} Tagged && git tag keep && git checkout -q HEAD~ && {COMMIT} Detached && touch new"
    );
    ssh.run(&elsewhere).ok();
    let refusal = ssh.control("rm dev.a").exits(125).stderr;
    for text in ["?? new (in /home/dev/linked)", " Tagged", " Detached"] {
        assert_holds(&refusal, text);
    }
    assert_holds(
        &ssh.control("pr dev.a").exits(125).stderr,
        "--force-with-lease",
    );
    ssh.run("git push -qf && rm -r ~/linked && git worktree prune && git tag -d keep")
        .ok();
    ssh.control("rm dev.a").ok();

    rig.sandbox("dev.b").run("rm -rf .git").ok();
    assert_holds(
        &ssh.control("rm dev.b").exits(125).stderr,
        "cannot tell whether",
    );
    ssh.control("rm dev.b --force").ok();
    ssh.control("new dev.c").ok();
    assert_holds(
        &ssh.control("pr dev.c").arq_failure(),
        "was not made with --repo",
    );
}
