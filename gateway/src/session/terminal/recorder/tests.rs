//! The recorder against a guest that does as each test says, on a paused clock.

use std::sync::Arc;
use std::time::Duration;

use arq_wire::frame::{HEADER, Kind};
use arq_wire::{Event, Exit, Refusal, Reply, Request, Stream, WindowSize};
use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tokio_util::io::ReaderStream;

use super::follower::TerminalFollower;
use crate::audit::testing::{Rig, sandbox_of};
use crate::engine::{self, Carrier, EngineError, Exec, Route, SandboxMeta};
use crate::guest::{GuestHost, Link, LinkTimeouts, Liveness, Opened};
use crate::model::error::Error;
use crate::runtime::Tasks;

const REFUSE: &str = "on_failure = 'refuse'";

struct Running;

#[async_trait]
impl Liveness for Running {
    async fn check_running(&self) -> Result<(), Error> {
        Ok(())
    }
}

/// The far end of a link that a [`TerminalFollower`] has been started on.
struct Guest {
    link: Arc<Link>,
    streams: mpsc::UnboundedReceiver<Stream>,
    serving: JoinHandle<()>,
    started: JoinHandle<Result<(), Error>>,
}

impl Guest {
    async fn followed_into(rig: &Rig) -> Self {
        let (near, mut far) = tokio::io::duplex(64 << 10);
        let (accepted, streams) = mpsc::unbounded_channel();
        let serving = tokio::spawn(async move {
            far.write_all(&arq_wire::greeting()).await.unwrap();
            far.read_exact(&mut arq_wire::Greeting::default())
                .await
                .unwrap();
            let mut acceptor = arq_wire::accept(far).await.unwrap();
            while let Some(stream) = acceptor.next().await {
                let _ = accepted.send(stream);
            }
        });
        let link = link_over(near).await;
        let follower = TerminalFollower {
            sandbox: sandbox_of("alice"),
            link: link.clone(),
            config: rig.config.clone(),
            audit: rig.audit.clone(),
            on_output: Box::new(|| ()),
        };
        let started = tokio::spawn(async { follower.start(&Tasks::default()).await });
        Self {
            link,
            streams,
            serving,
            started,
        }
    }

    async fn answer(&mut self, reply: Reply) -> Stream {
        let mut stream = self.streams.recv().await.unwrap();
        let request = stream.receiver.message().await.unwrap();
        assert!(matches!(request, Request::Follow));
        stream.sender.message(&reply).await.unwrap();
        stream
    }

    async fn refuse(&mut self) {
        let mut stream = self.answer(Reply::Refused(Refusal::Unsupported)).await;
        stream.sender.finish();
    }

    /// Lets itself be followed, and shows a program that prints `text`.
    async fn show(&mut self, program: Event, text: &str) -> Stream {
        let mut stream = self.answer(Reply::Done).await;
        tell(&mut stream, program).await;
        print(&mut stream, text).await;
        stream
    }
}

async fn link_over(socket: tokio::io::DuplexStream) -> Arc<Link> {
    let (output, input) = tokio::io::split(socket);
    let output = ReaderStream::new(output)
        .map_ok(|data| (engine::Stream::Stdout, data))
        .map_err(|error| EngineError::Refused(error.to_string()));
    let exec = Exec {
        id: String::new(),
        input: Box::pin(input),
        output: output.boxed(),
    };
    let sandbox = sandbox_of("alice");
    let host = GuestHost::Sandbox(SandboxMeta {
        id: sandbox.id,
        owner: Some(sandbox.owner),
        name: sandbox.name,
        ephemeral: false,
        cpus: None,
        memory: None,
        recipe: Default::default(),
    });
    let timeouts = LinkTimeouts {
        greeting: Duration::from_secs(30),
        silence: Duration::from_secs(30),
    };
    let (carrier, route) = (Carrier::Exec(exec), Route::EXEC_BY_CHOICE);
    match Link::open(
        host,
        Arc::new(Running),
        carrier,
        route,
        timeouts,
        &Tasks::default(),
    )
    .await
    {
        Ok(Opened::Link(link)) => link,
        _ => panic!("no link"),
    }
}

fn new_program() -> Event {
    Event::Began {
        size: WindowSize::default(),
        resumed: false,
    }
}

fn same_program() -> Event {
    Event::Began {
        size: WindowSize::default(),
        resumed: true,
    }
}

