//! The control commands of a gateway on the fake engine, and clients that need no SSH.

use std::sync::Arc;

use serde_json::Value;
use tokio::task::JoinSet;

use crate::auth::Identity;
use crate::control::{Control, ControlServices};
use crate::engine::fake::FakeEngine;
use crate::model::names::SandboxId;
use crate::runtime::Share;
use crate::session::fake::{self, Finished, Parts, Running};
use crate::session::{ConnectionContext, Exit, RequestKind, SessionRequest, Terminal};
use crate::team::{Departures, Reloader};

const CONFIG: &str = "
host_alias = 'gw'
users.alice = { authorized_keys = 'a' }
users.bob = { authorized_keys = 'b' }
users.root = { authorized_keys = 'r', admin = true }
[profiles.dev]
image = 'image'
detachable = true
egress.approvals = true
credentials.api = { upstream = 'https://api.example.com', header = 'x-key', paths = ['/v1'] }
[profiles.team]
image = 'image'
home = 'shared'
";

/// Every command that names a sandbox which exists, with `X` for that.
pub const ON_A_SANDBOX: [&str; 32] = [
    "share X root",
    "unshare X root",
    "restart X",
    "checkpoint X",
    "checkpoints X",
    "checkpoints X --rm 1",
    "diff X",
    "rewind X",
    "export X",
    "fork X@1 dev.copy",
    "pr X",
    "home apply X",
    "wait X",
    "result X",
    "usage X",
    "send X --key Up",
    "inbox --dismiss X",
    "inspect X",
    "stop X --force",
    "rm X --force",
    "fork X dev.copy",
    "watch X",
    "peek X",
    "send X text",
    "log X",
    "recordings X",
    "recording X",
    "egress X",
    "allow X example.com",
    "revoke X example.com",
    "preview X 8000",
    "preview X 8000 --close",
];

pub struct Gateway {
    pub engine: FakeEngine,
    control: Arc<Control>,
    parts: Parts,
}

/// One user's connection to the login `arq`.
#[derive(Clone)]
pub struct Client {
    control: Arc<Control>,
    connection: Arc<ConnectionContext>,
    terminal: Option<Terminal>,
}

impl Gateway {
    pub fn start() -> Self {
        let parts = Parts::start(CONFIG);
        let departures = Departures {
            team: parts.team.clone(),
            sandboxes: parts.sandboxes.clone(),
            egress: parts.egress.clone(),
            secrets: parts.secrets.clone(),
            notifier: parts.notifier.clone(),
            ledger: parts.ledger.clone(),
            tasks: parts.tasks.clone(),
            turns: Share::new(1),
        };
        let no_file = parts.state.path().join("gateway.toml");
        let control = Control::new(ControlServices {
            team: parts.team.clone(),
            departures: departures.into(),
            reloader: Reloader::new(&no_file, parts.config.clone()).into(),
            host_key: parts.state.host_key().unwrap().public_key().clone(),
            sandboxes: parts.sandboxes.clone(),
            egress: parts.egress.clone(),
            secrets: parts.secrets.clone(),
            inbox: parts.inbox.clone(),
            ledger: parts.ledger.clone(),
            notifier: parts.notifier.clone(),
            checkpoints: parts.checkpoints.clone(),
            sessions: parts.sessions.clone(),
            audit: parts.audit.clone(),
        });
        Self {
            engine: parts.engine.clone(),
            control: Arc::new(control),
            parts,
        }
    }

    pub fn client(&self, user: &str) -> Client {
        self.client_with_key(user, "")
    }

    /// A client whose key has these `authorized_keys` options.
    pub fn client_with_key(&self, user: &str, options: &str) -> Client {
        let identity = Identity::for_test(&self.parts.config, user, options);
        Client {
            control: self.control.clone(),
            connection: Arc::new(ConnectionContext::for_test(identity, "arq")),
            terminal: None,
        }
    }

    /// Reloads the config with `from` replaced by `to`.
    pub fn reload(&self, from: &str, to: &str) {
        self.parts.reload(from, to);
    }

    pub fn flood_audit_log(&self, user: &str) -> JoinSet<()> {
        self.parts.flood_audit_log(user)
    }

    pub fn audit_text(&self) -> String {
        self.parts.audit_text()
    }

    /// The audit log's lines about commands, each as `EVENT: WORDS`, and `(error)` if it has one.
    pub fn recorded_commands(&self) -> Vec<String> {
        let text = self.audit_text();
        let lines = text
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap());
        let commands = lines.filter_map(|line| {
            let words: Vec<String> = serde_json::from_value(line["command"].clone()).ok()?;
            let error = if line["error"].is_null() {
                ""
            } else {
                " (error)"
            };
            Some(format!(
                "{}: {}{error}",
                line["event"].as_str()?,
                words.join(" ")
            ))
        });
        commands.collect()
    }
}

impl Client {
    /// The same client with `ssh -t`.
    pub fn tty(&self) -> Self {
        Self {
            terminal: Some(fake::terminal()),
            ..self.clone()
        }
    }

    pub fn spawn(&self, line: &str) -> Running {
        let request = SessionRequest {
            kind: RequestKind::Exec(line.into()),
            terminal: self.terminal.clone(),
            env: Default::default(),
        };
        let client = self.clone();
        Running::spawn(|channel| async move {
            client
                .control
                .run(&client.connection, request, channel)
                .await
        })
    }

    pub async fn run(&self, line: &str) -> Finished {
        self.spawn(line).finish().await
    }

    /// Runs a command that must succeed, and returns its stdout.
    pub async fn ok(&self, line: &str) -> String {
        let finished = self.run(line).await;
        assert_eq!(finished.exit, Exit::Status(0), "{line}: {finished:?}");
        finished.stdout
    }

    pub async fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("--json {line}")).await).unwrap()
    }

    /// Runs a command that must fail, and returns its `error` object.
    pub async fn error(&self, line: &str) -> Value {
        let finished = self.run(&format!("--json {line}")).await;
        assert_eq!(finished.exit, Exit::Status(125), "{line}: {finished:?}");
        serde_json::from_str::<Value>(&finished.stdout).unwrap()["error"].take()
    }

    pub async fn create(&self, name: &str) -> SandboxId {
        serde_json::from_value(self.json(&format!("new {name}")).await["id"].take()).unwrap()
    }
}
