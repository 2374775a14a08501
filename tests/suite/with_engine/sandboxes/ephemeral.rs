//! Sandboxes that last for one connection, and the spares that stand ready for them.

use std::collections::BTreeSet;

use arq_tests::{Gateway, Setup, Signal, at_once, eventually, on_kubernetes};

use super::{hold, ls, setup, text};

fn ephemeral() -> Setup {
    setup(&["lifetime = 'ephemeral'"])
}

fn wait_until_empty(gateway: &Gateway) {
    eventually("nothing is left", || gateway.instance().is_empty());
}

/// Waits until exactly `count` sandboxes exist, all running and none of them in `used`.
fn wait_for_spares(gateway: &Gateway, count: usize, used: &BTreeSet<String>) -> Vec<String> {
    let mut spares = vec![];
    eventually("the spares are ready", || {
        spares = gateway.instance().containers(&["arq.role=sandbox"]);
        let is_ready = |id: &String| !used.contains(id) && gateway.instance().runs(id);
        spares.len() == count && spares.iter().all(is_ready)
    });
    spares
}

#[test(any_engine)]
fn each_connection_has_its_own_sandbox_which_its_channels_share() {
    let gateway = ephemeral().start();
    let connection = gateway.client.share();
    assert!(gateway.instance().is_empty(), "made before any channel");
    at_once(3, |i| connection.client.run(&format!("touch {i}")).ok());
    assert_eq!(connection.client.run("ls -m").ok(), "0, 1, 2");

    let [row] = &ls(&gateway.client)[..] else {
        panic!("not one sandbox")
    };
    assert_eq!(row["ephemeral"], true);
    assert_eq!(row["name"], format!("dev.{}", text(&row["id"])));
    assert_eq!(gateway.client.run("ls").ok(), "");
    connection.master.signal(Signal::KILL);
    wait_until_empty(&gateway);
}

#[test(any_engine)]
fn client_that_leaves_during_creation_leaves_nothing() {
    let gateway = ephemeral().start();
    let session = gateway.client.exec("cat").spawn();
    eventually("creation begins", || {
        // On Docker the volumes come first. An ephemeral Pod has none.
        let first = match on_kubernetes() {
            true => gateway.instance().containers(&[]),
            false => gateway.instance().volumes(&[]),
        };
        !first.is_empty()
    });
    drop(session);
    wait_until_empty(&gateway);
}

#[test(any_engine)]
fn next_start_sweeps_what_a_killed_gateway_left() {
    let gateway = ephemeral().start();
    let _session = hold(&gateway.client);
    assert!(!gateway.instance().is_empty());
    wait_until_empty(&gateway.restart());
}

#[test(any_engine)]
fn ephemeral_profile_takes_no_name_and_no_new() {
    let gateway = ephemeral().start();
    gateway.client.login("dev.mine").run("true").arq_failure();
    gateway.client.control("new dev").arq_failure();
    assert!(gateway.instance().is_empty());
}

#[test(any_engine)]
fn spares_are_used_once_replaced_and_removed_at_shutdown() {
    // A busy engine can take longer than the default to remove a sandbox.
    let setup = ephemeral().set("limits", "shutdown_timeout = '50s'");
    let mut gateway = setup.set("profiles.dev", "spares = 1").start();
    let mut used = BTreeSet::new();
    for _ in 0..3 {
        let spare = wait_for_spares(&gateway, 1, &used).remove(0);
        assert!(
            gateway
                .instance()
                .containers(&["arq.owner=alice"])
                .is_empty()
        );
        assert!(ls(&gateway.client).is_empty());
        let script = "find /workspace ~ /tmp -name trace; touch {/workspace,~,/tmp}/trace; \
                      echo held; cat";
        let mut session = gateway.client.exec(script).spawn();
        session.expect("held");
        gateway
            .instance()
            .exec(&spare, &["test", "-e", "/tmp/trace"])
            .run()
            .ok();
        assert_eq!(ls(&gateway.client)[0]["owner"], "alice");
        drop(session.take_stdin());
        assert_eq!(session.wait().ok(), "held");
        used.insert(spare);
    }
    wait_for_spares(&gateway, 1, &used);
    gateway.terminate().exits(0);
    assert!(gateway.instance().is_empty());
}

#[test(any_engine)]
fn spare_that_was_in_use_at_a_crash_is_not_a_spare_again() {
    let gateway = ephemeral().set("profiles.dev", "spares = 1").start();
    let used = wait_for_spares(&gateway, 1, &BTreeSet::new());
    let _session = hold(&gateway.client);
    let gateway = gateway.restart();
    eventually("it is swept", || {
        !gateway.instance().containers(&[]).contains(&used[0])
    });
}

#[test(any_engine)]
fn ephemeral_sandboxes_count_towards_max_sandboxes() {
    let gateway = ephemeral().set("users.alice", "max_sandboxes = 1").start();
    let session = hold(&gateway.client);
    gateway.client.run("true").arq_failure();
    drop(session);
    eventually("there is room", || {
        gateway.client.run("true").code == Some(0)
    });
}
