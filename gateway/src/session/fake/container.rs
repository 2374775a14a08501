//! An existing container, whose guest holds open every session and connection that it is asked for.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use arq_wire::{Address, Event, Listener, Reply, Request, Stream};
use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio_util::io::ReaderStream;

use crate::engine::{self, Container, ContainerHost, EngineError, Exec, ExecSpec};
use crate::model::names::ResourceName;

#[derive(Default)]
pub struct FakeContainer {
    /// How long the engine takes to say that the container runs.
    pub delay: Mutex<Duration>,
    /// How often it has been asked that.
    pub queries: AtomicUsize,
    pub guest: Arc<Guest>,
}

#[derive(Default)]
pub struct Guest {
    /// How many callers each new listener announces.
    pub callers: AtomicU64,
    /// The streams that are open now.
    pub streams: AtomicUsize,
}

#[async_trait]
impl ContainerHost for FakeContainer {
    async fn running(&self, name: &ResourceName) -> Result<Container, EngineError> {
        self.queries.fetch_add(1, SeqCst);
        let delay = *self.delay.lock();
        tokio::time::sleep(delay).await;
        Ok(Container {
            runtime: None,
            command: Vec::new(),
            id: name.clone(),
            name: name.clone(),
            started: jiff::Timestamp::UNIX_EPOCH,
            variables: Default::default(),
        })
    }

    async fn exec(&self, _: &ResourceName, spec: ExecSpec) -> Result<Exec, EngineError> {
        if !spec.argv.iter().any(|word| word == "connect") {
            return Err(EngineError::Refused("only the guest runs here".into()));
        }
        let (near, far) = tokio::io::duplex(64 << 10);
        tokio::spawn(self.guest.clone().serve(far));
        let (output, input) = tokio::io::split(near);
        let output = ReaderStream::new(output)
            .map_ok(|data| (engine::Stream::Stdout, data))
            .map_err(|error| EngineError::Refused(error.to_string()));
        Ok(Exec {
            id: String::new(),
            input: Box::pin(input),
            output: output.boxed(),
        })
    }

    async fn resize(&self, _: &str, _: u16, _: u16) -> Result<(), EngineError> {
        Ok(())
    }
}

impl Guest {
    async fn serve(self: Arc<Self>, mut link: DuplexStream) -> io::Result<()> {
        link.write_all(&arq_wire::greeting()).await?;
        link.read_exact(&mut arq_wire::Greeting::default()).await?;
        let mut acceptor = arq_wire::accept(link).await?;
        while let Some(stream) = acceptor.next().await {
            let guest = self.clone();
            tokio::spawn(async move {
                guest.streams.fetch_add(1, SeqCst);
                let _ = guest.answer(stream).await;
                guest.streams.fetch_sub(1, SeqCst);
            });
        }
        Ok(())
    }

    async fn answer(&self, mut stream: Stream) -> io::Result<()> {
        let reply = match stream.receiver.message().await? {
            Request::Start(_) => Reply::Started { process: 1 },
            Request::Listen(Listener::Loopback { port }) => Reply::Listening(Address::Tcp {
                host: "localhost".into(),
                port,
            }),
            Request::Listen(_) => Reply::Listening(Address::Unix { path: "/s".into() }),
            _ => Reply::Done,
        };
        stream.sender.message(&reply).await?;
        if let Reply::Listening(_) = reply {
            for id in 0..self.callers.load(SeqCst) {
                stream
                    .sender
                    .message(&Event::Incoming { id, port: 0 })
                    .await?;
            }
        }
        while stream.receiver.chunk().await?.is_some() {}
        Ok(())
    }
}
