//! Services beside a sandbox.

use arq_tests::{Client, Setup, Web, assert_holds, docker, eventually};
use serde_json::{Value, json};

use super::{listed, setup, when_unused};

const STORE: &str = "profiles.dev.services.store";

/// Like a database, it is slow to listen, and refuses a folder that is not its own. It serves that
/// folder, in which it notes each start, and runs what is asked for at /cgi-bin/run.
const SERVER: &str = r#"set -e
chmod 700 /data; mkdir -p /run/store /data/cgi-bin
echo "$WORD" >>/data/starts
printf '#!/bin/sh\necho\nsh 2>&1\n' >/data/cgi-bin/run; chmod +x /data/cgi-bin/run
echo "serving as $(id -un)"; sleep 1
trap 'exit 0' TERM
httpd -f -p 8000 -h /data &
wait $!"#;

fn with_store() -> Setup {
    let setup = setup(&[]);
    let image = setup.image(
        "RUN mkdir -p /data /run && echo seeded >/data/seed\nVOLUME /data\nENTRYPOINT [\"sh\", \"-c\"]",
    );
    let lines = [
        &format!("image = '{image}'"),
        &format!("command = [{SERVER:?}]"),
        "env = { WORD = '$(start)' }",
        "port = 8000",
        "data = '/data'",
        "exports = { STORE = 'http://localhost:8000' }",
        "memory = '64MiB'",
        "run_as = '999:999'",
    ];
    lines
        .iter()
        .fold(setup, |setup, line| setup.set(STORE, line))
}

/// Runs `script` in the service's container.
fn inside(ssh: &Client, script: &str) -> String {
    let post = ssh.exec("curl -s --data-binary @- $STORE/cgi-bin/run");
    post.feed(format!("{script}\nexit\n")).ok()
}

fn services(ssh: &Client, name: &str) -> Value {
    ssh.control(&format!("services {name} --json")).json()
}

#[test(any_engine)]
fn a_service_is_ready_for_the_setup_and_follows_its_sandbox_with_its_data() {
    let gateway = with_store().start();
    let ssh = &gateway.client;
    ssh.control("new dev --with store --setup 'curl -sSf $STORE/seed >got'")
        .ok();
    assert_eq!(ssh.run("cat got").ok(), "seeded");
    let expected =
        json!([{ "name": "store", "state": "running", "output": ["serving as dev999"] }]);
    assert_eq!(services(ssh, "dev"), expected);

    when_unused(ssh, "stop", "dev");
    assert_eq!(services(ssh, "dev")[0]["state"], "stopped");
    let starts = |name: &str| ssh.login(name).run("curl -sSf $STORE/starts").ok();
    assert_eq!(starts("dev"), ["$(start)"; 2].join("\n"));

    ssh.control("fork dev dev.copy").ok();
    assert_eq!(starts("dev.copy").lines().count(), 3);
    assert_eq!(starts("dev").lines().count(), 2);

    for name in ["dev", "dev.copy"] {
        ssh.control(&format!("rm --force {name}")).ok();
    }
    eventually("nothing is left", || gateway.instance().is_empty());
}

#[test(any_engine)]
fn a_service_is_hardened_and_one_that_dies_is_seen_and_locks_nobody_out() {
    let gateway = with_store().set(STORE, "default = true").start();
    let ssh = &gateway.client;
    let status = inside(
        ssh,
        "id -u; grep -E 'CapBnd|NoNewPrivs' /proc/self/status; touch /x; ls /workspace",
    );
    for part in [
        "999\n",
        "CapBnd:\t0000000000000000",
        "NoNewPrivs:\t1",
        "Read-only",
        "No such file",
    ] {
        assert_holds(&status, part);
    }

    let kill = ssh.exec("curl -s --data-binary @- $STORE/cgi-bin/run; true");
    kill.feed("killall -9 httpd\n").ok();
    eventually("ls shows it", || {
        ssh.control("ls").ok().contains("store failed")
    });
    assert_eq!(
        listed(ssh, "dev")["services"],
        json!([{ "name": "store", "state": "failed" }])
    );
    let shown = ssh.control("services dev").exits(0);
    assert_holds(&shown.text(), "store  failed\n  | serving as");
    assert_holds(&shown.stderr, "stop dev");
    ssh.run("true").ok();

    when_unused(ssh, "stop", "dev");
    ssh.run("curl -sSf $STORE/seed").ok();
}

#[test(docker)]
fn a_service_has_its_limits_and_no_network_but_the_sandboxs_loopback() {
    let gateway = with_store().set(STORE, "default = true").start();
    assert_eq!(
        inside(
            &gateway.client,
            "ls -d /sys/class/net/e* /sys/class/net/lo 2>/dev/null"
        ),
        "/sys/class/net/lo"
    );
    let name_server = "grep ^nameserver /etc/resolv.conf";
    assert_eq!(
        inside(&gateway.client, name_server),
        gateway.client.run(name_server).ok()
    );
    let container = &gateway.instance().containers(&["arq.role=service"])[0];
    let limits = docker(["inspect", "--format={{json .HostConfig}}", container])
        .run()
        .json();
    assert_eq!(
        (&limits["Memory"], &limits["PidsLimit"]),
        (&json!(64 << 20), &json!(1024))
    );
    assert_eq!(
        limits["NanoCpus"],
        super::on_engine(&gateway, "dev")["HostConfig"]["NanoCpus"]
    );

    when_unused(&gateway.client, "stop", "dev");
    assert!(!gateway.instance().runs(container));
}

