//! The commands `egress`, `allow` and `revoke`.

use arq_tests::{Key, assert_holds, eventually};
use serde_json::json;

use super::{
    EGRESS, Outside, assert_echoes, assert_statuses, connect, get, reaches, recorded, tunnel,
};

/// Asks for the ports 1000 to 1299 and prints each status. It asks for fifty at once, so as to
/// outrun the log's rate limit even where a round trip is slow.
const FLOOD: &str = r#"
import socket
for first in range(1000, 1300, 50):
    batch = {port: socket.create_connection(("127.0.0.1", 3128)) for port in range(first, first + 50)}
    for port, proxy in batch.items():
        proxy.sendall(f"CONNECT denied.test:{port} HTTP/1.1\r\nHost: denied.test:{port}\r\n\r\n".encode())
    for proxy in batch.values():
        with proxy, proxy.makefile() as answer:
            print(answer.readline().split()[1])
"#;

#[test(any_engine)]
fn egress_counts_the_hosts_reached_and_refused_up_to_a_limit() {
    let gateway = Outside::shared().setup(&["allowed.test:80"]).start();
    let ssh = &gateway.client;
    let mut cases = vec![(connect("denied.test:443"), 403); 3];
    cases.push((connect("Allowed.Test:80"), 200));
    cases.push((get("allowed.test", "/"), 200));
    assert_statuses(ssh, &cases);
    let report = ssh.control("egress dev --json").json();
    let hosts = report["hosts"].as_array().unwrap();
    let expected = [
        json!({"host": "allowed.test", "port": 80, "reached": 2, "refused": 0}),
        json!({"host": "denied.test", "port": 443, "reached": 0, "refused": 3}),
    ];
    assert!(
        hosts.len() == 2 && expected.iter().all(|row| hosts.contains(row)),
        "{report}"
    );
    let table = ssh.control("egress dev").ok();
    assert_holds(&table, "allowed.test");
    assert_holds(&table, "denied.test");

    assert_eq!(
        ssh.exec("python3 -").feed(FLOOD).ok(),
        ["403"; 300].join("\n")
    );
    let report = ssh.control("egress dev --json").json();
    assert_eq!(report["hosts"].as_array().unwrap().len(), 256);
    // The oldest refusals made room: three of port 443, and one each of 45 more.
    assert_eq!(report["unlisted"], 48);
    let ports: Vec<_> = report["hosts"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| &row["port"])
        .collect();
    assert!(ports.contains(&&json!(1299)) && ports.contains(&&json!(80)));
}

/// The flood comes first, so that it falls within one period of the limit.
#[test(any_engine)]
fn flood_of_refusals_does_not_flood_the_log() {
    let gateway = Outside::shared().setup(&[]).start();
    assert_eq!(
        gateway.client.exec("python3 -").feed(FLOOD).ok(),
        ["403"; 300].join("\n")
    );
    eventually("a refusal is logged", || {
        gateway.log().contains("denied.test")
    });
    let log = gateway.log();
    let logged = log
        .lines()
        .filter(|line| line.contains("denied.test"))
        .count();
    assert!(
        (1..150).contains(&logged),
        "300 refusals made {logged} lines"
    );
}

#[test(any_engine)]
fn grant_is_for_one_sandbox_until_it_is_revoked_or_the_sandbox_is_removed() {
    let setup = Outside::shared().setup(&[]);
    let gateway = setup.set(EGRESS, "approvals = true").start();
    let ssh = &gateway.client;
    assert!(!reaches(ssh, "one.test"));
    ssh.control("allow dev One.Test:80").ok();
    ssh.control("allow dev two.test:80").ok();
    for bad in ["http://one.test/", "127.0.0.1:80", "one.test:0", "'a b'"] {
        ssh.control(&format!("allow dev {bad}")).arq_failure();
    }
    assert!(reaches(ssh, "one.test"));
    assert!(!reaches(&ssh.login("dev.other"), "one.test"));
    let grants = ssh.control("egress dev --json").json()["grants"].take();
    assert_eq!(grants, json!(["one.test:80", "two.test:80"]));

    let gateway = gateway.restart();
    let ssh = &gateway.client;
    let (mut one, mut two) = (tunnel(ssh, "one.test"), tunnel(ssh, "two.test"));
    ssh.control("revoke dev one.test:80").ok();
    one.wait();
    assert!(!reaches(ssh, "one.test"));
    assert_echoes(&mut two);

    ssh.control("rm dev --force").ok();
    assert!(!reaches(ssh, "two.test"));
}

#[test(any_engine)]
fn timed_grant_outlasts_the_gateway_and_ends_by_itself_with_its_tunnels() {
    let setup = Outside::shared().setup(&[]);
    let gateway = setup.set(EGRESS, "approvals = true").start();
    gateway.client.control("new dev").ok();
    gateway
        .client
        .control("allow dev one.test:80 --for 1h")
        .ok();
    let gateway = gateway.restart();
    let ssh = &gateway.client;
    assert_holds(&ssh.control("egress dev").ok(), "one.test:80 (59m left)");
    let mut open = tunnel(ssh, "one.test");
    ssh.control("allow dev one.test:80 --for 1s").ok();
    open.wait();
    assert!(!reaches(ssh, "one.test"));
    assert_eq!(ssh.control("egress dev --json").json()["grants"], json!([]));
}

