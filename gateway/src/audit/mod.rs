//! The record of what happened: one log of events, and recordings of terminals.
//!
//! [`Audit`] is the way in. Writers put their work on bounded queues, whose tasks own the files.
//! All that is shared (room in a queue, time on the disk, space within the limits) is divided by
//! `account`, so that nobody can delay or push out another's record.

mod account;
mod counts;
mod event;
mod history;
mod json;
mod log;
mod recording;
mod sandbox_ref;
mod service;
mod subject;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;

pub use event::{Actor, Command, Event, ForwardKind, Outcome, PushResult, SessionKind};
pub use history::{Entry, IdScope};
pub use recording::{RecordingWriter, TerminalKind};
pub use sandbox_ref::SandboxRef;
pub use service::Audit;
pub use subject::Subject;
