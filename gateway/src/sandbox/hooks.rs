//! How egress, the recorder and the audit log take part in a sandbox's life.

use std::sync::Arc;

use async_trait::async_trait;

use super::activity::{Activity, ActivityGuard};
use super::setup::{SetupReport, SetupWindow};
use crate::config::Size;
use crate::engine::SandboxMeta;
use crate::guest::Link;
use crate::model::error::Error;
use crate::model::names::{SandboxId, UserName};
use crate::store::checkouts::Checkouts;

/// Is told of each step in the life of every sandbox. The sandbox's next step waits for it.
#[async_trait]
pub trait LifecycleHook: Send + Sync {
    /// There is a new link, which no session has used yet. An error closes it.
    async fn on_connect(self: Arc<Self>, _: SandboxHandle, _: Arc<Link>) -> Result<(), Error> {
        Ok(())
    }

    /// Something happened that belongs in the sandbox's timeline. Not called for a spare.
    async fn on_transition(&self, _: &SandboxMeta, _owner: &UserName, _: &Transition) {}

    /// Its files have been measured.
    fn on_measured(&self, _: &SandboxMeta, _owner: &UserName, _: Option<Shortage>) {}

    /// The sandbox is gone, so whatever is kept for its id can go too. May be called again.
    async fn on_remove(&self, _: &SandboxId) {}
}

/// Why a sandbox's owner should remove files.
#[derive(Clone, Copy)]
pub enum Shortage {
    /// They take more than its `disk`.
    Over {
        limit: Size,
        used: Size,
        /// Whether most of them are in a writable root or in services' data.
        is_mostly_outside: bool,
    },
    /// A volume, or the file system under it, is full.
    Exhausted,
}

/// A step of a sandbox's life, with the reason if it is an end.
#[derive(Debug, Clone, PartialEq)]
pub enum Transition {
    /// Includes its first start.
    Created,
    Started,
    Stopped(String),
    /// Comes before anything is deleted.
    Removed(Option<String>),
    SetupStarted {
        command: String,
        /// Whether it may reach the profile's `setup_allow`.
        is_wide: bool,
    },
    SetupEnded(Box<SetupReport>),
}

/// A running sandbox, as a hook sees it.
#[derive(Clone)]
pub struct SandboxHandle {
    pub sandbox: SandboxMeta,
    /// Only on the link that is made for a set-up.
    pub setup: Option<Arc<SetupWindow>>,
    pub checkouts: Arc<Checkouts>,
    activity: Arc<Activity>,
}

impl SandboxHandle {
    pub(super) fn new(
        sandbox: SandboxMeta,
        activity: Arc<Activity>,
        checkouts: Arc<Checkouts>,
    ) -> Self {
        Self {
            sandbox,
            setup: None,
            checkouts,
            activity,
        }
    }

    /// `None` while it is a spare.
    pub fn owner(&self) -> Option<&UserName> {
        self.activity.owner()
    }

    /// Starts its `idle_stop` anew.
    pub fn touch(&self) {
        self.activity.touch();
    }

    pub fn busy(&self) -> ActivityGuard {
        self.activity.guard()
    }
}
