//! The Docker engine, through bollard.
//!
//! A sandbox is a container and its volumes, and exists for as long as a volume holds its files.
//! `engine` is the way in: it hands each call to `create`, `fork`, `remove` or `usage`. Those reach
//! into volumes through a `helper` container, and find what exists through `objects`.

mod capabilities;
mod client;
mod container;
mod create;
mod engine;
mod exec;
mod fork;
mod helper;
mod image_facts;
mod images;
mod inventory;
mod locks;
mod mounts;
mod names;
mod nested;
mod objects;
mod plan;
mod remove;
mod survey;
mod usage;
mod volume_paths;

pub use engine::Docker;
