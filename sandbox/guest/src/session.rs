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

use crate::children::Children;
use crate::link::{Link, StreamOutcome};
use crate::pty::Pty;
use crate::{pipe, program, signals, usage};

/// More than a terminal holds. Past it, what is read after the exit is a background job's.
pub const LAST_OUTPUT: usize = 256 << 10;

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

pub async fn run(
    link: &Link,
    process: Process,
    stream: &mut Stream,
) -> Result<StreamOutcome, Refusal> {
    let command = program::command(&process)?;
    let oom_kills = usage::oom_kills();
    let exit = match &process.terminal {
        Some(terminal) => on_terminal(link, command, terminal, stream).await?,
        None => on_pipes(link, command, stream).await?,
    };
    let reporting = async {
        let exit = exit?;
        if exit != Exit::Status(0) && usage::oom_kills() > oom_kills {
            stream.sender.message(&Event::OutOfMemory).await?;
        }
        stream.sender.message(&Event::Exited(exit)).await
    };
    Ok(reporting.await.into())
}

/// Ends when the process does, whatever still holds its terminal.
async fn on_terminal(
    link: &Link,
    command: Command,
    terminal: &Terminal,
    stream: &mut Stream,
) -> Result<io::Result<Exit>, Refusal> {
    let Stream { sender, receiver } = stream;
    let pty = Rc::new(Pty::open(terminal)?);
    let mut child = program::spawn_on(&pty, command, &link.guest.children)?;
    let registration = link.processes.register(child.pid, Some(pty.clone()));
    let typing = async {
        feed(receiver, &pty.writer).await;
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

/// Ends when the process has, and all who write to its output have closed it.
async fn on_pipes(
    link: &Link,
    mut command: Command,
    stream: &mut Stream,
) -> Result<io::Result<Exit>, Refusal> {
    let Stream { sender, receiver } = stream;
    let new_pipe = || pipe_with(PipeFlags::CLOEXEC).map_err(io::Error::from);
    let ((their_stdin, stdin), (stdout, their_stdout), (stderr, their_stderr)) =
        (new_pipe()?, new_pipe()?, new_pipe()?);
    let (stdin, stdout, stderr) = (
        pipe::writer(stdin)?,
        pipe::reader(stdout)?,
        pipe::reader(stderr)?,
    );
    command
        .stdin(their_stdin)
        .stdout(their_stdout)
        .stderr(their_stderr);
    let child = link
        .guest
        .children
        .spawn(command, false)
        .map_err(program::refusal)?;
    let registration = link.processes.register(child.pid, None);
    // Input that arrived before a disconnect is still written, and then the process sees its end.
    let running = async {
        let mut exit = child.exit;
        let early = tokio::select! {
            () = feed(receiver, &stdin) => None,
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
        show(sender, stdout, stderr).await
    };
    let (exit, shown) = tokio::join!(running, showing);
    Ok(shown.and(exit.map_err(io::Error::other)))
}

/// Once the process stops reading, the rest is dropped, as by sshd.
async fn feed(receiver: &mut Receiver, stdin: &pipe::Writer) {
    let (mut open, mut widener) = (true, pipe::Widener::default());
    while let Ok(Some(input)) = receiver.chunk().await {
        widener.saw(stdin, &input);
        open = open && pipe::write(stdin, &input).await.is_ok();
    }
}

async fn show(sender: &mut Sender, stdout: pipe::Reader, stderr: pipe::Reader) -> io::Result<()> {
    let (mut stdout_open, mut stderr_open) = (true, true);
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
