//! A sandbox's set-up, and the wider network that only it may use.

use arq_tests::{Client, Gateway, Process, Setup, Web, assert_holds, eventually};
use serde_json::{Value, json};

use super::{hold, listed, names, setup};

const EGRESS: &str = "profiles.dev.egress";
/// Waits until a request for `release` has reached the mock.
const WAITS: &str = "echo begun; curl -sfN $URL/events; touch done";

/// Every name leads to `web`. `$URL` is one that only a set-up may reach.
fn wide(web: &Web) -> Setup {
    let port = web.port();
    let pins = ["packages", "unused", "other"].map(|name| format!("'{name}.test' = '127.0.0.1'"));
    setup(&[&format!("env.URL = 'http://packages.test:{port}'")])
        .set(EGRESS, &format!("hosts = {{ {} }}", pins.join(", ")))
        .set(
            EGRESS,
            &format!("setup_allow = ['packages.test:{port}', 'unused.test:{port}']"),
        )
}

fn keeping(web: &Web) -> Setup {
    let setup = wide(web).set(EGRESS, "approvals = true");
    setup.set(EGRESS, "keep_setup_hosts = true")
}

fn status_of(ssh: &Client, web: &Web, name: &str) -> String {
    let url = format!("http://{name}.test:{}/", web.port());
    ssh.run(&format!("curl -so /dev/null -w %{{http_code}} {url}"))
        .ok()
}

fn events(ssh: &Client, name: &str) -> Vec<Value> {
    let log = ssh.control("log dev --json").ok();
    let all = log
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    all.filter(|line| line["event"] == name).collect()
}

/// Starts a `new` whose set-up goes on until [`release`].
fn begin_waiting(gateway: &Gateway) -> Process {
    let control = gateway.client.login("arq").tty();
    let new = control.exec(&format!("new dev --setup '{WAITS}'")).spawn();
    new.expect_stderr("data: first");
    new
}

fn release(web: &Web) {
    let url = format!("http://127.0.0.1:{}/release", web.port());
    arq_tests::Cmd::new("curl")
        .args(["-sf", "--noproxy", "*", &url])
        .run()
        .ok();
}

#[test(any_engine)]
fn the_first_setup_has_the_wider_network_and_only_the_hosts_that_it_reached_stay() {
    let web = Web::start();
    let command =
        "setup = 'curl -sf $URL/greet >got; curl -s other.test >/dev/null; pwd; echo warned >&2'";
    let gateway = keeping(&web).set("profiles.dev", command).start();
    let ssh = &gateway.client;
    let host = format!("packages.test:{}", web.port());

    let made = ssh.control("new dev").exits(0);
    assert_holds(&made.stderr, &format!("stay granted: {host}\n"));
    assert_holds(&ssh.run("cat got").ok(), "/greet");
    assert_eq!(status_of(ssh, &web, "packages"), "200");
    assert_eq!(status_of(ssh, &web, "unused"), "403");

    assert_eq!(events(ssh, "setup_started")[0]["wide"], true);
    let ended = &events(ssh, "setup_ended")[0];
    assert_eq!(
        (&ended["status"], &ended["hosts"]),
        (&json!(0), &json!([host]))
    );
    assert_eq!(ended["output"], json!(["/workspace", "warned"]));
    assert_holds(&ssh.control("log dev").ok(), "| warned");
    assert_eq!(
        events(ssh, "egress")[0]["rule"],
        format!("setup_allow {host}")
    );

    // Neither a fork nor a later start runs it again.
    ssh.run("rm got").ok();
    ssh.control("fork dev dev.copy").ok();
    ssh.control("stop --force dev").ok();
    for name in ["dev", "dev.copy"] {
        ssh.login(name).run("test ! -e got").ok();
        assert_eq!(status_of(&ssh.login(name), &web, "packages"), "200");
    }
}

#[test(any_engine)]
fn logins_wait_for_the_setup_and_nothing_of_it_outlives_it() {
    let web = Web::start();
    let gateway = wide(&web).start();
    let ssh = &gateway.client;
    let daemons = "setsid sleep 901 & (trap \"\" TERM HUP; exec sleep 902) & curl -sfN $URL/events; touch done";
    let control = ssh.login("arq").tty();
    let mut new = control
        .exec(&format!("new dev --setup '{daemons}'"))
        .spawn();
    new.expect_stderr("data: first");
    assert_holds(&ssh.control("ls").ok(), "setting up");
    assert_holds(
        &ssh.control("rm dev").arq_failure(),
        "set-up of dev is running",
    );

    let mut login = ssh.exec("ls; pgrep -c sleep; true").spawn();
    eventually("the login is on record", || events_of_logins(&gateway) > 0);
    release(&web);
    assert_eq!(login.wait().ok(), "done\n0");
    new.wait().exits(0);
    assert_eq!(status_of(ssh, &web, "packages"), "403");
}