#[test(any_engine)]
fn refused_grants_only_the_hosts_that_this_user_was_shown() {
    let key = Key::ed25519();
    let gateway = Outside::shared()
        .setup(&[])
        .set(EGRESS, "approvals = true")
        .user("root", &key.public())
        .set("users.root", "admin = true")
        .start();
    let ssh = &gateway.client;
    assert!(!reaches(ssh, "one.test"));
    assert_statuses(ssh, &[(connect("127.0.0.9:80"), 403)]);
    ssh.key(&key).control("egress alice/dev").ok();
    let unseen = ssh.control("allow dev --refused").arq_failure();
    assert_holds(&unseen, "ssh arq@arq-runner egress dev");

    assert_holds(&ssh.control("egress dev").ok(), "one.test");
    assert!(!reaches(ssh, "two.test"));
    let granted = ssh.control("allow dev --refused --json").json();
    assert_eq!(granted, json!({"hosts": ["one.test:80"], "unseen": 1}));
    assert!(reaches(ssh, "one.test") && !reaches(ssh, "two.test"));
    let words = ["allow", "dev", "--refused", "one.test:80"];
    recorded(ssh, json!({"event": "control", "command": words}));

    for (answer, status) in [("n\r", 125), ("y\r", 0)] {
        let mut asking = ssh.login("arq").tty().exec("allow dev --refused").spawn();
        asking.expect_stderr("Refused: two.test:80");
        asking.send(answer);
        asking.wait().exits(status);
        assert_eq!(reaches(ssh, "two.test"), status == 0);
    }
}

#[test(any_engine)]
fn mine_holds_for_the_users_present_and_future_sandboxes_where_there_are_approvals() {
    let (outside, key) = (Outside::shared(), Key::ed25519());
    let gateway = outside
        .setup(&[])
        .set(EGRESS, "approvals = true")
        .set("profiles.shut", "extends = 'dev'")
        .set("profiles.shut", "egress.approvals = false")
        .set("users.alice", "admin = true")
        .user("bob", &key.public())
        .start();
    gateway.client.control("allow --mine one.test:80").ok();
    let gateway = gateway.restart();
    let ssh = &gateway.client;
    let mut open = tunnel(ssh, "one.test");
    recorded(ssh, json!({"rule": "user_grant one.test:80"}));
    assert!(!reaches(&ssh.login("shut"), "one.test"));
    assert!(!reaches(&ssh.key(&key), "one.test"));
    let listed = ssh.control("egress --mine --json").json();
    assert_eq!(listed["grants"], json!(["one.test:80"]));
    ssh.control("revoke --mine one.test:80").ok();
    open.wait();
}

#[test(any_engine)]
fn admins_grant_to_any_sandbox_or_a_whole_profile_and_owners_only_with_approvals() {
    let (outside, key) = (Outside::shared(), Key::ed25519());
    let gateway = outside
        .profile(outside.setup(&[]), "open", &[])
        .set("profiles.open.egress", "approvals = true")
        .user("root", &key.public())
        .set("users.root", "admin = true")
        .start();
    let (ssh, admin) = (&gateway.client, gateway.client.key(&key));
    assert!(!reaches(ssh, "one.test"));
    ssh.control("allow dev one.test:80").arq_failure();
    ssh.control("allow --profile open one.test:80")
        .arq_failure();
    assert!(!reaches(ssh, "one.test"));
    admin.control("allow alice/dev one.test:80").ok();
    admin.control("allow --profile dev two.test:80").ok();
    assert!(reaches(ssh, "one.test") && reaches(ssh, "two.test"));

    assert!(!reaches(&admin.login("open"), "two.test"));
    for command in [
        "egress root/open",
        "allow root/open one.test:80",
        "revoke --profile dev two.test:80",
    ] {
        ssh.control(command).arq_failure();
    }

    let gateway = gateway.restart();
    let admin = gateway.client.key(&key);
    let mut open = tunnel(&admin, "two.test");
    admin.control("revoke --profile dev two.test:80").ok();
    open.wait();
    assert!(!reaches(&gateway.client, "two.test"));
}

#[test(any_engine)]
fn sandbox_of_a_user_who_lost_its_profile_reaches_nothing() {
    let gateway = Outside::shared().setup(&["allowed.test:80"]).start();
    // The session ends with the profile, so a program that outlasts it asks.
    let script =
        "while :; do curl -so /dev/null -w '%{http_code}\\n' http://allowed.test/; sleep 0.2; done";
    let start = "cat >/tmp/ask; nohup sh /tmp/ask >/tmp/statuses 2>&1 &";
    gateway.client.exec(start).feed(script).ok();
    recorded(&gateway.client, json!({"allowed": true}));
    let gateway = gateway.reconfigure(|setup| setup.set("users.alice", "profiles = []"));
    recorded(
        &gateway.client,
        json!({"allowed": false, "rule": "no_access"}),
    );

    let gateway = gateway.reconfigure(|setup| setup.set("users.alice", "profiles = ['dev']"));
    let statuses = gateway.client.run("cat /tmp/statuses").ok();
    assert_holds(&statuses, "200");
    assert_holds(&statuses, "403");
}
