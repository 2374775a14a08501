//! Finds out, from inside a Pod, whether its NetworkPolicy is in force.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpStream};
use std::thread;
use std::time::Duration;

use arq_wire::pod::{CUT_OFF, FORBIDDEN_ADDRESS, REACHED};

/// The errors that a NetworkPolicy can cause. Others, such as a lack of descriptors, prove nothing.
const BLOCKED: [ErrorKind; 5] = [
    ErrorKind::TimedOut,
    ErrorKind::ConnectionRefused,
    ErrorKind::HostUnreachable,
    ErrorKind::NetworkUnreachable,
    ErrorKind::PermissionDenied,
];
/// How often a probe tries to connect, so that one lost packet does not pass for a policy.
const ATTEMPTS: u32 = 4;
const ATTEMPT_TIMEOUT: Duration = Duration::from_millis(250);
/// How far apart attempts start in `furnish`, which must end before the kubelet's next look at it.
const BRISK: Duration = Duration::from_millis(50);

/// `arq-guest probe ADDRESS`: says whether the address answers.
pub fn probe(address: &str) -> io::Result<()> {
    let answers = answers(address, ATTEMPT_TIMEOUT)?;
    println!("{}", if answers { REACHED } else { CUT_OFF });
    Ok(())
}

/// `arq-guest await-cut-off ADDRESS`: ends once the address does not answer.
pub fn wait_until_cut_off(address: &str) -> io::Result<()> {
    while answers(address, ATTEMPT_TIMEOUT)? {
        thread::sleep(ATTEMPT_TIMEOUT);
    }
    Ok(())
}

/// The part of `furnish`. False if it cannot tell, or was not asked.
pub fn is_cut_off_already() -> bool {
    std::env::var(FORBIDDEN_ADDRESS).is_ok_and(|it| matches!(answers(&it, BRISK), Ok(false)))
}

/// Starts an attempt at each `interval`.
fn answers(address: &str, interval: Duration) -> io::Result<bool> {
    let address: SocketAddr = address.parse().map_err(io::Error::other)?;
    let attempts = Vec::from_iter((0..ATTEMPTS).map(|number| {
        thread::spawn(move || {
            thread::sleep(interval * number);
            TcpStream::connect_timeout(&address, ATTEMPT_TIMEOUT).map(drop)
        })
    }));
    for attempt in attempts {
        match attempt.join().unwrap_or(Err(ErrorKind::Other.into())) {
            Ok(()) => return Ok(true),
            Err(error) if BLOCKED.contains(&error.kind()) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(false)
}
