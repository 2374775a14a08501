//! `new`, `fork`, `stop` and `rm`.

use serde_json::json;

use super::CommandContext;
use super::show::summary;
use crate::config::{Cpus, MIN_MEMORY, Profile, Size};
use crate::model::error::{Error, failure};
use crate::model::names::{SandboxName, UserName};
use crate::sandbox::{CreateSource, Force, Sandbox};
use crate::session::with_progress;

#[derive(clap::Args)]
pub struct New {
    /// PROFILE or PROFILE.NAME
    sandbox: String,
    /// Up to the profile's max_cpus
    #[arg(long, value_name = "N")]
    cpus: Option<Cpus>,
    /// Up to the profile's max_memory
    #[arg(long, value_name = "SIZE")]
    memory: Option<Size>,
}

#[derive(clap::Args)]
pub struct Stop {
    sandbox: String,
    /// Even if it is in use
    #[arg(long, short)]
    force: bool,
}

#[derive(clap::Args)]
pub struct Remove {
    #[arg(required_unless_present = "home")]
    sandbox: Option<String>,
    /// Remove your shared home of this profile instead
    #[arg(long, value_name = "PROFILE", conflicts_with = "sandbox")]
    home: Option<String>,
    /// Even if it is in use, and without asking
    #[arg(long, short)]
    force: bool,
}

impl CommandContext<'_> {
    pub(super) async fn create(
        &self,
        New {
            sandbox,
            cpus,
            memory,
        }: New,
    ) -> Result<(), Error> {
        let (owner, name, profile) = self.caller.new_sandbox(&sandbox)?;
        if cpus.is_some_and(|cpus| cpus > profile.max_cpus()) {
            return Err(failure!(
                "--cpus can be at most {}, the profile's max_cpus",
                profile.max_cpus()
            ));
        }
        if memory.is_some_and(|memory| !(MIN_MEMORY..=profile.max_memory()).contains(&memory)) {
            return Err(failure!(
                "--memory must be from {MIN_MEMORY} to {}, the profile's max_memory",
                profile.max_memory()
            ));
        }
        self.make(
            &owner,
            &name,
            &profile,
            CreateSource::Image { cpus, memory },
        )
        .await
    }

    pub(super) async fn fork(&self, source: &str, new: &str) -> Result<(), Error> {
        let source = self.find(source).await?.sandbox.meta;
        let wanted = &source.name.profile;
        if source.ephemeral {
            return Err(failure!(
                "the profile {wanted} is ephemeral, and its sandboxes cannot be forked"
            ));
        }
        let (owner, name, profile) = self.caller.new_sandbox(new)?;
        if name.profile != *wanted {
            return Err(failure!("a fork keeps its profile; name it {wanted}.NAME"));
        }
        self.make(&owner, &name, &profile, CreateSource::Fork(source))
            .await
    }

    async fn make(
        &self,
        owner: &UserName,
        name: &SandboxName,
        profile: &Profile,
        origin: CreateSource,
    ) -> Result<(), Error> {
        let sandboxes = &self.control.sandboxes;
        let terminal = self
            .console
            .terminal
            .then_some(&*self.console.client.output);
        let made: Sandbox = with_progress(
            sandboxes.watch_image(profile),
            terminal,
            sandboxes.create(owner, name, origin),
        )
        .await?;
        self.entry.concerns(made.reference());
        let made = sandboxes
            .describe(self.caller.name(), vec![made])
            .await
            .remove(0);
        self.console
            .show(&summary(&made), || {
                if owner != self.caller.name() {
                    return format!("Created {owner}/{name}.\n");
                }
                format!(
                    "Created {name}. Open it with: ssh {name}@{}\n",
                    self.caller.config().host_alias
                )
            })
            .await
    }

    pub(super) async fn stop(&self, Stop { sandbox, force }: Stop) -> Result<(), Error> {
        let it = self.find(&sandbox).await?;
        let (shown, sandbox) = (self.shown(&it), it.sandbox);
        self.control
            .sandboxes
            .stop(&sandbox, if force { Force::Yes } else { Force::No })
            .await?;
        let name = sandbox.meta.name.to_string();
        self.console
            .show(
                &json!({ "id": sandbox.meta.id, "name": name, "state": "stopped" }),
                || format!("Stopped {shown}.\n"),
            )
            .await
    }

    pub(super) async fn remove(
        &mut self,
        Remove {
            sandbox,
            home,
            force,
        }: Remove,
    ) -> Result<(), Error> {
        let ask = self.console.terminal && !force;
        if let Some(home) = home {
            let (owner, profile) = self.caller.split(&home)?;
            let profile = profile.parse().map_err(Error::invalid)?;
            if ask {
                self.console
                    .confirm(&format!(
                        "Remove {owner}'s shared home of {profile} and all its files?"
                    ))
                    .await?;
            }
            self.control
                .sandboxes
                .remove_shared_home(&owner, &profile)
                .await?;
            return self
                .console
                .show(&json!({ "home": profile, "removed": true }), || {
                    format!("Removed the shared home of {profile}.\n")
                })
                .await;
        }
        let it = self.find(&sandbox.unwrap_or_default()).await?;
        let (shown, sandbox) = (self.shown(&it), it.sandbox);
        let name = sandbox.meta.name.to_string();
        if ask {
            self.console
                .confirm(&format!("Remove {shown} and all its files?"))
                .await?;
        }
        self.control
            .sandboxes
            .remove(&sandbox, if force { Force::Yes } else { Force::No })
            .await?;
        self.console
            .show(
                &json!({ "id": sandbox.meta.id, "name": name, "removed": true }),
                || format!("Removed {shown}.\n"),
            )
            .await
    }
}
