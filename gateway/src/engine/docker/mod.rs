//! The Docker engine, through bollard. `podman` has what Podman needs besides.
//!
//! A sandbox is a container and its volumes, and exists for as long as a volume holds its files.
//! `engine` is the way in: it hands each call to `create`, `fork`, `files`, `remove` or `usage`. Those reach
//! into volumes through a `helper` container, and find what exists through `objects`.
//!
//! - `ContainerParams` is a sandbox as its next container will be: its spec, user and volumes.
//! - An `Inventory` is one listing of containers and volumes, out of which sandboxes are read.
//! - A `Survey` is what exists of one sandbox: its container, and where its files are.
//! - A `Base` is a volume that holds a user's files: the workspace, an own home or a shared one.
//! - A `Place` is a folder inside a base, such as the path of an image's `VOLUME`.
//! - A `Cover` says whether one of the profile's `mounts` replaces a place, or lies above it.

mod buildkit;
mod capabilities;
mod client;
mod container;
mod create;
mod credentials;
mod engine;
mod events;
mod exec;
mod files;
mod fork;
mod helper;
mod host_path;
mod image_facts;
mod images;
mod inventory;
mod link_folder;
mod mount_points;
mod mounts;
mod names;
mod nested;
mod objects;
mod overview;
mod params;
mod pause;
mod podman;
mod quota;
mod remove;
mod resolver;
mod runtimes;
mod services;
mod sockets;
mod survey;
mod tools;
mod untrusted;
mod usage;
mod volume_paths;
mod worktree;

pub use engine::Docker;
