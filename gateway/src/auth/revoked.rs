//! The `revoked_keys` file: public keys one a line, or a key revocation list.

use std::collections::HashSet;

use aws_lc_rs::digest::{self, SHA1_FOR_LEGACY_USE_ONLY, SHA256};
use russh::keys::Certificate;
use russh::keys::ssh_encoding::Encode;
use russh::keys::ssh_key::public::KeyData;

use super::files::KeyFile;
use super::{key_line, krl};
use crate::model::text;

#[derive(Debug, Default)]
pub struct Revoked {
    /// Keys in wire form, and SHA-1 and SHA-256 digests of that form.
    keys: HashSet<Vec<u8>>,
    certificates: Vec<krl::Certificates>,
}

impl Revoked {
    /// Adds the entries of `file` that can be read. Any other may be the one that matters, so it is
    /// an error.
    pub(super) fn read(&mut self, file: &KeyFile) -> Result<(), String> {
        let path = file.path.display();
        let bytes = file
            .content
            .as_ref()
            .map_err(|error| format!("{path}: {error}"))?;
        if let Some(list) = bytes.strip_prefix(krl::MAGIC) {
            let list = krl::parse(list).map_err(|_| {
                format!("{path}: the revocation list is damaged, or of a newer format")
            })?;
            self.keys = list.keys;
            self.certificates = list.certificates;
            return Ok(());
        }
        let mut whole = Ok(());
        for (number, line) in text::entries(&text::decode(bytes)) {
            let key = match Certificate::from_openssh(line) {
                Ok(certificate) => Ok(certificate.public_key().clone()),
                Err(_) => key_line::parse(line).map(|line| line.key),
            };
            self.keys.extend(key.iter().map(wire_form));
            let read = key_line::check_single(line).and(key.map(drop));
            whole = whole.and(read.map_err(|why| format!("{path}:{number}: {why}")));
        }
        whole
    }

    pub fn holds_key(&self, key: &KeyData) -> bool {
        let blob = wire_form(key);
        self.keys.contains(&blob)
            || [&SHA1_FOR_LEGACY_USE_ONLY, &SHA256]
                .into_iter()
                .any(|hash| self.keys.contains(digest::digest(hash, &blob).as_ref()))
    }

    pub fn holds_certificate(&self, certificate: &Certificate) -> bool {
        let authority = wire_form(certificate.signature_key());
        self.holds_key(certificate.public_key())
            || self.holds_key(certificate.signature_key())
            || self
                .certificates
                .iter()
                .any(|set| set.holds(&authority, certificate.serial(), certificate.key_id()))
    }
}

fn wire_form(key: &KeyData) -> Vec<u8> {
    // Encoding into a vector cannot fail.
    key.encode_vec().unwrap_or_default()
}
