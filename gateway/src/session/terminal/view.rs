//! One client's view of a main terminal, from attaching to leaving.

use std::time::Duration;

use arq_wire::{RESET_MODES, Reply, Request as Call, View};
use async_trait::async_trait;
use bytes::Bytes;
use tokio_util::sync::CancellationToken;

use crate::auth::Permit;
use crate::guest::{CallError, Link};
use crate::model::error::Error;
use crate::session::client::{ChannelIo, Exit, Input, Request, Stream};
use crate::session::launch::ProcessSpec;
use crate::session::{process, relay};

/// The guest's answer to a request to start the program, to view it, or both.
pub struct Opened {
    /// Whether this request started the program.
    pub started: bool,
    is_watcher: bool,
    viewer: u64,
    stream: arq_wire::Stream,
}

pub async fn open(
    link: &Link,
    start: Option<&ProcessSpec>,
    view: Option<View>,
) -> Result<Opened, CallError> {
    let is_watcher = matches!(view, Some(View::Watcher));
    let call = Call::Terminal {
        start: start.map(ProcessSpec::process),
        view,
    };
    let expected = |reply| match reply {
        Reply::Terminal { started, viewer } => Some((started, viewer)),
        _ => None,
    };
    let ((started, viewer), stream) = link.call(&call, expected).await?;
    Ok(Opened {
        started,
        is_watcher,
        viewer,
        stream,
    })
}

impl Opened {
    /// Calls `on_output` for each piece of the terminal's output, which is not kept.
    pub async fn until_end(mut self, on_output: impl Fn()) {
        while let Ok(Some(_)) = self.stream.receiver.chunk().await {
            on_output();
        }
    }

    /// Shows the terminal until its program ends, the client leaves, the permit is revoked or the
    /// gateway stops. The client's own terminal is left in its usual modes.
    pub async fn show(
        self,
        permit: &Permit,
        link: &Link,
        client: &mut ChannelIo,
        stopping: &CancellationToken,
        on_enter: &(dyn Fn() + Sync),
    ) -> Result<Exit, Error> {
        let Self {
            is_watcher,
            viewer,
            mut stream,
            ..
        } = self;
        let ChannelIo {
            input,
            output,
            requests,
            closed,
        } = client;
        let typing = async {
            if is_watcher {
                let quit = closed.run_until_cancelled(until_quit(&mut **input)).await;
                return Ok(quit.map_or(Exit::Abandoned, |()| Exit::Status(0)));
            }
            let mut keys = Keys {
                input: &mut **input,
                on_enter,
            };
            relay::copy_input(&mut keys, &mut stream.sender, closed, Duration::ZERO).await?;
            Ok(Exit::Abandoned)
        };
        let resizing = async {
            loop {
                if let Request::Resize(size) = requests.next().await
                    && !is_watcher
                {
                    let _ = link.request(&Call::ResizeView { viewer, size }).await;
                }
            }
        };
        let ended = tokio::select! {
            shown = process::copy_output(&mut stream.receiver, &**output, "\r\n") => match shown {
                // The guest has reset whatever the program left set.
                Ok(exit) => return Ok(exit),
                Err(error) => Err(link.map_error(&error).await),
            },
            left = typing => left,
            never = resizing => never,
            why = permit.revoked() => Err(why),
            () = stopping.cancelled() => {
                let why = Error::unavailable("the gateway is shutting down");
                Err(why.with_hint("the program keeps running, so connect again later"))
            }
        };
        // First, so that a client that does not read cannot stay attached.
        drop(stream);
        output
            .write(Stream::Stdout, format!("{RESET_MODES}\r\n").into())
            .await;
        ended
    }
}

/// An owner's input, with a call for each Enter in it.
struct Keys<'a> {
    input: &'a mut dyn Input,
    on_enter: &'a (dyn Fn() + Sync),
}

#[async_trait]
impl Input for Keys<'_> {
    async fn read(&mut self) -> Result<Option<Bytes>, Error> {
        let keys = self.input.read().await?;
        // The last is its spelling in the kitty keyboard's fuller modes.
        let is_enter = |keys: &Bytes| {
            keys.contains(&b'\r') || keys.contains(&b'\n') || keys.starts_with(b"\x1b[13")
        };
        if keys.as_ref().is_some_and(is_enter) {
            (self.on_enter)();
        }
        Ok(keys)
    }
}

/// Returns at `q` or Ctrl-C, in each spelling that the program's keyboard modes can give them.
async fn until_quit(input: &mut dyn Input) {
    const SEQUENCES: [&[u8]; 3] = [b"\x1b[99;5", b"\x1b[27;5;99~", b"\x1b[113u"];
    while let Ok(Some(keys)) = input.read().await {
        if keys == "q" || keys.contains(&0x03) || SEQUENCES.iter().any(|key| keys.starts_with(key))
        {
            return;
        }
    }
    std::future::pending().await
}
