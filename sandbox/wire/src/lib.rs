//! The link between the gateway and a guest: all that the two share.
//!
//! A link is one byte stream: a [`socket`], [`tls`], or an exec's stdin and stdout. Each side first sends a
//! [`greeting`], the guest first. HTTP/2 then divides it into streams, for its flow control, half-close and
//! reset; no header means anything. The gateway is the client, so a guest cannot open a stream.
//!
//! A stream opens with one [`Request`] and one [`Reply`]. The request says what follows.

#![deny(unsafe_code)]
#![cfg_attr(
    not(test),
    deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)
)]

pub mod account;
pub mod agent;
mod duplex;
pub mod frame;
mod link;
pub mod machine;
mod message;
pub mod passwd;
pub mod pod;
#[allow(unsafe_code)]
pub mod readiness;
mod receiver;
mod sender;
pub mod socket;
mod stream;
pub mod tls;
pub mod tools;
mod unix;

pub use duplex::Duplex;
pub use link::{Acceptor, Connection, MAX_FRAME, Opener, accept, connect};
pub use message::*;
pub use receiver::{Frame, Receiver};
pub use sender::Sender;
pub use stream::Stream;
pub use unix::UnixSocket;

/// Raised when a message changes its meaning. A new request needs no new version, because an
/// older guest answers it with [`Refusal::Unsupported`].
pub const VERSION: u32 = 1;

/// Where a sandbox that the gateway creates has its guest.
pub const GUEST_PATH: &str = "/.arq/guest";

/// The egress proxy's port on a sandbox's loopback.
pub const PROXY_PORT: u16 = 3128;

/// A link to the socket of the latest agent that was forwarded to the main terminal.
pub const AGENT_SOCKET: &str = "/tmp/.arq-agent";

/// Undoes the modes that a program may have left a terminal in, and moves the cursor only back
/// from the alternate screen.
///
/// Origin mode cannot be turned off without moving the cursor, but does nothing once the margins
/// are gone. The guest, which knows the screen, undoes that too.
pub const RESET_MODES: &str = concat!(
    // Cancel any unfinished sequence, and any synchronized update.
    "\x18\x1b[?2026l",
    // The kitty keyboard has a stack on each screen.
    "\x1b[<99u\x1b7\x1b[?1049l\x1b[<99u\x1b[>4;0m",
    "\x1b[?9;1000;1002;1003;1004;1005;1006;1015;1016;2004;2031l\x1b[?1l\x1b>",
    "\x1b7\x1b[r\x1b8\x1b[?7;25h\x1b[0 q\x1b[m",
    // Insert and newline modes, tab stops, character sets, and an open link.
    "\x1b[4;20l\x1b[?5W\x1b(B\x1b)B\x1b*B\x1b+B\x0f\x1b]8;;\x1b\\",
);

pub const MAGIC: &[u8; 8] = b"arq-link";

pub type Greeting = [u8; 12];

pub fn greeting() -> Greeting {
    let mut greeting = [0; 12];
    greeting[..8].copy_from_slice(MAGIC);
    greeting[8..].copy_from_slice(&VERSION.to_be_bytes());
    greeting
}

/// The other side's version, or `None` if it is not one of ours.
pub fn version_in(greeting: &Greeting) -> Option<u32> {
    Some(u32::from_be_bytes(
        greeting.strip_prefix(MAGIC)?.try_into().ok()?,
    ))
}

/// Settings under which a property test tries the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases: 1000,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
