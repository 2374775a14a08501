//! Sandboxes on Kubernetes. A sandbox is two claims and, while it runs, a Pod.
//!
//! `engine` meets the gateway's trait with four parts: `inventory` finds sandboxes, `storage` keeps
//! their claims, `launcher` starts their Pods, and `isolation` checks that those have no network.
//! `direct` links to a Pod, and `exec` does where that cannot.
//! `old_pods` saves the files that a Pod of release 0.1.0 has outside its claims.
//! `manifests` and `status` write and read objects, and `cluster` carries them to the API server.
//!
//! Nothing is watched, and no object is cached, so there is nothing to mend after an outage. No lock
//! is shared by two users' starts, forks or queries.

mod client;
mod cluster;
mod direct;
mod engine;
mod exec;
mod files;
mod head_start;
mod image_facts;
mod inventory;
mod isolation;
mod launcher;
mod manifests;
mod old_pods;
mod pods;
mod status;
mod storage;

pub use engine::Kubernetes;
