//! The running gateway: start, reload on SIGHUP, stop on SIGTERM. The only place that picks an engine.

use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::audit::Audit;
use crate::auth::fingerprint;
use crate::config::{Address, Config, EngineKind, LiveConfig};
use crate::control::Control;
use crate::egress::Egress;
use crate::engine::Engine;
use crate::engine::docker::Docker;
use crate::engine::kubernetes::Kubernetes;
use crate::guest::{GUEST_HASH, Installer};
use crate::sandbox::Sandboxes;
use crate::session::Sessions;
use crate::ssh;
use crate::store::secrets::Secrets;
use crate::store::state_dir::StateDir;
use crate::telemetry::metrics::Metrics;

/// The parts that reach into containers, which `check` uses too.
pub struct Parts {
    pub engine: Arc<dyn Engine>,
    pub sandboxes: Arc<Sandboxes>,
    pub sessions: Sessions,
    pub egress: Arc<Egress>,
    pub audit: Arc<Audit>,
}

impl Parts {
    pub fn new(
        live: &LiveConfig,
        state: &StateDir,
        tasks: &TaskTracker,
        stopping: &CancellationToken,
    ) -> anyhow::Result<Self> {
        let config = live.get();
        let instance = config
            .instance
            .clone()
            .map_or_else(|| state.instance(), Ok)?;
        let (engine_timeout, guest_timeout) = (
            config.limits.engine_timeout.0,
            config.limits.guest_timeout.0,
        );
        let engine: Arc<dyn Engine> = match config.engine.kind {
            EngineKind::Docker => Arc::new(Docker::new(
                config.engine.host.clone(),
                engine_timeout,
                instance.clone(),
            )),
            EngineKind::Kubernetes => Arc::new(Kubernetes::new(
                config.engine.clone(),
                engine_timeout,
                instance.clone(),
                config.listen.0.port(),
                &GUEST_HASH,
            )),
        };
        let audit = Audit::new(live.clone(), state)?;
        let egress = Egress::new(live.clone(), state, audit.clone())?;
        let sandboxes = Sandboxes::new(
            engine.clone(),
            egress.clone(),
            audit.clone(),
            live.clone(),
            state.clone(),
            tasks.clone(),
            stopping.clone(),
        )?;
        let installer = Installer {
            engine: engine.clone(),
            instance,
            engine_timeout,
            guest_timeout,
        };
        Ok(Self {
            sessions: Sessions::new(
                installer,
                live.clone(),
                sandboxes.clone(),
                Secrets::new(state),
                audit.clone(),
                tasks.clone(),
            ),
            audit,
            egress,
            engine,
            sandboxes,
        })
    }
}

pub async fn serve(path: &Path) -> anyhow::Result<()> {
    let (mut hangup, mut terminate, mut interrupt) = (
        signal(SignalKind::hangup())?,
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    let live = LiveConfig::new(Config::load(path)?);
    let config = live.get();
    raise_descriptor_limit();
    let state = StateDir::open(&config.state_dir)?;
    let host_key = state.host_key()?;
    let listener = ssh::bind(config.listen.0).with_context(|| {
        format!(
            "cannot listen on {}; free that port or change `listen`",
            config.listen.0
        )
    })?;

    let (tasks, stopping) = (TaskTracker::new(), CancellationToken::new());
    let _sole_use = state.lock()?;
    let Parts {
        engine,
        sandboxes,
        sessions,
        egress,
        audit,
    } = Parts::new(&live, &state, &tasks, &stopping)?;
    tasks.spawn(sandboxes.clone().run());
    tasks.spawn(
        stopping
            .clone()
            .run_until_cancelled_owned(audit.clone().keep_pruning()),
    );
    egress.reevaluate();
    if let Some(Address(address)) = config.preview_listen {
        match ssh::bind(address) {
            Ok(previews) => drop(
                tasks.spawn(
                    stopping
                        .clone()
                        .run_until_cancelled_owned(egress.clone().serve_previews(previews)),
                ),
            ),
            // Sessions matter more than previews.
            Err(error) => {
                tracing::error!(%address, %error, "previews are off; free that port or change `preview_listen`")
            }
        }
    }
    let key = fingerprint(host_key.public_key().key_data());
    let server = ssh::Server::new(
        live.clone(),
        &state,
        host_key,
        Control {
            sessions: Arc::new(sessions),
            audit: audit.clone(),
            sandboxes: sandboxes.clone(),
            egress: egress.clone(),
            secrets: Secrets::new(&state),
        },
        tasks.clone(),
        stopping.clone(),
    );
    tasks.spawn(
        stopping
            .clone()
            .run_until_cancelled_owned(server.clone().watch_keys()),
    );
    if let Some(Address(address)) = config.metrics_listen {
        let listener = ssh::bind(address).with_context(|| {
            format!("cannot listen on {address}; free that port or change `metrics_listen`")
        })?;
        tracing::info!(address = %listener.local_addr()?, "serving metrics");
        let metrics = Metrics {
            server: server.clone(),
            sandboxes,
            audit,
            engine: engine.clone(),
        };
        tasks.spawn(
            stopping
                .clone()
                .run_until_cancelled_owned(metrics.serve(listener)),
        );
    }
    tracing::info!(address = %listener.local_addr()?, host_key = key, version = env!("CARGO_PKG_VERSION"), "listening");
    tasks.spawn(server.accept(listener));
    tasks.spawn(stopping.clone().run_until_cancelled_owned(async move {
        match engine.describe().await {
            Ok(engine) => tracing::info!(engine, "engine found"),
            Err(error) => return tracing::warn!("{error}"),
        }
        if let Some(warning) = engine.warning().await {
            tracing::warn!("{warning}");
        }
    }));

    loop {
        tokio::select! {
            _ = hangup.recv() => {
                reload(path, &live, &config);
                egress.reevaluate();
            }
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        }
    }
    tracing::info!("shutting down");
    stopping.cancel();
    tasks.close();
    if tokio::time::timeout(config.limits.shutdown_timeout.0, tasks.wait())
        .await
        .is_err()
    {
        tracing::warn!(unfinished = tasks.len(), "stopped at shutdown_timeout");
    }
    Ok(())
}

fn reload(path: &Path, live: &LiveConfig, started: &Config) {
    let new = match Config::load(path) {
        Ok(new) => new,
        Err(error) => return tracing::error!(%error, "config not reloaded"),
    };
    if !new.engine.admits_like(&started.engine) {
        let error = "its profiles are for another `[engine]`; restart the gateway";
        return tracing::error!(error, "config not reloaded");
    }
    let fixed = [
        ("listen", new.listen != started.listen),
        (
            "preview_listen",
            new.preview_listen != started.preview_listen,
        ),
        (
            "metrics_listen",
            new.metrics_listen != started.metrics_listen,
        ),
        ("state_dir", new.state_dir != started.state_dir),
        ("instance", new.instance != started.instance),
        ("engine", new.engine != started.engine),
        ("limits", new.limits != started.limits),
    ];
    for (key, _) in fixed.into_iter().filter(|(_, changed)| *changed) {
        tracing::warn!(key, "this change takes effect at the next restart");
    }
    let (users, profiles) = (new.users.len(), new.profiles.len());
    live.replace(new);
    tracing::info!(users, profiles, "config reloaded");
}

/// The usual soft limit of 1024 would cap connections long before `max_connections` does.
fn raise_descriptor_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    if let Err(error) = setrlimit(Resource::Nofile, limit) {
        tracing::debug!(%error, "cannot raise the limit on open files");
    }
}
