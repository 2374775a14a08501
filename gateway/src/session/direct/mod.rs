//! The direct transport: one exec for each channel, in any container that has `sh`.
//!
//! Docker's exec cannot signal a process, leaves it running when the attach closes, reports its
//! own errors as the program's output, and can drop the end of that output. So the program runs
//! under `wrapper.sh`, which marks where the output starts and ends, and a second exec signals it.

mod markers;
mod reader;

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::runtime::Tasks;
use arq_wire::Program;
use futures_util::StreamExt;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tracing::Instrument;

use super::client::{ChannelIo, Exit, Input, Request, Requests, Terminal, WindowSize};
use super::launch::ProcessSpec;
use crate::engine::{Container, ContainerHost, ExecSpec, Stream};
use crate::model::error::{Error, failure};
use crate::model::names::{ResourceName, RunAs};
use reader::{Opening, Reader};

const WRAPPER: &str = include_str!("wrapper.sh");
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(3);
const KILLED: u32 = 128 + 9;

pub struct Direct {
    pub engine: Arc<dyn ContainerHost>,
    pub timeout: Duration,
    pub tasks: Tasks,
}

/// The means to steer a wrapped program.
#[derive(Clone)]
struct Process {
    engine: Arc<dyn ContainerHost>,
    timeout: Duration,
    container: ResourceName,
    user: Option<RunAs>,
    exec: String,
    /// Leads the session and its first process group.
    wrapper: u32,
    program: u32,
}

type Stdin = Pin<Box<dyn AsyncWrite + Send>>;

impl Direct {
    pub async fn run(
        &self,
        container: &Container,
        launch: ProcessSpec,
        client: ChannelIo,
    ) -> Result<Exit, Error> {
        let ChannelIo {
            mut input,
            output,
            mut requests,
            closed,
        } = client;
        let size = launch.terminal.as_ref().map(|terminal| terminal.size);
        // Not raced with `gone`: a program that has started can be hung up only by its process id.
        let (process, mut stdin, mut reader) = self.start(container, launch).await?;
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
                .spawn(async move { process.shell(&cleanup).await }.in_current_span());
            // Waited for, because runc hangs if the caller's next step pauses the container while
            // this exec is starting.
            let _ = tokio::time::timeout(CLEANUP_TIMEOUT, sent).await;
        }
        match ended? {
            Some(exit) => Ok(exit),
            None if killed.load(Ordering::Relaxed) => Ok(Exit::Status(KILLED)),
            None => {
                self.engine.running(&container.name).await?;
                Err(failure!(
                    "the session in {container} was cut off, by a kill or a stop of the container or the engine; \
                     its output may be incomplete, so connect again"
                ))
            }
        }
    }

    pub async fn preflight(
        &self,
        container: &Container,
        mut launch: ProcessSpec,
    ) -> Result<(), Error> {
        launch.env.insert("ARQ_REHEARSAL".into(), "1".into());
        let (process, _stdin, mut reader) = self.start(container, launch).await?;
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
        launch: ProcessSpec,
    ) -> Result<(Process, Stdin, Reader), Error> {
        let mark = format!("{:032X}", rand::random::<u128>());
        let exec = self
            .engine
            .exec(&container.id, wrapped(&launch, &mark)?)
            .await?;
        let mut reader = Reader::new(exec.output, &mark);
        let opening = tokio::time::timeout(self.timeout, reader.opening()).await;
        let opening = opening.map_err(|_| {
            failure!(
                "the container {container} did not start a shell in time; try again, or restart it"
            )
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
            return Err(refusal(container, &launch, opening));
        };
        let process = Process {
            engine: self.engine.clone(),
            timeout: self.timeout,
            container: container.id.clone(),
            user: launch.run_as,
            exec: exec.id,
            wrapper,
            program,
        };
        Ok((process, exec.input, reader))
    }
}

struct Discard;

#[async_trait::async_trait]
impl super::Output for Discard {
    async fn write(&self, _: Stream, _: bytes::Bytes) {}

    async fn end(&self) {}
}

