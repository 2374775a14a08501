//! Puts the parts of egress together, and is their face to the rest of the gateway.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use arq_wire::Address;
use async_trait::async_trait;
use jiff::Timestamp;
use tokio::net::TcpListener;

use super::credentials::CredentialProxy;
use super::forge::{ForgeClient, ForgeProxy};
use super::grant_editor::GrantEditor;
use super::grants::{GrantScope, Grantor, Grants, Record};
use super::listeners::Listeners;
use super::metering::Metering;
use super::policy::Decision;
use super::policy_source::PolicySource;
use super::previews::{self, PreviewServer, PreviewStream};
use super::proxy::Proxy;
use super::record::Counts;
use super::revocation::Revoker;
use super::traffic::{Running, TrafficTable};
use super::upstream::{Resolver, TlsConnector};
use super::webhook::Poster;
use crate::audit::{Audit, SandboxRef};
use crate::config::LiveConfig;
use crate::engine::SandboxMeta;
use crate::guest::Link;
use crate::inbox::{Inbox, Matter};
use crate::model::error::Error;
use crate::model::hosts::{HTTPS, Pattern, Target};
use crate::model::names::{SandboxId, UserName};
use crate::runtime::Tasks;
use crate::sandbox::{LifecycleHook, SandboxHandle, Transition};
use crate::store::secrets::Secrets;
use crate::store::state_dir::StateDir;
use crate::usage::{Ledger, Limits};

/// A host that a sandbox was refused, and that a grant would open.
pub struct RefusedHost {
    pub pattern: Pattern,
    /// Whether the user who asks saw it when they last looked.
    pub was_shown: bool,
}

/// Callers authorize first. A method's `by` is the user whose share the work counts against.
pub struct Egress {
    config: LiveConfig,
    table: Arc<TrafficTable>,
    grants: Arc<Grants>,
    editor: GrantEditor,
    revoker: Revoker,
    listeners: Arc<Listeners>,
    previews: Arc<PreviewServer>,
    inbox: Arc<Inbox>,
    ledger: Arc<Ledger>,
}

impl Egress {
    /// Blocks on the disk.
    pub fn new(
        config: LiveConfig,
        state: &StateDir,
        secrets: Secrets,
        audit: Arc<Audit>,
        inbox: Arc<Inbox>,
        ledger: Arc<Ledger>,
        tasks: Tasks,
    ) -> anyhow::Result<Arc<Self>> {
        let limits = config.get().limits.clone();
        let grants = Arc::new(Grants::open(state)?);
        let policies = Arc::new(PolicySource::new(config.clone(), grants.clone()));
        let table = Arc::new(TrafficTable::new(limits.max_egress_connections.get()));
        let revoker = Revoker {
            policies: policies.clone(),
            table: table.clone(),
        };
        let resolver = Arc::new(Resolver::default());
        let tls = Arc::new(TlsConnector::default());
        let forges = ForgeClient {
            secrets: secrets.clone(),
            resolver: resolver.clone(),
            tls: tls.clone(),
        };
        let proxy = Proxy {
            forges: ForgeProxy::new(forges, audit.clone(), inbox.clone()),
            resolver: resolver.clone(),
            tls: tls.clone(),
            credentials: CredentialProxy {
                secrets,
                resolver,
                tls,
                metering: Metering::new(ledger.clone(), inbox.clone()),
            },
            inbox: inbox.clone(),
            hello_timeout: limits.egress_header_timeout.0,
        };
        let listeners = Listeners {
            policies: policies.clone(),
            proxy,
            audit,
            tasks: tasks.clone(),
            header_timeout: limits.egress_header_timeout.0,
            idle_timeout: limits.egress_idle_timeout.0,
        };
        let previews = PreviewServer::new(&limits, grants.clone(), policies, table.clone(), tasks);
        Ok(Arc::new(Self {
            config,
            table,
            editor: GrantEditor::new(grants.clone(), revoker.clone()),
            grants,
            revoker,
            listeners: Arc::new(listeners),
            previews: Arc::new(previews),
            inbox,
            ledger,
        }))
    }

    /// Holds open streams to the config, now and after each reload, and to the ends of timed grants.
    /// Never returns.
    pub async fn follow_config(self: Arc<Self>) {
        let reviewing = async {
            let mut reloads = self.config.subscribe();
            while reloads.changed().await.is_ok() {
                self.review_inboxes();
            }
        };
        tokio::join!(
            self.revoker.follow(&self.config),
            self.editor.expire(),
            reviewing
        );
    }

