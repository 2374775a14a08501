//! What runs sandboxes. [`Engine`] is all that the rest of the gateway knows of it.
//!
//! To add an engine: implement [`Engine`] in a folder beside `docker` and `kubernetes`, give it a
//! set in `contract`, add its `EngineKind` and its checks in `config/engine.rs`, and choose it in
//! `app::backend`.

mod api;
mod archive;
mod carrier;
#[cfg(test)]
mod contract;
pub mod docker;
mod error;
mod exec;
#[cfg(test)]
pub mod fake;
mod files;
pub mod kubernetes;
mod labels;
mod machine;
mod recipe;
mod sandbox;
mod service;
mod tools;

pub use api::*;
pub use archive::Archive;
pub use carrier::{Carrier, Route, Socket};
#[cfg(test)]
pub use contract::run_on;
pub use error::EngineError;
pub use exec::*;
pub use files::{FileHelper, FilesRequest, Part, Purpose, root};
pub use labels::{Naming, sandbox_of};
pub use recipe::{Checkout, Recipe};
pub use sandbox::*;
pub use service::{ServiceSpec, ServiceState, ServiceStates};
