//! Structured logs on stderr.

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::time::Duration;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::log_queue::LogQueue;

/// How long the exit waits for a reader of the log who has stalled.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// Writes out the lines that still wait when it is dropped.
pub struct FlushGuard(Arc<LogQueue>);

impl Drop for FlushGuard {
    fn drop(&mut self) {
        self.0.drain(FLUSH_TIMEOUT);
    }
}

pub fn start(format: Format, level: LevelFilter) -> io::Result<FlushGuard> {
    let queue = LogQueue::start(io::stderr(), |count| {
        tracing::error!(count, "log lines dropped: stderr was not read fast enough");
    })?;
    // Libraries stay silent at every level: bollard and russh log request bodies and packets,
    // which hold the values of variables.
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    let lines = tracing_subscriber::fmt::layer()
        .with_target(false)
        .with_writer(queue.clone())
        .log_internal_errors(false);
    let lines = match format {
        Format::Text => lines.with_ansi(io::stderr().is_terminal()).boxed(),
        Format::Json => lines
            .json()
            .flatten_event(true)
            .with_span_list(false)
            .boxed(),
    };
    tracing_subscriber::registry().with(lines).with(ours).init();
    Ok(FlushGuard(queue))
}
