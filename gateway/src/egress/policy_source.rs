//! Gathers a sandbox's [`Policy`] from the config, the grants and the allow file.

use std::sync::Arc;

use super::allow_files::AllowFiles;
use super::grants::{GrantScope, Grants};
use super::policy::Policy;
use crate::config::LiveConfig;
use crate::engine::SandboxMeta;
use crate::model::names::{SandboxId, SandboxName, UserName};
use crate::runtime::FairQueue;
use crate::sandbox::SandboxHandle;

const READ_THREADS: usize = 16;
const READS_PER_USER: usize = 2;

pub struct PolicySource {
    config: LiveConfig,
    grants: Arc<Grants>,
    pub allow_files: Arc<AllowFiles>,
    reads: FairQueue<UserName>,
}

impl PolicySource {
    pub fn new(config: LiveConfig, grants: Arc<Grants>) -> Self {
        Self {
            config,
            grants,
            allow_files: Arc::default(),
            reads: FairQueue::new(READ_THREADS, READS_PER_USER),
        }
    }

    /// The policy from memory, with the allow file's [standing](AllowFiles::standing) lines.
    pub fn current(&self, handle: &SandboxHandle) -> Policy {
        let SandboxMeta { id, name, .. } = &handle.sandbox;
        Policy {
            is_in_setup: handle.setup.as_ref().is_some_and(|it| it.is_open()),
            ..self.standing(id, name, handle.owner())
        }
    }

    /// The same for any sandbox, running or not, outside a set-up.
    pub fn standing(&self, id: &SandboxId, name: &SandboxName, owner: Option<&UserName>) -> Policy {
        let config = self.config.get();
        let profile = config.profiles.get(&name.profile);
        let path = profile.and_then(|profile| profile.egress.allow_file.as_ref());
        Policy {
            owner: owner.cloned(),
            sandbox: name.clone(),
            allow_file: path.and_then(|path| self.allow_files.standing(path)),
            sandbox_grants: self.grants.get(&GrantScope::Sandbox(id.clone())),
            profile_grants: self.grants.get(&GrantScope::Profile(name.profile.clone())),
            user_grants: owner
                .map(|owner| self.grants.get(&GrantScope::User(owner.clone())))
                .unwrap_or_default(),
            is_in_setup: false,
            now: jiff::Timestamp::now(),
            config,
        }
    }

    /// The policy with the allow file as it is now, read within the owner's share of the disk.
    pub async fn refreshed(&self, handle: &SandboxHandle) -> Policy {
        let mut policy = self.current(handle);
        if let Some((owner, profile)) = policy.access()
            && let Some(path) = profile.egress.allow_file.clone()
        {
            let files = self.allow_files.clone();
            let loaded = self.reads.run(owner, move || Ok(files.load(&path))).await;
            policy.allow_file = loaded.ok();
        }
        policy
    }
}
