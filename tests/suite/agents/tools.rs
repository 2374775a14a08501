//! pip, git and apt, with no proxy settings of their own, against repositories on loopback.

use std::fs;

use arq_tests::{Client, Gateway, Setup, assert_holds};

use super::mocks::Mock;
use super::{IMAGE, SHIPPED, shipped_setup};

/// Large enough that git sends it in chunks.
const PUSH_AND_CLONE: &str = r#"set -e
    git init -q -b main first && cd first
    head -c 2000000 /dev/urandom >file && git add file
    git -c user.name=A -c user.email=a@example.com commit -qm first
    git push -q "$url" main
    git clone -q "$url" ../second
    cmp file ../second/file"#;

/// A profile that may reach `mock`, and the name and port by which it does.
fn allowing(mock: &Mock) -> (Setup, String) {
    let host = format!("repo.example.com:{}", mock.port);
    let egress = "profiles.dev.egress";
    let setup = Setup::sandboxed(&IMAGE)
        .set(egress, &format!("allow = ['{host}']"))
        .set(egress, "hosts = { 'repo.example.com' = '127.0.0.1' }");
    (setup, host)
}

fn copy_authority(mock: &Mock, ssh: &Client) {
    let authority = mock.dir.read("ca.pem");
    ssh.exec("cat >/tmp/ca.pem").feed(authority).ok();
}

#[test(docker)]
fn pip_installs_from_an_allowed_index() {
    let mock = Mock::repositories("https", None);
    let (setup, host) = allowing(&mock);
    let gateway = setup.start();
    copy_authority(&mock, &gateway.client);
    let install = format!("pip install --cert /tmp/ca.pem --index-url https://{host}/simple greet");
    gateway.client.run(&install).ok();
    let greeting = gateway.client.run("python3 -m greet").ok();
    assert_eq!(greeting, "hello from pip");
}

#[test(docker)]
fn git_pushes_to_and_clones_from_an_allowed_host_over_http_and_https() {
    for scheme in ["http", "https"] {
        let mock = Mock::repositories(scheme, None);
        let (setup, host) = allowing(&mock);
        let gateway = setup.start();
        copy_authority(&mock, &gateway.client);
        let variables = format!("GIT_SSL_CAINFO=/tmp/ca.pem url={scheme}://{host}/team/app.git");
        let script = format!("export {variables}; {PUSH_AND_CLONE}");
        gateway.client.run(&script).ok();
    }
}

#[test(docker)]
fn apt_installs_from_an_allowed_mirror_for_root_on_a_writable_root() {
    let mock = Mock::repositories("http", None);
    let (setup, host) = allowing(&mock);
    let gateway = setup
        .set("profiles.dev", "run_as = '0:0'")
        .set("profiles.dev", "read_only = false")
        .start();
    let install = format!(
        "set -e
        rm -f /etc/apt/sources.list.d/*
        echo 'deb [trusted=yes] http://{host}/apt ./' >/etc/apt/sources.list
        apt-get update
        # As under sudo.
        env -i PATH=$PATH apt-get install -y greet"
    );
    gateway.client.run(&install).ok();
    assert_eq!(gateway.client.run("greet").ok(), "hello from apt");
}

#[test(docker)]
fn the_private_git_example_reaches_one_repository_and_never_holds_the_token() {
    const SECRET: &str = "YWxpY2U6dG9rZW4=";
    let host = Mock::repositories("https", Some(&format!("Basic {SECRET}")));
    let example = fs::read_to_string(format!("{SHIPPED}/examples/private-git.toml")).unwrap();
    let upstream = "upstream = \"https://git.example.com\"";
    assert_holds(&example, upstream);
    let example = example
        .replace(
            upstream,
            &format!("upstream = 'https://127.0.0.1:{}'", host.port),
        )
        .replace("arq/agents", &IMAGE)
        .replace("# ca_file", "ca_file");

    let model = Mock::model_api();
    let setup = shipped_setup(&model);
    let config = setup.dir.read("gateway.toml") + &example;
    setup.dir.write("gateway.toml", config);
    setup.dir.write("corp-ca.pem", host.dir.read("ca.pem"));
    let gateway = Gateway::serve(setup);
    let control = gateway.client.login("arq");
    control.exec("secret set git").feed(SECRET).ok();

    let ssh = gateway.client.login("app");
    let url = "https://git.example.com/team/app.git";
    ssh.run(&format!("url={url}; {PUSH_AND_CLONE}")).ok();
    assert_eq!(ssh.run("git -C second config remote.origin.url").ok(), url);
    let other = ssh.run("git ls-remote https://git.example.com/team/other.git");
    assert_holds(&other.exits(128).stderr, "403");
    let seen = ssh.run("env; git -C second config --list").ok();
    assert!(!seen.contains(SECRET), "{seen}");
}
