//! Turns the fields of requests, which russh passes on unchecked, into the gateway's own types.

use arq_wire::{Address, WindowSize};
use russh::{Pty, Sig};

/// The signals of RFC 4254 section 6.10.
const SIGNALS: [&str; 13] = [
    "ABRT", "ALRM", "FPE", "HUP", "ILL", "INT", "KILL", "PIPE", "QUIT", "SEGV", "TERM", "USR1",
    "USR2",
];

/// `None` if the port is out of range.
pub fn tcp(host: &str, port: u32) -> Option<Address> {
    Some(Address::Tcp {
        host: host.to_owned(),
        port: port.try_into().ok()?,
    })
}

pub fn unix(path: &str) -> Address {
    Address::Unix {
        path: path.to_owned(),
    }
}

pub fn window_size(columns: u32, rows: u32, width: u32, height: u32) -> WindowSize {
    let clamp = |size| u16::try_from(size).unwrap_or(u16::MAX);
    WindowSize {
        columns: clamp(columns),
        rows: clamp(rows),
        width: clamp(width),
        height: clamp(height),
    }
}

pub fn terminal_modes(modes: &[(Pty, u32)]) -> Vec<(u8, u32)> {
    // russh leaves an end marker in the place of each mode that it does not know.
    let known = modes.iter().filter(|(mode, _)| *mode != Pty::TTY_OP_END);
    known.map(|&(mode, value)| (mode as u8, value)).collect()
}

/// The signal's name without `SIG`, if a client may send it.
pub fn signal(signal: Sig) -> Option<&'static str> {
    let name = match signal {
        Sig::Custom(name) => name,
        known => format!("{known:?}"),
    };
    SIGNALS.into_iter().find(|known| *known == name)
}
