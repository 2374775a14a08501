//! A user who has proved that they hold a key, and what that key is limited to.

use std::net::IpAddr;

use jiff::Timestamp;
use russh::keys::ssh_key::public::KeyData;
use russh::keys::{Certificate, HashAlg};

use super::restrictions::Restrictions;
use crate::model::names::UserName;

/// Proof that a login was accepted. Only a `Keyring` makes one.
#[derive(Debug, Clone, PartialEq)]
pub struct Principal {
    pub(super) user: UserName,
    pub(super) restrictions: Restrictions,
    pub(super) proof: Proof,
    /// Where the login came from.
    pub(super) address: IpAddr,
    pub(super) logged_in_at: Timestamp,
    /// The version of the keyring that last vouched for it.
    pub(super) keyring_version: u64,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Proof {
    Key(KeyData),
    Certificate(Box<Certificate>),
}

impl Principal {
    /// The key that signed the login.
    pub(super) fn key(&self) -> &KeyData {
        match &self.proof {
            Proof::Key(key) => key,
            Proof::Certificate(certificate) => certificate.public_key(),
        }
    }
}

/// A key's SHA-256 fingerprint, as `ssh-keygen -l` prints it.
pub fn fingerprint(key: &KeyData) -> String {
    key.fingerprint(HashAlg::Sha256).to_string()
}
