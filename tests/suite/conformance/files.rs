//! Programs that move files over SSH.

use std::os::unix::fs::symlink;

use arq_tests::{Client, Cmd, Scratch, noise};

on_every_target!(
    rsync_mirrors_a_tree_both_ways,
    git_clones_what_it_pushed,
    scp_copies_a_file_both_ways,
);

fn remote(path: &str) -> String {
    format!("{}:{path}", Client::HOST)
}

fn assert_same(dir: &Scratch, first: &str, second: &str) {
    Cmd::new("diff")
        .args([
            "-r",
            "--no-dereference",
            &dir.path(first),
            &dir.path(second),
        ])
        .run()
        .ok();
}

fn rsync_mirrors_a_tree_both_ways(ssh: &Client) {
    let dir = Scratch::default();
    dir.write("sent/deep/er/two words", noise(700_000));
    dir.write("sent/empty", "");
    symlink("deep/er", dir.path("sent/link")).unwrap();
    let there = remote(&format!("{}/", ssh.remote_dir()));
    for ends in [[&dir.path("sent/"), &there], [&there, &dir.path("back/")]] {
        Cmd::new("rsync")
            .args(["-a", "-e", &ssh.command_line()])
            .args(ends)
            .run()
            .ok();
    }
    assert_same(&dir, "sent", "back");
}

fn git_clones_what_it_pushed(ssh: &Client) {
    let dir = Scratch::default();
    let git = |args: &[&str]| {
        Cmd::new("git")
            .current_dir(dir.root())
            .env("GIT_CONFIG_GLOBAL", "/dev/null")
            .env("GIT_SSH_COMMAND", ssh.command_line())
            .args(["-c", "user.name=Test", "-c", "user.email=test@example.com"])
            .args(args)
            .run()
            .ok()
    };
    let repository = ssh.remote_dir();
    ssh.run(&format!(
        "git init --bare --initial-branch trunk {repository}"
    ))
    .ok();
    dir.write("sent/data", noise(300_000));
    git(&["init", "sent"]);
    git(&["-C", "sent", "add", "data"]);
    git(&["-C", "sent", "commit", "-m", "Add data"]);
    git(&[
        "-C",
        "sent",
        "push",
        &remote(&repository),
        "HEAD:refs/heads/trunk",
    ]);
    git(&["clone", &remote(&repository), "back"]);
    assert_same(&dir, "sent/data", "back/data");
}

fn scp_copies_a_file_both_ways(ssh: &Client) {
    let dir = Scratch::default();
    let there = remote(&format!("{}/file", ssh.remote_dir()));
    for ends in [
        [&dir.write("sent", noise(1 << 20)), &there],
        [&there, &dir.path("back")],
    ] {
        // `-s` is SFTP, the default from OpenSSH 9.
        ssh.program("scp").arg("-s").args(ends).run().ok();
    }
    assert_same(&dir, "sent", "back");
}