#[test(docker)]
fn a_services_data_counts_towards_the_sandboxs_disk_and_is_kept() {
    let setup = with_store().set(STORE, "default = true");
    let gateway = setup.set("profiles.dev", "disk = '30MiB'").start();
    let ssh = &gateway.client;
    let mut session = super::hold(ssh);
    inside(ssh, "head -c 20971520 /dev/zero >/data/table");
    ssh.exec("head -c 15M /dev/zero >large").run();
    assert_holds(&session.wait().exits(125).stderr, "disk of 30MiB");
    assert_holds(&ssh.control("inbox --json").ok(), "a service's data");
    let other = ssh.control("df --json").json()["sandboxes"][0]["other"].take();
    assert!(other.as_u64() >= Some(20 << 20), "{other}");

    assert_eq!(inside(ssh, "stat -c %s /data/table"), "20971520");
    inside(ssh, "rm /data/table");
    eventually("the item goes", || {
        ssh.control("inbox --json").json() == json!([])
    });
}

#[test(any_engine)]
fn a_service_that_does_not_come_up_fails_new_with_its_output_and_the_sandbox_stays() {
    let gateway = with_store()
        .set(STORE, "command = ['echo bad setting; exit 1']")
        .start();
    let ssh = &gateway.client;
    let failed = ssh
        .control("new dev --with store --setup 'touch ran'")
        .exits(125);
    assert_holds(
        &failed.stderr,
        "  bad setting\narq: the service store has ended",
    );
    assert_holds(&failed.stderr, "the set-up has not run");
    assert_eq!(ssh.run("ls").ok(), "");
}

#[test(docker)]
fn a_service_that_never_listens_is_waited_for_only_so_long() {
    let gateway = with_store()
        .set(STORE, "port = 8001")
        .set(STORE, "start_timeout = '1s'")
        .start();
    let failed = gateway.client.control("new dev --with store").exits(125);
    assert_holds(&failed.stderr, "does not listen on port 8001 after 1s");
}

#[test(docker)]
fn services_count_towards_max_sandboxes() {
    let gateway = with_store().set("users.alice", "max_sandboxes = 3").start();
    let ssh = &gateway.client;
    ssh.control("new dev.a --with store").ok();
    let refusal = ssh.control("new dev.b --with store").arq_failure();
    assert_holds(&refusal, "max_sandboxes, which counts both, is 3");
    ssh.control("new dev.b").ok();
    assert_eq!(ssh.login("dev.b").run("echo ${STORE-none}").ok(), "none");
    assert_holds(&ssh.control("new dev.c").arq_failure(), "max_sandboxes");
}

#[test(any_engine)]
fn a_service_cannot_use_the_wider_network_of_a_setup() {
    let web = Web::start();
    let host = format!("packages.test:{}", web.port());
    let gateway = with_store()
        // As the sandbox's own user, so that nothing else tells their sockets apart.
        .set(STORE, "run_as = '1000:1000'")
        .set(
            "profiles.dev.egress",
            "hosts = { 'packages.test' = '127.0.0.1' }",
        )
        .set("profiles.dev.egress", &format!("setup_allow = ['{host}']"))
        .start();
    let theirs = format!(
        "wget -qO- -T3 {host}/resolved; http_proxy=http://127.0.0.1:3128 wget -qO- -T3 {host}/proxied; echo tried; exit"
    );
    let setup = format!(
        "curl -s -d \"{theirs}\" $STORE/cgi-bin/run >theirs; curl -sf {host}/own; curl -s --noproxy \\* {host}/own; true"
    );
    let ssh = &gateway.client;
    ssh.control(&format!("new dev --with store --setup '{setup}'"))
        .ok();
    assert_holds(&ssh.run("cat theirs").ok(), "tried");
    let paths = Vec::from_iter(web.requests().iter().map(|it| it["path"].clone()));
    // A Pod has no resolver.
    let own = if arq_tests::on_kubernetes() { 1 } else { 2 };
    assert_eq!(paths, vec![json!("/own"); own]);
}

#[test(docker)]
fn a_service_ends_with_a_sandbox_that_is_killed_and_one_without_an_image_locks_nobody_out() {
    let gateway = with_store().set(STORE, "default = true").start();
    gateway.client.run("echo kept >file").ok();
    gateway.instance().kill("dev");
    eventually("it stops", || {
        services(&gateway.client, "dev")[0]["state"] == "stopped"
    });

    let gateway = gateway.reconfigure(|it| it.set(STORE, "image = '127.0.0.1:1/absent'"));
    let entered = gateway.client.tty().run("cat file").exits(0);
    assert_eq!(entered.text(), "kept");
    assert_holds(&entered.stderr, "starting without the service store");
}
