//! What a sandbox is known by, also before it exists.

use crate::engine::SandboxMeta;
use crate::model::names::{SandboxId, SandboxName, UserName};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Key {
    Persistent(UserName, SandboxName),
    Ephemeral(SandboxId),
}

impl Key {
    pub fn of(sandbox: &SandboxMeta) -> Self {
        match &sandbox.owner {
            Some(owner) if !sandbox.ephemeral => {
                Self::Persistent(owner.clone(), sandbox.name.clone())
            }
            _ => Self::Ephemeral(sandbox.id.clone()),
        }
    }
}
