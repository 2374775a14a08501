//! Recordings of what terminals show.
//!
//! Each has a `writer` task, which encodes it as a `cast` in a file of the `folder`. `retention`
//! keeps them all within their limits.

mod cast;
mod folder;
mod retention;
mod writer;

pub use folder::{Folder, Recording, TerminalKind};
pub use retention::keep_pruning;
pub use writer::{RecordingWriter, Recordings};
