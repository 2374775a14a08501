//! `home`: a user's own files in their new homes.

use arq_tests::{Client, Cmd, Key, Output, Scratch, Setup, assert_holds, eventually, test_image};

fn set(ssh: &Client, laptop: &Scratch, tar_arguments: &str) -> Output {
    let ssh = ssh.login("arq").command_line();
    let pipeline = format!("tar -c {tar_arguments} | {ssh} server home set");
    Cmd::new("sh")
        .args(["-c", &pipeline])
        .current_dir(laptop.root())
        .run()
}

#[test(any_engine)]
fn every_new_home_gets_the_files_but_for_keys_and_nobody_elses_does() {
    let (laptop, key, bob) = (Scratch::default(), Key::ed25519(), Key::ed25519());
    laptop.write(".gitconfig", "[user]\nname = Alice\n");
    laptop.write(".claude/skills/ship it/SKILL.md", "mine");
    laptop.write(".claude/.credentials.json", "{}");
    laptop.write(
        ".ssh/work",
        std::fs::read(key.public_path().trim_end_matches(".pub")).unwrap(),
    );
    let setup = Setup::sandboxed(test_image()).user("bob", &bob.public());
    setup.dir.write(
        "skeleton/.gitconfig",
        "[user]\nname = Made Up\n[core]\nabbrev = 9\n",
    );
    let gateway = setup.set("profiles.dev", "skeleton = 'skeleton'").start();
    let ssh = &gateway.client;
    ssh.control("new dev.old").ok();

    let stored = set(ssh, &laptop, "-z .").ok();
    assert_holds(
        &stored,
        "Left out .claude/.credentials.json (a login).\nLeft out .ssh/work (a private key).",
    );
    let look = "git config user.name; git config core.abbrev; cat ~/.claude/skills/*/*; find ~ ! -user $USER -o -name work";
    assert_eq!(ssh.login("dev.new").run(look).ok(), "Alice\n9\nmine");
    assert_eq!(
        ssh.login("dev.old").run("git config user.name").ok(),
        "Made Up"
    );
    ssh.control("home apply dev.old").ok();
    assert_eq!(ssh.login("dev.old").run(look).ok(), "Alice\n9\nmine");

    let bob = ssh.key(&bob);
    assert_eq!(bob.control("home ls --json").ok(), "[]");
    assert_eq!(bob.run("git config user.name").ok(), "Made Up");
    ssh.control("home rm").ok();
    assert_eq!(
        ssh.login("dev.later").run("git config user.name").ok(),
        "Made Up"
    );
}

#[test(docker)]
fn any_compression_is_read_a_bad_archive_changes_nothing_and_a_spare_gets_the_files_too() {
    let laptop = Scratch::default();
    let long = format!("{}/note", "é".repeat(90));
    laptop.write(&long, "mine");
    let setup = Setup::sandboxed(test_image()).set("profiles.dev", "lifetime = 'ephemeral'");
    let gateway = setup.set("profiles.dev", "spares = 1").start();
    let ssh = &gateway.client;
    for option in ["--format=gnu", "--format=pax", "--bzip2", "--xz", "--zstd"] {
        assert_holds(
            &set(ssh, &laptop, &format!("{option} .")).ok(),
            "Stored 1 file ",
        );
    }
    laptop.write("../outside", "");
    std::fs::File::create(laptop.path("holes"))
        .unwrap()
        .set_len(1 << 30)
        .unwrap();
    laptop.write("home/alice/.gitconfig", "");
    for (arguments, cause) in [
        ("-P ../outside", "leads out of the home"),
        ("-C / dev/null", "is a device"),
        ("--sparse holes", "more than 32"),
        ("home", "must start at the home"),
        ("-T /dev/null", "is empty"),
    ] {
        assert_holds(&set(ssh, &laptop, arguments).arq_failure(), cause);
    }
    assert_eq!(ssh.control("home ls --json").json()[0]["path"], long);
    eventually("there is a spare", || {
        gateway.log().contains("sandbox created")
    });
    assert_eq!(ssh.run("cat ~/*/note").ok(), "mine");
}
