//! The step of a creation that gives a sandbox its clone, before its set-up and before any login.

use std::sync::Arc;

use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::activity::Activity;
use super::operations::{Operations, unless_cancelled};
use super::repository::{Cloning, Git};
use crate::config::{Config, Profile};
use crate::engine::SandboxMeta;
use crate::model::error::Error;
use crate::model::names::ImageName;

pub struct CheckingOut<'a> {
    pub operations: &'a Operations,
    pub config: &'a Config,
    pub profile: &'a Profile,
    pub activity: &'a Arc<Activity>,
    /// Either gives it up.
    pub cancel: [&'a CancellationToken; 2],
}

impl CheckingOut<'_> {
    /// Clones, or for a fork of `source` makes a branch. Returns the image that the repository asks
    /// for, if the sandbox is to be made anew of that.
    pub async fn run(
        &self,
        sandbox: &SandboxMeta,
        source: Option<&SandboxMeta>,
    ) -> Result<Option<ImageName>, Error> {
        let operations = self.operations;
        let (Some(checkout), Some(owner)) = (&sandbox.recipe.checkout, &sandbox.owner) else {
            return Ok(None);
        };
        let link = unless_cancelled(
            self.cancel[0],
            operations.connect(sandbox, self.activity, None),
        )
        .await?;
        let show = |line: &str| operations.progress.tell(sandbox, line);
        let cloning = Cloning {
            git: Git::new(&link, self.config, self.profile, sandbox, &show),
            config: self.config,
            profile: self.profile,
            sandbox,
            checkout,
            rules: self.profile.git.rules_for(owner, &sandbox.name),
        };
        let working = async {
            let Some(source) = source else {
                return cloning.run().await;
            };
            let record = operations.checkouts.get(&source.id).unwrap_or_default();
            Ok((cloning.branch_off(&record).await?, None))
        };
        let limit = self.profile.setup_timeout;
        let in_time = async {
            let late = || Error::limit(format!("the clone reached the setup_timeout of {limit}"));
            timeout(limit.0, working)
                .await
                .unwrap_or_else(|_| Err(late()))
        };
        let done =
            unless_cancelled(self.cancel[0], unless_cancelled(self.cancel[1], in_time)).await;
        link.end(Error::conflict("the clone has ended"));
        let (record, image) = done?;
        operations.checkouts.set(&sandbox.id, record).await?;
        Ok(image)
    }
}
