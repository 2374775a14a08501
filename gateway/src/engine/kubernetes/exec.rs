//! `pods/exec`: a WebSocket whose messages each start with the number of a stream.
//!
//! kube's own wrapper moves both directions in one loop, so a full one would stall the other.

use std::future::ready;
use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio_tungstenite::tungstenite::Message;
use tokio_util::io::{CopyToBytes, SinkWriter};

use super::cluster::Cluster;
use super::manifests::SANDBOX;
use crate::engine::{EngineError, Exec, Stream};
use crate::model::names::ResourceName;

const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const STATUS: u8 = 3;
const MAX_ANSWER: usize = 64 << 10;
const INPUT_PIECE: usize = 128 << 10;

/// Shutting its input down ends the whole exec.
pub async fn start(
    cluster: &Cluster,
    pod: &ResourceName,
    argv: Vec<String>,
) -> Result<Exec, EngineError> {
    let connection = cluster.exec(pod, SANDBOX, argv).await?;
    let connection = connection.ok_or_else(|| EngineError::Missing(pod.clone()))?;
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
            let status: Value = serde_json::from_slice(&message[1..]).ok()?;
            // The runtime's own failures, which Docker too gives as output.
            let words = status["message"]
                .as_str()
                .filter(|_| status["reason"] != "NonZeroExitCode")?;
            Some((Stream::Stderr, words.to_owned().into()))
        }
        _ => None,
    }
}

/// Runs one of the guest's commands to its end, and returns the start of all that it printed.
pub async fn ask_guest(
    cluster: &Cluster,
    pod: &str,
    arguments: &[&str],
    stdin: Bytes,
    timeout: Duration,
) -> Result<String, EngineError> {
    let pod = pod.parse().map_err(EngineError::failed)?;
    let argv = [arq_wire::GUEST_PATH]
        .iter()
        .chain(arguments)
        .map(ToString::to_string);
    let Exec {
        mut input,
        mut output,
        ..
    } = start(cluster, &pod, argv.collect()).await?;
    let sending = async {
        // If it has stopped reading, its output says why.
        for piece in stdin.chunks(INPUT_PIECE) {
            if input
                .write_all(piece)
                .await
                .and(input.flush().await)
                .is_err()
            {
                break;
            }
        }
        std::future::pending().await
    };
    let reading = async {
        let mut printed = Vec::new();
        while printed.len() < MAX_ANSWER
            && let Some(frame) = output.next().await
        {
            match frame {
                Ok((_, data)) => printed.extend_from_slice(&data),
                // The server may hang up on input that the program left unread.
                Err(error) if printed.is_empty() => return Err(error),
                Err(_) => break,
            }
        }
        Ok(String::from_utf8_lossy(&printed).into_owned())
    };
    tokio::select! {
        printed = reading => printed,
        never = sending => never,
        () = tokio::time::sleep(timeout) => Err(EngineError::failed(format!("the Pod {pod} did not answer in time; try again"))),
    }
}
