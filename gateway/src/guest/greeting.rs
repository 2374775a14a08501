//! The first exchange on an exec, which tells a guest from a program that failed to start.

use std::io;
use std::time::Duration;

use arq_wire::{Greeting, VERSION};
use futures_util::TryStreamExt;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;
use tokio_util::io::StreamReader;

use super::host::GuestHost;
use crate::engine::Frames;
use crate::model::error::Error;

const MAX_PRINTED: u64 = 512;
const STARTUP_ERROR_TIMEOUT: Duration = Duration::from_secs(3);

pub enum FirstWords {
    /// A guest whose version we speak. It has had our greeting in return.
    Greeting,
    /// What the exec printed in the place of a greeting.
    Text(String),
}

/// Both of an exec's output streams as one. A guest that has greeted writes only to stdout.
pub fn output_of(output: Frames) -> impl AsyncRead + Unpin + Send {
    StreamReader::new(output.map_ok(|(_, data)| data).map_err(io::Error::other))
}

/// The first few lines of `output`, or as much of them as comes within `wait`.
pub async fn read_printed(output: impl AsyncRead + Unpin, wait: Duration) -> String {
    let mut text = Vec::new();
    let _ = timeout(wait, output.take(MAX_PRINTED).read_to_end(&mut text)).await;
    String::from_utf8_lossy(&text).trim().to_owned()
}

/// Waits for the guest's greeting, and answers it.
pub async fn exchange(
    io: &mut (impl AsyncRead + AsyncWrite + Unpin),
    host: &GuestHost,
    wait: Duration,
) -> Result<FirstWords, Error> {
    let mut start = Vec::new();
    let mut greeting = (&mut *io).take(size_of::<Greeting>() as u64);
    let Ok(read) = timeout(wait, greeting.read_to_end(&mut start)).await else {
        return Err(
            Error::unavailable(format!("the guest in {host} did not answer"))
                .with_hint("try again, or restart the container"),
        );
    };
    read.map_err(|error| broken(host, error))?;
    let greeting = Greeting::try_from(&start[..]).ok();
    match greeting.as_ref().and_then(arq_wire::version_in) {
        None => {
            let printed = read_printed(start.as_slice().chain(io), STARTUP_ERROR_TIMEOUT);
            Ok(FirstWords::Text(printed.await))
        }
        Some(1..=VERSION) => {
            let sent = io.write_all(&arq_wire::greeting()).await;
            sent.map_err(|error| broken(host, error))?;
            Ok(FirstWords::Greeting)
        }
        Some(version) => Err(Error::conflict(format!(
            "the guest in {host} speaks link version {version}"
        ))
        .with_hint("upgrade the gateway, or restart the container")),
    }
}

/// The error for an exec that fails while its link is being opened.
pub fn broken(host: &GuestHost, error: io::Error) -> Error {
    Error::unavailable(format!("the link to the guest in {host} broke ({error})"))
        .with_hint("try again")
        .with_source(error)
}
