//! Runs a control command on behalf of a key.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};

use super::board::Order;
use super::keys::has_detach_key;
use crate::control::command::Runner;
use crate::model::error::Error;
use crate::model::names::SandboxName;
use crate::model::text;
use crate::session::{
    ChannelIo, ConnectionContext, Exit, Input, Output, RequestKind, Requests, SessionRequest,
    Stream,
};

const MAX_KEPT: usize = 1024;

struct Piped(mpsc::Receiver<Bytes>);

#[async_trait]
impl Input for Piped {
    async fn read(&mut self) -> Result<Option<Bytes>, Error> {
        Ok(self.0.recv().await)
    }
}

/// Keeps the start of what a command writes.
#[derive(Default)]
struct Kept(Mutex<Vec<u8>>);

#[async_trait]
impl Output for Kept {
    async fn write(&self, _: Stream, data: Bytes) {
        let mut kept = self.0.lock();
        kept.extend(data);
        kept.truncate(MAX_KEPT);
    }

    async fn end(&self) {}
}

/// A channel, and the way to its stdin.
fn channel(output: Arc<dyn Output>) -> (mpsc::Sender<Bytes>, ChannelIo) {
    let (stdin, input) = mpsc::channel(1);
    let requests = Requests {
        sizes: watch::channel(Default::default()).1,
        signals: mpsc::channel(1).1,
        on_resize: None,
    };
    let input = Box::new(Piped(input));
    (
        stdin,
        ChannelIo {
            input,
            output,
            requests,
            closed: Default::default(),
        },
    )
}

/// Returns a line that says what came of it, if there is anything to say.
pub async fn give(
    runner: &dyn Runner,
    connection: &ConnectionContext,
    order: Order,
) -> Option<String> {
    let kept = Arc::new(Kept::default());
    let (stdin, channel) = channel(kept.clone());
    let _ = stdin.try_send(order.stdin.into());
    drop(stdin);
    let request = SessionRequest {
        kind: RequestKind::Exec(shell_words::join(&order.words).into()),
        terminal: None,
        env: Default::default(),
    };
    let exit = runner.run_nested(connection, request, channel).await;
    let said = text::sanitize(&String::from_utf8_lossy(&kept.0.lock()));
    // The inbox is on the screen already.
    let is_news = !said.is_empty() && (exit != Exit::Status(0) || order.words[0] != "inbox");
    is_news.then_some(said)
}

/// Lends the terminal to a sandbox until its program ends or the user presses Ctrl-].
pub async fn attach(
    runner: &dyn Runner,
    connection: &ConnectionContext,
    request: SessionRequest,
    name: &SandboxName,
    client: &mut ChannelIo,
) -> Exit {
    let (stdin, mut channel) = channel(client.output.clone());
    channel.requests.sizes = client.requests.sizes.clone();
    let closed = channel.closed.clone();
    let kind = RequestKind::Exec(format!("start {name} --attach").into());
    let typing = async {
        while let Ok(Some(keys)) = client.input.read().await
            && !has_detach_key(&keys)
            && stdin.send(keys).await.is_ok()
        {}
        closed.cancel();
        std::future::pending().await
    };
    tokio::select! {
        exit = runner.run_nested(connection, SessionRequest { kind, ..request }, channel) => exit,
        never = typing => never,
    }
}
