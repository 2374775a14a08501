//! What one user, or one sandbox, does to the engine is held to a share.

use std::time::{Duration, Instant};

use arq_tests::{Cmd, EngineProxy, Key, assert_holds, at_once, busybox_image, docker, eventually};

use super::setup;

#[test(docker)]
fn many_inspects_at_once_start_one_helper_and_hold_up_no_other_user() {
    let mut engine = EngineProxy::default();
    engine.up();
    let bob = Key::ed25519();
    let setup = setup(&[]).user("bob", &bob.public());
    let gateway = setup.set("engine", &engine.setting()).start();
    let ssh = &gateway.client;
    ssh.run("true").ok();

    // The first helper is made and never started, so all the others find it at work.
    let delay = engine.delay(&["POST", "/containers/", "/start"], 0);
    let asking = at_once(10, |_| ssh.login("arq").exec("inspect dev").spawn());
    let _call = delay.wait();
    ssh.key(&bob).run("true").ok();
    let inspected = ssh.key(&bob).control("inspect dev --json").json();
    assert!(inspected["disk"]["workspace"].is_u64(), "{inspected}");
    let helpers = ["arq.role=helper", "arq.owner=alice"];
    assert_eq!(gateway.instance().containers(&helpers).len(), 1);
    drop(asking);
}

/// Lists what a volume holds, from a container of the test's own.
fn list_volume(volume: &str) -> Cmd {
    let mount = format!("--mount=source={volume},target=/volume,volume-nocopy");
    docker(["run", "--rm", "--network=none", "--user=0", &mount]).args([
        "--entrypoint=ls",
        busybox_image(),
        "-A",
        "/volume",
    ])
}

/// The engine answers no listing of volumes while it deletes one's files.
#[test(docker)]
fn volumes_are_empty_by_the_time_that_the_engine_is_asked_to_remove_them() {
    let mut engine = EngineProxy::default();
    engine.up();
    let setup = setup(&["home = 'shared'"]);
    let gateway = setup.set("engine", &engine.setting()).start();
    let ssh = &gateway.client;
    let fill = "for top in . ~; do mkdir -p $top/a/b && touch $top/.file $top/a/b/file && chmod 0 $top/a; done";
    ssh.run(fill).ok();

    for (command, role) in [
        ("rm --force dev", "workspace"),
        ("rm --home dev", "shared-home"),
    ] {
        let volume = &gateway.instance().volumes(&[&format!("arq.role={role}")])[0];
        assert!(list_volume(volume).run().ok().contains(".file"));
        let delay = engine.delay(&["DELETE", &format!("/volumes/{volume}")], 0);
        let mut removing = ssh.login("arq").exec(command).spawn();
        let call = delay.wait();
        assert_eq!(list_volume(volume).run().ok(), "", "{command}");
        call.resume();
        removing.wait().ok();
    }
    assert!(gateway.instance().is_empty());
}

#[test(docker)]
fn volume_that_an_operators_container_has_is_not_emptied() {
    let gateway = setup(&["home = 'shared'"]).start();
    let (ssh, instance) = (&gateway.client, gateway.instance());
    ssh.run("touch kept ~/kept").ok();
    let volumes = ["workspace", "shared-home"]
        .map(|role| instance.volumes(&[&format!("arq.role={role}")]).remove(0));
    let label = format!("--label=arq.instance={}", instance.name);
    docker(["create", "--network=none", &label])
        .args(volumes.iter().map(|it| format!("--volume={it}:/{it}")))
        .args([busybox_image(), "true"])
        .run()
        .ok();

    for command in ["rm --force dev", "rm --home dev"] {
        assert_holds(&ssh.control(command).arq_failure(), "in use");
    }
    for volume in &volumes {
        assert_holds(&list_volume(volume).run().ok(), "kept");
    }
}

#[test(docker)]
fn every_helper_has_the_profiles_runtime() {
    let runtime = "io.containerd.runc.v2";
    let mut engine = EngineProxy::default();
    engine.up();
    let setup = setup(&["home = 'shared'"]);
    let gateway = setup.set("engine", &engine.setting()).start();
    // One sandbox has a container from before the profile named a runtime, and one has none.
    gateway.client.control("new dev.old").ok();
    gateway.client.control("new dev.broken").ok();
    let broken = gateway.instance().container("dev.broken");
    docker(["rm", "--force", "--volumes", &broken]).run().ok();
    let setting = format!("runtime = '{runtime}'");
    let gateway = gateway.kill().set("profiles.dev", &setting).start();
    for (command, call) in [
        ("new dev", ["GET", "/archive"]),
        ("new dev.a", ["PUT", "/archive"]),
        ("fork dev dev.b", ["PUT", "/archive"]),
        ("inspect dev", ["POST", "/attach"]),
        ("inspect dev.old", ["POST", "/attach"]),
        ("rm --force dev", ["PUT", "/archive"]),
        ("rm --force dev.a", ["PUT", "/archive"]),
        ("rm --force dev.b", ["PUT", "/archive"]),
        ("rm --force dev.old", ["PUT", "/archive"]),
        ("rm --force dev.broken", ["PUT", "/archive"]),
        ("rm --home dev", ["PUT", "/archive"]),
    ] {
        let delay = engine.delay(&call, 0);
        let mut asking = gateway.client.login("arq").exec(command).spawn();
        let call = delay.wait();
        let helpers = gateway.instance().containers(&["arq.role=helper"]);
        let inspect = docker(["inspect", "--format={{.HostConfig.Runtime}}"]);
        let runtimes = inspect.args(helpers).run().ok();
        assert!(
            runtimes.lines().all(|it| it == runtime),
            "{command}: {runtimes}"
        );
        call.resume();
        asking.wait().ok();
    }
}

#[test(docker)]
fn helper_that_is_slow_to_remove_after_a_restart_holds_up_no_login() {
    let mut engine = EngineProxy::default();
    engine.up();
    let setup = setup(&[]).set("limits", "engine_timeout = '10m'");
    let gateway = setup.set("engine", &engine.setting()).start();
    gateway.client.run("true").ok();
    let delay = engine.delay(&["POST", "/attach"], 0);
    let _asking = gateway.client.login("arq").exec("inspect dev").spawn();
    let _call = delay.wait();
    let setup = gateway.kill();

    let delay = engine.delay(&["DELETE", "/containers/"], 0);
    let gateway = setup.start();
    let call = delay.wait();
    gateway.client.run("true").ok();
    let helpers = || gateway.instance().containers(&["arq.role=helper"]);
    assert_eq!(helpers().len(), 1);
    call.resume();
    eventually("the helper is gone", || helpers().is_empty());
}

#[test(docker)]
fn frozen_guest_holds_up_no_command_about_another_sandbox_nor_its_own_removal() {
    let setup = setup(&["detachable = true"]).set("limits", "guest_timeout = '10m'");
    let gateway = setup.start();
    let ssh = &gateway.client;
    ssh.control("start dev.fine").ok();
    ssh.control("start dev.frozen").ok();
    let frozen = gateway.instance().container("dev.frozen");
    docker(["kill", "--signal=STOP", &frozen]).run().ok();

    // A question to the frozen guest takes five seconds, and a busy machine is seldom slow thrice.
    let took = |_| {
        let began = Instant::now();
        ssh.control("peek dev.fine").ok();
        began.elapsed()
    };
    assert!((0..3).map(took).any(|took| took < Duration::from_secs(4)));
    ssh.control("rm --force dev.frozen").ok();
}
