//! What a connection does with a sandbox in each state, and what outlasts what.

use arq_tests::{
    Client, Instance, Key, Outage, assert_holds, at_once, busybox_image, docker, eventually,
    on_kubernetes,
};

use super::{hold, is_running, listed, ls, names, setup, when_unused};

#[track_caller]
fn write_files(ssh: &Client) {
    ssh.run("echo work >/workspace/kept; echo home >~/kept; touch /tmp/this-start")
        .ok();
}

/// Asserts that the files of [`write_files`] are there, in a sandbox that has started anew.
#[track_caller]
fn assert_restarted_with_files(ssh: &Client) {
    let files = ssh.run("cat /workspace/kept ~/kept && test ! -e /tmp/this-start");
    assert_eq!(files.ok(), "work\nhome");
}

#[track_caller]
fn assert_volumes_of(sandboxes: usize, instance: &Instance) {
    let volumes = instance.volumes(&[]);
    assert_eq!(
        volumes.len(),
        sandboxes * instance.volume_roles().len(),
        "{volumes:?}"
    );
}

#[test(any_engine)]
fn first_login_makes_a_labelled_sandbox_and_later_ones_attach() {
    let gateway = setup(&[]).start();
    let ssh = &gateway.client;
    assert!(ls(ssh).is_empty() && gateway.instance().is_empty());
    let first = ssh.login("dev.a").run("touch /tmp/mark").exits(0);
    assert_eq!((first.text().as_str(), first.stderr.as_str()), ("", ""));
    ssh.login("DEV.A").run("test -e /tmp/mark").ok();
    ssh.login("dev.b").run("test -e /tmp/mark").exits(1);
    assert_eq!(names(ssh), ["dev.a", "dev.b"]);

    let labels = gateway.instance().labels("dev.a");
    assert_eq!(labels["arq.owner"], "alice");
    assert_eq!(labels["arq.id"], listed(ssh, "dev.a")["id"]);
    for role in gateway.instance().volume_roles() {
        let volumes = gateway.instance().volumes(&[
            "arq.name=dev.a",
            "arq.owner=alice",
            &format!("arq.role={role}"),
        ]);
        assert_eq!(volumes.len(), 1, "{role}");
    }
    assert_eq!(gateway.instance().containers(&[]).len(), 2);
}

#[test(any_engine)]
fn malformed_names_make_nothing() {
    let gateway = setup(&[]).start();
    for name in [
        "dev.",
        "dev.-a",
        "dev.a.b",
        "dev.a_b",
        "dev.../a",
        "other.a",
        &format!("dev.{}", "a".repeat(32)),
    ] {
        gateway.client.login(name).run("true").arq_failure();
        gateway.client.control(&format!("new {name}")).arq_failure();
    }
    assert!(gateway.instance().is_empty());
}

#[test(any_engine)]
fn twenty_first_connections_make_one_sandbox() {
    let gateway = setup(&[]).start();
    at_once(20, |i| {
        gateway.client.run(&format!("touch /tmp/{i}.mark")).ok()
    });
    assert_eq!(gateway.client.run("ls /tmp/*.mark | wc -l").ok(), "20");
    assert_eq!(gateway.instance().containers(&[]).len(), 1);
    assert_volumes_of(1, gateway.instance());
}

#[test(any_engine)]
fn stopped_sandbox_starts_with_its_files() {
    let gateway = setup(&[]).start();
    let ssh = &gateway.client;
    write_files(ssh);
    when_unused(ssh, "stop", "dev");
    assert!(!is_running(&gateway, "dev"));
    assert_eq!(listed(ssh, "dev")["state"], "stopped");
    assert_restarted_with_files(ssh);
    assert_eq!(listed(ssh, "dev")["state"], "running");
}

#[test(any_engine)]
fn processes_outlast_the_gateway_however_it_ends() {
    let gateway = setup(&[]).start();
    let sleep = gateway.client.marked_sleep();
    gateway
        .client
        .run(&format!("nohup {sleep} >/dev/null 2>&1 &"))
        .ok();
    let mut gateway = gateway.restart();
    assert!(gateway.client.is_running(&sleep));
    gateway.terminate().exits(0);
    let gateway = gateway.restart();
    assert!(gateway.client.is_running(&sleep));
    assert_eq!(listed(&gateway.client, "dev")["pending"], false);
}

#[test(any_engine)]
fn files_outlast_an_engine_outage_that_kills_the_container() {
    let mut outage = Outage::prepare();
    // A socket would outlast the engine.
    let setup = setup(&[]).set("engine", "link = 'exec'");
    let gateway = setup.set("engine", &outage.setting()).start();
    let ssh = &gateway.client;
    write_files(ssh);
    let mut session = hold(ssh);
    outage.begin();
    session.wait().exits(125);
    gateway.instance().kill("dev");
    assert_holds(&ssh.run("true").arq_failure(), &outage.address());
    ssh.control("ls").arq_failure();
    outage.end();
    assert_restarted_with_files(ssh);
}

