//! A command's words as the audit log may hold them: as typed, but for those that may be secret.

use std::sync::Arc;

use super::name_arg::{MomentArg, NameArg};
use crate::audit::SandboxRef;
use crate::config::Config;
use crate::model::error::{Error, ErrorKind};
use crate::model::names::{CredentialName, SandboxName};

/// Stands in the log for a word that names nothing which the gateway knows.
const UNKNOWN: &str = "?";

struct Word {
    typed: String,
    claim: Claim,
}

enum Claim {
    /// The command has not said what the word is, so it is left out.
    Unclaimed,
    Understood,
    /// From this byte on, which is past the `=` of `--option=VALUE`, it may be a secret that was
    /// typed in the wrong place.
    UnknownFrom(usize),
}

/// The words that a user typed. Each is logged only if the command claims it.
pub struct Words {
    config: Arc<Config>,
    words: Vec<Word>,
}

impl Words {
    /// The first `path_length` words are the command's own name, such as `secret set`.
    pub fn new(config: Arc<Config>, typed: Vec<String>, path_length: usize) -> Self {
        let words = typed.into_iter().enumerate().map(|(index, typed)| {
            let claim = if index < path_length {
                Claim::Understood
            } else {
                Claim::Unclaimed
            };
            Word { typed, claim }
        });
        Self {
            config,
            words: words.collect(),
        }
    }

    /// Claims a word that may be logged as it stands, if it was typed.
    pub fn understood(&mut self, word: &str) -> &mut Self {
        self.checked(word, true)
    }

    /// Claims all other words. It comes last, in a command whose other words can only be flags,
    /// and values that were parsed or that it is going to act on as they stand.
    pub fn rest(&mut self) {
        for word in self.unclaimed() {
            word.claim = Claim::Understood;
        }
    }

    /// Keeps the last word from any claim.
    pub fn forget_last(&mut self) -> &mut Self {
        self.words.pop();
        self
    }

    /// Claims a word that is logged only if it turns out to name a sandbox.
    pub fn unknown(&mut self, word: &str) -> &mut Self {
        self.checked(word, false)
    }

    /// Claims the name of a sandbox or a home, which is known if its profile and its owner are.
    pub fn name(&mut self, arg: &NameArg) -> &mut Self {
        self.checked(arg.as_typed(), self.knows(arg))
    }

    pub fn moment(&mut self, arg: &MomentArg) -> &mut Self {
        self.checked(
            arg.typed.as_typed(),
            self.knows(&arg.sandbox) && arg.number().is_ok(),
        )
    }

    fn knows(&self, arg: &NameArg) -> bool {
        let config = &self.config;
        let name = arg.name().parse::<SandboxName>();
        name.is_ok_and(|name| config.profiles.contains_key(&name.profile))
            && arg.owner().is_none_or(|it| config.users.contains_key(it))
    }

    /// Claims the name of a user.
    pub fn user(&mut self, name: &str) -> &mut Self {
        let is_known = self.config.users.contains_key(name);
        self.checked(name, is_known)
    }

    /// Claims the name of a profile.
    pub fn profile(&mut self, name: &str) -> &mut Self {
        let is_known = self.config.profiles.contains_key(name);
        self.checked(name, is_known)
    }

    pub fn credential(&mut self, name: &CredentialName) -> &mut Self {
        let mut profiles = self.config.profiles.values();
        let is_known = profiles.any(|profile| profile.credentials.contains_key(name))
            || self.config.forges.contains_key(name);
        self.checked(name, is_known)
    }

    /// Claims the first word that stands for `value`.
    fn checked(&mut self, value: &str, is_known: bool) -> &mut Self {
        let found = self
            .unclaimed()
            .find_map(|word| Some((word.start_of(value)?, word)));
        if let Some((start, word)) = found {
            word.claim = if is_known {
                Claim::Understood
            } else {
                Claim::UnknownFrom(start)
            };
        }
        self
    }

    fn unclaimed(&mut self) -> impl Iterator<Item = &mut Word> {
        let words = self.words.iter_mut();
        words.filter(|word| matches!(word.claim, Claim::Unclaimed))
    }

    /// Adds what the command has found by itself to act on, as if it had been typed.
    pub fn extend(&mut self, found: Vec<String>) {
        let claimed = found.into_iter().map(|typed| Word {
            typed,
            claim: Claim::Understood,
        });
        self.words.extend(claimed);
    }

    pub fn forget_unclaimed(&mut self) {
        self.words
            .retain(|word| !matches!(word.claim, Claim::Unclaimed));
        self.words.shrink_to_fit();
    }

    /// The words for the log. `found` is the sandbox that the command is about, if there is one.
    pub fn redacted(&self, found: Option<&SandboxRef>) -> Vec<String> {
        let shown = self.words.iter().map(|word| match word.hidden_from(found) {
            Some(start) => format!("{}{UNKNOWN}", &word.typed[..start]),
            None => word.typed.clone(),
        });
        shown.collect()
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

    fn are_understood(&self, found: Option<&SandboxRef>) -> bool {
        self.words
            .iter()
            .all(|word| word.hidden_from(found).is_none())
    }

    /// Takes every claimed word as understood from now on.
    pub fn accept_all(&mut self) {
        for word in &mut self.words {
            if let Claim::UnknownFrom(_) = word.claim {
                word.claim = Claim::Understood;
            }
        }
    }
}

impl Word {
    /// Where `value` starts, if this word is that or `--option=value`. Names are read in any case.
    fn start_of(&self, value: &str) -> Option<usize> {
        if self.typed.eq_ignore_ascii_case(value) {
            return Some(0);
        }
        let (option, given) = self.typed.split_once('=')?;
        (option.starts_with("--") && given.eq_ignore_ascii_case(value)).then_some(option.len() + 1)
    }

    /// The byte from which no log may hold it, if there is one.
    fn hidden_from(&self, found: Option<&SandboxRef>) -> Option<usize> {
        match self.claim {
            Claim::Unclaimed => Some(0),
            Claim::Understood => None,
            Claim::UnknownFrom(start) => {
                let value = self.typed[start..].to_ascii_lowercase();
                (!found.is_some_and(|it| names(&value, it))).then_some(start)
            }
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
