//! Runs a sandbox's set-up, and leaves none of its processes behind.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use arq_wire::frame::Kind;
use arq_wire::{Event, Exit, Process, Refusal, Reply, Sender, Stream};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{Pid, Signal, getpid, kill_process, kill_process_group};

use crate::children::{ChildKind, Children};
use crate::outcome::StreamOutcome;
use crate::procfs::{self, Stat};
use crate::pty::LAST_OUTPUT;
use crate::{oom, pipe, program, sys};

const KILL_INTERVAL: Duration = Duration::from_millis(10);

/// The processes that end with a set-up.
#[derive(Clone, Copy)]
enum Scope {
    Group(Pid),
    /// All that descend from the guest. The engine's own execs, such as the link's, do not.
    Sandbox,
}

impl Scope {
    fn kill(self) {
        match self {
            Self::Group(leader) => drop(kill_process_group(leader, Signal::KILL)),
            Self::Sandbox => {
                // Stopped, none can dodge the search by forking.
                sys::signal_all(libc::SIGSTOP);
                let has_parent = |pid: &i32| Stat::of(*pid).is_some_and(|it| it.parent != 0);
                for pid in procfs::pids().filter(has_parent).filter_map(Pid::from_raw) {
                    let _ = kill_process(pid, Signal::KILL);
                }
                sys::signal_all(libc::SIGCONT);
            }
        }
    }

    /// For a whole sandbox, returns only once the guest has no child left.
    async fn end(self, children: &Children) {
        self.kill();
        while matches!(self, Self::Sandbox) && children.reap() {
            tokio::time::sleep(KILL_INTERVAL).await;
            self.kill();
        }
    }
}

/// Kills a set-up whose stream is dropped with its link.
struct KillOnDrop(Option<Scope>);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        if let Some(scope) = self.0 {
            scope.kill();
        }
    }
}

/// With `alone`, nothing else runs in the sandbox, so every process is the set-up's.
pub async fn run(
    children: &Children,
    process: Process,
    alone: bool,
    stream: &mut Stream,
) -> Result<StreamOutcome, Refusal> {
    if !getpid().is_init() {
        return Err(Refusal::Unsupported);
    }
    // One pipe keeps stdout and stderr in their order.
    let (output, their_end) = pipe_with(PipeFlags::CLOEXEC).map_err(io::Error::from)?;
    let output = pipe::reader(output)?;
    let mut command = program::command(&process)?;
    command
        .stdin(Stdio::null())
        .stdout(their_end.try_clone()?)
        .stderr(their_end);
    let oom_kills = oom::kills();
    let spawned = children.spawn(command, ChildKind::Piped);
    let mut child = spawned.map_err(program::refusal)?;
    let scope = match alone {
        true => Scope::Sandbox,
        false => Scope::Group(child.pid),
    };
    let mut guard = KillOnDrop(Some(scope));

    let Stream { sender, receiver } = stream;
    let running = async {
        sender.message(&Reply::Done).await?;
        loop {
            tokio::select! {
                Some(bytes) = pipe::read(&output) => sender.frame(Kind::Stdout, bytes).await?,
                exit = &mut child.exit => return io::Result::Ok(exit.ok()),
                _ = receiver.chunk() => return Ok(None),
            }
        }
    };
    let ended = running.await;
    scope.end(children).await;
    guard.0 = None;
    let reporting = async {
        let exit = match ended? {
            Some(exit) => exit,
            None => child.exit.await.map_err(io::Error::other)?,
        };
        report(sender, &output, exit, oom::kills() > oom_kills).await
    };
    Ok(reporting.await.into())
}

/// Sends what is left in the pipe, without waiting for a process that has left the group to close it.
async fn report(
    sender: &mut Sender,
    output: &pipe::Reader,
    exit: Exit,
    was_out_of_memory: bool,
) -> io::Result<()> {
    let mut drained = 0;
    while drained < LAST_OUTPUT
        && let Ok(Some(bytes)) = pipe::read_now(output)
    {
        drained += bytes.len();
        sender.frame(Kind::Stdout, bytes).await?;
    }
    if was_out_of_memory {
        sender.message(&Event::OutOfMemory).await?;
    }
    sender.message(&Event::Exited(exit)).await
}
