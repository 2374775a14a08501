//! Tells the sandbox's own connections from those of its services, which share its loopback.
//!
//! A service is in another container, so none of the processes that can be seen here has its socket.

use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::procfs;

/// The kernel's table is read in pieces, so it can skip a row while others come and go.
const LOOKS: usize = 3;

/// A row of /proc/net/tcp.
#[derive(Debug, PartialEq)]
struct Socket {
    ends: (SocketAddr, SocketAddr),
    uid: u32,
    inode: u64,
}

/// Whether a process of the sandbox holds the socket that has connected `from` one address `to`
/// another. When in doubt, none does.
pub fn is_own(from: SocketAddr, to: SocketAddr) -> bool {
    let find = |_| {
        let tables = ["/proc/net/tcp", "/proc/net/tcp6"].into_iter();
        tables
            .filter_map(|it| fs::read_to_string(it).ok())
            .find_map(|table| {
                let mut sockets = table.lines().filter_map(Socket::parse);
                sockets.find(|socket| socket.ends == (from, to))
            })
    };
    (0..LOOKS)
        .find_map(find)
        .is_some_and(|socket| procfs::pids().any(|pid| socket.is_held_by(pid)))
}

impl Socket {
    fn parse(row: &str) -> Option<Self> {
        let fields: Vec<&str> = row.split_whitespace().collect();
        Some(Self {
            ends: (address(fields.get(1)?)?, address(fields.get(2)?)?),
            uid: fields.get(7)?.parse().ok()?,
            inode: fields.get(9)?.parse().ok()?,
        })
    }

    fn is_held_by(&self, pid: i32) -> bool {
        // In a root sandbox, apt downloads as another user, whose descriptors cannot be read.
        if self.uid != rustix::process::getuid().as_raw() {
            let process = fs::metadata(format!("/proc/{pid}"));
            return self.inode != 0 && process.is_ok_and(|it| it.uid() == self.uid);
        }
        let link = format!("socket:[{}]", self.inode);
        let descriptors = fs::read_dir(format!("/proc/{pid}/fd"))
            .into_iter()
            .flatten();
        let mut targets = descriptors
            .flatten()
            .filter_map(|it| fs::read_link(it.path()).ok());
        targets.any(|target| target == Path::new(&link))
    }
}

/// `ADDRESS:PORT` in hexadecimal, where the address is in words of the machine's byte order.
fn address(text: &str) -> Option<SocketAddr> {
    let (words, port) = text.split_once(':')?;
    let mut bytes = Vec::new();
    for start in (0..words.len()).step_by(8) {
        bytes.extend(
            u32::from_str_radix(words.get(start..start + 8)?, 16)
                .ok()?
                .to_ne_bytes(),
        );
    }
    let ip = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(v4) => IpAddr::from(v4),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?).to_canonical(),
    };
    Some(SocketAddr::new(ip, u16::from_str_radix(port, 16).ok()?))
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_connection_is_our_own_only_while_one_of_our_processes_holds_it() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let to = listener.local_addr().unwrap();
        let caller = TcpStream::connect(to).unwrap();
        let (_accepted, from) = listener.accept().unwrap();
        assert!(is_own(from, to));
        assert!(!is_own(from, SocketAddr::new(to.ip(), 1)));
        drop(caller);
        // Another test's child may have it until that child runs its program.
        let is_given_up = |_| {
            std::thread::sleep(std::time::Duration::from_millis(10));
            !is_own(from, to)
        };
        assert!((0..500).any(is_given_up));
    }

    #[test]
    fn an_ipv4_address_in_an_ipv6_socket_reads_as_ipv4() {
        let words = [[0; 4], [0; 4], [0, 0, 255, 255], [127, 0, 0, 1]];
        let text = words
            .map(|it| format!("{:08X}", u32::from_ne_bytes(it)))
            .concat();
        assert_eq!(
            address(&format!("{text}:0C38")),
            "127.0.0.1:3128".parse().ok()
        );
    }
}
