//! The audit log: one JSON object a line, in `audit.jsonl` and the files that it is rotated to.
//!
//! An event becomes a `line`, waits in the `queue`, and is appended to the `files` by the `writer`.
//! `scan` reads lines back, and `retention` keeps the files within their limits.

mod files;
mod followers;
mod line;
mod queue;
mod refusals;
mod retention;
mod scan;
mod thinning;
mod writer;

pub use files::LogFiles;
pub use followers::Follower;
pub use line::{Draft, Header};
pub use refusals::RefusalLimit;
pub use retention::keep_pruning;
pub use scan::Scan;
pub use writer::Log;
