//! The secrets of credentials: each user's own in `state_dir/secrets`, or else the operator's.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::header::HeaderValue;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::state_dir::{self, StateDir};
use crate::config::{Credential, Profile};
use crate::model::error::Error;
use crate::model::names::{CredentialName, UserName, VariableName};
use crate::model::text;
use crate::runtime::FairQueue;

pub const MAX_SECRET: usize = 16 << 10;
const MIN_REMOVED: usize = 16;
const READ_THREADS: usize = 16;
const READS_PER_USER: usize = 2;
const WRITE_THREADS: usize = 4;

/// An API key or a token. It cannot be printed, and leaves only as a header.
pub struct Secret(String);

impl Secret {
    /// Space around it, such as a final newline, is not part of it.
    pub fn parse(bytes: &[u8]) -> Result<Self, &'static str> {
        match text::decode(bytes).trim() {
            "" => Err("is empty"),
            text if text.len() > MAX_SECRET => Err("is longer than 16 KiB"),
            text if !text
                .bytes()
                .all(|byte| byte == b' ' || byte.is_ascii_graphic()) =>
            {
                Err("is not one line of ASCII text")
            }
            text => Ok(Self(text.to_owned())),
        }
    }

    pub fn header(&self, format: &str) -> Option<HeaderValue> {
        sensitive(format.replace("{secret}", &self.0))
    }

    /// For a git host. A secret of the form `USER:PASSWORD` names its own user.
    pub fn basic_header(&self, user: &str) -> Option<HeaderValue> {
        let user = self.0.split_once(':').map_or(user, |it| it.0);
        let pair = format!("{user}:{}", self.token());
        sensitive(format!("Basic {}", BASE64_STANDARD.encode(pair)))
    }

    pub fn bearer_header(&self) -> Option<HeaderValue> {
        sensitive(format!("Bearer {}", self.token()))
    }

    fn token(&self) -> &str {
        self.0.split_once(':').map_or(&self.0, |it| it.1)
    }

    /// Whether it stands in `text`. One as short as a word never counts.
    pub fn is_in(&self, text: &str) -> bool {
        self.token().len() >= MIN_REMOVED && text.contains(self.token())
    }

    /// `bytes` without the token, which a server may have echoed. One as short as a word would be
    /// found in any text, and could be guessed from the gaps.
    pub fn removed_from(&self, bytes: &[u8]) -> Vec<u8> {
        let token = self.token().as_bytes();
        let (mut kept, mut from) = (Vec::with_capacity(bytes.len()), 0);
        for at in memchr::memmem::find_iter(bytes, token).filter(|_| token.len() >= MIN_REMOVED) {
            kept.extend_from_slice(&bytes[from..at]);
            from = at + token.len();
        }
        kept.extend_from_slice(&bytes[from..]);
        kept
    }
}

