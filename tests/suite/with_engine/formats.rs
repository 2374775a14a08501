//! What version 1 left in `tests/fixtures/v1` opens whole, and a newer format is left untouched.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use arq_tests::{
    Authority, Client, Cmd, Container, Gateway, Setup, Web, arq_gateway, assert_holds, docker,
    eventually, own_loopback, test_image,
};
use serde_json::{Value, json};

/// The fixtures' instance, which each test replaces with its own.
const INSTANCE: &str = "frozen-v1";
/// The sandbox that the grants, the log and the recording are about.
const KEPT: &str = "dev.kept";

fn fixture(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("fixtures/v1")
        .join(path)
}

/// The files beneath a folder, by their paths from it.
fn files(root: &Path) -> BTreeMap<String, String> {
    let find = Cmd::new("find").arg(root);
    let paths = find.args(["-type", "f", "-printf", "%P\\n"]).run().ok();
    let read = |path: &str| (path.into(), fs::read_to_string(root.join(path)).unwrap());
    paths.lines().map(read).collect()
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().expect("not a string")
}

/// The objects of `engine.json`, each with a `kind`, a `name` and `labels`.
fn objects(instance: &str) -> Vec<Value> {
    let json = fs::read_to_string(fixture("engine.json")).unwrap();
    serde_json::from_str(&json.replace(INSTANCE, instance)).unwrap()
}

fn id_of(sandbox: &str) -> String {
    let mut all = objects(INSTANCE).into_iter();
    let object = all.find(|it| it["labels"]["arq.name"] == sandbox).unwrap();
    text(&object["labels"]["arq.id"]).into()
}

/// A copy of the frozen config and state, which no gateway has opened yet.
struct Frozen(Setup);

impl Frozen {
    /// Its instance comes from the state, not from the config.
    fn new() -> Self {
        let this = Self::with_every_key();
        this.edit("gateway.toml", "\ninstance = ", "\n# instance = ");
        this
    }

    fn with_every_key() -> Self {
        let setup = Setup::sandboxed(test_image());
        let usual: String = fs::read_to_string(setup.save()).unwrap();
        let engine = usual.lines().find(|it| it.starts_with("host = ")).unwrap();
        for (from, to) in [("config", "."), ("state", "state")] {
            for (path, content) in files(&fixture(from)) {
                let content = content.replace(INSTANCE, &setup.instance().name);
                setup.dir.write(&format!("{to}/{path}"), content);
            }
        }
        let keys = setup.dir.read("keys/alice") + &setup.key.public();
        setup.dir.write("keys/alice", keys);
        let keygen = Cmd::new("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-f"]);
        keygen.arg(setup.dir.path("state/host_key")).run().ok();
        let this = Self(setup);
        this.edit("gateway.toml", "example.com/dev:1", test_image());
        let frozen_engine = "host = \"unix:///var/run/docker.sock\"";
        this.edit("gateway.toml", frozen_engine, engine);
        this
    }

    #[track_caller]
    fn edit(&self, file: &str, from: &str, to: &str) {
        let before = self.0.dir.read(file);
        assert_holds(&before, from);
        self.0.dir.write(file, before.replace(from, to));
    }

    /// Makes the volumes and stopped containers of the sandboxes whose names start with `prefix`.
    /// Each volume holds a file `volume` with its own name.
    fn put_on_engine(&self, prefix: &str, format: &str) {
        let mut options = vec!["--network=none".to_owned()];
        for mut object in objects(&self.0.instance().name) {
            if !text(&object["labels"]["arq.name"]).starts_with(prefix) {
                continue;
            }
            object["labels"]["arq.format"] = format.into();
            // As after any upgrade, so that this stand-in is replaced and never started.
            if let Some(shape) = object["labels"].get_mut("arq.shape") {
                *shape = "0000000000000000".into();
            }
            let labels = object["labels"].as_object().unwrap().iter();
            let labels = labels.map(|(key, value)| format!("--label={key}={}", text(value)));
            let name = text(&object["name"]);
            if object["kind"] == "volume" {
                docker(["volume", "create", name]).args(labels).run().ok();
                options.push(format!("--volume={name}:/volumes/{name}"));
            } else {
                let create = docker(["create", "--network=none", "--name", name]);
                create.args(labels).arg(test_image()).run().ok();
            }
        }
        let writer = Container::start_with(&options.iter().map(String::as_str).collect::<Vec<_>>());
        let fill = "cd /volumes && for name in *; do echo $name >$name/volume; done \
                    && chown -R 1000:1000 .";
        writer.exec(fill).run().ok();
    }

    fn command(&self, subcommand: &str) -> Cmd {
        arq_gateway([subcommand, "--config", &self.0.dir.path("gateway.toml")])
    }

    fn serve(self) -> Gateway {
        Gateway::serve(self.0)
    }

    /// Asserts that the gateway asks for an upgrade, and changes no file.
    #[track_caller]
    fn assert_refused(&self) {
        let before = files(self.0.dir.root());
        for subcommand in ["serve", "check"] {
            let output = self.command(subcommand).run().exits(1);
            assert_holds(&(output.text() + &output.stderr), "upgrade arq-gateway");
        }
        assert_eq!(files(self.0.dir.root()), before);
    }
}

