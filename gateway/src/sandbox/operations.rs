//! The steps that list, create, start, link, stop and remove sandboxes: calls to the engine, markers
//! and hooks. They know nothing of the state machine. `work` runs them for an actor, and the
//! reconciler and the directory call them directly.
//!
//! A tombstone brackets every creation and removal, so that a crash between any two lines leaves
//! either a whole sandbox or one that the reconciler deletes.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::activity::Activity;
use super::gc_queue::GcQueue;
use super::hooks::{LifecycleHook, SandboxHandle, Transition};
use super::images::Images;
use super::quota::{Quotas, Reservation};
use super::shares::{Call, EngineShares};
use super::spec;
use crate::config::{LiveConfig, Profile};
use crate::engine::{
    ContainerSpec, Engine, EngineError, Filter, ObservedSandbox, SandboxMeta, StartRequest, State,
    WORKSPACE,
};
use crate::guest::{GUEST, GuestHost, Link, LinkTimeouts, Liveness, Opened};
use crate::model::error::Error;
use crate::model::names::{SandboxId, UserName};
use crate::runtime::Tasks;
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
    pub images: Images,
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
        let _permit = self.shares.acquire(user, Call::Query).await;
        // A tombstone may be set or cleared while the engine answers. Either way, what it listed
        // of that sandbox was not whole.
        let before = self.markers.all_with(Marker::Tombstone);
        let mut listed = self.engine.list(filter).await?;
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

    pub async fn reserve(&self, user: &UserName, id: &SandboxId) -> Result<Reservation, Error> {
        let persistent = async {
            let own = self.list(Some(user), Filter::Owner(user)).await?;
            let persistent = own.into_iter().filter(|it| !it.sandbox.ephemeral);
            Ok(persistent.map(|it| it.sandbox.id).collect())
        };
        let config = self.config.get();
        self.quotas.reserve(&config, user, id, persistent).await
    }

    /// Makes and starts a sandbox, with the files of `source` if that is given.
    pub async fn create(
        &self,
        user: Option<&UserName>,
        sandbox: &SandboxMeta,
        source: Option<&SandboxMeta>,
        cancel: &CancellationToken,
    ) -> Result<(), Error> {
        let config = self.config.get();
        let profile = spec::profile(&config, &sandbox.name.profile)?;
        let preparing = async {
            // An ephemeral sandbox has had its reservation since its connection asked for it.
            let reservation = match user.filter(|_| !sandbox.ephemeral) {
                Some(user) => Some(self.reserve(user, &sandbox.id).await?),
                None => None,
            };
            Ok((reservation, self.prepare(sandbox, profile).await?))
        };
        let (_reservation, spec) = unless_cancelled(cancel, preparing).await?;
        if source.is_some() && spec.mounts.iter().any(|mount| mount.target == WORKSPACE) {
            let message = format!(
                "{WORKSPACE} in the profile {} is a mount from the host, which fork cannot copy",
                sandbox.name.profile
            );
            return Err(Error::conflict(message).with_hint("use git"));
        }
        // An ephemeral sandbox needs none: the reconciler deletes any that has no connection.
        if !sandbox.ephemeral {
            self.markers.set(&sandbox.id, Marker::Tombstone).await?;
        }
        let making = async {
            if let Some(source) = source {
                let copy = async { Ok(self.engine.fork(source, sandbox, &spec).await?) };
                unless_cancelled(cancel, self.shares.run(user, Call::Fork, copy)).await?;
            }
            let request = self.start_request(sandbox, profile, &spec, None);
            self.start_on_engine(user, request, cancel).await?;
            self.markers.clear(&sandbox.id, Marker::Tombstone).await
        };
        if let Err(error) = making.await {
            self.roll_back(user, sandbox).await;
            return Err(error);
        }
        self.record(sandbox, user, Transition::Created).await;
        Ok(())
    }

    /// Starts a sandbox that exists, in a new container if its profile or image has changed.
    pub async fn start(
        &self,
        user: Option<&UserName>,
        observed: &ObservedSandbox,
        cancel: &CancellationToken,
    ) -> Result<(), Error> {
        let sandbox = &observed.sandbox;
        let config = self.config.get();
        let profile = spec::profile(&config, &sandbox.name.profile)?;
        let spec = unless_cancelled(cancel, self.prepare(sandbox, profile)).await?;
        let request = self.start_request(sandbox, profile, &spec, Some(observed));
        self.start_on_engine(user, request, cancel).await?;
        self.record(sandbox, user, Transition::Started).await;
        Ok(())
    }

    /// Links to a running sandbox's guest, and lets the hooks attach to the link.
    pub async fn connect(
        &self,
        sandbox: &SandboxMeta,
        activity: &Arc<Activity>,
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
        let handle = SandboxHandle::new(sandbox.clone(), activity.clone());
        let liveness = Arc::new(SandboxLiveness {
            engine: self.engine.clone(),
            shares: self.shares.clone(),
            handle: handle.clone(),
        });
        let host = GuestHost::Sandbox(sandbox.clone());
        let opening = Link::open(host, liveness, stream.exec, self.link_timeouts, &self.tasks);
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
        self.markers.clear(id, Marker::HasRun).await
    }

    /// Logs a step of a sandbox's life, and tells the hooks unless it is a spare.
    pub async fn record(&self, sandbox: &SandboxMeta, owner: Option<&UserName>, step: Transition) {
        let (event, reason) = match &step {
            Transition::Created => ("created", None),
            Transition::Started => ("started", None),
            Transition::Stopped(reason) => ("stopped", Some(reason)),
            Transition::Removed(reason) => ("removed", reason.as_ref()),
        };
        tracing::info!(sandbox = %sandbox.name, id = %sandbox.id, reason, "sandbox {event}");
        if let Some(owner) = owner {
            for hook in &self.hooks {
                hook.on_transition(sandbox, owner, &step).await;
            }
        }
    }

    /// Checks the runtime, fetches the image, and says what the container is to be.
    async fn prepare(
        &self,
        sandbox: &SandboxMeta,
        profile: &Profile,
    ) -> Result<ContainerSpec, Error> {
        if let Some(runtime) = &profile.runtime {
            self.engine.check_runtime(runtime).await?;
        }
        let image = self.images.ensure(profile).await?;
        Ok(spec::container_spec(sandbox, profile, image))
    }

    fn start_request<'a>(
        &'a self,
        sandbox: &'a SandboxMeta,
        profile: &'a Profile,
        spec: &'a ContainerSpec,
        observed: Option<&'a ObservedSandbox>,
    ) -> StartRequest<'a> {
        StartRequest {
            sandbox,
            spec,
            guest: GUEST,
            skeleton: self.images.skeleton(profile).boxed(),
            observed,
        }
    }

    /// Can be cancelled while it waits for its turn, and no longer once the engine is at work.
    async fn start_on_engine(
        &self,
        user: Option<&UserName>,
        request: StartRequest<'_>,
        cancel: &CancellationToken,
    ) -> Result<(), Error> {
        let turn = self.shares.acquire(user, Call::Start).map(Ok);
        let _permit = unless_cancelled(cancel, turn).await?;
        Ok(self.engine.start(request).await?)
    }

    /// Deletes a half-made sandbox. Its tombstone stays, as the failed call may yet add to it.
    async fn roll_back(&self, user: Option<&UserName>, sandbox: &SandboxMeta) {
        if let Err(error) = self.delete(user, &sandbox.id).await {
            tracing::debug!(
                cause = error.to_string(),
                "cannot roll the sandbox back yet"
            );
        }
        // Only now, or the reconciler would delete it at the same time.
        if !sandbox.ephemeral {
            self.gc_queue.add(&sandbox.id);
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
