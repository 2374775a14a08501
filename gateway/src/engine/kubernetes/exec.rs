//! Runs the guest in a Pod through `pods/exec`.
//!
//! That is a WebSocket whose messages each start with the number of a stream. kube's own wrapper moves
//! both directions in one loop, so a full one would stall the other.

use std::future::ready;
use std::io;
use std::time::Duration;

use arq_wire::GUEST_PATH;
use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use tokio::io::AsyncWriteExt;
use tokio_tungstenite::tungstenite::Message;
use tokio_util::io::{CopyToBytes, SinkWriter};

use super::cluster::Cluster;
use super::manifests::SANDBOX;
use crate::engine::{EngineError, Exec, Frames, Stream};
use crate::model::error::Error;

const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const STATUS: u8 = 3;
/// How much of a command's output is read.
const MAX_OUTPUT: usize = 64 << 10;
/// How much of its input goes into one message.
const INPUT_CHUNK: usize = 128 << 10;

/// Starts the guest with these arguments. Shutting the input down ends the whole exec.
pub async fn start_guest(
    cluster: &Cluster,
    pod: &str,
    arguments: &[&str],
) -> Result<Exec, EngineError> {
    start(cluster, pod, [&[GUEST_PATH], arguments].concat()).await
}

async fn start(cluster: &Cluster, pod: &str, argv: Vec<&str>) -> Result<Exec, EngineError> {
    let Some(connection) = cluster.exec(pod, SANDBOX, argv).await? else {
        return Err(EngineError::Missing(pod.parse().map_err(Error::internal)?));
    };
    let (sink, messages) = connection.into_stream().split();
    let frame = |data: Bytes| {
        ready(Ok::<_, io::Error>(Message::binary(
            [&[STDIN], &data[..]].concat(),
        )))
    };
    let input = sink.sink_map_err(io::Error::other).with(frame);
    let broken = cluster.unreachable("its stream broke off");
    let output = messages.filter_map(move |message| {
        ready(match message {
            Ok(Message::Binary(data)) => unframe(data).map(Ok),
            Ok(_) => None,
            Err(_) => Some(Err(broken.clone())),
        })
    });
    Ok(Exec {
        id: pod.to_string(),
        input: Box::pin(SinkWriter::new(CopyToBytes::new(input))),
        output: output.boxed(),
    })
}

fn unframe(message: Bytes) -> Option<(Stream, Bytes)> {
    match message[..] {
        [STDOUT, _, ..] => Some((Stream::Stdout, message.slice(1..))),
        [STDERR, _, ..] => Some((Stream::Stderr, message.slice(1..))),
        [STATUS, ..] => {
            let status: Status = serde_json::from_slice(&message[1..]).ok()?;
            if status.reason.as_deref() == Some("NonZeroExitCode") {
                return None;
            }
            // The runtime could not start the process. Docker gives that as output too.
            Some((Stream::Stderr, status.message?.into()))
        }
        _ => None,
    }
}

/// Runs one of the guest's commands to its end, and returns the start of all that it printed.
pub async fn run_guest(
    cluster: &Cluster,
    pod: &str,
    arguments: &[&str],
    stdin: &[u8],
) -> Result<String, EngineError> {
    let argv = [&[GUEST_PATH], arguments].concat();
    run(cluster, pod, argv, stdin, cluster.timeout).await
}

/// As [`run_guest`], for any program in the Pod and with a deadline of its own.
pub async fn run(
    cluster: &Cluster,
    pod: &str,
    argv: Vec<&str>,
    stdin: &[u8],
    timeout: Duration,
) -> Result<String, EngineError> {
    let mut exec = start(cluster, pod, argv).await?;
    let sending = async {
        for chunk in stdin.chunks(INPUT_CHUNK) {
            // If the guest has stopped reading, its output says why.
            if exec.input.write_all(chunk).await.is_err() || exec.input.flush().await.is_err() {
                break;
            }
        }
        std::future::pending().await
    };
    tokio::select! {
        printed = read_output(exec.output) => printed,
        never = sending => never,
        () = tokio::time::sleep(timeout) => {
            let error = Error::unavailable(format!("the Pod {pod} did not answer in time"));
            Err(error.with_hint("try again").into())
        }
    }
}

async fn read_output(mut output: Frames) -> Result<String, EngineError> {
    let mut printed = Vec::new();
    while printed.len() < MAX_OUTPUT
        && let Some(frame) = output.next().await
    {
        match frame {
            Ok((_, data)) => printed.extend_from_slice(&data),
            Err(error) if printed.is_empty() => return Err(error),
            // The server may hang up on input that the program left unread.
            Err(_) => break,
        }
    }
    Ok(String::from_utf8_lossy(&printed).trim().into())
}
