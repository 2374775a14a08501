//! What gateway and guest agree on where the guest itself must make a sandbox ready, as in a Pod.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Where `furnish` writes `passwd` and `group`.
pub const RUNTIME_DIR: &str = "/.arq";
/// The released name of [`RUNTIME_DIR`].
pub const KIT: &str = RUNTIME_DIR;
/// `furnish` finds each volume under this folder, by its name.
pub const VOLUMES: &str = "/.arq-volumes";
/// And under this one, those that it is to copy.
pub const SOURCES: &str = "/.arq-sources";
/// A volume's root is not the user's, so the files are in this folder of it, which is.
pub const FILES: &str = "files";

/// The exit code of a `furnish` that expected another [`Identity`] than the image's.
pub const EXIT_OTHER_IDENTITY: u8 = 3;
/// The file in which such a `furnish` leaves the image's identity, as JSON.
pub const IDENTITY_REPORT: &str = "/.arq/identity.json";
/// Comes before the image's identity in the line that it prints. Release 0.1.0 of the guest reports
/// in no other way, and that of the gateway reads nothing else.
pub const OTHER_IDENTITY: &str = "the user is ";

/// What `probe` prints.
pub const REACHED: &str = "reached";
pub const CUT_OFF: &str = "cut off";

/// The kubelet sets these whatever the Pod says.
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

/// What a Pod must say of its user before the image has been seen. As text, `UID:GID:HOME`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub uid: u32,
    pub gid: u32,
    pub home: String,
}

impl Identity {
    /// The contents of [`IDENTITY_REPORT`].
    pub fn to_report(&self) -> std::io::Result<String> {
        Ok(serde_json::to_string(self)?)
    }

    /// The inverse of [`Self::to_report`].
    pub fn from_report(report: &str) -> Option<Self> {
        serde_json::from_str(report).ok()
    }
}

impl From<&crate::account::Account> for Identity {
    fn from(account: &crate::account::Account) -> Self {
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
                uid: uid.parse().map_err(drop)?,
                gid: gid.parse().map_err(drop)?,
                home: home.into(),
            }),
            _ => Err(()),
        }
    }
}
