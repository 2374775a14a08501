//! Listens on a sandbox's proxy port and doors, and owns their connections while the link lasts.

use std::sync::Arc;
use std::time::Duration;

use arq_wire::{Duplex, Listener};
use futures_util::future::join_all;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use super::connection::Connection;
use super::http::{self, Scope, Slot};
use super::policy_source::PolicySource;
use super::proxy::Proxy;
use super::traffic::{Running, Traffic};
use super::{doors, forge};
use crate::audit::{Audit, Event, SandboxRef};
use crate::guest::{Incoming, Listening};
use crate::model::error::Error;
use crate::runtime::Tasks;
use crate::sandbox::{GH_SOCKET, github_of};

/// What a connection was made to.
#[derive(Clone)]
enum Entrance {
    Proxy,
    Gh,
    Door { path: String },
}

/// Serves the links of all sandboxes.
pub struct Listeners {
    pub policies: Arc<PolicySource>,
    pub proxy: Proxy,
    pub audit: Arc<Audit>,
    pub tasks: Tasks,
    pub header_timeout: Duration,
    pub idle_timeout: Duration,
}

impl Listeners {
    /// Returns once the sandbox listens. One task then serves it, until the link closes.
    pub async fn start(
        self: &Arc<Self>,
        running: Running,
        traffic: Arc<Traffic>,
    ) -> Result<(), Error> {
        let sandbox = &running.handle.sandbox;
        let span = tracing::error_span!(parent: None, "sandbox", sandbox = %sandbox.name, id = %sandbox.id);
        let entrances = self.listen(&running).instrument(span.clone()).await?;
        traffic.link_opened(running.clone());
        let server = LinkServer {
            listeners: self.clone(),
            running,
            traffic,
            connections: TaskTracker::new(),
            ended: CancellationToken::new(),
        };
        span.in_scope(|| {
            self.tasks.spawn(server.run(entrances));
        });
        Ok(())
    }

    async fn listen(&self, running: &Running) -> Result<Vec<(Entrance, Listening)>, Error> {
        let link = &running.link;
        let proxy = match &running.handle.setup {
            Some(window) if window.has_services_beside => Listener::OwnProxy,
            _ => Listener::Proxy,
        };
        let mut entrances = vec![(Entrance::Proxy, link.listen(proxy).await?)];
        // A spare has no access yet, but its doors must be there when it gets an owner.
        let policy = self.policies.current(&running.handle);
        let profile = policy.config.profiles.get(&policy.sandbox.profile);
        for door in profile.map_or(&[][..], |profile| &profile.doors) {
            let path = door.path.clone();
            match link.listen(Listener::Door { path: path.clone() }).await {
                Ok(listening) => entrances.push((Entrance::Door { path }, listening)),
                // The sandbox may have put a file there, and its owner must get in to remove it.
                Err(error) => {
                    let cause = Error::from(error).to_string();
                    tracing::warn!(
                        door = path,
                        cause,
                        "cannot open the door; its folder must be writable"
                    );
                }
            }
        }
        if github_of(&policy.config, &running.handle.sandbox).is_some()
            && let Ok(listening) = link
                .listen(Listener::Door {
                    path: GH_SOCKET.into(),
                })
                .await
        {
            entrances.push((Entrance::Gh, listening));
            forge::prepare_gh(link).await;
        }
        Ok(entrances)
    }

    async fn serve(
        &self,
        connection: &Connection,
        entrance: Entrance,
        incoming: Incoming,
        slot: &Slot,
    ) {
        let Ok(stream) = incoming.accept().await else {
            return;
        };
        let socket = connection.scope.watch(Duplex::new(stream));
        match entrance {
            Entrance::Proxy => {
                let answer = |request| self.proxy.answer(connection, request);
                http::serve(socket, self.header_timeout, slot, answer).await;
            }
            Entrance::Gh => {
                let answer = |request| self.proxy.forges.answer_gh(connection, request);
                http::serve(socket, self.header_timeout, slot, answer).await;
            }
            Entrance::Door { path } => doors::relay(connection, &path, socket).await,
        }
    }
}

/// Serves one link.
struct LinkServer {
    listeners: Arc<Listeners>,
    running: Running,
    traffic: Arc<Traffic>,
    connections: TaskTracker,
    /// Ends every connection.
    ended: CancellationToken,
}

impl LinkServer {
    async fn run(self, entrances: Vec<(Entrance, Listening)>) {
        let served = CancellationToken::new();
        let serving = async {
            self.serve(entrances).await;
            served.cancel();
        };
        tokio::join!(serving, self.keep_record(&served));
    }

    /// Returns once the link has closed or the gateway is stopping, and every connection has ended.
    async fn serve(&self, entrances: Vec<(Entrance, Listening)>) {
        let end_connections = self.ended.clone().drop_guard();
        let loops = entrances
            .into_iter()
            .map(|(entrance, listening)| self.accept_loop(entrance, listening));
        let accepting = async {
            join_all(loops).await;
            // The guest no longer listens, but the open connections may go on.
            std::future::pending().await
        };
        tokio::select! {
            () = accepting => {}
            () = self.running.link.closed() => {}
            () = self.listeners.tasks.stopping().cancelled() => {}
        }
        self.traffic.link_closed(&self.running.link);
        drop(end_connections);
        self.connections.close();
        self.connections.wait().await;
    }

    async fn accept_loop(&self, entrance: Entrance, mut listening: Listening) {
        while let Some(incoming) = listening.next().await {
            let slot = self.traffic.outward.acquire().await;
            let listeners = self.listeners.clone();
            let entrance = entrance.clone();
            let connection = Connection {
                handle: self.running.handle.clone(),
                traffic: self.traffic.clone(),
                policies: listeners.policies.clone(),
                scope: Scope::under(&self.ended),
            };
            let serving = async move {
                let work = listeners.serve(&connection, entrance, incoming, &slot);
                connection.scope.run(listeners.idle_timeout, work).await;
            };
            self.connections.spawn(serving.in_current_span());
        }
    }

    /// Moves the sandbox's log to the audit log, and all that is left of it once `served` is cancelled.
    async fn keep_record(&self, served: &CancellationToken) {
        let log = &self.traffic.log;
        while served
            .run_until_cancelled(log.wait_until_due())
            .await
            .is_some()
        {
            self.write(log.take_due()).await;
        }
        self.write(log.take_all()).await;
    }

    async fn write(&self, events: Vec<Event>) {
        let handle = &self.running.handle;
        let subject = handle
            .owner()
            .map(|owner| SandboxRef::new(&handle.sandbox, owner));
        for event in events {
            self.listeners.audit.record(subject.as_ref(), event).await;
        }
    }
}
