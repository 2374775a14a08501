//! Who gets in, and where to. Only `files` does I/O; every decision is a function of what it read.

mod certificate;
mod files;
mod key_line;
mod keyring;
mod krl;
mod login;
mod options;
mod restrictions;
mod revoked;
mod source;

pub use files::KeyFiles;
pub use keyring::{AuthError, Keyring, Principal, fingerprint};
pub use login::{ControlPrincipal, Target, destination, is_control};

/// Why a line of an `authorized_keys` file would let nobody in.
pub fn check_key_line(line: &str) -> Result<(), String> {
    let line = key_line::parse(line)?;
    key_line::check_strength(&line.key)?;
    options::Options::parse(line.options).map(drop)
}
