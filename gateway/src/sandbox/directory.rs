//! Finds and describes sandboxes, from the engine's list and the actors' snapshots.
//!
//! Finding asks no guest, and describing asks only the guests of those that are described.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use tokio::time::timeout;

use super::key::Key;
use super::mailbox::Mailbox;
use super::operations::{Operations, STATUS_TIMEOUT};
use super::registry::Registry;
use super::shares::Call;
use super::spec::{self, ImageIds};
use crate::audit::SandboxRef;
use crate::config::Config;
use crate::engine::{ContainerSpec, Filter, ObservedSandbox, SandboxMeta, ServiceState, State};
use crate::guest::{Link, TerminalStatus};
use crate::model::error::Error;
use crate::model::names::{ServiceName, UserName};
use crate::store::checkouts::CheckoutRecord;
use crate::store::markers::Marker;

/// A user's sandbox, as it was a moment ago.
#[derive(Debug, Clone)]
pub struct Sandbox {
    pub meta: SandboxMeta,
    pub owner: UserName,
    pub state: State,
    /// The number of open channels.
    pub channels: usize,
    /// Those that it should have or has, each with its state if it has a container.
    pub services: BTreeMap<ServiceName, Option<ServiceState>>,
    pub is_being_set_up: bool,
    pub has_failed_setup: bool,
    /// What is known of its clone, if it has one.
    pub checkout: Option<Arc<CheckoutRecord>>,
    spec_hash: Option<String>,
}

impl Sandbox {
    /// How the audit log names it.
    pub fn reference(&self) -> SandboxRef {
        SandboxRef::new(&self.meta, &self.owner)
    }

    pub(super) fn just_created(
        meta: SandboxMeta,
        owner: UserName,
        services: BTreeMap<ServiceName, Option<ServiceState>>,
        checkout: Option<Arc<CheckoutRecord>>,
    ) -> Self {
        Self {
            checkout,
            meta,
            owner,
            state: State::Running,
            channels: 0,
            services,
            is_being_set_up: false,
            has_failed_setup: false,
            spec_hash: None,
        }
    }
}

/// A sandbox, with what only its guest and its profile's image can tell.
#[derive(Debug, Clone)]
pub struct SandboxStatus {
    pub sandbox: Sandbox,
    /// Whether its next start gives it a new container.
    pub pending: bool,
    /// `None` if it has no main terminal, or its guest did not answer in time.
    pub terminal: Option<TerminalStatus>,
    /// What its container would be if it were made now.
    pub spec: Option<ContainerSpec>,
}

pub struct Directory {
    operations: Arc<Operations>,
    registry: Registry,
}

impl Directory {
    pub fn new(operations: Arc<Operations>, registry: Registry) -> Self {
        Self {
            operations,
            registry,
        }
    }

    /// In order of owner and name. The engine's work counts against the share of `caller`.
    pub async fn list(&self, caller: &UserName, filter: Filter<'_>) -> Result<Vec<Sandbox>, Error> {
        let mut listed = match filter {
            Filter::All | Filter::Owner(_) => self.operations.overview(caller, filter).await?,
            _ => self.operations.list(Some(caller), filter).await?,
        };
        for mailbox in self.actors_for(filter) {
            let snapshot = mailbox.snapshot.borrow().clone();
            let is_wanted = |it: &SandboxMeta| filter.selects(it, mailbox.activity.owner());
            if let Some(sandbox) = snapshot.starting.filter(is_wanted) {
                listed.retain(|it| it.sandbox.id != sandbox.id);
                listed.push(ObservedSandbox {
                    sandbox,
                    state: State::Starting,
                    spec_hash: None,
                    services: Default::default(),
                });
            } else if let Some(sandbox) =
                snapshot.supervised.or(snapshot.ephemeral).filter(is_wanted)
                && !listed.iter().any(|it| it.sandbox.id == sandbox.id)
            {
                // It was a spare, whose labels name no owner, or it has only just been made.
                let by_id = Filter::Id(&sandbox.id);
                listed.extend(self.operations.inspect(Some(caller), by_id).await?);
            }
        }
        let owned = listed.into_iter().filter_map(|it| self.with_owner(it));
        let sorted: BTreeMap<_, _> = owned
            .map(|it| {
                (
                    (it.owner.clone(), it.meta.name.clone(), it.meta.id.clone()),
                    it,
                )
            })
            .collect();
        Ok(sorted.into_values().collect())
    }

