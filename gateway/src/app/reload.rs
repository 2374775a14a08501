//! Reads the config again, and puts it in force if it is whole and sound.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{bail, ensure};
use tokio::time::sleep;

use crate::config::{Config, LiveConfig};
use crate::model::text;
use crate::runtime::DiskQueue;

/// An editor that saves in place leaves the file empty or half written for a moment. So a config
/// is believed only once it has stayed the same for this long.
const SETTLE_TIME: Duration = Duration::from_millis(100);
/// One that takes something away is given longer, since that cannot be undone for those it cuts off.
const SETTLE_TIME_BEFORE_REVOKING: Duration = Duration::from_secs(1);
/// How often a file that keeps changing is read before the reload is given up.
const MAX_READS: usize = 20;

pub struct Reloader {
    path: PathBuf,
    live: LiveConfig,
    disk: DiskQueue,
    /// The config that the gateway started with. Some of its keys hold until a restart.
    started: Arc<Config>,
}

impl Reloader {
    pub fn new(path: &Path, live: LiveConfig) -> Self {
        Self {
            path: path.to_owned(),
            started: live.get(),
            live,
            disk: DiskQueue::new(1),
        }
    }

    /// Logs what came of it. A config that is refused changes nothing.
    pub async fn reload(&self) {
        let new = match self.read_settled().await.and_then(|new| self.check(new)) {
            Ok(new) => new,
            Err(error) => return tracing::error!(%error, "config not reloaded"),
        };
        for key in keys_that_need_a_restart(&self.started, &new) {
            tracing::warn!(key, "this change takes effect at the next restart");
        }
        let users = new.users.len();
        let profiles = new.profiles.len();
        self.live.replace(new);
        tracing::info!(users, profiles, "config reloaded");
    }

    async fn read_settled(&self) -> anyhow::Result<Config> {
        let mut source = self.read().await;
        for _ in 0..MAX_READS {
            let parsed = Config::from_file(&self.path, &source);
            let revokes = parsed
                .as_ref()
                .is_ok_and(|new| takes_away(&self.live.get(), new));
            sleep(if revokes {
                SETTLE_TIME_BEFORE_REVOKING
            } else {
                SETTLE_TIME
            })
            .await;
            let again = self.read().await;
            if again.as_ref().ok() == source.as_ref().ok() {
                return Ok(parsed?);
            }
            source = again;
        }
        bail!(
            "{} keeps changing; reload again once it is saved",
            self.path.display()
        )
    }

    async fn read(&self) -> std::io::Result<String> {
        let path = self.path.clone();
        self.disk.run(move || text::read(&path)).await
    }

    fn check(&self, new: Config) -> anyhow::Result<Config> {
        ensure!(
            !new.users.is_empty() || self.live.get().users.is_empty(),
            "it has no users, as if it were being saved; to shut everyone out, stop the gateway"
        );
        ensure!(
            new.engine.admits_like(&self.started.engine),
            "its profiles are for another `[engine]`; restart the gateway"
        );
        Ok(new)
    }
}

/// Whether `new` lacks or changes any user or profile of `old`, as a file that is cut short would.
fn takes_away(old: &Config, new: &Config) -> bool {
    old.trusted_user_cas != new.trusted_user_cas
        || old.egress != new.egress
        || old
            .users
            .iter()
            .any(|(name, user)| new.users.get(name) != Some(user))
        || old.profiles.iter().any(|(name, old)| {
            new.profiles.get(name).is_none_or(|new| {
                (&old.egress, &old.credentials, &old.doors)
                    != (&new.egress, &new.credentials, &new.doors)
            })
        })
}

fn keys_that_need_a_restart(started: &Config, new: &Config) -> Vec<&'static str> {
    let keys = [
        ("listen", new.listen != started.listen),
        (
            "preview_listen",
            new.preview_listen != started.preview_listen,
        ),
        (
            "metrics_listen",
            new.metrics_listen != started.metrics_listen,
        ),
        ("state_dir", new.state_dir != started.state_dir),
        ("instance", new.instance != started.instance),
        ("engine", new.engine != started.engine),
        ("limits", new.limits != started.limits),
    ];
    let changed = keys.into_iter().filter(|(_, has_changed)| *has_changed);
    changed.map(|(key, _)| key).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const WHOLE: &str = "[users.alice]\nauthorized_keys = 'a'\n[users.bob]\nauthorized_keys = 'b'\n\
                         [profiles.dev]\nimage = 'i'\n";

    /// Reloads while the file holds `during`, which becomes `after` half a second later. Returns the
    /// fewest users that any config in force had, and the number of profiles at the end.
    async fn reload_while_saving(during: &str, after: &str) -> (usize, usize) {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("gateway.toml");
        std::fs::write(&path, WHOLE).unwrap();
        let live = LiveConfig::new(Config::load(&path).unwrap());
        let reloader = Reloader::new(&path, live.clone());
        std::fs::write(&path, during).unwrap();
        let saving = async {
            sleep(Duration::from_millis(500)).await;
            std::fs::write(&path, after).unwrap();
            live.get().users.len()
        };
        let ((), meanwhile) = tokio::join!(reloader.reload(), saving);
        let config = live.get();
        (meanwhile.min(config.users.len()), config.profiles.len())
    }

    #[tokio::test(start_paused = true)]
    async fn a_save_that_is_cut_short_anywhere_removes_nobody() {
        for length in 0..WHOLE.len() {
            let outcome = reload_while_saving(&WHOLE[..length], WHOLE).await;
            assert_eq!(outcome, (2, 1), "{:?}", &WHOLE[..length]);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_file_that_stays_empty_is_refused_and_a_real_removal_is_not() {
        assert_eq!(reload_while_saving("", "").await, (2, 1));
        let without_bob = WHOLE.replace("[users.bob]\nauthorized_keys = 'b'\n", "");
        assert_eq!(
            reload_while_saving(&without_bob, &without_bob).await,
            (1, 1)
        );
    }
}
