//! Splits a command line into words, and reads them by the grammar.

use std::sync::Arc;

use clap::FromArgMatches;
use clap::error::ErrorKind;

use super::grammar::{self, Verb};
use crate::config::Config;
use crate::control::commands::help::{Greeting, Help};
use crate::control::output::{Caller, Format};
use crate::control::pipeline::AnyCommand;
use crate::control::words::Words;
use crate::model::error::Error;

/// Bounds the time and memory that parsing takes.
const MAX_WORDS: usize = 4096;
const MAX_SEPARATORS: usize = 32;

/// What a command line came to. Its format and name are known even if its command is not.
pub struct Line {
    pub format: Format,
    /// As they were typed, without `--json`.
    words: Vec<String>,
    /// How many of them are the command's name, as far as that was recognised.
    path_length: usize,
    pub command: Result<Box<dyn AnyCommand>, UsageError>,
}

/// Why a line is no command.
pub struct UsageError {
    /// It may repeat the user's words.
    pub for_client: Error,
    /// What is wrong, in words of our own.
    fault: &'static str,
}

impl Line {
    pub fn parse(bytes: &[u8], caller: &Caller) -> Self {
        let (words, fault) = match split(bytes) {
            Ok(words) => (words, None),
            // A line that cannot be split may still ask for its error in JSON.
            Err(fault) => (split_roughly(bytes), Some(fault)),
        };
        let (format, words) = take_format(words);
        let parser = grammar::parser(caller);
        let path = path_of(&parser, &words);
        let command = match fault {
            Some(fault) => Err(fault),
            None => command(parser, &words, &path, caller),
        };
        Self {
            format,
            words,
            path_length: path.len(),
            command,
        }
    }

    /// What stands for the line of a client that asks for SFTP.
    pub fn sftp() -> Self {
        let refusal =
            UsageError::plain("the login arq has no files").with_hint("use a sandbox's login name");
        Self {
            format: Format::Text,
            words: Vec::new(),
            path_length: 0,
            command: Err(refusal),
        }
    }

    /// Takes out its words for the audit log. A line that was not understood has only its name.
    pub fn audit_words(&mut self, config: Arc<Config>) -> Words {
        let mut words = Words::new(config, std::mem::take(&mut self.words), self.path_length);
        if let Ok(command) = &self.command {
            command.add_audit_words(&mut words);
        }
        words.forget_unclaimed();
        words
    }
}

impl UsageError {
    fn plain(fault: &'static str) -> Self {
        Self {
            for_client: Error::invalid(fault),
            fault,
        }
    }

    fn with_hint(mut self, hint: &str) -> Self {
        self.for_client = self.for_client.with_hint(hint);
        self
    }

    pub fn for_log(&self) -> Error {
        Error::invalid(self.fault)
    }
}

fn split(bytes: &[u8]) -> Result<Vec<String>, UsageError> {
    let text =
        str::from_utf8(bytes).map_err(|_| UsageError::plain("a control command must be UTF-8"))?;
    let words = split_at_prompt(text).map_or_else(|| shell_words::split(text), Ok);
    let words =
        words.map_err(|_| UsageError::plain("the command has a quote that is not closed"))?;
    if words.len() > MAX_WORDS {
        return Err(UsageError::plain("the command has too many words")
            .with_hint("put a long text in inner quotes, or on stdin with `-`"));
    }
    Ok(words)
}

/// For `run`, all after ` -- ` is one word, with its quotes. A ` -- ` in quotes is an option's own.
fn split_at_prompt(text: &str) -> Option<Vec<String>> {
    const SEPARATOR: &str = " -- ";
    text.split_whitespace()
        .find(|word| *word != "--json")
        .filter(|verb| *verb == "run")?;
    text.match_indices(SEPARATOR)
        .take(MAX_SEPARATORS)
        .find_map(|(at, _)| {
            let mut words = shell_words::split(&text[..at]).ok()?;
            words.extend(["--", &text[at + SEPARATOR.len()..]].map(String::from));
            Some(words)
        })
}

fn split_roughly(bytes: &[u8]) -> Vec<String> {
    let text = String::from_utf8_lossy(bytes);
    text.split_whitespace()
        .take(MAX_WORDS)
        .map(str::to_owned)
        .collect()
}

/// Takes `--json` out from anywhere before `--`, so that it also holds for help and usage errors.
fn take_format(mut words: Vec<String>) -> (Format, Vec<String>) {
    let end = words.iter().position(|word| word == "--");
    let flags = words.extract_if(..end.unwrap_or(words.len()), |word| word == "--json");
    let format = match flags.count() {
        0 => Format::Text,
        _ => Format::Json,
    };
    (format, words)
}

fn path_of(mut parser: &clap::Command, words: &[String]) -> Vec<String> {
    let mut path = Vec::new();
    for word in words {
        let Some(subcommand) = parser.find_subcommand(word) else {
            break;
        };
        path.push(subcommand.get_name().to_owned());
        parser = subcommand;
    }
    path
}

fn command(
    mut parser: clap::Command,
    words: &[String],
    path: &[String],
    caller: &Caller,
) -> Result<Box<dyn AnyCommand>, UsageError> {
    let verb = parser.try_get_matches_from_mut(words).and_then(|matches| {
        let is_given = matches.subcommand().is_some();
        is_given
            .then(|| Verb::from_arg_matches(&matches))
            .transpose()
    });
    match verb {
        Ok(Some(verb)) => verb.into_command().map_err(|why| UsageError {
            for_client: Error::invalid(why),
            fault: "an argument is not valid",
        }),
        Ok(None) => Ok(Box::new(Greeting(parser.render_help().to_string()))),
        Err(help) if help.kind() == ErrorKind::DisplayHelp => Ok(Box::new(Help(help.to_string()))),
        Err(error) => Err(usage_error(&error, path, caller)),
    }
}

fn usage_error(error: &clap::Error, path: &[String], caller: &Caller) -> UsageError {
    let discreet = path
        .first()
        .and_then(|verb| grammar::discreet_usage(verb, caller));
    let for_client = discreet.map_or_else(
        || {
            let help = caller.command(format!("help {}", path.join(" ")).trim_end());
            Error::invalid(one_line(error)).with_hint(format!("see `{help}`"))
        },
        Error::invalid,
    );
    UsageError {
        for_client,
        fault: error
            .kind()
            .as_str()
            .unwrap_or("the command was not understood"),
    }
}

/// clap's message and its suggestion, without the usage that follows them.
fn one_line(error: &clap::Error) -> String {
    let text = error.to_string();
    let lines: Vec<&str> = text
        .lines()
        .map(str::trim)
        .take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"))
        // The advice to put an unknown option after `--` suits hardly any of these commands.
        .filter(|line| !line.is_empty() && !line.starts_with("tip: to pass"))
        .collect();
    let line = lines.join(" ").replace(" tip: ", "; ");
    format!("{:.300}", line.trim_start_matches("error: "))
}
