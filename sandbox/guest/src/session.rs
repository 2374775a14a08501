//! Runs one process for one stream, on a terminal or on pipes.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::io;
use std::process::Command;
use std::rc::Rc;

use arq_wire::frame::Kind;
use arq_wire::{
    Event, Exit, Process, Receiver, Refusal, Reply, Sender, Stream, Terminal, WindowSize,
};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{Pid, kill_process_group};

use crate::children::{ChildKind, Children};
use crate::outcome::StreamOutcome;
use crate::pty::{LAST_OUTPUT, Pty};
use crate::{oom, pipe, program, signals};

/// The running processes of one link, by the number that the gateway knows them by.
#[derive(Default)]
pub struct Processes {
    running: RefCell<HashMap<u64, Running>>,
    last: Cell<u64>,
}

struct Running {
    pid: Pid,
    pty: Option<Rc<Pty>>,
}

/// A process's entry in [`Processes`], and its number. Dropping it removes the entry.
struct Registration<'a>(&'a Processes, u64);

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        self.0.running.borrow_mut().remove(&self.1);
    }
}

impl Processes {
    fn register(&self, pid: Pid, pty: Option<Rc<Pty>>) -> Registration<'_> {
        let number = self.last.get() + 1;
        self.last.set(number);
        self.running
            .borrow_mut()
            .insert(number, Running { pid, pty });
        Registration(self, number)
    }

    /// Whether one of them leads the process session `id`.
    pub fn has_leader(&self, id: i32) -> bool {
        (self.running.borrow().values()).any(|it| it.pid.as_raw_pid() == id)
    }

    pub fn resize(&self, number: u64, size: WindowSize) -> Result<(), Refusal> {
        let running = self.running.borrow();
        let pty = running
            .get(&number)
            .and_then(|process| process.pty.as_ref());
        Ok(pty.map_or(Ok(()), |pty| pty.resize(size))?)
    }

    pub fn signal(&self, children: &Children, number: u64, name: &str) -> Result<(), Refusal> {
        let signal = signals::named(name).ok_or(Refusal::Unsupported)?;
        match self
            .running
            .borrow()
            .get(&number)
            .filter(|process| children.is_unreaped(process.pid))
        {
            Some(process) => Ok(kill_process_group(process.pid, signal).map_err(io::Error::from)?),
            None => Ok(()),
        }
    }
}

/// Starts `process`, copies its input and output, and reports its exit.
pub async fn run(
    children: &Children,
    processes: &Processes,
    process: Process,
    stream: &mut Stream,
) -> Result<StreamOutcome, Refusal> {
    let command = program::command(&process)?;
    let oom_kills = oom::kills();
    let exit = match &process.terminal {
        Some(terminal) => on_terminal(children, processes, command, terminal, stream).await?,
        None => on_pipes(children, processes, command, stream).await?,
    };
    let reporting = async {
        let exit = exit?;
        if oom::kills() > oom_kills {
            stream.sender.message(&Event::OutOfMemory).await?;
        }
        stream.sender.message(&Event::Exited(exit)).await
    };
    Ok(reporting.await.into())
}

/// Runs a process on a terminal. Returns when it ends, whatever still holds that terminal.
async fn on_terminal(
    children: &Children,
    processes: &Processes,
    command: Command,
    terminal: &Terminal,
    stream: &mut Stream,
) -> Result<io::Result<Exit>, Refusal> {
    let Stream { sender, receiver } = stream;
    let pty = Rc::new(Pty::open(terminal)?);
    let mut child = program::spawn_on(&pty, command, ChildKind::OnTerminal, children)?;
    let registration = processes.register(child.pid, Some(pty.clone()));
    let typing = async {
        copy_input(receiver, &pty.writer).await;
        std::future::pending().await
    };
    let showing = async {
        sender
            .message(&Reply::Started {
                process: registration.1,
            })
            .await?;
        let exit = loop {
            tokio::select! {
                Some(output) = pipe::read(&pty.reader) => sender.frame(Kind::Stdout, output).await?,
                exit = &mut child.exit => break exit.map_err(io::Error::other)?,
                () = sender.abandoned() => return Err(io::ErrorKind::ConnectionReset.into()),
            }
        };
        let mut drained = 0;
        while drained < LAST_OUTPUT
            && let Ok(Some(output)) = pipe::read_now(&pty.reader)
        {
            drained += output.len();
            sender.frame(Kind::Stdout, output).await?;
        }
        Ok(exit)
    };
    Ok(tokio::select! {
        shown = showing => shown,
        never = typing => never,
    })
}

/// Runs a process on pipes. Returns when it has ended, and all who write to its output have closed it.
async fn on_pipes(
    children: &Children,
    processes: &Processes,
    mut command: Command,
    stream: &mut Stream,
) -> Result<io::Result<Exit>, Refusal> {
    let Stream { sender, receiver } = stream;
    let new_pipe = || pipe_with(PipeFlags::CLOEXEC).map_err(io::Error::from);
    let (their_stdin, stdin) = new_pipe()?;
    let (stdout, their_stdout) = new_pipe()?;
    let (stderr, their_stderr) = new_pipe()?;
    let stdin = pipe::writer(stdin)?;
    let stdout = pipe::reader(stdout)?;
    let stderr = pipe::reader(stderr)?;
    command
        .stdin(their_stdin)
        .stdout(their_stdout)
        .stderr(their_stderr);
    let child = children
        .spawn(command, ChildKind::Piped)
        .map_err(program::refusal)?;
    let registration = processes.register(child.pid, None);
    // Input that arrived before a disconnect is still written, and then the process sees its end.
    let running = async {
        let mut exit = child.exit;
        let early = tokio::select! {
            () = copy_input(receiver, &stdin) => None,
            exit = &mut exit => Some(exit),
        };
        drop(stdin);
        match early {
            Some(exit) => exit,
            None => exit.await,
        }
    };
    let showing = async {
        sender
            .message(&Reply::Started {
                process: registration.1,
            })
            .await?;
        copy_output(sender, stdout, stderr).await
    };
    let (exit, shown) = tokio::join!(running, showing);
    Ok(shown.and(exit.map_err(io::Error::other)))
}

/// Copies the stream to a process. Once that stops reading, the rest is dropped, as by sshd.
async fn copy_input(receiver: &mut Receiver, stdin: &pipe::Writer) {
    let mut open = true;
    let mut widener = pipe::Widener::default();
    while let Ok(Some(input)) = receiver.chunk().await {
        widener.saw(stdin, &input);
        open = open && pipe::write(stdin, &input).await.is_ok();
    }
}

async fn copy_output(
    sender: &mut Sender,
    stdout: pipe::Reader,
    stderr: pipe::Reader,
) -> io::Result<()> {
    let mut stdout_open = true;
    let mut stderr_open = true;
    let mut widener = pipe::Widener::default();
    while stdout_open || stderr_open {
        let (kind, open, output) = tokio::select! {
            output = pipe::read(&stdout), if stdout_open => (Kind::Stdout, &mut stdout_open, output),
            output = pipe::read(&stderr), if stderr_open => (Kind::Stderr, &mut stderr_open, output),
            () = sender.abandoned() => return Err(io::ErrorKind::ConnectionReset.into()),
        };
        match output {
            Some(output) => {
                widener.saw(&stdout, &output);
                sender.frame(kind, output).await?
            }
            None => *open = false,
        }
    }
    Ok(())
}
