//! The commands behind `ssh arq@HOST`.

mod change;
mod console;
mod entry;
mod history;
mod network;
mod secret;
mod show;
mod terminal;

use std::sync::Arc;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, Subcommand};

use console::Console;
use entry::AuditEntry;

use crate::audit::Audit;
use crate::auth::{Action, ControlPrincipal, Resource};
use crate::egress::Egress;
use crate::engine::Filter;
use crate::model::error::{Error, failure};
use crate::sandbox::{SandboxStatus, Sandboxes};
use crate::session::{
    ChannelIo, ConnectionContext, Exit, SessionKind, SessionRequest, Sessions, Stream,
};
use crate::store::secrets::Secrets;

/// Manage your sandboxes. `ssh PROFILE.NAME@HOST` opens one, and makes it if need be.
#[derive(Parser)]
#[command(name = "arq", bin_name = "ssh arq@HOST", no_binary_name = true, color = clap::ColorChoice::Never)]
struct Line {
    #[command(subcommand)]
    command: Option<Command>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// List your sandboxes
    Ls {
        /// Everyone's, for admins
        #[arg(long)]
        all: bool,
    },
    /// List the profiles that you may use
    Profiles,
    /// Show one sandbox in full
    Inspect { sandbox: String },
    /// Create a sandbox
    New(change::New),
    /// Stop a sandbox and keep its files
    Stop(change::Stop),
    /// Remove a sandbox and its files
    Rm(change::Remove),
    /// Make a new sandbox with a copy of another's workspace and home
    Fork { sandbox: String, new: String },
    /// Start a sandbox's main terminal, and make the sandbox if need be
    Start(terminal::StartOptions),
    /// View a main terminal without typing; q or Ctrl-C leaves
    Watch { sandbox: String },
    /// Print a main terminal's screen as text
    Peek { sandbox: String },
    /// Type TEXT, or stdin for `-`, and Enter on a main terminal
    Send {
        sandbox: String,
        #[arg(allow_hyphen_values = true)]
        text: String,
    },
    /// Print a sandbox's timeline
    Log {
        sandbox: String,
        /// Go on with new events
        #[arg(long, short)]
        follow: bool,
    },
    /// List a sandbox's recordings
    Recordings { sandbox: String },
    /// Print a recording, the newest by default, as asciicast v2
    Recording { sandbox: String, id: Option<String> },
    /// Show the hosts that a sandbox reached and was refused
    Egress(network::ScopeArgs),
    /// Let a sandbox reach a host
    Allow(network::Grant),
    /// Take such a grant back, and cut its tunnels
    Revoke(network::Grant),
    /// Manage your secrets for the profiles' credentials
    #[command(subcommand)]
    Secret(secret::Command),
    /// Print a URL for a web server in a sandbox
    Preview(network::Preview),
}

pub struct Control {
    pub sandboxes: Arc<Sandboxes>,
    pub egress: Arc<Egress>,
    pub secrets: Secrets,
    pub sessions: Arc<Sessions>,
    pub audit: Arc<Audit>,
}

/// One command's caller, and their channel.
struct CommandContext<'a> {
    control: &'a Control,
    connection: &'a ConnectionContext,
    entry: AuditEntry<'a>,
    caller: ControlPrincipal,
    console: Console,
}

impl Control {
    pub async fn run(
        &self,
        connection: &ConnectionContext,
        start: SessionRequest,
        client: ChannelIo,
    ) -> Result<Exit, Error> {
        let login = connection
            .identity
            .authorize(Action::Control, Resource::Gateway);
        if let Err(why) = &login {
            let event = crate::audit::Event::SessionRefused {
                actor: connection.actor(),
                login: connection.login.clone(),
                reason: why.to_string(),
            };
            self.audit.record(None, event).await;
        }
        let caller = ControlPrincipal::new(login?);
        let words = match &start.kind {
            SessionKind::Shell => Vec::new(),
            SessionKind::Sftp => {
                return Err(failure!(
                    "the login arq has no files; use a sandbox's login name"
                ));
            }
            SessionKind::Exec(line) => {
                let line = str::from_utf8(line)
                    .map_err(|_| failure!("a control command must be UTF-8"))?;
                shell_words::split(line)
                    .map_err(|_| failure!("the command has a quote that is not closed"))?
            }
        };
        let (closed, line) = (client.closed.clone(), Line::try_parse_from(&words));
        let console = Console {
            client,
            terminal: start.terminal.is_some(),
            json: line.as_ref().is_ok_and(|line| line.json),
        };
        let mut call = CommandContext {
            control: self,
            connection,
            caller,
            console,
            entry: AuditEntry::new(&self.audit, connection, &words, line.is_ok()),
        };
        let begins = |word: &str| words.iter().take(2).any(|early| early == word);
        let outcome = match line {
            Ok(line) => closed
                .run_until_cancelled(call.dispatch(line.command, start))
                .await
                .unwrap_or(Ok(Exit::Abandoned)),
            Err(help) if help.kind() == ErrorKind::DisplayHelp => {
                call.console.write(Stream::Stdout, &help.to_string()).await;
                Ok(Exit::Status(0))
            }
            // The usual error would repeat a word, into the logs too, that may be a secret.
            Err(_) if begins("secret") => Err(failure!(
                "write `secret set NAME` with the secret on stdin, `secret rm NAME` or `secret ls`"
            )),
            Err(_) if begins("send") => Err(failure!(
                "write `send SANDBOX TEXT`, with inner quotes around a TEXT that has spaces, or `-` for stdin"
            )),
            Err(error) => Err(usage_failure(&error)),
        };
        call.entry.write(outcome.as_ref().err());
        outcome
    }
}

