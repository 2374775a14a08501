//! The direct transport: one exec for each channel, in any container that has `sh`.
//!
//! Docker's exec cannot signal a process, leaves it running when the attach closes, reports its
//! own errors as the program's output, and can drop the end of that output. So the program runs
//! under `wrapper.sh`, which marks where the output starts and ends, and a second exec signals it.

mod command;
mod markers;
mod process;
mod reader;

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::io::{AsyncWrite, AsyncWriteExt};

use self::command::wrapped;
use self::process::Process;
use self::reader::{Opening, Reader};
use super::calls::CallShare;
use crate::engine::{Container, ContainerHost, Stream};
use crate::model::error::Error;
use crate::runtime::Tasks;
use crate::session::client::{ChannelIo, Exit, Input, Output};
use crate::session::launch::ProcessSpec;

const CLEANUP_TIMEOUT: Duration = Duration::from_secs(3);
const KILLED: u32 = 128 + 9;

pub struct Direct {
    pub engine: Arc<dyn ContainerHost>,
    pub timeout: Duration,
    pub tasks: Tasks,
}

type Stdin = Pin<Box<dyn AsyncWrite + Send>>;

impl Direct {
    pub async fn run(
        &self,
        container: &Container,
        spec: ProcessSpec,
        calls: CallShare,
        client: ChannelIo,
    ) -> Result<Exit, Error> {
        let ChannelIo {
            mut input,
            output,
            mut requests,
            closed,
        } = client;
        let size = spec.terminal.as_ref().map(|terminal| terminal.size);
        let Some(turn) = calls.turn_unless(&closed).await else {
            return Ok(Exit::Abandoned);
        };
        // Not raced with `closed`: a program that has started can be hung up only by its process id.
        let (process, mut stdin, mut reader) = self.start(container, spec, calls.clone()).await?;
        drop(turn);
        let streams = if size.is_some() {
            vec![Stream::Stdout]
        } else {
            vec![Stream::Stdout, Stream::Stderr]
        };
        let killed = AtomicBool::new(false);
        let ended = tokio::select! {
            status = reader.relay(streams, &*output) => status.map(|status| status.map(Exit::Status)),
            failure = copy_input(&mut *input, &mut stdin, size.is_none()) => {
                if closed.is_cancelled() { Ok(Some(Exit::Abandoned)) } else { Err(failure) }
            }
            never = process.handle_requests(&mut requests, size, &killed) => match never {},
            () = closed.cancelled() => Ok(Some(Exit::Abandoned)),
        };
        let Process {
            wrapper, program, ..
        } = process;
        let cleanup = match ended {
            Ok(Some(Exit::Status(_))) => format!("kill -s PIPE {wrapper}"),
            // The wrapper is dead, and after a restart of the container its id may be another's.
            Ok(None) => String::new(),
            _ if size.is_some() => {
                format!("kill -s HUP {program}; kill -s CONT {program}; kill -s KILL {wrapper}")
            }
            // As under sshd, the program goes on, with its input at an end and its output broken.
            _ => format!("kill -s KILL {wrapper}"),
        };
        if !cleanup.is_empty() {
            let sent = self
                .tasks
                .spawn(async move { process.shell(&cleanup).await });
            // Waited for, because runc hangs if the caller's next step pauses the container while
            // this exec is starting.
            let _ = tokio::time::timeout(CLEANUP_TIMEOUT, sent).await;
        }
        match ended? {
            Some(exit) => Ok(exit),
            None if killed.load(Ordering::Relaxed) => Ok(Exit::Status(KILLED)),
            None => {
                let _turn = calls.turn().await;
                self.engine.running(&container.name).await?;
                Err(Error::unavailable(format!(
                    "the session in {container} was cut off, by a kill or a stop of the container or the engine"
                )).with_hint("its output may be incomplete, so connect again"))
            }
        }
    }

    pub async fn preflight(
        &self,
        container: &Container,
        mut spec: ProcessSpec,
        calls: CallShare,
    ) -> Result<(), Error> {
        spec.env.insert("ARQ_REHEARSAL".into(), "1".into());
        let (process, _stdin, mut reader) = self.start(container, spec, calls).await?;
        let ending = reader.relay(vec![Stream::Stdout, Stream::Stderr], &Discard);
        let _ = tokio::time::timeout(self.timeout, ending).await;
        process
            .shell(&format!("kill -s PIPE {}", process.wrapper))
            .await;
        Ok(())
    }

    async fn start(
        &self,
        container: &Container,
        spec: ProcessSpec,
        calls: CallShare,
    ) -> Result<(Process, Stdin, Reader), Error> {
        let mark = format!("{:032X}", rand::random::<u128>());
        let exec = self
            .engine
            .exec(&container.id, wrapped(&spec, &mark)?)
            .await?;
        let mut reader = Reader::new(exec.output, &mark);
        let opening = tokio::time::timeout(self.timeout, reader.opening()).await;
        let opening = opening.map_err(|_| {
            Error::unavailable(format!(
                "the container {container} did not start a shell in time"
            ))
            .with_hint("try again, or restart it")
        })??;
        let ids = match &opening {
            Opening::Marker(note) => note
                .split_once(' ')
                .and_then(|(wrapper, program)| wrapper.parse().ok().zip(program.parse().ok())),
            Opening::StartupError(_) => None,
        };
        // To `kill`, 0 and -1 mean many processes.
        let Some((wrapper @ 2.., program @ 2..)) = ids else {
            self.engine.running(&container.name).await?;
            return Err(refusal(container, &spec, opening));
        };
        let process = Process {
            engine: self.engine.clone(),
            calls,
            timeout: self.timeout,
            container: container.id.clone(),
            user: spec.run_as,
            exec: exec.id,
            wrapper,
            program,
        };
        Ok((process, exec.input, reader))
    }
}

struct Discard;

#[async_trait::async_trait]
impl Output for Discard {
    async fn write(&self, _: Stream, _: bytes::Bytes) {}

    async fn end(&self) {}
}

fn refusal(container: &Container, spec: &ProcessSpec, opening: Opening) -> Error {
    match opening {
        Opening::Marker(note) if note == "!workdir" => spec.bad_workdir(container),
        Opening::Marker(note) if note == "!command" => spec.no_program(container),
        Opening::Marker(text) | Opening::StartupError(text) => {
            let unknown_user = spec
                .run_as
                .as_ref()
                .and_then(|user| container.unknown_user(user, &text));
            unknown_user.unwrap_or_else(|| {
                let text = text.trim();
                Error::unavailable(format!(
                    "cannot start a shell in the container {container} ({text})"
                ))
                .with_hint("check that it has `sh` and room for a process")
            })
        }
    }
}

/// Returns only if the client's input cannot be read.
async fn copy_input(input: &mut dyn Input, stdin: &mut Stdin, pass_eof: bool) -> Error {
    // Once the program stops reading, the rest is dropped, as by sshd.
    let mut open = true;
    loop {
        match input.read().await {
            Ok(Some(data)) => open = open && stdin.write_all(&data).await.is_ok(),
            Ok(None) => break,
            Err(failure) => return failure,
        }
    }
    // Half-closing a tty exec ends its output too.
    if pass_eof {
        let _ = stdin.shutdown().await;
    }
    std::future::pending().await
}
