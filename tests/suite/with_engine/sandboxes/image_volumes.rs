//! Files beneath an image's `VOLUME` are kept like the rest of the workspace and home.

use arq_tests::{Gateway, Scratch, Setup, busybox_image, docker};

use super::{on_engine, setup, text};

/// Gives the profile an image of busybox and these steps.
fn set_image(setup: &Setup, steps: &str) {
    let (base, instance) = (busybox_image(), &setup.instance().name);
    let dockerfile = format!("FROM {base}\nLABEL arq.instance={instance}\nUSER root\n{steps}\n");
    setup.dir.write("image/Dockerfile", dockerfile);
}

fn start(steps: &str, setting: &str) -> Gateway {
    let setup = setup(&[])
        .without("profiles.dev")
        .set("profiles.dev", "dockerfile = 'image/Dockerfile'")
        .set("profiles.dev", setting);
    set_image(&setup, steps);
    setup.start()
}

/// Stops `dev`, whose next login then makes a container of another image.
fn change_image(gateway: &Gateway, steps: &str) {
    gateway.client.control("stop --force dev").ok();
    set_image(&gateway.setup, steps);
}

/// Replaces a sandbox's container with a running one that has an anonymous volume at each `VOLUME`,
/// as version 1 made them, and runs `script` in it. Returns the names of those volumes.
fn make_anonymous(gateway: &Gateway, sandbox: &str, script: &str) -> Vec<String> {
    let made = on_engine(gateway, sandbox);
    let name = text(&made["Name"]).replace('/', "");
    gateway
        .client
        .control(&format!("stop --force {sandbox}"))
        .ok();
    docker(["rm", "--volumes", &name]).run().ok();
    let mut run = docker(["run", "--detach", "--network=none", "--name", &name]);
    for (key, value) in made["Config"]["Labels"].as_object().unwrap() {
        let value = if key == "arq.shape" {
            "0".repeat(16)
        } else {
            text(value)
        };
        run = run.arg(format!("--label={key}={value}"));
    }
    for mount in made["HostConfig"]["Mounts"].as_array().unwrap() {
        let is_named_volume = mount["Type"] == "volume" && mount["Source"].is_string();
        if is_named_volume && mount["VolumeOptions"]["Labels"]["arq.role"] != "nested" {
            let (source, target) = (text(&mount["Source"]), text(&mount["Target"]));
            run = run.arg(format!(
                "--mount=source={source},target={target},volume-nocopy"
            ));
        }
    }
    run.args([&text(&made["Image"]), "/.arq/guest", "init"])
        .run()
        .ok();
    docker(["exec", &name, "sh", "-c", script]).run().ok();
    let mounts = on_engine(gateway, sandbox)["Mounts"].take();
    let names = mounts
        .as_array()
        .unwrap()
        .iter()
        .map(|it| text(&it["Name"]));
    names.filter(|name| !name.starts_with("arq-")).collect()
}

#[test(docker)]
fn files_outlast_an_image_that_gains_and_drops_volumes_and_are_forked() {
    let gateway = start("", "home = 'shared'");
    let ssh = &gateway.client;
    ssh.run("mkdir -m 700 a && mkdir a/b && echo 1 >a/f && echo 2 >a/b/f")
        .ok();
    change_image(
        &gateway,
        "RUN mkdir -p /home/dev/x/y && echo 3 >/home/dev/x/y/seed\n\
         VOLUME /workspace/ /home/dev /workspace/a/ /tmp/../workspace/a/b /home/dev/x/y",
    );
    let write =
        "echo 4 >>a/b/f && echo 5 >~/x/y/f && touch ~/x/f && head -c 3000000 /dev/urandom >a/b/big";
    ssh.run(write).ok();
    let disk = ssh.control("inspect dev --json").json()["disk"].take();
    assert!(disk["workspace"].as_u64().unwrap() >= 3_000_000, "{disk}");
    assert!(disk["home"].as_u64().unwrap() < 3_000_000, "{disk}");

    change_image(&gateway, "");
    ssh.control("fork dev dev.b").ok();
    for sandbox in ["dev", "dev.b"] {
        let read = "echo $(cat a/f a/b/f ~/x/y/seed ~/x/y/f; stat -c %a a)";
        assert_eq!(ssh.login(sandbox).run(read).ok(), "1 2 4 3 5 700");
        ssh.control(&format!("rm --force {sandbox}")).ok();
    }
    assert_eq!(gateway.instance().volumes(&[]).len(), 2);
    ssh.control("rm --home dev").ok();
    assert!(gateway.instance().is_empty());
}

