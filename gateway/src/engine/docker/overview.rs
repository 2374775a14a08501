//! The last listing of all sandboxes, kept true by listing again only those that have changed.
//!
//! The engine takes about half a millisecond for each sandbox that it lists.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::{Stream, StreamExt};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::engine::{EngineError, Filter, ObservedSandbox};
use crate::model::names::SandboxId;

/// The engine may send an event before its listings show the change.
const SETTLE: Duration = Duration::from_secs(2);
/// It drops the events of a reader that stalls, and does not say so.
const MAX_AGE: Duration = Duration::from_secs(600);
/// With more changed sandboxes than this, one listing of all is quicker.
const MAX_SINGLE: usize = 4;
/// With more than this, nobody is reading the overview, and it is given up.
const MAX_CHANGED: usize = 1000;

/// When each sandbox last changed, unless a listing has shown that since.
/// `None` while nothing follows the engine's events.
type Changes = Arc<Mutex<Option<HashMap<SandboxId, Instant>>>>;

#[derive(Default)]
pub struct Overview {
    changes: Changes,
    kept: tokio::sync::Mutex<Option<Kept>>,
}

struct Kept {
    sandboxes: BTreeMap<SandboxId, ObservedSandbox>,
    listed_at: Instant,
    _follower: AbortOnDropHandle<()>,
}

/// What an [`Overview`] needs of the engine.
pub trait Source: Sync {
    fn list(
        &self,
        filter: Filter<'_>,
    ) -> impl Future<Output = Result<Vec<ObservedSandbox>, EngineError>> + Send;

    fn changes(&self) -> Result<impl Stream<Item = SandboxId> + Send + 'static, EngineError>;
}

impl Overview {
    /// For the gateway's own changes, whose events may still be on their way.
    pub fn note_change(&self, sandbox: &SandboxId) {
        note(&self.changes, sandbox.clone());
    }

    pub async fn list(
        &self,
        source: &impl Source,
        filter: Filter<'_>,
    ) -> Result<Vec<ObservedSandbox>, EngineError> {
        let mut slot = self.kept.lock().await;
        let began = Instant::now();
        let changed = (self.changes.lock().as_ref()).map(|it| Vec::from_iter(it.keys().cloned()));
        let kept = match (slot.as_mut(), changed) {
            (Some(kept), Some(changed)) if began < kept.listed_at + MAX_AGE => {
                kept.refresh(source, &changed).await?;
                kept
            }
            _ => {
                *slot = None;
                slot.insert(self.begin(source).await?)
            }
        };
        if let Some(changes) = &mut *self.changes.lock() {
            changes.retain(|_, at| *at + SETTLE > began);
        }
        let all = kept.sandboxes.values();
        let selected = all.filter(|it| filter.selects(&it.sandbox, it.sandbox.owner.as_ref()));
        Ok(selected.cloned().collect())
    }

    async fn begin(&self, source: &impl Source) -> Result<Kept, EngineError> {
        let mut events = Box::pin(source.changes()?);
        let changes = self.changes.clone();
        *changes.lock() = Some(HashMap::new());
        let follower = AbortOnDropHandle::new(tokio::spawn(async move {
            while let Some(sandbox) = events.next().await
                && note(&changes, sandbox)
            {}
            *changes.lock() = None;
        }));
        Ok(Kept {
            listed_at: Instant::now(),
            sandboxes: by_id(source.list(Filter::All).await?).collect(),
            _follower: follower,
        })
    }
}

impl Kept {
    async fn refresh(
        &mut self,
        source: &impl Source,
        changed: &[SandboxId],
    ) -> Result<(), EngineError> {
        if changed.len() > MAX_SINGLE {
            self.sandboxes = by_id(source.list(Filter::All).await?).collect();
            return Ok(());
        }
        let listed = try_join_all(changed.iter().map(|id| source.list(Filter::Id(id)))).await?;
        self.sandboxes.retain(|id, _| !changed.contains(id));
        self.sandboxes.extend(listed.into_iter().flat_map(by_id));
        Ok(())
    }
}

fn by_id(listed: Vec<ObservedSandbox>) -> impl Iterator<Item = (SandboxId, ObservedSandbox)> {
    listed.into_iter().map(|it| (it.sandbox.id.clone(), it))
}

