//! What the control commands do to sandboxes. The caller has decided who may.

use std::collections::HashMap;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::time::Duration;

use arq_wire::TerminalStatus;

use super::slot::SandboxEntry;
use super::start::CreateSource;
use super::{Sandboxes, lifecycle};
use crate::audit::SandboxRef;
use crate::engine::{ContainerSpec, DiskUse, Filter, ObservedSandbox, SandboxMeta, State};
use crate::guest::Link;
use crate::model::error::{Error, failure};
use crate::model::names::{ImageName, ProfileName, ResourceName, SandboxId, SandboxName, UserName};

/// A client that has only just left may not have been noticed yet.
const CLOSE_GRACE: Duration = Duration::from_millis(500);

/// How long a list waits for one sandbox's guest.
const STATUS_TIMEOUT: Duration = Duration::from_secs(5);

async fn link_soon(slot: &SandboxEntry) -> Option<Arc<Link>> {
    let waiting = async {
        loop {
            match slot.link() {
                Some(link) => return link,
                None => tokio::time::sleep(Duration::from_millis(25)).await,
            }
        }
    };
    tokio::time::timeout(STATUS_TIMEOUT, waiting).await.ok()
}

/// `None` if the guest does not say.
async fn runs_a_program(slot: &SandboxEntry) -> Option<bool> {
    let status = tokio::time::timeout(STATUS_TIMEOUT, slot.link()?.terminal_status())
        .await
        .ok()?
        .ok()?;
    Some(status.is_some_and(|status| status.exit.is_none()))
}

#[derive(Debug, Clone)]
pub struct SandboxStatus {
    pub sandbox: SandboxMeta,
    pub owner: UserName,
    pub state: State,
    /// Whether its next start gives it a new container.
    pub pending: bool,
    pub channels: usize,
    pub terminal: Option<TerminalStatus>,
    /// What its container would be if it were made now.
    pub spec: Option<ContainerSpec>,
}

impl SandboxStatus {
    pub fn subject(&self) -> SandboxRef {
        SandboxRef::new(&self.sandbox, &self.owner)
    }
}

impl Sandboxes {
    /// The link to a sandbox that runs, which may take a moment just after the gateway starts.
    pub async fn link_of(&self, it: &SandboxStatus) -> Option<Arc<Link>> {
        matches!(it.state, State::Running | State::Starting).then_some(())?;
        link_soon(&self.slot_of(&it.sandbox)).await
    }

    /// One user's, or everyone's.
    pub async fn list(
        self: &Arc<Self>,
        user: Option<&UserName>,
    ) -> Result<Vec<SandboxStatus>, Error> {
        self.ensure_synced().await?;
        let mut all = self.engine.find(Filter::All).await?;
        all.retain(|found| !self.markers.has_tombstone(&found.sandbox.id));
        let slots: Vec<Arc<SandboxEntry>> = self
            .slots
            .lock()
            .values()
            .filter_map(Weak::upgrade)
            .collect();
        for sandbox in slots.iter().filter_map(|slot| slot.starting.lock().clone()) {
            all.retain(|found| found.sandbox.id != sandbox.id);
            all.push(ObservedSandbox {
                sandbox,
                state: State::Starting,
                spec_hash: None,
            });
        }
        let (mut images, mut listed) = (HashMap::new(), Vec::new());
        for ObservedSandbox {
            sandbox,
            state,
            spec_hash: made,
        } in all
        {
            let slot = self
                .slots
                .lock()
                .get(&super::key_of(&sandbox))
                .and_then(Weak::upgrade);
            // One whose connection has ended is on its way out.
            if sandbox.ephemeral && slot.as_ref().is_none_or(|slot| slot.retired.load(SeqCst)) {
                continue;
            }
            let owner = sandbox
                .owner
                .clone()
                .or_else(|| slot.as_ref()?.owner.get().cloned());
            let Some(owner) = owner.filter(|owner| user.is_none_or(|user| user == owner)) else {
                continue;
            };
            let profile = self.profile(&sandbox.name.profile).ok();
            if let Some(profile) = profile
                .as_ref()
                .filter(|_| !images.contains_key(&sandbox.name.profile))
            {
                images.insert(
                    sandbox.name.profile.clone(),
                    self.images.present(profile).await.ok().flatten(),
                );
            }
            let image = images.get(&sandbox.name.profile).cloned().flatten();
            let spec = profile
                .as_ref()
                .zip(image)
                .map(|(profile, image)| lifecycle::spec(&sandbox, profile, image));
            let pending = profile.is_some()
                && made.is_some()
                && made != spec.as_ref().map(ContainerSpec::digest);
            listed.push(SandboxStatus {
                channels: slot.map_or(0, |slot| slot.activity.channels()),
                sandbox,
                owner,
                state,
                pending,
                spec,
                terminal: None,
            });
        }
        let asking = listed.iter_mut().map(|it| async {
            if self
                .profile(&it.sandbox.name.profile)
                .is_ok_and(|profile| profile.detachable)
            {
                let status = async { self.link_of(it).await?.terminal_status().await.ok()? };
                it.terminal = tokio::time::timeout(STATUS_TIMEOUT, status)
                    .await
                    .ok()
                    .flatten();
            }
        });
        futures_util::future::join_all(asking).await;
        listed.sort_by(|a, b| (&a.owner, &a.sandbox.name).cmp(&(&b.owner, &b.sandbox.name)));
        Ok(listed)
    }

