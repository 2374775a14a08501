//! What the timeline holds, and what it never does.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::LazyLock;

use arq_tests::{Agent, Cmd, Gateway, Key, LocalServer, Login, Web, assert_holds, remote_port};
use serde_json::json;

use super::{LOG, detachable, has, id_of, logged, on_disk, parse, send, start, text, timeline};

/// Each test has a sandbox of its own here.
static SHARED: LazyLock<(Gateway, Web)> = LazyLock::new(|| {
    let (web, api) = (Web::start(), "profiles.dev.credentials.api");
    let pins = "hosts = { 'allowed.test' = '127.0.0.1', 'denied.test' = '127.0.0.1' }";
    let allow = format!("allow = ['allowed.test:{}']", web.port());
    let setup = detachable()
        .set("profiles.dev", "agent_forwarding = true")
        .set("profiles.dev", "env = { TOKEN = 'hush-profile' }")
        .set("profiles.dev.egress", pins)
        .set("profiles.dev.egress", &allow)
        .set(api, &format!("upstream = 'http://{}'", web.address))
        .set(api, "header = 'x-token'")
        .set(api, "paths = ['/v1']")
        .set(api, "secret_file = 'secret'");
    setup.dir.write("secret", "hush-operator\n");
    (setup.start(), web)
});

fn fingerprint(key: &Key) -> String {
    let listing = Cmd::new("ssh-keygen").args(["-lf", &key.public_path()]);
    listing.run().ok().split(' ').nth(1).unwrap().to_owned()
}

#[test(docker)]
fn logins_and_refusals_name_the_user_the_key_and_the_address() {
    let (gateway, stranger) = (super::super::setup().start(), Key::ed25519());
    assert_eq!(gateway.client.key(&stranger).try_login(), Login::Denied);
    gateway.client.run("true").ok();
    let refused = json!({"event": "login_refused", "key": fingerprint(&stranger), "login": "dev"});
    let refused = logged(&gateway, refused);
    assert!(!text(&refused["reason"]).is_empty() && refused["user"].is_null());
    let key = fingerprint(&gateway.setup.key);
    let admitted = json!({"event": "login", "user": "alice", "key": key, "login": "dev"});
    for event in [refused, logged(&gateway, admitted)] {
        assert_holds(text(&event["address"]), "127.0.0.1");
    }
    for event in on_disk(&gateway) {
        assert!(
            event["format"] == 1 && event["event"].is_string(),
            "{event}"
        );
        let shape = text(&event["time"]).replace(|c: char| c.is_ascii_digit(), "0");
        assert!(shape.starts_with("0000-00-00T00:00:00"), "{event}");
    }
    let mode = fs::metadata(gateway.setup.dir.path(LOG)).unwrap().mode();
    assert_eq!(mode & 0o777, 0o600);
}

#[test(docker)]
fn commands_shells_and_sftp_are_logged_with_their_exits() {
    let (gateway, name) = (&SHARED.0, "dev.sessions");
    let ssh = gateway.client.login(name);
    ssh.run("exit 7").exits(7);
    ssh.run("kill -TERM $$").exits(255);
    ssh.shell().feed("exit 8\n").exits(8);
    ssh.program("sftp")
        .args(["-b-", "server"])
        .feed("pwd\n")
        .ok();

    let exec = json!({"event": "session", "sandbox": name, "kind": "exec", "command": "exit 7"});
    let exec = logged(gateway, exec);
    let who = json!({
        "user": "alice", "owner": "alice", "sandbox_id": id_of(&ssh, name),
        "key": fingerprint(&gateway.setup.key),
    });
    assert!(has(&exec, &who), "{exec}");
    assert_holds(text(&exec["address"]), "127.0.0.1");
    for kind in ["shell", "sftp"] {
        logged(
            gateway,
            json!({"event": "session", "sandbox": name, "kind": kind}),
        );
    }
    for status in [7, 8] {
        logged(
            gateway,
            json!({"event": "exit", "sandbox": name, "status": status}),
        );
    }
    logged(
        gateway,
        json!({"event": "exit", "sandbox": name, "signal": "TERM"}),
    );
}