    /// The actors that may own a sandbox which `filter` selects.
    fn actors_for(&self, filter: Filter<'_>) -> Vec<Mailbox> {
        self.registry.matching(|key| match (filter, key) {
            (Filter::Owner(wanted), Key::Persistent(owner, _)) => owner == wanted,
            (Filter::Named(wanted, name), Key::Persistent(owner, own)) => {
                owner == wanted && own == name
            }
            _ => true,
        })
    }

    /// `None` for a spare, and for an ephemeral sandbox that is on its way out.
    fn with_owner(&self, observed: ObservedSandbox) -> Option<Sandbox> {
        let meta = observed.sandbox;
        let mailbox = self.registry.get(&Key::of(&meta));
        let snapshot = mailbox.as_ref().map(|it| it.snapshot.borrow().clone());
        if meta.ephemeral && snapshot.as_ref().is_none_or(|it| it.is_released) {
            return None;
        }
        let assigned = mailbox.and_then(|it| it.activity.owner().cloned());
        let config = self.operations.config.get();
        let profile = spec::profile(&config, &meta.name.profile).ok();
        let wanted = profile
            .iter()
            .flat_map(|it| spec::services(&meta.recipe, it));
        let wanted = wanted.map(|(name, _)| (name.clone(), None));
        let found = observed
            .services
            .into_iter()
            .map(|(name, it)| (name, Some(it)));
        Some(Sandbox {
            services: wanted.chain(found).collect(),
            checkout: self.operations.checkouts.get(&meta.id),
            is_being_set_up: self.operations.setups.has(&meta.id),
            has_failed_setup: self.operations.markers.has(&meta.id, Marker::SetupFailed),
            owner: meta.owner.clone().or(assigned)?,
            meta,
            state: observed.state,
            channels: snapshot.map_or(0, |it| it.sessions),
            spec_hash: observed.spec_hash,
        })
    }

    pub async fn describe(&self, caller: &UserName, sandboxes: Vec<Sandbox>) -> Vec<SandboxStatus> {
        let config = self.operations.config.get();
        let images = self.image_ids(caller, &config, &sandboxes).await;
        let is_listing = sandboxes.len() > 1;
        let describing = sandboxes.into_iter().map(|sandbox| async {
            let name = &sandbox.meta.name.profile;
            let profile = spec::profile(&config, name).ok();
            let spec = profile.and_then(|it| spec::container_spec(&sandbox.meta, it, &images));
            let pending = profile.is_some()
                && sandbox.spec_hash.is_some()
                && sandbox.spec_hash != spec.as_ref().map(ContainerSpec::digest);
            let terminal = match profile {
                Some(profile) if profile.detachable => {
                    self.terminal_status(&sandbox, is_listing).await
                }
                _ => None,
            };
            SandboxStatus {
                sandbox,
                pending,
                terminal,
                spec,
            }
        });
        join_all(describing).await
    }

    /// The ids of these sandboxes' images, as far as the engine has them.
    async fn image_ids(
        &self,
        caller: &UserName,
        config: &Config,
        sandboxes: &[Sandbox],
    ) -> ImageIds {
        let _permit = self
            .operations
            .shares
            .acquire(Some(caller), Call::Query)
            .await;
        let mut sources = Vec::new();
        for sandbox in sandboxes.iter().map(|it| &it.meta) {
            if let Ok(profile) = spec::profile(config, &sandbox.name.profile) {
                sources.extend(spec::image_sources(&sandbox.recipe, profile));
            }
        }
        self.operations.image_ids(sources).await
    }

    /// A listing of many goes by what their guests have last said, and does not wake each.
    async fn terminal_status(&self, sandbox: &Sandbox, is_listing: bool) -> Option<TerminalStatus> {
        let asking = async {
            let link = self.link_of(sandbox).await?;
            match is_listing {
                true => link.recent_terminal_status().await.ok()?,
                false => link.terminal_status().await.ok()?,
            }
        };
        timeout(STATUS_TIMEOUT, asking).await.ok()?
    }

    /// The link to a sandbox that runs. It may take a moment, as just after the gateway starts.
    pub async fn link_of(&self, sandbox: &Sandbox) -> Option<Arc<Link>> {
        if !matches!(sandbox.state, State::Running | State::Starting) {
            return None;
        }
        let mut mailbox = self.registry.get(&Key::of(&sandbox.meta))?;
        let linked = mailbox.snapshot.wait_for(|it| it.link.is_some());
        let snapshot = timeout(STATUS_TIMEOUT, linked).await.ok()?.ok()?.clone();
        // The name may have passed to another sandbox meanwhile.
        let is_same = snapshot
            .supervised
            .is_some_and(|it| it.id == sandbox.meta.id);
        snapshot.link.filter(|_| is_same)
    }
}
