//! Gives the gateway the sandbox's files, through a child that may block.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Stdio;

use arq_files::{Scope, path};
use arq_wire::{Refusal, Stream};

use crate::children::{ChildKind, Children, own_command};
use crate::dial::Socket;
use crate::outcome::StreamOutcome;
use crate::procfs;

/// Answers [`Request::Files`](arq_wire::Request::Files).
pub async fn relay(children: &Children, stream: &mut Stream) -> Result<StreamOutcome, Refusal> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    let mut command = own_command(&["files"]);
    command
        .stdin(OwnedFd::from(theirs.try_clone()?))
        .stdout(OwnedFd::from(theirs))
        .stderr(Stdio::null());
    let child = children.spawn(command, ChildKind::Piped)?;
    let _killed_on_drop = children.kill_on_drop(child.pid);
    ours.set_nonblocking(true)?;
    let socket = Socket::Unix(tokio::net::UnixStream::from_std(ours)?);
    Ok(socket.relay(stream).await)
}

/// `arq-guest files`: serves on stdin and stdout, without the standard library's line buffer.
pub fn serve() -> io::Result<()> {
    let input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    arq_files::serve(input, output, skip_mounts)
}

/// The gateway knows where each mount was made. Renaming a folder above one takes it elsewhere.
fn skip_mounts(scope: &mut Scope) -> io::Result<()> {
    let points = procfs::mount_points()?;
    for graft in &scope.grafts {
        let Ok(real) = Path::new(OsStr::from_bytes(&graft.real)).canonicalize() else {
            continue;
        };
        let inside = points.iter().filter_map(|it| it.strip_prefix(&real).ok());
        for inner in inside.map(|it| it.as_os_str().as_bytes()) {
            let at = path::join(&graft.at, inner);
            if !inner.is_empty() && scope.graft(&at).is_none() {
                scope.skipped.push(at);
            }
        }
    }
    Ok(())
}
