//! Watches one running sandbox: keeps it linked, and stops it at `idle_stop` or `max_runtime`.

use std::sync::Arc;
use std::time::Duration;

use arq_wire::{Reply, Request};
use futures_util::future::BoxFuture;
use jiff::Timestamp;
use tokio::time::{Instant, sleep};
use tracing::Instrument;

use super::Sandboxes;
use super::slot::{RunningState, SandboxEntry};
use crate::engine::{Filter, SandboxMeta, State};
use crate::model::error::{Error, failure};
use parking_lot::Mutex;

/// Also how soon a reloaded setting applies.
const MAX_TICK: Duration = Duration::from_secs(15);
const MIN_TICK: Duration = Duration::from_millis(500);
/// Below this share of one core, a sandbox is waiting and not working.
const IDLE_SHARE: f64 = 0.02;

impl Sandboxes {
    /// The slot's run, which is begun and supervised from here on if there is none.
    pub(super) fn begin_run(
        self: &Arc<Self>,
        slot: &Arc<SandboxEntry>,
        sandbox: &SandboxMeta,
    ) -> Arc<RunningState> {
        let begin = || {
            let (since, ended) = (Mutex::new(Timestamp::now()), self.stopping.child_token());
            let run = Arc::new(RunningState {
                sandbox: sandbox.clone(),
                since,
                link: Mutex::default(),
                ended,
            });
            slot.activity.touch();
            let span = tracing::error_span!(parent: None, "sandbox", sandbox = %sandbox.name, id = %sandbox.id);
            tokio::spawn(
                self.clone()
                    .watch(slot.clone(), run.clone())
                    .instrument(span),
            );
            run
        };
        slot.run.lock().get_or_insert_with(begin).clone()
    }

    /// Boxed, because linking again leads back to `begin_run`.
    fn watch(
        self: Arc<Self>,
        slot: Arc<SandboxEntry>,
        run: Arc<RunningState>,
    ) -> BoxFuture<'static, ()> {
        Box::pin(async move { self.keep_watch(slot, run).await })
    }

    async fn keep_watch(self: Arc<Self>, slot: Arc<SandboxEntry>, run: Arc<RunningState>) {
        let (mut cpu, mut relink_after) = (None, Duration::ZERO);
        loop {
            let settings = self
                .profile(&slot.name.profile)
                .map(|profile| (profile.idle_stop, profile.max_runtime));
            let (idle_stop, max_runtime) = settings.unwrap_or_default();
            let tick = idle_stop
                .iter()
                .chain(&max_runtime)
                .map(|period| period.0 / 8)
                .fold(MAX_TICK, Duration::min)
                .max(MIN_TICK);
            let unlinked = async {
                if let Some(link) = slot.link() {
                    link.closed().await;
                }
                sleep(relink_after.min(tick)).await;
            };
            tokio::select! {
                () = run.ended.cancelled() => return,
                () = sleep(tick) => {}
                () = unlinked => {}
            }
            if slot.link().is_none() {
                // A guest that keeps dropping its link must not keep the engine busy.
                relink_after = (relink_after * 2).clamp(MIN_TICK, MAX_TICK);
                self.relink(&slot, &run).await;
            } else {
                relink_after = MIN_TICK;
            }
            // A spare is never idle.
            if slot.owner.get().is_none() {
                continue;
            }
            let name = &slot.name;
            let age = Timestamp::now()
                .duration_since(*run.since.lock())
                .try_into()
                .unwrap_or(Duration::ZERO);
            if let Some(limit) = max_runtime.filter(|limit| age >= limit.0) {
                self.stop_run(&slot, &run, failure!("the sandbox {name} was stopped at its max_runtime of {limit}; connect again to start it"), None).await;
            } else if let Some(limit) = idle_stop {
                if is_working(&slot, &mut cpu).await {
                    slot.activity.touch();
                }
                if slot.activity.idle_for() >= limit.0 {
                    self.stop_run(
                        &slot,
                        &run,
                        failure!("the sandbox {name} was stopped at its idle_stop of {limit}"),
                        Some(limit.0),
                    )
                    .await;
                }
            }
        }
    }

    async fn relink(self: &Arc<Self>, slot: &Arc<SandboxEntry>, run: &RunningState) {
        let _op_lock = slot.op_lock.lock().await;
        if run.ended.is_cancelled() || slot.link().is_some() {
            return;
        }
        let Ok(found) = self.engine.find(Filter::Id(&run.sandbox.id)).await else {
            return;
        };
        match found.first().map(|found| &found.state) {
            Some(State::Running) => {
                if let Err(failure) = self.attach(slot, &run.sandbox).await {
                    tracing::warn!(cause = failure.to_string(), "cannot link to the sandbox");
                }
            }
            Some(State::Starting | State::Unknown(_)) => {}
            Some(State::Stopped | State::Broken) | None => {
                self.note(
                    "stopped",
                    slot,
                    &run.sandbox,
                    Some(&failure!("it was killed, or its engine stopped")),
                );
                slot.end_run(
                    failure!("the sandbox {} stopped; connect again", slot.name),
                    false,
                );
            }
        }
    }

    /// With `idle`, only if the sandbox has still been idle for that long once it has its turn.
    async fn stop_run(
        &self,
        slot: &SandboxEntry,
        run: &RunningState,
        why: Error,
        idle: Option<Duration>,
    ) {
        let _op_lock = slot.op_lock.lock().await;
        if run.ended.is_cancelled()
            || idle.is_some_and(|idle| slot.activity.idle_for() < idle)
            || !slot.end_run(why.clone(), idle.is_some())
        {
            return;
        }
        self.note("stopped", slot, &run.sandbox, Some(&why));
        // Nobody else would, now that the run has ended. The turn is kept, so nothing starts meanwhile.
        while let Err(error) = self.engine.stop(&run.sandbox.id).await {
            tracing::warn!(%error, "cannot stop the sandbox");
            sleep(MAX_TICK / 5).await;
        }
    }
}

/// Whether it has used the processor since `last`. When in doubt, it has.
async fn is_working(slot: &SandboxEntry, last: &mut Option<(Instant, u64)>) -> bool {
    let figure = |reply| match reply {
        Reply::Status { cpu_ms } => Some(cpu_ms),
        _ => None,
    };
    let Some(link) = slot.link() else { return true };
    let Ok((cpu_ms, _)) = link.call(&Request::Status, figure).await else {
        return true;
    };
    /// The figure moves in steps of this size.
    const CLOCK_TICK_MS: u64 = 10;
    last.replace((Instant::now(), cpu_ms))
        .is_none_or(|(then, before)| {
            let used = cpu_ms.abs_diff(before);
            used > CLOCK_TICK_MS && used as f64 > then.elapsed().as_secs_f64() * 1000.0 * IDLE_SHARE
        })
}
