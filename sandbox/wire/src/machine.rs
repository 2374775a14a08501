//! What gateway and guest agree on to make a sandbox an ordinary machine.

use std::net::Ipv4Addr;

/// The variables in which the gateway tells a session of the proxy. The guest builds on them.
pub const PROXY_URL: &str = "http://127.0.0.1:3128";
pub const NO_PROXY: &str = "localhost,127.0.0.1,::1";
pub const GIT_SSH_COMMAND: &str = "ssh -o ProxyCommand='/.arq/guest tunnel %h %p'";

/// Where a sandbox with no network has the settings that send `ssh` through the proxy.
pub const SSH_SETTINGS: &str = "/etc/ssh/ssh_config.d/00-arq.conf";

/// The variable from which a login shell takes the session's `PATH` back.
pub const SAVED_PATH: &str = "ARQ_PATH";

/// The folder behind `/tmp`, if that outlasts a stop and must be emptied at the next start.
pub const LASTING_TMP: &str = "/.arq/tmp";

/// The name server in a sandbox's `resolv.conf`, behind which is the guest.
pub const NAME_SERVER: Ipv4Addr = Ipv4Addr::new(198, 19, 0, 53);
/// The variable that has the guest refuse new user namespaces, where the engine does not.
pub const NO_USER_NAMESPACES: &str = "ARQ_NO_USER_NAMESPACES";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_variables_name_the_proxys_port_and_the_guest() {
        assert!(PROXY_URL.ends_with(&format!(":{}", crate::PROXY_PORT)));
        assert!(GIT_SSH_COMMAND.contains(crate::GUEST_PATH));
    }
}
