//! `egress`: shows the hosts that a sandbox reached and was refused.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use super::scope::{Scope, ScopeArg};
use crate::auth::Action;
use crate::control::command::{Command, Context, Reply};
use crate::control::gate::{Authorized, Gate};
use crate::control::name_arg::NameArg;
use crate::control::output::{Caller, Table, View, hanging, time_left};
use crate::control::words::Words;
use crate::egress::GrantScope;
use crate::engine::Filter;
use crate::model::error::Error;
use crate::model::hosts::Pattern;
use crate::model::names::ProfileName;

#[derive(clap::Args)]
pub struct Args {
    #[arg(required_unless_present_any = ["profile", "mine"])]
    sandbox: Option<NameArg>,
    /// All sandboxes of this profile, for admins
    #[arg(long, value_name = "NAME", conflicts_with = "sandbox")]
    profile: Option<ProfileName>,
    /// All your sandboxes
    #[arg(long)]
    mine: bool,
}

pub struct Report(ScopeArg);

impl TryFrom<Args> for Report {
    type Error = String;

    fn try_from(args: Args) -> Result<Self, String> {
        let scope = ScopeArg::new(args.sandbox, args.profile, args.mine);
        Ok(Self(
            scope.ok_or("write either SANDBOX, --mine or --profile NAME")?,
        ))
    }
}

#[derive(Serialize)]
pub struct Traffic {
    hosts: Vec<HostCount>,
    /// Those of the sandbox, or else those of the profile or the user that was asked about.
    grants: GrantList,
    profile_grants: GrantList,
    user_grants: GrantList,
    /// When those of `grants` end that do so by themselves.
    until: BTreeMap<Pattern, String>,
    /// The requests that `hosts` had no room for, and how many of them were let through.
    unlisted: u64,
    unlisted_reached: u64,
    #[serde(skip)]
    scope: Scope,
}

/// Grants with their ends. As JSON, it is only their hosts.
#[derive(Default)]
struct GrantList(Vec<(Pattern, Option<Timestamp>)>);

#[derive(Serialize)]
struct HostCount {
    host: String,
    port: u16,
    reached: u64,
    refused: u64,
}

impl Command for Report {
    type Subject = Scope;
    type View = Traffic;
    const PROGRESS: &'static str = "counting requests";
    const SKIPS_PENDING_LINE: bool = true;

    fn audit_words(&self, words: &mut Words) {
        self.0.audit_words(words);
        words.rest();
    }

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<Scope>, Error> {
        self.0.authorize(Action::ReadEgress, gate).await
    }

    async fn run(self, scope: Scope, context: Context<'_>) -> Result<Reply<Traffic>, Error> {
        let egress = &context.services.egress;
        let counts = match &scope {
            Scope::Sandbox(sandbox) => egress.show_counts(&context.caller.user, &sandbox.meta.id),
            Scope::User(user) => {
                let sandboxes = &context.services.sandboxes;
                let own = sandboxes.list(user, Filter::Owner(user)).await?;
                egress.counts(own.iter().map(|it| &it.meta.id))
            }
            Scope::Profile(name) => {
                let sandboxes = &context.services.sandboxes;
                let all = sandboxes.list(&context.caller.user, Filter::All).await?;
                let of_profile = all.iter().filter(|it| it.meta.name.profile == *name);
                egress.counts(of_profile.map(|it| &it.meta.id))
            }
        };
        let hosts = counts
            .hosts
            .into_iter()
            .map(|((host, port), count)| HostCount {
                host,
                port,
                reached: count.reached,
                refused: count.refused,
            });
        let granted = |scope: Option<GrantScope>| {
            GrantList(scope.map(|it| egress.granted(&it)).unwrap_or_default())
        };
        let grants = granted(Some(scope.grants()));
        let ends = grants.0.iter();
        let ends = ends.filter_map(|(host, end)| Some((host.clone(), format!("{:.3}", (*end)?))));
        Ok(Reply::Show(Traffic {
            hosts: hosts.collect(),
            until: ends.collect(),
            grants,
            profile_grants: granted(scope.profile().cloned().map(GrantScope::Profile)),
            user_grants: granted(scope.owner().cloned().map(GrantScope::User)),
            unlisted: counts.unlisted,
            unlisted_reached: counts.unlisted_reached,
            scope,
        }))
    }
}

impl View for Traffic {
    fn text(&self, caller: &Caller) -> String {
        let mut table = Table::new(["HOST", "PORT", "REACHED", "REFUSED"]);
        for it in &self.hosts {
            table.row([
                &it.host,
                &it.port.to_string(),
                &it.reached.to_string(),
                &it.refused.to_string(),
            ]);
        }
        let mut text = table.render();
        if self.unlisted > 0 {
            text += &format!("and {} requests to other hosts\n", self.unlisted);
        }
        if self.unlisted_reached > 0 {
            let name = match &self.scope {
                Scope::Sandbox(it) => caller.name(&it.owner, &it.meta.name),
                Scope::Profile(_) => "USER/SANDBOX".into(),
                Scope::User(_) => "SANDBOX".into(),
            };
            let log = caller.command(format!("log {name}"));
            let count = self.unlisted_reached;
            text += &format!(
                "{count} of those reached their host, which the timeline names:\n  {log}\n"
            );
        }
        if matches!(self.scope, Scope::Sandbox(_)) {
            text += &self.grants.text("Granted to the sandbox:");
        }
        text += &self.user_grants.text("Granted to all of the owner's:");
        text + &self.profile_grants.text("Granted to the profile:")
    }
}

impl GrantList {
    fn text(&self, heading: &str) -> String {
        if self.0.is_empty() {
            return String::new();
        }
        let grants = self.0.iter().map(|(host, end)| match end {
            Some(end) => format!("{host} ({} left)", time_left(*end)),
            None => host.to_string(),
        });
        hanging(heading, grants)
    }
}

impl Serialize for GrantList {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(|(host, _)| host))
    }
}