    pub fn forges(&self) -> &ForgeClient {
        &self.listeners.proxy.forges.client
    }

    pub fn poster(&self) -> Poster {
        let proxy = &self.listeners.proxy;
        Poster {
            resolver: proxy.resolver.clone(),
            tls: proxy.tls.clone(),
        }
    }

    /// Takes out of a user's inbox the hosts that are allowed by now, and the budgets that have room.
    pub fn review_inbox(&self, user: &UserName) {
        for (sandbox, item) in self.inbox.items(user) {
            let policy = (self.revoker.policies).standing(&sandbox.id, &sandbox.name, Some(user));
            let is_settled = match &item.matter {
                Matter::Host { host } | Matter::SetupHost { host } => Target::parse(host, HTTPS)
                    .is_ok_and(|it| matches!(policy.decide_host(&it), Decision::Allow(_))),
                Matter::Budget { .. } => Limits::of(&policy.config, &sandbox)
                    .spent(&self.ledger)
                    .is_none(),
                _ => false,
            };
            if is_settled {
                self.inbox.settle(&sandbox, |it| it.matter == item.matter);
            }
        }
    }

    fn review_inboxes(&self) {
        self.config
            .get()
            .users
            .keys()
            .for_each(|user| self.review_inbox(user));
    }

    /// Lets `user` grant, by `allow --refused`, a host that their inbox has shown them.
    pub fn note_shown(&self, user: &UserName, sandbox: &SandboxId, host: &str) {
        if let Some(traffic) = self.table.get(sandbox) {
            let mut shown = traffic.shown.lock();
            shown
                .entry(user.clone())
                .or_default()
                .extend(Target::parse(host, HTTPS));
        }
    }

