//! Decides what a session runs and with which variables, free of I/O.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use arq_wire::{GUEST_PATH, PROXY_PORT, Process, Program, Terminal};

use crate::auth::{Principal, Target};
use crate::engine::WORKSPACE;
use crate::model::error::{Error, failure};
use crate::model::names::{RunAs, VariableName};

/// As with sshd, this forced command means the built-in SFTP server.
const INTERNAL_SFTP: &str = "internal-sftp";

/// What the client asked a channel to start.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SessionKind {
    Shell,
    Exec(Vec<u8>),
    Sftp,
}

/// No `Debug`: `env` may hold secrets.
pub struct SessionRequest {
    pub wanted: SessionKind,
    pub terminal: Option<Terminal>,
    /// Already filtered by the profile's `accept_env`.
    pub env: BTreeMap<String, String>,
    pub peer: SocketAddr,
    pub local: SocketAddr,
}

/// No `Debug`: `env` may hold secrets.
pub struct ProcessSpec {
    pub program: Program,
    pub terminal: Option<Terminal>,
    pub env: BTreeMap<String, String>,
    pub workdir: Option<String>,
    pub run_as: Option<RunAs>,
}

impl ProcessSpec {
    /// `inherited` is what the container sets itself.
    pub fn plan(
        start: SessionRequest,
        principal: &Principal,
        to: &Target,
        inherited: &BTreeMap<String, String>,
    ) -> Result<Self, Error> {
        let SessionRequest {
            wanted,
            terminal,
            mut env,
            peer,
            local,
        } = start;
        let profile = &to.profile;
        if matches!(&wanted, SessionKind::Exec(command) if command.contains(&0)) {
            return Err(failure!(
                "a command cannot hold a NUL byte; send such data on stdin"
            ));
        }
        env.remove("SSH_ORIGINAL_COMMAND");
        // The shell that starts the guest drops names such as `discovery.type`.
        env.extend(
            inherited
                .clone()
                .into_iter()
                .filter(|(name, _)| name.parse::<VariableName>().is_err()),
        );
        if profile.is_offline() {
            env.extend(proxy_variables());
        }
        env.extend(
            profile
                .env
                .iter()
                .map(|(name, value)| (name.to_string(), value.clone())),
        );
        let (from, to_address) = (peer.ip().to_canonical(), local.ip().to_canonical());
        env.insert(
            "SSH_CLIENT".into(),
            format!("{from} {} {}", peer.port(), local.port()),
        );
        env.insert(
            "SSH_CONNECTION".into(),
            format!("{from} {} {to_address} {}", peer.port(), local.port()),
        );
        if let Some(terminal) = terminal
            .as_ref()
            .filter(|terminal| !terminal.term.is_empty())
        {
            env.insert("TERM".into(), terminal.term.clone());
        }

        let program = match (&principal.restrictions().command, wanted, &profile.command) {
            (Some(forced), wanted, _) => {
                let original = match wanted {
                    SessionKind::Shell => None,
                    SessionKind::Exec(command) => {
                        Some(String::from_utf8_lossy(&command).into_owned())
                    }
                    SessionKind::Sftp => Some(INTERNAL_SFTP.into()),
                };
                env.extend(original.map(|command| ("SSH_ORIGINAL_COMMAND".into(), command)));
                if forced == INTERNAL_SFTP {
                    Program::Sftp
                } else {
                    Program::ShellCommand(forced.clone().into_bytes())
                }
            }
            (None, SessionKind::Exec(command), _) => Program::ShellCommand(command),
            (None, SessionKind::Sftp, _) => Program::Sftp,
            (None, SessionKind::Shell, Some(command)) if terminal.is_some() => {
                Program::Argv([&command[..], &profile.bypass_args].concat())
            }
            (None, SessionKind::Shell, _) => Program::LoginShell,
        };
        Ok(Self {
            program,
            terminal,
            env,
            workdir: profile
                .workdir
                .clone()
                .or(profile.container.is_none().then(|| WORKSPACE.into())),
            run_as: profile.run_as.clone(),
        })
    }

    pub fn process(&self) -> Process {
        Process {
            program: self.program.clone(),
            terminal: self.terminal.clone(),
            env: self.env.clone(),
            workdir: self.workdir.clone(),
        }
    }

    /// `require_env` concerns only the profile's `command`.
    pub fn check_required(
        &self,
        to: &Target,
        inherited: &BTreeMap<String, String>,
    ) -> Result<(), Error> {
        if matches!(self.program, Program::Argv(_)) {
            check_required(to, &self.env, inherited)
        } else {
            Ok(())
        }
    }

    pub fn no_program(&self, place: &impl std::fmt::Display) -> Error {
        match &self.program {
            Program::Argv(argv) => failure!(
                "the program {} is not in {place}; install it, or correct the profile's `command`",
                argv[0]
            ),
            _ => failure!("there is no shell in {place}; add `sh` to its image"),
        }
    }

    pub fn bad_workdir(&self, place: &impl std::fmt::Display) -> Error {
        let workdir = self.workdir.as_deref().unwrap_or_default();
        failure!(
            "cannot enter the workdir {workdir} in {place}; create it, or correct the profile's `workdir`"
        )
    }
}

/// What makes the usual tools go through the sandbox's proxy port.
fn proxy_variables() -> impl Iterator<Item = (String, String)> {
    let (proxy, loopback) = (
        format!("http://127.0.0.1:{PROXY_PORT}"),
        "localhost,127.0.0.1,::1".to_owned(),
    );
    let in_both_cases = [
        ("HTTP_PROXY", proxy.clone()),
        ("HTTPS_PROXY", proxy),
        ("NO_PROXY", loopback),
    ];
    in_both_cases
        .into_iter()
        .flat_map(|(name, value)| {
            [
                (name.to_lowercase(), value.clone()),
                (name.to_owned(), value),
            ]
        })
        .chain([
            ("NODE_USE_ENV_PROXY".into(), "1".into()),
            (
                "GIT_SSH_COMMAND".into(),
                format!("ssh -o ProxyCommand='{GUEST_PATH} tunnel %h %p'"),
            ),
        ])
}

fn check_required(
    to: &Target,
    env: &BTreeMap<String, String>,
    inherited: &BTreeMap<String, String>,
) -> Result<(), Error> {
    let names: Vec<&str> = to.profile.require_env.iter().map(|name| &**name).collect();
    let is_set = |name: &&str| {
        env.get(*name)
            .or(inherited.get(*name))
            .is_some_and(|value| !value.is_empty())
    };
    match names.first() {
        Some(first) if !names.iter().any(is_set) => Err(failure!(
            "the profile {} needs {} to be set; export it and connect with `ssh -o SendEnv={first}`",
            to.name.profile,
            names.join(" or ")
        )),
        _ => Ok(()),
    }
}