#[test(any_engine)]
fn removed_container_is_made_again_around_its_files() {
    let gateway = setup(&[]).start();
    let ssh = &gateway.client;
    write_files(ssh);
    let id = listed(ssh, "dev")["id"].take();
    gateway.instance().remove_container("dev");
    // To have no Pod is how a sandbox is stopped.
    let state = if on_kubernetes() { "stopped" } else { "failed" };
    eventually(&format!("it is listed as {state}"), || {
        listed(ssh, "dev")["state"] == state
    });
    assert_restarted_with_files(ssh);
    assert_eq!(listed(ssh, "dev")["id"], id);
}

#[test(any_engine)]
fn lost_records_lose_no_files() {
    let mut gateway = setup(&[]).start();
    write_files(&gateway.client);
    gateway.terminate().exits(0);
    gateway.instance().remove_container("dev");
    std::fs::remove_dir_all(gateway.setup.dir.path("state")).unwrap();
    assert_restarted_with_files(&gateway.restart().client);
}

#[test(docker)]
fn paused_container_is_refused_and_left_as_it_is() {
    let gateway = setup(&[]).start();
    gateway.client.run("touch /tmp/mark").ok();
    let container = gateway.instance().container("dev");
    docker(["pause", &container]).run().ok();
    assert_holds(&gateway.client.run("true").arq_failure(), "docker unpause");
    docker(["unpause", &container]).run().ok();
    gateway.client.run("test -e /tmp/mark").ok();
}

#[test(any_engine)]
fn changed_profile_or_image_is_pending_until_the_next_start() {
    let mut gateway = setup(&[]).start();
    let changes = [
        ("read_only = false".to_owned(), "touch /var/tmp/a"),
        (
            format!("image = '{}'", busybox_image()),
            "test -e /bin/busybox",
        ),
    ];
    for (change, is_applied) in changes {
        write_files(&gateway.client);
        gateway = gateway.reconfigure(|setup| setup.set("profiles.dev", &change));
        let ssh = &gateway.client;
        assert_eq!(listed(ssh, "dev")["pending"], true, "{change}");
        assert_holds(&ssh.control("ls").ok(), "pending");
        ssh.run(is_applied).exits(1);

        when_unused(ssh, "stop", "dev");
        assert_restarted_with_files(ssh);
        ssh.run(is_applied).ok();
        assert_eq!(listed(ssh, "dev")["pending"], false, "{change}");
    }
    assert_eq!(gateway.instance().containers(&[]).len(), 1);
}

#[test(any_engine)]
fn max_sandboxes_holds_under_concurrency_and_for_each_user() {
    let bob = Key::ed25519();
    let gateway = setup(&[])
        .set("users.alice", "max_sandboxes = 2")
        .user("bob", &bob.public())
        .start();
    let ssh = &gateway.client;
    let outputs = at_once(8, |i| match i % 2 {
        0 => ssh.login(&format!("dev.{i}")).run("true"),
        _ => ssh.control(&format!("new dev.{i}")),
    });
    let refused: Vec<_> = outputs
        .into_iter()
        .filter(|output| output.code != Some(0))
        .collect();
    assert_eq!(refused.len(), 6, "{refused:?}");
    for output in refused {
        assert_holds(&output.arq_failure(), "rm");
    }
    assert_eq!(gateway.instance().containers(&[]).len(), 2);
    assert_volumes_of(2, gateway.instance());

    let made = names(ssh);
    ssh.control(&format!("fork {} dev.copy", made[0]))
        .arq_failure();
    ssh.key(&bob).run("true").ok();
    when_unused(ssh, "rm", &made[0]);
    ssh.login("dev.more").run("true").ok();
}

#[test(any_engine)]
fn two_gateways_on_one_engine_leave_each_other_alone() {
    let ours = setup(&[]).start();
    let theirs = setup(&[])
        .set("profiles.tmp", &format!("image = '{}'", busybox_image()))
        .set("profiles.tmp", "lifetime = 'ephemeral'")
        .start();
    theirs.client.run("touch theirs").ok();
    let mut ephemeral = hold(&theirs.client.login("tmp"));

    let ours = ours.restart();
    assert!(ls(&ours.client).is_empty());
    let id = super::text(&listed(&theirs.client, "dev")["id"]);
    ours.client
        .control(&format!("rm --force {id}"))
        .arq_failure();
    assert_eq!(ours.client.run("ls").ok(), "");
    when_unused(&ours.client, "rm", "dev");

    assert_eq!(theirs.client.run("ls").ok(), "theirs");
    ephemeral.send("alive\n");
    ephemeral.expect("alive");
}

#[test(any_engine)]
fn second_gateway_on_one_state_dir_is_refused() {
    let gateway = setup(&[]).start();
    let second = gateway.setup.command("serve").run().exits(1);
    assert_holds(&second.stderr, "state");
}
