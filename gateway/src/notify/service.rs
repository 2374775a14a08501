//! Sends each user's new items, oldest first and one at a time.
//!
//! The inbox is the queue. It is bounded and outlasts a restart, and an item that is settled before
//! its turn is never sent.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hyper::StatusCode;
use jiff::Timestamp;

use super::message::{self, Message};
use super::settings::{Settings, SettingsStore};
use crate::audit::{Audit, Event, SandboxRef};
use crate::config::LiveConfig;
use crate::egress::{Poster, Webhook};
use crate::inbox::{Inbox, Item, ItemView};
use crate::model::error::{Error, ErrorKind};
use crate::model::names::{HostAlias, UserName};
use crate::runtime::Pace;
use crate::store::state_dir::StateDir;

/// How many messages one user gets in a burst, and then in each [`PERIOD`].
const BURST: u32 = 20;
const PERIOD: Duration = Duration::from_secs(60);
/// After 1, 2, 4, 8 and 16 seconds.
const RETRIES: ExponentialBuilder = ExponentialBuilder::new().with_max_times(5);

pub struct Notifier {
    config: LiveConfig,
    inbox: Arc<Inbox>,
    audit: Arc<Audit>,
    poster: Poster,
    store: SettingsStore,
    pace: Pace<UserName>,
}

impl Notifier {
    pub fn new(
        config: LiveConfig,
        state: &StateDir,
        inbox: Arc<Inbox>,
        audit: Arc<Audit>,
        poster: Poster,
    ) -> Arc<Self> {
        Arc::new(Self {
            config,
            inbox,
            audit,
            poster,
            store: SettingsStore::new(state),
            pace: Pace::new(BURST, PERIOD),
        })
    }

    /// Returns the URL's host.
    pub async fn set(&self, user: &UserName, settings: Settings) -> Result<String, Error> {
        let webhook = Webhook::checked(&settings.url, &self.config.get())?;
        self.store.set(user, settings).await?;
        Ok(webhook.host().to_string())
    }

    /// A damaged one counts too.
    pub async fn has_webhook(&self, user: &UserName) -> bool {
        !matches!(self.store.get(user).await, Ok(None))
    }

    /// False if there was none.
    pub async fn remove(&self, user: &UserName) -> Result<bool, Error> {
        self.store.remove(user).await
    }

    /// Sends one message, and does not retry.
    pub async fn test(&self, user: &UserName) -> Result<(), Error> {
        let alias = self.config.get().host_alias.clone();
        self.pace.wait(user).await;
        let word = |settings: &Settings, _: &HostAlias| {
            let view = ItemView {
                sandbox: "arq".into(),
                kind: "test",
                message: "your webhook works".into(),
                since: Timestamp::now().to_string(),
                command: format!("ssh arq@{alias} inbox"),
            };
            message::of_view(settings.style, &view)
        };
        if !self.post(user, word).await? {
            let hint = format!("set one with `ssh arq@{alias} notify set URL`");
            return Err(Error::not_found("you have no webhook").with_hint(hint));
        }
        Ok(())
    }

    /// Never returns.
    pub async fn run(self: Arc<Self>) {
        let (mut senders, mut served) = (FuturesUnordered::new(), HashSet::new());
        loop {
            for user in self.inbox.with_news() {
                if served.insert(user.clone()) {
                    senders.push(self.send_next(user));
                }
            }
            tokio::select! {
                () = self.inbox.news() => {}
                Some(user) = senders.next() => drop(served.remove(&user)),
            }
        }
    }

    async fn send_next(&self, user: UserName) -> UserName {
        if !matches!(self.store.get(&user).await, Ok(None)) {
            self.pace.wait(&user).await;
        }
        let news = self
            .inbox
            .items(&user)
            .into_iter()
            .filter(|(_, it)| !it.is_notified);
        if let Some((sandbox, item)) = news.min_by_key(|(_, it)| it.since_ms) {
            let send = || self.send(&sandbox, &item);
            let sending = send
                .retry(RETRIES)
                .when(|it| it.kind() == ErrorKind::Unavailable);
            if let Err(error) = sending.await {
                let event = Event::NotifyFailed {
                    reason: error.to_string(),
                };
                self.audit.record(Some(&sandbox), event).await;
            }
            self.inbox.note_notified(&sandbox, &item);
        }
        user
    }

    async fn send(&self, sandbox: &SandboxRef, item: &Item) -> Result<bool, Error> {
        if !self
            .inbox
            .items(&sandbox.owner)
            .iter()
            .any(|it| (&it.0, &it.1) == (sandbox, item))
        {
            return Ok(false);
        }
        let word = |settings: &Settings, alias: &HostAlias| {
            message::of_item(settings, sandbox, item, alias)
        };
        self.post(&sandbox.owner, word).await
    }

    /// Goes by the settings and the config of this moment. False if there is no webhook.
    async fn post(
        &self,
        user: &UserName,
        word: impl Fn(&Settings, &HostAlias) -> Message,
    ) -> Result<bool, Error> {
        let config = self.config.get();
        let settings = self.store.get(user).await?;
        let Some(settings) = settings.filter(|_| config.users.contains_key(user)) else {
            return Ok(false);
        };
        let webhook = Webhook::checked(&settings.url, &config)?;
        let (content_type, body) = word(&settings, &config.host_alias);
        let status = self
            .poster
            .post(&config, user, &webhook, content_type, body)
            .await?;
        let answered = format!("the webhook at {} answered {status}", &**webhook.host());
        match status {
            _ if status.is_success() => Ok(true),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT => {
                Err(Error::unavailable(answered))
            }
            _ if status.is_server_error() => Err(Error::unavailable(answered)),
            _ => Err(Error::invalid(answered)
                .with_hint("correct its URL or --format; no redirect is followed")),
        }
    }
}
