//! When the engine, a container, a guest or the disk fails, every user is told in time, and the same
//! gateway serves again afterwards.

use std::time::{Duration, Instant};

use arq_tests::{
    EngineProxy, Gateway, LocalServer, Output, Setup, assert_holds, docker, eventually,
};

use super::files::{Files, assert_only, listed};
use super::usage::Usage;
use super::{report, setup, size, timed};

/// The `engine_timeout` and `guest_timeout` of the tests that wait for them.
const TIMEOUT: Duration = Duration::from_secs(4);

/// Asserts that something took at most `allowed`, plus a margin. The margin is wide at the small
/// size, where other tests run too.
#[track_caller]
fn assert_within(allowed: Duration, took: Duration) {
    let allowed = allowed + Duration::from_secs(size(30, 2));
    assert!(took <= allowed, "it took {took:?}, not {allowed:?}");
}

#[track_caller]
fn assert_told(output: Output, words: &str) {
    let output = output.exits(125);
    let is_it = |line: &str| line.starts_with("arq: ") && line.contains(words);
    assert!(output.stderr.lines().any(is_it), "{output:?}");
}

/// Starts a gateway with short timeouts and a sandbox that has files. The sandbox is made first, with
/// the usual timeouts, since that can take longer.
fn with_short_timeouts(setup: Setup) -> (Gateway, Files) {
    let gateway = setup.start();
    let files = Files::write(&gateway.client);
    let gateway = gateway
        .kill()
        .set("limits", &format!("engine_timeout = '{TIMEOUT:?}'"))
        .set("limits", &format!("guest_timeout = '{TIMEOUT:?}'"))
        .start();
    files.assert_in(&gateway.client);
    (gateway, files)
}

/// A failure outside the gateway, and what users must be told of it.
struct Fault<'a> {
    name: &'a str,
    /// What the open sessions are told, and how soon.
    sessions: (&'a str, Duration),
    /// What a login during the fault is told, and how soon. `None` if a login ends the fault.
    login: Option<(&'a str, Duration)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Switch {
    On,
    Off,
}

impl Fault<'_> {
    /// Begins the fault under idle, printing and terminal sessions, and then ends it.
    #[track_caller]
    fn assert_outlived(&self, gateway: &Gateway, files: &Files, mut switch: impl FnMut(Switch)) {
        let ssh = &gateway.client;
        let idle = Usage::with(0, gateway);
        let kinds = [
            (ssh.clone(), "echo up; cat"),
            (ssh.clone(), "while echo up; do sleep 0.1; done"),
            (ssh.tty(), "echo up; cat"),
        ];
        let count = size(3, 60);
        let open = kinds.iter().cycle().take(count);
        let sessions: Vec<_> = open
            .map(|(ssh, command)| ssh.exec(command).spawn())
            .collect();
        for session in &sessions {
            session.expect("up");
        }

        let began = Instant::now();
        switch(Switch::On);
        for mut session in sessions {
            assert_told(session.wait(), self.sessions.0);
        }
        let told = began.elapsed();
        assert_within(self.sessions.1, told);
        let refused = self.login.map_or_else(String::new, |(words, allowed)| {
            let (output, took) = timed(|| ssh.run("true"));
            assert_told(output, words);
            assert_within(allowed, took);
            format!(", and a new login in {took:.1?}")
        });

        let ((), back) = timed(|| {
            switch(Switch::Off);
            files.assert_in(ssh);
        });
        assert_within(Duration::from_secs(1), back);
        idle.regained_by(gateway);
        report(format!(
            "{}: {count} sessions were told in {told:.1?}{refused}; served again in {back:.1?}",
            self.name
        ));
    }
}

#[test(docker)]
fn engine_that_is_cut_off_or_silent_is_outlived() {
    let mut engine = EngineProxy::default();
    engine.up();
    // A socket would outlast the engine.
    let setup = setup().set("engine", "link = 'exec'");
    let (gateway, files) = with_short_timeouts(setup.set("engine", &engine.setting()));
    let words = "cannot reach the container engine";
    let cut = Fault {
        name: "engine cut off",
        sessions: (words, Duration::ZERO),
        login: Some((words, Duration::ZERO)),
    };
    cut.assert_outlived(&gateway, &files, |switch| match switch {
        Switch::On => engine.down(),
        Switch::Off => engine.up(),
    });
    let silent = Fault {
        name: "engine cut off and then silent, with an engine_timeout of 4s",
        sessions: ("engine", TIMEOUT),
        // A login waits for the gateway's own attempt to link again.
        login: Some((words, 2 * TIMEOUT)),
    };
    silent.assert_outlived(&gateway, &files, |switch| match switch {
        Switch::On => engine.hang(),
        Switch::Off => engine.up(),
    });
}

