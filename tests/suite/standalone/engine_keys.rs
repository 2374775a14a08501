//! A key that cannot hold on the chosen engine is an error, and is never ignored.

use arq_tests::{Setup, assert_holds};

use super::config_errors::refusal_by;

/// A config for Kubernetes that has no profile yet. Its kubeconfig names no cluster.
fn kubernetes() -> Setup {
    let setup = Setup::standalone();
    setup.dir.write("kubeconfig", "");
    setup
        .without("engine")
        .without("profiles.dev")
        .set("engine", "kind = 'kubernetes'")
        .set("engine", "kubeconfig = 'kubeconfig'")
        .set("engine", "gateway_image = 'absent'")
        .set("engine", "allow_unenforced_network_policy = true")
}

fn with_profile() -> Setup {
    kubernetes().set("profiles.dev", "image = 'absent'")
}

#[track_caller]
fn assert_blames_kubernetes(message: &str) {
    assert_holds(&message.to_lowercase(), "kubernetes");
}

#[test(no_engine)]
fn profile_keys_that_a_pod_cannot_honour_are_refused() {
    for line in [
        "pids = 99",
        // Even with the value that is the default on Docker.
        "pids = 1024",
        "mounts = [{ source = '/srv/code', target = '/code' }]",
        "network = 'bridge'",
        "run_as = 'root'",
        "run_as = '0'",
        "run_as = '0:0'",
    ] {
        assert_blames_kubernetes(&refusal_by(with_profile(), "profiles.dev", line));
    }
}

#[test(no_engine)]
fn profile_needs_an_image_on_kubernetes() {
    for line in ["container = 'box'", "dockerfile = 'image/Dockerfile'"] {
        let setup = kubernetes();
        setup.dir.write("image/Dockerfile", "FROM scratch\n");
        assert_blames_kubernetes(&refusal_by(setup, "profiles.dev", line));
    }
}

#[test(no_engine)]
fn shared_home_needs_a_storage_class_for_it() {
    let message = refusal_by(with_profile(), "profiles.dev", "home = 'shared'");
    assert_holds(&message, "shared_storage_class");
}

#[test(no_engine)]
fn dockers_socket_is_refused_on_kubernetes() {
    refusal_by(with_profile(), "engine", "host = 'unix:///absent.sock'");
}

#[test(no_engine)]
fn docker_refuses_the_keys_of_kubernetes() {
    for line in [
        "kubeconfig = 'kubeconfig'",
        "namespace = 'arq'",
        "gateway_image = 'absent'",
        "storage_class = 'fast'",
        "storage_size = '10GiB'",
        "shared_storage_class = 'shared'",
        "node_selector = { pool = 'sandboxes' }",
        "tolerations = [{ key = 'pool', operator = 'Exists' }]",
        "pull_secrets = ['registry']",
        "request_percent = 100",
        "start_timeout = '2m'",
        "allow_unenforced_network_policy = false",
    ] {
        assert_blames_kubernetes(&refusal_by(Setup::standalone(), "engine", line));
    }
}

#[test(no_engine)]
fn request_percent_is_from_1_to_100() {
    for line in ["request_percent = 0", "request_percent = 101"] {
        refusal_by(with_profile(), "engine", line);
    }
}

#[test(no_engine)]
fn gateway_outside_the_cluster_needs_its_image_and_the_opt_out() {
    for (given, missing) in [
        ("allow_unenforced_network_policy = true", "gateway_image"),
        (
            "gateway_image = 'absent'",
            "allow_unenforced_network_policy",
        ),
    ] {
        let setup = with_profile()
            .without("engine")
            .set("engine", "kind = 'kubernetes'")
            .set("engine", "kubeconfig = 'kubeconfig'")
            .set("engine", given);
        assert_holds(&setup.command("serve").run().exits(1).stderr, missing);
    }
}
