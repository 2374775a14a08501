//! One link to a guest: opens it, makes requests on it, and notices when the guest falls silent.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arq_wire::agent::MAX_STALL;
use arq_wire::{Connection, Opener, Refusal, Reply, Request, Stream, TerminalUpdate};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, BufWriter};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::greeting::{self, FirstWords};
use super::host::{GuestHost, LinkTimeouts, Liveness};
use crate::engine::{Carrier, Route, Socket};
use crate::model::error::Error;
use crate::runtime::{SingleFlight, Tasks};

/// As many stalled streams as the link's window has room for.
const MAX_STREAMS: usize = 4000;
/// How long a request waits for its reply before the engine is asked whether the container runs.
const LIVENESS_DELAY: Duration = Duration::from_secs(1);

pub struct Link {
    opener: Opener,
    host: GuestHost,
    route: Route,
    liveness: Arc<dyn Liveness>,
    liveness_check: SingleFlight<(), Result<(), Error>>,
    /// How long the guest may leave a ping unanswered.
    silence_timeout: Duration,
    /// Notified at each request, which starts the pings.
    used: Notify,
    /// Counts the background streams: each [`BackgroundStreamGuard`] holds a clone.
    background_streams: Arc<()>,
    closed: CancellationToken,
    /// What the guest did to have its link closed.
    fault: OnceLock<String>,
    /// Why the gateway ended the link, if it did.
    ending: OnceLock<Error>,
    pub(super) terminal_watch: TerminalWatch,
    /// Every process gets these, unless it has its own of that name.
    variables: OnceLock<BTreeMap<String, String>>,
}

/// The guest's own word of each change of its main terminal, once someone has wanted it.
#[derive(Default)]
pub(super) struct TerminalWatch {
    pub wanted: Notify,
    /// `None` whenever a change could go untold.
    pub latest: Mutex<Option<TerminalUpdate>>,
}

pub enum Opened {
    Link(Arc<Link>),
    /// What the exec printed in the place of a greeting.
    StartupError(String),
}

/// Marks a stream that no client waits on, such as a listener's. The guest is not pinged for it.
pub struct BackgroundStreamGuard {
    _count: Arc<()>,
}

/// Why a request did not succeed.
pub enum CallError {
    Refused(Refusal),
    Failed(Error),
}

impl From<CallError> for Error {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Failed(error) => error,
            CallError::Refused(Refusal::Failed(why)) => Self::unavailable(format!("{why:.200}")),
            CallError::Refused(_) => {
                Self::conflict("the guest is too old for this").with_hint("restart its container")
            }
        }
    }
}

impl Link {
    /// Greets the guest behind `carrier`. The link then runs until it is ended or breaks.
    pub async fn open(
        host: GuestHost,
        liveness: Arc<dyn Liveness>,
        carrier: Carrier,
        route: Route,
        timeouts: LinkTimeouts,
        tasks: &Tasks,
    ) -> Result<Opened, Error> {
        let mut io: Box<dyn Socket> = match carrier {
            Carrier::Socket(socket) => socket,
            Carrier::Exec(exec) => {
                // Without the buffer, each frame's header would cross the engine on its own.
                let capacity = arq_wire::MAX_FRAME as usize + 1024;
                let input = BufWriter::with_capacity(capacity, exec.input);
                Box::new(tokio::io::join(greeting::output_of(exec.output), input))
            }
        };
        if let FirstWords::Text(text) =
            greeting::exchange(&mut io, &host, timeouts.greeting).await?
        {
            return Ok(Opened::StartupError(text));
        }
        let broken = |error| greeting::broken(&host, error);
        let (opener, mut connection) = arq_wire::connect(io).await.map_err(broken)?;
        let pings = connection
            .ping_pong()
            .ok_or_else(|| Error::internal("a new link cannot send pings"))?;
        let span = tracing::error_span!(parent: None, "link", container = %host);
        let link = Arc::new(Self {
            opener,
            host,
            route,
            liveness,
            liveness_check: SingleFlight::default(),
            silence_timeout: timeouts.silence,
            used: Notify::new(),
            background_streams: Arc::default(),
            closed: CancellationToken::new(),
            fault: OnceLock::new(),
            ending: OnceLock::new(),
            variables: OnceLock::new(),
            terminal_watch: TerminalWatch::default(),
        });
        tasks.spawn_background(link.clone().drive(connection, pings).instrument(span));
        Ok(Opened::Link(link))
    }

    /// Moves the link's bytes. `connection` is dropped last, so streams break only once the fault
    /// is known.
    async fn drive(
        self: Arc<Self>,
        mut connection: Connection<impl AsyncRead + AsyncWrite + Unpin>,
        pings: h2::PingPong,
    ) {
        tokio::select! {
            ended = &mut connection => match ended {
                Err(error) if !error.is_io() => self.close("sent rubbish"),
                _ => tracing::debug!("link ended"),
            },
            () = self.wait_for_silence(pings) => self.close("stopped answering"),
            () = self.closed.cancelled() => {}
            never = self.follow_terminal() => match never {},
        }
        self.closed.cancel();
    }

    /// Pings the guest while any client waits on it, and returns if a ping goes unanswered.
    async fn wait_for_silence(&self, mut pings: h2::PingPong) {
        loop {
            self.used.notified().await;
            loop {
                match timeout(self.silence_timeout, pings.ping(h2::Ping::opaque())).await {
                    Ok(Ok(_)) => sleep(self.silence_timeout / 3).await,
                    // The connection has ended, and says why itself.
                    Ok(Err(_)) => std::future::pending().await,
                    Err(_) => return,
                }
                let background_streams = Arc::strong_count(&self.background_streams) - 1;
                if self.opener.open_streams() <= background_streams {
                    break;
                }
            }
        }
    }

