//! Reads the config again, and puts it in force if it is whole and sound.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{bail, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use tokio::time::sleep;

use crate::auth::Keyring;
use crate::config::{Config, Limits, LiveConfig, User};
use crate::model::names::UserName;
use crate::model::text;
use crate::runtime::DiskQueue;

/// An editor that saves in place leaves the file empty or half written for a moment. So a config
/// is believed only once it has stayed the same for this long.
const SETTLE_TIME: Duration = Duration::from_millis(100);
/// One that does more than add users and profiles is given longer. It may be a file that is cut
/// short, and the sessions that it ends or the history that it prunes cannot be brought back.
const SETTLE_TIME_FOR_CHANGES: Duration = Duration::from_secs(1);
/// How often a file that keeps changing is read before the reload is given up.
const MAX_READS: usize = 20;

pub struct Reloader {
    path: PathBuf,
    live: LiveConfig,
    disk: DiskQueue,
    /// The config that the gateway started with. Some of its keys hold until a restart.
    started: Arc<Config>,
    /// Held through a reload, so that an earlier one cannot overtake a later one.
    turn: Mutex<()>,
}

#[derive(Serialize, Deserialize)]
pub struct Reloaded {
    users: usize,
    profiles: usize,
    /// The keys that have changed, and hold as they were until the gateway restarts.
    needs_restart: Vec<String>,
    /// For each added user whom the file has taken over, what they may do now.
    #[serde(default)]
    taken_over: Vec<String>,
}

impl std::fmt::Display for Reloaded {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        writeln!(
            f,
            "Reloaded. Users: {}. Profiles: {}.",
            self.users, self.profiles
        )?;
        for line in &self.taken_over {
            writeln!(f, "{line}")?;
        }
        match self.needs_restart.join(", ").as_str() {
            "" => Ok(()),
            keys => writeln!(f, "These change only when the gateway restarts: {keys}."),
        }
    }
}

impl Reloader {
    pub fn new(path: &Path, live: LiveConfig) -> Self {
        Self {
            path: path.to_owned(),
            started: live.get(),
            live,
            disk: DiskQueue::new(1),
            turn: Mutex::default(),
        }
    }

    /// Also logs what came of it. A config that is refused changes nothing.
    pub async fn reload(&self) -> anyhow::Result<Reloaded> {
        self.reload_if(|_| Ok(())).await
    }

    /// For an admin who has only `ssh`, and could not take back a config that has no admin.
    pub async fn reload_keeping_an_admin(&self) -> anyhow::Result<Reloaded> {
        self.reload_if(require_an_admin).await
    }

    /// `accept` may block on the disk.
    async fn reload_if(
        &self,
        accept: fn(&Config) -> anyhow::Result<()>,
    ) -> anyhow::Result<Reloaded> {
        let _turn = self.turn.lock().await;
        let reading = async {
            let new = self.check(self.read_settled().await?)?;
            self.disk
                .run(move || Ok(accept(&new).map(|()| new)))
                .await?
        };
        let new = reading.await;
        let new = new.inspect_err(|error| tracing::error!(%error, "config not reloaded"))?;
        let needs_restart = keys_that_need_a_restart(&self.started, &new);
        for key in &needs_restart {
            tracing::warn!(key, "this change takes effect at the next restart");
        }
        let users = new.users.len();
        let profiles = new.profiles.len();
        let taken_over = taken_over(&self.live.get(), &new);
        self.live.replace(new);
        tracing::info!(users, profiles, "config reloaded");
        Ok(Reloaded {
            users,
            profiles,
            taken_over,
            needs_restart: needs_restart.into_iter().map(String::from).collect(),
        })
    }

