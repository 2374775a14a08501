//! Runs a command of the gateway's own in a sandbox, and collects what it prints.

use std::io;

use arq_wire::{Event, Exit, Frame, Process, Receiver, Refusal, Reply, Request, Stream};
use bytes::Bytes;

use super::link::{CallError, Link, unexpected_message};
use crate::model::error::Error;

/// Further output is dropped.
const MAX_STDOUT: usize = 1 << 20;

pub struct Finished {
    /// `None` if a signal ended it.
    pub status: Option<u8>,
    /// As the sandbox wrote it, so not inert.
    pub stdout: String,
}

impl Link {
    /// The caller gives it a deadline.
    pub async fn run(
        &self,
        process: Process,
        input: Bytes,
        on_stderr: impl FnMut(&[u8]),
    ) -> Result<Finished, Error> {
        let workdir = process.workdir.clone().unwrap_or_default();
        let started = |reply| matches!(reply, Reply::Started { .. }).then_some(());
        let Stream {
            mut sender,
            mut receiver,
        } = match self.call(&Request::Start(process), started).await {
            Ok(((), stream)) => stream,
            Err(CallError::Refused(Refusal::Workdir)) => {
                return Err(Error::conflict(format!(
                    "cannot enter the workdir {workdir}"
                )));
            }
            Err(CallError::Refused(Refusal::NoProgram)) => {
                return Err(Error::invalid("the image has no shell"));
            }
            Err(error) => return Err(error.into()),
        };
        let feeding = async {
            if sender.send(input).await.is_ok() {
                sender.finish();
            }
            std::future::pending().await
        };
        let finished = tokio::select! {
            finished = collect(&mut receiver, on_stderr) => finished,
            never = feeding => never,
        };
        match finished {
            Ok(finished) => Ok(finished),
            Err(error) => Err(self.map_error(&error).await),
        }
    }
}

async fn collect(
    receiver: &mut Receiver,
    mut on_stderr: impl FnMut(&[u8]),
) -> io::Result<Finished> {
    let mut stdout = Vec::new();
    let status = loop {
        match receiver.frame().await? {
            Some(Frame::Stdout(data)) => stdout.extend(data.iter().take(MAX_STDOUT - stdout.len())),
            Some(Frame::Stderr(data)) => on_stderr(&data),
            Some(Frame::Message(Event::OutOfMemory)) => on_stderr(b"\narq: memory ran out\n"),
            Some(Frame::Message(Event::Exited(Exit::Status(status)))) => break Some(status),
            Some(Frame::Message(Event::Exited(Exit::Signal { .. }))) => break None,
            Some(Frame::Message(_)) => return Err(unexpected_message()),
            None => return Err(io::ErrorKind::UnexpectedEof.into()),
        }
        // Endless output must leave time for others, and for the deadline.
        tokio::task::yield_now().await;
    };
    let stdout = String::from_utf8_lossy(&stdout).into_owned();
    Ok(Finished { status, stdout })
}
