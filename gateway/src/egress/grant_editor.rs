//! Changes grants and previews: first on disk, then in memory, then for the streams that are open.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{sleep, timeout};

use super::grants::{GrantScope, Grantor, Grants, Record};
use super::revocation::Revoker;
use crate::model::error::Error;
use crate::model::hosts::Pattern;
use crate::model::names::{SandboxId, UserName};
use crate::runtime::FairQueue;
use crate::store::state_dir::unwritable;

const MAX_GRANTS: usize = 1000;
const EXPIRY_INTERVAL: Duration = Duration::from_secs(1);

pub struct GrantEditor {
    grants: Arc<Grants>,
    revoker: Revoker,
    /// One thread, so that no two changes overlap. `None` stands for the gateway itself.
    writes: FairQueue<Option<UserName>>,
}

impl GrantEditor {
    pub fn new(grants: Arc<Grants>, revoker: Revoker) -> Self {
        Self {
            grants,
            revoker,
            writes: FairQueue::new(1, 1),
        }
    }

    pub async fn allow(
        &self,
        by: &UserName,
        scope: &GrantScope,
        patterns: Vec<Pattern>,
        grantor: Grantor,
        until: Option<Timestamp>,
    ) -> Result<(), Error> {
        let add = move |record: &mut Record| {
            for pattern in patterns {
                match until {
                    Some(until) => record.grant_until(pattern, grantor, until),
                    None => record.grant(pattern, grantor),
                }
            }
            if record.count() > MAX_GRANTS {
                let message = format!("there are {MAX_GRANTS} grants already");
                return Err(Error::limit(message).with_hint("revoke some"));
            }
            Ok(())
        };
        self.change(by, scope, add).await
    }

    pub async fn revoke(
        &self,
        by: &UserName,
        scope: &GrantScope,
        pattern: Pattern,
    ) -> Result<(), Error> {
        let remove = move |record: &mut Record| {
            if record.revoke(&pattern) {
                return Ok(());
            }
            Err(Error::not_found(format!(
                "there is no such grant of {pattern}"
            )))
        };
        self.change(by, scope, remove).await
    }

    /// Cuts the streams of each grant whose time is up, and then deletes it. Never returns.
    pub async fn expire(&self) {
        loop {
            sleep(EXPIRY_INTERVAL).await;
            let now = Timestamp::now();
            let scopes = self.grants.with_expired(now);
            for scope in &scopes {
                self.revoker.review_scope(scope);
            }
            // The policy goes by the clock, so a write that fails or waits leaves nothing open.
            let deleting = async {
                for scope in &scopes {
                    let drop_expired = move |record: &mut Record| {
                        record.drop_expired(now);
                        Ok(())
                    };
                    let _ = self.change_as(None, scope, drop_expired).await;
                }
            };
            let _ = timeout(EXPIRY_INTERVAL, deleting).await;
        }
    }

    pub async fn change<T: Send + 'static>(
        &self,
        by: &UserName,
        scope: &GrantScope,
        edit: impl FnOnce(&mut Record) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        self.change_as(Some(by.clone()), scope, edit).await
    }

    /// The write and the review are one job, so a caller who leaves cannot part them.
    async fn change_as<T: Send + 'static>(
        &self,
        by: Option<UserName>,
        scope: &GrantScope,
        edit: impl FnOnce(&mut Record) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let grants = self.grants.clone();
        let revoker = self.revoker.clone();
        let scope = scope.clone();
        let job = move || {
            let mut record = Record::clone(&grants.get(&scope));
            let edited = edit(&mut record);
            if edited.is_ok() {
                grants.save(&scope, record)?;
                revoker.review_scope(&scope);
            }
            Ok(edited)
        };
        self.writes.run(&by, job).await.map_err(unwritable)?
    }

    /// Deletes the grants and previews of a sandbox that is gone.
    pub async fn forget(&self, sandbox: &SandboxId) {
        let grants = self.grants.clone();
        let scope = GrantScope::Sandbox(sandbox.clone());
        if let Err(error) = self.writes.run(&None, move || grants.remove(&scope)).await {
            tracing::warn!(%sandbox, %error, "cannot delete the grants of a removed sandbox");
        }
    }
}
