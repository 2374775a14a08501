//! The two ends of a channel: what the handler keeps, and what the channel's task owns.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use bytes::Bytes;
use russh::server::{Handle, Msg};
use russh::{Channel, ChannelWriteHalf, Sig};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::flow::{InputReceiver, InputSender, LeakedChannels, Typist};
use crate::runtime::ShareGuard;
use crate::session::{ChannelIo, Close, Exit, Output, Requests, Stream, WindowSize};

const STDERR: u32 = 1;
const WAITING_SIGNALS: usize = 16;

/// The handler's end. Dropping it tells the task that the client is gone.
pub struct ChannelHandle {
    /// First, so that a task that finds its input cut off already knows why.
    closed: DropGuard,
    pub input: InputSender,
    /// Whether its input is keystrokes.
    pub has_terminal: bool,
    input_ended: Arc<AtomicBool>,
    pub sizes: watch::Sender<WindowSize>,
    pub signals: mpsc::Sender<&'static str>,
}

impl ChannelHandle {
    pub fn end_input(&self) {
        self.input_ended.store(true, Ordering::Relaxed);
        self.input.end();
    }

    /// russh does not report the close of a channel that we closed first.
    pub fn is_closed(&self) -> bool {
        self.closed.token().is_cancelled()
    }
}

/// Writes to the client. Unlike `Handle::data`, it waits only for its own channel's window.
pub struct Writer {
    half: ChannelWriteHalf<Msg>,
    handle: Handle,
    ended: AtomicBool,
    input_ended: Arc<AtomicBool>,
    leaked: Arc<LeakedChannels>,
    typist: Arc<Typist>,
    closed: CancellationToken,
    /// The channel's part of its user's share.
    _share: ShareGuard,
}

/// The task's end, before it has the channel to write to.
pub struct PendingChannel {
    input: InputReceiver,
    requests: Requests,
    input_ended: Arc<AtomicBool>,
    leaked: Arc<LeakedChannels>,
    typist: Arc<Typist>,
    closed: CancellationToken,
}

/// Makes both ends of a new channel, around its queue of input.
pub fn ends(
    (sender, receiver): (InputSender, InputReceiver),
    leaked: Arc<LeakedChannels>,
    typist: Arc<Typist>,
) -> (ChannelHandle, PendingChannel) {
    let input_ended = Arc::new(AtomicBool::new(false));
    let closed = CancellationToken::new();
    let (sizes, size_changes) = watch::channel(WindowSize::default());
    let (signals, waiting_signals) = mpsc::channel(WAITING_SIGNALS);
    let handle = ChannelHandle {
        closed: closed.clone().drop_guard(),
        input: sender,
        has_terminal: false,
        input_ended: input_ended.clone(),
        sizes,
        signals,
    };
    (
        handle,
        PendingChannel {
            input: receiver,
            requests: Requests {
                sizes: size_changes,
                signals: waiting_signals,
                on_resize: None,
            },
            input_ended,
            leaked,
            typist,
            closed,
        },
    )
}

impl PendingChannel {
    pub fn attach(
        self,
        channel: Channel<Msg>,
        handle: Handle,
        share: ShareGuard,
    ) -> (ChannelIo, Arc<Writer>) {
        // With its read half dropped, russh delivers through the handler alone.
        let (_, half) = channel.split();
        let writer = Arc::new(Writer {
            half,
            handle,
            ended: AtomicBool::new(false),
            input_ended: self.input_ended,
            leaked: self.leaked,
            typist: self.typist,
            closed: self.closed.clone(),
            _share: share,
        });
        (
            ChannelIo {
                input: Box::new(self.input),
                output: writer.clone(),
                requests: self.requests,
                closed: self.closed,
            },
            writer,
        )
    }
}

#[async_trait]
impl Output for Writer {
    async fn write(&self, stream: Stream, data: Bytes) {
        let sending = async {
            self.typist.give_way(data.len()).await;
            match stream {
                Stream::Stdout => self.half.data_bytes(data).await,
                Stream::Stderr => self.half.extended_data_bytes(STDERR, data).await,
            }
        };
        // russh does not wake a writer that waits for window when the channel closes.
        if let Some(Err(_)) = self.closed.run_until_cancelled(sending).await {
            self.closed.cancel();
        }
    }

    async fn end(&self) {
        if !self.ended.swap(true, Ordering::Relaxed) {
            let _ = self.half.eof().await;
        }
    }
}

impl Writer {
    /// Reports how a session ended, after its last byte, and closes the channel.
    pub async fn finish(&self, exit: Exit) {
        match exit {
            Exit::Status(status) => {
                let _ = self.half.exit_status(status).await;
            }
            Exit::Signal { name, core_dumped } => {
                let id = self.half.id();
                let _ = self
                    .handle
                    .exit_signal_request(
                        id,
                        Sig::Custom(name),
                        core_dumped,
                        String::new(),
                        String::new(),
                    )
                    .await;
            }
            Exit::Abandoned => {}
        }
        self.end().await;
        self.close().await;
    }
}

#[async_trait]
impl Close for Writer {
    async fn close(&self) {
        let both_ended =
            self.ended.load(Ordering::Relaxed) && self.input_ended.load(Ordering::Relaxed);
        self.leaked.before_close(both_ended, &self.closed).await;
        // First, so that a client that has seen the close finds its place under `max_channels` free.
        self.closed.cancel();
        let _ = self.half.close().await;
    }
}
