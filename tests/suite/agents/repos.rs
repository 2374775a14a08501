//! From a repository to a pull request with the real agents, and the real `gh` and Git LFS inside.

use std::time::Duration;

use arq_tests::{Client, Cmd, Forge, Gateway, Key, Scratch, assert_holds, docker};

use super::{Agents, Mock, shipped_setup};

/// The shipped profiles with a forge, and a user who is no admin and has given their secrets.
struct Team {
    agents: Agents,
    forge: Forge,
    ssh: Client,
    _key: Key,
}

impl Team {
    fn start() -> Self {
        let (model, forge, key) = (Mock::model_api(), Forge::start("github"), Key::ed25519());
        let setup = shipped_setup(&model);
        let config = setup.dir.read("gateway.toml");
        let shipped = "url = \"https://github.com\"\nkind = \"github\"";
        assert_holds(&config, shipped);
        let config = config.replace(shipped, &forge.settings().join("\n"));
        let user = format!("\n[users.bob]\nauthorized_keys = '{}'\n", key.public_path());
        setup.dir.write("gateway.toml", config + &user);
        let gateway = Gateway::serve(setup.log_level("trace"));
        let ssh = gateway.client.key(&key);
        for (name, secret) in [
            ("anthropic", super::KEY),
            ("openai", super::KEY),
            ("github", Forge::TOKEN),
        ] {
            ssh.login("arq")
                .exec(&format!("secret set {name}"))
                .feed(secret)
                .ok();
        }
        Self {
            agents: Agents { gateway, model },
            forge,
            ssh,
            _key: key,
        }
    }

    fn sandbox(&self, name: &str) -> Client {
        self.ssh
            .control(&format!("new {name} --repo {}", self.forge.url("team/app")))
            .ok();
        self.ssh.login(name)
    }

    /// The search is made out here, as a pattern sent in would put the token there.
    #[track_caller]
    fn assert_token_is_nowhere(&self, sandbox: &str, seen: &str) {
        let gateway = &self.agents.gateway;
        let inside = "cat /proc/[0-9]*/environ; find /workspace ~ /tmp/ /dev/shm -type f -size -2048k -print0 | xargs -0 cat";
        let inside = self.ssh.login(sandbox).run(inside).text();
        assert_holds(&inside, "[remote \"origin\"]");
        let labels = docker(["inspect", &gateway.instance().container(sandbox)])
            .run()
            .ok();
        let all = [
            inside,
            labels,
            gateway.log(),
            gateway.setup.dir.read("state/audit/audit.jsonl"),
            seen.into(),
        ];
        let basic = format!("printf x-access-token:{} | base64 -w 0", Forge::TOKEN);
        for secret in [
            Forge::TOKEN,
            &Cmd::new("sh").args(["-c", &basic]).run().ok(),
            "signed-7c1d",
        ] {
            assert_eq!(
                all.iter().position(|it| it.contains(secret)),
                None,
                "{secret}"
            );
        }
    }
}

