//! Cuts open streams when the right that they rest on is taken away.
//!
//! A reload and a change of grants are announced. The operator's allow files and secret files are
//! not, so they are polled. A user's own secret cuts its streams itself, through its token.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::allow_file::AllowFile;
use super::grants::GrantScope;
use super::policy::Basis;
use super::policy_source::PolicySource;
use super::traffic::{Traffic, TrafficTable};
use crate::config::{Config, LiveConfig};
use crate::runtime::DiskQueue;

/// A file's change counts once two polls agree, since an editor may empty it for a moment.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Revoker {
    pub policies: Arc<PolicySource>,
    pub table: Arc<TrafficTable>,
}

impl Revoker {
    /// Reviews the sandboxes that the grants of `scope` apply to.
    pub fn review_scope(&self, scope: &GrantScope) {
        match scope {
            GrantScope::Sandbox(id) => {
                if let Some(traffic) = self.table.get(id) {
                    self.review(&traffic);
                }
            }
            GrantScope::Profile(_) | GrantScope::User(_) => self.review_all(),
        }
    }

    fn review_all(&self) {
        for traffic in self.table.all() {
            self.review(&traffic);
        }
    }

    fn review(&self, traffic: &Traffic) {
        if let Some(running) = traffic.running() {
            let policy = self.policies.current(&running.handle);
            traffic.flows.cut_unless(|basis| policy.upholds(basis));
        }
    }

    /// Holds open streams to the config and to the files that it names. Never returns.
    pub async fn follow(&self, config: &LiveConfig) {
        let disk = DiskQueue::new(1);
        tokio::join!(
            self.follow_reloads(&disk, config),
            self.poll_files(&disk, config)
        );
    }

    async fn follow_reloads(&self, disk: &DiskQueue, config: &LiveConfig) {
        let mut reloads = config.subscribe();
        while reloads.changed().await.is_ok() {
            // The new config may name an allow file that has not been read yet.
            self.read_files(disk, config.get()).await;
            self.review_all();
        }
    }

    async fn poll_files(&self, disk: &DiskQueue, config: &LiveConfig) {
        let mut previous = Files::default();
        loop {
            if let Some(files) = self.read_files(disk, config.get()).await {
                self.enforce_agreed(&previous, &files);
                previous = files;
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Acts on what two polls in a row have both seen.
    fn enforce_agreed(&self, previous: &Files, files: &Files) {
        let mut has_changed = false;
        for (path, file) in &files.allow_files {
            let earlier = previous.allow_files.get(path);
            if earlier.is_some_and(|earlier| Arc::ptr_eq(earlier, file)) {
                has_changed |= self.policies.allow_files.settle(path, file);
            }
        }
        if has_changed {
            self.review_all();
        }
        for file in files
            .removed_secrets
            .intersection(&previous.removed_secrets)
        {
            self.cut_uses_of(file);
        }
    }

    /// `None` if the disk is slow, which must not hold up a reload's revocations.
    async fn read_files(&self, disk: &DiskQueue, config: Arc<Config>) -> Option<Files> {
        let policies = self.policies.clone();
        let reading = disk.run(move || Ok(Files::read(&config, &policies)));
        timeout(POLL_INTERVAL, reading).await.ok()?.ok()
    }

    fn cut_uses_of(&self, secret_file: &Path) {
        let uses_it = |basis: &Basis| match basis {
            Basis::Credential(used) => {
                used.is_operators_secret
                    && used.settings.secret_file.as_deref() == Some(secret_file)
            }
            _ => false,
        };
        for traffic in self.table.all() {
            traffic.flows.cut_unless(|basis| !uses_it(basis));
        }
    }
}

/// The operator's files, at one poll.
#[derive(Default)]
struct Files {
    allow_files: BTreeMap<PathBuf, Arc<AllowFile>>,
    /// The secret files that are gone or empty. One that was only rotated takes no right away.
    removed_secrets: BTreeSet<PathBuf>,
}

impl Files {
    /// Blocks on the disk.
    fn read(config: &Config, policies: &PolicySource) -> Self {
        let profiles = config.profiles.values();
        let allow_files = profiles
            .clone()
            .filter_map(|it| it.egress.allow_file.as_ref());
        let credentials = profiles.flat_map(|profile| profile.credentials.values());
        let secret_files = credentials.filter_map(|it| it.secret_file.clone());
        let is_removed = |path: &PathBuf| match path.metadata() {
            Ok(metadata) => metadata.is_file() && metadata.len() == 0,
            Err(error) => error.kind() == ErrorKind::NotFound,
        };
        Self {
            allow_files: allow_files
                .map(|path| (path.clone(), policies.allow_files.load(path)))
                .collect(),
            removed_secrets: secret_files.filter(is_removed).collect(),
        }
    }
}
