//! Runs the set-up command through the guest, and collects its output.

use std::io;
use std::time::Duration;

use arq_wire::{Event, Frame, Process, Receiver, Refusal, Request};
use tokio::time::sleep;

use super::report::SetupReport;
use crate::audit::Outcome;
use crate::guest::{CallError, Link, unexpected_message};
use crate::model::error::Error;
use crate::sandbox::tail::Tail;

/// How long the guest has to kill a set-up that is cut short.
const KILL_TIMEOUT: Duration = Duration::from_secs(10);
const OUT_OF_MEMORY: &str =
    "\narq: the sandbox ran out of memory, and the kernel killed a process\n";

/// With `alone`, every process of the sandbox ends with it. If `cut_short` returns first, it is
/// killed, and that is its outcome. `show` gets each line as it comes.
pub async fn run(
    link: &Link,
    process: Process,
    alone: bool,
    cut_short: impl Future<Output = Outcome>,
    show: impl Fn(&str) + Sync,
) -> SetupReport {
    let mut tail = Tail::default();
    let workdir = process.workdir.clone().unwrap_or_default();
    let (outcome, is_over) = match link.request(&Request::Setup { process, alone }).await {
        Ok(mut stream) => {
            let mut imposed = None;
            let killing = async {
                imposed = Some(cut_short.await);
                stream.sender.finish();
                sleep(KILL_TIMEOUT).await;
            };
            let ended = tokio::select! {
                ended = follow(&mut stream.receiver, &mut tail, &show) => ended,
                () = killing => Err(io::ErrorKind::TimedOut.into()),
            };
            let is_over = ended.is_ok();
            let outcome = match (imposed, ended) {
                (Some(outcome), _) | (None, Ok(outcome)) => outcome,
                (None, Err(error)) => Outcome::Error(link.map_error(&error).await.to_string()),
            };
            (outcome, is_over)
        }
        Err(error) => {
            let never_began = matches!(error, CallError::Refused(_));
            let why = match error {
                CallError::Refused(Refusal::Workdir) => {
                    format!("cannot enter the workdir {workdir}")
                }
                CallError::Refused(Refusal::NoProgram) => "the image has no shell".into(),
                other => Error::from(other).to_string(),
            };
            (Outcome::Error(why), never_began)
        }
    };
    SetupReport {
        outcome,
        output: tail.finish(show),
        omitted: tail.omitted,
        is_over,
        kept_hosts: Vec::new(),
        offered_hosts: Vec::new(),
    }
}

async fn follow(
    receiver: &mut Receiver,
    tail: &mut Tail,
    show: &(impl Fn(&str) + Sync),
) -> io::Result<Outcome> {
    loop {
        match receiver.frame().await? {
            Some(Frame::Stdout(output) | Frame::Stderr(output)) => tail.push(&output, show),
            Some(Frame::Message(Event::OutOfMemory)) => tail.push(OUT_OF_MEMORY.as_bytes(), show),
            Some(Frame::Message(Event::Exited(exit))) => return Ok(Outcome::from(&exit)),
            Some(Frame::Message(_)) => return Err(unexpected_message()),
            None => return Err(io::ErrorKind::UnexpectedEof.into()),
        }
        // Endless output must leave time for others, and for the deadline.
        tokio::task::yield_now().await;
    }
}
