//! A sandbox's only ways out and in: the proxy, credentials, doors and previews.
//!
//! The guest only passes connections over the link. Everything is decided here.

mod addresses;
mod allow_file;
mod credentials;
mod dial;
mod egress_state;
mod grants;
mod http;
mod previews;
mod proxy;
mod scope;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use arq_wire::{Duplex, Listener};
use async_trait::async_trait;
use tokio::net::UnixStream;
use tracing::Instrument;

pub use allow_file::warnings as allow_file_warnings;
pub use credentials::tls as upstream_tls;
pub use egress_state::Counts;
use egress_state::{EgressState, FlowKind};
pub use grants::GrantScope;
pub use previews::PreviewStream;
use proxy::ProxyConnection;
use scope::Scope;

use crate::audit::Audit;
use crate::config::{Config, Limits, LiveConfig, Profile};
use crate::guest::{Link, Listening};
use crate::model::error::{Error, failure};
use crate::model::hosts::{Pattern, Target};
use crate::model::names::{SandboxId, UserName};
use crate::sandbox::{LifecycleHook, SandboxHandle};
use crate::store::secrets::Secrets;
use crate::store::state_dir::StateDir;
use parking_lot::Mutex;

const MAX_GRANTS: usize = 1000;

pub struct Egress {
    config: LiveConfig,
    limits: Limits,
    secrets: Secrets,
    audit: Arc<Audit>,
    grants: grants::Grants,
    allow_files: allow_file::AllowFiles,
    egress_states: Mutex<HashMap<SandboxId, Arc<EgressState>>>,
    previews_at: OnceLock<SocketAddr>,
}

/// The sandbox's profile, for as long as its owner is a user who may use it.
fn profile_of<'a>(config: &'a Config, handle: &SandboxHandle) -> Option<&'a Profile> {
    let name = &handle.sandbox.name.profile;
    config
        .users
        .get(handle.owner()?)
        .filter(|user| user.may_use(name))
        .and(config.profiles.get(name))
}

impl Egress {
    pub fn new(
        config: LiveConfig,
        state: &StateDir,
        secrets: Secrets,
        audit: Arc<Audit>,
        _tasks: crate::runtime::Tasks,
    ) -> anyhow::Result<Arc<Self>> {
        let (limits, grants) = (config.get().limits.clone(), grants::Grants::open(state)?);
        let (allow_files, egress_states, previews_at) = Default::default();
        Ok(Arc::new(Self {
            config,
            limits,
            secrets,
            audit,
            grants,
            allow_files,
            egress_states,
            previews_at,
        }))
    }

    /// Holds open traffic to the config, now and after each reload. Never returns.
    pub async fn follow_config(self: Arc<Self>) {
        let mut reloads = self.config.subscribe();
        loop {
            self.reevaluate();
            let _ = reloads.changed().await;
        }
    }

    pub fn preview_address(&self) -> Option<SocketAddr> {
        self.previews_at.get().copied()
    }

    fn egress_state(&self, id: &SandboxId) -> Arc<EgressState> {
        self.egress_states
            .lock()
            .entry(id.clone())
            .or_insert_with(|| EgressState::new(self.limits.max_egress_connections.get()))
            .clone()
    }

