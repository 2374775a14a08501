//! `egress`: shows the hosts that a sandbox reached and was refused.

use async_trait::async_trait;
use serde::Serialize;

use super::scope::{Scope, ScopeArg};
use crate::auth::Action;
use crate::control::command::{Command, Context, Reply};
use crate::control::gate::{Authorized, Gate};
use crate::control::name_arg::NameArg;
use crate::control::output::{Caller, Table, View, hanging};
use crate::control::words::Words;
use crate::egress::GrantScope;
use crate::engine::Filter;
use crate::model::error::Error;
use crate::model::hosts::Pattern;
use crate::model::names::ProfileName;

#[derive(clap::Args)]
pub struct Args {
    #[arg(required_unless_present = "profile")]
    sandbox: Option<NameArg>,
    /// All sandboxes of this profile, for admins
    #[arg(long, value_name = "NAME", conflicts_with = "sandbox")]
    profile: Option<ProfileName>,
}

pub struct Report(ScopeArg);

impl TryFrom<Args> for Report {
    type Error = String;

    fn try_from(args: Args) -> Result<Self, String> {
        let scope = ScopeArg::new(args.sandbox, args.profile);
        Ok(Self(scope.ok_or("write either SANDBOX or --profile NAME")?))
    }
}

#[derive(Serialize)]
pub struct Traffic {
    hosts: Vec<HostCount>,
    /// Those of the sandbox, or with `--profile` those of the profile.
    grants: Vec<Pattern>,
    profile_grants: Vec<Pattern>,
    /// The requests that `hosts` had no room for, and how many of them were let through.
    unlisted: u64,
    unlisted_reached: u64,
    #[serde(skip)]
    scope: Scope,
}

#[derive(Serialize)]
struct HostCount {
    host: String,
    port: u16,
    reached: u64,
    refused: u64,
}

#[async_trait]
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
            Scope::Sandbox(sandbox) => egress.counts([&sandbox.meta.id]),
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
        Ok(Reply::Show(Traffic {
            hosts: hosts.collect(),
            grants: egress.granted(&scope.grants()),
            profile_grants: egress.granted(&GrantScope::Profile(scope.profile().clone())),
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
            };
            let log = caller.command(format!("log {name}"));
            let count = self.unlisted_reached;
            text += &format!(
                "{count} of those reached their host, which the timeline names:\n  {log}\n"
            );
        }
        if matches!(self.scope, Scope::Sandbox(_)) {
            text += &granted("Granted to the sandbox:", &self.grants);
        }
        text + &granted("Granted to the profile:", &self.profile_grants)
    }
}

fn granted(heading: &str, patterns: &[Pattern]) -> String {
    if patterns.is_empty() {
        return String::new();
    }
    hanging(heading, patterns.iter().map(Pattern::to_string))
}
