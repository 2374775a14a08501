//! Reaches a sandbox's files, whether it runs or not.

use arq_wire::Refusal;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::activity::Activity;
use super::directory::Sandbox;
use super::machine::Command;
use super::manager::Sandboxes;
use super::shares::Call;
use super::spec;
use super::startup::Startup;
use crate::engine::{FilesRequest, Filter, Part, Purpose, SandboxMeta};
use crate::files::Connection;
use crate::guest::CallError;
use crate::model::error::Error;
use crate::model::names::UserName;

impl Sandboxes {
    /// To its workspace and own home: through its guest, unless that is stopped or too old.
    pub async fn open_files(
        &self,
        caller: &UserName,
        sandbox: &Sandbox,
    ) -> Result<Connection, Error> {
        let SandboxMeta { id, name, .. } = &sandbox.meta;
        if let Some(link) = self.link_of(sandbox).await {
            match Connection::inside(&*self.operations.engine, id, &link).await {
                Err(CallError::Refused(Refusal::Unsupported)) => {}
                connected => return Ok(connected?),
            }
        }
        // Until the helper exists, or it could make anew the volumes of a sandbox that is being removed.
        let _reading = self
            .mailbox_of(&sandbox.meta)?
            .command(caller, Command::ReadFiles(id.clone()))
            .await?;
        let opened = self
            .open_helper(Some(caller), &sandbox.meta, Part::Own, Purpose::Read)
            .await?;
        opened.ok_or_else(|| Error::conflict(format!("the sandbox {name} has no files of its own")))
    }

    /// Through a helper container, which goes when the connection does. `None` if there are no such files.
    pub async fn open_helper(
        &self,
        caller: Option<&UserName>,
        sandbox: &SandboxMeta,
        part: Part,
        purpose: Purpose,
    ) -> Result<Option<Connection>, Error> {
        let (operations, sandbox) = (self.operations.clone(), sandbox.clone());
        let permit = operations.shares.acquire(caller, Call::Files).await;
        let (opened, outcome) = oneshot::channel();
        // A task of its own removes the helper whenever its caller leaves.
        self.operations.tasks.spawn(async move {
            let _permit = permit;
            let config = operations.config.get();
            let mut spec = None;
            if let Ok(profile) = spec::profile(&config, &sandbox.name.profile) {
                let ids = operations
                    .image_ids(spec::image_sources(&sandbox.recipe, profile))
                    .await;
                spec = spec::container_spec(&sandbox, profile, &ids);
            }
            let request = FilesRequest {
                sandbox: &sandbox,
                spec: spec.as_ref(),
                runtimes: &spec::runtimes(&config),
                part: &part,
                purpose,
            };
            match operations.engine.open_files(request).await {
                Ok(Some(helper)) => {
                    let (held, dropped) = oneshot::channel::<()>();
                    drop(opened.send(Ok(Some(Connection::of_helper(
                        helper.exec,
                        helper.scope,
                        held,
                    )))));
                    operations
                        .tasks
                        .stopping()
                        .run_until_cancelled(dropped)
                        .await;
                    helper.removal.await;
                }
                other => drop(opened.send(other.map(|_| None))),
            }
        });
        Ok(outcome
            .await
            .map_err(|_| Error::unavailable("the gateway is shutting down"))??)
    }

    /// The whole persistent sandboxes, for a process that is not the gateway. It changes nothing.
    pub async fn list_from_outside(&self) -> Result<Vec<SandboxMeta>, Error> {
        let all = self.operations.list(None, Filter::All).await?.into_iter();
        Ok(all
            .map(|it| it.sandbox)
            .filter(|it| !it.ephemeral && it.owner.is_some())
            .collect())
    }

    /// Makes a sandbox with a given id, stopped, while no gateway runs. Any with that id is removed.
    pub async fn provide(&self, sandbox: &SandboxMeta) -> Result<(), Error> {
        let operations = &self.operations;
        operations
            .engine
            .remove(&sandbox.id, &spec::runtimes(&operations.config.get()))
            .await?;
        let startup = Startup {
            operations,
            activity: &Activity::new(sandbox.owner.clone()),
            cancel: &CancellationToken::new(),
        };
        startup.provide(sandbox).await
    }
}