#[test(docker)]
fn work_that_an_engine_outage_cut_short_is_cleared_without_a_restart() {
    let mut engine = EngineProxy::default();
    engine.up();
    let gateway = setup().set("engine", &engine.setting()).start();
    let ssh = &gateway.client;
    let files = Files::write(ssh);
    ssh.control("new dev.doomed").ok();
    for (command, call, left) in [
        ("rm --force dev.doomed", ["DELETE", "/volumes/"], ["dev"]),
        ("fork dev dev.copy", ["PUT", "/archive"], ["dev"]),
    ] {
        let delay = engine.delay(&call, 0);
        let mut asking = ssh.login("arq").exec(command).spawn();
        let _call = delay.wait();
        engine.down();
        assert_told(asking.wait(), "cannot reach the container engine");
        engine.up();
        assert_eq!(listed(ssh), left);
        assert_only(&gateway, &left.map(String::from));
    }
    ssh.control("fork dev dev.copy").ok();
    files.assert_in(&ssh.login("dev.copy"));
}

#[test(docker)]
fn killed_container_is_outlived() {
    let gateway = setup().start();
    let files = Files::write(&gateway.client);
    let container = gateway.instance().container("dev");
    let killed = Fault {
        name: "container killed",
        sessions: ("kill", Duration::ZERO),
        login: None,
    };
    killed.assert_outlived(&gateway, &files, |switch| {
        if switch == Switch::On {
            docker(["kill", &container]).run().ok();
        }
    });
}

#[test(docker)]
fn frozen_guest_is_outlived() {
    let (gateway, files) = with_short_timeouts(setup());
    let container = gateway.instance().container("dev");
    let frozen = Fault {
        name: "guest frozen, with a guest_timeout and an engine_timeout of 4s",
        // The next ping is up to a third of the timeout away.
        sessions: ("stopped answering", TIMEOUT * 4 / 3),
        login: Some(("answer", 2 * TIMEOUT)),
    };
    frozen.assert_outlived(&gateway, &files, |switch| {
        let signal = match switch {
            Switch::On => "--signal=STOP",
            Switch::Off => "--signal=CONT",
        };
        docker(["kill", signal, &container]).run().ok();
    });
}

#[test(docker)]
fn full_state_disk_refuses_only_what_must_be_written_and_is_outlived() {
    let upstream = LocalServer::start();
    let credential = "profiles.dev.credentials.api";
    let setup = setup()
        .set(
            credential,
            &format!("upstream = 'http://{}'", upstream.address),
        )
        .set(credential, "header = 'x-api-key'")
        .set(credential, "paths = ['/v1']")
        .set("limits", "min_free_disk = '0'");
    // The harness reads the host key from the host, so a first start leaves one there.
    let setup = setup.start().kill();
    let state = setup.dir.path("state");
    let owner = rustix::process::getuid().as_raw();
    let disk = [
        &format!("--tmpfs={state}:size=256k,nr_inodes=64,uid={owner},mode=700"),
        &*format!("--volume={state}/host_key:{state}/host_key"),
    ];
    let (gateway, host) = Gateway::serve_in_container_with(setup, &disk);
    let ssh = &gateway.client;
    let set_secret = || ssh.login("arq").exec("secret set api").feed("value");
    let files = Files::write(ssh);

    // An empty file needs no block, so the disk runs out of files too.
    let fill = format!("cd {state}; cat /dev/zero >ballast; touch $(seq -f ballast-%g 64)");
    assert_holds(&host.exec(&fill).run().exits(1).stderr, "No space left");
    let (refusals, took) = timed(|| {
        [
            set_secret(),
            ssh.login("dev.new").run("true"),
            ssh.control("fork dev dev.copy"),
        ]
    });
    for refusal in refusals {
        assert_holds(&refusal.arq_failure(), "free some space");
    }
    assert_within(Duration::ZERO, took);
    ssh.control("stop --force dev").ok();
    files.assert_in(ssh);
    assert_only(&gateway, &["dev".into()]);

    host.exec(&format!("rm {state}/ballast*")).run().ok();
    set_secret().ok();
    ssh.control("fork dev dev.copy").ok();
    files.assert_in(&ssh.login("dev.copy"));
    eventually("the audit log is written again", || {
        ssh.control("log dev.copy").ok().contains("session")
    });
    report(format!(
        "state disk full: three writes were refused in {took:.0?}, a sandbox stopped, started and \
         served meanwhile, and all worked again once there was room"
    ));
}
