//! Code in and out with plain git, by the commands in docs/sandboxes.md.

use arq_tests::{Client, Cmd, Scratch, at_once};

use super::setup;

#[test(any_engine)]
fn repository_is_pushed_in_forked_five_times_and_fetched_back_as_branches() {
    let gateway = setup(&[]).start();
    let (ssh, laptop) = (&gateway.client, Scratch::default());
    let git = |login: &str, arguments: &str| {
        Cmd::new("git")
            .current_dir(laptop.root())
            .env("GIT_CONFIG_GLOBAL", "/dev/null")
            .env("GIT_SSH_COMMAND", ssh.login(login).command_line())
            .args(["-c", "user.name=Test", "-c", "user.email=test@example.com"])
            .args(arguments.split(' '))
            .run()
            .ok()
    };
    let remote = |login: &str| format!("{login}@{}:/workspace", Client::HOST);
    laptop.write("source", "private\n");
    for step in ["init -b main", "add source", "commit -m Begin"] {
        git("", step);
    }

    let base = ssh.login("dev.base");
    base.run("git init -b main && git config receive.denyCurrentBranch updateInstead")
        .ok();
    git(
        "dev.base",
        &format!("push {} HEAD:main", remote("dev.base")),
    );
    assert_eq!(base.run("cat source; git status --short").ok(), "private");
    base.run(
        "git config --global user.name Agent && git config --global user.email agent@example.com",
    )
    .ok();

    at_once(5, |i| {
        ssh.control(&format!("fork dev.base dev.try-{i}")).ok();
        let work = format!("echo {i} >>source && git commit -am 'Try {i}'");
        ssh.login(&format!("dev.try-{i}")).run(&work).ok();
    });
    for i in 0..5 {
        let login = format!("dev.try-{i}");
        git(&login, &format!("fetch {} HEAD:try-{i}", remote(&login)));
        assert_eq!(
            git("", &format!("log --format=%s try-{i}")),
            format!("Try {i}\nBegin")
        );
        assert_eq!(
            git("", &format!("show try-{i}:source")),
            format!("private\n{i}")
        );
    }
    assert_eq!(base.run("cat source").ok(), "private");
}
