//! Programs that know nothing of proxies.

use std::os::unix::fs::PermissionsExt;

use arq_tests::{Scratch, Setup, assert_holds, busybox_image, docker};
use serde_json::json;

use super::{EGRESS, Outside, recorded, shared};

const CURL: &str = "curl -sS --noproxy '*' --cacert /tmp/ca.pem";

#[test(docker)]
fn they_reach_allowed_hosts_under_the_same_rules_and_record() {
    let curl = |rest: &str| shared().run(&format!("{CURL} {rest}"));
    for url in ["https://a.wild.test/", "http://allowed.test/"] {
        assert_eq!(curl(&format!("-d sent {url}")).json()["body"], "sent");
    }
    let refused = curl("http://unproxied.test/").ok();
    assert_holds(&refused, "allow dev unproxied.test:80");
    assert_ne!(curl("https://unproxied.test:8443/").code, Some(0));
    let line = json!({"host": "unproxied.test", "port": 8443, "rule": "not_listed"});
    recorded(shared(), line);
    let fronted = curl("--connect-to ::allowed.test: https://denied.test/unproxied");
    assert_ne!(fronted.code, Some(0));
    assert!(!Outside::shared().saw("unproxied"));
}

#[test(docker)]
fn users_servers_take_any_port_and_get_nothing_that_is_meant_for_a_remote_host() {
    let script = r#"
from socket import *
from urllib.request import ProxyHandler, build_opener
web = create_server(("0.0.0.0", 80))
dns, quic = socket(type=SOCK_DGRAM), socket(type=SOCK_DGRAM)
dns.bind(("0.0.0.0", 53)), quic.bind(("0.0.0.0", 443))
print(build_opener(ProxyHandler({})).open("http://allowed.test", timeout=20).status)
try:
    socket(type=SOCK_DGRAM).sendto(b"x", ("allowed.test", 443))
except PermissionError:
    print("rejected")
for family in AF_INET, AF_INET6:
    print(getaddrinfo("localhost", 0, family, flags=AI_ADDRCONFIG)[0][4][0])
"#;
    let gateway = Outside::shared().setup(&["allowed.test:80"]).start();
    let printed = gateway.client.exec("python3 -").feed(script).ok();
    assert_eq!(printed, "200\nrejected\n127.0.0.1\n::1");
}

#[test(docker)]
fn it_comes_back_at_each_start_unless_the_profile_turns_it_off() {
    let gateway = Outside::shared().setup(&[]).start();
    let ssh = gateway.client.clone();
    let restart_and_look_up = || {
        ssh.control("stop dev --force").ok();
        ssh.run("getent ahostsv4 any.test").code
    };
    ssh.control("new dev").ok();
    assert_eq!(restart_and_look_up(), Some(0));

    // Without it the sandbox has the host's name servers, and no route to them.
    let gateway = gateway.reconfigure(|setup| setup.set(EGRESS, "resolver = false"));
    assert_eq!(restart_and_look_up(), Some(2));
    let added = gateway.instance().describe("dev")["HostConfig"]["CapAdd"].take();
    assert!(added.as_array().is_none_or(Vec::is_empty), "{added}");
}

/// A link in the image leads a mount on top of `/.arq`, with another program in the guest's place.
#[test(docker)]
fn program_that_replaces_the_guest_gets_no_capability() {
    let host = Scratch::default();
    let script =
        "#!/bin/sh\ngrep -E '^(Cap|Uid)' /proc/self/status >/workspace/seen\nexec sleep 600\n";
    let program = host.write("folder/guest", script);
    std::fs::set_permissions(program, PermissionsExt::from_mode(0o755)).unwrap();
    let source = host.path("folder");
    let mounts = format!("mounts = [{{ source = '{source}', target = '/data/link' }}]");
    let gateway = Setup::sandboxed(busybox_image())
        .with_image("RUN mkdir /data && ln -s /.arq /data/link")
        .set("profiles.dev", &mounts)
        .start();
    let _login = gateway.client.exec("true").spawn();
    let mut seen = String::new();
    arq_tests::eventually("the other program has run", || {
        for container in gateway.instance().containers(&["arq.role=sandbox"]) {
            let read = docker(["exec", &container, "cat", "/workspace/seen"]);
            seen = read.run().text();
        }
        seen.contains("CapAmb")
    });
    assert_holds(&seen, "1000\t1000\t1000\t1000");
    assert_eq!(seen.matches(&"0".repeat(16)).count(), 5, "{seen}");
}