    pub fn host(&self) -> &GuestHost {
        &self.host
    }

    pub fn route(&self) -> &Route {
        &self.route
    }

    /// Counts one of the link's streams as a background stream, for as long as the guard lives.
    pub fn background_streams(&self) -> BackgroundStreamGuard {
        BackgroundStreamGuard {
            _count: self.background_streams.clone(),
        }
    }

    /// Gives every later process the variables that are its sandbox's own.
    pub fn set_variables(&self, variables: BTreeMap<String, String>) {
        let _ = self.variables.set(variables);
    }

    fn with_variables<'a>(&self, request: &'a Request) -> Cow<'a, Request> {
        let Some(variables) = self.variables.get() else {
            return Cow::Borrowed(request);
        };
        let mut request = request.clone();
        if let Request::Start(process)
        | Request::Setup { process, .. }
        | Request::Terminal {
            start: Some(process),
            ..
        } = &mut request
        {
            for (name, value) in variables {
                process
                    .env
                    .entry(name.clone())
                    .or_insert_with(|| value.clone());
            }
        }
        Cow::Owned(request)
    }

    pub fn is_open(&self) -> bool {
        !self.closed.is_cancelled()
    }

    pub async fn closed(&self) {
        self.closed.cancelled().await;
    }

    /// Ends every channel with `why`.
    pub fn end(&self, why: Error) {
        let _ = self.ending.set(why);
        self.closed.cancel();
    }

    /// Opens a stream with `request`. `expected` picks the one kind of reply that fits it.
    pub async fn call<T>(
        &self,
        request: &Request,
        expected: impl FnOnce(Reply) -> Option<T>,
    ) -> Result<(T, Stream), CallError> {
        if self.opener.open_streams() >= MAX_STREAMS {
            let error = Error::limit(format!("{} has {MAX_STREAMS} open channels", self.host));
            return Err(CallError::Failed(error.with_hint("close some")));
        }
        self.used.notify_one();
        let asking = async {
            let mut stream = self.opener.open().await?;
            stream
                .sender
                .message(&*self.with_variables(request))
                .await?;
            Ok((stream.receiver.message().await?, stream))
        };
        let answered = tokio::select! {
            answered = asking => answered,
            // A walk of the files takes as long as there are files, so its caller sets the deadline.
            error = self.give_up_waiting(request), if !matches!(request, Request::Disk { skipping: Some(_) }) => return Err(CallError::Failed(error)),
        };
        let error = match answered {
            Ok((Reply::Refused(refusal), _)) => return Err(CallError::Refused(refusal)),
            Ok((reply, stream)) => match expected(reply) {
                Some(answer) => return Ok((answer, stream)),
                None => unexpected_message(),
            },
            Err(error) => error,
        };
        Err(CallError::Failed(self.map_error(&error).await))
    }

    /// Returns once a reply is not worth waiting for any longer.
    async fn give_up_waiting(&self, request: &Request) -> Error {
        sleep(LIVENESS_DELAY).await;
        if let Err(error) = self.check_running().await {
            return error;
        }
        // Pings find a silent guest sooner. This is for one that answers nothing but pings.
        sleep(2 * self.silence_timeout).await;
        if let Request::Type { .. } | Request::Prompt { .. } | Request::Keys { .. } = request {
            sleep(MAX_STALL).await;
        }
        Error::unavailable(format!("the guest in {} did not answer", self.host))
            .with_hint("try again")
    }

    /// Asks the engine about the guest's host, once for all the streams that want to know.
    async fn check_running(&self) -> Result<(), Error> {
        let liveness = self.liveness.clone();
        let checking = async move { liveness.check_running().await };
        self.liveness_check.run((), checking).await
    }

    /// Makes a request whose reply is [`Reply::Done`].
    pub async fn request(&self, request: &Request) -> Result<Stream, CallError> {
        let is_done = |reply| (reply == Reply::Done).then_some(());
        let ((), stream) = self.call(request, is_done).await?;
        Ok(stream)
    }

    fn close(&self, fault: impl Into<String>) {
        if self.fault.set(fault.into()).is_ok() {
            tracing::warn!(container = %self.host, fault = self.fault.get(), "link closed");
        }
        self.closed.cancel();
    }

    /// Closes the whole link if `error` means that the guest broke the protocol on one stream.
    pub fn close_on_protocol_error(&self, error: &io::Error) {
        if error.kind() == io::ErrorKind::InvalidData {
            self.close(format!("sent {error}"));
        }
    }

    /// The user's words for an error on one of this link's streams.
    pub async fn map_error(&self, error: &io::Error) -> Error {
        self.close_on_protocol_error(error);
        if let Some(why) = self.ending.get() {
            return why.clone();
        }
        if let Err(error) = self.check_running().await {
            return error;
        }
        let fault = self.fault.get().map_or(
            "was cut off, by a kill or a stop of it, its container or the engine",
            String::as_str,
        );
        Error::unavailable(format!("the guest in {} {fault}", self.host))
            .with_hint("output may be incomplete, so connect again")
    }
}

/// The error for a message that is well formed, and not what was asked for.
pub fn unexpected_message() -> io::Error {
    io::Error::new(
        io::ErrorKind::InvalidData,
        "a message that nobody asked for",
    )
}
