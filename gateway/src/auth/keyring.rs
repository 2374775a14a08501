//! Decides whose key or certificate this is, from the key files as they stood at one moment.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;

use jiff::Timestamp;
use russh::keys::ssh_key::public::KeyData;
use russh::keys::{Algorithm, Certificate};

use super::certificate;
use super::files::{Contents, KeyFile};
use super::key_line::{self, KeyLine, check_signature, check_strength};
use super::options::Options;
use super::principal::{Principal, Proof};
use super::revoked::Revoked;
use super::source::Sources;
use crate::config::Config;
use crate::model::names::UserName;
use crate::model::text;

/// Why a login was refused: for the log, never for the client.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct AuthError(String);

impl<T: Into<String>> From<T> for AuthError {
    fn from(why: T) -> Self {
        Self(why.into())
    }
}

/// One line of a user's key file.
#[derive(Debug)]
struct AuthorizedKey {
    user: UserName,
    /// `FILE:LINE`, for messages.
    place: String,
    /// `None` when the line cannot be enforced, which bars the key on every other line too.
    options: Option<Options>,
    is_added: bool,
}

/// The parsed key files.
#[derive(Debug)]
pub struct Keyring {
    /// Goes up by one with each change of the files.
    version: u64,
    users: BTreeSet<UserName>,
    entries: HashMap<KeyData, Vec<AuthorizedKey>>,
    authorities: Vec<KeyData>,
    removals: HashMap<UserName, u64>,
    revoked: Revoked,
    /// Whether all of `revoked_keys` could be read. Nobody can log in while it cannot.
    revoked_is_whole: bool,
    warnings: Vec<String>,
    /// The users whose key file could not be read. Their keys are unknown, not withdrawn.
    unread_users: BTreeSet<UserName>,
    unread_authorities: bool,
}

/// One of a user's keys, as `key ls` tells of it.
pub struct ListedKey {
    pub key: KeyData,
    pub options: String,
    pub is_added: bool,
    pub is_usable: bool,
}

impl Keyring {
    /// Blocks on the disk, and logs no warning.
    pub fn read(config: &Config) -> Self {
        Self::new(&Contents::read(config), 0)
    }

