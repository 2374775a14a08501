//! A command's words as the audit log may hold them, rebuilt from what was parsed.

use std::fmt::Display;
use std::sync::Arc;

use super::name_arg::NameArg;
use crate::audit::SandboxRef;
use crate::config::Config;
use crate::model::error::{Error, ErrorKind};
use crate::model::names::{CredentialName, SandboxName};

/// Stands in the log for a word that names nothing which the gateway knows.
const UNKNOWN: &str = "?";

enum Word {
    Understood(String),
    /// It may be a secret that was typed in the wrong place.
    Unknown(String),
}

/// The line that the user typed never gets here: each command adds its own parsed arguments.
pub struct Words {
    config: Arc<Config>,
    words: Vec<Word>,
}

impl Words {
    /// `path` is the command's own name, such as `secret set`.
    pub fn new(config: Arc<Config>, path: &[String]) -> Self {
        let words = path.iter().cloned().map(Word::Understood).collect();
        Self { config, words }
    }

    /// Adds a value that was parsed, or that the command is going to act on as it stands.
    pub fn value(&mut self, value: impl Display) -> &mut Self {
        self.words.push(Word::Understood(value.to_string()));
        self
    }

    /// Adds `--flag` if it was given.
    pub fn flag(&mut self, flag: &'static str, is_given: bool) -> &mut Self {
        if is_given { self.value(flag) } else { self }
    }

    /// Adds `--option VALUE` if it was given.
    pub fn option(&mut self, option: &'static str, value: Option<impl Display>) -> &mut Self {
        match value {
            Some(value) => self.value(option).value(value),
            None => self,
        }
    }

    /// Adds a word that is logged only if it turns out to name a sandbox.
    pub fn unknown(&mut self, word: &str) -> &mut Self {
        self.words.push(Word::Unknown(word.to_owned()));
        self
    }

    /// Adds the name of a sandbox or a home, which is known if its profile and its owner are.
    pub fn name(&mut self, arg: &NameArg) -> &mut Self {
        let config = &self.config;
        let name = arg.name().parse::<SandboxName>();
        let is_known = name.is_ok_and(|name| config.profiles.contains_key(&name.profile))
            && arg.owner().is_none_or(|it| config.users.contains_key(it));
        self.checked(arg.as_typed(), is_known)
    }

    /// Adds `--profile NAME`.
    pub fn profile(&mut self, name: &str) -> &mut Self {
        let is_known = self.config.profiles.contains_key(name);
        self.value("--profile").checked(name, is_known)
    }

    pub fn credential(&mut self, name: &CredentialName) -> &mut Self {
        let mut profiles = self.config.profiles.values();
        let is_known = profiles.any(|profile| profile.credentials.contains_key(name));
        self.checked(name, is_known)
    }

    fn checked(&mut self, word: &str, is_known: bool) -> &mut Self {
        if is_known {
            self.value(word)
        } else {
            self.unknown(word)
        }
    }

    /// The words for the log. `found` is the sandbox that the command is about, if there is one.
    pub fn redacted(&self, found: Option<&SandboxRef>) -> Vec<String> {
        let shown = self.words.iter().map(|word| word.shown(found));
        shown.map(|it| it.unwrap_or(UNKNOWN).to_owned()).collect()
    }

    /// The command's error for the log. Any error may repeat the command's words, so its text is
    /// kept only if they all are.
    pub fn redacted_error(&self, error: &Error, found: Option<&SandboxRef>) -> String {
        if self.are_understood(found) {
            return error.to_string();
        }
        let what = match error.kind() {
            ErrorKind::NotFound => "not found",
            ErrorKind::Denied => "denied",
            ErrorKind::Conflict => "conflict",
            ErrorKind::Limit => "over a limit",
            ErrorKind::Invalid => "invalid",
            ErrorKind::Unavailable => "unavailable",
            ErrorKind::Internal => "internal error",
        };
        format!("{what}; the message is left out, as it may repeat a word that was not understood")
    }

    pub fn are_understood(&self, found: Option<&SandboxRef>) -> bool {
        self.words.iter().all(|word| word.shown(found).is_some())
    }

    /// Takes every word as understood from now on.
    pub fn accept_all(&mut self) {
        for word in &mut self.words {
            if let Word::Unknown(text) = word {
                *word = Word::Understood(std::mem::take(text));
            }
        }
    }
}

impl Word {
    fn shown(&self, found: Option<&SandboxRef>) -> Option<&str> {
        match self {
            Self::Understood(word) => Some(word),
            Self::Unknown(word) => found.is_some_and(|it| names(word, it)).then_some(word),
        }
    }
}

fn names(word: &str, sandbox: &SandboxRef) -> bool {
    let name = match word.split_once('/') {
        Some((owner, name)) if *owner == *sandbox.owner => name,
        _ => word,
    };
    *name == *sandbox.id || name == sandbox.name.to_string()
}
