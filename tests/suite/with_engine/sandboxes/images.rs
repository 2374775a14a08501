//! Images that are pulled or built when a sandbox first needs them.

use arq_tests::{EngineProxy, Registry, Setup, assert_holds, at_once, busybox_image, docker};

use super::{listed, on_engine, setup, text, when_unused};

/// A gateway whose profile is built from `image/Dockerfile`: busybox, then these steps.
fn built(steps: &str) -> Setup {
    let setup = setup(&[])
        .without("profiles.dev")
        .set("profiles.dev", "dockerfile = 'image/Dockerfile'");
    // The label keeps this build apart from any other test's, and lets a failed one be removed.
    let (base, instance) = (busybox_image(), &setup.instance().name);
    setup.dir.write(
        "image/Dockerfile",
        format!("FROM {base}\nLABEL arq.instance={instance}\nUSER 0:0\n{steps}\n"),
    );
    setup
}

#[test(docker)]
fn dockerfile_is_built_once_however_many_wait() {
    let gateway = built("RUN cat /proc/sys/kernel/random/uuid >/stamp").start();
    let ssh = &gateway.client;
    let outputs = at_once(4, |i| {
        ssh.login(&format!("dev.{i}")).run("cat /stamp").exits(0)
    });
    for output in &outputs {
        assert_eq!(output.text(), outputs[0].text());
        assert_eq!(output.stderr, "", "progress without a terminal");
    }
    assert_eq!(gateway.instance().images().len(), 1);
    let image = text(&on_engine(&gateway, "dev.0")["Image"]);
    let tags = docker(["inspect", "--format={{.RepoTags}}", &image])
        .run()
        .ok();
    let named = text(&ssh.control("inspect dev.0 --json").json()["image"]);
    assert_holds(&named, "arq-built:");
    assert_holds(&tags, &named);
}

#[test(docker)]
fn only_a_change_to_the_inputs_builds_again_and_a_terminal_shows_it() {
    let setup = built("COPY . /context");
    setup.dir.write("image/input", "first");
    setup.dir.write("image/.dockerignore", "ignored\n");
    setup.dir.write("image/ignored", "first");
    let gateway = setup.start();
    let first = gateway.client.tty().run("cat /context/i*").exits(0);
    assert_eq!(first.text(), "first");
    assert_holds(&first.stderr, "COPY . /context");

    gateway.setup.dir.write("image/ignored", "second");
    gateway.setup.dir.write("image/input", "first");
    let gateway = gateway.restart();
    gateway.client.control("new dev.same").ok();
    assert_eq!(gateway.instance().images().len(), 1);

    gateway.setup.dir.write("image/input", "second");
    let ssh = &gateway.client;
    assert_eq!(
        ssh.login("dev.next").run("cat /context/input").ok(),
        "second"
    );
    assert_eq!(listed(ssh, "dev")["pending"], true);
    when_unused(ssh, "stop", "dev");
    assert_eq!(ssh.run("cat /context/input").ok(), "second");
    assert_eq!(gateway.instance().images().len(), 2);
}

#[test(docker)]
fn a_dockerfile_has_what_only_buildkit_gives() {
    let steps = "ARG TARGETOS\nCOPY --chmod=755 tool /\nRUN --mount=type=tmpfs,target=/mnt echo $TARGETOS >/os";
    let setup = built(steps);
    setup.dir.write("image/tool", "#!/bin/sh\ncat /os");
    assert_eq!(setup.start().client.run("/tool").ok(), "linux");
}

#[test(docker)]
fn an_engine_without_buildkit_is_refused_by_the_construct_and_leaves_no_wrong_image() {
    let mut engine = EngineProxy::default();
    engine.up();
    let setup = built("ARG TARGETARCH\nENV ARCH=$TARGETARCH");
    let gateway = setup.set("engine", &engine.setting()).start();
    let delay = engine.delay(&["POST", "/build"], 0);
    let mut login = gateway.client.exec("true").spawn();
    let build = delay.wait().edited("version=2", "version=1");
    std::thread::spawn(|| build.resume());
    assert_holds(
        &login.wait().arq_failure(),
        "it has TARGETARCH, and the engine has no BuildKit",
    );
    assert_ne!(gateway.client.run("echo $ARCH").ok(), "");
}

/// BuildKit knows heredocs from Docker 23 on.
#[test(docker)]
fn a_heredoc_is_run_or_named_and_never_dropped() {
    let gateway = built("RUN <<END\ntouch /ran\nEND").start();
    let version = docker(["version", "--format={{.Server.Version}}"])
        .run()
        .ok();
    let output = gateway.client.run("ls /ran");
    match version.split('.').next().unwrap().parse::<u32>().unwrap() {
        ..23 if !arq_tests::is_podman() => {
            assert_holds(&output.arq_failure(), "too old for a heredoc")
        }
        _ => assert_eq!(output.ok(), "/ran"),
    }
}

#[test(docker)]
fn state_dir_stays_out_of_the_build_context() {
    let gateway = built("COPY . /context").set("", "state_dir = 'image/state'");
    // The harness reads the host key from `state`.
    std::os::unix::fs::symlink("image/state", gateway.dir.path("state")).unwrap();
    let gateway = gateway.start();
    assert_eq!(
        gateway.client.run("find /context -type f").ok(),
        "/context/Dockerfile"
    );
}

#[test(docker)]
fn failed_build_is_explained_without_its_control_characters_and_can_be_mended() {
    let setup = built("COPY script /\nRUN sh /script");
    setup
        .dir
        .write("image/script", r"printf '\033]0;title\007broken\n'; exit 3");
    let gateway = setup.start();
    assert_holds(&gateway.client.run("true").arq_failure(), "sh /script");
    let shown = gateway.client.tty().run("true").exits(125).stderr;
    assert_holds(&shown, "broken");
    assert!(!shown.contains(['\x1b', '\x07']), "{shown:?}");
    assert!(gateway.instance().is_empty());

    gateway.setup.dir.write("image/script", "true");
    gateway.client.run("true").ok();
}

#[test(docker)]
fn the_shipped_image_is_never_pulled() {
    let gateway = setup(&["image = 'arq/agents:never-built'"]).start();
    let line = gateway.client.run("true").arq_failure();
    assert_holds(&line, "sandbox/agents/build.sh");
}

#[test(docker)]
fn missing_image_is_pulled_once_and_one_that_cannot_be_is_explained() {
    let setup = setup(&[]);
    let registry = Registry::start(setup.instance());
    let (present, absent) = (registry.image("present"), registry.image("absent"));
    let gateway = setup
        .set("profiles.dev", &format!("image = '{present}'"))
        .set("profiles.absent", &format!("image = '{absent}'"))
        .start();
    let ssh = &gateway.client;
    assert_holds(&ssh.login("absent").run("true").arq_failure(), &absent);
    assert!(gateway.instance().is_empty());

    let outputs = at_once(3, |i| {
        ssh.login(&format!("dev.{i}"))
            .tty()
            .run("echo ran")
            .exits(0)
    });
    assert!(
        outputs.iter().all(|output| output.text() == "ran"),
        "{outputs:?}"
    );
    assert!(
        outputs
            .iter()
            .any(|output| output.stderr.contains(&present)),
        "{outputs:?}"
    );
    assert_eq!(registry.pulls(), 1);
}
