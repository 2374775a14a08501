//! Calls the gateway on its Unix socket whenever it rings. See [`arq_wire::socket`].

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use arq_wire::UnixSocket;
use arq_wire::socket::{BELL, FOLDER, SOCKET, Token};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::net::unix::pipe::{OpenOptions, Receiver};

pub struct Bell {
    fifo: Receiver,
    token: Token,
    /// It starts as true: the gateway may have rung before the FIFO was open.
    has_rung: bool,
}

impl Bell {
    /// Fails in a sandbox that has no such folder.
    pub fn open() -> io::Result<Self> {
        // With a writer of its own, the FIFO does not end after each ring.
        let fifo = OpenOptions::new()
            .read_write(true)
            .open_receiver(Path::new(FOLDER).join(BELL))?;
        let mut token = Token::default();
        File::open("/dev/urandom")?.read_exact(&mut token)?;
        Ok(Self {
            fifo,
            token,
            has_rung: true,
        })
    }

    /// Waits for a ring. Cancelling it loses nothing.
    pub async fn rung(&mut self) -> Call {
        if !std::mem::take(&mut self.has_rung) && self.fifo.read(&mut [0; 256]).await.is_err() {
            return std::future::pending().await;
        }
        Call(self.token)
    }
}

/// The answer to one ring.
pub struct Call(Token);

impl Call {
    pub async fn connect(self) -> io::Result<UnixSocket> {
        let socket = UnixStream::connect(Path::new(FOLDER).join(SOCKET)).await?;
        let mut socket = UnixSocket::new(&socket.into_std()?)?;
        socket.write_all(&self.0).await?;
        Ok(socket)
    }
}
