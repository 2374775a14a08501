//! The two ends of a channel: what the handler keeps, and what the channel's task owns.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use bytes::Bytes;
use russh::server::{Handle, Msg};
use russh::{Channel, ChannelWriteHalf, Sig};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::input::{InputReceiver, InputSender};
use super::leaked::LeakedChannels;
use crate::model::error::{self, Error};
use crate::session::{ChannelIo, Exit, Output, Requests, Stream, WindowSize};

const STDERR: u32 = 1;
const WAITING_SIGNALS: usize = 16;

/// The handler's end. Dropping it tells the task that the client is gone.
pub struct ChannelHandle {
    /// First, so that a task that finds its input cut off already knows why.
    closed: DropGuard,
    pub feed: InputSender,
    input_ended: Arc<AtomicBool>,
    pub sizes: watch::Sender<WindowSize>,
    pub signals: mpsc::Sender<&'static str>,
}

impl ChannelHandle {
    pub fn end_input(&self) {
        self.input_ended.store(true, Ordering::Relaxed);
        self.feed.end();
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
    closed: CancellationToken,
}

/// The task's end, before it has the channel to write to.
pub struct PendingChannel {
    input: InputReceiver,
    requests: Requests,
    input_ended: Arc<AtomicBool>,
    leaked: Arc<LeakedChannels>,
    closed: CancellationToken,
}

pub fn ends(
    (feed, input): (InputSender, InputReceiver),
    leaked: Arc<LeakedChannels>,
) -> (ChannelHandle, PendingChannel) {
    let input_ended = Arc::new(AtomicBool::new(false));
    let closed = CancellationToken::new();
    let (sizes, size_changes) = watch::channel(WindowSize::default());
    let (signals, waiting_signals) = mpsc::channel(WAITING_SIGNALS);
    let route = ChannelHandle {
        closed: closed.clone().drop_guard(),
        feed,
        input_ended: input_ended.clone(),
        sizes,
        signals,
    };
    (
        route,
        PendingChannel {
            input,
            requests: Requests {
                sizes: size_changes,
                signals: waiting_signals,
                on_resize: None,
            },
            input_ended,
            leaked,
            closed,
        },
    )
}

impl PendingChannel {
    pub fn attach(self, channel: Channel<Msg>, handle: Handle) -> (ChannelIo, Arc<Writer>) {
        // With its read half dropped, russh delivers through the handler alone.
        let (_, half) = channel.split();
        let writer = Arc::new(Writer {
            half,
            handle,
            ended: AtomicBool::new(false),
            input_ended: self.input_ended,
            leaked: self.leaked,
            closed: self.closed.clone(),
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
    pub async fn finish(&self, outcome: Result<Exit, Error>, terminal: bool) {
        let status = match outcome {
            Ok(Exit::Status(status)) => Some(status),
            Ok(Exit::Abandoned) => None,
            Ok(Exit::Signal { name, core_dumped }) => {
                let (message, language) = Default::default();
                let _ = self
                    .handle
                    .exit_signal_request(
                        self.half.id(),
                        Sig::Custom(name),
                        core_dumped,
                        message,
                        language,
                    )
                    .await;
                None
            }
            Err(failure) => {
                tracing::warn!(cause = failure.to_string(), "session failed");
                let line_end = if terminal { "\r\n" } else { "\n" };
                self.write(Stream::Stderr, format!("arq: {failure}{line_end}").into())
                    .await;
                Some(error::EXIT_STATUS)
            }
        };
        tracing::info!(status, "session ended");
        if let Some(status) = status {
            let _ = self.half.exit_status(status).await;
        }
        self.end().await;
        self.close().await;
    }

    pub async fn close(&self) {
        let both_ended =
            self.ended.load(Ordering::Relaxed) && self.input_ended.load(Ordering::Relaxed);
        self.leaked.before_close(both_ended, &self.closed).await;
        // First, so that a client that has seen the close finds its place under `max_channels` free.
        self.closed.cancel();
        let _ = self.half.close().await;
    }
}
