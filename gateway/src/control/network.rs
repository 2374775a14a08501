//! `egress`, `allow`, `revoke` and `preview`.

use std::num::NonZeroU16;

use serde_json::json;

use super::CommandContext;
use super::console::table;
use crate::config::Period;
use crate::egress::GrantScope;
use crate::engine::State;
use crate::model::error::{Error, failure};
use crate::model::hosts::Pattern;
use crate::model::names::ProfileName;
use crate::session::Stream;

#[derive(clap::Args)]
pub struct ScopeArgs {
    #[arg(required_unless_present = "profile")]
    sandbox: Option<String>,
    /// All sandboxes of this profile, for admins
    #[arg(long, value_name = "NAME", conflicts_with = "sandbox")]
    profile: Option<ProfileName>,
}

#[derive(clap::Args)]
pub struct Grant {
    /// HOST is a name, *.NAME or *, with :PORT unless that is 443
    #[arg(required = true, num_args = 1..=2, value_name = "SANDBOX HOST")]
    words: Vec<String>,
    /// In the place of SANDBOX: all sandboxes of this profile, for admins
    #[arg(long, value_name = "NAME")]
    profile: Option<ProfileName>,
}

#[derive(clap::Args)]
pub struct Preview {
    sandbox: String,
    port: NonZeroU16,
    /// How long to wait for the port to listen
    #[arg(long, default_value = "30s", value_name = "DURATION")]
    wait: Period,
    /// End the preview
    #[arg(long)]
    close: bool,
}

impl CommandContext<'_> {
    /// Whose grants are meant, and their profile.
    async fn scope(&self, scope_args: ScopeArgs) -> Result<(GrantScope, ProfileName), Error> {
        match scope_args.profile {
            None => {
                let sandbox = self
                    .find(&scope_args.sandbox.unwrap_or_default())
                    .await?
                    .sandbox
                    .meta;
                Ok((GrantScope::Sandbox(sandbox.id), sandbox.name.profile))
            }
            Some(_) if !self.caller.is_admin() => Err(failure!("only an admin may use --profile")),
            Some(name)
                if self
                    .caller
                    .config()
                    .profiles
                    .get(&name)
                    .is_some_and(|profile| profile.container.is_none()) =>
            {
                Ok((GrantScope::Profile(name.clone()), name))
            }
            Some(name) => Err(failure!("there is no profile {name} that makes sandboxes")),
        }
    }

    pub(super) async fn egress(&self, scope_args: ScopeArgs) -> Result<(), Error> {
        let (egress, (scope, profile)) = (&self.control.egress, self.scope(scope_args).await?);
        let ids = match &scope {
            GrantScope::Sandbox(id) => vec![id.clone()],
            GrantScope::Profile(_) => {
                let all = self
                    .control
                    .sandboxes
                    .list(self.caller.name(), crate::engine::Filter::All)
                    .await?
                    .into_iter()
                    .map(|it| it.meta);
                all.filter(|sandbox| sandbox.name.profile == profile)
                    .map(|sandbox| sandbox.id)
                    .collect()
            }
        };
        let total = egress.counts(&ids);
        let (grants, profile_grants) = (
            egress.granted(&scope),
            egress.granted(&GrantScope::Profile(profile)),
        );
        let hosts = total.hosts.iter().map(|((host, port), count)| json!({ "host": host, "port": port, "reached": count.reached, "refused": count.refused }));
        let value = json!({ "hosts": hosts.collect::<Vec<_>>(), "grants": grants, "profile_grants": profile_grants, "unlisted": total.unlisted, "unlisted_reached": total.unlisted_reached });
        let words = || {
            let rows = total.hosts.iter().map(|((host, port), count)| {
                [
                    host.clone(),
                    port.to_string(),
                    count.reached.to_string(),
                    count.refused.to_string(),
                ]
            });
            let mut text = table(
                [["HOST", "PORT", "REACHED", "REFUSED"].map(String::from)]
                    .into_iter()
                    .chain(rows),
            );
            if total.unlisted > 0 {
                text += &format!("and {} requests to other hosts\n", total.unlisted);
            }
            let own = if matches!(scope, GrantScope::Sandbox(_)) {
                &grants[..]
            } else {
                &[]
            };
            for (whom, patterns) in [("sandbox", own), ("profile", &profile_grants)]
                .into_iter()
                .filter(|(_, patterns)| !patterns.is_empty())
            {
                text += &format!(
                    "Granted to the {whom}: {}\n",
                    patterns
                        .iter()
                        .map(Pattern::to_string)
                        .collect::<Vec<_>>()
                        .join(" ")
                );
            }
            text
        };
        self.console.show(&value, words).await
    }

    pub(super) async fn grant(
        &self,
        Grant { mut words, profile }: Grant,
        allow: bool,
    ) -> Result<(), Error> {
        let (host, sandbox) = (words.pop().unwrap_or_default(), words.pop());
        if sandbox.is_some() == profile.is_some() {
            return Err(failure!("write either SANDBOX HOST or --profile NAME HOST"));
        }
        let (scope, name) = self.scope(ScopeArgs { sandbox, profile }).await?;
        let pattern: Pattern = host.parse().map_err(Error::invalid)?;
        let profile = self.caller.config().profiles.get(&name);
        if !allow {
            self.control
                .egress
                .revoke(self.caller.name(), &scope, &pattern)
                .await?;
        } else if self.caller.is_admin() || profile.is_some_and(|profile| profile.egress.approvals)
        {
            self.control
                .egress
                .allow(self.caller.name(), &scope, pattern.clone())
                .await?;
        } else {
            return Err(failure!(
                "the profile {name} has `approvals` off, so only an admin may allow a host; ask one"
            ));
        }
        let done = if allow { "Allowed" } else { "Revoked" };
        tracing::info!(?scope, host = pattern.to_string(), allow, "grant changed");
        self.console
            .show(&json!({ "host": pattern, "granted": allow }), || {
                format!("{done} {pattern}.\n")
            })
            .await
    }

    pub(super) async fn preview(
        &self,
        Preview {
            sandbox,
            port,
            wait,
            close,
        }: Preview,
    ) -> Result<(), Error> {
        let (egress, it, port) = (&self.control.egress, self.find(&sandbox).await?, port.get());
        if close {
            egress
                .close_preview(self.caller.name(), &it.sandbox.meta.id, port)
                .await?;
            return self
                .console
                .show(&json!({ "port": port, "closed": true }), String::new)
                .await;
        }
        if !matches!(it.sandbox.state, State::Running | State::Starting) {
            return Err(failure!(
                "the sandbox {} is not running; log in to start it",
                self.shown(&it)
            ));
        }
        let url = egress
            .open_preview(self.caller.name(), &it.sandbox.meta, port, wait.0)
            .await?;
        let config = self.caller.config();
        if let Some(listener) = egress
            .preview_address()
            .filter(|_| config.preview_url.is_none())
            .map(|address| address.port())
        {
            let hint = format!(
                "From another machine, first run: ssh -N -L {listener}:localhost:{listener} arq@{}\n",
                config.host_alias
            );
            self.console.write(Stream::Stderr, &hint).await;
        }
        self.console
            .show(&json!({ "port": port, "url": url }), || format!("{url}\n"))
            .await
    }
}