fn sensitive(text: String) -> Option<HeaderValue> {
    let mut value = HeaderValue::try_from(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}

/// Where the secret is for a user who has none of their own.
#[derive(Default)]
pub struct OperatorsSecret {
    pub file: Option<PathBuf>,
    pub variable: Option<VariableName>,
}

/// Whose secret a request got.
pub enum Source {
    /// The user's. The token is cancelled when they remove or replace it.
    Own(CancellationToken),
    /// The credential's `secret_file` or `secret_env`.
    Operator,
}

/// Why a credential has no secret. It displays as what follows "has no secret".
#[derive(Debug, thiserror::Error)]
enum Missing {
    #[error("")]
    NotSet,
    #[error(" that can be read ({0})")]
    Unreadable(io::Error),
    #[error(", as its secret_file cannot be read ({0})")]
    UnreadableFile(io::Error),
    #[error(", as {0} is not set for the gateway")]
    NoVariable(String),
    #[error(", as the one given {0}")]
    Malformed(&'static str),
}

impl Missing {
    fn explain(self, name: &CredentialName, host_alias: &str) -> Error {
        let message = format!("the credential {name} has no secret{self}");
        let error = match self {
            Self::Unreadable(_) | Self::UnreadableFile(_) => Error::unavailable(message),
            _ => Error::conflict(message),
        };
        error.with_hint(format!(
            "the sandbox's owner can give theirs with `ssh arq@{host_alias} secret set {name}`"
        ))
    }
}

/// The store. It keeps no secret in memory, so a change applies from the next request.
#[derive(Clone)]
pub struct Secrets(Arc<Store>);

struct Store {
    dir: PathBuf,
    reads: FairQueue<UserName>,
    /// Apart from the reads, which must not wait behind an `fsync`. A user's writes never overlap.
    writes: FairQueue<UserName>,
    /// The token of [`Source::Own`], by the secret's file.
    in_use: Mutex<HashMap<PathBuf, CancellationToken>>,
}

impl Secrets {
    pub fn new(state: &StateDir) -> Self {
        Self(Arc::new(Store {
            dir: state.path().join("secrets"),
            reads: FairQueue::new(READ_THREADS, READS_PER_USER),
            writes: FairQueue::new(WRITE_THREADS, 1),
            in_use: Mutex::default(),
        }))
    }

    fn path(&self, user: &UserName, name: &CredentialName) -> PathBuf {
        self.0.dir.join(&**user).join(&**name)
    }

    /// Ends the streams of the secret that it replaces, unless that is the same.
    pub async fn set(
        &self,
        user: &UserName,
        name: &CredentialName,
        secret: Secret,
    ) -> Result<(), Error> {
        let write = move |path: &Path| {
            state_dir::make_private_dir(state_dir::dir_of(path))?;
            state_dir::replace(path, secret.0.as_bytes())
        };
        self.change(user, name, write).await
    }

    /// Ends the secret's streams. False if there was none.
    pub async fn remove(&self, user: &UserName, name: &CredentialName) -> Result<bool, Error> {
        self.change(user, name, state_dir::remove).await
    }

    /// The write and the revocation are one job, so a caller who leaves cannot part them.
    async fn change<T: Send + 'static>(
        &self,
        user: &UserName,
        name: &CredentialName,
        write: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let store = self.0.clone();
        let path = self.path(user, name);
        let job = move || {
            let before = fs::read(&path);
            let written = write(&path);
            let is_taken_away = match before {
                Ok(before) => !fs::read(&path).is_ok_and(|now| now == before),
                Err(error) => error.kind() != io::ErrorKind::NotFound,
            };
            if is_taken_away && let Some(token) = store.in_use.lock().remove(&path) {
                token.cancel();
            }
            written
        };
        let written = self.0.writes.run(user, job).await;
        written.map_err(state_dir::unwritable)
    }

    /// The credentials for which `user` has a secret of their own.
    pub async fn names(&self, user: &UserName) -> Result<Vec<CredentialName>, Error> {
        let dir = self.0.dir.join(&**user);
        let list = move || {
            let mut names = Vec::new();
            for file in fs::read_dir(dir)? {
                names.extend(
                    file?
                        .file_name()
                        .to_string_lossy()
                        .parse::<CredentialName>(),
                );
            }
            Ok(names)
        };
        match self.0.reads.run(user, list).await {
            Ok(names) => Ok(names),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            Err(error) => Err(Error::unavailable(format!(
                "the gateway cannot list your secrets ({error})"
            ))),
        }
    }

    /// All that `user` has set themselves.
    pub async fn all_of(&self, user: &UserName, host_alias: &str) -> Result<Vec<Secret>, Error> {
        let mut all = Vec::new();
        for name in self.names(user).await? {
            let found = self.find(user, &name, OperatorsSecret::default(), host_alias);
            all.extend(found.await?.map(|it| it.0));
        }
        Ok(all)
    }

    /// Fails unless every credential of `profile` has a secret for `user`.
    pub async fn require(
        &self,
        user: &UserName,
        profile: &Profile,
        host_alias: &str,
    ) -> Result<(), Error> {
        for (name, credential) in profile.credentials.iter().filter(|(_, it)| !it.optional) {
            self.get(user, name, credential, host_alias).await?;
        }
        Ok(())
    }

    /// The secret to send for `user`. `host_alias` is for the remedy.
    pub async fn get(
        &self,
        user: &UserName,
        name: &CredentialName,
        credential: &Credential,
        host_alias: &str,
    ) -> Result<(Secret, Source), Error> {
        let operators = OperatorsSecret {
            file: credential.secret_file.clone(),
            variable: credential.secret_env.clone(),
        };
        let found = self.find(user, name, operators, host_alias).await?;
        found.ok_or_else(|| Missing::NotSet.explain(name, host_alias))
    }

    /// The same, and `None` if neither the user nor the operator has set one.
    pub async fn find(
        &self,
        user: &UserName,
        name: &CredentialName,
        operators: OperatorsSecret,
        host_alias: &str,
    ) -> Result<Option<(Secret, Source)>, Error> {
        let path = self.path(user, name);
        // Taken before the read, so that a removal at any later moment cancels it.
        let token = self
            .0
            .in_use
            .lock()
            .entry(path.clone())
            .or_default()
            .clone();
        let job = move || Ok(read(&path, &operators, token));
        let found = self.0.reads.run(user, job).await;
        match found.unwrap_or_else(|error| Err(Missing::Unreadable(error))) {
            Err(Missing::NotSet) => Ok(None),
            found => found.map(Some).map_err(|it| it.explain(name, host_alias)),
        }
    }
}

/// Blocks on the disk.
fn read(
    own: &Path,
    operators: &OperatorsSecret,
    token: CancellationToken,
) -> Result<(Secret, Source), Missing> {
    let (bytes, source) = match text::read_bytes(own) {
        Ok(bytes) => (bytes, Source::Own(token)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            (read_operators(operators)?, Source::Operator)
        }
        // The operator's is never spent in the place of one that the user has set.
        Err(error) => return Err(Missing::Unreadable(error)),
    };
    Ok((Secret::parse(&bytes).map_err(Missing::Malformed)?, source))
}

fn read_operators(secret: &OperatorsSecret) -> Result<Vec<u8>, Missing> {
    match (&secret.file, &secret.variable) {
        (Some(file), _) => text::read_bytes(file).map_err(Missing::UnreadableFile),
        (None, Some(variable)) => std::env::var(&**variable)
            .map(String::into_bytes)
            .map_err(|_| Missing::NoVariable(variable.to_string())),
        (None, None) => Err(Missing::NotSet),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_one_line_without_its_ending() {
        for saved in [&b"k-1"[..], b"k-1\n", b"\xef\xbb\xbf k-1\r\n"] {
            assert_eq!(
                Secret::parse(saved)
                    .unwrap()
                    .header("Bearer {secret}")
                    .unwrap(),
                "Bearer k-1"
            );
        }
        for bad in [&b"\n"[..], b"a\r\nx-injected: 1", b"a\0b"] {
            assert!(Secret::parse(bad).is_err());
        }
    }

    #[tokio::test]
    async fn removing_or_replacing_a_secret_revokes_that_secret_alone() {
        let dir = tempfile::tempdir().unwrap();
        let secrets = Secrets::new(&StateDir::open(dir.path()).unwrap());
        let settings = "upstream = 'https://example.com'\nheader = 'x-key'\npaths = ['/']";
        let credential: Credential = toml::from_str(settings).unwrap();
        let name: CredentialName = "api".parse().unwrap();
        let [alice, bob] = ["alice", "bob"].map(|user| user.parse::<UserName>().unwrap());
        let set_and_use = async |user: &UserName, text: &str| {
            let secret = Secret::parse(text.as_bytes()).unwrap();
            secrets.set(user, &name, secret).await.unwrap();
            match secrets.get(user, &name, &credential, "host").await.unwrap() {
                (_, Source::Own(token)) => token,
                (_, Source::Operator) => panic!("the operator has no secret"),
            }
        };

        let bobs = set_and_use(&bob, "bobs").await;
        let first = set_and_use(&alice, "first").await;
        set_and_use(&alice, "first").await;
        assert!(!first.is_cancelled());
        let second = set_and_use(&alice, "second").await;
        assert!(first.is_cancelled() && !second.is_cancelled());
        assert!(secrets.remove(&alice, &name).await.unwrap());
        assert!(second.is_cancelled() && !bobs.is_cancelled());

        assert!(!secrets.remove(&alice, &name).await.unwrap());
        let missing = secrets.get(&alice, &name, &credential, "host").await;
        assert_eq!(
            missing.err().unwrap().to_string(),
            "the credential api has no secret; the sandbox's owner can give theirs with `ssh arq@host secret set api`"
        );
    }
}
