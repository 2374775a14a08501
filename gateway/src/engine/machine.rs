//! What every engine gives a sandbox so that it is an ordinary machine: a name, and files in /etc.

use arq_wire::GUEST_PATH;
use arq_wire::machine::{PROXY_URL, SSH_SETTINGS};

use super::sandbox::{ContainerSpec, SandboxMeta};

/// A read-only file that is mounted on top of the image.
pub struct EtcFile {
    /// Unique among a sandbox's files.
    pub name: &'static str,
    pub target: &'static str,
    pub text: String,
}

/// The advice for a profile that asks for the resolver, and cannot have it for `reason`.
pub fn no_resolver(reason: &str) -> String {
    format!(
        "programs that ignore the proxy variables reach no host, as {reason}; \
         `egress.resolver = false` says that this is known"
    )
}

pub fn hostname(sandbox: &SandboxMeta) -> String {
    let name = sandbox.name.to_string().replace('.', "-");
    name.trim_end_matches('-').into()
}

pub fn etc_files(sandbox: &SandboxMeta, spec: &ContainerSpec) -> Vec<EtcFile> {
    let mut files = vec![EtcFile {
        name: "login-path",
        target: "/etc/profile.d/00-arq.sh",
        text: include_str!("login_path.sh").into(),
    }];
    if spec.is_offline() {
        let host = hostname(sandbox);
        files.push(EtcFile {
            name: "ssh-settings",
            target: SSH_SETTINGS,
            text: format!(
                "Match host *,!localhost,!*.localhost,!127.*,!::1,!0.0.0.0,!{host}\n    \
                 ProxyCommand {GUEST_PATH} tunnel %h %p\n"
            ),
        });
    }
    // `sudo` drops the proxy variables.
    if spec.is_offline() && !spec.read_only {
        files.push(EtcFile {
            name: "apt-settings",
            target: "/etc/apt/apt.conf.d/00-arq",
            text: format!(
                "Acquire::http::Proxy \"{PROXY_URL}\";\nAcquire::https::Proxy \"{PROXY_URL}\";\n"
            ),
        });
    }
    // A profile's mount there, or above, is the operator's choice, and may be a folder of the host.
    let is_covered = |file: &EtcFile| {
        let mut mounts = spec.mounts.iter();
        mounts.any(|mount| std::path::Path::new(file.target).starts_with(&mount.target))
    };
    files.retain(|file| !is_covered(file));
    files
}
