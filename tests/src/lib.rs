//! The harness of the black-box suite: it starts gateways, containers and stock clients, and ends them.

mod capture;
mod client;
mod container;
mod deployed;
mod engine_proxy;
mod forge;
mod forward;
mod gateway;
mod instance;
mod keys;
mod kubectl;
mod outage;
mod process;
mod registry;
mod run;
mod scratch;
mod setup;
pub mod sftp;
mod target;
mod terminal;
mod tmux;
mod wait;
mod web;

pub use client::{Client, Login, SharedConnection};
pub use container::{
    Container, busybox_image, clients_image, docker, extend_test_image, is_podman, test_image,
};
pub use deployed::Deployed;
pub use engine_proxy::{Delay, DelayedCall, EngineProxy};
pub use forge::Forge;
pub use forward::{Agent, LocalServer, remote_port};
pub use gateway::{Gateway, arq_gateway};
pub use instance::Instance;
pub use keys::Key;
pub use kubectl::{ClusterObject, kubectl, kubectl_in, namespace, on_kubernetes};
pub use outage::Outage;
pub use process::{Cmd, Output, Process};
pub use registry::Registry;
pub use run::{peer, python, unique};
pub use rustix::process::Signal;
pub use scratch::Scratch;
pub use setup::Setup;
pub use target::{Kind, Target};
pub use terminal::Terminal;
pub use tmux::Tmux;
pub use wait::{PATIENCE, at_once, eventually, eventually_same};
pub use web::{Authority, Web, WebOptions, own_loopback};

/// Asserts that `text` holds `part`, showing both if it does not.
#[track_caller]
pub fn assert_holds(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}

/// Returns `len` bytes that do not compress or repeat, the same on every run.
pub fn noise(len: usize) -> Vec<u8> {
    let mut state = 0x9e37_79b9_7f4a_7c15_u64;
    let mut bytes = Vec::with_capacity(len + 8);
    while bytes.len() < len {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        bytes.extend_from_slice(&state.to_le_bytes());
    }
    bytes.truncate(len);
    bytes
}
