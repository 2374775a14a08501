//! Reads the server's name from the start of a TLS connection, which is passed on undecrypted.

use rustls::server::Acceptor;
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::model::hosts::HostName;

const MAX_HELLO: usize = 64 << 10;

pub struct ClientHello {
    /// All that was read, which the server must still get.
    pub bytes: Vec<u8>,
    pub server_name: HostName,
}

/// `None` if the client sends anything else, or names no server.
pub async fn read_hello(client: &mut (impl AsyncRead + Unpin)) -> Option<ClientHello> {
    let mut acceptor = Acceptor::default();
    let mut bytes = Vec::with_capacity(4096);
    while bytes.len() < MAX_HELLO {
        let start = bytes.len();
        if client.read_buf(&mut bytes).await.ok()? == 0 {
            return None;
        }
        let mut fresh = &bytes[start..];
        while !fresh.is_empty() {
            if acceptor.read_tls(&mut fresh).ok()? == 0 {
                return None;
            }
            if let Some(accepted) = acceptor.accept().ok()? {
                let server_name = accepted.client_hello().server_name()?.parse().ok()?;
                return Some(ClientHello { bytes, server_name });
            }
        }
    }
    None
}
