//! The steps that list, link, stop and remove sandboxes: calls to the engine, markers and hooks.
//! They know nothing of the state machine. `work` runs them for an actor, and the reconciler and the
//! directory call them directly.
//!
//! A tombstone brackets every removal, so that a crash between any two lines leaves either a whole
//! sandbox or one that the reconciler deletes.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::activity::Activity;
use super::gc_queue::GcQueue;
use super::home::Homes;
use super::hooks::{LifecycleHook, SandboxHandle, Transition};
use super::images::{ImageSource, Images};
use super::progress::ProgressBoard;
use super::quota::{Quotas, Reservation};
use super::setup::{SetupRuns, SetupWindow};
use super::shares::{Call, EngineShares};
use super::space::FreeSpace;
use super::spec::{self, ImageIds};
use super::tail::Tail;
use super::variables;
use crate::config::LiveConfig;
use crate::engine::{Engine, EngineError, Filter, ObservedSandbox, SandboxMeta, State};
use crate::guest::{GuestHost, Link, LinkTimeouts, Liveness, Opened};
use crate::model::error::Error;
use crate::model::names::{SandboxId, ServiceName, UserName};
use crate::runtime::Tasks;
use crate::store::checkouts::Checkouts;
use crate::store::markers::{Marker, MarkerStore};

/// How long a login waits for a start or stop that the gateway did not ask for.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(120);
const SETTLE_POLL: Duration = Duration::from_millis(200);
const DISPOSE_RETRY: Duration = Duration::from_secs(2);
/// How long a command waits for one sandbox's guest.
pub const STATUS_TIMEOUT: Duration = Duration::from_secs(5);

/// What all sandboxes' operations share. Each call to the engine counts against `user`'s share.
pub struct Operations {
    pub engine: Arc<dyn Engine>,
    pub config: LiveConfig,
    pub link_timeouts: LinkTimeouts,
    pub hooks: Vec<Arc<dyn LifecycleHook>>,
    pub markers: MarkerStore,
    pub checkouts: Arc<Checkouts>,
    pub homes: Homes,
    pub images: Images,
    pub progress: ProgressBoard,
    pub setups: SetupRuns,
    pub quotas: Quotas,
    pub shares: Arc<EngineShares>,
    pub gc_queue: GcQueue,
    pub tasks: Tasks,
}

/// Runs `work`, and fails as soon as `cancel` fires: when the client leaves, or at shutdown.
pub async fn unless_cancelled<T>(
    cancel: &CancellationToken,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    tokio::select! {
        biased;
        () = cancel.cancelled() => Err(Error::unavailable("the work was given up").with_hint("try again")),
        done = work => done,
    }
}

impl Operations {
    /// What the engine has, less what is half made or half removed.
    pub async fn list(
        &self,
        user: Option<&UserName>,
        filter: Filter<'_>,
    ) -> Result<Vec<ObservedSandbox>, Error> {
        self.whole_of(user, self.engine.list(filter)).await
    }

    /// The same, from [`Engine::overview`].
    pub async fn overview(
        &self,
        user: &UserName,
        filter: Filter<'_>,
    ) -> Result<Vec<ObservedSandbox>, Error> {
        self.whole_of(Some(user), self.engine.overview(filter))
            .await
    }

    async fn whole_of(
        &self,
        user: Option<&UserName>,
        listing: impl Future<Output = Result<Vec<ObservedSandbox>, EngineError>>,
    ) -> Result<Vec<ObservedSandbox>, Error> {
        let _permit = self.shares.acquire(user, Call::Query).await;
        // A tombstone may be set or cleared while the engine answers. Either way, what it listed
        // of that sandbox was not whole.
        let before = self.markers.all_with(Marker::Tombstone);
        let mut listed = listing.await?;
        listed.retain(|it| {
            let id = &it.sandbox.id;
            !before.contains(id) && !self.markers.has(id, Marker::Tombstone)
        });
        Ok(listed)
    }

    pub async fn inspect(
        &self,
        user: Option<&UserName>,
        filter: Filter<'_>,
    ) -> Result<Option<ObservedSandbox>, Error> {
        Ok(self.list(user, filter).await?.pop())
    }

    /// As [`Self::inspect`], after waiting for a sandbox that is on its way up or down.
    pub async fn inspect_settled(
        &self,
        user: Option<&UserName>,
        filter: Filter<'_>,
    ) -> Result<Option<ObservedSandbox>, Error> {
        let deadline = Instant::now() + SETTLE_TIMEOUT;
        loop {
            match self.inspect(user, filter).await? {
                Some(it) if it.state == State::Starting && Instant::now() < deadline => {
                    sleep(SETTLE_POLL).await;
                }
                settled => return Ok(settled),
            }
        }
    }

