//! Files beneath an image's `VOLUME` are kept like the rest of the workspace and home.

use arq_tests::{Gateway, Setup, busybox_image, kubectl};
use serde_json::json;

#[test(kubernetes, own_node)]
fn files_outlast_a_stop_and_are_forked() {
    let steps = "RUN mkdir /home/dev/.m2 && echo 0 >/home/dev/.m2/seed\n\
                 VOLUME [\"/workspace/\", \"/workspace/a b/\", \"/workspace/a b/c\", \"/home/dev/.m2\"]";
    let gateway = Setup::of_pods(busybox_image()).with_image(steps).start();
    let ssh = &gateway.client;
    ssh.run("echo 1 >'a b/f' && echo 2 >'a b/c/f' && echo 3 >~/.m2/f")
        .ok();
    ssh.control("fork dev dev.copy").ok();
    ssh.control("stop --force dev").ok();
    for sandbox in ["dev", "dev.copy"] {
        let read = "cat ~/.m2/seed 'a b/f' 'a b/c/f' ~/.m2/f";
        assert_eq!(ssh.login(sandbox).run(read).ok(), "0\n1\n2\n3", "{sandbox}");
    }
}

#[test(kubernetes, own_node)]
fn image_that_gains_a_volume_hides_no_file_and_starts_despite_a_link_there() {
    let gateway = Setup::of_pods(busybox_image()).start();
    let prepare = "mkdir a && echo 1 >a/f && ln -s /tmp b";
    gateway.client.run(prepare).ok();
    gateway.client.control("stop --force dev").ok();

    let steps = "VOLUME /workspace/a /workspace/b/c";
    let gateway = gateway.kill().with_image(steps).start();
    let read = "cat a/f && readlink b.moved && echo 2 >b/c/f && cat b/c/f";
    assert_eq!(gateway.client.run(read).ok(), "1\n/tmp\n2");
}

/// Replaces the Pod of `dev`, while no gateway runs, with one that mounts nothing at a `VOLUME`.
fn with_released_pod(gateway: Gateway) -> Gateway {
    let mut pod = gateway.instance().describe("dev");
    let name = gateway.instance().container("dev");
    let setup = gateway.kill();
    kubectl(["delete", "pod", &name, "--now"]).run().ok();
    let mut spec = pod["spec"].take();
    spec["initContainers"][1]["env"] = json!([]);
    let mounts = spec["containers"][0]["volumeMounts"]
        .as_array_mut()
        .unwrap();
    mounts.retain(|it| {
        !it["subPath"]
            .as_str()
            .is_some_and(|it| it.starts_with("files/"))
    });
    let old = &pod["metadata"];
    let metadata =
        json!({"name": name, "labels": old["labels"], "annotations": old["annotations"]});
    let manifest = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec});
    kubectl(["create", "--filename=-"])
        .feed(manifest.to_string())
        .ok();
    kubectl([
        "wait",
        "--for=condition=Ready",
        "--timeout=120s",
        "pod",
        &name,
    ])
    .run()
    .ok();
    setup.start()
}

#[test(kubernetes, own_node)]
fn files_in_a_released_pods_throw_away_folders_are_forked_and_outlast_its_stop() {
    let steps = "RUN mkdir -p /workspace/a/b /home/dev/.m2 && chown -R dev /workspace /home/dev\n\
                 VOLUME /workspace/a /workspace/a/b /home/dev/.m2";
    let gateway = Setup::of_pods(busybox_image()).with_image(steps).start();
    gateway.client.run("echo 0 >a/on-claim").ok();
    let gateway = with_released_pod(gateway);
    let ssh = &gateway.client;
    ssh.run("! test -e a/on-claim && echo 1 >a/f && echo 2 >a/b/f && echo 3 >~/.m2/f")
        .ok();
    ssh.control("fork dev dev.copy").ok();
    ssh.run("echo 4 >>a/f").ok();
    ssh.control("stop --force dev").ok();
    let read = "echo $(cat a.moved/on-claim a/f a/b/f ~/.m2/f; ls)";
    assert_eq!(ssh.login("dev.copy").run(read).ok(), "0 1 2 3 a a.moved");
    assert_eq!(ssh.run(read).ok(), "0 1 4 2 3 a a.moved");
}