    async fn read_settled(&self) -> anyhow::Result<Config> {
        let mut source = self.read().await;
        for _ in 0..MAX_READS {
            let settle_time = match Config::from_file(&self.path, &source) {
                Ok(new) => settle_time(&self.live.get(), new),
                Err(_) => SETTLE_TIME_FOR_CHANGES,
            };
            sleep(settle_time).await;
            let again = self.read().await;
            if again.as_ref().ok() == source.as_ref().ok() {
                return Ok(Config::from_file(&self.path, &source)?);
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
        let old = self.live.get();
        ensure!(
            !new.users.is_empty() || old.users.values().all(|it| it.is_added),
            "it has no users, as if it were being saved; to shut everyone out, stop the gateway"
        );
        ensure!(
            new.engine.admits_like(&self.started.engine),
            "its profiles are for another `[engine]`; restart the gateway"
        );
        let new = new.with_roster(old.roster.clone());
        new.check_user_names().map_err(anyhow::Error::msg)?;
        Ok(new)
    }
}

/// Reads the key files. A certificate may let in an admin who has no key.
fn require_an_admin(config: &Config) -> anyhow::Result<()> {
    let keyring = Keyring::read(config);
    let mut admins = config.users.iter().filter(|it| it.1.admin);
    let has_key = |name| keyring.usable_keys(name, Timestamp::now()) > 0;
    ensure!(
        admins.any(|(name, _)| has_key(name) || config.trusted_user_cas.is_some()),
        "it would leave no admin with a key{}",
        String::from_iter(
            keyring
                .warnings()
                .iter()
                .take(3)
                .map(|it| format!("; {it}"))
        )
    );
    Ok(())
}

/// Compares the configs whole, so that no key can be overlooked.
fn settle_time(old: &Config, new: Config) -> Duration {
    let mut new = new.with_roster(old.roster.clone());
    new.users.retain(|name, _| old.users.contains_key(name));
    new.profiles
        .retain(|name, _| old.profiles.contains_key(name));
    if new == *old {
        SETTLE_TIME
    } else {
        SETTLE_TIME_FOR_CHANGES
    }
}

fn taken_over(old: &Config, new: &Config) -> Vec<String> {
    let was_added = |name| old.users.get(name).is_some_and(|it| it.is_added);
    let users = new.users.iter();
    let taken = users.filter(|(name, user)| !user.is_added && was_added(*name));
    let describe = |(name, user): (&UserName, &User)| {
        let role = if user.admin { "an admin" } else { "no admin" };
        let profiles = match &user.profiles {
            Some(names) => format!(
                "the profiles {:?}",
                Vec::from_iter(names.iter().map(|it| &**it))
            ),
            None => "all profiles".into(),
        };
        format!("{name} is now a user of the file: {role}, with {profiles}.")
    };
    taken.map(describe).collect()
}

fn keys_that_need_a_restart(started: &Config, new: &Config) -> Vec<&'static str> {
    // These two are read at each use.
    let limits = Limits {
        min_free_disk: started.limits.min_free_disk,
        max_checkpoint_size_per_user: started.limits.max_checkpoint_size_per_user,
        ..new.limits.clone()
    };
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
        ("limits", limits != started.limits),
    ];
    let changed = keys.into_iter().filter(|(_, has_changed)| *has_changed);
    changed.map(|(key, _)| key).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const WHOLE: &str = "revoked_keys = 'r'\n\
                         [users.alice]\nauthorized_keys = 'a'\n[users.bob]\nauthorized_keys = 'b'\n\
                         [profiles.dev]\nimage = 'i'\nagent_forwarding = true\nrecord = true\n\
                         [audit]\nkeep = '900d'\non_failure = 'refuse'\n";

    /// Reloads while the file holds `during`, which becomes `after` half a second later. Returns
    /// whether the config in force was another than `WHOLE` at that moment, and at the end.
    async fn reload_while_saving(during: &str, after: &str) -> (bool, bool) {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("gateway.toml");
        std::fs::write(&path, WHOLE).unwrap();
        let live = LiveConfig::new(Config::load(&path).unwrap());
        let whole = live.get();
        let reloader = Reloader::new(&path, live.clone());
        std::fs::write(&path, during).unwrap();
        let saving = async {
            sleep(Duration::from_millis(500)).await;
            std::fs::write(&path, after).unwrap();
            live.get() != whole
        };
        let (_, meanwhile) = tokio::join!(reloader.reload(), saving);
        (meanwhile, live.get() != whole)
    }

    #[tokio::test(start_paused = true)]
    async fn a_save_that_is_cut_short_anywhere_changes_nothing() {
        for length in 0..WHOLE.len() {
            let outcome = reload_while_saving(&WHOLE[..length], WHOLE).await;
            assert_eq!(outcome, (false, false), "{:?}", &WHOLE[..length]);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_save_that_does_not_parse_yet_applies_once_it_is_whole() {
        let changed = WHOLE.replace("900d", "901d");
        assert_eq!(reload_while_saving("[users", &changed).await, (false, true));
    }

    #[tokio::test(start_paused = true)]
    async fn a_file_that_stays_empty_is_refused_and_a_real_removal_only_waits() {
        assert_eq!(reload_while_saving("", "").await, (false, false));
        for line in [
            "[users.bob]\nauthorized_keys = 'b'\n",
            "revoked_keys = 'r'\n",
        ] {
            let without = WHOLE.replace(line, "");
            assert_eq!(reload_while_saving(&without, &without).await, (false, true));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_new_user_and_a_new_profile_have_only_the_short_wait() {
        let more =
            format!("{WHOLE}[users.carol]\nauthorized_keys = 'c'\n[profiles.new]\nimage = 'i'");
        assert_eq!(reload_while_saving(&more, &more).await, (true, true));
    }
}
