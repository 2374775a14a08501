//! A scripted guest, which speaks HTTP/2 frames by hand, so that it can break any rule.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;

use serde_json::Value;

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub const SETTINGS: u8 = 4;
pub const PUSH_PROMISE: u8 = 5;
pub const PING: u8 = 6;
pub const END_HEADERS: u8 = 4;
/// `:status: 200` in HPACK.
pub const STATUS_OK: &[u8] = &[0x88];

pub struct Puppet(pub UnixStream);

impl Puppet {
    pub fn frame(&mut self, kind: u8, flags: u8, stream: u32, body: &[u8]) -> io::Result<()> {
        let length = (body.len() as u32).to_be_bytes();
        self.0
            .write_all(&[&length[1..], &[kind, flags], &stream.to_be_bytes(), body].concat())
    }

    pub fn message(&mut self, stream: u32, json: &str) -> io::Result<()> {
        self.frame(
            DATA,
            0,
            stream,
            &[&(json.len() as u32).to_be_bytes(), json.as_bytes()].concat(),
        )
    }

    /// The next request and its stream, on which the puppet may then send.
    pub fn request(&mut self) -> io::Result<(u32, Value)> {
        loop {
            let mut header = [0; 9];
            self.0.read_exact(&mut header)?;
            let mut body =
                vec![0; u32::from_be_bytes([0, header[0], header[1], header[2]]) as usize];
            self.0.read_exact(&mut body)?;
            let stream = u32::from_be_bytes(header[5..].try_into().unwrap());
            match (header[3], header[4]) {
                (SETTINGS | PING, 0) => {
                    self.frame(header[3], 1, 0, if header[3] == PING { &body } else { &[] })?
                }
                (DATA, _) if body.len() > 4 => {
                    self.frame(HEADERS, END_HEADERS, stream, STATUS_OK)?;
                    return Ok((stream, serde_json::from_slice(&body[4..]).unwrap()));
                }
                _ => {}
            }
        }
    }

    /// Grants requests to listen and refuses others, until one is wanted. Returns that one's stream.
    pub fn await_request(&mut self, is_wanted: impl Fn(&Value) -> bool) -> u32 {
        loop {
            let (stream, request) = self.request().unwrap();
            let reply = match &request["listen"] {
                _ if is_wanted(&request) => return stream,
                Value::Null => r#"{"refused":"unsupported"}"#,
                kind if kind == "agent" => r#"{"listening":{"unix":{"path":"/agent"}}}"#,
                kind if kind == "proxy" => {
                    r#"{"listening":{"tcp":{"host":"localhost","port":3128}}}"#
                }
                _ => r#"{"listening":{"tcp":{"host":"localhost","port":4000}}}"#,
            };
            self.message(stream, reply).unwrap();
        }
    }

    /// Pretends to start the next process, and returns its stream.
    pub fn start(&mut self) -> u32 {
        let stream = self.await_request(|it| it["start"].is_object());
        self.message(stream, r#"{"started":{"process":1}}"#)
            .unwrap();
        stream
    }
}
