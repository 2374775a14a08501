//! How the record names a sandbox.

use crate::engine::SandboxMeta;
use crate::model::names::{SandboxId, SandboxName, UserName};

/// The sandbox that an event or a recording is about. It outlasts the sandbox.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct SandboxRef {
    pub id: SandboxId,
    pub owner: UserName,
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
