//! `/metrics` in Prometheus's text format, and `/healthz`. No label holds a user's or a sandbox's text.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use arq_wire::agent::AgentState;
use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::service::service_fn;
use hyper::{Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use prometheus::{IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, TextEncoder};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::audit::Audit;
use crate::checkpoint::Checkpoints;
use crate::config::LiveConfig;
use crate::engine::Engine;
use crate::inbox::Inbox;
use crate::runtime::{SingleFlight, Step};
use crate::sandbox::Sandboxes;
use crate::ssh::Server;
use crate::usage::Ledger;

const MAX_CONNECTIONS: usize = 64;
const ENGINE_TIMEOUT: Duration = Duration::from_secs(3);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(1);
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

/// The parts of the gateway that keep figures.
pub struct Sources {
    pub config: LiveConfig,
    pub server: Arc<Server>,
    pub sandboxes: Arc<Sandboxes>,
    pub audit: Arc<Audit>,
    pub engine: Arc<dyn Engine>,
    pub inbox: Arc<Inbox>,
    pub ledger: Arc<Ledger>,
    pub checkpoints: Arc<Checkpoints>,
}

pub struct Metrics {
    sources: Sources,
    /// Whoever reaches this port has not logged in, so all of them share one call to the engine.
    probe: SingleFlight<(), bool>,
}

impl Metrics {
    pub fn new(sources: Sources) -> Arc<Self> {
        Arc::new(Self {
            sources,
            probe: SingleFlight::default(),
        })
    }

    /// Never returns. Dropping it ends the open connections too.
    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                Some(_) = connections.join_next() => {}
                accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                    Ok((socket, _)) => {
                        connections.spawn(self.clone().serve_connection(socket));
                    }
                    Err(_) => sleep(PAUSE_AFTER_ERROR).await,
                },
            }
        }
    }

    async fn serve_connection(self: Arc<Self>, socket: TcpStream) {
        let service = service_fn(|request| self.answer(request.uri().path().to_owned()));
        let serving = hyper::server::conn::http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(REQUEST_TIMEOUT)
            .keep_alive(false)
            .half_close(true)
            .serve_connection(TokioIo::new(socket), service);
        let _ = timeout(CONNECTION_TIMEOUT, serving).await;
    }

    async fn answer(&self, path: String) -> Result<Response<Full<Bytes>>, Infallible> {
        let (status, body) = match &*path {
            "/metrics" => match self.report().await {
                Ok(report) => (StatusCode::OK, report),
                Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n")),
            },
            "/healthz" if self.engine_is_up().await => (StatusCode::OK, "ok\n".into()),
            "/healthz" => (
                StatusCode::SERVICE_UNAVAILABLE,
                "the container engine does not answer\n".into(),
            ),
            _ => (
                StatusCode::NOT_FOUND,
                "there are /metrics and /healthz\n".into(),
            ),
        };
        let mut response = Response::new(body.into());
        *response.status_mut() = status;
        response.headers_mut().insert(
            CONTENT_TYPE,
            HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"),
        );
        Ok(response)
    }

    async fn engine_is_up(&self) -> bool {
        let engine = self.sources.engine.clone();
        let probing =
            async move { matches!(timeout(ENGINE_TIMEOUT, engine.describe()).await, Ok(Ok(_))) };
        self.probe.run((), probing).await
    }

    /// Each part keeps its own figures, and they are gathered here when they are asked for.
    async fn report(&self) -> prometheus::Result<String> {
        let (connections, logins) = self.sources.server.load();
        let counts = self.sources.audit.counts();
        let engine_up = usize::from(self.engine_is_up().await);
        let tasks = self.sources.server.alive_tasks();

        let registry = Registry::new_custom(Some("arq".into()), None)?;
        for (name, help, value) in [
            (
                "engine_up",
                "Whether the container engine answers.",
                engine_up,
            ),
            ("connections", "Open SSH connections.", connections),
            (
                "logins_in_progress",
                "Connections that have not logged in yet.",
                logins,
            ),
            (
                "sandboxes_running",
                "Running sandboxes, spares included.",
                self.sources.sandboxes.running(),
            ),
            (
                "sandboxes_over_disk",
                "Sandboxes whose files take more than their `disk`, or have no room left.",
                self.sources
                    .inbox
                    .full_sandboxes(&self.sources.config.get()),
            ),
            (
                "checkpoints_bytes",
                "What the checkpoints of all sandboxes take.",
                self.sources.checkpoints.total_size() as usize,
            ),
            ("tasks", "The gateway's live tasks.", tasks),
        ] {
            let gauge = IntGauge::new(name, help)?;
            gauge.set(value.try_into().unwrap_or(i64::MAX));
            registry.register(Box::new(gauge))?;
        }

        let options = Opts::new(
            "events_total",
            "Events of the audit log, by their name there.",
        );
        let events = IntCounterVec::new(options, &["event"])?;
        for (event, count) in counts.events {
            events.with_label_values(&[event]).inc_by(count);
        }
        registry.register(Box::new(events))?;

        let help = "Events and recordings that could not be written or begun.";
        let failures = IntCounter::new("audit_failures_total", help)?;
        failures.inc_by(counts.failures);
        registry.register(Box::new(failures))?;

        self.add_agents(&registry)?;
        if engine_up == 1 {
            self.add_disks(&registry).await?;
        }
        for histogram in Step::histograms() {
            registry.register(Box::new(histogram))?;
        }
        TextEncoder::new().encode_to_string(&registry.gather())
    }

    fn add_agents(&self, registry: &Registry) -> prometheus::Result<()> {
        use AgentState::{Blocked, Done, Error, Idle, Working};
        let agents = IntGaugeVec::new(
            Opts::new("agents", "Running agents, by their state."),
            &["state"],
        )?;
        let states = self.sources.inbox.states();
        for state in [Idle, Working, Blocked, Done, Error] {
            let count = states.iter().filter(|it| **it == state).count();
            agents.with_label_values(&[state.name()]).set(count as i64);
        }
        registry.register(Box::new(agents))?;

        let tokens = IntCounterVec::new(
            Opts::new("tokens_total", "Tokens of metered requests."),
            &["kind"],
        )?;
        let used = self.sources.ledger.total();
        for (kind, count) in [
            ("input", used.input),
            ("output", used.output),
            ("cache_read", used.cache_read),
            ("cache_write", used.cache_write),
        ] {
            tokens.with_label_values(&[kind]).inc_by(count);
        }
        registry.register(Box::new(tokens))
    }

    async fn add_disks(&self, registry: &Registry) -> prometheus::Result<()> {
        let options = Opts::new(
            "disk_free_bytes",
            "What is free on the disks of state_dir and of the engine.",
        );
        let gauges = IntGaugeVec::new(options, &["disk"])?;
        let free = self.sources.sandboxes.free_space().await;
        for (disk, size) in [("state", free.state), ("engine", free.engine)] {
            if let Some(size) = size {
                gauges
                    .with_label_values(&[disk])
                    .set(size.0.try_into().unwrap_or(i64::MAX));
            }
        }
        registry.register(Box::new(gauges))
    }
}
