//! What gateway and guest agree on in a Pod, where the guest prepares the sandbox from the inside.

use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::account::Account;

/// The folder that holds the guest, and into which `arq-guest furnish` writes `passwd` and `group`.
pub const RUNTIME_DIR: &str = "/.arq";
/// The released name of [`RUNTIME_DIR`].
pub const KIT: &str = RUNTIME_DIR;
/// The folder under which `furnish` finds each volume, by its name.
pub const VOLUMES: &str = "/.arq-volumes";
/// The folder under which `furnish` finds the volumes that it is to copy, by the same names.
pub const SOURCES: &str = "/.arq-sources";
/// The folder of a volume that holds the files. The user owns it, but not the volume's root.
pub const FILES: &str = "files";
/// Where a sandbox has its workspace.
pub const WORKSPACE: &str = "/workspace";

/// The variable that tells `furnish` the [`ImageFacts::volume_list`] for which the Pod was made.
pub const EXPECTED_IMAGE_VOLUMES: &str = "ARQ_IMAGE_VOLUMES";
/// The exit code of a `furnish` whose Pod was made for other [`ImageFacts`] than the image's.
pub const EXIT_OTHER_IMAGE: u8 = 3;
/// The file in which such a `furnish` leaves the image's facts, as JSON.
pub const IMAGE_REPORT: &str = "/.arq/image.json";
/// Comes before the image's identity in the line that it prints. Release 0.1.0 of the guest reports
/// in no other way, and that of the gateway reads nothing else.
pub const OTHER_IDENTITY: &str = "the user is ";

/// The variable with an address that `furnish` is to probe. If that does not answer, the last line
/// of its termination message is [`CUT_OFF`].
pub const FORBIDDEN_ADDRESS: &str = "ARQ_FORBIDDEN_ADDRESS";
/// What `arq-guest probe` prints if the address answers.
pub const REACHED: &str = "reached";
/// What `arq-guest probe` prints if it does not.
pub const CUT_OFF: &str = "cut off";
/// What `arq-guest unpack`, `make-way`, `own` and `save-volumes` print once they have succeeded.
pub const DONE: &str = "done";

/// The variables that name the API server. The kubelet sets them even without service links.
pub const SERVICE_VARIABLES: [&str; 8] = [
    "KUBERNETES_SERVICE_HOST",
    "KUBERNETES_SERVICE_PORT",
    "KUBERNETES_SERVICE_PORT_HTTPS",
    "KUBERNETES_PORT",
    "KUBERNETES_PORT_443_TCP",
    "KUBERNETES_PORT_443_TCP_ADDR",
    "KUBERNETES_PORT_443_TCP_PORT",
    "KUBERNETES_PORT_443_TCP_PROTO",
];

/// What a service is called among a sandbox's containers, volumes and files.
pub fn service_key(name: &str) -> String {
    format!("service-{name}")
}

/// The user that a sandbox runs as. As text, `UID:GID:HOME`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub uid: u32,
    pub gid: u32,
    pub home: String,
}

impl Identity {
    /// The name of the volume that holds `path`, and the path within its files.
    ///
    /// `None` for the workspace and the home themselves, and for what is in neither.
    pub fn locate<'a>(&self, path: &'a str) -> Option<(&'static str, &'a str)> {
        let (volume, inner) = [("workspace", WORKSPACE), ("home", &self.home)]
            .into_iter()
            .filter_map(|(volume, root)| {
                Some((volume, Path::new(path).strip_prefix(root).ok()?.to_str()?))
            })
            .min_by_key(|(_, inner)| inner.len())?;
        (!inner.is_empty()).then_some((volume, inner))
    }
}

impl From<&Account> for Identity {
    fn from(account: &Account) -> Self {
        Self {
            uid: account.uid,
            gid: account.gid,
            home: account.home.clone(),
        }
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.uid, self.gid, self.home)
    }
}

impl FromStr for Identity {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        match text.splitn(3, ':').collect::<Vec<_>>()[..] {
            [uid, gid, home] if home.starts_with('/') => Ok(Self {
                uid: uid.parse().map_err(|_| ())?,
                gid: gid.parse().map_err(|_| ())?,
                home: home.into(),
            }),
            _ => Err(()),
        }
    }
}

/// What a Pod's manifest must get right about its image, and only a container of it can find out.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImageFacts {
    pub identity: Identity,
    /// The paths of the image's `VOLUME`s that lie inside the workspace or the home.
    pub volumes: BTreeSet<String>,
}

impl ImageFacts {
    /// The value of [`EXPECTED_IMAGE_VOLUMES`].
    pub fn volume_list(&self) -> String {
        serde_json::Value::from_iter(self.volumes.clone()).to_string()
    }

    /// The contents of [`IMAGE_REPORT`].
    pub fn to_report(&self) -> std::io::Result<String> {
        Ok(serde_json::to_string(self)?)
    }

    /// The inverse of [`Self::to_report`].
    pub fn from_report(report: &str) -> Option<Self> {
        serde_json::from_str(report).ok()
    }
}

/// The facts of an image that has no `VOLUME`.
impl From<Identity> for ImageFacts {
    fn from(identity: Identity) -> Self {
        Self {
            identity,
            volumes: BTreeSet::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_belongs_to_the_nearest_volume_above_it() {
        for (home, path, expected) in [
            ("/home/dev", "/workspace/a/b", Some(("workspace", "a/b"))),
            ("/home/dev", "/home/dev/.m2", Some(("home", ".m2"))),
            ("/home/dev", "/home/dev", None),
            ("/home/dev", "/home/developer", None),
            ("/workspace", "/workspace/a", Some(("workspace", "a"))),
            ("/workspace/me", "/workspace/me/a", Some(("home", "a"))),
            ("/workspace/me", "/workspace/me", None),
        ] {
            let identity: Identity = format!("1:1:{home}").parse().unwrap();
            assert_eq!(identity.locate(path), expected, "{path} with {home}");
        }
    }
}