#[test(docker)]
fn forwards_of_every_kind_are_logged() {
    let (gateway, name) = (&SHARED.0, "dev.forwards");
    let ssh = gateway.client.login(name);
    let (_server, port) = ssh.serve_tcp();
    let to = format!("127.0.0.1:{port}");
    assert_eq!(ssh.tunnel(&to).feed("hello").ok(), "HELLO");
    let (local, agent, shared) = (LocalServer::start(), Agent::start(), ssh.share());
    let listening = remote_port();
    shared
        .forward("-R", &format!("{listening}:{}", local.address))
        .ok();
    agent.forwarded_by(&ssh).run("ssh-add -l").ok();

    let forward = |kind| {
        logged(
            gateway,
            json!({"event": "forward", "sandbox": name, "kind": kind, "allowed": true}),
        )
    };
    assert_eq!(forward("local")["to"], format!("127.0.0.1 port {port}"));
    assert_holds(text(&forward("remote")["to"]), &listening.to_string());
    forward("agent");
}

#[test(docker)]
fn refused_forward_is_logged() {
    let setup = super::super::setup().set("profiles.dev", "forwarding = false");
    let gateway = setup.start();
    let port = remote_port();
    gateway
        .client
        .tunnel(&format!("127.0.0.1:{port}"))
        .run()
        .exits(255);
    let to = format!("127.0.0.1 port {port}");
    logged(
        &gateway,
        json!({"event": "forward", "kind": "local", "to": to, "allowed": false}),
    );
}

#[test(docker)]
fn life_of_a_sandbox_and_its_main_terminal_is_logged_in_order() {
    let (gateway, name) = (&SHARED.0, "dev.life");
    let ssh = gateway.client.login(name);
    start(&ssh, name);
    let mut attached = ssh.tty().shell().spawn();
    attached.expect("ready");
    attached.send("exit 3\n");
    attached.wait().exits(3);
    logged(
        gateway,
        json!({"event": "session", "sandbox": name, "kind": "terminal"}),
    );
    logged(
        gateway,
        json!({"event": "terminal_exited", "sandbox": name, "status": 3}),
    );
    ssh.control("stop dev.life --force").ok();
    ssh.run("true").ok();
    ssh.control("stop dev.life --force").ok();
    ssh.control("rm dev.life").ok();
    let stopped = logged(gateway, json!({"event": "stopped", "sandbox": name}));
    assert!(!text(&stopped["reason"]).is_empty());
    logged(gateway, json!({"event": "removed", "sandbox": name}));

    let life = [
        "created",
        "terminal_started",
        "terminal_exited",
        "stopped",
        "started",
        "stopped",
        "removed",
    ];
    let events = timeline(&ssh, name);
    let names = events.iter().map(|event| text(&event["event"]));
    assert_eq!(names.filter(|e| life.contains(e)).collect::<Vec<_>>(), life);
    let stop = json!({"event": "control", "user": "alice", "command": ["stop", name, "--force"]});
    assert!(events.iter().any(|event| has(event, &stop)), "{events:?}");

    ssh.control("stop dev.absent").arq_failure();
    let failed = logged(
        gateway,
        json!({"event": "control", "command": ["stop", "dev.absent"]}),
    );
    assert_holds(text(&failed["error"]), "dev.absent");
}

#[test(docker)]
fn egress_decisions_are_logged() {
    let (gateway, port, name) = (&SHARED.0, SHARED.1.port(), "dev.egress");
    for (host, allowed) in [("allowed.test", true), ("denied.test", false)] {
        let curl = format!("curl -sS http://{host}:{port}/");
        gateway.client.login(name).run(&curl).ok();
        let event = logged(
            gateway,
            json!({"event": "egress", "sandbox": name, "host": host}),
        );
        assert!(
            has(&event, &json!({"port": port, "allowed": allowed})),
            "{event}"
        );
        assert!(allowed || event["reason"].is_string(), "{event}");
    }
}

