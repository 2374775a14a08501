//! A forge on loopback (`agents/forge.py`), and its repositories as the server has them.

use std::io::{BufRead, BufReader};
use std::time::Duration;

use serde_json::Value;

use crate::client::Client;
use crate::process::{Cmd, Process};
use crate::run::python;
use crate::scratch::Scratch;
use crate::setup::Setup;

/// Ended with the value.
pub struct Forge {
    pub dir: Scratch,
    pub port: u16,
    kind: &'static str,
    _process: Process,
}

impl Forge {
    /// What it demands, and no sandbox may learn.
    pub const TOKEN: &str = "forge-3b9d1f60c2a84e57";

    /// It has `team/app` and `team/other`, each with a README on `main`.
    pub fn start(kind: &'static str) -> Self {
        let dir = Scratch::default();
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/agents/forge.py");
        let server = python().args(["-B", script, &dir.path(""), kind, Self::TOKEN]);
        let (mut process, stdout) = server.deadline(Duration::from_secs(1800)).spawn_unread();
        let mut line = String::new();
        BufReader::new(stdout).read_line(&mut line).unwrap();
        let Some(port) = line.trim().strip_prefix("listening on ") else {
            panic!("the forge did not start: {:?}", process.wait())
        };
        let forge = Self {
            port: port.parse().unwrap(),
            dir,
            kind,
            _process: process,
        };
        for name in ["team/app", "team/other"] {
            forge.commit(name, "main", &format!("echo {name} >README"));
        }
        forge
    }

    pub fn url(&self, path: &str) -> String {
        format!("https://git.example.com:{}/{path}", self.port)
    }

    /// The lines of the table `[forges.work]`.
    pub fn settings(&self) -> [String; 4] {
        [
            format!("url = '{}'", self.url("")),
            format!("kind = '{}'", self.kind),
            format!("ca_file = '{}'", self.dir.path("ca.pem")),
            "hosts = { 'git.example.com' = '127.0.0.1', 'storage.example.com' = '127.0.0.1' }"
                .into(),
        ]
    }

    /// Makes it the forge `work` of the profile `dev`.
    pub fn add_to(&self, setup: Setup) -> Setup {
        let setup = setup.set("profiles.dev.git", "forges = ['work']");
        (self.settings().iter()).fold(setup, |setup, line| setup.set("forges.work", line))
    }

    pub fn give_token(ssh: &Client) {
        ssh.login("arq")
            .exec("secret set work")
            .feed(Self::TOKEN)
            .ok();
    }

    /// Runs `script` in a clone of the repository, which is made if need be, and pushes all that it
    /// has changed to `branch` as one commit.
    #[track_caller]
    pub fn commit(&self, path: &str, branch: &str, script: &str) {
        self.shell(&format!(
            "git init -q --bare -b main {path}.git; git clone -q {path}.git work; cd work; {script}
            git add --ignore-removal .; git commit -qm 'Change {branch}'
            git push -q origin HEAD:refs/heads/{branch}; cd ..; rm -rf work"
        ));
    }

    /// Runs git in the repository.
    #[track_caller]
    pub fn git(&self, path: &str, arguments: &str) -> String {
        self.shell(&format!("git -C {path}.git {arguments}"))
    }

    #[track_caller]
    fn shell(&self, script: &str) -> String {
        let identity =
            "[user]\nname = Seed\nemail = seed@example.com\n[init]\ndefaultBranch = main";
        let shell = Cmd::new("sh")
            .args(["-ec", script])
            .current_dir(self.dir.root());
        let shell = shell.env("GIT_CONFIG_GLOBAL", self.dir.write("gitconfig", identity));
        shell.deadline(Duration::from_secs(600)).run().ok()
    }

    /// The pull requests that have been opened.
    pub fn pulls(&self) -> Vec<Value> {
        let lines = std::fs::read_to_string(self.dir.path("pulls")).unwrap_or_default();
        lines
            .lines()
            .map(|it| serde_json::from_str(it).unwrap())
            .collect()
    }
}
