//! A control command's stdin, stdout and stderr, with or without a terminal.

use std::sync::Arc;

use serde::Serialize;

use super::progress::StatusLine;
use super::view::{Caller, View};
use crate::model::error::{EXIT_STATUS, Error, ErrorKind};
use crate::model::text;
use crate::session::{ChannelIo, Exit, Output, Stream, Terminal};

/// The longest text that `-` reads from stdin.
pub const MAX_TEXT: usize = 100 << 10;
const MAX_ANSWER: usize = 16;

const CTRL_C: u8 = 0x03;
const CTRL_D: u8 = 0x04;
const BACKSPACE: u8 = 0x08;
const DELETE: u8 = 0x7f;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Echo {
    On,
    Off,
}

/// What `--json` prints for a failure.
#[derive(Serialize)]
struct Failure<'a> {
    error: FailureFields<'a>,
}

#[derive(Serialize)]
struct FailureFields<'a> {
    kind: ErrorKind,
    /// The whole `arq:` line, which ends with the hint.
    message: String,
    hint: Option<&'a str>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    output: &'a [String],
}

/// The channel of one command, and the form in which its user wants the output.
pub struct Console {
    channel: ChannelIo,
    status: Arc<StatusLine>,
    has_terminal: bool,
    format: Format,
    caller: Caller,
}

impl Console {
    pub fn new(
        mut channel: ChannelIo,
        terminal: Option<&Terminal>,
        format: Format,
        caller: Caller,
    ) -> Self {
        let status = Arc::new(match terminal {
            Some(_) => StatusLine::on(channel.output),
            None => StatusLine::off(channel.output),
        });
        channel.output = status.clone();
        Self {
            channel,
            status,
            has_terminal: terminal.is_some(),
            format,
            caller,
        }
    }

    pub fn has_terminal(&self) -> bool {
        self.has_terminal
    }

    pub fn format(&self) -> Format {
        self.format
    }

    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    pub fn progress(&self) -> Arc<StatusLine> {
        self.status.clone()
    }

    pub fn channel(&self) -> &ChannelIo {
        &self.channel
    }

    /// The channel for showing a main terminal on, with no more progress drawn over it.
    pub async fn hand_over(&mut self) -> &mut ChannelIo {
        self.status.turn_off().await;
        &mut self.channel
    }

    /// Writes text, with the line ends that a terminal needs: there is no pty to add them.
    pub async fn write(&self, stream: Stream, text: String) {
        let text = if self.has_terminal {
            text.replace('\n', "\r\n")
        } else {
            text
        };
        self.status.write(stream, text.into()).await;
    }

    pub async fn show(&self, view: &impl View) -> Result<(), Error> {
        if self.format == Format::Json {
            return self.write_json(view).await;
        }
        self.write(Stream::Stdout, view.text(&self.caller)).await;
        if let Some(note) = view.note() {
            self.note(&note).await;
        }
        Ok(())
    }

    pub async fn note(&self, note: &str) {
        self.write(Stream::Stderr, format!("arq: {note}\n")).await;
    }

    /// Erases the progress, and turns a failure into the `arq:` line, its JSON and its status.
    pub async fn finish(self, outcome: Result<Exit, Error>) -> Exit {
        self.status.turn_off().await;
        let error = match outcome {
            Ok(exit) => return exit,
            Err(error) => error,
        };
        if let Some(stream) = self.status.open_line().await {
            self.write(stream, "\n".into()).await;
        }
        if self.format == Format::Json {
            let error = FailureFields {
                kind: error.kind(),
                message: error.to_string(),
                hint: error.hint(),
                output: error.output(),
            };
            // Strings can always be serialized.
            let _ = self.write_json(&Failure { error }).await;
        }
        self.write(Stream::Stderr, error.report("\n")).await;
        Exit::Status(EXIT_STATUS)
    }

    async fn write_json(&self, value: &(impl Serialize + Sync)) -> Result<(), Error> {
        let json = serde_json::to_string(value).map_err(Error::internal)?;
        self.write(Stream::Stdout, json + "\n").await;
        Ok(())
    }

    /// Returns once the user presses Ctrl-C on a terminal, and drops all other input.
    pub async fn interrupted(&mut self) {
        while self.has_terminal
            && let Ok(Some(keys)) = self.channel.input.read().await
        {
            if keys.contains(&CTRL_C) {
                return;
            }
        }
        std::future::pending().await
    }

    /// Asks on the terminal. Returns whether the answer is yes.
    pub async fn confirm(&mut self, question: &str) -> Result<bool, Error> {
        let prompt = format!("{question} [y/N] ");
        let answer = self.read_line(prompt, MAX_ANSWER, Echo::On).await?;
        let answer = answer.unwrap_or_default().to_ascii_lowercase();
        Ok(matches!(&answer[..], b"y" | b"yes"))
    }

    /// One line from a terminal, not shown; or else all of stdin.
    pub async fn read_hidden(&mut self, prompt: String, limit: usize) -> Result<Vec<u8>, Error> {
        if !self.has_terminal {
            return self.read_all(limit).await;
        }
        let line = self.read_line(prompt, limit, Echo::Off).await?;
        line.ok_or_else(|| Error::invalid("nothing was changed"))
    }

    /// The text that an argument stands for: itself, or for `-` stdin without its last line ends.
    /// `usage` is the command with that `-`, for a hint.
    pub async fn text_of(&mut self, word: String, usage: &str) -> Result<String, Error> {
        let text = match &*word {
            "-" if self.has_terminal => {
                return Err(Error::invalid(
                    "`-` reads stdin, which needs a session without a terminal",
                )
                .with_hint(format!("use `{}`", self.caller.command_with("-T", usage))));
            }
            "-" => text::decode(&self.read_all(MAX_TEXT).await?)
                .trim_end_matches('\n')
                .to_owned(),
            _ => word,
        };
        if text.contains('\0') {
            return Err(Error::invalid("the text cannot hold a NUL byte"));
        }
        Ok(text)
    }

    pub async fn read_all(&mut self, limit: usize) -> Result<Vec<u8>, Error> {
        let mut all = Vec::new();
        while let Some(data) = self.channel.input.read().await? {
            if all.len() + data.len() > limit {
                return Err(Error::limit(format!(
                    "stdin is longer than {limit} bytes; nothing was changed"
                )));
            }
            all.extend_from_slice(&data);
        }
        Ok(all)
    }

    /// Reads a line of at most `limit` bytes from the terminal. `None` at Ctrl-C or Ctrl-D.
    async fn read_line(
        &mut self,
        prompt: String,
        limit: usize,
        echo: Echo,
    ) -> Result<Option<Vec<u8>>, Error> {
        self.write(Stream::Stderr, prompt).await;
        let mut line = Vec::new();
        let is_entered = 'typing: loop {
            let Some(keys) = self.channel.input.read().await? else {
                // A secret that is piped to `ssh -tt` may lack its line end. A yes may not.
                break echo == Echo::Off;
            };
            for key in keys {
                let shown = match key {
                    b'\r' | b'\n' => break 'typing true,
                    CTRL_C | CTRL_D => break 'typing false,
                    BACKSPACE | DELETE => line.pop().map(|_| "\x08 \x08".to_owned()),
                    _ if line.len() >= limit => None,
                    key => {
                        line.push(key);
                        key.is_ascii_graphic().then(|| char::from(key).to_string())
                    }
                };
                if let Some(shown) = shown.filter(|_| echo == Echo::On) {
                    self.write(Stream::Stderr, shown).await;
                }
            }
        };
        self.write(Stream::Stderr, "\n".into()).await;
        Ok(is_entered.then_some(line))
    }
}
