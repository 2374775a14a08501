//! Turns an exec into a link, and keeps watch over it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use arq_wire::{Greeting, VERSION};
use futures_util::TryStreamExt;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, BufWriter};
use tokio::time::timeout;
use tokio_util::io::StreamReader;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::Link;
use super::host::{GuestHost, LinkTimeouts, Liveness};
use crate::engine::Exec;
use crate::model::error::{Error, failure};
use crate::runtime::Tasks;

const MAX_STARTUP_ERROR: u64 = 512;
const STARTUP_ERROR_TIMEOUT: Duration = Duration::from_secs(3);

pub enum Opened {
    Link(Arc<Link>),
    /// What the exec printed in the place of a greeting.
    StartupError(String),
}

/// Both of an exec's output streams as one. A guest that has greeted writes only to stdout.
pub(super) fn output_of(output: crate::engine::Frames) -> impl AsyncRead + Unpin + Send {
    StreamReader::new(output.map_ok(|(_, data)| data).map_err(io::Error::other))
}

pub(super) async fn startup_error(
    start: &[u8],
    output: impl AsyncRead + Unpin,
    wait: Duration,
) -> String {
    let mut text = start.to_vec();
    let _ = timeout(wait, output.take(MAX_STARTUP_ERROR).read_to_end(&mut text)).await;
    String::from_utf8_lossy(&text).trim().to_owned()
}

impl Link {
    /// Greets the guest behind `exec`. The link then runs until it is ended or breaks.
    pub async fn open(
        host: GuestHost,
        liveness: Arc<dyn Liveness>,
        exec: Exec,
        timeouts: LinkTimeouts,
        tasks: &Tasks,
    ) -> Result<Opened, Error> {
        // Without the buffer, each frame's header would cross the engine on its own.
        let input = BufWriter::with_capacity(arq_wire::MAX_FRAME as usize + 1024, exec.input);
        let mut io = tokio::io::join(output_of(exec.output), input);
        let broken = |error: io::Error| {
            failure!("the link to the guest in {host} broke ({error}); try again")
        };
        let mut start = Vec::new();
        let mut greeting = (&mut io).take(size_of::<Greeting>() as u64);
        timeout(timeouts.greeting, greeting.read_to_end(&mut start))
            .await
            .map_err(|_| {
                failure!("the guest in {host} did not answer; try again, or restart the container")
            })?
            .map_err(broken)?;
        match Greeting::try_from(&start[..])
            .ok()
            .as_ref()
            .and_then(arq_wire::version_in)
        {
            None => {
                return Ok(Opened::StartupError(
                    startup_error(&start, io, STARTUP_ERROR_TIMEOUT).await,
                ));
            }
            Some(1..=VERSION) => {}
            Some(version) => {
                return Err(failure!(
                    "the guest in {host} speaks link version {version}; upgrade the gateway, or restart the container"
                ));
            }
        }
        io.write_all(&arq_wire::greeting()).await.map_err(broken)?;
        let (opener, mut connection) = arq_wire::connect(io).await.map_err(broken)?;
        let pings = connection
            .ping_pong()
            .ok_or_else(|| broken(io::ErrorKind::Other.into()))?;
        let span = tracing::error_span!(parent: None, "link", container = %host);
        let (used, closed, fault) = (
            Default::default(),
            CancellationToken::new(),
            Default::default(),
        );
        let link = Arc::new(Self {
            opener,
            host,
            liveness,
            timeout: timeouts.silence,
            used,
            background_streams: Arc::default(),
            closed,
            fault,
            ending: Default::default(),
        });
        let driven = link.clone();
        let driving = async move {
            // Declared here, so that it is dropped, and streams break, only once the fault is known.
            let mut connection = connection;
            tokio::select! {
                ended = &mut connection => match ended {
                    Err(error) if !error.is_io() => driven.close("sent rubbish"),
                    _ => tracing::debug!("link ended"),
                },
                () = driven.watch(pings) => driven.close("stopped answering"),
                () = driven.closed.cancelled() => {}
            }
            driven.closed.cancel();
        };
        tasks.spawn_background(driving.instrument(span));
        Ok(Opened::Link(link))
    }

    /// Returns if the guest is silent for too long. A link with only standing streams is left in peace.
    async fn watch(&self, mut pings: h2::PingPong) {
        loop {
            self.used.notified().await;
            loop {
                match timeout(self.timeout, pings.ping(h2::Ping::opaque())).await {
                    Ok(Ok(_)) => tokio::time::sleep(self.timeout / 3).await,
                    Ok(Err(_)) => std::future::pending().await,
                    Err(_) => return,
                }
                if self.opener.open_streams() < Arc::strong_count(&self.background_streams) {
                    break;
                }
            }
        }
    }
}
