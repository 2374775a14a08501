//! What a checkpoint, a fork and an export hold, and what they leave alone.

use arq_tests::{Key, Scratch, assert_holds, eventually};

use super::{assert_same, checkpoints, grow, setup, slow, tree};

#[test(any_engine)]
fn random_trees_pass_exactly_through_checkpoint_rewind_fork_export_and_import() {
    let bob = Key::ed25519();
    let gateway = setup(&[]).user("bob", &bob.public()).start();
    let (ssh, bobs) = (&gateway.client, &gateway.client.key(&bob));
    let mut trees = Vec::new();
    for seed in 1..=3 {
        grow(ssh, "dev", seed);
        trees.push(tree(ssh, "dev"));
        if seed == 2 {
            ssh.control("stop dev --force").ok();
        }
        assert_eq!(slow(ssh, "checkpoint dev --json").json()["number"], seed);
    }
    slow(ssh, "fork dev@2 dev.two").ok();
    assert_same(&tree(ssh, "dev.two"), &trees[1]);
    for (export, import, expected) in [("dev", "dev.a", &trees[2]), ("dev@1", "dev.b", &trees[0])] {
        let tar = slow(ssh, &format!("export {export}")).exits(0).stdout;
        bobs.login("arq")
            .exec(&format!("import {import}"))
            .feed(tar)
            .ok();
        assert_same(&tree(bobs, import), expected);
    }

    // A Pod has no capability, and its source is read-only. `pods::files` has the refusal.
    if arq_tests::on_kubernetes() {
        ssh.run("chmod -R u+rX /workspace ~").ok();
    }
    slow(ssh, "fork dev dev.now").ok();
    assert_same(&tree(ssh, "dev.now"), &tree(ssh, "dev"));

    grow(ssh, "dev", 4);
    trees.push(tree(ssh, "dev"));
    for number in [1, 4, 2, 3] {
        assert_holds(
            &slow(ssh, &format!("rewind dev {number}")).ok(),
            "outside effects stay",
        );
        assert_same(&tree(ssh, "dev"), &trees[number - 1]);
    }
    ssh.control("stop dev --force").ok();
    slow(ssh, "rewind dev 1").ok();
    assert!(!gateway.instance().is_running("dev"));
    assert_same(&tree(ssh, "dev"), &trees[0]);

    let store = gateway
        .setup
        .dir
        .root()
        .join("state/checkpoints/alice/store");
    assert!(store.exists());
    ssh.control("rm dev --force").ok();
    assert!(!store.exists());
    eventually("the helpers have gone", || {
        gateway
            .instance()
            .containers(&["arq.role=helper"])
            .is_empty()
    });
}

#[test(docker)]
fn mounts_exclusions_and_the_login_are_in_no_checkpoint_and_no_rewind_touches_them() {
    let host = Scratch::default();
    host.write("shared/file", "the host's");
    arq_tests::Cmd::new("chmod")
        .args(["-R", "a+rwX", &host.path("")])
        .run()
        .ok();
    let mount = format!(
        "mounts = [{{ source = '{}', target = '/workspace/a/host', mode = 'rw' }}]",
        host.path("shared")
    );
    let setup = setup(&[&mount, "checkpoints.exclude = ['**/target']"]);
    let image = setup.image_from(arq_tests::test_image(), "VOLUME /workspace/cache");
    let gateway = setup
        .set("profiles.dev", &format!("image = '{image}'"))
        .start();
    let ssh = &gateway.client;
    let write = |word: &str| {
        let files = "own cache/c target/t ~/.claude/.credentials.json ~/.codex/auth.json";
        ssh.run(&format!(
            "mkdir -p target ~/.claude ~/.codex; for f in {files}; do echo {word} >$f; done"
        ))
        .ok();
    };
    write("old");
    ssh.control("checkpoint dev").ok();
    ssh.control("stop dev --force").ok();
    assert_eq!(
        ssh.control("checkpoint dev --json").json()["files_changed"],
        0
    );
    for (name, has_target) in [("dev@1", false), ("dev", true)] {
        let tar = ssh.control(&format!("export {name}")).exits(0).stdout;
        let members = arq_tests::Cmd::new("tar").arg("-t").feed(tar).ok();
        assert_holds(&members, "workspace/cache/c");
        assert_eq!(members.contains("target"), has_target);
        assert!(
            !members.contains(".json") && !members.contains("host"),
            "{members}"
        );
    }

    write("new");
    // The mount goes with its folder, to where the checkpoint has nothing.
    ssh.run("mv a z").ok();
    ssh.control("rewind dev 1").ok();
    let all = ssh.run("cat own cache/c target/t ~/.claude/.credentials.json ~/.codex/auth.json");
    assert_eq!(all.ok(), "old\nold\nnew\nnew\nnew");
    assert_eq!(host.read("shared/file"), "the host's");
}

