//! Checkpoints of folders on this machine, through the real store and the real file server.

mod diffs;
mod limits;
mod rig;
mod stored;
mod tars;
