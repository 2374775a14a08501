//! Decides whose key or certificate this is, from the key files as they stood at one moment.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;

use jiff::Timestamp;
use russh::keys::ssh_key::public::KeyData;
use russh::keys::{Algorithm, Certificate, HashAlg};

use super::certificate;
use super::files::{Contents, KeyFile};
use super::key_line::{self, KeyLine, check_signature, check_strength};
use super::options::Options;
use super::restrictions::Restrictions;
use super::revoked::Revoked;
use super::source::Sources;
use crate::model::names::UserName;
use crate::model::text;

/// Proof that a login was accepted. Only a [`Keyring`] can make one.
#[derive(Debug, Clone)]
pub struct Principal {
    user: UserName,
    restrictions: Restrictions,
    proof: Proof,
}

#[derive(Debug, Clone)]
enum Proof {
    Key(KeyData),
    Certificate(Box<Certificate>),
}

impl Principal {
    pub fn user(&self) -> &UserName {
        &self.user
    }

    pub fn restrictions(&self) -> &Restrictions {
        &self.restrictions
    }
}

/// Why a login was refused: for the log, never for the client.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct AuthError(String);

impl<T: Into<String>> From<T> for AuthError {
    fn from(why: T) -> Self {
        Self(why.into())
    }
}

pub fn fingerprint(key: &KeyData) -> String {
    key.fingerprint(HashAlg::Sha256).to_string()
}

#[derive(Debug)]
struct AuthorizedKey {
    user: UserName,
    place: String,
    /// `None` when the line cannot be enforced, which bars the key on every other line too.
    options: Option<Options>,
}

#[derive(Debug)]
pub struct Keyring {
    users: BTreeSet<UserName>,
    entries: HashMap<KeyData, Vec<AuthorizedKey>>,
    authorities: Vec<KeyData>,
    revoked: Revoked,
    /// If not, nobody is let in.
    revoked_is_whole: bool,
    warnings: Vec<String>,
    /// What an unreadable file lists is unknown, which is not the same as withdrawn.
    unread_users: BTreeSet<UserName>,
    unread_authorities: bool,
}

impl Keyring {
    pub(super) fn new(contents: &Contents) -> Self {
        let mut ring = Self {
            users: contents
                .users
                .iter()
                .map(|(name, _)| name.clone())
                .collect(),
            entries: HashMap::new(),
            authorities: Vec::new(),
            revoked: Revoked::default(),
            revoked_is_whole: true,
            warnings: Vec::new(),
            unread_users: BTreeSet::new(),
            unread_authorities: false,
        };
        for (user, file) in &contents.users {
            if let Some(file) = file {
                ring.unread_users
                    .extend(file.is_unreadable.then(|| user.clone()));
                ring.each_line(file, |ring, place, line| ring.list(user, place, line));
            }
        }
        if let Some(file) = &contents.authorities {
            ring.unread_authorities = file.is_unreadable;
            ring.each_line(file, Self::trust);
        }
        if let Some(Err(why)) = contents
            .revoked
            .as_ref()
            .map(|file| ring.revoked.read(file))
        {
            ring.revoked_is_whole = false;
            ring.warn(format!(
                "{why}; nobody can log in until revoked_keys can be read whole"
            ));
        }
        ring
    }

    fn warn(&mut self, warning: String) {
        self.warnings.push(text::sanitize(&warning));
    }