#[test(docker)]
fn credential_use_is_logged_but_no_secret_variable_or_input_is() {
    let (gateway, name) = (&SHARED.0, "dev.secrets");
    let ssh = gateway
        .client
        .login(name)
        .with(&["-o", "SetEnv=LC_KEY=hush-accepted"]);
    // By stdin, as a command's own text is logged.
    let script = "printenv TOKEN LC_KEY
        curl -sS -d hush-body '127.0.0.1:3128/api/v1/messages?key=hush-query'
        curl -sS -X PUT 127.0.0.1:3128/api/other\n";
    let output = ssh.shell().feed(script).ok();
    for value in ["hush-profile", "hush-accepted", "hush-operator"] {
        assert_holds(&output, value);
    }
    start(&ssh, name);
    ssh.control("send dev.secrets ': hush-word'").ok();
    send(&ssh, name, ": hush-stdin");
    ssh.control("send dev.secrets 'hush-unclosed").arq_failure();
    ssh.login("arq")
        .exec("secret set api")
        .feed("hush-own")
        .ok();
    ssh.control("secret set api hush-misplaced").arq_failure();
    ssh.control("secret rm api").ok();

    let used = |method| {
        logged(
            gateway,
            json!({"event": "credential", "sandbox": name, "method": method}),
        )
    };
    assert_eq!(used("POST")["status"], 200);
    assert_holds(text(&used("POST")["route"]), "api");
    assert!(used("PUT")["reason"].is_string());
    logged(
        gateway,
        json!({"event": "control", "command": ["secret", "rm", "api"]}),
    );
    assert!(
        timeline(&ssh, name)
            .iter()
            .any(|event| event["command"][0] == "send")
    );
    let log = gateway.setup.dir.read(LOG);
    assert_eq!(log.lines().find(|line| line.contains("hush")), None);
}

#[test(docker)]
fn text_cannot_forge_a_line_or_drive_the_readers_terminal() {
    let (gateway, name) = (&SHARED.0, "dev.text");
    let ssh = gateway.client.login(name);
    let command = ": '\x1b]0;title\x07\u{9b}2J\x7f\u{202e}\u{2066}\r\n{\"event\":\"forged\"}\n'";
    ssh.run(command).ok();
    logged(
        gateway,
        json!({"event": "session", "sandbox": name, "command": command}),
    );
    assert!(
        on_disk(gateway)
            .iter()
            .all(|event| event["event"] != "forged")
    );
    let printed = |command| String::from_utf8(ssh.control(command).exits(0).stdout).unwrap();
    let (table, lines) = (printed("log dev.text"), printed("log dev.text --json"));
    assert!(!table.lines().any(|line| line.starts_with('{')), "{table}");
    for text in [gateway.setup.dir.read(LOG), table, lines] {
        assert_holds(&text, "title");
        let acts = |c: char| c.is_control() && c != '\n' || "\u{202e}\u{2066}".contains(c);
        assert!(!text.contains(acts), "{text:?}");
    }
}

#[test(docker)]
fn log_prints_one_sandboxs_past_and_follows_what_comes() {
    let (gateway, name) = (&SHARED.0, "dev.follow");
    let ssh = gateway.client.login(name);
    ssh.run(": earlier").ok();
    let follower = ssh
        .login("arq")
        .exec("log dev.follow --follow --json")
        .spawn();
    follower.expect(": earlier");
    ssh.run(": later; exit 42").exits(42);
    follower.expect(": later");
    ssh.control("profiles").ok();

    let table = ssh.control("log dev.follow").ok();
    assert!(
        table
            .lines()
            .any(|line| line.contains("session") && line.contains(": later")),
        "{table}"
    );
    let events = parse(
        &ssh.control(&format!("log {} --json", id_of(&ssh, name)))
            .ok(),
    );
    let all = on_disk(gateway);
    assert!(events.iter().any(|event| event["command"] == ": earlier"));
    for event in &events {
        assert!(event["sandbox"] == name && all.contains(event), "{event}");
    }
}