/// A paused clock moves only when every task and every write has come to rest.
async fn settle() {
    sleep(Duration::from_secs(1)).await;
}

async fn tell(stream: &mut Stream, event: Event) {
    stream.sender.message(&event).await.unwrap();
    settle().await;
}

async fn print(stream: &mut Stream, text: &str) {
    let frame = [&[0; HEADER], text.as_bytes()].concat();
    stream.sender.frame(Kind::Stdout, frame).await.unwrap();
    settle().await;
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_recorded_once_and_the_guest_is_asked_until_it_agrees() {
    let rig = Rig::with("");
    let mut guest = Guest::followed_into(&rig).await;
    for _ in 0..5 {
        guest.refuse().await;
    }
    let _stream = guest.show(same_program(), "at last").await;
    assert!(guest.started.await.unwrap().is_ok());
    assert_eq!(rig.event_names("alice").await, ["terminal_unrecorded"]);
    assert!(rig.casts("alice").await[0].contains("at last"));
}

#[tokio::test(start_paused = true)]
async fn a_reset_is_recorded_and_the_same_recording_goes_on_after_a_gap() {
    let rig = Rig::with("");
    let mut guest = Guest::followed_into(&rig).await;
    guest.show(new_program(), "before").await.sender.abort();
    let mut stream = guest.show(same_program(), "after").await;
    tell(&mut stream, Event::Exited(Exit::Status(0))).await;

    let expected = ["terminal_started", "terminal_unrecorded", "terminal_exited"];
    assert_eq!(rig.event_names("alice").await, expected);
    let [cast] = rig.casts("alice").await.try_into().unwrap();
    let places = ["before", "gap: the guest", "after"].map(|part| cast.find(part).unwrap());
    assert!(places.is_sorted(), "{cast}");
}

#[tokio::test(start_paused = true)]
async fn with_refuse_a_guest_that_refuses_gets_no_sessions() {
    let rig = Rig::with(REFUSE);
    let mut guest = Guest::followed_into(&rig).await;
    guest.refuse().await;
    let error = guest.started.await.unwrap().unwrap_err().to_string();
    assert!(error.contains("must be recorded"), "{error}");
    assert_eq!(rig.event_names("alice").await, ["terminal_unrecorded"]);
}

#[tokio::test(start_paused = true)]
async fn with_refuse_a_guest_that_ends_the_stream_loses_its_link() {
    let rig = Rig::with(REFUSE);
    let mut guest = Guest::followed_into(&rig).await;
    let mut stream = guest.show(new_program(), "before").await;
    assert!(guest.link.is_open());
    stream.sender.finish();
    settle().await;
    assert!(!guest.link.is_open());
    assert_eq!(
        rig.event_names("alice").await,
        ["terminal_started", "terminal_unrecorded"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_sandbox_that_stops_is_not_blamed() {
    let rig = Rig::with("");
    let mut guest = Guest::followed_into(&rig).await;
    let _stream = guest.show(new_program(), "before").await;
    guest.serving.abort();
    settle().await;
    assert!(!guest.link.is_open());
    assert_eq!(rig.event_names("alice").await, ["terminal_started"]);
}

#[tokio::test(start_paused = true)]
async fn running_out_of_memory_is_recorded_once_for_a_program() {
    let rig = Rig::with("");
    let mut guest = Guest::followed_into(&rig).await;
    let mut stream = guest.show(new_program(), "hungry").await;
    for _ in 0..3 {
        tell(&mut stream, Event::OutOfMemory).await;
    }
    assert_eq!(
        rig.event_names("alice").await,
        ["terminal_started", "out_of_memory"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_recording_that_could_not_begin_is_noted_and_begins_once_it_can() {
    let rig = Rig::with("");
    std::fs::write(rig.path("recordings"), "in the way").unwrap();
    let mut guest = Guest::followed_into(&rig).await;
    let mut stream = guest.show(new_program(), "missed").await;
    assert_eq!(
        rig.event_names("alice").await,
        ["terminal_started", "terminal_unrecorded"]
    );

    std::fs::remove_file(rig.path("recordings")).unwrap();
    sleep(Duration::from_secs(10)).await;
    print(&mut stream, "seen").await;
    let [cast] = rig.casts("alice").await.try_into().unwrap();
    assert!(
        cast.contains("gap: the recording") && cast.contains("seen"),
        "{cast}"
    );
}
