//! A sandbox's clone: making it, reading what it needs, and finding the work in it.
//!
//! Git runs inside the sandbox, and reaches the forge as the agent's own git does. So a repository's
//! content never comes before a program of the gateway's, and what git reports gives no right.

mod clone;
mod devcontainer;
mod git;
mod needs;
mod start;
mod submodules;
mod worktree;

pub use clone::Cloning;
pub use git::Git;
pub use worktree::{Pushed, Worktree};
