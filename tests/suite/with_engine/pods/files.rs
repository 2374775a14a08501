//! Who owns a Pod's files, and what they outlast.

use arq_tests::{Gateway, Key, Setup, assert_holds, busybox_image, eventually, kubectl, namespace};
use serde_json::json;

use super::setup;

/// Ends a Pod that is in use, and finds its files in the next.
#[track_caller]
fn assert_comes_back(end: impl FnOnce(&Gateway)) {
    let gateway = setup(&[], &[]).start();
    let ssh = &gateway.client;
    let work = "echo work >kept; echo home >~/kept; touch /tmp/this-start; echo held; cat";
    let mut session = ssh.exec(work).spawn();
    session.expect("held");
    let inspect = || ssh.control("inspect dev --json").json();
    let id = inspect()["id"].take();

    end(&gateway);
    assert_ne!(session.wait().code, Some(0));
    eventually("it is stopped", || inspect()["state"] == "stopped");
    let files = ssh.run("cat kept ~/kept && test ! -e /tmp/this-start");
    assert_eq!(files.ok(), "work\nhome");
    assert_eq!(inspect()["id"], id);
}

#[test(kubernetes)]
fn evicted_pod_comes_back_with_its_files() {
    assert_comes_back(|gateway| {
        let pod = gateway.instance().container("dev");
        let path = format!("/api/v1/namespaces/{}/pods/{pod}/eviction", namespace());
        let eviction =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
        let evict = kubectl(["create", "--raw", &path, "--filename=-"]);
        evict.feed(eviction.to_string()).ok();
    });
}

#[test(kubernetes)]
fn deleted_pod_comes_back_with_its_files() {
    assert_comes_back(|gateway| gateway.instance().remove_container("dev"));
}

/// Asserts that the user has a passwd entry and owns its three folders. Returns `UID:GID NAME`.
#[track_caller]
fn checked_user(setup: Setup) -> String {
    let gateway = setup.start();
    let ssh = &gateway.client;
    let user = ssh.run("echo $(id -u):$(id -g) $(id -un)").ok();
    let (ids, _) = user.split_once(' ').unwrap();
    let script = "set -e; touch ~/a /workspace/a /tmp/a; stat -c %u:%g ~ /workspace /tmp";
    assert_eq!(ssh.run(script).ok(), [ids; 3].join("\n"));
    let entry = ssh.run("awk -F: -v uid=$(id -u) '$3 == uid { print $6 }' /etc/passwd");
    assert_eq!(entry.ok(), ssh.run("echo $HOME").ok());
    ssh.run("grep -q ^root: /etc/passwd").ok();
    user
}

#[test(kubernetes)]
fn user_that_the_image_lacks_gets_a_passwd_entry_and_its_folders() {
    for setup in [setup(&[], &[]), Setup::of_pods(busybox_image())] {
        let user = checked_user(setup.set("profiles.dev", "run_as = '4321:4322'"));
        let name = user.strip_prefix("4321:4322 ").expect(&user);
        assert!(name.starts_with(char::is_alphabetic), "{user}");
    }
}

#[test(kubernetes)]
fn user_may_be_given_by_name() {
    let user = checked_user(setup(&[], &["run_as = 'www-data'"]));
    assert_eq!(user, "33:33 www-data");
}

#[test(kubernetes)]
fn image_with_only_busybox_works() {
    assert_eq!(
        checked_user(Setup::of_pods(busybox_image())),
        "1000:1000 dev"
    );
}

#[test(kubernetes)]
fn new_home_has_the_images_dotfiles_and_an_old_one_keeps_its_own() {
    let gateway = setup(&[], &[]).start();
    let ssh = &gateway.client;
    ssh.run("cmp ~/.bashrc /etc/skel/.bashrc && cmp ~/.profile /etc/skel/.profile")
        .ok();
    ssh.run("echo '# mine' >~/.bashrc; rm ~/.profile").ok();
    ssh.control("stop --force dev").ok();
    assert_eq!(
        ssh.run("cat ~/.bashrc && test ! -e ~/.profile").ok(),
        "# mine"
    );
}

/// A cluster that applies `fsGroup` at each start would open them to the group, which ssh refuses.
#[test(kubernetes)]
fn private_files_keep_their_modes_across_a_stop() {
    let gateway = setup(&[], &[]).start();
    let ssh = &gateway.client;
    ssh.run("umask 77; mkdir ~/.ssh; touch ~/.ssh/key secret")
        .ok();
    let modes = || ssh.run("stat -c %a ~/.ssh ~/.ssh/key secret").ok();
    assert_eq!(modes(), "700\n600\n600");
    ssh.control("stop --force dev").ok();
    assert_eq!(modes(), "700\n600\n600");
}

/// A failed fork quotes a path that its user chose. Were that taken for the image's identity, the
/// next user's Pod would get its group as `fsGroup`, and the kubelet would open their files to it.
#[test(kubernetes)]
fn fork_of_a_hostile_volume_leaves_the_modes_of_anothers_files() {
    let key = Key::ed25519();
    let gateway = setup(&[], &[]).user("bob", &key.public()).start();
    let bob = gateway.client.key(&key);
    bob.run("umask 77; touch ~/key secret").ok();
    bob.control("stop --force dev").ok();

    let hostile = &gateway.client;
    let folder = "the user is 4242:4242:";
    hostile
        .run(&format!("mkdir '{folder}'; umask 777; touch '{folder}/x'"))
        .ok();
    let refusal = hostile.control("fork dev dev.copy").arq_failure();

    let files = bob.run("stat -c '%a %u:%g' ~/key secret").ok();
    assert_eq!(files, "600 1000:1000\n600 1000:1000");
    assert_holds(&refusal, &format!("{folder}/x\": Permission denied"));
}
