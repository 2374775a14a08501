//! `arq-gateway serve`, from start to shutdown.

use std::fs::File;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use super::parts::Parts;
use crate::audit::Audit;
use crate::auth::{KeyStore, fingerprint};
use crate::backup;
use crate::config::{Address, Config, LiveConfig};
use crate::control::{self, Control};
use crate::engine::Engine;
use crate::model::error::Error;
use crate::runtime::{Lanes, Tasks};
use crate::ssh;
use crate::store::state_dir::StateDir;
use crate::team::{Reloader, reload_socket, with_stored_roster};
use crate::telemetry::metrics::{Metrics, Sources};

pub async fn serve(path: &Path) -> anyhow::Result<()> {
    let mut hangup = signal(SignalKind::hangup())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;

    // This is the main thread, which runs no other task, so start-up may block on the disk.
    let live = LiveConfig::new(with_stored_roster(Config::load(path)?)?);
    let shutdown_timeout = live.get().limits.shutdown_timeout.0;
    let lanes = std::thread::available_parallelism().and_then(Lanes::start);
    let tasks = Tasks::with_lanes(lanes.context("cannot start threads")?);
    let reloader = Arc::new(Reloader::new(path, live.clone()));
    let (_sole_use, audit) = start(&live, &reloader, &tasks)?;

    tasks.spawn_until_stopping(async move {
        while hangup.recv().await.is_some() {
            let _ = reloader.reload().await;
        }
    });
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    tracing::info!("shutting down");
    let unfinished = tasks.shut_down(shutdown_timeout).await;
    if unfinished > 0 {
        tracing::warn!(unfinished, "stopped at shutdown_timeout");
    }
    audit.shut_down().await;
    Ok(())
}

/// Starts every listener and background task. Returns the lock on the state folder, and the record.
fn start(
    live: &LiveConfig,
    reloader: &Arc<Reloader>,
    tasks: &Tasks,
) -> anyhow::Result<(File, Arc<Audit>)> {
    let config = live.get();
    raise_descriptor_limit();
    forbid_core_dumps();
    backup::refuse_if_restoring(&config.state_dir)?;
    let state = StateDir::open(&config.state_dir)?;
    let host_key = state.host_key()?;
    let key = fingerprint(host_key.public_key().key_data());
    let listener = bind(config.listen.0, "listen")?;
    let lock = state.lock()?;
    state.remove_staged_files();

    let parts = Parts::new(live, &state, tasks)?;
    tasks.spawn(parts.sandboxes.clone().run());
    parts.checkpoints.sweep_all();

    tasks.spawn_until_stopping(parts.audit.clone().keep_pruning());
    tasks.spawn(parts.inbox.clone().keep_saving(tasks.stopping().clone()));
    tasks.spawn(parts.ledger.clone().keep_writing(tasks.stopping().clone()));
    tasks.spawn_until_stopping(parts.notifier.clone().run());

    parts.departures.disown_tokens();
    tasks.spawn_until_stopping(parts.departures.clone().resume());
    tasks.spawn_until_stopping(parts.departures.team.clone().follow_config());
    match reload_socket::bind(state.path()) {
        Ok(socket) => tasks.spawn_until_stopping(reload_socket::serve(socket, reloader.clone())),
        Err(error) => tracing::warn!(%error, "`arq-gateway reload` is off; use SIGHUP"),
    }

    tasks.spawn_until_stopping(parts.egress.clone().follow_config());
    if let Some(Address(address)) = config.preview_listen {
        match ssh::bind(address) {
            Ok(previews) => {
                tasks.spawn_until_stopping(parts.egress.clone().serve_previews(previews))
            }
            // Sessions matter more than previews.
            Err(error) => {
                tracing::error!(%address, %error, "previews are off; free that port or change `preview_listen`");
            }
        }
    }

    let control = Control::new(control::ControlServices {
        sessions: parts.sessions.clone(),
        audit: parts.audit.clone(),
        sandboxes: parts.sandboxes.clone(),
        egress: parts.egress.clone(),
        secrets: parts.secrets.clone(),
        inbox: parts.inbox.clone(),
        ledger: parts.ledger.clone(),
        notifier: parts.notifier.clone(),
        checkpoints: parts.checkpoints.clone(),
        team: parts.departures.team.clone(),
        departures: parts.departures.clone(),
        reloader: reloader.clone(),
        host_key: host_key.public_key().clone(),
    });

    let keys = Arc::new(KeyStore::new(live.clone()));
    let services = ssh::ServerServices {
        keys: keys.clone(),
        sessions: parts.sessions.clone(),
        control,
        audit: parts.audit.clone(),
    };
    let server = ssh::Server::new(live.clone(), &state, host_key, services, tasks.clone());
    tasks.spawn_until_stopping(async move { keys.poll().await });

    if let Some(Address(address)) = config.metrics_listen {
        let listener = bind(address, "metrics_listen")?;
        tracing::info!(address = %listener.local_addr()?, "serving metrics");
        let metrics = Metrics::new(Sources {
            config: live.clone(),
            server: server.clone(),
            sandboxes: parts.sandboxes,
            audit: parts.audit.clone(),
            engine: parts.engine.clone(),
            inbox: parts.inbox,
            ledger: parts.ledger,
            checkpoints: parts.checkpoints,
        });
        tasks.spawn_until_stopping(metrics.serve(listener));
    }
    let version = env!("CARGO_PKG_VERSION");
    tracing::info!(address = %listener.local_addr()?, host_key = key, version, "listening");
    tasks.spawn(ssh::accept_loop(server, listener));
    tasks.spawn_until_stopping(log_engine(parts.engine));
    Ok((lock, parts.audit))
}

/// `key` is the setting that names the address.
fn bind(address: SocketAddr, key: &str) -> anyhow::Result<TcpListener> {
    ssh::bind(address)
        .with_context(|| format!("cannot listen on {address}; free that port or change `{key}`"))
}

async fn log_engine(engine: Arc<dyn Engine>) {
    match engine.describe().await {
        Ok(info) => {
            tracing::info!(engine = info.name, "engine found");
            if let Some(warning) = info.warning {
                tracing::warn!("{warning}");
            }
        }
        Err(error) => tracing::warn!("{}", Error::from(error)),
    }
}

/// The usual soft limit of 1024 would cap connections long before `max_connections` does.
fn raise_descriptor_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    if let Err(error) = setrlimit(Resource::Nofile, limit) {
        tracing::debug!(%error, "cannot raise the limit on open files");
    }
}

/// A core dump would be a copy of the host key and of every secret in use, outside `state_dir`.
fn forbid_core_dumps() {
    let mut limit = getrlimit(Resource::Core);
    limit.current = Some(0);
    if let Err(error) = setrlimit(Resource::Core, limit) {
        tracing::warn!(%error, "cannot turn core dumps off");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn core_dumps_are_turned_off_where_they_were_allowed() {
        let mut limit = getrlimit(Resource::Core);
        limit.current = limit.maximum;
        setrlimit(Resource::Core, limit).unwrap();
        forbid_core_dumps();
        assert_eq!(getrlimit(Resource::Core).current, Some(0));
    }
}
