//! One link for each shared container and user, opened once however many ask for it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use tracing::Instrument;

use super::Link;
use super::install::Installer;
use crate::engine::Container;
use crate::model::error::{Error, failure};
use crate::model::names::{ResourceName, RunAs};
use parking_lot::Mutex;

/// How long it is believed, of one container, that the guest cannot run in it.
const RETRY_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub enum GuestConnection {
    Guest(Arc<Link>),
    NoGuest {
        container: Container,
        reason: String,
        since: Instant,
    },
}

type Key = (ResourceName, Option<RunAs>);
type Attempt = Shared<BoxFuture<'static, Result<GuestConnection, Error>>>;

pub struct Links {
    installer: Installer,
    attempts: Mutex<HashMap<Key, Attempt>>,
}

impl Links {
    pub fn new(installer: Installer) -> Self {
        Self {
            installer,
            attempts: Mutex::default(),
        }
    }

    pub async fn reach(
        &self,
        name: &ResourceName,
        user: Option<&RunAs>,
    ) -> Result<GuestConnection, Error> {
        let key = (name.clone(), user.cloned());
        let reach = self.attempt(&key, None).await?;
        if let GuestConnection::NoGuest { container, .. } = &reach {
            let now = self.installer.host.running(name).await?;
            return self
                .attempt(&key, Some(&container.id).filter(|&id| *id != now.id))
                .await;
        }
        Ok(reach)
    }

    /// `replaced` is a container that no longer has the name.
    fn attempt(&self, key: &Key, replaced: Option<&ResourceName>) -> Attempt {
        let mut attempts = self.attempts.lock();
        let current = attempts.get(key).filter(|attempt| match attempt.peek() {
            None => true,
            Some(Ok(GuestConnection::Guest(link))) => link.is_open(),
            Some(Ok(GuestConnection::NoGuest {
                container, since, ..
            })) => since.elapsed() < RETRY_AFTER && Some(&container.id) != replaced,
            Some(Err(_)) => false,
        });
        if let Some(attempt) = current {
            return attempt.clone();
        }
        let attempt = open(self.installer.clone(), key.clone())
            .in_current_span()
            .boxed()
            .shared();
        // It goes on, within its deadlines, even if all who wait for it leave.
        tokio::spawn(attempt.clone());
        attempts.insert(key.clone(), attempt.clone());
        attempt
    }
}

async fn open(installer: Installer, (name, user): Key) -> Result<GuestConnection, Error> {
    let container = installer.host.running(&name).await?;
    Ok(match installer.link(&container, user.as_ref()).await? {
        Ok(link) => {
            tracing::info!(%container, "linked to the guest");
            GuestConnection::Guest(link)
        }
        Err(reason) => {
            let reason = failure!("the guest cannot run in {container}: {reason}").to_string();
            tracing::warn!(%container, reason, "using the direct transport, where the profile allows it");
            GuestConnection::NoGuest {
                container,
                reason,
                since: Instant::now(),
            }
        }
    })
}
