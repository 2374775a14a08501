//! The puppet's way into a Pod: a socket in the Pod's `/tmp`, and TLS with the guest's own key.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::OnceLock;

use arq_tests::eventually;
use arq_wire::tls::Key;
use tokio::io::copy_bidirectional;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::crypto::aws_lc_rs;

use crate::kubernetes::rigged::Rigged;

pub struct PuppetPod {
    pub sandbox: Rigged,
    kind: &'static str,
    /// The Pod's `/tmp` and the socket in it, from the first link on.
    door: OnceLock<(String, UnixListener)>,
}

impl PuppetPod {
    /// `kind` is `tls` or `exec`.
    pub fn new(kind: &'static str) -> Self {
        Self {
            sandbox: Rigged::new(&format!("puppet-{kind}")),
            kind,
            door: OnceLock::new(),
        }
    }

    fn listen(&self) -> (String, UnixListener) {
        let mut opened = None;
        eventually("the Pod is furnished", || {
            opened = (self.sandbox.tmp()).and_then(|tmp| Some((File::open(&tmp).ok()?, tmp)));
            opened.is_some()
        });
        let (folder, tmp) = opened.unwrap();
        // A socket's address is too short for the folder's name.
        let [hidden, path] =
            ["new", "puppet"].map(|it| format!("/proc/self/fd/{}/{it}", folder.as_raw_fd()));
        let listener = UnixListener::bind(&hidden).unwrap();
        listener.set_nonblocking(true).unwrap();
        fs::set_permissions(&hidden, Permissions::from_mode(0o777)).unwrap();
        fs::rename(hidden, path).unwrap();
        (tmp, listener)
    }

    pub fn accept(&self) -> io::Result<UnixStream> {
        let (tmp, listener) = self.door.get_or_init(|| self.listen());
        let caller = listener.accept()?.0;
        match self.kind {
            "tls" => decrypt(caller, &fs::read(format!("{tmp}/keys"))?),
            _ => Ok(caller),
        }
    }

    /// Lets the real guest start.
    pub fn make_honest(&self) {
        fs::write(format!("{}/honest", self.door.get().unwrap().0), "").unwrap();
        eventually("the real guest runs", || {
            self.sandbox.ssh.run("true").code == Some(0)
        });
    }
}

/// Answers the gateway's handshake on a thread, and returns the clear text's socket.
fn decrypt(caller: UnixStream, keys: &[u8]) -> io::Result<UnixStream> {
    let (seed, gateway) = keys.split_first_chunk().unwrap();
    let gateway = str::from_utf8(gateway).unwrap().parse().unwrap();
    let key = Key::new(aws_lc_rs::default_provider(), seed).unwrap();
    let tls = TlsAcceptor::from(key.server(gateway).unwrap());
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .build()?;
    let (mut secure, mut clear, puppets) = runtime.block_on(async {
        caller.set_nonblocking(true)?;
        let caller = tokio::net::UnixStream::from_std(caller)?;
        let (clear, puppets) = tokio::net::UnixStream::pair()?;
        io::Result::Ok((tls.accept(caller).await?, clear, puppets.into_std()?))
    })?;
    puppets.set_nonblocking(false)?;
    std::thread::spawn(move || runtime.block_on(copy_bidirectional(&mut secure, &mut clear)));
    Ok(puppets)
}
