//! `--repo`, `--ref` and `--submodule`, and whose token is used.

use arq_tests::{Forge, Key, Setup, assert_holds, eventually, test_image};

use super::{COMMIT, Rig};

const WHERE: &str = "echo $(git branch --show-current) $(git log -1 --format=%s)";

#[test(any_engine)]
fn a_clone_is_on_its_own_branch_before_the_set_up_and_outlasts_the_gateway() {
    let rig = Rig::start_with("github", |it| {
        it.set("profiles.dev", "setup = 'cat README >~/seen'")
    });
    let new = format!("new dev.a --repo {}", rig.forge.url("team/app.git"));
    assert_holds(
        &rig.gateway.client.tty().control(&new).exits(0).stderr,
        "Receiving objects",
    );
    let gateway = rig.gateway.restart();
    let ssh = gateway.client.login("dev.a");
    assert_eq!(
        ssh.run("cat ~/seen; git status --short --branch").ok(),
        "team/app\n## arq/alice/dev.a"
    );
    rig.forge.commit("team/app", "main", "touch later");
    ssh.run(&format!(
        "git pull -q origin main && test -e later && {COMMIT} Mine && git push -q"
    ))
    .ok();
    assert_eq!(
        rig.forge
            .git("team/app", "log -1 --format=%s arq/alice/dev.a"),
        "Mine"
    );

    ssh.control("fork dev.a dev.b").ok();
    let fork = ssh.login("dev.b");
    assert_eq!(
        fork.run(&format!("git push -q && {WHERE}")).ok(),
        "arq/alice/dev.b Mine"
    );
    let shown = ssh.control("inspect dev.b --json").json();
    assert_eq!(
        [&shown["repo"], &shown["branch"]],
        [&rig.forge.url("team/app"), "arq/alice/dev.b"]
    );
}

#[test(docker)]
fn a_sandbox_begins_at_what_its_url_or_ref_names() {
    let rig = Rig::start("github");
    let (forge, ssh) = (&rig.forge, &rig.gateway.client);
    for branch in ["fix/login", "arq/alice/dev.old", "gone"] {
        forge.commit("team/app", branch, &format!("echo {branch} >README"));
    }
    forge.git("team/app", "update-ref refs/pull/1/head fix/login");
    forge.git("team/app", "branch other-7 fix/login");
    forge.git("team/app", "tag v1 gone");
    forge.git("team/app", "branch -D gone");
    let commit = forge.git("team/app", "rev-parse --short fix/login");
    for (name, rest, expected) in [
        (
            "a",
            "team/app/tree/fix/login/src",
            "dev.a Change fix/login for fix/login",
        ),
        (
            "b",
            "team/app/pull/7/files",
            "dev.b Change fix/login for other-7",
        ),
        (
            "fork",
            "team/app/pull/1",
            "dev.fork Change fix/login for main",
        ),
        ("c", "team/app --ref v1", "dev.c Change gone for main"),
        (
            "d",
            &format!("team/app --ref {commit}"),
            "dev.d Change fix/login for main",
        ),
        ("old", "team/app", "dev.old_2 Change main for main"),
        (
            "old",
            "team/app --ref arq/alice/dev.old",
            "dev.old Change arq/alice/dev.old for main",
        ),
    ] {
        let name = format!("dev.{name}");
        let base = rig.create(&name, &format!("{rest} --json")).json()["base"].take();
        let found = format!(
            "{} for {}",
            ssh.login(&name).run(WHERE).ok(),
            base.as_str().unwrap()
        );
        assert_eq!(found, format!("arq/alice/{expected}"));
        ssh.control(&format!("rm {name}")).ok();
    }
    ssh.control("new dev.e --repo git@git.example.com:team/app.git")
        .ok();
}

