//! Each user's webhook, in `state_dir/notify/USER.json`.

use std::io::{self, ErrorKind};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::model::error::Error;
use crate::model::names::UserName;
use crate::runtime::FairQueue;
use crate::store::state_dir::{self, StateDir, unwritable};

const FORMAT: u32 = 1;
const THREADS: usize = 4;

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Style {
    #[default]
    Json,
    Ntfy,
    Slack,
}

/// No `Debug`: the URL is a secret.
#[derive(Clone, Serialize, Deserialize)]
pub struct Settings {
    pub url: String,
    pub style: Style,
    /// Whether text that a sandbox chose may be sent.
    pub has_messages: bool,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    #[serde(flatten)]
    settings: Settings,
}

pub struct SettingsStore {
    dir: PathBuf,
    disk: FairQueue<UserName>,
}

impl SettingsStore {
    pub fn new(state: &StateDir) -> Self {
        Self {
            dir: state.path().join("notify"),
            disk: FairQueue::new(THREADS, 1),
        }
    }

    fn path(&self, user: &UserName) -> PathBuf {
        self.dir.join(format!("{user}.json"))
    }

    pub async fn get(&self, user: &UserName) -> Result<Option<Settings>, Error> {
        let path = self.path(user);
        let json = match self.disk.run(user, move || std::fs::read(path)).await {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.ok(),
        };
        match json.and_then(|json| serde_json::from_slice(&json).ok()) {
            Some(Stored {
                format: FORMAT,
                settings,
            }) => Ok(Some(settings)),
            _ => Err(
                Error::conflict("the stored webhook is damaged, or of a newer gateway")
                    .with_hint("set it again"),
            ),
        }
    }

    pub async fn set(&self, user: &UserName, settings: Settings) -> Result<(), Error> {
        let (dir, path, format) = (self.dir.clone(), self.path(user), FORMAT);
        let write = move || -> io::Result<()> {
            state_dir::make_private_dir(&dir)?;
            state_dir::replace(&path, &serde_json::to_vec(&Stored { format, settings })?)
        };
        self.disk.run(user, write).await.map_err(unwritable)
    }

    /// False if there was none.
    pub async fn remove(&self, user: &UserName) -> Result<bool, Error> {
        let path = self.path(user);
        let removing = self.disk.run(user, move || state_dir::remove(&path));
        removing.await.map_err(unwritable)
    }
}
