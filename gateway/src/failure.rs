//! A failure of the gateway's own, in the words that the user reads after `arq: `.

use std::fmt;

use crate::text;

/// The exit status of a session that the gateway, not the user's program, failed.
pub const EXIT_STATUS: u32 = 125;

/// One line that gives the cause and what to do. It cannot hold a control character.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Failure(String);

impl Failure {
    pub fn new(words: impl fmt::Display) -> Self {
        Self(text::printable(&words.to_string()))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Failure {}

/// Builds a [`Failure`] as `format!` builds a string.
macro_rules! failure {
    ($($words:tt)*) => { $crate::failure::Failure::new(format!($($words)*)) };
}
pub(crate) use failure;
