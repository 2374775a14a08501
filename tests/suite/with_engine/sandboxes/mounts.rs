//! Folders of the engine's host inside a sandbox.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use arq_tests::{Cmd, Gateway, Scratch, Setup, assert_holds, test_image};

use super::{assert_read_only, setup};

fn mount(source: &str, target: &str, mode: &str) -> String {
    format!("{{ source = '{source}', target = '{target}', mode = '{mode}' }}")
}

fn hidden(target: &str) -> String {
    format!("{{ target = '{target}', mode = 'hidden' }}")
}

fn mounts(list: &[String]) -> String {
    format!("mounts = [{}]", list.join(", "))
}

/// The sandbox runs as the owner of `host`, so that only a mount's mode can refuse a write.
fn setup_with(host: &Scratch, list: &[String]) -> Setup {
    let owner = fs::metadata(host.root()).unwrap();
    setup(&[
        &format!("run_as = '{}:{}'", owner.uid(), owner.gid()),
        &mounts(list),
    ])
}

/// Checks a claim with the gateway on the host, and again where it cannot see the host's paths.
fn on_host_and_in_container(claim: impl Fn(&Scratch, &dyn Fn(Setup) -> Gateway)) {
    claim(&Scratch::default(), &Setup::start);
    let containers = std::cell::RefCell::new(vec![]);
    let host = Scratch::default();
    claim(&host, &|setup| {
        let (gateway, container) = Gateway::serve_in_container(setup);
        container
            .exec(&format!("test -e {}", host.path("")))
            .run()
            .exits(1);
        containers.borrow_mut().push(container);
        gateway
    });
}

#[track_caller]
fn assert_config_error(setup: Setup, subject: &str) {
    assert_holds(&setup.command("serve").run().exits(1).stderr, subject);
}

#[test(docker)]
fn most_specific_mount_decides_whatever_the_order() {
    on_host_and_in_container(|host, start| {
        host.write("project/vendor/lib", "lib");
        host.write("project/vendor/cache/old", "");
        host.write("project/secrets/key", "key");
        host.write("data/set", "set");
        let list = [
            mount(
                &host.path("project/vendor/cache"),
                "/workspace/vendor/cache",
                "rw",
            ),
            hidden("/workspace/secrets"),
            mount(&host.path("project/vendor"), "/workspace/vendor", "ro"),
            mount(&host.path("project"), "/workspace", "rw"),
            format!("{{ source = '{}', target = '/data' }}", host.path("data")),
        ];
        let gateway = start(setup_with(host, &list));
        let ssh = &gateway.client;
        assert_eq!(ssh.run("cat vendor/lib /data/set").ok(), "libset");
        ssh.run("printf a >new && printf b >vendor/cache/new").ok();
        assert_eq!(
            host.read("project/new") + &host.read("project/vendor/cache/new"),
            "ab"
        );
        assert_read_only(ssh, "vendor/lib");
        assert_read_only(ssh, "/data/set");
        assert_eq!(ssh.run("ls -A secrets").text(), "");
        ssh.run("mv secrets elsewhere").exits(1);

        ssh.control("rm --force dev").ok();
        assert_eq!(
            host.read("project/secrets/key") + &host.read("project/new"),
            "keya"
        );
    });
}

#[test(docker)]
fn placeholders_commas_and_spaces_work_and_a_missing_source_is_not_created() {
    on_host_and_in_container(|host, start| {
        host.write("a, b=c/alice/dev.a/file", "mine");
        let list = [mount(
            &host.path("a, b=c/{user}/{sandbox}"),
            "/mnt/x, y",
            "rw",
        )];
        let gateway = start(setup_with(host, &list));
        let missing = host.path("a, b=c/alice/dev.b");
        assert_holds(
            &gateway.client.login("dev.b").run("true").arq_failure(),
            &missing,
        );
        assert!(!Path::new(&missing).exists());
        assert!(gateway.instance().is_empty());
        assert_eq!(
            gateway
                .client
                .login("dev.a")
                .run("cat '/mnt/x, y/file'")
                .ok(),
            "mine"
        );
    });
}

