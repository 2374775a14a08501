//! Reads and writes pipes and terminals without blocking, and with no buffer while they are idle.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use arq_wire::frame::HEADER;
use arq_wire::readiness::watch;
use rustix::buffer::spare_capacity;
use rustix::io::Errno;
use tokio::io::Interest;
pub use tokio::net::unix::pipe::Receiver as Reader;
use tokio::sync::Mutex;

const READ_SIZE: usize = arq_wire::MAX_FRAME as usize - HEADER;
/// Data of this size comes from a bulk transfer.
const BULK: usize = 60 << 10;
const WIDE_PIPE: usize = 256 << 10;

/// A wide pipe wakes its two ends less often. A user may have only so many, so most stay narrow.
pub fn widen(pipe: impl AsFd) {
    let _ = rustix::pipe::fcntl_setpipe_size(pipe, WIDE_PIPE);
}

/// Widens a pipe once it has carried bulk data.
#[derive(Default)]
pub struct Widener(bool);

impl Widener {
    pub fn saw(&mut self, pipe: impl AsFd, data: &[u8]) {
        if data.len() >= BULK && !std::mem::replace(&mut self.0, true) {
            widen(pipe);
        }
    }
}

pub fn reader(fd: OwnedFd) -> io::Result<Reader> {
    rustix::io::ioctl_fionbio(&fd, true)?;
    Reader::from_owned_fd_unchecked(fd)
}

/// Asks for room only when there is none, as the kernel would otherwise wake the guest each time
/// that the program reads.
pub struct Writer {
    fd: Arc<OwnedFd>,
    /// Held by whoever waits for room, since epoll takes each descriptor only once.
    waiting: Mutex<()>,
}

impl AsFd for Writer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

pub fn writer(fd: OwnedFd) -> io::Result<Writer> {
    rustix::io::ioctl_fionbio(&fd, true)?;
    Ok(Writer {
        fd: fd.into(),
        waiting: Mutex::default(),
    })
}

/// What can be read at once, after [`HEADER`] bytes of room. `None` at the end.
pub fn read_now(reader: &Reader) -> io::Result<Option<Vec<u8>>> {
    /// A terminal gives at most this for each read. Less means that there is no more for now.
    const TERMINAL_READ: usize = 4095;
    let mut buffer = Vec::with_capacity(HEADER + READ_SIZE);
    buffer.resize(HEADER, 0);
    while buffer.len() < buffer.capacity() {
        match rustix::io::read(reader, spare_capacity(&mut buffer)) {
            Ok(TERMINAL_READ) | Err(Errno::INTR) => {}
            Err(Errno::AGAIN) if buffer.len() == HEADER => {
                return Err(io::ErrorKind::WouldBlock.into());
            }
            _ => break,
        }
    }
    buffer.shrink_to_fit();
    Ok((buffer.len() > HEADER).then_some(buffer))
}

/// Waits for [`read_now`] to have something. Cancelling it loses nothing.
pub async fn read(reader: &Reader) -> Option<Vec<u8>> {
    loop {
        tokio::task::coop::consume_budget().await;
        reader.readable().await.ok()?;
        if let Ok(read) = reader.try_io(|| read_now(reader)) {
            return read;
        }
    }
}

pub async fn write(writer: &Writer, mut data: &[u8]) -> io::Result<()> {
    tokio::task::coop::consume_budget().await;
    while !data.is_empty() {
        match rustix::io::write(writer, data) {
            Ok(count) => data = &data[count..],
            Err(Errno::AGAIN) => {
                let _turn = writer.waiting.lock().await;
                let room = watch(&writer.fd, Interest::WRITABLE)?;
                room.writable().await?.retain_ready();
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
