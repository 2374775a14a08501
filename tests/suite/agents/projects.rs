//! The sample projects of `tests/projects`, from nothing to green tests: in the shipped profiles, as
//! a user who is no admin, with only `ssh`.

use std::time::Duration;

use arq_tests::{
    Authority, Client, Cmd, Container, Gateway, Scratch, Web, assert_holds, docker, own_loopback,
    python,
};

use super::mocks::Mock;
use super::{offer_images, shipped_setup};

const PROJECTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/projects");
const MIRROR: &str = "mirror.example.com";
const SLOW: Duration = Duration::from_secs(300);

fn image(name: &str) -> String {
    let build = Cmd::new(format!("{PROJECTS}/images/build.sh")).arg(name);
    build.deadline(Duration::from_secs(1200)).run().ok()
}

/// A team's gateway, and its mirror of packages, which no sandbox may reach yet.
struct Team {
    gateway: Gateway,
    authority: Authority,
    _mirror: (Web, Scratch),
}

impl Team {
    fn start() -> Self {
        Self::with_egress("")
    }

    /// With one more line in the shipped profiles' `egress`.
    fn with_egress(line: &str) -> Self {
        let (folder, authority, address) =
            (Scratch::default(), Authority::default(), own_loopback());
        let wheels = Container::running(&image("browser"), &["--network=none"], &["sleep", "600"]);
        docker([
            "cp",
            &format!("{}:/opt/wheels", wheels.name),
            &folder.path("wheels"),
        ])
        .run()
        .ok();
        let fill = python()
            .arg(format!("{PROJECTS}/mirror.py"))
            .arg(folder.root());
        fill.arg(format!("https://{MIRROR}")).run().ok();
        let mirror = Web::options().at(address, 443).tls(&authority, &[MIRROR]);
        let mirror = mirror.folder(&folder.path("")).start();

        let setup = offer_images(shipped_setup(&Mock::model_api()));
        let pin =
            format!("keep_setup_hosts = true\n{line}\nhosts = {{ '{MIRROR}' = '{address}' }}");
        let config = (setup.dir.read("gateway.toml"))
            .replace("arq-tests-postgres:none", &image("postgres"))
            .replace("keep_setup_hosts = true", &pin);
        assert_holds(&config, "admin = true");
        setup.dir.write(
            "gateway.toml",
            config.replace("admin = true", "admin = false"),
        );
        Self {
            gateway: Gateway::serve(setup),
            authority,
            _mirror: (mirror, folder),
        }
    }

    fn control(&self, command: &str) -> arq_tests::Output {
        let control = self.gateway.client.login("arq");
        control.exec(command).deadline(SLOW).run()
    }

    /// Makes a sandbox, copies the project in with the mirror's authority, and runs its set-up.
    fn equip(&self, project: &str, flags: &str, setup: &str) -> Client {
        let name = format!("claude.{project}");
        self.control(&format!("new {name} {flags}")).ok();
        let ssh = self.gateway.client.login(&name);
        let files = Cmd::new("tar").args(["-cC", &format!("{PROJECTS}/{project}"), "."]);
        ssh.exec("tar -x").feed(files.run().exits(0).stdout).ok();
        ssh.exec("cat >ca.pem").feed(self.authority.pem()).ok();

        let done = self.control(&format!("setup {name} --wide --force --command '{setup}'"));
        assert_holds(&done.exits(0).stderr, &format!("stay granted: {MIRROR}"));
        ssh
    }

    /// Has a browser on the user's machine go through `journey` of `browser.py`, in a preview.
    fn browse(&self, journey: &str, sandbox: &str, port: u16) -> String {
        let url = self
            .control(&format!("preview {sandbox} {port} --wait 60s"))
            .ok();
        let laptop = Container::running(
            &image("browser"),
            &["--network=host", "--shm-size=1g"],
            &["sleep", "600"],
        );
        let script = include_str!("../../projects/browser.py");
        let browser = docker(["exec", "-i", &laptop.name, "python3", "-", journey, &url]);
        browser.deadline(SLOW).feed(script).ok()
    }
}

#[test(docker, projects)]
fn python_passes_its_tests_against_a_real_postgres_and_a_fork_has_its_rows() {
    let team = Team::start();
    let ssh = team.equip("python", "--with db", "sh setup.sh");
    let test = ".venv/bin/python -m unittest";
    assert_holds(&ssh.run(test).exits(0).stderr, "Ran 1 test");

    // The server is busy writing while it is forked.
    let count = |ssh: &Client| {
        ssh.run(".venv/bin/python notes.py count")
            .ok()
            .parse::<u64>()
            .unwrap()
    };
    let writer = ssh.exec(".venv/bin/python notes.py write").spawn();
    writer.expect("writing");
    let before = count(&ssh);
    team.control("fork claude.python claude.copy").ok();
    let copy = ssh.login("claude.copy");
    assert!((before..=count(&ssh)).contains(&count(&copy)));
    copy.run(test).exits(0);
}

#[test(docker, projects)]
fn rust_passes_its_tests_in_an_image_laid_out_like_the_official_one() {
    let team = Team::start();
    let ssh = team.equip("rust", &format!("--image {}", image("rust")), "cargo fetch");
    let tested = ssh
        .exec("cargo test && claude --version")
        .deadline(SLOW)
        .run()
        .ok();
    assert_holds(&tested, "1 passed");
    assert_holds(&tested, "(Claude Code)");
}

#[test(docker, projects)]
fn node_passes_its_tests_and_a_browser_uses_its_dev_server_through_a_preview() {
    let team = Team::start();
    let ssh = team.equip("node", "", "npm install");
    assert_holds(&ssh.run("npm test").ok(), "pass 1");
    let _server = ssh.exec("npm run dev").deadline(SLOW).spawn();
    assert_eq!(
        team.browse("greeting", "claude.node", 5173),
        "Hello, reader"
    );
}

#[test(docker, projects)]
fn maven_fetches_a_dependency_with_no_settings() {
    // As on Kubernetes, where only the proxy variables lead out.
    let team = Team::with_egress("resolver = false");
    let trust =
        "keytool -importcert -noprompt -file ca.pem -keystore .mvn/trust -storepass throwaway";
    let flags = format!("--image {}", image("maven"));
    let ssh = team.equip(
        "maven",
        &flags,
        &format!("{trust} && mvn --batch-mode validate"),
    );
    ssh.run("test ! -e ~/.m2/settings.xml").ok();
    ssh.run("test -s ~/.m2/repository/com/example/greet/1.0/greet-1.0.jar")
        .ok();
}

#[test(docker, projects)]
fn code_server_opens_edits_and_saves_a_file() {
    let team = Team::start();
    team.control(&format!("new claude --image {}", image("editor")))
        .ok();
    let ssh = team.gateway.client.login("claude");
    ssh.run("echo first >notes.txt; mkdir .vscode").ok();
    let settings = ssh.exec("cat >.vscode/settings.json");
    settings.feed(r#"{"files.autoSave": "off"}"#).ok();
    let serve = "code-server --auth none --disable-workspace-trust --disable-update-check \
 --bind-addr 127.0.0.1:8080 /workspace";
    let _server = ssh.exec(serve).deadline(SLOW).spawn();
    team.browse("editor", "claude", 8080);
    assert_eq!(ssh.run("cat notes.txt").ok(), "edited first");
}
