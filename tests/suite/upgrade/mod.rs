//! What the released gateway leaves behind, running or stored, opens whole with this build.

use std::time::Duration;

use arq_tests::sftp::Sftp;
use arq_tests::{
    Client, Cmd, Gateway, Setup, Terminal, Web, assert_holds, eventually, extend_test_image,
    test_image,
};
use serde_json::{Value, json};

const RUNNING: &str = "dev.running";
const STOPPED: &str = "dev.stopped";
/// Sandboxes whose image declares a `VOLUME` inside the workspace, and one inside the home.
const NESTED_RUNNING: &str = "nested.running";
const NESTED_STOPPED: &str = "nested.stopped";
const ALL: [&str; 4] = [RUNNING, STOPPED, NESTED_RUNNING, NESTED_STOPPED];

/// Each holds the name of the sandbox that wrote it. The last two lie beneath the image's volumes.
const FILES: [&str; 4] = ["~/own", "own", "~/.cache/own", "data/own"];
const SECRET: &str = "a-made-up-secret";

#[test(docker, history)]
fn all_that_the_released_gateway_left_opens_with_this_one() {
    let outside = Web::start();
    let mut released = start_released(setup(&outside));
    use_every_feature(&released.client, &outside);
    let before = Snapshot::of(&released);
    released.terminate().exits(0);

    let gateway = released.restart();
    let ssh = &gateway.client;
    before.assert_kept_in(&Snapshot::of(&gateway));
    assert_main_terminal_lives(ssh);
    assert_old_guest_serves(ssh);
    assert_grants_and_secret_apply(ssh, &outside);
    assert_holds(&browse(&gateway, &before.preview), RUNNING);
    for name in ALL {
        assert_has_files(ssh, name, name);
    }
    assert_eq!(
        running_processes(&gateway),
        before.processes,
        "a running sandbox was restarted"
    );

    for name in [RUNNING, NESTED_RUNNING, NESTED_STOPPED] {
        let fork = format!("{name}-fork");
        ssh.control(&format!("fork {name} {fork}")).ok();
        assert_has_files(ssh, &fork, name);
        ssh.control(&format!("rm --force {fork}")).ok();
    }

    // Another limit makes the gateway replace each container at its next start.
    let gateway = gateway.reconfigure(|setup| {
        setup
            .set("profiles.dev", "memory = '1GiB'")
            .set("profiles.nested", "memory = '1GiB'")
    });
    let ssh = &gateway.client;
    for name in ALL {
        let container = gateway.instance().container(name);
        ssh.control(&format!("stop --force {name}")).ok();
        assert_has_files(ssh, name, name);
        assert_ne!(gateway.instance().container(name), container, "{name}");
    }
    ssh.control(&format!("start {RUNNING}")).ok();
    expect_on_screen(ssh, "args: --resume.");

    for name in ALL {
        ssh.control(&format!("rm --force {name}")).ok();
    }
    eventually("nothing is left on the engine", || {
        gateway.instance().is_empty()
    });
}

fn start_released(setup: Setup) -> Gateway {
    let build = Cmd::new(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/suite/upgrade/build.sh"
    ));
    let binary = build.deadline(Duration::from_secs(1800)).run().ok();
    setup.save();
    Gateway::serve_binary(binary, setup)
}

/// It may use only settings that the released gateway knows.
fn setup(outside: &Web) -> Setup {
    let nested = extend_test_image(
        "USER root
         RUN install -d -o dev /workspace/data /home/dev/.cache
         USER dev
         VOLUME /workspace/data /home/dev/.cache",
    );
    let command = r#"command = ['sh', '-c', 'echo "args: $*."; exec bash --norc', 'main']"#;
    let hosts = ["sandbox", "profile", "other"].map(|name| format!("'{name}.test' = '127.0.0.1'"));
    let hosts = format!("hosts = {{ {} }}", hosts.join(", "));
    let upstream = format!("upstream = 'http://{}'", outside.address);
    Setup::sandboxed(test_image())
        .set("", "preview_listen = '127.0.0.1:0'")
        .set("", "preview_url = 'http://{token}.preview.test/'")
        .set("profiles.dev", command)
        .set("profiles.dev", "detachable = true")
        .set("profiles.dev", "record = true")
        .set("profiles.dev", "resume_args = ['--resume']")
        .set("users.alice", "admin = true")
        .set("profiles.dev.egress", &hosts)
        .set("profiles.dev.credentials.api", &upstream)
        .set("profiles.dev.credentials.api", "header = 'x-token'")
        .set("profiles.dev.credentials.api", "paths = ['/v1']")
        .set("profiles.nested", &format!("image = '{nested}'"))
}