#[test(docker)]
fn anonymous_volumes_are_forked_and_migrated_even_after_a_crash() {
    let gateway = start("VOLUME /workspace/a /home/dev/b", "memory = '1g'");
    let (ssh, instance) = (&gateway.client, gateway.instance());
    // What a copy that was cut short leaves: a nested volume with other files, and its marker.
    ssh.run("touch a/stale ~/b/stale").ok();
    let nested = &instance.volumes(&["arq.base=workspace"])[0];
    let labels = docker(["volume", "inspect", nested]).run().json()[0]["Labels"].take();
    let labels = labels.as_object().unwrap().iter();
    docker(["volume", "create", &format!("{nested}-filling")])
        .args(labels.map(|(key, value)| format!("--label={key}={}", text(value))))
        .arg("--label=arq.role=filling")
        .run()
        .ok();
    let anonymous = make_anonymous(
        &gateway,
        "dev",
        "echo kept | tee /workspace/a/f /home/dev/b/f",
    );
    assert_eq!(anonymous.len(), 2);

    ssh.control("fork dev dev.b").ok();
    ssh.control("stop --force dev").ok();
    for sandbox in ["dev", "dev.b"] {
        let read = "echo $(cat a/f ~/b/f; ls a; ls ~/b) && touch a/new ~/b/new";
        assert_eq!(ssh.login(sandbox).run(read).ok(), "kept kept f f");
    }
    assert!(instance.volumes(&["arq.role=filling"]).is_empty());
    for name in &anonymous {
        docker(["volume", "inspect", name]).run().exits(1);
    }
    ssh.control("rm --force dev").ok();
    ssh.control("rm --force dev.b").ok();
    assert!(instance.is_empty());
}

#[test(docker)]
fn anonymous_volumes_in_one_shared_home_do_not_overwrite_each_other() {
    let gateway = start("VOLUME /home/dev/b", "home = 'shared'");
    let (ssh, sandboxes) = (&gateway.client, ["dev", "dev.b"]);
    for sandbox in sandboxes {
        ssh.login(sandbox).run("true").ok();
        make_anonymous(&gateway, sandbox, &format!("echo {sandbox} >/home/dev/b/f"));
        ssh.control(&format!("stop --force {sandbox}")).ok();
    }
    let nested = gateway.instance().volumes(&["arq.role=nested"]);
    docker(["volume", "rm"]).args(&nested).run().ok();
    for sandbox in sandboxes {
        assert_eq!(ssh.login(sandbox).run("cat ~/b/f").ok(), sandbox);
    }
    assert_eq!(ssh.login("dev.c").run("cat ~/b/f").ok(), "dev");
}

#[test(docker)]
fn a_mount_replaces_or_hides_a_volume_or_lies_beneath_it() {
    let host = Scratch::default();
    host.write("at/f", "host");
    host.write("above/v/f", "host");
    let mounts = format!(
        "mounts = [{{ source = '{}', target = '/workspace/at' }}, {{ source = '{}', target = '/workspace/above' }}, \
         {{ target = '/workspace/hidden', mode = 'hidden' }}]",
        host.path("at"),
        host.path("above")
    );
    let volumes = "VOLUME /workspace/at /workspace/above/v /workspace/hidden/v";
    let gateway = start(volumes, &mounts);
    let ssh = &gateway.client;
    ssh.run("echo kept >above/v/f && ! touch hidden/v/f")
        .exits(0);
    change_image(&gateway, &format!("{volumes}\nENV CHANGED=1"));
    assert_eq!(ssh.run("cat above/v/f at/f").ok(), "kept\nhost");
}

#[test(docker)]
fn a_link_where_an_image_gains_a_volume_is_renamed() {
    let gateway = start("", "memory = '1g'");
    let ssh = &gateway.client;
    ssh.run("ln -s /etc a && mkdir -m 700 ~/.ssh").ok();
    change_image(&gateway, "VOLUME /workspace/a /home/dev/.ssh/v");
    let read = "echo $(readlink a.moved; ls a; stat -c %a ~/.ssh) && touch a/f";
    assert_eq!(ssh.run(read).ok(), "/etc 700");
    ssh.control("rm --force dev").ok();
    assert!(gateway.instance().is_empty());
}

#[test(docker)]
fn a_link_or_file_that_a_user_puts_above_a_volume_is_renamed() {
    let gateway = start("VOLUME /workspace/a/b", "read_only = false");
    let ssh = &gateway.client;
    ssh.run("echo 1 >a/f && echo 2 >a/b/f && mv a x && ln -s x a")
        .ok();
    change_image(&gateway, "VOLUME /workspace/a/b\nENV CHANGED=1");
    assert_eq!(ssh.run("echo $(cat a.moved/f a/b/f)").ok(), "1 2");

    // This time the container stays, as its root may hold files.
    let container = on_engine(&gateway, "dev")["Id"].take();
    ssh.run("mv a y && echo 3 >a").ok();
    ssh.control("stop --force dev").ok();
    let read = "echo $(cat a.moved.moved a/b/f) && touch a/new";
    assert_eq!(ssh.run(read).ok(), "3 2");
    assert_eq!(on_engine(&gateway, "dev")["Id"], container);
}
