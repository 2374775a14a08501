//! Stock tools, with no settings but those that a session is given.

use std::net::TcpListener;

use arq_tests::{Container, Setup, assert_holds, unique};

use super::{EGRESS, Outside, shared};

#[test(any_engine)]
fn sessions_get_the_proxy_variables_in_both_cases() {
    let variable = |name: &str| shared().run(&format!("printenv {name}")).ok();
    for name in ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"] {
        assert_eq!(variable(name), "http://127.0.0.1:3128");
    }
    for name in ["NO_PROXY", "no_proxy"] {
        let hosts = variable(name);
        for host in ["localhost", "127.0.0.1", "::1"] {
            assert_holds(&hosts, host);
        }
    }
    assert_eq!(variable("NODE_USE_ENV_PROXY"), "1");
    assert_eq!(variable("YARN_HTTPS_PROXY"), "http://127.0.0.1:3128");
    assert_holds(&variable("JAVA_TOOL_OPTIONS"), "-Dhttps.proxyPort=3128");
}

#[test(any_engine)]
fn curl_reaches_allowed_hosts_and_shows_a_refusal() {
    let curl = |url| shared().run(&format!("curl -fsS --cacert /tmp/ca.pem -d sent {url}"));
    for url in ["https://allowed.test/", "http://allowed.test/"] {
        assert_eq!(curl(url).json()["body"], "sent");
    }
    assert_holds(&curl("https://denied.test/").stderr, "403");
    let python = "import urllib.request as r; r.urlopen(\"https://denied.test\")";
    let refused = shared().run(&format!("python3 -c '{python}'")).exits(1);
    assert_holds(&refused.stderr, "allow dev denied.test");
}

#[test(any_engine)]
fn python_reaches_allowed_hosts_and_its_own_loopback() {
    let script = r#"
import http.server, threading
from urllib.request import urlopen
own = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=own.serve_forever, daemon=True).start()
for url in "https://allowed.test", "http://allowed.test", f"http://localhost:{own.server_port}":
    print(urlopen(url).status)
"#;
    let python = shared().exec("SSL_CERT_FILE=/tmp/ca.pem python3 -");
    assert_eq!(python.feed(script).ok(), "200\n200\n200");
}

#[test(any_engine)]
fn git_clones_over_ssh_from_a_host_allowed_on_port_22() {
    let outside = Outside::shared();
    let address = (outside.address, 22);
    drop(TcpListener::bind(address).expect("port 22 needs root, and no sshd on all addresses"));
    // Any SSH server will do as the git host, so it is a second gateway.
    let listen = format!("listen = '{}:22'", outside.address);
    let host = Setup::on(Container::shared()).set("", &listen).start();
    let repository = format!("/tmp/repository-{}", unique());
    let gateway = outside.setup(&["allowed.test:22", "one.test"]).start();
    let ssh = &gateway.client;
    ssh.exec("umask 77; mkdir -p ~/.ssh; cat >~/.ssh/id_ed25519")
        .feed(std::fs::read(host.setup.key.path()).unwrap())
        .ok();
    let create = format!(
        "git init -q {repository} && cd {repository} && \
         git -c user.name=Test -c user.email=test@example.com commit -qm Begin --allow-empty"
    );
    Container::shared()
        .exec(&format!("su dev -c '{create}'"))
        .run()
        .ok();
    ssh.run("echo StrictHostKeyChecking accept-new >~/.ssh/config")
        .ok();
    let clone = |host| ssh.run(&format!("git clone -q dev@{host}:{repository} {host}"));
    ssh.run("git config --global core.sshCommand 'ssh -E /tmp/used'")
        .ok();
    clone("allowed.test").ok();
    ssh.run("test -e /tmp/used && git config --global --unset core.sshCommand")
        .ok();
    assert_eq!(ssh.run("git -C allowed.test log --format=%s").ok(), "Begin");
    assert_holds(
        &clone("one.test").exits(128).stderr,
        "allow dev one.test:22",
    );
}

#[test(any_engine)]
fn ssh_reaches_a_host_that_serves_it_on_port_443() {
    let address = arq_tests::own_loopback();
    let listen = format!("listen = '{address}:443'");
    let host = Setup::on(Container::shared()).set("", &listen).start();
    let gateway = Outside::shared()
        .setup(&["ssh.test"])
        .set(EGRESS, &format!("hosts = {{ 'ssh.test' = '{address}' }}"))
        .start();
    let ssh = &gateway.client;
    ssh.exec("umask 77; mkdir -p ~/.ssh; cat >~/.ssh/id_ed25519")
        .feed(std::fs::read(host.setup.key.path()).unwrap())
        .ok();
    let login = "ssh -qp 443 -o StrictHostKeyChecking=accept-new dev@ssh.test echo there";
    assert_eq!(ssh.run(login).ok(), "there");
}