    pub async fn details(
        &self,
        sandbox: &SandboxMeta,
    ) -> Result<(ResourceName, Option<ImageName>, Option<DiskUse>), Error> {
        let engine = self.engine.clone();
        let (id, slot) = (sandbox.id.clone(), self.slot_of(sandbox));
        let disk = self
            .spawn_detached(async move {
                let _files = slot.files.read().await;
                Ok(engine.disk_use(&id).await.ok().flatten())
            })
            .await?;
        let image = match self.profile(&sandbox.name.profile) {
            Ok(profile) => self.images.tag(&profile).await,
            Err(_) => None,
        };
        Ok((self.engine.container_of(&sandbox.id)?, image, disk))
    }

    /// Makes and starts a sandbox whose name is free.
    pub async fn create_named(
        self: &Arc<Self>,
        owner: &UserName,
        name: &SandboxName,
        origin: CreateSource,
    ) -> Result<(), Error> {
        let (this, slot) = (self.clone(), self.named_slot(owner, name));
        let source = match &origin {
            CreateSource::Fork(source) => Some((self.slot_of(source), source.id.clone())),
            _ => None,
        };
        self.spawn_detached(async move {
            let _files = match &source {
                Some((source, _)) => Some(source.files.read().await),
                None => None,
            };
            if let Some((source, id)) = &source {
                let _op_lock = source.op_lock.lock().await;
                this.look_up_again(source, id).await?;
            }
            this.ensure_running(slot, origin).await.map(drop)
        })
        .await
    }

    /// A sandbox that was listed before the caller had its turn, if it may still be acted on.
    async fn look_up_again(
        &self,
        slot: &SandboxEntry,
        id: &SandboxId,
    ) -> Result<ObservedSandbox, Error> {
        let name = &slot.name;
        // The name may have passed to a new sandbox meanwhile.
        let found = self
            .look_up(slot)
            .await?
            .filter(|found| found.sandbox.id == *id)
            .ok_or_else(|| failure!("the sandbox {name} has been removed"))?;
        match found.state.too_new() {
            Some(why) => Err(failure!("the sandbox {name} cannot be used: {why}")),
            None => Ok(found),
        }
    }

    pub async fn stop(self: &Arc<Self>, sandbox: &SandboxMeta, force: bool) -> Result<(), Error> {
        self.end(sandbox, force, false).await
    }

    pub async fn remove(self: &Arc<Self>, sandbox: &SandboxMeta, force: bool) -> Result<(), Error> {
        self.end(sandbox, force, true).await
    }

    async fn end(
        self: &Arc<Self>,
        sandbox: &SandboxMeta,
        force: bool,
        remove: bool,
    ) -> Result<(), Error> {
        let (this, slot, SandboxMeta { id, name, .. }) =
            (self.clone(), self.slot_of(sandbox), sandbox.clone());
        self.spawn_detached(async move {
            if !force && slot.activity.channels() > 0 {
                tokio::time::sleep(CLOSE_GRACE).await;
            }
            if !force && slot.run.lock().is_some() {
                link_soon(&slot).await;
            }
            let _files = if remove {
                Some(slot.files.write().await)
            } else {
                None
            };
            let _op_lock = slot.op_lock.lock().await;
            let found = this.look_up_again(&slot, &id).await?;
            let detachable = this
                .profile(&name.profile)
                .is_ok_and(|profile| profile.detachable);
            if !force
                && found.state == State::Running
                && runs_a_program(&slot).await.unwrap_or(detachable)
            {
                return Err(failure!(
                    "a program is running on the main terminal of {name}; end it, or add --force"
                ));
            }
            let done = if remove { "removed" } else { "stopped" };
            if !slot.end_run(
                failure!("the sandbox {name} was {done} by a control command"),
                !force,
            ) {
                return Err(failure!(
                    "the sandbox {name} is in use; end its sessions, or add --force"
                ));
            }
            let ending = async {
                if !remove {
                    return Ok(this.engine.stop(&id).await?);
                }
                this.markers.write_tombstone(&id)?;
                this.delete(&id)
                    .await
                    .inspect_err(|_| this.enqueue_gc(&id))?;
                // It was whole, so no call that would add to it is under way.
                this.clear_tombstone(&id)
            };
            let ended = ending.await;
            // Once it is marked, its removal is finished when the engine answers again.
            if ended.is_ok() || this.markers.has_tombstone(&id) {
                this.note(
                    done,
                    &slot,
                    &found.sandbox,
                    Some(&failure!("a control command")),
                );
            } else {
                // It may still run, and must then be supervised.
                this.begin_run(&slot, &found.sandbox);
            }
            ended
        })
        .await
    }

    pub async fn remove_shared_home(
        &self,
        owner: &UserName,
        profile: &ProfileName,
    ) -> Result<(), Error> {
        if self.engine.remove_shared_home(owner, profile).await? {
            Ok(())
        } else {
            Err(failure!(
                "{owner} has no shared home of the profile {profile}"
            ))
        }
    }
}
