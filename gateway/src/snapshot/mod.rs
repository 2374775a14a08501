//! Keeps trees of files as snapshots in a restic repository, through `rustic_core`. It all blocks.
//!
//! That library has no locks, checks nothing that it is given, and passes over errors. So callers
//! keep a [`Store::sweep`] apart from all other use, and a snapshot counts only once they have put
//! it on a list of their own.

mod backend;
mod changes;
mod node;
mod reading;
mod restoring;
mod scales;
mod store;
mod writing;

pub use backend::{Allowance, Refusal};
pub use changes::by_name;
pub use node::{Stored, WithHoles};
pub use scales::Scales;
pub use store::{Key, Repo, Snapshot, Store, Thrift};
pub use writing::Written;
