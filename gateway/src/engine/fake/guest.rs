//! A guest that speaks the real link protocol, and whose shell knows two commands.

use std::io;
use std::sync::Arc;

use arq_wire::frame::{HEADER, Kind};
use arq_wire::{Address, Event, Exit, Program, Refusal, Reply, Request, Stream, TerminalStatus};
use futures_util::stream::FuturesUnordered;
use futures_util::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio_util::io::ReaderStream;
use tokio_util::sync::CancellationToken;

use super::world::{Behaviour, Volume};
use crate::engine::{self, EngineError, Exec};

pub struct Guest {
    pub workspace: Volume,
    pub home: Volume,
    pub behaviour: Arc<Mutex<Behaviour>>,
}

impl Guest {
    /// Serves one link, until its other end or the container is gone.
    pub fn spawn(self, ended: CancellationToken) -> Exec {
        let (near, far) = tokio::io::duplex(64 << 10);
        tokio::spawn(ended.run_until_cancelled_owned(async move { self.serve(far).await }));
        let (output, input) = tokio::io::split(near);
        let output = ReaderStream::new(output)
            .map_ok(|data| (engine::Stream::Stdout, data))
            .map_err(|error| EngineError::Refused(error.to_string()));
        Exec {
            id: String::new(),
            input: Box::pin(input),
            output: output.boxed(),
        }
    }

    async fn serve(&self, mut link: DuplexStream) -> io::Result<()> {
        link.write_all(&arq_wire::greeting()).await?;
        link.read_exact(&mut arq_wire::Greeting::default()).await?;
        let mut acceptor = arq_wire::accept(link).await?;
        let mut answers = FuturesUnordered::new();
        loop {
            tokio::select! {
                stream = acceptor.next() => match stream {
                    Some(stream) => answers.push(self.answer(stream)),
                    None => return Ok(()),
                },
                Some(_) = answers.next() => {}
            }
        }
    }

    async fn answer(&self, mut stream: Stream) -> io::Result<()> {
        let request: Request = stream.receiver.message().await?;
        if self.behaviour.lock().is_stalled {
            stream.sender.abandoned().await;
            return Ok(());
        }
        let reply = self.reply_to(&request);
        stream.sender.message(&reply).await?;
        match request {
            Request::Listen(_) | Request::Follow => stream.sender.abandoned().await,
            Request::Start(process) => {
                let output = self.run(&process.program);
                let status = u8::from(output.is_none());
                if let Some(output) = output.filter(|it| !it.is_empty()) {
                    let frame = [&[0; HEADER], output.as_bytes()].concat();
                    stream.sender.frame(Kind::Stdout, frame).await?;
                }
                stream
                    .sender
                    .message(&Event::Exited(Exit::Status(status)))
                    .await?;
            }
            _ => {}
        }
        stream.sender.finish();
        Ok(())
    }

    fn reply_to(&self, request: &Request) -> Reply {
        let behaviour = self.behaviour.lock();
        match request {
            Request::Start(_) => Reply::Started { process: 1 },
            Request::Follow => Reply::Done,
            Request::Listen(_) => Reply::Listening(Address::Tcp {
                host: "localhost".into(),
                port: arq_wire::PROXY_PORT,
            }),
            Request::Status => Reply::Status {
                cpu_ms: behaviour.cpu_ms,
            },
            Request::TerminalStatus => {
                Reply::TerminalStatus(behaviour.runs_a_program.then_some(TerminalStatus {
                    attached: false,
                    exit: None,
                    exit_seen: false,
                    last_output_ms: None,
                }))
            }
            _ => Reply::Refused(Refusal::Unsupported),
        }
    }

    /// Runs `echo WORD > PATH` or `cat PATH`, in `~` or `/workspace`. `None` is a failure.
    fn run(&self, program: &Program) -> Option<String> {
        let Program::ShellCommand(command) = program else {
            return None;
        };
        let locate = |path: &str| match path.rsplit_once('/')? {
            ("~", name) => Some((&self.home, name.to_owned())),
            ("/workspace", name) => Some((&self.workspace, name.to_owned())),
            _ => None,
        };
        match str::from_utf8(command).ok()?.split(' ').collect::<Vec<_>>()[..] {
            ["echo", word, ">", path] => {
                let (volume, name) = locate(path)?;
                volume.lock().insert(name, format!("{word}\n"));
                Some(String::new())
            }
            ["cat", path] => {
                let (volume, name) = locate(path)?;
                volume.lock().get(&name).cloned()
            }
            _ => None,
        }
    }
}
