//! The live actors. There is never more than one for a sandbox.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::activity::Activity;
use super::actor::Actor;
use super::key::Key;
use super::mailbox::{Envelope, Mailbox, Snapshot};
use super::operations::Operations;
use super::work::Identity;
use crate::engine::SandboxMeta;
use crate::model::names::{SandboxName, UserName};

/// A [`Mailbox`] that does not keep its actor alive.
struct Entry {
    sender: mpsc::WeakSender<Envelope>,
    snapshot: watch::Receiver<Snapshot>,
    activity: Arc<Activity>,
}

impl Entry {
    fn upgrade(&self) -> Option<Mailbox> {
        Some(Mailbox {
            sender: self.sender.upgrade()?,
            snapshot: self.snapshot.clone(),
            activity: self.activity.clone(),
        })
    }
}

type Entries = HashMap<Key, Entry>;

#[derive(Clone)]
pub struct Registry {
    operations: Arc<Operations>,
    entries: Arc<Mutex<Entries>>,
}

impl Registry {
    pub fn new(operations: Arc<Operations>) -> Self {
        Self {
            operations,
            entries: Arc::default(),
        }
    }

    /// The actor for `key`, if it has one.
    pub fn get(&self, key: &Key) -> Option<Mailbox> {
        self.entries.lock().get(key)?.upgrade()
    }

    /// The actors whose keys are wanted.
    pub fn matching(&self, is_wanted: impl Fn(&Key) -> bool) -> Vec<Mailbox> {
        let entries = self.entries.lock();
        let wanted = entries.iter().filter(|(key, _)| is_wanted(key));
        wanted.filter_map(|(_, entry)| entry.upgrade()).collect()
    }

    /// The actor for a user's name, which is started if there is none.
    pub fn persistent(&self, owner: &UserName, name: &SandboxName) -> Mailbox {
        let key = Key::Persistent(owner.clone(), name.clone());
        let mut entries = self.entries.lock();
        if let Some(mailbox) = entries.get(&key).and_then(Entry::upgrade) {
            return mailbox;
        }
        let identity = Identity::Persistent(owner.clone(), name.clone());
        self.spawn(&mut entries, key, identity)
    }

    /// Starts the actor of a new ephemeral sandbox, which is removed when `released` is cancelled.
    pub fn ephemeral(&self, sandbox: SandboxMeta, released: CancellationToken) -> Mailbox {
        let key = Key::of(&sandbox);
        let identity = Identity::Ephemeral(sandbox, released);
        self.spawn(&mut self.entries.lock(), key, identity)
    }

    fn spawn(&self, entries: &mut Entries, key: Key, identity: Identity) -> Mailbox {
        let span = tracing::error_span!(parent: None, "sandbox", sandbox = %identity.name());
        let owner = identity.owner().cloned();
        let (actor, mailbox) = Actor::new(self.operations.clone(), identity);
        let entry = Entry {
            sender: mailbox.sender.downgrade(),
            snapshot: mailbox.snapshot.clone(),
            activity: mailbox.activity.clone(),
        };
        entries.insert(key.clone(), entry);
        let all = self.entries.clone();
        let running = actor.run(mailbox.sender.clone());
        let living = async move {
            running.await;
            // A successor may have taken the key already.
            let mut entries = all.lock();
            if entries
                .get(&key)
                .is_some_and(|it| it.sender.strong_count() == 0)
            {
                entries.remove(&key);
            }
        };
        // Entered here, so that the task does not keep the span of whichever connection came first.
        span.in_scope(|| self.operations.tasks.spawn_for(owner.as_ref(), living));
        mailbox
    }
}
