//! A sandbox's only ways out and in: the proxy, credentials, doors and previews.
//!
//! The guest only passes connections over the link. Everything is decided here.

mod addresses;
mod allow_file;
mod credentials;
mod dial;
mod grants;
mod http;
mod previews;
mod proxy;
mod scope;
mod site;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use arq_wire::{Duplex, Listener};
use async_trait::async_trait;
use tokio::net::UnixStream;
use tracing::Instrument;

pub use allow_file::warnings as allow_file_warnings;
pub use credentials::tls as upstream_tls;
pub use grants::Holder;
use proxy::Caller;
use scope::Scope;
pub use site::Counts;
use site::{Purpose, Site};

use crate::audit::Audit;
use crate::config::{Config, Limits, LiveConfig, Profile};
use crate::failure::{Failure, failure};
use crate::hosts::{Pattern, Target};
use crate::link::{Link, Listening};
use crate::lock::Lock;
use crate::names::SandboxId;
use crate::sandboxes::{Services, Tenant};
use crate::secrets::Secrets;
use crate::state::StateDir;

const MAX_GRANTS: usize = 1000;

pub struct Egress {
    config: LiveConfig,
    limits: Limits,
    secrets: Secrets,
    audit: Arc<Audit>,
    grants: grants::Grants,
    allow_files: allow_file::AllowFiles,
    sites: Lock<HashMap<SandboxId, Arc<Site>>>,
    previews_at: OnceLock<SocketAddr>,
}

/// The sandbox's profile, for as long as its owner is a user who may use it.
fn profile_of<'a>(config: &'a Config, tenant: &Tenant) -> Option<&'a Profile> {
    let name = &tenant.sandbox.name.profile;
    config
        .users
        .get(tenant.owner()?)
        .filter(|user| user.may_use(name))
        .and(config.profiles.get(name))
}

impl Egress {
    pub fn new(
        config: LiveConfig,
        state: &StateDir,
        audit: Arc<Audit>,
    ) -> anyhow::Result<Arc<Self>> {
        let (limits, secrets, grants) = (
            config.get().limits.clone(),
            Secrets::new(state),
            grants::Grants::open(state)?,
        );
        let (allow_files, sites, previews_at) = Default::default();
        Ok(Arc::new(Self {
            config,
            limits,
            secrets,
            audit,
            grants,
            allow_files,
            sites,
            previews_at,
        }))
    }

    pub fn preview_address(&self) -> Option<SocketAddr> {
        self.previews_at.get().copied()
    }

    fn site(&self, id: &SandboxId) -> Arc<Site> {
        self.sites
            .lock()
            .entry(id.clone())
            .or_insert_with(|| Site::new(self.limits.max_egress_connections.get()))
            .clone()
    }

    pub fn counts(&self, id: &SandboxId) -> Counts {
        self.site(id).counts()
    }

    fn allows(&self, tenant: &Tenant, target: &Target) -> bool {
        let (config, sandbox) = (self.config.get(), &tenant.sandbox);
        let Some(settings) = profile_of(&config, tenant).map(|profile| &profile.egress) else {
            return false;
        };
        let listed = |patterns: &[Pattern]| patterns.iter().any(|pattern| pattern.allows(target));
        let granted = |holder| {
            self.grants.read(&holder, |record| {
                record.hosts.iter().any(|pattern| pattern.allows(target))
            })
        };
        settings
            .allow_file
            .as_ref()
            .is_some_and(|file| listed(&self.allow_files.patterns(file)))
            || listed(&settings.allow)
            || granted(Holder::Sandbox(sandbox.id.clone()))
            || granted(Holder::Profile(sandbox.name.profile.clone()))
    }

    pub fn granted(&self, holder: &Holder) -> Vec<Pattern> {
        self.grants
            .read(holder, |record| record.hosts.iter().cloned().collect())
    }