#[test(docker)]
fn guard_git_allows_commits_but_no_change_to_config_or_hooks() {
    on_host_and_in_container(|host, start| {
        let repository = host.path("repository");
        let git = || Cmd::new("git").env("GIT_CONFIG_GLOBAL", "/dev/null");
        git().args(["init", &repository]).run().ok();
        let config = host.read("repository/.git/config");
        let list = [format!(
            "{{ source = '{repository}', target = '/workspace', mode = 'rw', guard_git = true }}"
        )];
        let gateway = start(setup_with(host, &list));
        let ssh = &gateway.client;
        ssh.run("touch a && git add a && git -c user.name=A -c user.email=a@example.com commit -m Inside").ok();
        assert_eq!(
            git()
                .args(["-C", &repository, "log", "--format=%s"])
                .run()
                .ok(),
            "Inside"
        );

        assert_read_only(ssh, ".git/hooks/pre-commit");
        assert_read_only(ssh, ".git/config");
        for change in [
            "git config core.pager false",
            "mv .git old",
            "mv .git/hooks .git/old",
            "rm .git/config",
        ] {
            assert_ne!(ssh.run(change).code, Some(0), "{change}");
        }
        assert_eq!(host.read("repository/.git/config"), config);
    });
}

#[test(docker)]
fn guard_git_works_on_a_linked_worktree_that_its_repository_knows() {
    let host = Scratch::default();
    let commit = "git -c user.name=A -c user.email=a@example.com commit -q --allow-empty -m";
    let on_host = |script: &str| {
        let shell = Cmd::new("sh").env("GIT_CONFIG_GLOBAL", "/dev/null");
        shell
            .current_dir(host.root())
            .args(["-c", script])
            .run()
            .ok()
    };
    on_host(&format!(
        "git init -q main && cd main && {commit} First && git worktree add -q ../trees/dev && \
         cd ../trees && mkdir dev.forged && cp dev/.git dev.forged/ && \
         git clone -q ../main dev.base && git -C dev.base worktree add -q ../dev.reachable"
    ));
    let source = host.path("trees/{sandbox}");
    let list = [format!(
        "{{ source = '{source}', target = '/workspace', mode = 'rw', guard_git = true }}"
    )];
    let gateway = setup_with(&host, &list).start();
    let ssh = &gateway.client;
    ssh.run(&format!("touch a && git add a && {commit} Inside"))
        .ok();
    assert_read_only(ssh, ".git");
    assert_read_only(ssh, &host.path("main/.git/hooks/pre-commit"));
    assert_ne!(ssh.run("git config core.pager false").code, Some(0));
    ssh.run("git worktree prune");
    assert_eq!(on_host("git -C trees/dev log -1 --format=%s"), "Inside");

    let forged = ssh.login("dev.forged").run("true").arq_failure();
    assert_holds(&forged, "git worktree repair");
    let reachable = ssh.login("dev.reachable").run("true").arq_failure();
    assert_holds(&reachable, "outside every rw source");
}

#[test(docker)]
fn source_that_a_sandbox_could_swap_for_a_symlink_is_a_config_error() {
    let host = Scratch::default();
    let (inner, writable) = (
        host.path("rw/step/inner"),
        mount(&host.path("rw"), "/workspace", "rw"),
    );
    let beneath = mount(&inner, "/workspace/step/inner", "ro");
    assert_config_error(setup(&[&mounts(&[writable.clone(), beneath])]), &inner);

    let elsewhere = mount(&host.path("rw/step"), "/data", "ro");
    assert_config_error(setup(&[&mounts(&[writable.clone(), elsewhere])]), "rw/step");

    let across_profiles = setup(&[&mounts(std::slice::from_ref(&writable))])
        .set("profiles.other", &format!("image = '{}'", test_image()))
        .set("profiles.other", &mounts(&[mount(&inner, "/data", "ro")]));
    assert_config_error(across_profiles, &inner);

    let list = [writable, hidden("/workspace/step/secrets")];
    assert_config_error(setup(&[&mounts(&list)]), "/workspace/step");
}

#[test(docker)]
fn malformed_mounts_are_config_errors() {
    let host = Scratch::default();
    for entry in [
        mount("relative", "/data", "ro"),
        mount(&host.path("a"), "relative", "ro"),
        mount(&host.path("a/../b"), "/data", "ro"),
        mount(&host.path("{unknown}"), "/data", "ro"),
        mount(&host.path("a"), "/.arq", "rw"),
        mount(&host.path("a"), "/data", "hidden"),
    ] {
        assert_config_error(setup(&[&mounts(&[entry])]), "mount");
    }
    let personal = mounts(&[mount(&host.path("{user}"), "/data", "ro")]);
    assert_config_error(
        setup(&["lifetime = 'ephemeral'", "spares = 1", &personal]),
        "spares",
    );
}

#[test(docker)]
fn mounted_workspace_cannot_be_forked() {
    let host = Scratch::default();
    host.write("project/file", "");
    let gateway = setup_with(&host, &[mount(&host.path("project"), "/workspace", "rw")]).start();
    gateway.client.control("new dev").ok();
    assert_holds(
        &gateway.client.control("fork dev dev.copy").arq_failure(),
        "/workspace",
    );
    assert_eq!(super::names(&gateway.client), ["dev"]);
}
