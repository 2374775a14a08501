//! Stock OpenSSH clients, configured for one server and kept away from `~/.ssh`.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use crate::{Cmd, Key, Output, Process, Scratch, eventually, peer};

/// How to reach a server on loopback. The methods that change a setting return a changed copy.
#[derive(Clone)]
pub struct Client {
    dir: Arc<Scratch>,
    port: u16,
    login: String,
    identity: String,
    flags: Vec<String>,
}

/// How far a client got.
#[derive(Debug, PartialEq, Eq)]
pub enum Login {
    Admitted,
    /// The server did not accept its keys.
    Denied,
    /// The connection ended before any verdict on its keys.
    Dropped,
}

impl Client {
    /// The server's name on command lines, as in `server:path`.
    pub const HOST: &str = "server";

    pub fn new(port: u16, host_key: &str, key: &Key) -> Self {
        let dir = Scratch::default();
        let known_hosts = dir.write("known_hosts", format!("{} {host_key}\n", Self::HOST));
        // The default key exchange costs the client a tenth of a second on each connection.
        let config = format!(
            "HostName 127.0.0.1\nPort {port}\nHostKeyAlias {}\nUserKnownHostsFile {known_hosts}\n\
             GlobalKnownHostsFile /dev/null\nStrictHostKeyChecking yes\nUpdateHostKeys no\n\
             IdentitiesOnly yes\nIdentityAgent none\nBatchMode yes\nEscapeChar none\n\
             LogLevel ERROR\nKexAlgorithms curve25519-sha256\n",
            Self::HOST
        );
        dir.write("config", config);
        Self {
            dir: Arc::new(dir),
            port,
            login: "dev".into(),
            identity: key.path(),
            flags: vec![],
        }
    }

    pub fn login(&self, name: &str) -> Self {
        Self {
            login: name.into(),
            ..self.clone()
        }
    }

    pub fn key(&self, key: &Key) -> Self {
        self.identity(&key.path())
    }

    pub fn identity(&self, path: &str) -> Self {
        Self {
            identity: path.into(),
            ..self.clone()
        }
    }

    /// Adds arguments of `ssh`, such as `["-o", "RekeyLimit=1M"]`.
    pub fn with(&self, flags: &[&str]) -> Self {
        let mut client = self.clone();
        client
            .flags
            .extend(flags.iter().map(|&flag| flag.to_owned()));
        client
    }

    /// Asks for a remote terminal.
    pub fn tty(&self) -> Self {
        self.with(&["-tt"])
    }

    fn arguments(&self) -> Vec<String> {
        let config = self.dir.path("config");
        let user = format!("User={}", self.login);
        let fixed = ["-F", &config, "-i", &self.identity, "-o", &user].map(String::from);
        fixed
            .into_iter()
            .chain(self.flags.iter().cloned())
            .collect()
    }

    /// `scp`, `sftp` or `ssh` with these settings and no destination yet.
    pub fn program(&self, program: &str) -> Cmd {
        Cmd::new(program).args(self.arguments())
    }

    /// The `ssh` command line for programs that start it themselves, as git and rsync do.
    pub fn command_line(&self) -> String {
        format!("ssh {}", self.arguments().join(" "))
    }

    /// `ssh` with no command.
    pub fn shell(&self) -> Cmd {
        self.program("ssh").arg(Self::HOST)
    }

    pub fn exec(&self, command: &str) -> Cmd {
        self.shell().args(["--", command])
    }

    #[track_caller]
    pub fn run(&self, command: &str) -> Output {
        self.exec(command).run()
    }

    /// Runs a control command, such as `ls --json`.
    #[track_caller]
    pub fn control(&self, command: &str) -> Output {
        self.login("arq").run(command)
    }

    /// Runs an action of `peers/client.py` with this port, login name and key.
    pub fn scripted(&self, action: &[&str]) -> Cmd {
        peer("client.py")
            .args([&self.port.to_string(), &self.login, &self.identity])
            .args(action)
    }

    /// Tries to authenticate. What becomes of the session does not matter, so it needs no engine.
    #[track_caller]
    pub fn try_login(&self) -> Login {
        let output = self.with(&["-o", "LogLevel=VERBOSE"]).run("true");
        if output.stderr.contains("Authenticated to") {
            Login::Admitted
        } else if output.stderr.contains("Permission denied") {
            Login::Denied
        } else {
            println!("dropped: {:?}", output.exits(255));
            Login::Dropped
        }
    }

    /// Logs in and stays, with no channel.
    #[track_caller]
    pub fn stay_connected(&self) -> Process {
        let ssh = self.with(&["-N", "-o", "LogLevel=VERBOSE"]).shell();
        let process = ssh.deadline(Duration::from_secs(600)).spawn();
        process.expect_stderr("Authenticated to");
        process
    }

    /// Opens one connection for many channels.
    #[track_caller]
    pub fn share(&self) -> SharedConnection {
        let dir = Scratch::default();
        let socket = dir.path("control");
        let master = self.with(&["-M", "-S", &socket]).stay_connected();
        eventually("the control socket exists", || Path::new(&socket).exists());
        // When a channel is refused, ssh would quietly make a connection of its own.
        let client = self.with(&["-S", &socket, "-o", "ProxyCommand=false"]);
        SharedConnection {
            client,
            master,
            _dir: dir,
        }
    }
}

/// A connection on which each command of `client` is a channel.
pub struct SharedConnection {
    pub client: Client,
    pub master: Process,
    _dir: Scratch,
}
