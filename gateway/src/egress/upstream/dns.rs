//! Looks names up with the system's resolver, within a share for each sandbox and each user.
//!
//! A look-up takes a thread and cannot be cancelled, and a sandbox can choose names whose servers
//! never answer.

use std::io;
use std::net::{IpAddr, ToSocketAddrs};

use tokio::time::timeout;

use super::dial::CONNECT_TIMEOUT;
use crate::model::names::{SandboxId, UserName};
use crate::runtime::{FairQueue, Share};
use crate::sandbox::SandboxHandle;

/// Half of tokio's blocking threads, which leaves the rest for logins and the disk.
const THREADS: usize = 256;
const LOOKUPS_PER_USER: usize = 12;
const LOOKUPS_PER_SANDBOX: usize = 4;

/// Whose share a look-up counts against.
#[derive(Clone)]
pub struct Asker {
    owner: Option<UserName>,
    sandbox: SandboxId,
}

impl Asker {
    /// For what the gateway does on a user's behalf, apart from any sandbox.
    pub fn user(user: &UserName) -> Self {
        Self {
            owner: Some(user.clone()),
            sandbox: SandboxId::derived([user, ""]),
        }
    }
}

impl From<&SandboxHandle> for Asker {
    fn from(handle: &SandboxHandle) -> Self {
        Self {
            owner: handle.owner().cloned(),
            sandbox: handle.sandbox.id.clone(),
        }
    }
}

pub struct Resolver {
    sandboxes: Share<SandboxId>,
    users: FairQueue<Option<UserName>>,
}

impl Default for Resolver {
    fn default() -> Self {
        Self {
            sandboxes: Share::new(LOOKUPS_PER_SANDBOX),
            users: FairQueue::new(THREADS, LOOKUPS_PER_USER),
        }
    }
}

impl Resolver {
    pub async fn resolve(&self, asker: &Asker, host: &str) -> io::Result<Vec<IpAddr>> {
        let host = host.to_owned();
        let lookup = move || {
            let found = (host, 0).to_socket_addrs()?;
            Ok(found.map(|address| address.ip()).collect())
        };
        let looking = self.run(asker.owner.clone(), &asker.sandbox, lookup);
        timeout(CONNECT_TIMEOUT, looking).await?
    }

    async fn run(
        &self,
        owner: Option<UserName>,
        sandbox: &SandboxId,
        lookup: impl FnOnce() -> io::Result<Vec<IpAddr>> + Send + 'static,
    ) -> io::Result<Vec<IpAddr>> {
        let permit = self.sandboxes.acquire(sandbox).await;
        let counted = move || {
            let _permit = permit;
            lookup()
        };
        self.users.run(&owner, counted).await
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use futures_util::FutureExt;
    use tokio::task::unconstrained;

    use super::*;

    #[tokio::test]
    async fn stalled_lookups_of_many_sandboxes_take_only_their_owners_share() {
        let resolver = Resolver::default();
        let user = |name: &str| name.parse().ok();
        let mut stalled = Vec::new();
        for _ in 0..2 * THREADS {
            let (release, released) = mpsc::channel::<()>();
            stalled.push(release);
            let lookup = move || released.recv().map(|()| vec![]).map_err(io::Error::other);
            let sandbox = SandboxId::random();
            let looking = resolver.run(user("alice"), &sandbox, lookup);
            assert!(unconstrained(looking).now_or_never().is_none());
        }
        let sandbox = SandboxId::random();
        resolver
            .run(user("bob"), &sandbox, || Ok(vec![]))
            .await
            .unwrap();
        let begun = stalled.iter().filter(|lookup| lookup.send(()).is_ok());
        assert_eq!(begun.count(), LOOKUPS_PER_USER);
    }
}