#[test(any_engine)]
fn a_fork_into_another_profile_keeps_that_ones_home_and_a_refused_import_leaves_nothing() {
    let setup = setup(&[])
        .set("profiles.other", "extends = 'dev'")
        .set("profiles.other", "skeleton = 'skeleton'");
    setup.dir.write("skeleton/.other", "settings");
    let gateway = setup
        .set("profiles.team", "extends = 'dev'")
        .set("profiles.team", "home = 'shared'")
        .start();
    let ssh = &gateway.client;
    ssh.run("echo work >file; echo mine >~/note; head -c 1M /dev/urandom >large")
        .ok();
    slow(ssh, "fork dev other.a").ok();
    assert_eq!(
        ssh.login("other.a").run("cat file ~/note ~/.other").ok(),
        "work\nmine\nsettings"
    );
    assert_holds(
        &slow(ssh, "fork dev team.a").exits(0).stderr,
        "shared home there: \"home\"",
    );
    ssh.login("team.a")
        .run("test -f file && ! test -e ~/note")
        .ok();

    let mut tar = ssh.control("export dev").exits(0).stdout;
    tar.truncate(500_000);
    assert_holds(
        &ssh.login("arq")
            .exec("import dev.cut")
            .feed(tar)
            .arq_failure(),
        "cut short",
    );
    assert!(!ssh.control("ls").ok().contains("dev.cut"));
    eventually("its volumes have gone", || {
        gateway.instance().volumes(&["arq.name=dev.cut"]).is_empty()
    });
    assert_holds(&ssh.tty().control("export dev").arq_failure(), "-T");
}

#[test(any_engine)]
fn a_diff_is_the_same_for_a_running_a_stopped_and_a_stored_workspace() {
    let gateway = setup(&[]).start();
    let ssh = &gateway.client;
    ssh.run("git init -q; echo out >.gitignore; echo one >file")
        .ok();
    assert_holds(&ssh.control("diff dev").arq_failure(), "has no checkpoints");
    ssh.control("checkpoint dev -m 'a start'").ok();
    ssh.run(
        r"echo two >>file; echo x >out; echo x >.git/hooks/pre-push; printf '\033[2J\n' >escape",
    )
    .ok();
    let running = ssh.control("diff dev").exits(0);
    assert_holds(&running.text(), "@@ -1,1 +1,2 @@\n one\n+two");
    assert_holds(&running.stderr, ".git/hooks/pre-push");
    assert!(!running.text().contains("a/out"));
    let coloured = ssh.tty().control("diff dev").text();
    assert!(
        coloured.contains("\x1b[32m+two") && !coloured.contains("\x1b[2J"),
        "{coloured:?}"
    );
    assert_holds(
        &ssh.control("diff dev --stat").ok(),
        "2 files changed, +2 -0",
    );

    ssh.control("checkpoint dev").ok();
    ssh.control("stop dev --force").ok();
    for command in ["diff dev", "diff dev 1 2"] {
        assert_eq!(slow(ssh, command).ok(), running.text());
    }
    assert!(!gateway.instance().is_running("dev"));
    assert_eq!(checkpoints(ssh, "dev")[0]["label"], "a start");
}