fn no_such_sandbox(word: &str) -> Error {
    Error::not_found(format!(
        "there is no sandbox {word:.140}; `ssh arq@HOST ls` lists yours"
    ))
}

fn usage_failure(error: &clap::Error) -> Error {
    let text = error.to_string();
    let lines = text
        .lines()
        .map(str::trim)
        .take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
    let words = lines
        .filter(|line| !line.is_empty())
        .collect::<Vec<_>>()
        .join(" ");
    failure!(
        "{:.300}; see `ssh arq@HOST help`",
        words.trim_start_matches("error: ")
    )
}

impl CommandContext<'_> {
    async fn dispatch(
        &mut self,
        command: Option<Command>,
        start: SessionRequest,
    ) -> Result<Exit, Error> {
        let done = match command {
            Some(Command::Start(options)) => return self.start(options, start).await,
            Some(Command::Watch { sandbox }) => return self.watch(&sandbox).await,
            Some(Command::Peek { sandbox }) => self.peek(&sandbox).await,
            Some(Command::Send { sandbox, text }) => self.send(&sandbox, text).await,
            Some(Command::Log { sandbox, follow }) => self.log(&sandbox, follow).await,
            Some(Command::Recordings { sandbox }) => self.recordings(&sandbox).await,
            Some(Command::Recording { sandbox, id }) => self.recording(&sandbox, id).await,
            None => {
                self.ls(false).await?;
                if !self.console.json {
                    self.console
                        .write(
                            Stream::Stdout,
                            &format!("\n{}", Line::command().render_help()),
                        )
                        .await;
                }
                Ok(())
            }
            Some(Command::Ls { all }) => self.ls(all).await,
            Some(Command::Egress(scope_args)) => self.egress(scope_args).await,
            Some(Command::Allow(grant)) => self.grant(grant, true).await,
            Some(Command::Revoke(grant)) => self.grant(grant, false).await,
            Some(Command::Secret(command)) => self.secret(command).await,
            Some(Command::Preview(options)) => self.preview(options).await,
            Some(Command::Profiles) => self.profiles().await,
            Some(Command::Inspect { sandbox }) => self.inspect(&sandbox).await,
            Some(Command::New(options)) => self.create(options).await,
            Some(Command::Stop(options)) => self.stop(options).await,
            Some(Command::Rm(options)) => self.remove(options).await,
            Some(Command::Fork { sandbox, new }) => self.fork(&sandbox, &new).await,
        };
        done.map(|()| Exit::Status(0))
    }

    /// Its name, with its owner if that is someone else.
    fn shown(&self, it: &SandboxStatus) -> String {
        if it.sandbox.owner == *self.caller.name() {
            it.sandbox.meta.name.to_string()
        } else {
            format!("{}/{}", it.sandbox.owner, it.sandbox.meta.name)
        }
    }

    /// The sandbox that `word` names. Someone else's reads as missing, except to an admin.
    async fn find(&self, word: &str) -> Result<SandboxStatus, Error> {
        let missing = || no_such_sandbox(word);
        let (owner, name) = self.caller.split(word).map_err(|_| missing())?;
        let sandboxes = &self.control.sandboxes;
        let caller = self.caller.name();
        let mut found = Vec::new();
        if let Ok(name) = name.parse() {
            found = sandboxes.list(caller, Filter::Named(&owner, &name)).await?;
        }
        if let (true, Ok(id)) = (found.is_empty(), name.parse()) {
            found = sandboxes.list(caller, Filter::Id(&id)).await?;
            found.retain(|it| it.owner == owner || (self.caller.is_admin() && !word.contains('/')));
        }
        let found = sandboxes
            .describe(caller, found)
            .await
            .pop()
            .ok_or_else(missing)?;
        self.entry.concerns(found.sandbox.reference());
        Ok(found)
    }
}
