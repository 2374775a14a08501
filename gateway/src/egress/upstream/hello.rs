//! Reads how a connection to port 443 begins, which is then passed on undecrypted.
//!
//! One address may serve many names there, so the server must not be asked for another than the one
//! that was allowed. TLS names its server in the clear. SSH has no such name, and some git hosts
//! offer it on this port.

use rustls::server::Acceptor;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::model::hosts::HostName;

const MAX_HELLO: usize = 64 << 10;
const SSH: &[u8; 4] = b"SSH-";
/// RFC 4253 section 4.2.
const MAX_SSH_VERSION: usize = 255;

/// Whether the connection is TLS to `host`, or SSH at both ends. Until that is known, the server
/// gets nothing but an SSH client's version line.
pub async fn pass_hello(
    client: &mut (impl AsyncRead + AsyncWrite + Unpin),
    server: &mut (impl AsyncRead + AsyncWrite + Unpin),
    host: &HostName,
) -> Option<()> {
    let mut start = [0; SSH.len()];
    client.read_exact(&mut start).await.ok()?;
    if start != *SSH {
        let (hello, server_name) = read_client_hello(client, start.into()).await?;
        (server_name == *host).then_some(())?;
        return server.write_all(&hello).await.ok();
    }
    let mut version = Vec::from(start);
    while !version.ends_with(b"\n") {
        (version.len() < MAX_SSH_VERSION).then_some(())?;
        version.push(client.read_u8().await.ok()?);
    }
    // It goes first, since a server that shares its port with TLS waits to hear which is spoken.
    server.write_all(&version).await.ok()?;
    server.read_exact(&mut start).await.ok()?;
    (start == *SSH).then_some(())?;
    client.write_all(SSH).await.ok()
}

/// `bytes` and all that was read after them, and the name that they ask for.
async fn read_client_hello(
    client: &mut (impl AsyncRead + Unpin),
    mut bytes: Vec<u8>,
) -> Option<(Vec<u8>, HostName)> {
    let mut acceptor = Acceptor::default();
    let mut parsed = 0;
    bytes.reserve(4096);
    while bytes.len() < MAX_HELLO {
        while parsed < bytes.len() {
            let count = acceptor.read_tls(&mut &bytes[parsed..]).ok()?;
            parsed += (count > 0).then_some(count)?;
            if let Some(accepted) = acceptor.accept().ok()? {
                let server_name = accepted.client_hello().server_name()?.parse().ok()?;
                return Some((bytes, server_name));
            }
        }
        if client.read_buf(&mut bytes).await.ok()? == 0 {
            return None;
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether it passes, and what the server has got by then.
    async fn begin(from_client: &str, from_server: &str) -> (bool, String) {
        let mut client = tokio::io::join(from_client.as_bytes(), Vec::new());
        let mut server = tokio::io::join(from_server.as_bytes(), Vec::new());
        let host = "example.com".parse().unwrap();
        let passed = pass_hello(&mut client, &mut server, &host).await.is_some();
        (passed, String::from_utf8(server.into_inner().1).unwrap())
    }

    #[tokio::test]
    async fn an_ssh_version_opens_the_way_only_to_an_ssh_server() {
        let version = "SSH-2.0-client\r\n";
        let smuggling = format!("{version}GET / HTTP/1.1\r\nHost: example.org\r\n\r\n");
        let endless = format!("SSH-{}\n", "x".repeat(MAX_SSH_VERSION));
        for (client, server, passes, sent) in [
            (version, "SSH-2.0-server\r\n", true, version),
            (&smuggling, "HTTP/1.1 400 Bad Request\r\n", false, version),
            (&endless, "SSH-2.0-server\r\n", false, ""),
            ("GET / HTTP/1.1\r\n\r\n", "SSH-2.0-server\r\n", false, ""),
        ] {
            assert_eq!(begin(client, server).await, (passes, sent.into()));
        }
    }
}
