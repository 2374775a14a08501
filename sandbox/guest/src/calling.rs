//! Calls the gateway on its Unix socket. See [`arq_wire::socket`].

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use arq_wire::UnixSocket;
use arq_wire::socket::{FOLDER, PRESENCE, SOCKET, Token};
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::time::{Instant, sleep};

use crate::link;
use crate::state::Guest;

/// The pause between calls is an eighth of the time since the last link, within these.
const MIN_PAUSE: Duration = Duration::from_millis(1);
const MAX_PAUSE: Duration = Duration::from_millis(200);

/// Serves one link after another. It fails at once in a sandbox that has no such folder.
pub async fn keep_calling(guest: Rc<Guest>) -> io::Result<()> {
    let presence = File::open(Path::new(FOLDER).join(PRESENCE))?;
    // The gateway has it for a moment whenever it looks.
    while presence.try_lock_shared().is_err() {
        sleep(MAX_PAUSE / 10).await;
    }
    let mut token = Token::default();
    File::open("/dev/urandom")?.read_exact(&mut token)?;
    let mut alone_since = Instant::now();
    loop {
        if let Ok(socket) = call(&token).await {
            let _ = link::serve(guest.clone(), socket).await;
            alone_since = Instant::now();
        }
        sleep((alone_since.elapsed() / 8).clamp(MIN_PAUSE, MAX_PAUSE)).await;
    }
}

async fn call(token: &Token) -> io::Result<UnixSocket> {
    let socket = UnixStream::connect(Path::new(FOLDER).join(SOCKET)).await?;
    let mut socket = UnixSocket::new(&socket.into_std()?)?;
    socket.write_all(token).await?;
    Ok(socket)
}
