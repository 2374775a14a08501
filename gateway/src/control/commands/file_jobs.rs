//! What the commands on a sandbox's files share.

use std::io::{self, BufWriter, Write};

use arq_files::path;
use futures_util::StreamExt;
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

/// Runs a job whose output is the command's stdout, as it stands.
pub async fn to_stdout<T: Send + 'static>(
    console: &mut Console,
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
            output.write(Stream::Stdout, piece).await;
        }
    };
    tokio::select! {
        (done, ()) = async { tokio::join!(working, copying) } => done,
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
