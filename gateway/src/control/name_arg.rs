//! The argument by which a user names a sandbox or a shared home.

use crate::model::error::Error;

/// `[USER/]NAME` in lower case, where NAME may also be a sandbox's id.
///
/// Nothing in it is checked yet. It could be a secret that was typed in the wrong place, so it has
/// neither `Display` nor `Debug`.
#[derive(Clone)]
pub struct NameArg(String);

impl From<String> for NameArg {
    fn from(word: String) -> Self {
        Self(word.to_ascii_lowercase())
    }
}

impl NameArg {
    pub fn owner(&self) -> Option<&str> {
        Some(self.0.split_once('/')?.0)
    }

    pub fn name(&self) -> &str {
        self.0.split_once('/').map_or(&self.0, |(_, name)| name)
    }

    /// The whole word, for a message to the user who typed it.
    pub fn as_typed(&self) -> &str {
        &self.0
    }
}

/// `SANDBOX`, or `SANDBOX@N` for one of its checkpoints.
#[derive(Clone)]
pub struct MomentArg {
    pub sandbox: NameArg,
    /// The whole word.
    pub typed: NameArg,
    after_at: Option<String>,
}

impl From<String> for MomentArg {
    fn from(word: String) -> Self {
        let (sandbox, after_at) = word
            .split_once('@')
            .map_or((&*word, None), |(name, rest)| (name, Some(rest)));
        Self {
            sandbox: sandbox.to_owned().into(),
            after_at: after_at.map(String::from),
            typed: word.into(),
        }
    }
}

impl MomentArg {
    /// The number after the `@`, if there is one, and then those that were given as words.
    pub fn numbers<const N: usize>(
        &self,
        words: [Option<u32>; N],
    ) -> Result<[Option<u32>; N], Error> {
        let mut all = self
            .number()?
            .into_iter()
            .chain(words.into_iter().flatten());
        let numbers = std::array::from_fn(|_| all.next());
        match all.next() {
            None => Ok(numbers),
            Some(_) => Err(Error::invalid("that names one checkpoint too many")),
        }
    }

    pub fn number(&self) -> Result<Option<u32>, Error> {
        let parsed = self.after_at.as_deref().map(str::parse).transpose();
        parsed.map_err(|_| {
            Error::invalid("a checkpoint's number must follow the `@`")
                .with_hint("write it like SANDBOX@3")
        })
    }
}
