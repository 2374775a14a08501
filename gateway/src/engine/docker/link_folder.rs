//! One sandbox's folder under `state_dir/links`, through which its guest calls the gateway.
//!
//! | Path | Is |
//! |---|---|
//! | `shared/` | Mounted read-only in the sandbox. See [`arq_wire::socket`]. |
//! | `token-v1` | The running guest's token. Its time is when that guest started. |
//!
//! Nothing here outlives a run of the guest, so none of it is synced or backed up.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::Duration;

use arq_wire::UnixSocket;
use arq_wire::socket::{PRESENCE, SOCKET, Token};
use aws_lc_rs::constant_time::verify_slices_are_equal;
use tokio::io::AsyncReadExt;
use tokio::net::UnixListener;
use tokio::time::timeout;

use super::untrusted::Untrusted;
use crate::store::file_lock::FileLock;
use crate::store::state_dir::make_private_dir;

pub const SHARED: &str = "shared";
const TOKEN: &str = "token-v1";
/// How long a caller may take over its token, unless it is known to be the guest.
const TOKEN_TIMEOUT: Duration = Duration::from_millis(250);

type Caller = Untrusted<UnixSocket>;

pub struct LinkFolder(pub PathBuf);

impl LinkFolder {
    /// Makes it anew, for a container that is about to be made.
    pub fn make(&self) -> io::Result<()> {
        self.remove()?;
        let shared = self.0.join(SHARED);
        make_private_dir(&shared)?;
        // The sandbox may run as any user. The folder above keeps the host's other users out.
        fs::set_permissions(&shared, Permissions::from_mode(0o755))?;
        File::create(shared.join(PRESENCE))?.set_permissions(Permissions::from_mode(0o444))
    }

    pub fn remove(&self) -> io::Result<()> {
        unless_absent(fs::remove_dir_all(&self.0))
    }

    pub fn exists(&self) -> bool {
        self.0.join(SHARED).join(PRESENCE).exists()
    }

    pub fn forget_token(&self) -> io::Result<()> {
        unless_absent(fs::remove_file(self.0.join(TOKEN)))
    }

    /// The token of the guest that this gateway last started, and how long ago that was.
    pub fn known_guest(&self) -> Option<(Token, Duration)> {
        let path = self.0.join(TOKEN);
        let token = fs::read(&path).ok()?.try_into().ok()?;
        let started = fs::metadata(&path).ok()?.modified().ok()?;
        Some((token, started.elapsed().unwrap_or_default()))
    }

    /// Whether a guest runs that has this folder.
    pub fn has_guest(&self) -> bool {
        FileLock::try_exclusive(&self.0.join(SHARED).join(PRESENCE)).is_ok_and(|it| it.is_none())
    }

    pub fn listen(&self) -> io::Result<Listening> {
        let shared = self.0.join(SHARED);
        let path = shared.join(SOCKET);
        unless_absent(fs::remove_file(&path))?;
        // A socket's address holds 107 bytes, and `state_dir` may be longer.
        let folder = File::open(shared)?;
        let listener =
            UnixListener::bind(format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd()))?;
        fs::set_permissions(&path, Permissions::from_mode(0o666))?;
        Ok(Listening {
            listener: Untrusted::new(listener),
            path,
            token_file: self.0.join(TOKEN),
        })
    }
}

fn unless_absent(removed: io::Result<()>) -> io::Result<()> {
    match removed {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        other => other,
    }
}

/// The socket, which exists only as long as this does.
pub struct Listening {
    listener: Untrusted<UnixListener>,
    path: PathBuf,
    token_file: PathBuf,
}

impl Listening {
    /// Takes the first caller for the guest, and keeps its token. That is sound only in a container
    /// that has just started: all its other processes are started over a link.
    pub async fn first_caller(&self) -> io::Result<Caller> {
        let mut socket = self.accept().await?;
        let token = read_token(&mut socket).await?;
        // On a full disk this link still works, and the next one is an exec.
        let _ = fs::write(&self.token_file, token);
        Ok(socket)
    }

    /// Hangs up on each caller until one has `token`.
    pub async fn caller_with(&self, token: &Token) -> io::Result<Caller> {
        loop {
            let mut socket = self.accept().await?;
            if let Ok(Ok(sent)) = timeout(TOKEN_TIMEOUT, read_token(&mut socket)).await
                && verify_slices_are_equal(&sent, token).is_ok()
            {
                return Ok(socket);
            }
            socket.close().await;
        }
    }

    async fn accept(&self) -> io::Result<Caller> {
        let (socket, _) = self.listener.accept().await?;
        let accepted = Untrusted::new(socket.into_std()?);
        let caller = Untrusted::new(UnixSocket::new(&accepted)?);
        // With its copies open, this close releases nothing.
        accepted.close_here();
        Ok(caller)
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

async fn read_token(socket: &mut Caller) -> io::Result<Token> {
    let mut token = Token::default();
    socket.read_exact(&mut token).await?;
    Ok(token)
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;
    use tokio::net::UnixStream;

    use super::*;

    fn folder(parent: &tempfile::TempDir) -> LinkFolder {
        let folder = LinkFolder(parent.path().join("long".repeat(40)));
        folder.make().unwrap();
        folder
    }

    async fn call(folder: &LinkFolder, words: &[u8]) -> UnixStream {
        let shared = File::open(folder.0.join(SHARED)).unwrap();
        let address = format!("/proc/self/fd/{}/{SOCKET}", shared.as_raw_fd());
        let mut socket = UnixStream::connect(address).await.unwrap();
        socket.write_all(words).await.unwrap();
        socket
    }

    #[tokio::test]
    async fn only_the_first_callers_token_is_heard_again() {
        let parent = tempfile::tempdir().unwrap();
        let folder = folder(&parent);
        let listening = folder.listen().unwrap();
        let _guest = call(&folder, &[1; 32]).await;
        listening.first_caller().await.unwrap();
        drop(listening);
        assert!(!folder.0.join(SHARED).join(SOCKET).exists());

        let (token, _) = folder.known_guest().unwrap();
        let listening = folder.listen().unwrap();
        let mut wrong = call(&folder, &[2; 32]).await;
        let mut silent = call(&folder, &[]).await;
        let _guest = call(&folder, &[1; 33]).await;
        let mut heard = listening.caller_with(&token).await.unwrap();
        assert_eq!(heard.read_u8().await.unwrap(), 1);
        for stranger in [&mut wrong, &mut silent] {
            assert_eq!(stranger.read(&mut [0]).await.unwrap(), 0);
        }

        folder.forget_token().unwrap();
        assert_eq!(folder.known_guest(), None);
    }

    #[test]
    fn a_guest_is_there_for_as_long_as_it_holds_its_lock() {
        let parent = tempfile::tempdir().unwrap();
        let folder = folder(&parent);
        assert!(!folder.has_guest());
        let presence = File::open(folder.0.join(SHARED).join(PRESENCE)).unwrap();
        presence.try_lock_shared().unwrap();
        assert!(folder.has_guest());
        presence.unlock().unwrap();
        assert!(!folder.has_guest());
    }
}
