//! A failure of the gateway's own, in the words that the user reads after `arq: `.

use std::fmt;

use crate::model::text;

/// The exit status of a session that the gateway, not the user's program, failed.
pub const EXIT_STATUS: u32 = 125;

/// One line that gives the cause and what to do. It cannot hold a control character.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error(String);

impl Error {
    pub fn new(words: impl fmt::Display) -> Self {
        Self(text::sanitize(&words.to_string()))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

/// Builds a [`Error`] as `format!` builds a string.
macro_rules! failure {
    ($($words:tt)*) => { $crate::model::error::Error::new(format!($($words)*)) };
}
pub(crate) use failure;
