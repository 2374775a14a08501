//! Passes an exec's stdin and stdout to the daemon, which then carries the link with no relay.
//!
//! The daemon sends one byte to show that it is alive, and gets one back with the two descriptors.
//! A newer `connect` meets older daemons, so this exchange never changes.

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::SocketAddr;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use tokio::io::{AsyncWriteExt, Interest};

pub const SOCKET: &str = "socket";

/// PID 1's socket. It is abstract, so no clean-up can remove it, and a sandbox's network is its own.
pub fn init_address() -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name("arq-guest")
}

pub fn give(mut daemon: &std::os::unix::net::UnixStream) -> io::Result<()> {
    daemon.read_exact(&mut [0])?;
    let stdin = io::stdin();
    let stdout = io::stdout();
    let descriptors = [stdin.as_fd(), stdout.as_fd()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    rustix::net::sendmsg(
        daemon,
        &[IoSlice::new(&[1])],
        &mut control,
        SendFlags::NOSIGNAL,
    )?;
    Ok(())
}

pub async fn take(giver: &mut tokio::net::UnixStream) -> io::Result<[OwnedFd; 2]> {
    if giver.peer_cred()?.uid() != rustix::process::getuid().as_raw() {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    giver.write_all(&[1]).await?;
    let receive = || {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        rustix::net::recvmsg(
            &*giver,
            &mut [IoSliceMut::new(&mut [0])],
            &mut control,
            RecvFlags::CMSG_CLOEXEC,
        )?;
        let descriptors: Vec<OwnedFd> = match control.drain().next() {
            Some(RecvAncillaryMessage::ScmRights(descriptors)) => descriptors.collect(),
            _ => Vec::new(),
        };
        descriptors
            .try_into()
            .map_err(|_| io::ErrorKind::InvalidData.into())
    };
    giver.async_io(Interest::READABLE, receive).await
}
