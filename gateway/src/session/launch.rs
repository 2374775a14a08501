//! The two forms of a session: what the client asks for, and the process that comes of it.

use std::collections::BTreeMap;

use arq_wire::{Process, Program, Terminal};

use super::connection::ConnectionContext;
use crate::auth::{Permit, Target};
use crate::config::Profile;
use crate::engine::WORKSPACE;
use crate::model::error::Error;
use crate::model::names::{RunAs, VariableName};
use crate::sandbox::variables;

/// As with sshd, this forced command means the built-in SFTP server.
const INTERNAL_SFTP: &str = "internal-sftp";
/// The longest argument or `NAME=VALUE` that Linux passes to a program, without its final NUL.
const MAX_ARGUMENT: usize = (128 << 10) - 1;

/// What the client asked a channel to start.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum RequestKind {
    Shell,
    Exec(Vec<u8>),
    Sftp,
}

impl RequestKind {
    /// The name of the request, for the log.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Shell => "shell",
            Self::Exec(_) => "exec",
            Self::Sftp => "sftp",
        }
    }
}

/// All that a client asked of a session channel. It has no `Debug`, since `env` may hold secrets.
#[derive(Clone)]
pub struct SessionRequest {
    pub kind: RequestKind,
    pub terminal: Option<Terminal>,
    pub env: BTreeMap<String, String>,
}

impl SessionRequest {
    /// What ends a line of the gateway's own. With a terminal, the client's is in raw mode.
    pub fn line_end(&self) -> &'static str {
        if self.terminal.is_some() {
            "\r\n"
        } else {
            "\n"
        }
    }
}

/// What runs in the container. It has no `Debug`, since `env` may hold secrets.
#[derive(Clone)]
pub struct ProcessSpec {
    pub program: Program,
    pub terminal: Option<Terminal>,
    pub env: BTreeMap<String, String>,
    pub workdir: Option<String>,
    pub run_as: Option<RunAs>,
}

impl ProcessSpec {
    /// What a profile runs by itself, with no client.
    pub fn of_profile(profile: &Profile) -> Self {
        let variables = profile.env.iter();
        let default_workdir = profile.container.is_none().then(|| WORKSPACE.into());
        Self {
            program: profile
                .command
                .clone()
                .map_or(Program::LoginShell, Program::Argv),
            terminal: None,
            env: variables
                .map(|(name, value)| (name.to_string(), value.clone()))
                .collect(),
            workdir: profile.workdir.clone().or(default_workdir),
            run_as: profile.run_as.clone(),
        }
    }

    /// Decides what a request runs, and with which variables.
    pub fn plan(
        request: SessionRequest,
        connection: &ConnectionContext,
        permit: &Permit,
    ) -> Result<Self, Error> {
        let SessionRequest {
            kind,
            terminal,
            mut env,
        } = request;
        let target = permit.target()?;
        let profile = &target.profile;
        if matches!(&kind, RequestKind::Exec(command) if command.contains(&0)) {
            return Err(Error::invalid("a command cannot hold a NUL byte")
                .with_hint("send such data on stdin"));
        }
        let defaults = Self::of_profile(profile);
        env.retain(|name, _| profile.accepts(name) && name != "SSH_ORIGINAL_COMMAND");
        env.extend(variables(
            profile,
            &target.name,
            &permit.config().host_alias,
        ));
        env.extend(address_variables(connection));
        if let Some(terminal) = terminal
            .as_ref()
            .filter(|terminal| !terminal.term.is_empty())
        {
            env.insert("TERM".into(), terminal.term.clone());
        }

        let program = match (permit.forced_command(), kind, &profile.command) {
            (Some(forced), kind, _) => {
                let original = match kind {
                    RequestKind::Shell => None,
                    RequestKind::Exec(command) => {
                        Some(String::from_utf8_lossy(&command).into_owned())
                    }
                    RequestKind::Sftp => Some(INTERNAL_SFTP.into()),
                };
                env.extend(original.map(|command| ("SSH_ORIGINAL_COMMAND".into(), command)));
                if forced == INTERNAL_SFTP {
                    Program::Sftp
                } else {
                    Program::ShellCommand(forced.into())
                }
            }
            (None, RequestKind::Exec(command), _) => Program::ShellCommand(command),
            (None, RequestKind::Sftp, _) => Program::Sftp,
            (None, RequestKind::Shell, Some(command)) if terminal.is_some() => {
                Program::Argv([&command[..], &profile.bypass_args].concat())
            }
            (None, RequestKind::Shell, _) => Program::LoginShell,
        };
        let spec = Self {
            program,
            terminal,
            env,
            ..defaults
        };
        spec.check_length()?;
        Ok(spec)
    }

