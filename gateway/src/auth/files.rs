//! Reads the key files at each login, and parses and warns again only when one has changed.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Keyring;
use crate::config::Config;
use crate::model::names::UserName;
use crate::model::text;
use parking_lot::Mutex;

#[derive(Debug, PartialEq)]
pub(super) struct KeyFile {
    pub path: PathBuf,
    pub content: Result<Vec<u8>, String>,
    /// It is there and could not be read, as when descriptors run out.
    pub is_unreadable: bool,
}

impl KeyFile {
    fn read(path: &Path) -> Self {
        let content = text::read_bytes(path);
        let is_unreadable = content
            .as_ref()
            .is_err_and(|error| error.kind() != std::io::ErrorKind::NotFound);
        Self {
            path: path.to_owned(),
            content: content.map_err(|error| error.to_string()),
            is_unreadable,
        }
    }
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Contents {
    pub users: Vec<(UserName, Option<KeyFile>)>,
    pub authorities: Option<KeyFile>,
    pub revoked: Option<KeyFile>,
}

#[derive(Debug, Default)]
pub struct KeyFiles {
    latest: Mutex<Option<(Contents, Arc<Keyring>)>>,
}

impl KeyFiles {
    /// Blocks on the disk.
    pub fn read(&self, config: &Config) -> Arc<Keyring> {
        let read = |path: &Option<PathBuf>| path.as_deref().map(KeyFile::read);
        let contents = Contents {
            users: config
                .users
                .iter()
                .map(|(name, user)| (name.clone(), read(&user.authorized_keys)))
                .collect(),
            authorities: read(&config.trusted_user_cas),
            revoked: read(&config.revoked_keys),
        };
        let mut latest = self.latest.lock();
        if let Some((known, keyring)) = &*latest
            && *known == contents
        {
            return keyring.clone();
        }
        let keyring = Arc::new(Keyring::new(&contents));
        for warning in keyring.warnings() {
            tracing::warn!("{warning}");
        }
        *latest = Some((contents, keyring.clone()));
        keyring
    }
}
