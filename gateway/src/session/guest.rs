//! The guest transport: a session is one stream of the container's link.

use std::convert::Infallible;

use arq_wire::{Event, Frame, Receiver, Refusal, Reply, Request as Call};

use super::client::{ChannelIo, Exit, Output, Request, Requests, Stream};
use super::launch::ProcessSpec;
use super::tunnel;
use crate::guest::GuestHost;
use crate::guest::{CallError, Link, unexpected_message};
use crate::model::error::{Error, failure};

const MAX_SIGNAL_NAME: usize = 32;

pub async fn run(link: &Link, launch: ProcessSpec, client: ChannelIo) -> Result<Exit, Error> {
    let ChannelIo {
        mut input,
        output,
        mut requests,
        closed,
    } = client;
    let (
        process,
        arq_wire::Stream {
            mut sender,
            mut receiver,
        },
    ) = start(link, &launch).await?;
    let lingers = launch.terminal.is_none();
    let showing = async {
        match copy_output(&mut receiver, &*output, if lingers { "\n" } else { "\r\n" }).await {
            Ok(exit) => Ok(exit),
            Err(error) => Err(link.map_error(&error).await),
        }
    };
    drop(launch);
    tokio::select! {
        exit = showing => exit,
        left = tunnel::copy_input(&mut *input, &mut sender, &closed, lingers) => left.map(|()| Exit::Abandoned),
        never = handle_requests(link, process, &mut requests) => match never {},
    }
}

async fn start(link: &Link, launch: &ProcessSpec) -> Result<(u64, arq_wire::Stream), Error> {
    let started = |reply| match reply {
        Reply::Started { process } => Some(process),
        _ => None,
    };
    link.call(&Call::Start(launch.process()), started)
        .await
        .map_err(|error| refusal(error, launch, link.host()))
}

pub(super) fn refusal(error: CallError, launch: &ProcessSpec, place: &GuestHost) -> Error {
    match error {
        CallError::Refused(Refusal::Workdir) => launch.bad_workdir(place),
        CallError::Refused(Refusal::NoProgram) => launch.no_program(place),
        CallError::Refused(Refusal::Failed(why)) => {
            failure!(
                "cannot start a process in {place} ({why:.200}); end some of its processes, or stop it and connect again"
            )
        }
        other => other.into(),
    }
}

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
                let words = "the container ran out of memory, and the kernel killed a process; use less, or raise its `memory`";
                output
                    .write(Stream::Stderr, format!("arq: {words}{line_end}").into())
                    .await;
            }
            Some(Frame::Message(_)) => return Err(unexpected_message()),
            None => return Err(std::io::ErrorKind::UnexpectedEof.into()),
        }
    }
}

/// Each request has a stream of its own, so it never waits behind unread input.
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
