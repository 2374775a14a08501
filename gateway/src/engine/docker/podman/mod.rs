//! Has Podman do what Docker does with the same request.
//!
//! Podman's copy of Docker's API serves all but two calls. Its `create` drops a volume's labels, makes
//! a missing mount source and adds writable folders, so containers are made through Podman's own API.
//! And it unpacks an archive into one volume only, so an upload is split by mount.

mod archive;
mod creation;
mod spec;

pub use archive::split_by_mount;
pub use creation::create_container;
