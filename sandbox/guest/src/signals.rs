//! Signal names as SSH spells them (RFC 4254 section 6.10).

use rustix::process::Signal;

const NAMES: [(&str, Signal); 13] = [
    ("ABRT", Signal::ABORT),
    ("ALRM", Signal::ALARM),
    ("FPE", Signal::FPE),
    ("HUP", Signal::HUP),
    ("ILL", Signal::ILL),
    ("INT", Signal::INT),
    ("KILL", Signal::KILL),
    ("PIPE", Signal::PIPE),
    ("QUIT", Signal::QUIT),
    ("SEGV", Signal::SEGV),
    ("TERM", Signal::TERM),
    ("USR1", Signal::USR1),
    ("USR2", Signal::USR2),
];

pub fn named(name: &str) -> Option<Signal> {
    NAMES
        .iter()
        .find(|(known, _)| *known == name)
        .map(|&(_, signal)| signal)
}

/// A signal that the RFC does not list gets the name that sshd gives it.
pub fn name_of(number: i32) -> &'static str {
    NAMES
        .iter()
        .find(|(_, signal)| signal.as_raw() == number)
        .map_or("SIG@openssh.com", |&(name, _)| name)
}
