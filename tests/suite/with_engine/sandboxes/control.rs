//! The commands behind the login `arq`.

use arq_tests::{Key, assert_holds, eventually, on_kubernetes, test_image};
use serde_json::json;

use super::{hold, is_running, listed, ls, names, setup, text, when_unused};

/// The offsets at which a line's cells begin.
fn columns(line: &str) -> Vec<usize> {
    let begins = |&i: &usize| !line[i..].starts_with(' ') && (i == 0 || line[..i].ends_with("  "));
    line.char_indices().map(|(i, _)| i).filter(begins).collect()
}

#[test(any_engine)]
fn ls_and_inspect_describe_sandboxes_to_people_and_programs() {
    let gateway = setup(&["cpus = 1", "memory = '128m'"]).start();
    let ssh = &gateway.client;
    ssh.control("new dev.a-much-longer-name").ok();
    assert!(is_running(&gateway, "dev.a-much-longer-name"));
    ssh.control("new dev.a-much-longer-name").arq_failure();
    let session = ssh
        .exec("head -c 3000000 /dev/urandom >big; echo written; cat")
        .spawn();
    session.expect("written");

    let row = listed(ssh, "dev");
    let details = ssh
        .control(&format!("inspect {} --json", text(&row["id"])))
        .json();
    let expected = json!({
        "name": "dev", "profile": "dev", "owner": "alice", "state": "running",
        "pending": false, "ephemeral": false, "channels": 1,
    });
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!((&row[field], &details[field]), (value, value), "{field}");
    }
    assert_eq!(details["image"], test_image());
    assert_eq!(details["cpus"].as_f64(), Some(1.0));
    assert_eq!(details["memory"], 128 << 20);
    assert_eq!(
        details["container"],
        format!("arq-{}-{}", gateway.instance().name, text(&row["id"]))
    );
    let used = |volume: &str| details["disk"][volume].as_u64().unwrap();
    assert!(
        (3_000_000..4_000_000).contains(&used("workspace")),
        "{details}"
    );
    assert!(used("home") < 1_000_000, "{details}");

    let table = ssh.control("ls").ok();
    let lines: Vec<_> = table.lines().map(columns).collect();
    assert!(lines.len() == 3 && lines[0].len() > 2, "{table}");
    assert!(
        lines.iter().all(|line| line[..4] == lines[0][..4]),
        "{table}"
    );
    assert_holds(&ssh.control("inspect dev").ok(), test_image());
    let greeting = ssh.login("arq").shell().run().ok();
    assert_holds(&greeting, "dev.a-much-longer-name");
    assert_holds(&greeting, "fork");
}

#[test(any_engine)]
fn profiles_lists_what_the_user_may_use_and_no_other_can_be_made() {
    let image = format!("image = '{}'", test_image());
    let mut setup = setup(&[])
        .set("profiles.tmp", &image)
        .set("profiles.tmp", "lifetime = 'ephemeral'")
        .set("profiles.private", &image)
        .set("users.alice", "profiles = ['dev', 'tmp']");
    let mut expected = vec!["dev persistent", "tmp ephemeral"];
    // Kubernetes has no profiles of the kind `container`.
    if !on_kubernetes() {
        setup = setup
            .profile("box", "absent")
            .set("users.alice", "profiles = ['box', 'dev', 'tmp']");
        expected.insert(0, "box container");
    }
    let gateway = setup.start();
    let ssh = &gateway.client;
    let profiles = ssh.control("profiles --json").json();
    let kinds = profiles.as_array().unwrap().iter();
    let kinds: Vec<_> = kinds
        .map(|p| text(&p["name"]) + " " + &text(&p["kind"]))
        .collect();
    assert_eq!(kinds, expected);
    assert!(!ssh.control("profiles").ok().contains("private"));
    ssh.login("private.a").run("true").arq_failure();
    for command in ["new private.a", "new box", "new tmp"] {
        ssh.control(command).arq_failure();
    }
    assert!(gateway.instance().is_empty());
}

#[test(any_engine)]
fn bad_commands_are_one_clean_line() {
    let gateway = setup(&[]).start();
    for command in [
        "nonsense",
        "ls --nonsense",
        "rm",
        "rm 'open",
        "stop dev",
        "inspect dev",
        "fork dev dev.b",
        "new dev --cpus 0",
        "new dev --cpus nan",
        "new dev --memory lots",
        "inspect '\x1b[2J'",
        "\x1b[2J",
    ] {
        let line = gateway.client.control(command).arq_failure();
        assert!(!line.contains(char::is_control), "{line:?}");
    }
    assert!(gateway.instance().is_empty());
}

#[test(any_engine)]
fn stop_and_rm_spare_a_sandbox_in_use_unless_forced() {
    let gateway = setup(&[]).start();
    let ssh = &gateway.client;
    ssh.run("touch old ~/old").ok();
    let id = listed(ssh, "dev")["id"].take();
    for verb in ["stop", "rm"] {
        let mut session = hold(ssh);
        assert_holds(
            &ssh.control(&format!("{verb} dev")).arq_failure(),
            "--force",
        );
        session.send("alive\n");
        session.expect("alive");
        ssh.control(&format!("{verb} dev --force")).ok();
        assert_ne!(session.wait().code, Some(0));
    }
    assert!(gateway.instance().is_empty() && ls(ssh).is_empty());
    assert_eq!(ssh.run("find . ~ -name old").ok(), "");
    assert_ne!(listed(ssh, "dev")["id"], id);
}

