//! What a repository's `devcontainer.json` gets, and what it does not.

use arq_tests::{Web, assert_holds, test_image};

use super::Rig;
use crate::terminals::reports::expect_inbox;

fn commit_file(rig: &Rig, json: &str) {
    let file = rig.forge.dir.write("devcontainer.json", json);
    rig.forge.commit(
        "team/app",
        "main",
        &format!("mkdir -p .devcontainer; cp {file} .devcontainer"),
    );
}

#[test(docker)]
fn its_image_variables_commands_and_ports_are_used_and_its_hosts_only_offered() {
    let (site, mut image) = (Web::start(), String::new());
    let host = format!("packages.test:{}", site.port());
    let rig = Rig::start_with("git", |setup| {
        image = setup.image_from(test_image(), "RUN touch /home/dev/own-image");
        let egress = "profiles.dev.egress";
        (setup.set("", "preview_listen = '127.0.0.1:0'"))
            .set("profiles.dev", &format!("images = ['{image}']"))
            .set("profiles.dev", "setup = 'echo profile >~/order'")
            .set("profiles.dev", "env = { FIXED = 'profile' }")
            .set(egress, "approvals = true")
            .set(egress, "keep_setup_hosts = true")
            .set(egress, &format!("setup_allow = ['{host}']"))
            .set(
                egress,
                &format!("hosts = {{ 'packages.test' = '{}' }}", site.address.ip()),
            )
    });
    let file = r#"{ // As an editor writes it.
        "image": "IMAGE",
        "containerEnv": { "FIXED": "repo", "DATA": "${containerWorkspaceFolder}/data", },
        "remoteEnv": { "PATH": "${containerEnv:PATH}:/more" },
        "postCreateCommand": "curl -fsS http://HOST/ >/dev/null && echo $DATA >>~/order",
        "forwardPorts": [8000], "privileged": true, "initializeCommand": "touch /tmp/outside",
    }"#;
    commit_file(&rig, &file.replace("IMAGE", &image).replace("HOST", &host));
    let notes = rig.create("dev.a", "team/app").exits(0).stderr;
    assert_holds(&notes, "containerEnv.FIXED, initializeCommand, privileged");
    assert_holds(&notes, "port 8000 is at http://");

    assert!(!notes.contains("not used"), "{notes}");

    let gateway = rig.gateway.restart();
    let ssh = gateway.client.login("dev.a");
    let seen = ssh
        .run("test -e ~/own-image && cat ~/order && echo $FIXED $DATA ${PATH##*:}")
        .ok();
    assert_eq!(
        seen,
        "profile\n/workspace/data\nprofile /workspace/data /more"
    );
    let inbox = expect_inbox(&ssh, &["dev.a host"]);
    let fetch = format!("curl -fsS http://{host}/");
    ssh.run(&fetch).exits(22);
    ssh.control(
        inbox[0]["command"]
            .as_str()
            .unwrap()
            .splitn(3, ' ')
            .last()
            .unwrap(),
    )
    .ok();
    ssh.run(&fetch).ok();
    expect_inbox(&ssh, &[]);
}

#[test(docker)]
fn an_image_that_is_unfit_or_not_allowed_or_a_broken_file_is_named_and_the_clone_is_made() {
    let mut lacks_git = String::new();
    let rig = Rig::start_with("git", |setup| {
        lacks_git = setup.image_from(test_image(), "USER root\nRUN rm /usr/bin/git\nUSER dev");
        setup.set("profiles.dev", &format!("images = ['{lacks_git}']"))
    });
    commit_file(&rig, &format!(r#"{{ "image": "{lacks_git}" }}"#));
    assert_holds(
        &rig.create("dev.c", "team/app").exits(0).stderr,
        "has no git",
    );
    rig.gateway.client.login("dev.c").run("git fetch").ok();
    commit_file(
        &rig,
        r#"{ "image": "arq-tests-unlisted:none", "onCreateCommand": ["touch", "a b"] }"#,
    );
    assert_holds(
        &rig.create("dev.a", "team/app").exits(0).stderr,
        "is not among the `images`",
    );
    rig.gateway.client.login("dev.a").run("test -e 'a b'").ok();
    commit_file(&rig, "{\n\"image\": }");
    assert_holds(&rig.create("dev.b", "team/app").exits(0).stderr, "line 2");
}
