//! The gateway puts the guest into whatever container it finds, or says why it cannot.

use arq_tests::sftp::Sftp;
use arq_tests::{
    Agent, Client, Container, LocalServer, Scratch, Setup, assert_holds, at_once, eventually,
};

use super::{container_with, daemon, daemons, pids};

/// Docker mounts a tmpfs, `/dev/shm` too, without the right to execute.
const NOEXEC: &[&str] = &["--read-only", "--tmpfs", "/tmp"];

fn auto(container: &Container) -> Setup {
    Setup::on(container).set("profiles.dev", "transport = 'auto'")
}

/// Commands, a terminal, SFTP, and a tunnel that leads back out through a remote forward.
#[track_caller]
fn assert_everything_works(ssh: &Client, writable: &str) {
    assert_eq!(
        ssh.exec("cat; exit 7").feed("piped").exits(7).text(),
        "piped"
    );
    assert_holds(&ssh.tty().run("tty").ok(), "/dev/pts/");

    let (dir, there) = (
        Scratch::default(),
        format!("{}:{writable}/file", Client::HOST),
    );
    ssh.program("scp")
        .args(["-s", &dir.write("file", "copied"), &there])
        .run()
        .ok();
    assert_eq!(ssh.run(&format!("cat {writable}/file")).ok(), "copied");

    let (server, shared) = (LocalServer::start(), ssh.share());
    let port = shared.forward("-R", &format!("0:{}", server.address)).ok();
    assert_eq!(
        ssh.tunnel(&format!("localhost:{port}")).feed("hello").ok(),
        "HELLO"
    );
}

#[test(docker)]
fn default_transport_installs_one_small_file() {
    let container = Container::start();
    let gateway = Setup::on(&container)
        .without("profiles.dev")
        .set("profiles.dev", &format!("container = '{}'", container.name))
        .start();
    Sftp::start(&gateway.client).finish().exits(0);
    let sizes = container
        .exec("stat -c %s /tmp/.arq-*-1000-1000/guest-*")
        .run()
        .ok();
    assert!(
        sizes.parse::<u64>().is_ok_and(|size| size < 5_000_000),
        "sizes: {sizes}"
    );
}

#[test(docker)]
fn image_with_only_busybox_is_enough() {
    let container = Container::busybox();
    assert_everything_works(&Setup::guest_in(&container).start().client, "/tmp");
}

#[test(docker)]
fn one_writable_folder_is_enough_for_a_nameless_user_without_capabilities() {
    let container = container_with(&[
        "--read-only",
        "--tmpfs=/data:exec,uid=4321,gid=4321",
        "--ipc=none",
        "--user=4321:4321",
        "--workdir=/",
        "--cap-drop=ALL",
        "--security-opt=no-new-privileges",
    ]);
    let setup = Setup::guest_in(&container).set("profiles.dev", "agent_forwarding = true");
    let (gateway, agent) = (setup.start(), Agent::start());
    assert_everything_works(&gateway.client, "/data");
    let keys = agent.forwarded_by(&gateway.client).run("ssh-add -L").ok();
    assert_holds(&keys, &agent.key.public());
}

#[test(docker)]
fn folder_that_forbids_execution_is_passed_over() {
    let container = container_with(&[NOEXEC, &["--tmpfs", "/var/tmp:exec"]].concat());
    let gateway = auto(&container).start();
    Sftp::start(&gateway.client).finish().exits(0);
    let copies = container
        .exec("find /tmp /var/tmp -type f -name 'guest*'")
        .run()
        .ok();
    assert!(
        copies.lines().count() == 1 && copies.starts_with("/var/tmp/"),
        "{copies}"
    );
}

#[test(docker)]
fn auto_falls_back_to_direct_and_logs_why() {
    let container = container_with(NOEXEC);
    let gateway = auto(&container).start();
    let output = gateway.client.run("echo direct").exits(0);
    assert_eq!((&output.text()[..], &output.stderr[..]), ("direct", ""));
    let sftp = gateway.client.program("sftp").arg(Client::HOST).run();
    assert_ne!(sftp.code, Some(0));

    let warning = "using the direct transport";
    gateway.expect_warning(warning);
    let events = gateway.events();
    let event = events
        .iter()
        .find(|event| event.to_string().contains(warning))
        .unwrap();
    assert!(
        event["reason"]
            .as_str()
            .is_some_and(|reason| !reason.is_empty()),
        "{event}"
    );
}

#[test(docker)]
fn check_says_what_is_lost_only_where_the_guest_cannot_run() {
    for (options, lost) in [(NOEXEC, true), (&[], false)] {
        let container = container_with(options);
        let report = auto(&container).command("check").run().ok();
        let warns = |line: &str| line.starts_with("warn") && line.contains("SFTP");
        assert_eq!(report.lines().any(warns), lost, "{report}");
    }
}

#[test(docker)]
fn required_guest_that_cannot_run_is_a_failure() {
    let container = container_with(NOEXEC);
    let gateway = Setup::guest_in(&container).start();
    assert_holds(&gateway.client.run("echo ran").arq_failure(), "guest");
    gateway.setup.command("check").run().exits(1);
}

#[test(docker)]
fn sixty_first_connections_start_one_guest() {
    let container = Container::start();
    let gateway = Setup::guest_in(&container).start();
    let parents = at_once(60, |_| gateway.client.run("echo $PPID").ok());
    assert_eq!(parents, vec![daemon(&container); 60]);
    assert_eq!(pids(&container, " connect$").len(), 1);
}

#[test(docker)]
fn each_user_and_each_gateway_has_its_own_guest() {
    let container = Container::start();
    let first = Setup::guest_in(&container)
        .profile("admin", &container.name)
        .set("profiles.admin", "transport = 'guest'")
        .set("profiles.admin", "run_as = 'root'")
        .start();
    let second = Setup::guest_in(&container).start();
    assert_eq!(first.client.login("admin").run("whoami").ok(), "root");
    assert_eq!(first.client.run("whoami").ok(), "dev");
    assert_eq!(second.client.run("whoami").ok(), "dev");
    assert_eq!(daemons(&container).len(), 3);
}

#[test(docker)]
fn guest_with_no_link_and_no_child_exits() {
    let container = Container::start();
    let mut gateway = Setup::guest_in(&container).start();
    gateway.client.run("true").ok();
    gateway.terminate().exits(0);
    eventually("nothing of the guest runs", || {
        pids(&container, " (serve|connect)$").is_empty()
    });
}
