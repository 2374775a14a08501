//! The bytes of the key files that a config names.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::config::Config;
use crate::model::names::UserName;
use crate::model::text;

#[derive(Debug, Clone, PartialEq)]
pub(super) struct KeyFile {
    pub path: PathBuf,
    pub content: Result<Vec<u8>, String>,
    /// It exists but could not be read, as when descriptors run out.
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

    fn mark_unsettled(&mut self) {
        self.content = Err("it is being saved".into());
        self.is_unreadable = true;
    }
}

/// Every key file, as it stood at one moment.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Contents {
    pub users: Vec<(UserName, Option<KeyFile>)>,
    /// The lines of `key add`, of those who manage their keys.
    pub added: Vec<(UserName, Vec<String>)>,
    /// When a user of each name was last removed, in seconds since 1970.
    pub removals: HashMap<UserName, u64>,
    pub authorities: Option<KeyFile>,
    pub revoked: Option<KeyFile>,
}

impl Contents {
    /// Blocks on the disk.
    pub fn read(config: &Config) -> Self {
        let read = |path: &Option<PathBuf>| path.as_deref().map(KeyFile::read);
        let users = config.users.iter();
        let mut added = Vec::from_iter(config.roster.keys.clone());
        added.retain(|(name, _)| config.users.get(name).is_some_and(|it| it.manage_keys));
        let departures = config.roster.departures.iter();
        Self {
            added,
            removals: departures
                .filter_map(|(name, it)| Some((name.clone(), it.removed_s?)))
                .collect(),
            users: users
                .map(|(name, user)| (name.clone(), read(&user.authorized_keys)))
                .collect(),
            authorities: read(&config.trusted_user_cas),
            revoked: read(&config.revoked_keys),
        }
    }

    /// These contents, as far as they have lasted until `later`. A file that has changed counts as
    /// unreadable, so its keys are unknown and not withdrawn. `revoked_keys` is kept in any case,
    /// since a half-saved one only revokes less.
    pub fn settled_by(&self, later: &Self) -> Self {
        let mut settled = self.clone();
        let later_users: HashMap<_, _> = later
            .users
            .iter()
            .map(|(user, file)| (user, file))
            .collect();
        for (user, file) in &mut settled.users {
            if later_users.get(user) != Some(&&*file)
                && let Some(file) = file
            {
                file.mark_unsettled();
            }
        }
        if settled.authorities != later.authorities
            && let Some(file) = &mut settled.authorities
        {
            file.mark_unsettled();
        }
        settled
    }
}
