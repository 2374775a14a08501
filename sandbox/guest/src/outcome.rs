//! What the handler of a request leaves for the link to do with its stream.

use std::io;

use arq_wire::Reply;

/// How a stream that was not refused ends.
pub enum StreamOutcome {
    /// With a reply that is its only message.
    With(Reply),
    Clean,
    Reset,
}

impl From<io::Result<()>> for StreamOutcome {
    fn from(outcome: io::Result<()>) -> Self {
        if outcome.is_ok() {
            Self::Clean
        } else {
            Self::Reset
        }
    }
}
