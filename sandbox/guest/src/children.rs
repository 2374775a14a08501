//! Starts child processes and reaps them, adopted orphans included.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use arq_wire::Exit;
use rustix::io::Errno;
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{Pid, Resource, Rlimit, WaitOptions, WaitStatus, getrlimit, setrlimit};
use tokio::sync::oneshot;

use crate::oom::Rank;
use crate::{pipe, signals, sys};

/// The path of this program, even if its file has been deleted.
pub const SELF: &str = "/proc/self/exe";

/// This program again, for work that blocks.
pub fn own_command(arguments: &[&str]) -> Command {
    let mut command = Command::new(SELF);
    command.arg0("arq-guest").args(arguments);
    command
}

/// The processes that the guest has started and not yet reaped.
pub struct Children {
    waiting: RefCell<HashMap<Pid, oneshot::Sender<Exit>>>,
    open_files: Rlimit,
}

/// What a child is started as.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ChildKind {
    Piped,
    /// Its stdin becomes its controlling terminal.
    OnTerminal,
    /// As [`Self::OnTerminal`], and it is killed last when memory runs out.
    MainProgram,
}

pub struct Child {
    pub pid: Pid,
    pub exit: oneshot::Receiver<Exit>,
}

pub struct KillOnDrop<'a>(&'a Children, Pid);

impl Drop for KillOnDrop<'_> {
    fn drop(&mut self) {
        if self.0.is_unreaped(self.1) {
            let _ = rustix::process::kill_process(self.1, rustix::process::Signal::KILL);
        }
    }
}

impl Children {
    /// Raises the daemon's own limit on open files. Children get the one that it started with.
    pub fn new() -> Self {
        let open_files = getrlimit(Resource::Nofile);
        let _ = setrlimit(
            Resource::Nofile,
            Rlimit {
                current: open_files.maximum,
                ..open_files
            },
        );
        Self {
            waiting: RefCell::default(),
            open_files,
        }
    }

    /// Starts a child. It consumes `command`, so that the child's ends of its pipes are closed here.
    pub fn spawn(&self, mut command: Command, kind: ChildKind) -> io::Result<Child> {
        let rank = match kind {
            ChildKind::MainProgram => Rank::MainProgram,
            ChildKind::Piped | ChildKind::OnTerminal => Rank::Other,
        };
        sys::configure_child(
            &mut command,
            sys::SpawnOptions {
                terminal: kind != ChildKind::Piped,
                oom_score: rank.score().to_string(),
                open_files: self.open_files,
            },
        );
        let pid = Pid::from_child(&command.spawn()?);
        let (report, exit) = oneshot::channel();
        self.waiting.borrow_mut().insert(pid, report);
        Ok(Child { pid, exit })
    }

    /// Starts a child that has no input, and returns it with its stdout.
    pub fn spawn_reading(&self, mut command: Command) -> io::Result<(Child, pipe::Reader)> {
        let (output, their_end) = pipe_with(PipeFlags::CLOEXEC)?;
        command
            .stdin(Stdio::null())
            .stdout(their_end)
            .stderr(Stdio::null());
        Ok((
            self.spawn(command, ChildKind::Piped)?,
            pipe::reader(output)?,
        ))
    }

    /// For a child that must not go on working once nobody waits for it.
    pub fn kill_on_drop(&self, pid: Pid) -> KillOnDrop<'_> {
        KillOnDrop(self, pid)
    }

    /// Until a child is reaped, its id cannot be another process's.
    pub fn is_unreaped(&self, pid: Pid) -> bool {
        self.waiting.borrow().contains_key(&pid)
    }

    /// Reaps all that have ended. Returns whether any child is left.
    pub fn reap(&self) -> bool {
        loop {
            match rustix::process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) => {
                    if let Some(report) = self.waiting.borrow_mut().remove(&pid) {
                        let _ = report.send(exit_of(status));
                    }
                }
                Err(Errno::INTR) => {}
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }
}

fn exit_of(status: WaitStatus) -> Exit {
    match status.terminating_signal() {
        Some(number) => Exit::Signal {
            name: signals::name_of(number).into(),
            core_dumped: libc::WCOREDUMP(status.as_raw()),
        },
        None => Exit::Status(status.exit_status().map_or(u8::MAX, |code| code as u8)),
    }
}
