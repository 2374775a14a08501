//! The roster, in `state_dir/team.json`.

use std::collections::HashMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use serde_json::Value;

use crate::auth::Keyring;
use crate::config::{Config, LiveConfig, Roster};
use crate::model::error::Error;
use crate::model::names::{SandboxId, UserName};
use crate::runtime::FairQueue;
use crate::store::state_dir::{self, StateDir, unwritable};

const FILE: &str = "team.json";
const FORMAT: u32 = 1;

pub struct Team {
    pub(super) config: LiveConfig,
    path: PathBuf,
    /// One thread, so that no two changes overlap. `None` stands for the gateway itself.
    disk: FairQueue<Option<UserName>>,
    /// Who watches each sandbox, once for each `watch`.
    pub(super) watchers: Mutex<HashMap<SandboxId, Vec<UserName>>>,
}

/// `config` with the roster of its `state_dir`. Blocks on the disk.
pub fn with_stored_roster(config: Config) -> anyhow::Result<Config> {
    let path = config.state_dir.join(FILE);
    let roster = read(&path).with_context(|| format!("cannot use {}", path.display()))?;
    let config = config.with_roster(roster.into());
    config.check_user_names().map_err(anyhow::Error::msg)?;
    Ok(config)
}

fn read(path: &Path) -> anyhow::Result<Roster> {
    let json: Value = match fs::read(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(Roster::default());
        }
        bytes => serde_json::from_slice(&bytes?)?,
    };
    let format = &json["format"];
    ensure!(
        *format == FORMAT,
        "it has format {format}; upgrade arq-gateway"
    );
    Ok(serde_json::from_value(json)?)
}

impl Team {
    pub fn new(config: LiveConfig, state: &StateDir) -> Arc<Self> {
        Arc::new(Self {
            config,
            path: state.path().join(FILE),
            disk: FairQueue::new(1, 1),
            watchers: Mutex::default(),
        })
    }

    /// `edit` gets the config as it is at its turn, and may block. The write and its taking effect are
    /// one job, so a caller who leaves cannot part them.
    pub(super) async fn change<T: Send + 'static>(
        &self,
        by: Option<&UserName>,
        edit: impl FnOnce(&Config, &mut Roster) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (live, path) = (self.config.clone(), self.path.clone());
        let job = move || {
            let config = live.get();
            let mut roster = Roster::clone(&config.roster);
            let edited = edit(&config, &mut roster);
            if edited.is_ok() && roster != *config.roster {
                let mut json = serde_json::to_value(&roster)?;
                json["format"] = FORMAT.into();
                state_dir::replace(&path, &serde_json::to_vec_pretty(&json)?)?;
                live.set_roster(roster.into());
            }
            Ok(edited)
        };
        self.disk.run(&by.cloned(), job).await.map_err(unwritable)?
    }

    /// All keys, as they are now.
    pub async fn keyring(&self, by: &UserName) -> Result<Keyring, Error> {
        self.change(Some(by), |config, _| Ok(Keyring::read(config)))
            .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_read_whole_and_a_newer_one_is_refused() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join(FILE);
        let frozen = include_str!("../../../tests/fixtures/v1/team.json");
        fs::write(&path, frozen).unwrap();
        let mut again = serde_json::to_value(read(&path).unwrap()).unwrap();
        again["format"] = FORMAT.into();
        assert_eq!(again, serde_json::from_str::<Value>(frozen).unwrap());

        fs::write(&path, r#"{"format": 2}"#).unwrap();
        assert!(read(&path).unwrap_err().to_string().contains("upgrade"));
    }
}
