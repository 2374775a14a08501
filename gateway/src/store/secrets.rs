//! The secrets of credentials: each user's own in `state_dir/secrets`, or else the operator's.

use std::path::PathBuf;
use std::{fs, io};

use hyper::header::HeaderValue;

use crate::config::{Credential, Profile};
use crate::model::error::{Error, failure};
use crate::model::names::{CredentialName, UserName};
use crate::model::text;
use crate::store::state_dir::{self, StateDir};

pub const MAX_SECRET: usize = 16 << 10;

/// It cannot be printed, and leaves only as a header.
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
        let mut value = HeaderValue::try_from(format.replace("{secret}", &self.0)).ok()?;
        value.set_sensitive(true);
        Some(value)
    }
}

#[derive(Clone)]
pub struct Secrets(PathBuf);

impl Secrets {
    pub fn new(state: &StateDir) -> Self {
        Self(state.path().join("secrets"))
    }

    fn path(&self, user: &UserName, name: &CredentialName) -> PathBuf {
        self.0.join(&**user).join(&**name)
    }

    pub async fn set(
        &self,
        user: &UserName,
        name: &CredentialName,
        secret: Secret,
    ) -> Result<(), Error> {
        let path = self.path(user, name);
        state_dir::make_private_dir(state_dir::dir_of(&path))
            .and_then(|()| state_dir::replace(&path, secret.0.as_bytes()))
            .map_err(state_dir::unwritable)
    }

    /// False if there was none.
    pub async fn remove(&self, user: &UserName, name: &CredentialName) -> Result<bool, Error> {
        match fs::remove_file(self.path(user, name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            removed => removed.map(|()| true).map_err(state_dir::unwritable),
        }
    }

    pub async fn names(&self, user: &UserName) -> Result<Vec<CredentialName>, Error> {
        let files = fs::read_dir(self.0.join(&**user))
            .into_iter()
            .flatten()
            .flatten();
        Ok(files
            .filter_map(|file| file.file_name().to_str()?.parse().ok())
            .collect())
    }

    /// Fails unless every credential of `profile` has a secret for `user`.
    #[allow(dead_code)]
    pub async fn require(
        &self,
        user: &UserName,
        profile: &Profile,
        host_alias: &str,
    ) -> Result<(), Error> {
        for (name, credential) in &profile.credentials {
            self.get(user, name, credential, host_alias)?;
        }
        Ok(())
    }

    /// Read afresh each time, so that a change applies at once. `host` is for the remedy.
    pub fn get(
        &self,
        user: &UserName,
        name: &CredentialName,
        credential: &Credential,
        host: &str,
    ) -> Result<Secret, Error> {
        let missing = |why: &str| {
            failure!(
                "the credential {name} has no secret{why}; give yours with `ssh arq@{host} secret set {name}`"
            )
        };
        let bytes = match (
            text::read_bytes(&self.path(user, name)),
            &credential.secret_file,
            &credential.secret_env,
        ) {
            (Ok(own), ..) => own,
            // The operator's is never spent in the place of one that the user has set.
            (Err(error), ..) if error.kind() != io::ErrorKind::NotFound => {
                return Err(missing(&format!(" that can be read ({error})")));
            }
            (_, Some(file), _) => text::read_bytes(file).map_err(|error| {
                missing(&format!(", as its secret_file cannot be read ({error})"))
            })?,
            (_, _, Some(variable)) => std::env::var(&**variable)
                .map_err(|_| missing(&format!(", as {variable} is not set for the gateway")))?
                .into_bytes(),
            _ => return Err(missing("")),
        };
        Secret::parse(&bytes).map_err(|why| missing(&format!(", as the one given {why}")))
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
}
