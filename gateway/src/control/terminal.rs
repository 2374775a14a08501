//! `start`, `watch`, `peek` and `send`.

use std::sync::Arc;

use arq_wire::TerminalStatus;
use serde_json::{Value, json};

use super::CommandContext;
use crate::audit::exit_fields;
use crate::auth::{Action, Permit, Resource};
use crate::guest::Link;
use crate::model::error::{Error, failure};
use crate::model::text;
use crate::sandbox::SandboxStatus;
use crate::session::{self, Exit, SessionRequest, Stream, describe_exit};

const MAX_TEXT: usize = 100 << 10;

#[derive(clap::Args)]
pub struct StartOptions {
    sandbox: String,
    /// Stay attached; needs `ssh -t`
    #[arg(long)]
    attach: bool,
    /// Leave out the profile's bypass_args
    #[arg(long)]
    no_bypass: bool,
    /// Leave out the profile's resume_args
    #[arg(long)]
    fresh: bool,
    /// More arguments for the program, after `--`. `-` is read from stdin.
    #[arg(value_name = "ARG")]
    args: Vec<String>,
}

pub(super) fn terminal_fields(status: Option<&TerminalStatus>) -> Value {
    let state = status.map(|status| match (&status.exit, status.attached) {
        (Some(_), _) => "exited",
        (None, true) => "attached",
        (None, false) => "detached",
    });
    let last_output =
        status.and_then(|status| jiff::Timestamp::from_millisecond(status.last_output_ms?).ok());
    json!({ "terminal": state, "last_output": last_output.map(|time| format!("{time:.3}")), "exit": status.and_then(|status| status.exit.as_ref()).map(exit_fields) })
}

impl CommandContext<'_> {
    /// `word`, or stdin without the line ends at its end if that is `-`.
    async fn text_of(&mut self, word: String) -> Result<String, Error> {
        let text = match &*word {
            "-" if self.console.terminal => {
                return Err(failure!(
                    "`-` reads stdin, which needs a session without a terminal; use `ssh -T`"
                ));
            }
            "-" => text::decode(&self.console.read_all(MAX_TEXT).await?)
                .trim_end_matches('\n')
                .to_owned(),
            _ => word,
        };
        if text.contains('\0') {
            Err(failure!("the text cannot hold a NUL byte"))
        } else {
            Ok(text)
        }
    }

    async fn linked(&self, word: &str) -> Result<(SandboxStatus, Arc<Link>), Error> {
        let it = self.find(word).await?;
        let link = self.control.sandboxes.link_of(&it.sandbox).await;
        let link = link.ok_or_else(|| {
            failure!(
                "the sandbox {} is not running; start it with `start`, or log in",
                self.shown(&it)
            )
        })?;
        Ok((it, link))
    }

    pub(super) async fn start(
        &mut self,
        options: StartOptions,
        start: SessionRequest,
    ) -> Result<Exit, Error> {
        let StartOptions {
            sandbox,
            attach,
            no_bypass,
            fresh,
            args,
        } = options;
        if attach && !self.console.terminal {
            return Err(failure!("--attach needs a terminal; use `ssh -t`"));
        }
        let word = match self.find(&sandbox).await {
            Ok(it) => format!("{}/{}", it.sandbox.owner, it.sandbox.meta.name),
            Err(_) => sandbox,
        };
        let (owner, name, _) = self.caller.new_sandbox(&word)?;
        let permit = self
            .connection
            .identity
            .authorize(Action::StartTerminal, Resource::sandbox(&owner, &name))?;
        let mut options = session::StartOptions {
            attach,
            no_bypass,
            fresh,
            args: Vec::new(),
        };
        for word in args {
            options.args.push(self.text_of(word).await?);
        }
        let terminals = self.control.sessions.terminals();
        let prepared = terminals
            .prepare(
                self.connection,
                permit,
                start,
                options,
                &self.console.client,
            )
            .await?;
        self.entry.write_ahead(prepared.sandbox())?;
        let exit = prepared.start(&mut self.console.client).await?;
        if !attach {
            let it = self.find(&format!("{owner}/{name}")).await?;
            self.console
                .show(&super::show::summary(&it), || {
                    format!("Started {}.\n", self.shown(&it))
                })
                .await?;
        }
        Ok(exit)
    }

    pub(super) async fn watch(&mut self, word: &str) -> Result<Exit, Error> {
        let (it, link) = self.linked(word).await?;
        if !self.console.terminal {
            return Err(failure!("watch needs a terminal; use `ssh -t`, or `peek`"));
        }
        let permit = self.permit(Action::Watch, &it)?;
        let _ = self.entry.write_ahead(&it.sandbox.reference());
        self.control
            .sessions
            .terminals()
            .watch(&permit, &link, &mut self.console.client)
            .await
    }

    fn permit(&self, action: Action, it: &SandboxStatus) -> Result<Permit, Error> {
        let sandbox = Resource::sandbox(&it.sandbox.owner, &it.sandbox.meta.name);
        self.connection.identity.authorize(action, sandbox)
    }

    pub(super) async fn peek(&self, word: &str) -> Result<(), Error> {
        let (it, link) = self.linked(word).await?;
        let permit = self.permit(Action::Peek, &it)?;
        let screen = self
            .control
            .sessions
            .terminals()
            .peek(&permit, &link)
            .await?;
        let mut value = terminal_fields(it.terminal.as_ref());
        value["screen"] = screen.clone().into();
        self.console.show(&value, || screen).await?;
        if let Some(exit) = it
            .terminal
            .and_then(|status| status.exit)
            .filter(|_| !self.console.json)
        {
            self.console
                .write(
                    Stream::Stderr,
                    &format!("arq: the program {}\n", describe_exit(&exit)),
                )
                .await;
        }
        Ok(())
    }

    pub(super) async fn send(&mut self, word: &str, text: String) -> Result<(), Error> {
        // With the arguments swapped, the usual error would put the text in the logs.
        let hidden = |why: Error| {
            if why.kind() == crate::model::error::ErrorKind::NotFound {
                failure!("there is no sandbox by that name; write `send SANDBOX TEXT`")
            } else {
                why
            }
        };
        let (it, link) = self.linked(word).await.map_err(hidden)?;
        let text = self.text_of(text).await?;
        self.entry.write_ahead(&it.sandbox.reference())?;
        let permit = self.permit(Action::Send, &it)?;
        self.control
            .sessions
            .terminals()
            .send(&permit, &link, text)
            .await
    }
}