    pub fn allow(&self, holder: &Holder, pattern: Pattern) -> Result<(), Failure> {
        self.grants.change(holder, |record| {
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

    pub fn revoke(&self, holder: &Holder, pattern: &Pattern) -> Result<(), Failure> {
        let absent = || {
            failure!(
                "there is no such grant of {pattern}; `egress` lists them, and only the operator can change the profile's own list"
            )
        };
        self.grants.change(holder, |record| {
            record.hosts.take(pattern).ok_or_else(absent)
        })?;
        self.review();
        Ok(())
    }

    /// Warns of bad allow files, and cuts every tunnel that is no longer allowed.
    pub fn review(&self) {
        for file in self
            .config
            .get()
            .profiles
            .values()
            .filter_map(|profile| profile.egress.allow_file.as_ref())
        {
            self.allow_files.patterns(file);
        }
        let sites: Vec<Arc<Site>> = self.sites.lock().values().cloned().collect();
        for site in sites {
            let Some((tenant, _)) = site.running.lock().clone() else {
                continue;
            };
            let barred = profile_of(&self.config.get(), &tenant).is_none();
            site.cut(|purpose| {
                barred || matches!(purpose, Purpose::Host(target) if !self.allows(&tenant, target))
            });
        }
    }

    /// Takes a listener's connections for as long as its link lasts. `door` is `None` for the proxy.
    async fn attend(
        self: Arc<Self>,
        tenant: Tenant,
        link: Arc<Link>,
        mut listening: Listening,
        door: Option<String>,
    ) {
        let site = self.site(&tenant.sandbox.id);
        while let Some(incoming) = listening.next().await
            && let Ok(place) = site.outward.clone().acquire_owned().await
        {
            let caller = Caller {
                egress: self.clone(),
                site: site.clone(),
                tenant: tenant.clone(),
                scope: Scope::new(),
            };
            let (link, door, limits) = (link.clone(), door.clone(), self.limits.clone());
            let serving = async move {
                let (_place, stream) = (place, incoming.accept().await.ok()?);
                let socket = caller.scope.watch(Duplex::new(stream));
                let working = async {
                    match &door {
                        None => {
                            http::serve(socket, limits.egress_header_timeout.0, |request| {
                                caller.answer(request)
                            })
                            .await
                        }
                        Some(path) => drop(caller.go_through(path, socket).await),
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

impl Caller {
    async fn go_through(&self, door: &str, socket: impl http::Socket) -> Option<()> {
        let (config, name) = (self.egress.config.get(), &self.tenant.sandbox.name);
        let to = &profile_of(&config, &self.tenant)?
            .doors
            .iter()
            .find(|known| known.path == door)?
            .to;
        let to = to.expand(self.tenant.owner()?, &name.to_string());
        let _passage = self
            .site
            .open(&self.tenant, Purpose::Fixed, &self.scope.cut);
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
impl Services for Egress {
    async fn linked(self: Arc<Self>, tenant: Tenant, link: Arc<Link>) -> Result<(), Failure> {
        let sandbox = &tenant.sandbox;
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
            match (link.listen(listener).await.map_err(Failure::from), &door) {
                (Ok(listening), _) => drop(tokio::spawn(
                    self.clone()
                        .attend(tenant.clone(), link.clone(), listening, door)
                        .instrument(span.clone()),
                )),
                // The sandbox may have put a file there, and its owner must still get in to remove it.
                (Err(why), Some(door)) => {
                    tracing::warn!(parent: &span, door, cause = why.to_string(), "cannot open the door; its folder must be writable")
                }
                (Err(why), None) => return Err(why),
            }
        }
        let site = self.site(&sandbox.id);
        *site.running.lock() = Some((tenant, link.clone()));
        tokio::spawn(async move {
            link.closed().await;
            site.running
                .lock()
                .take_if(|(_, current)| Arc::ptr_eq(current, &link));
        });
        Ok(())
    }

    fn forget(&self, sandbox: &SandboxId) {
        self.grants.forget(&Holder::Sandbox(sandbox.clone()));
        self.sites.lock().remove(sandbox);
    }
}
