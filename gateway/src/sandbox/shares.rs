//! Each user's share of the engine. Past it their calls wait, and nobody else's do.

use crate::model::names::UserName;
use crate::runtime::{Share, ShareGuard};

/// The kinds of call. Each has its own share, so that an hour's copy never holds up an `ls` or a
/// `stop`, not even its own user's.
#[derive(Debug, Clone, Copy)]
pub enum Call {
    /// Asks, and changes nothing.
    Query,
    /// Starts a sandbox, or links to it.
    Start,
    /// Stops one.
    Stop,
    /// Removes one, or a shared home, which takes as long as there are files.
    Remove,
    /// Copies its files, with helper containers.
    Fork,
    /// Measures its files, with a helper container.
    Measure,
    /// Keeps a helper container on its files.
    Files,
}

/// Keyed by user. `None` is the gateway itself, which works on spares.
pub struct EngineShares {
    query: Share<Option<UserName>>,
    start: Share<Option<UserName>>,
    stop: Share<Option<UserName>>,
    remove: Share<Option<UserName>>,
    fork: Share<Option<UserName>>,
    measure: Share<Option<UserName>>,
    files: Share<Option<UserName>>,
}

impl Default for EngineShares {
    fn default() -> Self {
        Self {
            query: Share::new(4),
            start: Share::new(5),
            stop: Share::new(4),
            remove: Share::new(4),
            fork: Share::new(2),
            measure: Share::new(1),
            files: Share::new(4),
        }
    }
}

impl EngineShares {
    pub async fn acquire(&self, user: Option<&UserName>, call: Call) -> ShareGuard {
        let share = match call {
            Call::Query => &self.query,
            Call::Files => &self.files,
            Call::Start => &self.start,
            Call::Stop => &self.stop,
            Call::Remove => &self.remove,
            Call::Fork => &self.fork,
            Call::Measure => &self.measure,
        };
        share.acquire(&user.cloned()).await
    }

    /// Runs `work` once `user` has room for such a call.
    pub async fn run<T>(
        &self,
        user: Option<&UserName>,
        call: Call,
        work: impl Future<Output = T>,
    ) -> T {
        let _permit = self.acquire(user, call).await;
        work.await
    }
}
