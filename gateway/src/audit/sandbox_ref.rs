//! How the record names a sandbox.

use serde::{Deserialize, Serialize};

use crate::engine::SandboxMeta;
use crate::model::names::{SandboxId, SandboxName, UserName};

/// The sandbox that an event or a recording is about. It outlasts the sandbox.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SandboxRef {
    #[serde(rename = "sandbox_id")]
    pub id: SandboxId,
    pub owner: UserName,
    #[serde(rename = "sandbox")]
    pub name: SandboxName,
}

impl SandboxRef {
    pub fn new(sandbox: &SandboxMeta, owner: &UserName) -> Self {
        Self {
            id: sandbox.id.clone(),
            owner: owner.clone(),
            name: sandbox.name.clone(),
        }
    }

    /// One user's use of a profile with `container`.
    pub fn shared(owner: &UserName, name: &SandboxName) -> Self {
        Self {
            id: SandboxId::derived([&**owner, &*name.profile]),
            owner: owner.clone(),
            name: name.clone(),
        }
    }
}
