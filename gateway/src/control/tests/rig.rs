//! The control commands of a gateway on the fake engine, and clients that need no SSH.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::Value;
use tempfile::TempDir;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::audit::Audit;
use crate::auth::Identity;
use crate::config::{Config, LiveConfig};
use crate::control::{Control, Services};
use crate::egress::Egress;
use crate::engine::fake::FakeEngine;
use crate::model::error::Error;
use crate::model::names::SandboxId;
use crate::runtime::Tasks;
use crate::sandbox::{LifecycleHook, Sandboxes};
use crate::session::{
    self, ChannelIo, ConnectionContext, Exit, Input, Output, Requests, SessionKind, SessionRequest,
    Sessions, Stream, Terminal, WindowSize,
};
use crate::store::secrets::Secrets;
use crate::store::state_dir::StateDir;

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
pub const ON_A_SANDBOX: [&str; 15] = [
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

/// Longer than anything takes that a test does not hold up.
const DEADLINE: Duration = Duration::from_secs(600);

pub struct Gateway {
    pub engine: FakeEngine,
    config: LiveConfig,
    control: Arc<Control>,
    state_dir: TempDir,
}

/// One user's connection to the login `arq`.
#[derive(Clone)]
pub struct Client {
    control: Arc<Control>,
    connection: Arc<ConnectionContext>,
    terminal: Option<Terminal>,
}

/// A command under way, whose stdin stays open.
pub struct Running {
    stdin: mpsc::UnboundedSender<Bytes>,
    printed: Arc<Printed>,
    closed: CancellationToken,
    task: JoinHandle<Exit>,
}

#[derive(Debug, PartialEq)]
pub struct Finished {
    pub exit: Exit,
    pub stdout: String,
    pub stderr: String,
}

impl Gateway {
    pub fn start() -> Self {
        let engine = FakeEngine::default();
        let config = LiveConfig::new(Config::from_text(CONFIG).unwrap());
        let state_dir = tempfile::tempdir().unwrap();
        let state = StateDir::open(state_dir.path()).unwrap();
        let tasks = Tasks::default();
        let audit = Audit::new(config.clone(), &state, tasks.clone()).unwrap();
        let secrets = Secrets::new(&state);
        let egress = Egress::new(
            config.clone(),
            &state,
            secrets.clone(),
            audit.clone(),
            tasks.clone(),
        );
        let hooks: Vec<Arc<dyn LifecycleHook>> = vec![audit.clone()];
        let sandboxes = Sandboxes::new(
            &engine.backend(),
            hooks,
            config.clone(),
            &state,
            tasks.clone(),
        );
        let sandboxes = sandboxes.unwrap();
        tasks.spawn(sandboxes.clone().run());
        let egress = egress.unwrap();
        let services = session::Services {
            installer: None,
            sandboxes: sandboxes.clone(),
            egress: egress.clone(),
            secrets: secrets.clone(),
            audit: audit.clone(),
        };
        let sessions = Sessions::new(services, &config.get().limits, tasks);
        let control = Control::new(Services {
            sandboxes,
            egress,
            secrets,
            sessions: Arc::new(sessions),
            audit,
        });
        Self {
            engine,
            config,
            control: Arc::new(control),
            state_dir,
        }
    }

    pub fn client(&self, user: &str) -> Client {
        self.client_with_key(user, "")
    }

    /// A client whose key has these `authorized_keys` options.
    pub fn client_with_key(&self, user: &str, options: &str) -> Client {
        let identity = Identity::for_test(&self.config, user, options);
        Client {
            control: self.control.clone(),
            connection: Arc::new(ConnectionContext::for_test(identity, "arq")),
            terminal: None,
        }
    }

    /// Reloads the config with `from` replaced by `to`.
    pub fn reload(&self, from: &str, to: &str) {
        assert!(CONFIG.contains(from));
        self.config
            .replace(Config::from_text(&CONFIG.replace(from, to)).unwrap());
    }

    pub fn audit_text(&self) -> String {
        std::fs::read_to_string(self.state_dir.path().join("audit/audit.jsonl")).unwrap()
    }

    /// The audit log's lines about commands, each as `EVENT: WORDS`.
    pub fn recorded_commands(&self) -> Vec<String> {
        let text = self.audit_text();
        let lines = text
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap());
        let commands = lines.filter_map(|line| {
            let words: Vec<String> = serde_json::from_value(line["command"].clone()).ok()?;
            Some(format!("{}: {}", line["event"].as_str()?, words.join(" ")))
        });
        commands.collect()
    }
}

impl Client {
    /// The same client with `ssh -t`.
    pub fn tty(&self) -> Self {
        let terminal = Terminal {
            term: "xterm".into(),
            size: WindowSize::default(),
            modes: Vec::new(),
        };
        Self {
            terminal: Some(terminal),
            ..self.clone()
        }
    }

    pub fn spawn(&self, line: &str) -> Running {
        let (stdin, input) = mpsc::unbounded_channel();
        let printed = Arc::new(Printed::default());
        let closed = CancellationToken::new();
        let channel = ChannelIo {
            input: Box::new(Stdin(input)),
            output: printed.clone(),
            requests: Requests {
                sizes: watch::channel(WindowSize::default()).1,
                signals: mpsc::channel(1).1,
                on_resize: None,
            },
            closed: closed.clone(),
        };
        let request = SessionRequest {
            kind: SessionKind::Exec(line.into()),
            terminal: self.terminal.clone(),
            env: Default::default(),
        };
        let client = self.clone();
        let running = async move {
            client
                .control
                .run(&client.connection, request, channel)
                .await
        };
        Running {
            stdin,
            printed,
            closed,
            task: tokio::spawn(running),
        }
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

impl Running {
    pub fn feed(&self, input: impl Into<Bytes>) {
        self.stdin.send(input.into()).unwrap();
    }

    /// Waits until stdout or stderr has `text`.
    pub async fn expect(&self, text: &str) {
        let printed = &self.printed;
        let waiting = async {
            while !printed.stdout.lock().contains(text) && !printed.stderr.lock().contains(text) {
                sleep(Duration::from_millis(10)).await;
            }
        };
        timeout(DEADLINE, waiting).await.expect(text);
    }

    /// Ends stdin, and waits for the command's end.
    pub async fn finish(self) -> Finished {
        drop(self.stdin);
        Finished {
            exit: timeout(DEADLINE, self.task).await.unwrap().unwrap(),
            stdout: self.printed.stdout.lock().clone(),
            stderr: self.printed.stderr.lock().clone(),
        }
    }

    /// Closes the channel, as a client does that leaves.
    pub async fn leave(self) -> Exit {
        self.closed.cancel();
        timeout(DEADLINE, self.task).await.unwrap().unwrap()
    }
}

struct Stdin(mpsc::UnboundedReceiver<Bytes>);

#[async_trait]
impl Input for Stdin {
    async fn read(&mut self) -> Result<Option<Bytes>, Error> {
        Ok(self.0.recv().await)
    }
}

#[derive(Default)]
struct Printed {
    stdout: Mutex<String>,
    stderr: Mutex<String>,
}

#[async_trait]
impl Output for Printed {
    async fn write(&self, stream: Stream, data: Bytes) {
        let text = match stream {
            Stream::Stdout => &self.stdout,
            Stream::Stderr => &self.stderr,
        };
        text.lock().push_str(str::from_utf8(&data).unwrap());
    }

    async fn end(&self) {}
}
