//! Where a guest runs, and how a link learns whether that place is still there.

use std::fmt;
use std::time::Duration;

use async_trait::async_trait;

use crate::config::Limits;
use crate::engine::{Container, SandboxMeta};
use crate::model::error::Error;

/// Displays as the name by which its users know it.
#[derive(Clone)]
pub enum GuestHost {
    Sandbox(SandboxMeta),
    /// The existing container of a profile with `container`.
    Container(Container),
}

impl fmt::Display for GuestHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sandbox(sandbox) => sandbox.name.fmt(f),
            Self::Container(container) => container.fmt(f),
        }
    }
}

/// Asks the engine about a guest's host, when the guest is slow or its link has broken.
#[async_trait]
pub trait Liveness: Send + Sync {
    /// Fails with what the engine knows, if that explains the guest's silence.
    async fn check_running(&self) -> Result<(), Error>;
}

#[derive(Debug, Clone, Copy)]
pub struct LinkTimeouts {
    /// How long a guest has to start and greet.
    pub greeting: Duration,
    /// How long it may then leave a ping unanswered.
    pub silence: Duration,
}

impl From<&Limits> for LinkTimeouts {
    fn from(limits: &Limits) -> Self {
        Self {
            greeting: limits.engine_timeout.0,
            silence: limits.guest_timeout.0,
        }
    }
}
