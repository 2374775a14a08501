//! Whose timeline is read.

use crate::model::names::{SandboxId, UserName};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Subject {
    Sandbox(SandboxId),
    /// All sandboxes of a user, past and present.
    Owner(UserName),
}

impl Subject {
    /// What each of its lines holds, and few others do.
    pub(super) fn mark(&self) -> String {
        match self {
            Self::Sandbox(id) => id.to_string(),
            Self::Owner(owner) => format!("\"owner\":\"{owner}\""),
        }
    }
}