/// Returns whether changes are still being collected.
fn note(changes: &Changes, sandbox: SandboxId) -> bool {
    let mut changes = changes.lock();
    changes.take_if(|it| it.len() >= MAX_CHANGED);
    (changes.as_mut())
        .map(|it| it.insert(sandbox, Instant::now()))
        .is_some()
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc;
    use tokio::time::sleep;

    use super::*;
    use crate::engine::{SandboxMeta, State};

    #[derive(Default)]
    struct Engine {
        sandboxes: Mutex<Vec<ObservedSandbox>>,
        events: Mutex<Option<mpsc::UnboundedSender<SandboxId>>>,
        listed: Mutex<usize>,
    }

    impl Source for Engine {
        async fn list(&self, filter: Filter<'_>) -> Result<Vec<ObservedSandbox>, EngineError> {
            let mut all = self.sandboxes.lock().clone();
            all.retain(|it| filter.selects(&it.sandbox, None));
            *self.listed.lock() += all.len();
            Ok(all)
        }

        fn changes(&self) -> Result<impl Stream<Item = SandboxId> + 'static, EngineError> {
            let (sender, mut receiver) = mpsc::unbounded_channel();
            *self.events.lock() = Some(sender);
            Ok(futures_util::stream::poll_fn(move |it| {
                receiver.poll_recv(it)
            }))
        }
    }

    impl Engine {
        fn with(count: usize) -> Self {
            let sandboxes = (0..count).map(|_| ObservedSandbox {
                sandbox: SandboxMeta {
                    id: SandboxId::random(),
                    owner: None,
                    name: "a".parse().unwrap(),
                    ephemeral: false,
                    cpus: None,
                    memory: None,
                    recipe: Default::default(),
                },
                state: State::Running,
                spec_hash: None,
                services: Default::default(),
            });
            let engine = Self::default();
            engine.sandboxes.lock().extend(sandboxes);
            engine
        }

        fn stop(&self, index: usize) -> SandboxId {
            let it = &mut self.sandboxes.lock()[index];
            it.state = State::Stopped;
            it.sandbox.id.clone()
        }

        /// How many run according to `overview`, and how many the engine had to list for that.
        async fn look(&self, overview: &Overview) -> (usize, usize) {
            sleep(Duration::from_millis(1)).await;
            let all = overview.list(self, Filter::All).await.unwrap();
            let running = all.iter().filter(|it| it.state == State::Running).count();
            (running, std::mem::take(&mut self.listed.lock()))
        }
    }

    #[tokio::test(start_paused = true)]
    async fn only_what_has_changed_is_listed_again() {
        let (engine, overview) = (Engine::with(100), Overview::default());
        assert_eq!(engine.look(&overview).await, (100, 100));
        assert_eq!(engine.look(&overview).await, (100, 0));

        let id = engine.sandboxes.lock()[0].sandbox.id.clone();
        engine.events.lock().as_ref().unwrap().send(id).unwrap();
        assert_eq!(engine.look(&overview).await, (100, 1), "the event is early");
        engine.stop(0);
        sleep(SETTLE).await;
        assert_eq!(engine.look(&overview).await, (99, 1));
        assert_eq!(engine.look(&overview).await, (99, 0));

        let removed = engine.sandboxes.lock().remove(1);
        overview.note_change(&removed.sandbox.id);
        assert_eq!(engine.look(&overview).await, (98, 0));
    }

    #[tokio::test(start_paused = true)]
    async fn all_is_listed_again_whenever_an_event_may_have_been_missed() {
        let (engine, overview) = (Engine::with(10), Overview::default());
        engine.look(&overview).await;
        engine.events.lock().take();
        engine.stop(0);
        assert_eq!(engine.look(&overview).await, (9, 10));

        engine.stop(1);
        sleep(MAX_AGE).await;
        assert_eq!(engine.look(&overview).await, (8, 10));

        (0..MAX_CHANGED).for_each(|_| overview.note_change(&SandboxId::random()));
        overview.note_change(&engine.stop(2));
        assert!(overview.changes.lock().is_none());
        assert_eq!(engine.look(&overview).await, (7, 10));
    }
}
