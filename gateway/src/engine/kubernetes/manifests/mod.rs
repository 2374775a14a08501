//! The Pods and claims that the gateway asks for, free of I/O.

mod canary;
mod claim;
mod container;
mod metadata;
mod pod;
mod services;
#[cfg(test)]
mod tests;
mod tools;

pub use canary::{CANARY, CanarySize, canary};
pub use claim::claim;
pub use container::{INIT_VOLUMES, SANDBOX, home_of, keeps_image_volumes};
pub use metadata::{OWNER_HASH, owner_hash};
pub use pod::{Claims, FilesPod, PodManifests, PodParams, Task};
pub use services::PodService;