    /// Reserves `size` of the user's `max_sandboxes` for the sandbox `id`, if the disks have room.
    pub async fn reserve(
        &self,
        user: &UserName,
        id: &SandboxId,
        size: usize,
    ) -> Result<Reservation, Error> {
        let config = self.config.get();
        FreeSpace::of(&*self.engine, &config).await.check(&config)?;
        let size_of = |sandbox: &SandboxMeta| {
            let profile = spec::profile(&config, &sandbox.name.profile);
            profile.map_or(1, |profile| spec::size(&sandbox.recipe, profile))
        };
        let persistent = async {
            let own = self.list(Some(user), Filter::Owner(user)).await?;
            let persistent = own.iter().map(|it| &it.sandbox).filter(|it| !it.ephemeral);
            Ok(persistent.map(|it| (it.id.clone(), size_of(it))).collect())
        };
        self.quotas
            .reserve(&config, user, id, size, persistent)
            .await
    }

    /// The ids of those of these images that the engine has.
    pub async fn image_ids(&self, sources: impl IntoIterator<Item = ImageSource>) -> ImageIds {
        let mut ids = ImageIds::new();
        for source in HashSet::<ImageSource>::from_iter(sources) {
            if let Ok(Some(id)) = self.images.find(&source).await {
                ids.insert(source, id);
            }
        }
        ids
    }

    /// The last lines of a service's output, as inert text, or else why they cannot be read.
    pub async fn service_output(
        &self,
        user: Option<&UserName>,
        sandbox: &SandboxId,
        service: &ServiceName,
    ) -> Vec<String> {
        let reading = self.engine.service_output(sandbox, service);
        let output = self.shares.run(user, Call::Query, reading).await;
        Tail::of(&output.unwrap_or_else(|error| format!("arq: cannot read its output: {error}")))
    }

    /// Links to a running sandbox's guest, and lets the hooks attach to the link.
    pub async fn connect(
        &self,
        sandbox: &SandboxMeta,
        activity: &Arc<Activity>,
        setup: Option<&Arc<SetupWindow>>,
    ) -> Result<Arc<Link>, Error> {
        let name = &sandbox.name;
        let explain = |error| match error {
            EngineError::Stopped(_) | EngineError::Missing(_) => Error::unavailable(format!(
                "the sandbox {name} stopped at once"
            ))
            .with_hint(format!(
                "try again, and check that its image is for {}",
                std::env::consts::ARCH
            )),
            other => other.into(),
        };
        let connecting = self.engine.connect(&sandbox.id);
        let stream = self.shares.run(activity.owner(), Call::Start, connecting);
        let stream = stream.await.map_err(explain)?;
        // A spare's time starts when it is taken, not when its container did.
        if sandbox.owner.is_some() {
            activity.set_uptime(stream.uptime);
        }
        let mut handle =
            SandboxHandle::new(sandbox.clone(), activity.clone(), self.checkouts.clone());
        handle.setup = setup.cloned();
        let liveness = Arc::new(SandboxLiveness {
            engine: self.engine.clone(),
            shares: self.shares.clone(),
            handle: handle.clone(),
        });
        let host = GuestHost::Sandbox(sandbox.clone());
        let opening = Link::open(
            host,
            liveness,
            stream.carrier,
            stream.route,
            self.link_timeouts,
            &self.tasks,
        );
        let link = match opening.await? {
            Opened::Link(link) => link,
            Opened::StartupError(text) => {
                self.engine
                    .check_running(&sandbox.id)
                    .await
                    .map_err(explain)?;
                let host = self.config.get().host_alias.clone();
                let owner = activity
                    .owner()
                    .map(|it| format!("{it}/"))
                    .unwrap_or_default();
                let message = format!("the sandbox {name} does not answer ({text:.200})");
                return Err(Error::unavailable(message).with_hint(format!(
                    "restart it with `ssh arq@{host} stop --force {owner}{name}`"
                )));
            }
        };
        if let Some(record) = self.checkouts.get(&sandbox.id) {
            link.set_variables(variables::of_repository(
                &self.config.get(),
                sandbox,
                &record,
            ));
        }
        for hook in &self.hooks {
            let attached = hook.clone().on_connect(handle.clone(), link.clone()).await;
            attached.inspect_err(|why| link.end(why.clone()))?;
        }
        Ok(link)
    }