    pub(super) fn new(contents: &Contents, version: u64) -> Self {
        let mut ring = Self {
            version,
            users: contents
                .users
                .iter()
                .map(|(name, _)| name.clone())
                .collect(),
            entries: HashMap::new(),
            authorities: Vec::new(),
            removals: contents.removals.clone(),
            revoked: Revoked::default(),
            revoked_is_whole: true,
            warnings: Vec::new(),
            unread_users: BTreeSet::new(),
            unread_authorities: false,
        };
        for (user, file) in &contents.users {
            if let Some(file) = file {
                if file.is_unreadable {
                    ring.unread_users.insert(user.clone());
                }
                ring.each_line(file, |ring, place, line| ring.list(user, place, line));
            }
        }
        for (user, lines) in &contents.added {
            for line in lines.iter().filter_map(|it| key_line::parse(it).ok()) {
                // A key file wins, whoever's it is.
                ring.entries.entry(line.key).or_insert_with(|| {
                    vec![AuthorizedKey {
                        user: user.clone(),
                        place: format!("the added keys of {user}"),
                        options: Options::parse(line.options).ok(),
                        is_added: true,
                    }]
                });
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
                is_added: false,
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

    pub(super) fn version(&self) -> u64 {
        self.version
    }

    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// How many lines let `user` in, from some address.
    pub fn usable_keys(&self, user: &UserName, now: Timestamp) -> usize {
        self.keys_of(user, now).filter(|it| it.is_usable).count()
    }

    /// One for each line, in no order.
    pub fn keys_of(&self, user: &UserName, now: Timestamp) -> impl Iterator<Item = ListedKey> {
        let all =
            (self.entries.iter()).flat_map(|(key, lines)| lines.iter().map(move |it| (key, it)));
        all.filter(move |(_, line)| line.user == *user)
            .map(move |(key, line)| {
                let options = line.options.as_ref();
                ListedKey {
                    key: key.clone(),
                    options: options.map(|it| it.text.clone()).unwrap_or_default(),
                    is_added: line.is_added,
                    is_usable: self.entries_of(key).is_ok()
                        && options.is_some_and(|it| !it.has_expired(now)),
                }
            })
    }

    /// The user that `key` is listed for, usable or not.
    pub fn holder_of(&self, key: &KeyData) -> Option<&UserName> {
        Some(&self.entries.get(key)?.first()?.user)
    }

    pub fn is_revoked(&self, key: &KeyData) -> bool {
        self.revoked.holds_key(key)
    }

    /// The options under which a key can do no more than `principal` can, and for no longer.
    /// `None` if its key is no longer listed.
    pub(super) fn limits_of(&self, principal: &Principal) -> Option<String> {
        match &principal.proof {
            Proof::Key(key) => Some(self.options_for(key, principal)?.text.clone()),
            Proof::Certificate(it) => Some(certificate::as_options(it, &principal.restrictions)),
        }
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

    /// Brings an earlier login up to date with its key's options. `None` if the operator has
    /// withdrawn it. Expiry withdraws nothing, as with sshd, and neither does an unreadable file.
    pub(super) fn refresh(&self, mut principal: Principal) -> Option<Principal> {
        if self.version <= principal.keyring_version {
            return Some(principal);
        }
        principal.keyring_version = self.version;
        match &principal.proof {
            Proof::Certificate(certificate) => {
                let is_trusted = self.unread_authorities
                    || self.authorities.contains(certificate.signature_key());
                (is_trusted && !self.revoked.holds_certificate(certificate)).then_some(principal)
            }
            Proof::Key(key) if self.revoked.holds_key(key) => None,
            Proof::Key(_) if self.unread_users.contains(&principal.user) => Some(principal),
            Proof::Key(key) => {
                principal.restrictions = self.options_for(key, &principal)?.restrictions.clone();
                Some(principal)
            }
        }
    }

    /// The options of the line that would have let `principal` in, or else of an expired one.
    /// Other users' lines do not count, so that nobody is cut off by another's file.
    fn options_for(&self, key: &KeyData, principal: &Principal) -> Option<&Options> {
        let entries = self.entries.get(key)?.iter();
        let own = entries.filter(|entry| entry.user == principal.user);
        let lines: Vec<&Options> = own
            .map(|entry| entry.options.as_ref())
            .collect::<Option<_>>()?;
        lines
            .into_iter()
            .filter(|options| options.allows_address(principal.address))
            .min_by_key(|options| options.has_expired(principal.logged_in_at))
    }

    /// Decides whether an offered key is worth a signature. An offer does not show whether the key
    /// comes in a certificate, so any sound key passes while an authority is trusted.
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
        self.authenticate_key(key, address, now)?;
        Ok(())
    }

    /// Logs a key in. As with sshd, the first line whose conditions hold decides.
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
            ..
        } in self.entries_of(key)?
        {
            let Some(options) = options else { continue };
            if options.has_expired(now) {
                why = format!("the key at {place} has expired");
            } else if !options.allows_address(address) {
                why = format!("the key at {place} is not allowed from this address");
            } else {
                return Ok(Principal {
                    user: user.clone(),
                    restrictions: options.restrictions.clone(),
                    proof: Proof::Key(key.clone()),
                    address,
                    logged_in_at: now,
                    keyring_version: self.version,
                });
            }
        }
        Err(why.into())
    }

    /// Logs a certificate in. The first principal that is a configured user names the user.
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
        if self
            .removals
            .get(user)
            .is_some_and(|removed| certificate.valid_after() < *removed)
        {
            return Err(
                "the certificate starts before an earlier user of that name was removed; \
                        sign one with a later start, as by `ssh-keygen -V +0s:+52w`"
                    .into(),
            );
        }
        Ok(Principal {
            user: user.clone(),
            restrictions,
            proof: Proof::Certificate(certificate.clone().into()),
            address,
            logged_in_at: now,
            keyring_version: self.version,
        })
    }
}

#[cfg(test)]
impl Keyring {
    /// From each user's key file, in which `KEY` stands for the first sample key. A file that is
    /// `UNREADABLE` is just that, and the user `revoked` stands for `revoked_keys`.
    pub(super) fn for_test(version: u64, files: &[(&str, &str)]) -> Self {
        let mut contents = Contents::default();
        for &(name, text) in files {
            let is_unreadable = text == "UNREADABLE";
            let text = text.replace("KEY", &key_line::tests::sample(1).1);
            let file = Some(KeyFile {
                path: name.into(),
                content: if is_unreadable {
                    Err(text)
                } else {
                    Ok(text.into())
                },
                is_unreadable,
            });
            match name {
                "revoked" => contents.revoked = file,
                user => contents.users.push((user.parse().unwrap(), file)),
            }
        }
        Self::new(&contents, version)
    }
}
