//! Finds what the engine's host calls a folder of the gateway's, which may run in a container.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use bollard::models::MountPoint;
use regex::Regex;

use super::client::Client;
use crate::engine::EngineError;

/// Docker and Podman each mount `/etc/hostname` from a folder that is named for the container.
static OWN_FILE: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"/([0-9a-f]{64})/(?:userdata/)?hostname /etc/hostname ").ok());

/// `None` if the gateway is one of the engine's containers, and `folder` is in none of its mounts.
pub async fn of(client: &Client, folder: &Path) -> Result<Option<PathBuf>, EngineError> {
    let mounts = std::fs::read_to_string("/proc/self/mountinfo").unwrap_or_default();
    let own = match own_container(&mounts) {
        Some(id) => {
            let api = client.api()?;
            client
                .call_optional(api.inspect_container(id, None))
                .await?
        }
        None => None,
    };
    Ok(match own {
        Some(container) => through(&container.mounts.unwrap_or_default(), folder),
        None => Some(folder.to_owned()),
    })
}

fn own_container(mountinfo: &str) -> Option<&str> {
    Some(OWN_FILE.as_ref()?.captures(mountinfo)?.get(1)?.as_str())
}

/// Follows `folder` through the innermost of the mounts that hold it.
fn through(mounts: &[MountPoint], folder: &Path) -> Option<PathBuf> {
    let holders = mounts.iter().filter_map(|mount| {
        let rest = folder.strip_prefix(mount.destination.as_ref()?).ok()?;
        Some((mount, rest))
    });
    let (mount, rest) = holders.min_by_key(|(_, rest)| rest.components().count())?;
    // A tmpfs has no source.
    let source = mount.source.as_ref().filter(|it| it.starts_with('/'))?;
    Some(Path::new(source).join(rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_container_is_the_one_whose_hostname_is_mounted() {
        let (own, other) = ("a".repeat(64), "b".repeat(64));
        let line =
            |root: String, target| format!("9 8 254:1 {root} {target} rw - ext4 /dev/vda rw\n");
        let shm = line(format!("/containers/{other}/hostname"), "/mnt/hostname");
        let docker = line(format!("/containers/{own}/hostname"), "/etc/hostname");
        let podman = line(
            format!("/overlay-containers/{own}/userdata/hostname"),
            "/etc/hostname",
        );
        assert_eq!(own_container(&shm), None);
        assert_eq!(own_container(&(shm + &docker)), Some(&*own));
        assert_eq!(own_container(&podman), Some(&*own));
    }

    #[test]
    fn the_innermost_mount_decides() {
        let mounts =
            [("/a", "/var"), ("/b", "/var/lib/arq"), ("", "/var/tmp")].map(|(source, target)| {
                MountPoint {
                    source: Some(source.into()),
                    destination: Some(target.into()),
                    ..Default::default()
                }
            });
        let of = |folder| through(&mounts, Path::new(folder));
        assert_eq!(of("/var/lib/arq/links"), Some("/b/links".into()));
        assert_eq!(of("/var/lib/arq2/links"), Some("/a/lib/arq2/links".into()));
        assert_eq!(of("/var/tmp/links"), None);
        assert_eq!(of("/srv/links"), None);
    }
}
