//! One link to a gateway: routes each stream by its request.

use std::io;
use std::rc::Rc;

use arq_wire::{Greeting, Refusal, Reply, Request, Stream};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::net::unix::pipe::Sender;

use crate::listen::{self, Waiting};
use crate::outcome::StreamOutcome;
use crate::session::{self, Processes};
use crate::state::Guest;
use crate::{dial, disk, files, handover, hold, pipe, setup, transcripts, usage};

/// What the streams of one link share.
struct Link {
    guest: Rc<Guest>,
    processes: Processes,
    waiting: Waiting,
}

/// Serves the link that `exec` hands over.
pub async fn serve_exec(guest: Rc<Guest>, mut exec: UnixStream) -> io::Result<()> {
    let [input, output] = handover::take(&mut exec).await?;
    pipe::widen(&input);
    pipe::widen(&output);
    rustix::io::ioctl_fionbio(&output, true)?;
    let io = tokio::io::join(
        pipe::reader(input)?,
        Sender::from_owned_fd_unchecked(output)?,
    );
    tokio::select! {
        ended = serve(guest, io) => ended,
        _ = exec.read_u8() => Ok(()),
    }
}

/// When this ends, every stream of the link is reset, as if its client had disconnected.
pub async fn serve(
    guest: Rc<Guest>,
    mut io: impl AsyncRead + AsyncWrite + Unpin,
) -> io::Result<()> {
    let link = Rc::new(Link {
        guest,
        processes: Processes::default(),
        waiting: Waiting::default(),
    });
    io.write_all(&arq_wire::greeting()).await?;
    io.flush().await?;
    let mut greeting = Greeting::default();
    io.read_exact(&mut greeting).await?;
    // A gateway speaks the version of the guest that it meets, or hangs up.
    arq_wire::version_in(&greeting).ok_or(io::ErrorKind::InvalidData)?;
    let mut streams = arq_wire::accept(io).await?;
    while let Some(stream) = streams.next().await {
        tokio::task::spawn_local(answer(link.clone(), stream));
    }
    Ok(())
}

async fn answer(link: Rc<Link>, mut stream: Stream) {
    let terminal = &link.guest.terminal;
    let children = &link.guest.children;
    let done = |()| StreamOutcome::With(Reply::Done);
    let entered = |text: &str| {
        let (guest, end) = (link.guest.clone(), transcripts::end_of(text));
        tokio::task::spawn_local(async move {
            guest
                .terminal
                .notice_unreported_turn(&end, &guest.children)
                .await;
        });
        done(())
    };
    let served = match stream.receiver.message().await {
        Ok(Request::Start(process)) => {
            let process = link.guest.complete(process).await;
            session::run(children, &link.processes, process, &mut stream).await
        }
        Ok(Request::Setup { process, alone }) => {
            let process = link.guest.complete(process).await;
            Box::pin(setup::run(children, process, alone, &mut stream)).await
        }
        Ok(Request::Resize { process, size }) => link.processes.resize(process, size).map(done),
        Ok(Request::Signal { process, name }) => {
            link.processes.signal(children, process, &name).map(done)
        }
        Ok(Request::Connect(address)) => match dial::connect(children, &address).await {
            Ok(socket) => Ok(socket.relay(&mut stream).await),
            Err(error) => Err(error.into()),
        },
        Ok(Request::Listen(listener)) => {
            listen::run(&link.guest, &link.waiting, &listener, &mut stream).await
        }
        Ok(Request::Accept { id }) => match link.waiting.take(id) {
            Some(socket) => Ok(socket.relay(&mut stream).await),
            None => Err(Refusal::Failed("no such connection is waiting".into())),
        },
        Ok(Request::Terminal { start, view }) => {
            let start = match start {
                Some(process) => Some(link.guest.complete(process).await),
                None => None,
            };
            terminal.open(children, start, view, &mut stream).await
        }
        Ok(Request::ResizeView { viewer, size }) => {
            terminal.resize_view(viewer, size);
            Ok(StreamOutcome::With(Reply::Done))
        }
        Ok(Request::Follow) => Ok(terminal.follow(&mut stream).await),
        Ok(Request::Peek) => terminal.peek(&mut stream.sender).await,
        Ok(Request::Type { text }) => terminal.type_line(&text).await.map(|()| entered(&text)),
        Ok(Request::Prompt { text }) => terminal.prompt(&text).await.map(|()| entered(&text)),
        Ok(Request::Keys { keys }) => terminal.press_keys(&keys).await.map(done),
        Ok(Request::WatchAgent) => Ok(terminal.watch_agent(&mut stream).await.into()),
        Ok(Request::Answer { is_seen }) => {
            Box::pin(terminal.send_answer(is_seen, children, &mut stream.sender)).await
        }
        Ok(Request::LastPrompt) => {
            let prompt = Box::pin(terminal.last_prompt(children)).await;
            Ok(StreamOutcome::With(Reply::Prompt(prompt)))
        }
        Ok(Request::Files) => Box::pin(files::relay(children, &mut stream)).await,
        Ok(Request::Hold) => Box::pin(hold::run(terminal, &link.processes, &mut stream)).await,
        Ok(Request::Disk { skipping }) => Box::pin(disk::report(children, skipping))
            .await
            .map(StreamOutcome::With),
        Ok(Request::Load) => Ok(StreamOutcome::With(Reply::Load {
            cpu_ms: usage::cpu_ms(),
            memory: usage::memory(),
        })),
        Ok(Request::TerminalStatus) => Ok(terminal.send_status(&mut stream.sender).await.into()),
        Ok(Request::WatchTerminal) => Ok(terminal.watch_status(&mut stream).await.into()),
        Ok(Request::Status) => Ok(StreamOutcome::With(Reply::Status {
            cpu_ms: usage::cpu_ms(),
        })),
        Err(_) => Err(Refusal::Unsupported),
    };
    let reply = match served {
        Ok(StreamOutcome::Reset) => return stream.sender.abort(),
        Ok(StreamOutcome::Clean) => return stream.sender.finish(),
        Ok(StreamOutcome::With(reply)) => reply,
        Err(refusal) => Reply::Refused(refusal),
    };
    if stream.sender.message(&reply).await.is_ok() {
        stream.sender.finish();
    }
}