fn use_every_feature(ssh: &Client, outside: &Web) {
    ssh.login("arq").exec("secret set api").feed(SECRET).ok();
    for name in ALL {
        let write = format!(
            "mkdir -p data ~/.cache; echo {name} | tee {}",
            FILES.join(" ")
        );
        ssh.login(name).run(&write).ok();
    }
    ssh.login(STOPPED).tty().run("echo recorded").ok();

    ssh.control(&format!("start {RUNNING}")).ok();
    type_line(ssh, "kept=$((6 * 7)); echo before-$kept");
    expect_on_screen(ssh, "before-42");
    let serve = "setsid python3 -m http.server -b 127.0.0.1 8000 </dev/null >/dev/null 2>&1 &";
    ssh.login(RUNNING).run(serve).ok();

    let port = outside.port();
    let allow = |words: String| ssh.control(&format!("allow {words}")).ok();
    allow(format!("{RUNNING} sandbox.test:{port}"));
    allow(format!("--profile dev profile.test:{port}"));
    assert_grants_and_secret_apply(ssh, outside);

    for name in [STOPPED, NESTED_STOPPED] {
        ssh.control(&format!("stop --force {name}")).ok();
    }
}

/// What a gateway shows of all that must outlast it.
struct Snapshot {
    host_key: String,
    sandboxes: Vec<Value>,
    processes: Vec<Value>,
    secrets: Value,
    preview: String,
    /// The audit lines of each sandbox.
    timelines: [String; 4],
    recordings: Vec<String>,
}

impl Snapshot {
    fn of(gateway: &Gateway) -> Self {
        let ssh = &gateway.client;
        let summary = |row: &Value| json!([row["name"], row["id"], row["owner"], row["state"]]);
        let mut sandboxes: Vec<_> = rows(ssh, "ls").iter().map(summary).collect();
        sandboxes.sort_by_key(Value::to_string);
        Self {
            host_key: gateway.setup.dir.read("state/host_key"),
            sandboxes,
            processes: running_processes(gateway),
            secrets: rows(ssh, "secret ls")
                .iter()
                .map(|row| row["name"].clone())
                .collect(),
            preview: ssh.control(&format!("preview {RUNNING} 8000")).ok(),
            timelines: ALL.map(|name| ssh.control(&format!("log {name} --json")).ok()),
            recordings: vec![
                recording_of(ssh, RUNNING, "before-42"),
                recording_of(ssh, STOPPED, "recorded"),
            ],
        }
    }

    fn assert_kept_in(&self, later: &Self) {
        assert!(later.host_key == self.host_key, "the host key has changed");
        assert_eq!(self.sandboxes.len(), ALL.len());
        assert_eq!(later.sandboxes, self.sandboxes);
        assert_eq!(later.secrets, self.secrets);
        assert_eq!(later.preview, self.preview);
        for (timeline, earlier) in later.timelines.iter().zip(&self.timelines) {
            assert_holds(earlier, "mkdir -p data");
            assert_holds(timeline, earlier);
        }
        for (recording, earlier) in later.recordings.iter().zip(&self.recordings) {
            assert_holds(recording, earlier);
        }
    }
}

#[track_caller]
fn rows(ssh: &Client, command: &str) -> Vec<Value> {
    serde_json::from_value(ssh.control(&format!("{command} --json")).json()).unwrap()
}