    fn each_line(&mut self, file: &KeyFile, mut take: impl FnMut(&mut Self, String, KeyLine<'_>)) {
        let path = file.path.display();
        let source = match &file.content {
            Ok(bytes) => text::decode(bytes),
            Err(why) => return self.warn(format!("{path}: {why}; it lets nobody in")),
        };
        if text::entries(&source).next().is_none() {
            self.warn(format!("{path}: there is no key in it; it lets nobody in"));
        }
        for (number, line) in text::entries(&source) {
            match key_line::parse(line).and_then(|line| check_strength(&line.key).map(|()| line)) {
                Ok(parsed) => {
                    if let Err(why) = key_line::check_single(&line[parsed.options.len()..]) {
                        self.warn(format!("{path}:{number}: {why}"));
                    }
                    take(self, format!("{path}:{number}"), parsed);
                }
                Err(why) => self.warn(format!("{path}:{number}: {why}; the line is skipped")),
            }
        }
    }

    fn list(&mut self, user: &UserName, place: String, line: KeyLine<'_>) {
        let options = Options::parse(line.options)
            .map_err(|why| self.warn(format!("{place}: {why}; the key is refused")))
            .ok();
        if options
            .as_ref()
            .and_then(|options| options.from.as_ref())
            .is_some_and(Sources::names_a_host)
        {
            self.warn(format!(
                "{place}: a host name in `from` matches nobody; write addresses"
            ));
        }
        let mut earlier = self.entries.get(&line.key).into_iter().flatten();
        if let Some(other) = earlier.find(|other| other.user != *user) {
            self.warn(format!(
                "{place}: this key of {user} is also listed for {} at {}; it is refused for both",
                other.user, other.place
            ));
        }
        self.entries
            .entry(line.key)
            .or_default()
            .push(AuthorizedKey {
                user: user.clone(),
                place,
                options,
            });
    }

    fn trust(&mut self, place: String, line: KeyLine<'_>) {
        match line.options {
            "" | "cert-authority" => self.authorities.push(line.key),
            _ => self.warn(format!(
                "{place}: the gateway cannot enforce options on an authority; the line is skipped"
            )),
        }
    }

    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// How many lines let `user` in, from some address.
    pub fn usable_keys(&self, user: &UserName, now: Timestamp) -> usize {
        let usable = self
            .entries
            .keys()
            .filter_map(|key| self.entries_of(key).ok());
        usable
            .flatten()
            .filter(|entry| entry.user == *user)
            .filter_map(|entry| entry.options.as_ref())
            .filter(|options| options.expiry.is_none_or(|expiry| expiry >= now))
            .count()
    }

    pub fn trusts_certificates(&self) -> bool {
        self.revoked_is_whole && !self.authorities.is_empty()
    }

    fn revoked(&self) -> Result<&Revoked, AuthError> {
        self.revoked_is_whole
            .then_some(&self.revoked)
            .ok_or("revoked_keys cannot be read".into())
    }

    fn entries_of(&self, key: &KeyData) -> Result<&[AuthorizedKey], AuthError> {
        if self.revoked()?.holds_key(key) {
            return Err("the key is revoked".into());
        }
        let entries = self.entries.get(key).ok_or("the key is not listed")?;
        if entries.windows(2).any(|pair| pair[0].user != pair[1].user) {
            return Err("the key is listed under two users".into());
        }
        match entries.iter().find(|entry| entry.options.is_none()) {
            Some(entry) => Err(format!(
                "the key has an option at {} that cannot be enforced",
                entry.place
            )
            .into()),
            None => Ok(entries),
        }
    }

    /// Whether the operator has taken an earlier login's right away. Expiry does not count, as with
    /// sshd, and neither does a file that cannot be read.
    pub fn has_revoked(&self, principal: &Principal) -> bool {
        let (may_be_listed, is_revoked) = match &principal.proof {
            Proof::Key(key) => {
                let mut entries = self.entries.get(key).into_iter().flatten();
                let is_listed = entries.any(|entry| entry.user == principal.user);
                (
                    is_listed || self.unread_users.contains(&principal.user),
                    self.revoked.holds_key(key),
                )
            }
            Proof::Certificate(certificate) => (
                self.unread_authorities || self.authorities.contains(certificate.signature_key()),
                self.revoked.holds_certificate(certificate),
            ),
        };
        !self.users.contains(&principal.user) || is_revoked || !may_be_listed
    }

    /// Whether to ask for a signature. An offer hides whether the key comes in a certificate.
    pub fn check_offer(
        &self,
        key: &KeyData,
        signature: &Algorithm,
        address: IpAddr,
        now: Timestamp,
    ) -> Result<(), AuthError> {
        check_strength(key)?;
        check_signature(signature)?;
        if self.trusts_certificates() {
            return Ok(());
        }
        self.authenticate_key(key, address, now).map(drop)
    }

    /// As with sshd, the first line whose conditions hold decides.
    pub fn authenticate_key(
        &self,
        key: &KeyData,
        address: IpAddr,
        now: Timestamp,
    ) -> Result<Principal, AuthError> {
        let mut why = String::new();
        for AuthorizedKey {
            user,
            place,
            options,
        } in self.entries_of(key)?
        {
            let Some(options) = options else { continue };
            if options.expiry.is_some_and(|expiry| expiry < now) {
                why = format!("the key at {place} has expired");
            } else if options
                .from
                .as_ref()
                .is_some_and(|from| !from.allow(address))
            {
                why = format!("the key at {place} is not allowed from this address");
            } else {
                return Ok(Principal {
                    user: user.clone(),
                    restrictions: options.restrictions.clone(),
                    proof: Proof::Key(key.clone()),
                });
            }
        }
        Err(why.into())
    }

    /// The first principal that is a configured user names the user.
    pub fn authenticate_certificate(
        &self,
        certificate: &Certificate,
        address: IpAddr,
        now: Timestamp,
    ) -> Result<Principal, AuthError> {
        if !self.authorities.contains(certificate.signature_key()) {
            return Err("the certificate's authority is not trusted".into());
        }
        if self.revoked()?.holds_certificate(certificate) {
            return Err("the certificate, its key or its authority is revoked".into());
        }
        let restrictions = certificate::restrictions(certificate, address, now)?;
        let user = certificate
            .valid_principals()
            .iter()
            .find_map(|principal| self.users.get(principal.as_str()))
            .ok_or("no principal of the certificate is a user")?;
        Ok(Principal {
            user: user.clone(),
            restrictions,
            proof: Proof::Certificate(certificate.clone().into()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::auth::key_line::tests::sample;

    fn file(text: &str) -> Option<KeyFile> {
        Some(KeyFile {
            path: "keys".into(),
            content: Ok(text.into()),
            is_unreadable: false,
        })
    }

    fn admit(users: &[(&str, &str)], revoked: Option<KeyFile>) -> Result<Principal, AuthError> {
        let users = users.iter().map(|(name, keys)| {
            (
                name.parse().unwrap(),
                file(&keys.replace("KEY", &sample(1).1)),
            )
        });
        let ring = Keyring::new(&Contents {
            users: users.collect(),
            authorities: None,
            revoked,
        });
        ring.authenticate_key(&sample(1).0, [192, 0, 2, 1].into(), Timestamp::now())
    }

    #[test]
    fn the_first_line_whose_conditions_hold_decides() {
        let principal = admit(&[("a", "from=\"192.0.2.9\" KEY\nno-pty KEY\nKEY")], None).unwrap();
        assert!(!principal.restrictions().pty);
    }

    #[test]
    fn a_plain_line_does_not_undo_an_unenforceable_one() {
        assert!(admit(&[("a", "KEY\nverify-required KEY")], None).is_err());
    }

    #[test]
    fn a_key_of_two_users_is_neithers() {
        assert!(admit(&[("a", "KEY"), ("b", "expiry-time=\"20000101\" KEY")], None).is_err());
    }

    #[test]
    fn a_damaged_revocation_lets_nobody_in() {
        assert!(admit(&[("a", "KEY")], file("")).is_ok());
        assert!(admit(&[("a", "KEY")], file("ssh-ed25519 AAAAC3")).is_err());
    }
}