    pub async fn stop(
        &self,
        user: Option<&UserName>,
        owner: Option<&UserName>,
        sandbox: &SandboxMeta,
        reason: String,
    ) -> Result<(), Error> {
        let stopping = self.engine.stop(&sandbox.id);
        self.shares.run(user, Call::Stop, stopping).await?;
        self.record(sandbox, owner, Transition::Stopped(reason))
            .await;
        Ok(())
    }

    /// Once the tombstone is written, the reconciler finishes the removal if this fails. So the
    /// record comes first, or a crash could have files deleted with no line to say so.
    pub async fn remove(
        &self,
        user: Option<&UserName>,
        owner: Option<&UserName>,
        sandbox: &SandboxMeta,
    ) -> Result<(), Error> {
        let id = &sandbox.id;
        let reason = Some("a control command".into());
        self.record(sandbox, owner, Transition::Removed(reason))
            .await;
        self.markers.set(id, Marker::Tombstone).await?;
        let removing = async {
            self.delete(user, id).await?;
            // Unlike after a failed creation, no call is still under way that could make a volume
            // anew, so the tombstone need not stay.
            self.markers.clear(id, Marker::Tombstone).await
        };
        removing.await.inspect_err(|_| self.gc_queue.add(id))
    }

    /// Removes an ephemeral sandbox. If the gateway stops first, its next start does.
    pub async fn dispose(&self, user: Option<&UserName>, sandbox: &SandboxMeta) {
        self.record(sandbox, user, Transition::Removed(None)).await;
        while let Err(error) = self.delete(user, &sandbox.id).await {
            tracing::warn!(cause = error.to_string(), "cannot remove the sandbox");
            let pause = self
                .tasks
                .stopping()
                .run_until_cancelled(sleep(DISPOSE_RETRY));
            if pause.await.is_none() {
                return;
            }
        }
    }

    /// Deletes a sandbox's files, and all that the gateway keeps for it but its tombstone.
    pub async fn delete(&self, user: Option<&UserName>, id: &SandboxId) -> Result<(), Error> {
        let runtimes = spec::runtimes(&self.config.get());
        let removing = self.engine.remove(id, &runtimes);
        self.shares.run(user, Call::Remove, removing).await?;
        for hook in &self.hooks {
            hook.on_remove(id).await;
        }
        self.checkouts.remove(id).await?;
        for marker in Marker::ALL
            .into_iter()
            .filter(|it| *it != Marker::Tombstone)
        {
            self.markers.clear(id, marker).await?;
        }
        Ok(())
    }

    /// Logs a step of a sandbox's life, and tells the hooks unless it is a spare.
    pub async fn record(&self, sandbox: &SandboxMeta, owner: Option<&UserName>, step: Transition) {
        let (event, reason) = match &step {
            Transition::Created => ("created", None),
            Transition::Started => ("started", None),
            Transition::Stopped(reason) => ("stopped", Some(reason)),
            Transition::Removed(reason) => ("removed", reason.as_ref()),
            Transition::SetupStarted { .. } => ("set-up started", None),
            Transition::SetupEnded(_) => ("set-up ended", None),
        };
        tracing::info!(sandbox = %sandbox.name, id = %sandbox.id, reason, "sandbox {event}");
        if let Some(owner) = owner {
            for hook in &self.hooks {
                hook.on_transition(sandbox, owner, &step).await;
            }
        }
    }
}

/// Whether a program runs on the main terminal. `None` if the guest does not say in time.
pub async fn runs_a_program(link: &Link) -> Option<bool> {
    let status = timeout(STATUS_TIMEOUT, link.terminal_status()).await.ok()?;
    Some(status.ok()?.is_some_and(|status| status.exit.is_none()))
}

/// Asks the engine why a sandbox's guest has gone quiet.
struct SandboxLiveness {
    engine: Arc<dyn Engine>,
    shares: Arc<EngineShares>,
    handle: SandboxHandle,
}

#[async_trait]
impl Liveness for SandboxLiveness {
    async fn check_running(&self) -> Result<(), Error> {
        let SandboxMeta { id, name, .. } = &self.handle.sandbox;
        let checking = self.engine.check_running(id);
        match self
            .shares
            .run(self.handle.owner(), Call::Query, checking)
            .await
        {
            Err(EngineError::Stopped(_) | EngineError::Missing(_)) => Err(Error::unavailable(
                format!("the sandbox {name} stopped: it was killed, or ran out of memory"),
            )
            .with_hint("connect again to start it")),
            other => Ok(other?),
        }
    }
}
