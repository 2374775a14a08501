//! One link for each shared container and user, opened once however many ask for it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tracing::Instrument;

use super::install::{Installation, Installer};
use super::link::Link;
use crate::engine::Container;
use crate::model::error::Error;
use crate::model::names::{ResourceName, RunAs};
use crate::model::text;

/// How long to wait before trying the guest again in a container where it could not run.
const RETRY_AFTER: Duration = Duration::from_secs(60);

/// How an existing container can be reached.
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

/// The links to existing containers.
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

    /// Links to the guest that runs as `user` in the container `name`, or says why there is none.
    pub async fn reach(
        &self,
        name: &ResourceName,
        user: Option<&RunAs>,
    ) -> Result<GuestConnection, Error> {
        let key = (name.clone(), user.cloned());
        let connection = self.attempt(&key, None).await?;
        let GuestConnection::NoGuest { container, .. } = &connection else {
            return Ok(connection);
        };
        // The guest may run in a new container of the same name.
        let current = self.installer.host.running(name).await?;
        let replaced = (container.id != current.id).then_some(&container.id);
        self.attempt(&key, replaced).await
    }

    /// Joins the latest attempt to link, or begins a new one if its result no longer holds.
    /// `replaced` is the id of a container that has lost the name to another.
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
        self.installer.tasks.spawn_background(attempt.clone());
        attempts.insert(key.clone(), attempt.clone());
        attempt
    }
}

async fn open(installer: Installer, (name, user): Key) -> Result<GuestConnection, Error> {
    let container = installer.host.running(&name).await?;
    Ok(match installer.link(&container, user.as_ref()).await? {
        Installation::Linked(link) => {
            tracing::info!(%container, "linked to the guest");
            GuestConnection::Guest(link)
        }
        Installation::Impossible(reason) => {
            let reason = text::sanitize(&format!("the guest cannot run in {container}: {reason}"));
            tracing::warn!(%container, reason, "using the direct transport, where the profile allows it");
            GuestConnection::NoGuest {
                container,
                reason,
                since: Instant::now(),
            }
        }
    })
}
