//! What one user, or one sandbox, does to the engine is held to a share.

use std::time::{Duration, Instant};

use arq_tests::{EngineProxy, Key, at_once, docker};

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
