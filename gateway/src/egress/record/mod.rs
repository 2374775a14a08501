//! What is kept of a sandbox's requests: lines and summaries for the audit log, and counts by host.

mod attempt;
mod counts;
mod entry;
mod log;

pub use attempt::{CredentialAttempt, HostAttempt};
pub use counts::Counts;
pub use log::TrafficLog;
