//! Each user's share of the engine's calls about an existing container.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use crate::model::names::{ResourceName, UserName};
use crate::runtime::{Share, ShareGuard};

/// One user's calls at once about one container. Past it their calls wait, and nobody else's do.
pub const MAX_CALLS: usize = 8;

/// A user, or `None` for the gateway itself, and a container.
type Key = (Option<UserName>, ResourceName);

pub struct CallShares(Arc<Share<Key>>);

/// One user's share for one container.
#[derive(Clone)]
pub struct CallShare {
    shares: Arc<Share<Key>>,
    key: Key,
}

impl Default for CallShares {
    fn default() -> Self {
        Self(Arc::new(Share::new(MAX_CALLS)))
    }
}

impl CallShares {
    pub fn of(&self, user: Option<&UserName>, container: &ResourceName) -> CallShare {
        CallShare {
            shares: self.0.clone(),
            key: (user.cloned(), container.clone()),
        }
    }
}

impl CallShare {
    pub async fn turn(&self) -> ShareGuard {
        self.shares.acquire(&self.key).await
    }

    /// `None` if the client leaves during the wait. With no wait it gets its turn even so, since as
    /// under sshd a command runs although its client closes the channel at once.
    pub async fn turn_unless(&self, closed: &CancellationToken) -> Option<ShareGuard> {
        match self.shares.try_acquire(&self.key) {
            Some(turn) => Some(turn),
            None => {
                let turn = closed.run_until_cancelled(self.turn()).await;
                turn.filter(|_| !closed.is_cancelled())
            }
        }
    }
}
