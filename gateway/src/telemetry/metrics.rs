//! `/metrics` in Prometheus's text format, and `/healthz`. No label holds a user's or a sandbox's text.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::service::service_fn;
use hyper::{Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::audit::Audit;
use crate::engine::Engine;
use crate::sandbox::Sandboxes;
use crate::ssh::Server;

const MAX_CONNECTIONS: usize = 64;
const ENGINE_TIMEOUT: Duration = Duration::from_secs(3);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(1);
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Metrics {
    pub server: Arc<Server>,
    pub sandboxes: Arc<Sandboxes>,
    pub audit: Arc<Audit>,
    pub engine: Arc<dyn Engine>,
}

impl Metrics {
    pub async fn serve(self, listener: TcpListener) {
        let (this, permits) = (Arc::new(self), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
        while let Ok(permit) = permits.clone().acquire_owned().await {
            let Ok((socket, _)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let this = this.clone();
            tokio::spawn(async move {
                let service = service_fn(|request| this.answer(request.uri().path().to_owned()));
                let serving = hyper::server::conn::http1::Builder::new()
                    .timer(TokioTimer::new())
                    .header_read_timeout(REQUEST_TIMEOUT)
                    .keep_alive(false)
                    .half_close(true)
                    .serve_connection(TokioIo::new(socket), service);
                drop((timeout(CONNECTION_TIMEOUT, serving).await, permit));
            });
        }
    }

    async fn answer(&self, path: String) -> Result<Response<Full<Bytes>>, Infallible> {
        let (status, body) = match &*path {
            "/metrics" => (StatusCode::OK, self.report().await),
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
        matches!(
            timeout(ENGINE_TIMEOUT, self.engine.describe()).await,
            Ok(Ok(_))
        )
    }

    async fn report(&self) -> String {
        let ((connections, logins), counts) = (self.server.load(), self.audit.counts());
        let heading =
            |name, kind, help| format!("# HELP arq_{name} {help}\n# TYPE arq_{name} {kind}\n");
        let gauges = [
            (
                "engine_up",
                "Whether the container engine answers.",
                usize::from(self.engine_is_up().await),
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
                self.sandboxes.running(),
            ),
            (
                "tasks",
                "The gateway's live tasks.",
                tokio::runtime::Handle::current()
                    .metrics()
                    .num_alive_tasks(),
            ),
        ];
        let mut text: String = gauges
            .map(|(name, help, value)| {
                heading(name, "gauge", help) + &format!("arq_{name} {value}\n")
            })
            .concat();
        text += &heading(
            "events_total",
            "counter",
            "Events of the audit log, by their name there.",
        );
        text.extend(
            counts
                .events
                .iter()
                .map(|(event, count)| format!("arq_events_total{{event=\"{event}\"}} {count}\n")),
        );
        text += &heading(
            "audit_failures_total",
            "counter",
            "Events and recordings that could not be written or begun.",
        );
        text + &format!("arq_audit_failures_total {}\n", counts.failures)
    }
}