    /// The sum of the counts of these sandboxes.
    pub fn counts<'a>(&self, ids: impl IntoIterator<Item = &'a SandboxId>) -> Counts {
        let mut total = Counts::default();
        for traffic in ids.into_iter().filter_map(|id| self.table.get(id)) {
            total.merge(traffic.log.counts());
        }
        total
    }

    /// One sandbox's counts, which `user` is about to be shown.
    pub fn show_counts(&self, user: &UserName, sandbox: &SandboxId) -> Counts {
        let counts = self.counts([sandbox]);
        if let Some(traffic) = self.table.get(sandbox) {
            let shown = counts.grantable().collect();
            traffic.shown.lock().insert(user.clone(), shown);
        }
        counts
    }

    pub fn refused(&self, user: &UserName, sandbox: &SandboxId) -> Vec<RefusedHost> {
        let Some(traffic) = self.table.get(sandbox) else {
            return Vec::new();
        };
        let running = traffic.running();
        let policy = running.map(|it| self.revoker.policies.current(&it.handle));
        let shown = traffic.shown.lock().get(user).cloned().unwrap_or_default();
        let counts = traffic.log.counts();
        let still_refused = counts.grantable().filter(|target| {
            let decision = policy.as_ref().map(|it| it.decide_host(target));
            !matches!(decision, Some(Decision::Allow(_)))
        });
        let hosts = still_refused.map(|target| RefusedHost {
            was_shown: shown.contains(&target),
            pattern: target.into(),
        });
        hosts.collect()
    }

    /// Each grant, with its end if it has one.
    pub fn granted(&self, scope: &GrantScope) -> Vec<(Pattern, Option<Timestamp>)> {
        let record = self.grants.get(scope);
        let hosts = record.hosts_in_force(true, Timestamp::now());
        hosts.map(|it| (it.clone(), record.end_of(it))).collect()
    }

    /// Unless `by` is an admin, a grant counts only while the profile has `approvals`. One for all of
    /// a user's sandboxes is an owner's, whoever they are.
    pub async fn allow(
        &self,
        by: &UserName,
        scope: &GrantScope,
        patterns: Vec<Pattern>,
        until: Option<Timestamp>,
    ) -> Result<(), Error> {
        let grantor = match self.config.get().users.get(by) {
            Some(user) if user.admin && !matches!(scope, GrantScope::User(_)) => Grantor::Admin,
            _ => Grantor::Owner,
        };
        self.editor
            .allow(by, scope, patterns, grantor, until)
            .await?;
        self.review_inboxes();
        Ok(())
    }

    /// Gives the new sandbox `to` the hosts that `from` has been granted, on the same terms.
    pub async fn copy_grants(
        &self,
        by: &UserName,
        from: &SandboxId,
        to: &SandboxId,
    ) -> Result<(), Error> {
        let source = self.grants.get(&GrantScope::Sandbox(from.clone()));
        if source.count() == 0 {
            return Ok(());
        }
        let copy = move |record: &mut Record| {
            let previews = std::mem::take(&mut record.previews);
            *record = Record::clone(&source);
            record.previews = previews;
            Ok(())
        };
        self.editor
            .change(by, &GrantScope::Sandbox(to.clone()), copy)
            .await
    }

    /// Also cuts the tunnels that no other rule allows.
    pub async fn revoke(
        &self,
        by: &UserName,
        scope: &GrantScope,
        pattern: &Pattern,
    ) -> Result<(), Error> {
        self.editor.revoke(by, scope, pattern.clone()).await
    }

    pub async fn revoke_all(&self, by: &UserName, scope: &GrantScope) -> Result<(), Error> {
        if self.grants.get(scope).count() == 0 {
            return Ok(());
        }
        let clear = |record: &mut Record| {
            *record = Record::default();
            Ok(())
        };
        self.editor.change(by, scope, clear).await
    }

    /// Never returns.
    pub async fn serve_previews(self: Arc<Self>, listener: TcpListener) {
        self.previews.accept_loop(listener).await;
    }

    /// `None` while previews are off.
    pub fn preview_address(&self) -> Option<SocketAddr> {
        self.previews.address()
    }

    /// The URL for `port` of the sandbox. With `wait`, that must listen within so long.
    pub async fn open_preview(
        &self,
        by: &UserName,
        sandbox: &SandboxMeta,
        port: u16,
        wait: Option<Duration>,
    ) -> Result<String, Error> {
        let listener = self.preview_address().ok_or_else(|| {
            Error::conflict("previews are off")
                .with_hint("ask the operator to set `preview_listen` to a free port")
        })?;
        if let Some(wait) = wait {
            let traffic = self.table.get_or_add(&sandbox.id);
            previews::wait_for_port(&traffic, &sandbox.name, port, wait).await?;
        }
        let token = previews::issue_token(&self.editor, by, sandbox, port).await?;
        Ok(match &self.config.get().preview_url {
            Some(url) => url.0.replace("{token}", &token),
            None => format!("http://{token}.localhost:{}/", listener.port()),
        })
    }

    /// Also cuts its open requests.
    pub async fn close_preview(
        &self,
        by: &UserName,
        sandbox: &SandboxId,
        port: u16,
    ) -> Result<(), Error> {
        previews::revoke_token(&self.editor, by, sandbox, port).await
    }

    /// Connects to the preview server, if `address` names its listener.
    pub async fn connect_to_previews(
        &self,
        by: &UserName,
        address: &Address,
    ) -> Result<PreviewStream, Error> {
        self.previews.connect(by, address).await
    }
}

#[async_trait]
impl LifecycleHook for Egress {
    async fn on_connect(
        self: Arc<Self>,
        handle: SandboxHandle,
        link: Arc<Link>,
    ) -> Result<(), Error> {
        let traffic = self.table.get_or_add(&handle.sandbox.id);
        self.listeners
            .start(Running { handle, link }, traffic)
            .await
    }

    async fn on_transition(&self, sandbox: &SandboxMeta, owner: &UserName, step: &Transition) {
        let Transition::SetupEnded(report) = step else {
            return;
        };
        for host in report.offered_hosts.iter().map(ToString::to_string) {
            (self.inbox).add(&SandboxRef::new(sandbox, owner), Matter::SetupHost { host });
        }
        let hosts = &report.kept_hosts;
        if hosts.is_empty() {
            return;
        }
        let scope = GrantScope::Sandbox(sandbox.id.clone());
        let granting = (self.editor).allow(owner, &scope, hosts.clone(), Grantor::Owner, None);
        if let Err(error) = granting.await {
            tracing::warn!(cause = error.to_string(), "cannot keep the set-up's hosts");
        }
    }

    async fn on_remove(&self, sandbox: &SandboxId) {
        self.editor.forget(sandbox).await;
        self.table.remove(sandbox);
    }
}
