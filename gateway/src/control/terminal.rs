//! `start`, `watch`, `peek` and `send`.

use std::collections::BTreeMap;
use std::sync::Arc;

use arq_wire::{Frame, Refusal, Request, TerminalStatus};
use serde_json::{Value, json};

use super::CommandContext;
use crate::audit::exit_fields;
use crate::auth::Target;
use crate::guest::{CallError, Link};
use crate::model::error::{Error, failure};
use crate::model::text;
use crate::sandbox::SandboxStatus;
use crate::session::{
    Exit, LaunchOptions, ProcessSpec, SessionKind, SessionRequest, StartMode, Stream, Terminal,
    WindowSize, describe_exit,
};

const MAX_TEXT: usize = 100 << 10;
const MAX_SCREEN: usize = 2 << 20;
const IUTF8: u8 = 42;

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

fn idle(name: &str, error: CallError) -> Error {
    match error {
        CallError::Refused(Refusal::NotRunning) => failure!(
            "no program is running on the main terminal of {name}; start one with `start {name}`"
        ),
        other => other.into(),
    }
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
        mut start: SessionRequest,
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
        let (owner, name, profile) = self.caller.new_sandbox(&word)?;
        let mut launch_options = LaunchOptions {
            no_bypass,
            fresh,
            args: Vec::new(),
        };
        for word in args {
            launch_options.args.push(self.text_of(word).await?);
        }
        let size = WindowSize {
            columns: 120,
            rows: 40,
            ..WindowSize::default()
        };
        start.terminal.get_or_insert_with(|| Terminal {
            term: "xterm-256color".into(),
            size,
            modes: vec![(IUTF8, 1)],
        });
        start.env.retain(|name, _| profile.accepts(name));
        let to = Target { name, profile };
        let launch = ProcessSpec::plan(
            SessionRequest {
                wanted: SessionKind::Shell,
                ..start
            },
            &self.connection.principal,
            &to,
            &BTreeMap::new(),
        )?;
        let entry = &self.entry;
        let mode = StartMode {
            attach,
            has_terminal: self.console.terminal,
            found: &|subject| entry.write_ahead(subject),
        };
        let exit = self
            .control
            .sessions
            .start_main(
                &owner,
                &to,
                launch,
                launch_options,
                &mut self.console.client,
                mode,
            )
            .await?;
        if !attach {
            let it = self.find(&format!("{owner}/{}", to.name)).await?;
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
        let (name, _) = (
            self.shown(&it),
            self.entry.write_ahead(&it.sandbox.reference()),
        );
        self.control
            .sessions
            .watch(&link, &mut self.console.client)
            .await
            .map_err(|error| idle(&name, error))
    }

    pub(super) async fn peek(&self, word: &str) -> Result<(), Error> {
        let (it, link) = self.linked(word).await?;
        let mut stream = link
            .request(&Request::Peek)
            .await
            .map_err(|error| idle(&self.shown(&it), error))?;
        let mut bytes = Vec::new();
        while bytes.len() < MAX_SCREEN {
            match stream.receiver.frame::<arq_wire::Event>().await {
                Ok(Some(Frame::Stdout(text))) => bytes.extend_from_slice(&text),
                Ok(_) => break,
                Err(error) => return Err(link.map_error(&error).await),
            }
        }
        let screen: String = String::from_utf8_lossy(&bytes)
            .chars()
            .filter(|&c| c == '\n' || !text::is_unsafe_char(c))
            .collect();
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
        link.request(&Request::Type { text })
            .await
            .map(drop)
            .map_err(|error| idle(&self.shown(&it), error))
    }
}
