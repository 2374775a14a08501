//! Writes netlink(7) messages, by which a process changes the kernel's network settings.

use std::io;

use rustix::io::Errno;
use rustix::net::{
    AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType, socket_with,
};

const MESSAGE_HEADER: usize = 16;
const ATTRIBUTE_HEADER: usize = 4;

pub fn message(kind: u16, flags: i32, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    let length = (MESSAGE_HEADER + body.len()) as u32;
    let flags = (flags | libc::NLM_F_REQUEST) as u16;
    let sequence_and_port = [0; 8];
    [
        &length.to_ne_bytes()[..],
        &kind.to_ne_bytes(),
        &flags.to_ne_bytes(),
        &sequence_and_port,
        &body,
    ]
    .concat()
}

pub fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let length = (ATTRIBUTE_HEADER + value.len()) as u16;
    let mut bytes = [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

pub fn nested(kind: u16, attributes: &[Vec<u8>]) -> Vec<u8> {
    attribute(kind | libc::NLA_F_NESTED as u16, &attributes.concat())
}

pub fn text(kind: u16, value: &str) -> Vec<u8> {
    attribute(kind, &[value.as_bytes(), &[0]].concat())
}

/// In network byte order, as netfilter wants it.
pub fn number(kind: u16, value: i32) -> Vec<u8> {
    attribute(kind, &value.to_be_bytes())
}

/// `None` is the routing protocol. The kernel acts before the call returns, and answers only an error.
pub fn send(protocol: Option<Protocol>, messages: &[u8]) -> io::Result<()> {
    let flags = SocketFlags::CLOEXEC;
    let socket = socket_with(AddressFamily::NETLINK, SocketType::RAW, flags, protocol)?;
    rustix::net::send(&socket, messages, SendFlags::empty())?;
    let mut answer = [0; MESSAGE_HEADER + 4];
    match rustix::net::recv(&socket, &mut answer, RecvFlags::DONTWAIT) {
        Err(Errno::AGAIN) => Ok(()),
        Err(error) => Err(error.into()),
        Ok(_) => {
            let [.., a, b, c, d] = answer;
            let negated = i32::from_ne_bytes([a, b, c, d]);
            Err(io::Error::from_raw_os_error(-negated))
        }
    }
}
