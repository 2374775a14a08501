//! What the commands on a sandbox's files share.

use std::io::{self, BufWriter, Write};
use std::pin::pin;
use std::time::Duration;

use arq_files::path;
use futures_util::StreamExt;
use tokio::time::timeout;
use tokio_util::io::ReaderStream;

use crate::auth::Action;
use crate::control::gate::{Authorized, Gate};
use crate::control::name_arg::NameArg;
use crate::control::output::Console;
use crate::files::job::{self, Job};
use crate::model::error::Error;
use crate::sandbox::Sandbox;
use crate::session::Stream;

pub const PIPE_SIZE: usize = 256 << 10;
const MAX_NAMED: usize = 5;
/// Output that waits this long for its client is going unread.
const STALL: Duration = Duration::from_secs(3);

/// An ephemeral sandbox is refused, as it `cannot` what is asked.
pub async fn persistent(
    gate: &mut Gate<'_>,
    action: Action,
    arg: &NameArg,
    cannot: &str,
) -> Result<Authorized<Sandbox>, Error> {
    let found = gate.sandbox(action, arg).await?;
    let meta = &found.subject().meta;
    if meta.ephemeral {
        let profile = &meta.name.profile;
        return Err(Error::invalid(format!(
            "the profile {profile} is ephemeral, and its sandboxes cannot {cannot}"
        )));
    }
    Ok(found)
}

/// Runs a job whose output is the command's stdout, as it stands. If that goes unread, as behind a
/// pager, the job is given up as soon as it `is_in_the_way` of another.
pub async fn to_stdout<T: Send + 'static>(
    console: &mut Console,
    is_in_the_way: impl Fn() -> bool + Sync,
    work: impl FnOnce(&Job, &mut dyn Write) -> io::Result<T> + Send + 'static,
) -> Result<T, Error> {
    let (near, far) = tokio::io::duplex(PIPE_SIZE);
    let working = job::run(move |job| {
        work(
            job,
            &mut BufWriter::with_capacity(PIPE_SIZE, job.blocking(far)),
        )
    });
    let output = console.channel().output.clone();
    let copying = async {
        let mut pieces = ReaderStream::with_capacity(near, PIPE_SIZE);
        while let Some(Ok(piece)) = pieces.next().await {
            let mut writing = pin!(output.write(Stream::Stdout, piece));
            while timeout(STALL, &mut writing).await.is_err() {
                if is_in_the_way() {
                    let message =
                        "the output is cut short, as it went unread and held up another command";
                    return Err(Error::conflict(message).with_hint("save it to a file"));
                }
            }
        }
        Ok(())
    };
    tokio::select! {
        done = async { tokio::try_join!(working, copying) } => Ok(done?.0),
        () = console.interrupted() => Err(Error::conflict("interrupted")),
    }
}

/// Tells of some paths, if there are any.
pub async fn note_paths(console: &Console, what: &str, paths: &[Vec<u8>]) {
    let mut named = Vec::from_iter(paths.iter().take(MAX_NAMED).map(|it| path::shown(it)));
    named
        .extend((paths.len() > MAX_NAMED).then(|| format!("and {} more", paths.len() - MAX_NAMED)));
    if !named.is_empty() {
        console.note(&format!("{what}: {}", named.join(", "))).await;
    }
}

pub const INEXACT: &str = "these could not be read, or changed meanwhile";
pub const NO_PLACE: &str =
    "these were left out, as the new sandbox has a mount or a shared home there";