#[test(docker)]
fn a_wrong_url_ref_or_token_fails_with_its_cause_and_leaves_nothing() {
    let rig = Rig::start("gitea");
    let ssh = &rig.gateway.client;
    for (rest, cause) in [
        ("team/none", "does not exist, or your token may not see it"),
        ("team", "names no repository"),
        ("team/app --ref nope", "no branch, tag or commit nope"),
        (
            "team/app --ref abcdef123",
            "no branch, tag or commit abcdef123",
        ),
        ("team/app --ref a..b", "is not the name of a branch"),
        ("team/app/pulls/99", "no pull request 99"),
    ] {
        assert_holds(&rig.create("dev.a", rest).arq_failure(), cause);
    }
    rig.forge
        .git("team/other", "symbolic-ref HEAD refs/heads/none");
    assert_holds(
        &rig.create("dev.a", "team/other").arq_failure(),
        "no default branch",
    );
    let new = |url: &str| {
        ssh.control(&format!("new dev.a --repo {url}"))
            .arq_failure()
    };
    assert_holds(&new("https://other.example.com/team/app"), "is on no forge");
    assert_holds(
        &new("https://me:hunter2@git.example.com/team/app"),
        "holds a password",
    );
    ssh.login("arq").exec("secret set work").feed("stale").ok();
    assert_holds(
        &rig.create("dev.a", "team/app").arq_failure(),
        "does not take your token",
    );
    ssh.control("secret rm work").ok();
    assert_holds(
        &rig.create("dev.a", "team/app").arq_failure(),
        "secret set work",
    );

    eventually("nothing is left", || rig.gateway.instance().is_empty());
    let state = &rig.gateway.setup.dir;
    assert_eq!(
        std::fs::read_dir(state.path("state/repos"))
            .unwrap()
            .count(),
        0
    );
    assert!(!(state.read("state/audit/audit.jsonl") + &rig.gateway.log()).contains("hunter2"));

    rig.forge.commit("public/lib", "main", "touch open");
    rig.create("dev.a", "public/lib").ok();
    assert_holds(
        &ssh.login("dev.a")
            .run("ls open && git push")
            .exits(128)
            .stderr,
        "secret set work",
    );
}

#[test(docker)]
fn only_named_submodules_are_cloned_and_only_to_read() {
    let rig = Rig::start("gitlab");
    let forge = &rig.forge;
    forge.commit("team/deep/lib", "main", "touch code");
    for (name, url) in [
        ("team/deep/lib", "../deep/lib.git"),
        ("team/other", "git@git.example.com:team/other"),
    ] {
        let (path, commit) = (
            name.rsplit('/').next().unwrap(),
            forge.git(name, "rev-parse main"),
        );
        let entry = format!("git config -f .gitmodules submodule.{path}");
        let link = format!("git update-index --add --cacheinfo 160000,{commit},{path}");
        forge.commit(
            "team/app",
            "main",
            &format!("{entry}.path {path}; {entry}.url {url}; {link}"),
        );
    }
    let made = rig
        .create(
            "dev.a",
            &format!("team/app --submodule {}", forge.url("team/deep/lib")),
        )
        .exits(0);
    assert_holds(&made.stderr, "skipped the submodule other");
    let ssh = rig.gateway.client.login("dev.a");
    assert_eq!(
        ssh.run("git status --short; find lib/code other/ -type f; git -C lib fetch")
            .ok(),
        "lib/code"
    );
    let pushed = ssh.run("git -C lib push origin HEAD:refs/heads/arq/alice/dev.a");
    assert_holds(&pushed.exits(128).stderr, "may only read team/deep/lib");
    assert!(!forge.dir.read("requests").contains("team/other"));

    ssh.run(&format!(
        "(cd lib && {COMMIT} Inner) && git add lib && {COMMIT} Outer"
    ))
    .ok();
    assert_holds(&ssh.control("pr dev.a").exits(0).stderr, "Inner (in lib)");
    assert_holds(&ssh.control("rm dev.a").exits(125).stderr, "Inner (in lib)");
}

#[test(docker)]
fn the_operators_token_is_good_only_for_its_repos_and_an_empty_repository_can_be_begun() {
    let (forge, bob) = (Forge::start("git"), Key::ed25519());
    forge.git("team/app", "init -q --bare ../app-new.git");
    let setup = forge
        .add_to(Setup::sandboxed(test_image()))
        .user("bob", &bob.public());
    setup.dir.write("token", format!("{}\r\n", Forge::TOKEN));
    let setup = setup
        .set("forges.work", "secret_file = 'token'")
        .set("forges.work", "repos = ['team/app*']");
    let gateway = setup.start();
    let ssh = gateway.client.key(&bob);
    let new = |path: &str| ssh.control(&format!("new dev.a --repo {}", forge.url(path)));
    assert_holds(&new("team/other").arq_failure(), "needs a token");
    new("team/app-new").ok();
    assert_holds(&ssh.control("pr dev.a").arq_failure(), "nothing to propose");
    ssh.login("dev.a").run(&format!("{COMMIT} First")).ok();
    assert_holds(&ssh.control("pr dev.a").ok(), "Pushed arq/bob/dev.a");
}
