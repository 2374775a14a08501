//! A bare TCP peer of the gateway, which never finishes logging in.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;

use arq_tests::{Gateway, PATIENCE};

pub struct RawPeer(BufReader<TcpStream>);

impl RawPeer {
    /// Connects and waits for the server's version line, so the server has counted the connection.
    #[track_caller]
    pub fn connect(gateway: &Gateway) -> Self {
        let stream = TcpStream::connect(gateway.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let (mut reader, mut version) = (BufReader::new(stream), String::new());
        reader.read_line(&mut version).unwrap();
        assert!(
            version.starts_with("SSH-2.0-"),
            "the server said {version:?}"
        );
        Self(reader)
    }

    /// Returns whether the connection took the bytes.
    pub fn send(&mut self, bytes: &[u8]) -> bool {
        self.0.get_mut().write_all(bytes).is_ok()
    }

    /// Returns every algorithm name in the server's KEXINIT (RFC 4253, section 7.1).
    pub fn offered_algorithms(mut self) -> Vec<String> {
        self.send(b"SSH-2.0-test\r\n");
        // Packet length, padding length, message number and cookie.
        self.0.read_exact(&mut [0; 4 + 1 + 1 + 16]).unwrap();
        let mut names = Vec::new();
        for _ in 0..8 {
            let mut len = [0; 4];
            self.0.read_exact(&mut len).unwrap();
            let list = io::read_to_string((&mut self.0).take(u32::from_be_bytes(len).into()));
            names.extend(list.unwrap().split(',').map(String::from));
        }
        names
    }

    #[track_caller]
    pub fn expect_close(mut self) {
        if let Err(error) = io::copy(&mut self.0, &mut io::sink()) {
            assert_eq!(
                error.kind(),
                ErrorKind::ConnectionReset,
                "the connection stays open"
            );
        }
    }
}
