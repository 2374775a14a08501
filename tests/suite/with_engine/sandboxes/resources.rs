//! Programs that take too much, inside sandboxes with small limits.

use arq_tests::{assert_holds, docker};

use super::{cpus, hold, on_engine, setup};

/// Every process forks until it is refused, and stays. Were there no limit, it would stop at 256.
const FORK_BOMB: &str = "exec python3 -c '
import os, time
for _ in range(8):
    try:
        os.fork()
    except BlockingIOError:
        os.write(1, b\"refused\\n\")
time.sleep(600)'";

#[test(docker)]
fn fork_bomb_hurts_only_its_own_sandbox_which_stays_removable() {
    let gateway = setup(&["pids = 32", "cpus = 0.5", "memory = '256m'"]).start();
    let (ssh, instance) = (&gateway.client, gateway.instance());
    let mut bomb = ssh.login("dev.bomb").exec(FORK_BOMB).spawn();
    bomb.expect("refused");
    let processes = docker(["top", &instance.container("dev.bomb")]).run().ok();
    assert!(processes.lines().skip(1).count() <= 32, "{processes}");
    assert_eq!(ssh.run("echo well | cat").ok(), "well");

    ssh.control("rm --force dev.bomb").ok();
    assert_ne!(bomb.wait().code, Some(0));
    assert!(instance.containers(&["arq.name=dev.bomb"]).is_empty());
    assert!(instance.volumes(&["arq.name=dev.bomb"]).is_empty());
}

#[test(docker)]
fn memory_hog_is_killed_alone_and_the_kill_is_explained() {
    let gateway = setup(&["memory = '64m'"]).start();
    let ssh = &gateway.client;
    let mut sibling = hold(ssh);
    let hog = ssh
        .run("python3 -c 'b\"x\" * (256 << 20)'; exit $?")
        .exits(137);
    let explained = |line: &str| line.starts_with("arq: ") && line.contains("out of memory");
    assert!(hog.stderr.lines().any(explained), "{hog:?}");
    assert!(hog.stdout.is_empty());

    sibling.send("alive\n");
    sibling.expect("alive");
    let killed = ssh.run("sh -c 'kill -KILL $$'; exit $?").exits(137);
    assert!(!killed.stderr.contains("out of memory"), "{killed:?}");
    ssh.control("rm --force dev").ok();
    assert!(gateway.instance().is_empty());
}

#[test(docker)]
fn command_that_outlives_a_child_killed_for_memory_is_told_too() {
    let gateway = setup(&["memory = '64m'"]).start();
    let ssh = &gateway.client;
    let parent = ssh.run("python3 -c 'b\"x\" * (256 << 20)'; true").exits(0);
    assert_holds(&parent.stderr, "out of memory");
}

#[test(docker)]
fn sandbox_that_takes_every_pseudo_terminal_leaves_others_theirs() {
    let hoard = "exec python3 -c '
import contextlib, os, sys
held = []
with contextlib.suppress(OSError):
    while len(held) < 200:
        held.append(os.openpty())
print(f\"<{len(held)}>\", \"held\", flush=True)
sys.stdin.read()'";
    let gateway = setup(&[]).start();
    let ssh = &gateway.client;
    let mut hoarder = ssh.exec(hoard).spawn();
    hoarder.expect("held");
    assert_holds(&hoarder.printed(), "<64>");
    let refused = ssh.tty().run("true").exits(125);
    assert_holds(&refused.stderr, "no pseudo-terminal is left");
    ssh.login("dev.other").tty().run("test -t 0").ok();
    drop(hoarder.take_stdin());
    hoarder.wait().ok();
    ssh.tty().run("test -t 0").ok();

    let gateway = gateway.reconfigure(|setup| setup.set("profiles.dev", "pids = 1600"));
    assert_holds(&gateway.client.login("dev.big").run(hoard).ok(), "<100>");
}

#[test(docker)]
fn cpu_limit_throttles_a_busy_program() {
    let gateway = setup(&["cpus = 0.2"]).start();
    let spin = "python3 -S -c '
import time
start, used = time.monotonic(), time.process_time()
while time.process_time() < used + 0.3: pass
print(time.monotonic() - start)'";
    let seconds: f64 = gateway.client.run(spin).ok().parse().unwrap();
    assert!(seconds > 1.0, "0.3 s of CPU took {seconds} s");
}

#[test(docker)]
fn new_sets_limits_within_the_profiles_maxima_and_they_last() {
    let gateway = setup(&[
        "cpus = 0.5",
        "max_cpus = 1",
        "memory = '128m'",
        "max_memory = '256m'",
    ])
    .start();
    let ssh = &gateway.client;
    assert_holds(&ssh.control("new dev --cpus 1.5").arq_failure(), "cpus");
    assert_holds(
        &ssh.control("new dev --memory 257m").arq_failure(),
        "memory",
    );
    assert!(gateway.instance().is_empty());

    ssh.control("new dev --cpus 1 --memory 256m").ok();
    ssh.control("stop dev").ok();
    let gateway = gateway
        .restart()
        .reconfigure(|setup| setup.set("profiles.dev", "pids = 99"));
    gateway.client.run("true").ok();
    let limits = &on_engine(&gateway, "dev")["HostConfig"];
    assert_eq!(limits["PidsLimit"], 99);
    assert_eq!(cpus(limits), 1.0);
    assert_eq!(limits["Memory"], 256 << 20);
}