/// The sandbox's oldest recording, once it holds `text`.
#[track_caller]
fn recording_of(ssh: &Client, sandbox: &str, text: &str) -> String {
    let mut recording = String::new();
    eventually(&format!("{text:?} is recorded"), || {
        if let Some(oldest) = rows(ssh, &format!("recordings {sandbox}")).first() {
            let id = oldest["id"].as_str().unwrap();
            recording = ssh.control(&format!("recording {sandbox} {id}")).ok();
        }
        recording.contains(text)
    });
    recording
}

/// Identifies the first process of each running sandbox, which is its guest.
fn running_processes(gateway: &Gateway) -> Vec<Value> {
    let identify = |name| {
        let container = gateway.instance().describe(name);
        let state = &container["State"];
        assert_eq!(state["Running"], true, "{name}");
        json!([container["Id"], state["Pid"], state["StartedAt"]])
    };
    [RUNNING, NESTED_RUNNING].map(identify).into()
}

#[track_caller]
fn type_line(ssh: &Client, line: &str) {
    let send = ssh.login("arq").exec(&format!("send {RUNNING} -"));
    send.feed(line).ok();
}

#[track_caller]
fn expect_on_screen(ssh: &Client, text: &str) {
    eventually(&format!("the main terminal shows {text:?}"), || {
        ssh.control(&format!("peek {RUNNING}")).ok().contains(text)
    });
}

/// The shell still has its variable, and can be steered, attached to and recorded.
fn assert_main_terminal_lives(ssh: &Client) {
    type_line(ssh, "echo sent-$kept");
    expect_on_screen(ssh, "sent-42");

    let terminal = Terminal::run(ssh.login(RUNNING).tty().shell(), 24, 80);
    terminal.process.expect("before-42");
    terminal.press("echo typed-$kept\r");
    terminal.process.expect("typed-42");
    eventually("the new output is recorded", || {
        let newest = ssh.control(&format!("recording {RUNNING}")).ok();
        newest.contains("typed-42")
    });
}

fn assert_old_guest_serves(ssh: &Client) {
    let inside = ssh.login(RUNNING);
    assert_eq!(inside.exec("cat; exit 7").feed("in").exits(7).text(), "in");
    assert_holds(&inside.tty().run("tty").ok(), "/dev/pts/");
    Sftp::start(&inside).finish().exits(0);
    let tunnel = inside.tunnel("127.0.0.1:8000");
    assert_holds(&tunnel.feed("GET /own HTTP/1.0\r\n\r\n").ok(), RUNNING);
    let details = ssh.control(&format!("inspect {RUNNING} --json")).json();
    assert!(details["disk"]["workspace"].as_u64() > Some(0), "{details}");
}

fn assert_grants_and_secret_apply(ssh: &Client, outside: &Web) {
    let status = |sandbox: &str, url: &str| {
        let curl = format!("curl -sS -o /dev/null -w '%{{http_code}}' {url}");
        ssh.login(sandbox).run(&curl).ok()
    };
    let url = |host: &str| format!("http://{host}.test:{}/", outside.port());
    assert_eq!(status(RUNNING, &url("sandbox")), "200");
    assert_eq!(status(RUNNING, &url("profile")), "200");
    assert_eq!(status(RUNNING, &url("other")), "403");
    assert_eq!(status(STOPPED, &url("sandbox")), "403");
    assert_eq!(status(STOPPED, &url("profile")), "200");

    assert_eq!(status(RUNNING, "http://127.0.0.1:3128/api/v1"), "200");
    let request = outside.requests().pop().unwrap();
    assert_eq!(request["headers"]["x-token"], SECRET);
}

/// Fetches the file `own` through a preview.
#[track_caller]
fn browse(gateway: &Gateway, url: &str) -> String {
    let route = format!("::{}", gateway.address_for("serving previews"));
    Cmd::new("curl")
        .args(["-q", "-fsS", "--noproxy", "*", "--connect-to", &route])
        .arg(format!("{url}own"))
        .run()
        .ok()
}

#[track_caller]
fn assert_has_files(ssh: &Client, sandbox: &str, writer: &str) {
    let read = ssh.login(sandbox).run(&format!("cat {}", FILES.join(" ")));
    assert_eq!(read.ok(), [writer; FILES.len()].join("\n"), "{sandbox}");
}