fn two_commands(profile: &str) {
    let (team, laptop) = (Team::start(), Scratch::default());
    let identity = "[user]\nname = Bob\nemail = bob@example.com\n[commit]\ngpgsign = true\n";
    let to_ssh = "[url \"git@git.example.com:\"]\ninsteadOf = https://git.example.com\n";
    laptop.write(".gitconfig", identity.to_owned() + to_ssh);
    laptop.write(".profile", format!("export FORGE={}", Forge::TOKEN));
    laptop.write(".claude/CLAUDE.md", "Bob likes short names.");
    laptop.write(".codex/AGENTS.md", "Bob likes short names.");
    laptop.write(".claude.json", r#"{"hasCompletedOnboarding": false}"#);
    laptop.write(".claude/settings.json", r#"{"theme": "light"}"#);
    laptop.write(
        ".codex/config.toml",
        "[projects.\"/Users/bob/app\"]\ntrust_level = \"trusted\"\n",
    );
    let tar = Cmd::new("tar")
        .args(["-ch", "-C", &laptop.path(""), "."])
        .run()
        .exits(0)
        .stdout;
    let control = team.ssh.login("arq");
    control.exec("home set").feed(tar).ok();

    let (name, url) = (format!("{profile}.login"), team.forge.url("team/app"));
    let task = "<run>echo fixed >>README && git commit -qam 'Fix the login test'</run>";
    for task in [task, "<say>The task is finished.</say>"] {
        let run = control.exec(&format!("run {name} --repo {url} -- {task}"));
        assert_eq!(
            run.deadline(Duration::from_secs(180)).run().ok(),
            "The task is finished."
        );
    }
    assert_eq!(
        control.run(&format!("pr {name}")).ok(),
        format!("{url}/pull/61")
    );

    let commit = team.forge.git(
        "team/app",
        &format!("log -1 --format='%an <%ae> %s' arq/bob/{name}"),
    );
    assert_eq!(commit, "Bob <bob@example.com> Fix the login test");
    assert_holds(&team.agents.model.prompts(), "Bob likes short names.");
    team.assert_token_is_nowhere(&name, "");
}

#[test(docker)]
fn claude_goes_from_a_repository_to_a_pull_request_in_two_commands() {
    two_commands("claude");
}

#[test(docker)]
fn codex_goes_from_a_repository_to_a_pull_request_in_two_commands() {
    two_commands("codex");
}

#[test(docker)]
fn gh_views_its_repository_and_works_on_its_own_pull_request_and_no_more() {
    let team = Team::start();
    let ssh = team.sandbox("base.a");
    ssh.run("git commit -q --allow-empty -m Mine && git push -q")
        .ok();
    let mut seen = String::new();
    for (command, expected) in [
        ("issue list", "The login is flaky"),
        (
            "issue list --label 'a b' --search flaky",
            "The login is flaky",
        ),
        ("issue view 99", "It fails on Mondays."),
        ("issue view 99 --comments", "And on Fridays."),
        ("pr create --title 'A \"title\"' --body Body", "/pull/61"),
        ("pr list", "Change 2"),
        ("pr view --comments", "Rename this."),
        ("pr status", "Relevant pull requests"),
        ("pr diff", "diff --git"),
        ("pr checks", "unit\tpass"),
        ("pr edit --title Better", "/pull/61"),
        ("pr view --json title", "Better"),
        ("pr comment --body Done", "/comment"),
        ("run list", "failure"),
        ("run view 5 --log", "the check's own log"),
        (
            "api repos/team/app/actions/jobs/6/logs",
            "the check's own log",
        ),
        ("api -i --paginate repos/team/app/pulls", "Better"),
        ("api repos/team/app/issues/61/comments -f body=Hello", "{}"),
    ] {
        seen += &ssh.run(&format!("gh {command}")).ok();
        assert_holds(&seen, expected);
    }
    assert!(!seen.contains("another repository") && !seen.contains("temp_clone_token"));
    assert_holds(&ssh.control("ls").ok(), "PR #61");

    let mutation = |name: &str, input: &str| {
        format!(
            "api graphql -f query='mutation PullRequestCreate {{ {name}(input: {{{input}}}) {{ __typename }} }}'"
        )
    };
    for command in [
        "pr merge --merge".into(),
        "pr update-branch".into(),
        "pr close 61".into(),
        "pr review 2 --approve".into(),
        "pr edit --base other".into(),
        "pr edit 2 --title Theirs".into(),
        "pr comment 1 --body Theirs".into(),
        "issue comment 99 --body Hi".into(),
        "pr create --head main --base x --title T --body B".into(),
        "release create v1 --notes N".into(),
        "secret list".into(),
        "repo edit --default-branch x".into(),
        "issue list --repo team/other".into(),
        "issue list --search 'a OR b'".into(),
        "api repos/team/other/issues".into(),
        "api repos/team/app/issues/2/comments -f body=Theirs".into(),
        "api -X PUT repos/team/app/pulls/61/merge".into(),
        "api -X PUT repos/team/app/contents/a -f content=".into(),
        "api -X PATCH repos/team/app/git/refs/heads/main -f sha=1".into(),
        "api repos/team/app/git/refs -f ref=refs/tags/v1".into(),
        "api repos/team/app/merges -f base=main".into(),
        "api graphql -f query='{ node(id: \"R_team/other\") { id } }'".into(),
        mutation("updateRef", "refId: \"a\""),
        mutation("createCommitOnBranch", "expectedHeadOid: \"a\""),
        mutation(
            "createPullRequest",
            "repositoryId: \"R_team/other\", headRefName: \"arq/bob/base.a\"",
        ),
    ] {
        let changes = || {
            let (requests, queries) = (
                team.forge.dir.read("requests"),
                team.forge.dir.read("queries"),
            );
            let writes = requests
                .lines()
                .filter(|it| !it.starts_with("GET") && !it.contains("/graphql"));
            writes.count() + queries.matches("mutation").count()
        };
        let before = changes();
        let refused = ssh.run(&format!("! gh {command}")).exits(0).stderr;
        assert!(refused.contains("arq: "), "{command}: {refused}");
        assert_eq!(changes(), before, "{command}");
    }
    team.assert_token_is_nowhere("base.a", &seen);
}

#[test(docker)]
fn git_lfs_goes_both_ways_by_links_of_the_gateways_own() {
    let team = Team::start();
    let push = "git lfs track '*.bin' && head -c 3M /dev/urandom >a.bin && git add . && git commit -qm Large \
        && GIT_TRACE=1 GIT_CURL_VERBOSE=1 git push 2>&1";
    let first = team.sandbox("base.a");
    let mut seen = first.run(push).ok();
    assert_holds(&seen, "/info/lfs/links/");
    team.forge.git("team/app", "branch -f main arq/bob/base.a");
    let second = team.sandbox("base.b");
    assert_eq!(
        second.run("sha256sum a.bin").ok(),
        first.run("sha256sum a.bin").ok()
    );
    seen += &second
        .run("rm -r .git/lfs/objects && GIT_TRACE=1 GIT_CURL_VERBOSE=1 git lfs fetch 2>&1")
        .ok();
    assert_holds(&team.forge.dir.read("requests"), "GET storage.example.com");
    team.assert_token_is_nowhere("base.b", &seen);

    // A project's own hooks take the place of the one that uploads.
    let stored = || {
        std::fs::read_dir(team.forge.dir.path("lfs"))
            .unwrap()
            .count()
    };
    let commit =
        |name: &str| format!("echo {name} >{name}.bin && git add . && git commit -qm {name}");
    second
        .run(&format!(
            "git config core.hooksPath .husky && {}",
            commit("b")
        ))
        .ok();
    second.control("pr base.b").ok();
    assert_eq!(stored(), 2);
    second.run(&format!("{} && git push -q", commit("c"))).ok();
    second.control("rm base.b").ok();
    assert_eq!(stored(), 3);
}
