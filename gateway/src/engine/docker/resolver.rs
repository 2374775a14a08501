//! Lends the guest the capabilities with which it sets up a sandbox's resolver, and nobody else.
//!
//! The engine starts the guest as root, and the guest becomes the user before it does anything else.
//! Links in an image can lead a mount on top of any folder, `/.arq` included. So it is started from
//! a mount of its file alone, at a path that no image can know.

use arq_wire::account::Account;
use arq_wire::machine::NAME_SERVER;

use super::capabilities::Capabilities;
use crate::engine::ContainerSpec;

/// The first sets up the resolver, and the others are needed to become the user and lose all four.
pub const CAPABILITIES: [&str; 4] = ["NET_ADMIN", "SETGID", "SETPCAP", "SETUID"];

/// Why sandboxes like this can have no resolver, if they cannot.
pub fn obstacle(
    is_root: bool,
    runtime: Option<&str>,
    engine: &Capabilities,
) -> Option<&'static str> {
    if is_root {
        Some("a root sandbox could take the capabilities that set up the resolver")
    } else if !engine.uses_host_kernel(runtime) {
        Some("the resolver needs the host's kernel, which its runtime hides")
    } else {
        None
    }
}

pub fn is_wanted(spec: &ContainerSpec, account: &Account, engine: &Capabilities) -> bool {
    let obstacle = obstacle(account.uid == 0, spec.runtime.as_deref(), engine);
    spec.is_offline() && !spec.without_resolver && obstacle.is_none()
}

/// For Podman, which writes none for a container without a network.
pub fn resolv_conf() -> String {
    format!("nameserver {NAME_SERVER}\nsearch .\n")
}

pub fn unknowable_path() -> String {
    format!("/.arq-{:016x}-guest", rand::random::<u64>())
}