#[test(docker)]
fn the_config_and_key_files_pass_check_with_no_warning() {
    let frozen = Frozen::with_every_key();
    frozen.edit("gateway.toml", "frozen-box", &Container::shared().name);
    frozen.0.dir.write("ca.pem", Authority::default().pem());
    let report = frozen.command("check").run().ok();
    assert_holds(&report, "admin alice: 4 keys");
    assert_holds(&report, "user bob@example.com: certificates only");
    assert_holds(&report, "on the guest transport");
    // The one line that is not `ok` says that the image of `built` is not built yet.
    let others: Vec<_> = report.lines().filter(|it| !it.starts_with("ok")).collect();
    assert!(
        matches!(others[..], [line] if line.contains("profile built: the image")),
        "{report}"
    );
}

#[test(docker)]
fn sandboxes_come_up_with_their_files_and_leftovers_are_removed() {
    let frozen = Frozen::new();
    frozen.put_on_engine("", "1");
    let gateway = frozen.serve();
    let (ssh, instance) = (&gateway.client, gateway.instance());

    let listed = ssh.control("ls --json").json();
    let mut rows: Vec<_> = (listed.as_array().unwrap().iter())
        .map(|row| ["name", "owner", "state"].map(|key| text(&row[key])))
        .collect();
    rows.sort();
    assert_eq!(
        rows,
        [[KEPT, "alice", "stopped"], ["team.a", "alice", "stopped"]]
    );
    eventually("the leftovers are removed, in the background", || {
        instance.containers(&[]).len() == 2
            && instance.volumes(&["arq.name=dev.half"]).is_empty()
            && instance.volumes(&["arq.lifetime=ephemeral"]).is_empty()
    });

    for (sandbox, home) in [(KEPT, "home"), ("team.a", "shared-home")] {
        let own = format!("arq.name={sandbox}");
        let volumes = [
            instance.volumes(&["arq.role=workspace", &own]),
            instance.volumes(&[&format!("arq.role={home}")]),
        ];
        let read = ssh.login(sandbox).run("cat /workspace/volume ~/volume");
        assert_eq!(read.ok(), volumes.concat().join("\n"));
    }
    let kept = ssh.control(&format!("inspect {KEPT} --json")).json();
    assert_eq!(kept["id"], id_of(KEPT));
    assert_eq!(
        [&kept["cpus"], &kept["memory"]],
        [&json!(1.5), &json!(768 << 20)]
    );

    // Its marker says that the main terminal has run before.
    ssh.control(&format!("start {KEPT}")).ok();
    eventually("the program resumes", || {
        let screen = ssh.control(&format!("peek {KEPT}")).ok();
        screen.contains("agent --bypass --resume")
    });

    // Only names that have not changed are found and removed.
    for command in ["rm --force dev.kept", "rm --force team.a", "rm --home team"] {
        ssh.control(command).ok();
    }
    assert!(instance.is_empty());
}

#[test(docker)]
fn grants_previews_and_secrets_apply() {
    let (frozen, address) = (Frozen::new(), own_loopback());
    let web = Web::options().at(address, 80).start();
    frozen.edit("gateway.toml", "127.0.0.2", &address.to_string());
    frozen.put_on_engine(KEPT, "1");
    let gateway = frozen.serve();
    let ssh = gateway.client.login(KEPT);
    let status = |url: &str| {
        let curl = format!("curl -sS -o /dev/null -w '%{{http_code}}' {url}");
        ssh.run(&curl).ok()
    };
    for host in ["listed", "filed", "sandbox", "profile"] {
        let url = format!("http://{host}.example.com/");
        assert_eq!(status(&url), "200", "{host}");
    }
    assert_eq!(status("http://other.example.com/"), "403");

    assert_eq!(status("http://127.0.0.1:3128/local/v1"), "200");
    let request = web.requests().pop().unwrap();
    assert_eq!(request["headers"]["authorization"], "Bearer placeholder");

    let grants = fixture(&format!("state/grants/sandbox-{}.json", id_of(KEPT)));
    let grants: Value = serde_json::from_slice(&fs::read(grants).unwrap()).unwrap();
    let serve = "nohup python3 -m http.server -b 127.0.0.1 8000 >/dev/null 2>&1 &";
    ssh.run(serve).ok();
    assert_eq!(
        ssh.control(&format!("preview {KEPT} 8000")).ok(),
        format!(
            "https://{}.preview.example.com/",
            text(&grants["previews"]["8000"])
        )
    );
}