fn wrapped(launch: &ProcessSpec, mark: &str) -> Result<ExecSpec, Error> {
    let (mode, words) = match &launch.program {
        Program::Sftp => return Err(failure!("the direct transport has no SFTP; use rsync")),
        Program::LoginShell => ("login", Vec::new()),
        Program::Argv(argv) => ("argv", argv.clone()),
        Program::ShellCommand(command) => match String::from_utf8(command.clone()) {
            Ok(command) => ("shell", vec![command]),
            Err(_) => {
                return Err(failure!(
                    "the direct transport needs commands in UTF-8; write other bytes with printf"
                ));
            }
        },
    };
    let size = launch
        .terminal
        .as_ref()
        .map(|terminal| format!("{}x{}", terminal.size.columns, terminal.size.rows));
    let workdir = launch.workdir.as_deref().unwrap_or_default();
    // The script travels in a variable, which keeps it out of `ps`.
    let argv = [
        "sh",
        "-c",
        "eval \"$ARQ_WRAPPER\"",
        "arq",
        mark,
        workdir,
        size.as_deref().unwrap_or_default(),
        mode,
    ];
    let mut env = launch.env.clone();
    env.insert("ARQ_WRAPPER".into(), WRAPPER.into());
    env.insert("ARQ_WORDS".into(), quoted(&words));
    env.insert(
        "ARQ_STTY".into(),
        quoted(
            &launch
                .terminal
                .as_ref()
                .map(line_editing)
                .unwrap_or_default(),
        ),
    );
    Ok(ExecSpec {
        argv: argv.map(String::from).into(),
        env: env.into_iter().collect(),
        user: launch.run_as.clone(),
        tty: size.is_some(),
    })
}

fn quoted(words: &[String]) -> String {
    words
        .iter()
        .map(|word| format!("'{}' ", word.replace('\'', r"'\''")))
        .collect()
}

/// The two modes (RFC 4254 section 8, RFC 8160) that Backspace needs, as words for `stty`.
fn line_editing(terminal: &Terminal) -> Vec<String> {
    let words = terminal.modes.iter().flat_map(|mode| match *mode {
        (3, rollback @ 1..128) => vec!["erase".into(), char::from(rollback as u8).into()],
        (42, 1..) => vec!["iutf8".into()],
        _ => Vec::new(),
    });
    words.collect()
}

fn refusal(container: &Container, launch: &ProcessSpec, opening: Opening) -> Error {
    match opening {
        Opening::Marker(note) if note == "!workdir" => launch.bad_workdir(container),
        Opening::Marker(note) if note == "!command" => launch.no_program(container),
        Opening::Marker(text) | Opening::StartupError(text) => {
            let unknown_user = launch
                .run_as
                .as_ref()
                .and_then(|user| container.unknown_user(user, &text));
            unknown_user.unwrap_or_else(|| {
                failure!("cannot start a shell in the container {container} ({}); check that it has `sh` and room for a process", text.trim())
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

impl Process {
    async fn handle_requests(
        &self,
        requests: &mut Requests,
        size: Option<WindowSize>,
        killed: &AtomicBool,
    ) -> std::convert::Infallible {
        // The wrapper has set this size already, unless the container has no `stty`.
        if let Some(size) = size {
            self.resize(size).await;
        }
        loop {
            match requests.next().await {
                Request::Resize(new) if size.is_some() => self.resize(new).await,
                Request::Resize(_) => {}
                Request::Signal(name) => {
                    killed.fetch_or(name == "KILL", Ordering::Relaxed);
                    // An interactive shell leads a group of its own; any other program is in the wrapper's.
                    self.shell(&format!(
                        "kill -{name} -{} || kill -{name} -{}",
                        self.program, self.wrapper
                    ))
                    .await;
                }
            }
        }
    }

    async fn resize(&self, size: WindowSize) {
        // The engine refuses until it has noted that the exec started.
        for pause in [10, 50, 250, 1000] {
            if self
                .engine
                .resize(&self.exec, size.columns, size.rows)
                .await
                .is_ok()
            {
                return;
            }
            tokio::time::sleep(Duration::from_millis(pause)).await;
        }
        tracing::debug!("the engine would not resize the terminal");
    }

    async fn shell(&self, script: &str) {
        let spec = ExecSpec {
            argv: ["sh", "-c", script].map(String::from).into(),
            user: self.user.clone(),
            ..ExecSpec::default()
        };
        match self.engine.exec(&self.container, spec).await {
            Ok(exec) => drop(tokio::time::timeout(self.timeout, exec.output.count()).await),
            Err(error) => tracing::debug!(%error, "cannot signal the session's processes"),
        }
    }
}