    /// The sum of the counts of these sandboxes.
    pub fn counts<'a>(&self, ids: impl IntoIterator<Item = &'a SandboxId>) -> Counts {
        let mut total = Counts::default();
        for counts in ids.into_iter().map(|id| self.egress_state(id).counts()) {
            total.unlisted += counts.unlisted;
            total.unlisted_reached += counts.unlisted_reached;
            for (target, count) in counts.hosts {
                let sum = total.hosts.entry(target).or_default();
                sum.reached += count.reached;
                sum.refused += count.refused;
            }
        }
        total
    }

    fn allows(&self, handle: &SandboxHandle, target: &Target) -> bool {
        let (config, sandbox) = (self.config.get(), &handle.sandbox);
        let Some(settings) = profile_of(&config, handle).map(|profile| &profile.egress) else {
            return false;
        };
        let listed = |patterns: &[Pattern]| patterns.iter().any(|pattern| pattern.allows(target));
        let granted = |scope| {
            self.grants.read(&scope, |record| {
                record.hosts.iter().any(|pattern| pattern.allows(target))
            })
        };
        settings
            .allow_file
            .as_ref()
            .is_some_and(|file| listed(&self.allow_files.patterns(file)))
            || listed(&settings.allow)
            || granted(GrantScope::Sandbox(sandbox.id.clone()))
            || granted(GrantScope::Profile(sandbox.name.profile.clone()))
    }

    pub fn granted(&self, scope: &GrantScope) -> Vec<Pattern> {
        self.grants
            .read(scope, |record| record.hosts.iter().cloned().collect())
    }

    pub async fn allow(
        &self,
        _by: &UserName,
        scope: &GrantScope,
        pattern: Pattern,
    ) -> Result<(), Error> {
        self.grants.change(scope, |record| {
            record.hosts.insert(pattern);
            if record.hosts.len() > MAX_GRANTS {
                Err(failure!(
                    "there are {MAX_GRANTS} grants already; revoke some"
                ))
            } else {
                Ok(())
            }
        })
    }

    pub async fn revoke(
        &self,
        _by: &UserName,
        scope: &GrantScope,
        pattern: &Pattern,
    ) -> Result<(), Error> {
        let absent = || {
            failure!(
                "there is no such grant of {pattern}; `egress` lists them, and only the operator can change the profile's own list"
            )
        };
        self.grants.change(scope, |record| {
            record.hosts.take(pattern).ok_or_else(absent)
        })?;
        self.reevaluate();
        Ok(())
    }

    /// Warns of bad allow files, and cuts every tunnel that is no longer allowed.
    pub fn reevaluate(&self) {
        for file in self
            .config
            .get()
            .profiles
            .values()
            .filter_map(|profile| profile.egress.allow_file.as_ref())
        {
            self.allow_files.patterns(file);
        }
        let egress_states: Vec<Arc<EgressState>> =
            self.egress_states.lock().values().cloned().collect();
        for egress_state in egress_states {
            let Some((handle, _)) = egress_state.running.lock().clone() else {
                continue;
            };
            let barred = profile_of(&self.config.get(), &handle).is_none();
            egress_state.cancel(|kind| {
                barred || matches!(kind, FlowKind::Host(target) if !self.allows(&handle, target))
            });
        }
    }

    /// Takes a listener's connections for as long as its link lasts. `door` is `None` for the proxy.
    async fn accept_loop(
        self: Arc<Self>,
        handle: SandboxHandle,
        link: Arc<Link>,
        mut listening: Listening,
        door: Option<String>,
    ) {
        let egress_state = self.egress_state(&handle.sandbox.id);
        while let Some(incoming) = listening.next().await
            && let Ok(permit) = egress_state.outward.clone().acquire_owned().await
        {
            let caller = ProxyConnection {
                egress: self.clone(),
                egress_state: egress_state.clone(),
                handle: handle.clone(),
                scope: Scope::new(),
            };
            let (link, door, limits) = (link.clone(), door.clone(), self.limits.clone());
            let serving = async move {
                let (_permit, stream) = (permit, incoming.accept().await.ok()?);
                let socket = caller.scope.watch(Duplex::new(stream));
                let working = async {
                    match &door {
                        None => {
                            http::serve(socket, limits.egress_header_timeout.0, |request| {
                                caller.answer(request)
                            })
                            .await
                        }
                        Some(path) => drop(caller.relay_socket(path, socket).await),
                    }
                };
                tokio::select! {
                    () = caller.scope.run(limits.egress_idle_timeout.0, working) => Some(()),
                    () = link.closed() => None,
                }
            };
            tokio::spawn(serving.in_current_span());
        }
    }
}

impl ProxyConnection {
    async fn relay_socket(&self, door: &str, socket: impl http::Socket) -> Option<()> {
        let (config, name) = (self.egress.config.get(), &self.handle.sandbox.name);
        let to = &profile_of(&config, &self.handle)?
            .doors
            .iter()
            .find(|known| known.path == door)?
            .to;
        let to = to.expand(self.handle.owner()?, &name.to_string());
        let _flow = self
            .egress_state
            .open(&self.handle, FlowKind::Fixed, &self.scope.cancel);
        match UnixStream::connect(&to).await {
            Ok(server) => http::relay(socket, server).await,
            Err(error) if self.may_log() => {
                tracing::warn!(door, to, %error, "nothing answers behind the door")
            }
            Err(_) => {}
        }
        Some(())
    }
}

#[async_trait]
impl LifecycleHook for Egress {
    async fn on_connect(
        self: Arc<Self>,
        handle: SandboxHandle,
        link: Arc<Link>,
    ) -> Result<(), Error> {
        let sandbox = &handle.sandbox;
        let span = tracing::error_span!(parent: None, "sandbox", sandbox = %sandbox.name, id = %sandbox.id);
        let doors = self
            .config
            .get()
            .profiles
            .get(&sandbox.name.profile)
            .map(|profile| profile.doors.clone())
            .unwrap_or_default();
        for door in [None]
            .into_iter()
            .chain(doors.into_iter().map(|door| Some(door.path)))
        {
            let listener = door
                .clone()
                .map_or(Listener::Proxy, |path| Listener::Door { path });
            match (link.listen(listener).await.map_err(Error::from), &door) {
                (Ok(listening), _) => drop(tokio::spawn(
                    self.clone()
                        .accept_loop(handle.clone(), link.clone(), listening, door)
                        .instrument(span.clone()),
                )),
                // The sandbox may have put a file there, and its owner must still get in to remove it.
                (Err(why), Some(door)) => {
                    tracing::warn!(parent: &span, door, cause = why.to_string(), "cannot open the door; its folder must be writable")
                }
                (Err(why), None) => return Err(why),
            }
        }
        let egress_state = self.egress_state(&sandbox.id);
        *egress_state.running.lock() = Some((handle, link.clone()));
        tokio::spawn(async move {
            link.closed().await;
            egress_state
                .running
                .lock()
                .take_if(|(_, current)| Arc::ptr_eq(current, &link));
        });
        Ok(())
    }

    async fn on_remove(&self, sandbox: &SandboxId) {
        self.grants.forget(&GrantScope::Sandbox(sandbox.clone()));
        self.egress_states.lock().remove(sandbox);
    }
}
