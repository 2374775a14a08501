//! A sandbox's set-up: the one command that may use a wider network than the sandbox has.
//!
//! That network is a [`SetupWindow`]. It belongs to a link of its own, which is made before any
//! login is let in, and ended once the guest has killed every process.

mod process;
mod report;
mod runs;
mod window;

pub use process::run;
pub use report::SetupReport;
pub use runs::{SetupRun, SetupRuns};
pub use window::SetupWindow;
