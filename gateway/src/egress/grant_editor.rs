//! Changes grants and previews: first on disk, then in memory, then for the streams that are open.

use std::sync::Arc;

use super::grants::{GrantScope, Grantor, Grants, Record};
use super::revocation::Revoker;
use crate::model::error::Error;
use crate::model::hosts::Pattern;
use crate::model::names::{SandboxId, UserName};
use crate::runtime::FairQueue;
use crate::store::state_dir::unwritable;

const MAX_GRANTS: usize = 1000;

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
        pattern: Pattern,
        grantor: Grantor,
    ) -> Result<(), Error> {
        let add = move |record: &mut Record| {
            record.grant(pattern, grantor);
            if record.hosts.len() > MAX_GRANTS {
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

    /// The write and the review are one job, so a caller who leaves cannot part them.
    pub async fn change<T: Send + 'static>(
        &self,
        by: &UserName,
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
        let by = Some(by.clone());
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