fn events_of_logins(gateway: &Gateway) -> usize {
    let events = gateway.events();
    events
        .iter()
        .filter(|it| it.to_string().contains(r#""login":"dev""#))
        .count()
}

#[test(docker)]
fn a_later_setup_has_the_wider_network_only_when_asked_and_with_no_agent_beside_it() {
    let web = Web::start();
    let gateway = wide(&web)
        .set("profiles.dev", "setup = 'sh script'")
        .start();
    let ssh = &gateway.client;
    assert_holds(&ssh.control("new dev").exits(125).stderr, "script");
    ssh.exec("cat >script")
        .feed("pgrep -cx cat; curl -sSf $URL/ >got")
        .ok();

    let mut agent = hold(ssh);
    let narrow = ssh.control("setup dev").exits(125).stderr;
    assert_holds(
        &narrow,
        "  1\n  curl: (22) The requested URL returned error: 403",
    );
    assert_holds(&narrow, "--wide");
    assert_holds(&ssh.control("setup dev --wide").arq_failure(), "--force");
    agent.send("still here\n");
    agent.expect("still here");

    assert_eq!(ssh.control("setup dev --wide --force").ok(), "Set up dev.");
    agent.wait().exits(125);
    assert_eq!(events(ssh, "setup_ended")[2]["output"], json!(["0"]));
    assert_eq!(status_of(ssh, &web, "packages"), "403");

    // A process that is left in the background does not hold it up.
    ssh.control("setup dev --command 'sleep 903 & touch other'")
        .ok();
    assert_eq!(ssh.run("ls other; pgrep -c sleep; true").ok(), "other\n0");
}

#[test(any_engine)]
fn a_failed_setup_shows_the_end_of_its_output_and_the_sandbox_can_be_entered() {
    let gateway = setup(&[]).start();
    let ssh = &gateway.client;
    let command = r#"touch half; seq 5000; printf "\033]0;title\007no such package\n" >&2; exit 3"#;
    let failed = ssh
        .control(&format!("new dev --json --setup '{command}'"))
        .exits(125);
    assert_holds(
        &failed.stderr,
        "  5000\n  no such package\narq: the set-up of dev failed with status 3",
    );
    assert!(!failed.stderr.contains("  4000\n"), "{}", failed.stderr);
    let json: Value = serde_json::from_slice(&failed.stdout).unwrap();
    assert_eq!(json["error"]["output"][19], "no such package");

    assert_eq!(ssh.run("ls").ok(), "half");
    assert_holds(&ssh.control("ls").ok(), "set-up failed");
    ssh.control("setup dev --command true").ok();
    assert_eq!(listed(ssh, "dev")["setup_failed"], Value::Null);
    let ended = &events(ssh, "setup_ended")[0];
    assert_eq!(
        (&ended["status"], &ended["omitted"]),
        (&json!(3), &json!(4001))
    );
}

#[test(docker)]
fn a_login_that_makes_the_sandbox_shows_its_setup_only_on_a_terminal() {
    let gateway = setup(&["setup = 'echo equipping; touch ready'"])
        .set("profiles.tmp", "extends = 'dev'")
        .set("profiles.tmp", "lifetime = 'ephemeral'")
        .start();
    for name in ["dev.a", "tmp"] {
        let shown = gateway.client.login(name).tty().run("ls").exits(0);
        assert_holds(&shown.stderr, "arq: | equipping");
        assert_eq!(shown.text(), "ready");
    }
    let quiet = gateway.client.run("ls").exits(0);
    assert_eq!(
        (quiet.text().as_str(), quiet.stderr.as_str()),
        ("ready", "")
    );
    gateway.client.control("new dev.bare --setup ''").ok();
    assert_eq!(gateway.client.login("dev.bare").run("ls").ok(), "");
}

#[test(docker)]
fn a_setup_that_never_ends_is_ended_by_its_timeout_or_by_force() {
    let web = Web::start();
    let gateway = wide(&web)
        .set("profiles.brief", "extends = 'dev'")
        .set("profiles.brief", "setup_timeout = '1s'")
        .start();
    let ssh = &gateway.client;
    let endless = ssh.control("new brief --setup yes").exits(125);
    assert_holds(&endless.stderr, "setup_timeout of 1s");
    assert_eq!(ssh.login("brief").run("pgrep -c yes; true").ok(), "0");

    let mut new = begin_waiting(&gateway);
    ssh.control("stop --force dev").ok();
    assert_holds(&new.wait().exits(125).stderr, "a control command ended it");
    assert_eq!(listed(ssh, "dev")["state"], "stopped");
}

#[test(docker)]
fn a_first_setup_that_is_given_up_or_cut_off_leaves_nothing() {
    let web = Web::start();
    let gateway = keeping(&web).start();
    drop(begin_waiting(&gateway));
    eventually("it is rolled back", || gateway.instance().is_empty());

    let mut interrupted = begin_waiting(&gateway);
    interrupted.send("\x03");
    assert_holds(&interrupted.wait().exits(125).stderr, "interrupted");
    eventually("it is rolled back", || gateway.instance().is_empty());

    let _cut_off = begin_waiting(&gateway);
    let gateway = gateway.kill().start();
    assert_eq!(names(&gateway.client), [""; 0]);
    eventually("it is cleared away", || gateway.instance().is_empty());
}

#[test(docker)]
fn a_home_that_other_agents_can_write_keeps_the_first_setup_narrow() {
    let web = Web::start();
    let gateway = wide(&web).set("profiles.dev", "home = 'shared'").start();
    let ssh = &gateway.client;
    let failed = ssh.control("new dev --setup 'curl -sSf $URL/'").exits(125);
    assert_holds(&failed.stderr, "403");
    assert_holds(&failed.stderr, "shares files with others");
    assert_eq!(web.requests().len(), 0);
    ssh.control("setup dev --wide").ok();
}
