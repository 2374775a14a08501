//! The names and labels of this gateway's containers and volumes.

use std::collections::HashMap;

use super::SandboxMeta;
use crate::model::digest;
use crate::model::names::{Instance, ProfileName, SandboxId, UserName};

pub type Labels = HashMap<String, String>;

const FORMAT: &str = "1";
pub const ROLE: &str = "arq.role";
pub const ID: &str = "arq.id";
pub const SPEC_HASH: &str = "arq.shape";
/// On a nested volume, the role of the volume that it lies in, and its path from there.
pub const BASE: &str = "arq.base";
pub const PATH: &str = "arq.path";

pub mod role {
    pub const SANDBOX: &str = "sandbox";
    /// A container that gives access to volumes for a moment.
    pub const HELPER: &str = "helper";
    pub const WORKSPACE: &str = "workspace";
    pub const HOME: &str = "home";
    pub const SHARED_HOME: &str = "shared-home";
    /// The volume with the guest, the files for /etc, and on Docker /tmp.
    pub const RUNTIME: &str = "kit";
    /// The volume at an image's `VOLUME` inside the workspace or home.
    pub const NESTED: &str = "nested";
    /// An empty volume which says that a nested one is not whole yet.
    pub const FILLING: &str = "filling";
}

pub fn label<'a>(labels: &'a Labels, key: &str) -> &'a str {
    labels.get(key).map_or("", String::as_str)
}

pub fn is_too_new(labels: &Labels) -> bool {
    label(labels, "arq.format") != FORMAT
}

/// The inverse of [`Naming::labels`].
pub fn sandbox_of(labels: &Labels) -> Option<SandboxMeta> {
    let get = |key| label(labels, key);
    Some(SandboxMeta {
        id: get(ID).parse().ok()?,
        owner: get("arq.owner").parse().ok(),
        name: get("arq.name").parse().ok()?,
        ephemeral: get("arq.lifetime") == "ephemeral",
        cpus: get("arq.cpus").parse().ok(),
        memory: get("arq.memory").parse().ok(),
    })
}

pub trait Naming {
    fn instance(&self) -> &Instance;

    fn container_name(&self, id: &SandboxId) -> String {
        format!("arq-{}-{id}", self.instance())
    }

    fn volume_name(&self, id: &SandboxId, role: &str) -> String {
        format!("arq-{}-{id}-{role}", self.instance())
    }

    fn shared_home_name(&self, owner: &UserName, profile: &ProfileName) -> String {
        format!(
            "arq-{}-home-{}",
            self.instance(),
            digest::short([&**owner, &**profile])
        )
    }

    /// Every key is set, even if empty, as a container would otherwise inherit it from its image.
    fn labels(&self, sandbox: &SandboxMeta, role: &str) -> Labels {
        let shown = |value: Option<String>| value.unwrap_or_default();
        let shared = role == role::SHARED_HOME;
        let pairs = [
            ("arq.format", FORMAT.to_owned()),
            (ROLE, role.to_owned()),
            (
                ID,
                if shared {
                    String::new()
                } else {
                    sandbox.id.to_string()
                },
            ),
            (
                "arq.owner",
                shown(sandbox.owner.as_ref().map(ToString::to_string)),
            ),
            (
                "arq.name",
                if shared {
                    sandbox.name.profile.to_string()
                } else {
                    sandbox.name.to_string()
                },
            ),
            (
                "arq.lifetime",
                if sandbox.ephemeral {
                    "ephemeral"
                } else {
                    "persistent"
                }
                .to_owned(),
            ),
            ("arq.cpus", shown(sandbox.cpus.map(|cpus| cpus.to_string()))),
            (
                "arq.memory",
                shown(sandbox.memory.map(|memory| memory.0.to_string())),
            ),
        ];
        pairs
            .into_iter()
            .map(|(key, value)| (key.to_owned(), value))
            .chain(self.own_label())
            .collect()
    }

    fn own_label(&self) -> Labels {
        HashMap::from([("arq.instance".to_owned(), self.instance().to_string())])
    }
}
