//! A gateway behind a company's proxy, which is a real Squid.

use std::net::{Ipv4Addr, TcpStream};

use arq_tests::{
    Container, Key, Scratch, Web, assert_holds, clients_image, eventually, own_loopback,
};
use serde_json::json;

use super::credentials::credential;
use super::{EGRESS, Outside, ask, assert_statuses, connect, get, lookups, recorded};

const PORT: u16 = 3129;
/// Names that only Squid can resolve, but for the last.
const NAMES: &str = "listed.corp.test other.corp.test api.corp.test private.test";

/// It wants the user `me` with the password `p@ss`, and can reach nothing but `outside`.
fn squid(outside: Ipv4Addr, dir: &Scratch) -> (Container, Ipv4Addr) {
    let address = own_loopback();
    let config = format!(
        "http_port {address}:{PORT}
         hosts_file /lab/hosts
         dns_nameservers {address}
         auth_param basic program /bin/sh /lab/password.sh
         acl member proxy_auth REQUIRED
         acl known dstdomain {NAMES}
         acl plain port 80
         http_access deny CONNECT plain
         http_access allow member known
         http_access deny all
         visible_hostname squid.test
         pinger_enable off
         pid_filename none
         cache deny all
         access_log none
         cache_log /dev/null\n"
    );
    let password = r#"while read -r user password; do
        case $user:$password in me:p@ss | me:p%40ss) echo OK ;; *) echo ERR ;; esac
    done"#;
    dir.write("lab/squid.conf", config);
    dir.write("lab/password.sh", password);
    dir.write("lab/hosts", format!("{outside} {NAMES}\n"));
    let options = [
        "--network=host",
        &format!("--volume={}:/lab:ro", dir.path("lab")),
    ];
    let command = ["/usr/sbin/squid", "-N", "-f", "/lab/squid.conf"];
    let container = Container::running(clients_image(), &options, &command);
    eventually("Squid listens", || {
        TcpStream::connect((address, PORT)).is_ok()
    });
    (container, address)
}

#[test(any_engine)]
fn listed_names_and_credentials_go_through_it_and_the_intranet_stays_shut() {
    let (outside, dir, admin) = (Outside::shared(), Scratch::default(), Key::ed25519());
    let secure = Web::options().at(outside.address, 0);
    let names = ["listed.corp.test", "api.corp.test"];
    let secure = secure.tls(&outside.authority, &names).start();
    let (_squid, address) = squid(outside.address, &dir);
    let proxy = |password| format!("upstream_proxy = 'http://me:{password}@{address}:{PORT}'");
    let tls = format!("listed.corp.test:{}", secure.port());
    let setup = outside
        .setup(&["listed.corp.test:80", "listed.corp.test:81", &tls, "*:80"])
        .set(EGRESS, "approvals = true")
        .set("egress", &proxy("p%40ss"))
        .user("root", &admin.public())
        .set("users.root", "admin = true");
    setup.dir.write("secret", "the-secret");
    setup.dir.write("ca.pem", outside.authority.pem());
    let upstream = format!("https://api.corp.test:{}", secure.port());
    let more = ["secret_file = 'secret'", "ca_file = 'ca.pem'"];
    let (gateway, container, _asked) = lookups::start(credential(setup, "api", &upstream, &more));
    let ssh = &gateway.client;
    let curl = |url: &str| ssh.run(&format!("curl -fsSk {url}")).json();

    let plain = curl("http://listed.corp.test/page?a=b");
    assert_eq!(plain["path"], "/page?a=b");
    assert_holds(plain["headers"]["via"].as_str().unwrap(), "squid.test");
    assert!(plain["headers"]["proxy-authorization"].is_null());
    assert_eq!(curl(&format!("https://{tls}/a"))["path"], "/a");
    let sent = curl("127.0.0.1:3128/api/v1/messages");
    assert_eq!(sent["headers"]["x-token"], "the-secret");
    assert!(curl("http://one.test/pinned")["headers"]["via"].is_null());

    ssh.control("allow dev other.corp.test:80").ok();
    let refused = [
        (get("other.corp.test", "/intranet"), 403),
        (get("private.test", "/intranet"), 403),
        (get("listed.corp.test", "/").replace("GET", "TRACE"), 403),
        // Squid's own page is not passed on.
        (get("listed.corp.test:81", "/"), 502),
    ];
    assert_statuses(ssh, &refused);
    recorded(
        ssh,
        json!({"host": "other.corp.test", "rule": "unresolved"}),
    );
    recorded(ssh, json!({"host": "private.test", "rule": "private"}));
    assert!(!outside.saw("intranet"));
    let grant = "allow alice/dev other.corp.test:80";
    ssh.key(&admin).control(grant).ok();
    assert_eq!(curl("http://other.corp.test/b")["path"], "/b");
    assert!(!gateway.log().contains("p%40ss"));

    drop(container);
    let (gateway, _container, _asked) = lookups::start(gateway.kill().set("egress", &proxy("no")));
    for request in [get("listed.corp.test", "/"), connect(&tls)] {
        let (status, body) = ask(&gateway.client, &request);
        assert_eq!(status, 502, "{body}");
        assert_holds(&body, "wants another user or password");
    }
}