    /// Sets again those of a container's variables that the shell which starts the guest drops,
    /// such as `discovery.type`.
    pub fn inherit(&mut self, variables: &BTreeMap<String, String>) {
        let dropped = variables
            .iter()
            .filter(|(name, _)| name.parse::<VariableName>().is_err());
        self.env
            .extend(dropped.map(|(name, value)| (name.clone(), value.clone())));
    }

    /// Fails if the kernel would refuse one of its arguments or variables.
    pub fn check_length(&self) -> Result<(), Error> {
        let arguments = match &self.program {
            Program::ShellCommand(command) => vec![command.len()],
            Program::Argv(argv) => argv.iter().map(String::len).collect(),
            Program::LoginShell | Program::Sftp => Vec::new(),
        };
        let variables = self
            .env
            .iter()
            .map(|(name, value)| name.len() + 1 + value.len());
        match variables.chain(arguments).max() {
            Some(length) if length > MAX_ARGUMENT => Err(Error::limit(format!(
                "the command is too long: it takes {length} bytes, and Linux allows {MAX_ARGUMENT}"
            ))
            .with_hint("send it on stdin, or put it in a file")),
            _ => Ok(()),
        }
    }

    /// The part that the guest is told.
    pub fn process(&self) -> Process {
        Process {
            program: self.program.clone(),
            terminal: self.terminal.clone(),
            env: self.env.clone(),
            workdir: self.workdir.clone(),
        }
    }

    /// Fails if this is the profile's `command`, and none of its `require_env` is set here or among
    /// the variables that are `inherited` from the container.
    pub fn check_required(
        &self,
        to: &Target,
        inherited: &BTreeMap<String, String>,
    ) -> Result<(), Error> {
        let names: Vec<&str> = to.profile.require_env.iter().map(|name| &**name).collect();
        let is_set = |name: &&str| {
            let value = self.env.get(*name).or(inherited.get(*name));
            value.is_some_and(|value| !value.is_empty())
        };
        match names.first() {
            Some(first)
                if matches!(self.program, Program::Argv(_)) && !names.iter().any(is_set) =>
            {
                let needed = names.join(" or ");
                Err(Error::invalid(format!(
                    "the profile {} needs {needed} to be set",
                    to.name.profile
                ))
                .with_hint(format!(
                    "export it and connect with `ssh -o SendEnv={first}`"
                )))
            }
            _ => Ok(()),
        }
    }

    pub fn no_program(&self, place: &impl std::fmt::Display) -> Error {
        match &self.program {
            Program::Argv(argv) => {
                Error::invalid(format!("the program {} is not in {place}", argv[0]))
                    .with_hint("install it, or correct the profile's `command`")
            }
            _ => Error::invalid(format!("there is no shell in {place}"))
                .with_hint("add `sh` to its image"),
        }
    }

    pub fn bad_workdir(&self, place: &impl std::fmt::Display) -> Error {
        let workdir = self.workdir.as_deref().unwrap_or_default();
        Error::invalid(format!("cannot enter the workdir {workdir} in {place}"))
            .with_hint("create it, or correct the profile's `workdir`")
    }
}

/// The two variables in which sshd tells a program of its connection.
fn address_variables(connection: &ConnectionContext) -> [(String, String); 2] {
    let peer = connection.identity.peer();
    let client = format!("{} {}", peer.ip().to_canonical(), peer.port());
    let address = connection.local.ip().to_canonical();
    let port = connection.local.port();
    [
        ("SSH_CLIENT".into(), format!("{client} {port}")),
        (
            "SSH_CONNECTION".into(),
            format!("{client} {address} {port}"),
        ),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::auth::{Action, Identity};
    use crate::config::{Config, LiveConfig};
    use crate::model::error::ErrorKind;

    fn plan(key_options: &str, length: usize) -> Result<(), ErrorKind> {
        let config = Config::from_text("users.a.authorized_keys = 'k'\nprofiles.dev.image = 'i'");
        let identity = Identity::for_test(&LiveConfig::new(config.unwrap()), "a", key_options);
        let connection = ConnectionContext::for_test(identity, "dev");
        let permit = connection
            .authorize(Action::Session { terminal: false })
            .unwrap();
        let request = SessionRequest {
            kind: RequestKind::Exec(vec![b'x'; length]),
            terminal: None,
            env: BTreeMap::new(),
        };
        ProcessSpec::plan(request, &connection, &permit).map_err(|error| error.kind())?;
        Ok(())
    }

    #[test]
    fn a_command_is_refused_where_the_kernel_would_refuse_it() {
        assert_eq!(plan("", MAX_ARGUMENT), Ok(()));
        assert_eq!(plan("", MAX_ARGUMENT + 1), Err(ErrorKind::Limit));
        // A forced command gets it in a variable, whose name counts too.
        assert_eq!(
            plan("command=\"true\"", MAX_ARGUMENT),
            Err(ErrorKind::Limit)
        );
    }
}