/// The frozen log's lines about a sandbox, oldest first.
fn frozen_timeline(sandbox: &str) -> String {
    let log: String = files(&fixture("state/audit")).into_values().collect();
    let field = format!("\"sandbox\":\"{sandbox}\"");
    let lines: Vec<_> = log.lines().filter(|line| line.contains(&field)).collect();
    assert!(!lines.is_empty());
    lines.join("\n")
}

#[track_caller]
fn timeline(ssh: &Client, sandbox: &str) -> String {
    ssh.control(&format!("log {sandbox} --json")).ok()
}

#[test(docker)]
fn the_log_and_the_recording_print() {
    let gateway = Frozen::new().serve();
    let ssh = &gateway.client;
    // The id of a `container` profile's sandbox is derived, and must stay the same.
    for sandbox in [KEPT, "box"] {
        assert_holds(&timeline(ssh, sandbox), &frozen_timeline(sandbox));
    }
    let table = ssh.control(&format!("log {KEPT}")).ok();
    assert_holds(&table, "host=sandbox.example.com");

    let recordings = files(&fixture("state/recordings"));
    let listed = ssh.control(&format!("recordings {KEPT} --json")).json();
    assert_eq!(listed.as_array().unwrap().len(), recordings.len());
    for (row, cast) in listed.as_array().unwrap().iter().zip(recordings.values()) {
        let printed = ssh.control(&format!("recording {KEPT} {}", text(&row["id"])));
        assert_eq!(printed.exits(0).stdout, cast.as_bytes());
    }
}

#[test(docker)]
fn a_newer_state_dir_is_refused_untouched() {
    let frozen = Frozen::new();
    frozen.edit("state/format", "1", "2");
    frozen.assert_refused();
}

#[test(docker)]
fn newer_grants_are_refused_untouched_whatever_their_shape() {
    let frozen = Frozen::new();
    let newer = json!({ "format": 2, "hosts": [{ "name": "example.com" }] });
    let file = "state/grants/profile-dev.json";
    frozen.0.dir.write(file, newer.to_string());
    frozen.assert_refused();
}

#[test(docker)]
fn newer_audit_lines_are_passed_over_and_kept() {
    let (frozen, file) = (Frozen::new(), "state/audit/audit.jsonl");
    let newer = frozen_timeline(KEPT).replace("\"format\":1", "\"format\":2");
    let before = frozen.0.dir.read(file) + &newer + "\n";
    frozen.0.dir.write(file, &before);
    let gateway = frozen.serve();
    let printed = timeline(&gateway.client, KEPT);
    assert_holds(&printed, &frozen_timeline(KEPT));
    assert!(!printed.contains("\"format\":2"), "{printed}");
    assert!(gateway.setup.dir.read(file).starts_with(&before));
}

#[test(docker)]
fn sandboxes_with_newer_labels_are_refused_untouched() {
    let frozen = Frozen::new();
    frozen.put_on_engine("", "2");
    let running = frozen.0.instance().container(KEPT);
    docker(["start", &running]).run().ok();
    let on_engine = |setup: &Setup| {
        let instance = setup.instance();
        let inspect = docker([
            "inspect",
            "--format={{.Id}} {{.State.Status}} {{.State.Pid}}",
        ]);
        let containers = inspect.args(instance.containers(&[])).run().ok();
        let mut state = files(&setup.dir.root().join("state"));
        state.retain(|path, _| !path.starts_with("audit/"));
        (containers, instance.volumes(&[]), state)
    };
    let before = on_engine(&frozen.0);

    let gateway = frozen.serve();
    assert_asks_for_an_upgrade(&gateway.client);
    assert_eq!(on_engine(&gateway.setup), before);
}

/// Whatever would enter or change the frozen sandboxes is refused, on either engine.
pub(super) fn assert_asks_for_an_upgrade(ssh: &Client) {
    for sandbox in [KEPT, "team.a"] {
        assert_holds(&ssh.login(sandbox).run("true").arq_failure(), "upgrade");
    }
    for command in [
        "stop --force dev.kept",
        "fork dev.kept dev.copy",
        "rm --force dev.kept",
        "rm --force team.a",
        "rm --home team",
    ] {
        assert_holds(&ssh.control(command).arq_failure(), "upgrade");
    }
}