#[test(any_engine)]
fn rm_on_a_terminal_asks_first() {
    let gateway = setup(&[]).start();
    let ssh = &gateway.client;
    ssh.control("new dev").ok();
    let rm = || ssh.login("arq").tty().exec("rm dev");
    for answer in ["", "\r", "n\r", "\x03"] {
        rm().feed(answer);
        assert_eq!(names(ssh), ["dev"], "after {answer:?}");
    }
    rm().feed("y\r").ok();
    assert!(gateway.instance().is_empty());
}

#[test(any_engine)]
fn fork_copies_workspace_and_home_exactly_from_a_running_or_stopped_sandbox() {
    let gateway = setup(&[]).start();
    let ssh = &gateway.client;
    let fill = "mkdir -p deep/empty; head -c 2000000 /dev/urandom >'deep/two words'; \
                install -m 750 /bin/true run; ln run hard; ln -s /etc/hostname link; \
                touch $'\\xff'; echo token >~/.login; chmod 600 ~/.login";
    ssh.run(fill).ok();
    let describe = "find . ~ -printf '%p %y %m %U:%G %l\\n' -type f -exec cksum {} + | sort";
    let original = ssh.run(describe).ok();
    ssh.control("fork dev dev.running").ok();
    when_unused(ssh, "stop", "dev");
    ssh.control("fork dev dev.stopped").ok();
    for copy in ["dev.running", "dev.stopped"] {
        assert!(is_running(&gateway, copy));
        assert_eq!(ssh.login(copy).run(describe).ok(), original, "{copy}");
        ssh.login(copy).run("rm -r deep ~/.login").ok();
    }
    ssh.control("fork dev.running dev").arq_failure();
    assert_eq!(ssh.run(describe).ok(), original);
    assert_eq!(gateway.instance().containers(&[]).len(), 3);
}

#[test(any_engine)]
fn only_an_admin_can_see_or_touch_anothers_sandbox() {
    let (bob, root) = (Key::ed25519(), Key::ed25519());
    let gateway = setup(&[])
        .user("bob", &bob.public())
        .user("root", &root.public())
        .set("users.root", "admin = true")
        .start();
    let alice = &gateway.client;
    let (bob, admin) = (alice.key(&bob), alice.key(&root));
    let attempt = |target: &str| {
        [
            "inspect X",
            "stop --force X",
            "rm --force X",
            "fork X dev.stolen",
        ]
        .map(|command| bob.control(&command.replace('X', target)).arq_failure())
    };
    let while_missing = ["dev.a", "alice/dev.a"].map(attempt);
    alice.login("dev.a").run("touch private").ok();
    assert_eq!(["dev.a", "alice/dev.a"].map(attempt), while_missing);
    for refusal in attempt(&text(&listed(alice, "dev.a")["id"])) {
        assert!(
            !refusal.contains("alice") && !refusal.contains("dev.a"),
            "{refusal}"
        );
    }
    assert!(ls(&bob).is_empty());
    bob.control("ls --all").arq_failure();
    assert!(is_running(&gateway, "dev.a"));
    assert_eq!(bob.login("dev.a").run("ls").ok(), "");

    assert!(ls(&admin).is_empty());
    let everyones = admin.control("ls --all").ok();
    assert_holds(&everyones, "alice/dev.a");
    assert_holds(&everyones, "bob/dev.a");
    assert_eq!(
        admin.control("inspect alice/dev.a --json").json()["owner"],
        "alice"
    );
    admin.control("rm --force bob/dev.a").ok();
    assert!(ls(&bob).is_empty());
    assert_eq!(alice.login("dev.a").run("ls").ok(), "private");
}

#[test(any_engine)]
fn restricted_key_gets_no_control_commands() {
    let gateway = setup(&[]).start();
    for option in ["restrict", "command=\"ls\""] {
        gateway.authorize(
            "alice",
            format!("{option} {}\n", gateway.setup.key.public()),
        );
        gateway.client.control("new dev").arq_failure();
    }
    assert!(gateway.instance().is_empty());
}

#[test(any_engine)]
fn leaving_a_terminal_says_how_to_reopen_fetch_and_remove() {
    let gateway = setup(&[]).start();
    let ssh = gateway.client.login("dev.a").with(&["-q"]);
    let left = ssh.tty().shell().feed("exit 7\n").exits(7);
    for advice in ["ssh dev.a@", "git fetch", "rm dev.a"] {
        assert_holds(&left.stderr, advice);
        assert!(!left.text().contains(advice), "{left:?}");
    }
    assert_eq!(ssh.tty().run("true").exits(0).stderr, "");
    assert_eq!(ssh.shell().feed("exit\n").exits(0).stderr, "");
    eventually("no channel is counted", || {
        listed(&ssh, "dev.a")["channels"] == 0
    });
}
