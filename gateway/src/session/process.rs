//! Runs a session's program through the guest, as one stream of its link.

use std::convert::Infallible;
use std::time::Duration;

use arq_wire::{Event, Frame, Receiver, Refusal, Reply, Request as Call};

use super::client::{ChannelIo, Exit, Output, Request, Requests, Stream};
use super::launch::ProcessSpec;
use super::relay;
use crate::guest::{CallError, GuestHost, Link, unexpected_message};
use crate::model::error::Error;

const MAX_SIGNAL_NAME: usize = 32;

pub async fn run(link: &Link, spec: ProcessSpec, client: ChannelIo) -> Result<Exit, Error> {
    let ChannelIo {
        mut input,
        output,
        mut requests,
        closed,
    } = client;
    let has_terminal = spec.terminal.is_some();
    let line_end = if has_terminal { "\r\n" } else { "\n" };
    let linger = if has_terminal {
        Duration::ZERO
    } else {
        relay::DRAIN_TIMEOUT
    };
    let (process, mut stream) = tokio::select! {
        biased;
        started = start(link, spec) => started?,
        () = relay::client_gone(&closed, linger) => return Ok(Exit::Abandoned),
    };
    let showing = async {
        match copy_output(&mut stream.receiver, &*output, line_end).await {
            Ok(exit) => Ok(exit),
            Err(error) => Err(link.map_error(&error).await),
        }
    };
    let feeding = relay::copy_input(&mut *input, &mut stream.sender, &closed, linger);
    tokio::select! {
        exit = showing => exit,
        left = feeding => left.map(|()| Exit::Abandoned),
        never = handle_requests(link, process, &mut requests) => match never {},
    }
}

/// Returns the guest's number for the process, and its stream.
pub(super) async fn start(
    link: &Link,
    spec: ProcessSpec,
) -> Result<(u64, arq_wire::Stream), Error> {
    let started = |reply| match reply {
        Reply::Started { process } => Some(process),
        _ => None,
    };
    link.call(&Call::Start(spec.process()), started)
        .await
        .map_err(|error| refusal(error, &spec, link.host()))
}

/// Why `spec` did not start, in the user's words.
pub(super) fn refusal(error: CallError, spec: &ProcessSpec, place: &GuestHost) -> Error {
    match error {
        CallError::Refused(Refusal::Workdir) => spec.bad_workdir(place),
        CallError::Refused(Refusal::NoProgram) => spec.no_program(place),
        // The guest gives only the system's words, which may mean anything, so no remedy is offered.
        CallError::Refused(Refusal::Failed(why)) => {
            Error::unavailable(format!("cannot start a process in {place} ({why:.200})"))
        }
        other => other.into(),
    }
}

/// Passes a program's output on, and returns how it ended.
pub(super) async fn copy_output(
    receiver: &mut Receiver,
    output: &dyn Output,
    line_end: &str,
) -> std::io::Result<Exit> {
    loop {
        match receiver.frame().await? {
            Some(Frame::Stdout(data)) => output.write(Stream::Stdout, data).await,
            Some(Frame::Stderr(data)) => output.write(Stream::Stderr, data).await,
            Some(Frame::Message(Event::Exited(arq_wire::Exit::Status(status)))) => {
                return Ok(Exit::Status(status.into()));
            }
            Some(Frame::Message(Event::Exited(arq_wire::Exit::Signal { name, core_dumped })))
                if name.len() <= MAX_SIGNAL_NAME
                    && name.bytes().all(|byte| byte.is_ascii_graphic()) =>
            {
                return Ok(Exit::Signal { name, core_dumped });
            }
            Some(Frame::Message(Event::OutOfMemory)) => {
                let words = "the container ran out of memory, and the kernel killed a process; \
                             use less, or raise its `memory`";
                output
                    .write(Stream::Stderr, format!("arq: {words}{line_end}").into())
                    .await;
            }
            Some(Frame::Message(_)) => return Err(unexpected_message()),
            None => return Err(std::io::ErrorKind::UnexpectedEof.into()),
        }
    }
}

/// Passes on resizes and signals. Each has a stream of its own, so it never waits behind input.
async fn handle_requests(link: &Link, process: u64, requests: &mut Requests) -> Infallible {
    loop {
        let call = match requests.next().await {
            Request::Resize(size) => Call::Resize { process, size },
            Request::Signal(name) => Call::Signal {
                process,
                name: name.into(),
            },
        };
        let _ = link.request(&call).await;
    }
}
