//! An error of the gateway's own, which a user reads after `arq: ` and a script tells by its kind.

use std::fmt::{self, Display};
use std::sync::Arc;

use serde::Serialize;

use super::text;

/// The exit status of a session that the gateway, not the user's program, failed.
pub const EXIT_STATUS: u32 = 125;

/// What sort of thing went wrong. Code branches on this, and `--json` prints it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    /// What was named does not exist, or is someone else's.
    NotFound,
    /// The user, their key or the profile lacks the right.
    Denied,
    /// The thing is in a state that forbids it: in use, stopped, or there already.
    Conflict,
    /// A quota or a size limit is reached.
    Limit,
    /// The request is malformed, or the profile is wrong.
    Invalid,
    /// The engine, a guest or the disk did not answer. Trying again may work.
    Unavailable,
    /// A fault of the gateway's own.
    Internal,
}

/// Displays as `MESSAGE; HINT`, on one line that cannot hold a control character.
#[derive(Debug, Clone)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    hint: Option<String>,
    output: Box<[String]>,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Error {
    /// `message` says what happened. What to do about it goes in [`Self::with_hint`].
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self {
            kind,
            message: text::sanitize(&message.to_string()),
            hint: None,
            output: Box::default(),
            source: None,
        }
    }

    pub fn not_found(message: impl Display) -> Self {
        Self::new(ErrorKind::NotFound, message)
    }

    pub fn denied(message: impl Display) -> Self {
        Self::new(ErrorKind::Denied, message)
    }

    pub fn conflict(message: impl Display) -> Self {
        Self::new(ErrorKind::Conflict, message)
    }

    pub fn limit(message: impl Display) -> Self {
        Self::new(ErrorKind::Limit, message)
    }

    pub fn invalid(message: impl Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub fn unavailable(message: impl Display) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    pub fn internal(message: impl Display) -> Self {
        Self::new(ErrorKind::Internal, message)
    }

    /// Adds the remedy. A command in it must be ready to paste, with the real host alias.
    pub fn with_hint(mut self, hint: impl Display) -> Self {
        self.hint = Some(text::sanitize(&hint.to_string()));
        self
    }

    /// Adds the last lines of the program whose failure this is. They are shown before the error.
    pub fn with_output(mut self, lines: &[String]) -> Self {
        self.output = lines.iter().map(|line| text::inert_line(line)).collect();
        self
    }

    pub fn output(&self) -> &[String] {
        &self.output
    }

    /// All that a user is shown: the output, if any, and the `arq:` line.
    pub fn report(&self, line_end: &str) -> String {
        let lines = self.output.iter().map(|line| format!("  {line}{line_end}"));
        lines.chain([format!("arq: {self}{line_end}")]).collect()
    }

    /// Keeps the underlying error for the operator's log. Users are not shown it.
    pub fn with_source(mut self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        self.source = Some(Arc::new(source));
        self
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Without the hint.
    pub fn message(&self) -> &str {
        &self.message
    }

    pub fn hint(&self) -> Option<&str> {
        self.hint.as_deref()
    }
}

/// So that it can pass through readers and writers, and come out as it went in.
impl From<Error> for std::io::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.hint {
            Some(hint) => write!(f, "{}; {hint}", self.message),
            None => f.write_str(&self.message),
        }
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.source.as_deref()?)
    }
}

#[cfg(test)]
mod tests {
    use std::error::Error as _;

    use super::*;

    #[test]
    fn an_error_is_one_inert_line_that_keeps_its_source_to_itself() {
        let error = Error::conflict("a\x1b[2J\nb")
            .with_hint("c\u{202e}d")
            .with_source(std::io::Error::other("detail"));
        assert_eq!(error.to_string(), "a[2J b; cd");
        assert_eq!(error.source().unwrap().to_string(), "detail");
    }
}
