//! `allow` and `revoke`: give and take back the right to reach a host.

use futures_util::future::Either;
use serde::Serialize;

use super::allow_refused::AllowRefused;
use super::scope::{Scope, ScopeArg};
use crate::auth::Action;
use crate::config::Period;
use crate::control::command::{Command, Context, Reply};
use crate::control::gate::{Authorized, Gate};
use crate::control::name_arg::NameArg;
use crate::control::output::{Caller, View, serialize_time};
use crate::control::words::Words;
use crate::model::error::{Error, ErrorKind};
use crate::model::hosts::Pattern;
use crate::model::names::ProfileName;

#[derive(clap::Args)]
pub struct Args {
    /// HOST is a name, *.NAME or *, with :PORT unless that is 443
    #[arg(required = true, num_args = 1..=2, value_name = "SANDBOX HOST")]
    words: Vec<String>,
    /// In the place of SANDBOX: all your sandboxes, in profiles with approvals
    #[arg(long)]
    mine: bool,
    /// In the place of SANDBOX: all sandboxes of this profile, for admins
    #[arg(long, value_name = "NAME")]
    profile: Option<ProfileName>,
}

#[derive(clap::Args)]
pub struct AllowArgs {
    #[command(flatten)]
    grant: Args,
    /// In the place of HOST: the refused hosts that `egress` has shown you
    #[arg(long, conflicts_with_all = ["mine", "profile"])]
    refused: bool,
    /// End the grant after this long, such as 30m
    #[arg(long = "for", value_name = "DURATION")]
    period: Option<Period>,
}

impl AllowArgs {
    pub fn into_command(self) -> Result<Either<Allow, AllowRefused>, String> {
        let period = self.period;
        if !self.refused {
            let grant = self.grant.try_into()?;
            return Ok(Either::Left(Allow { grant, period }));
        }
        let [sandbox]: [String; 1] = (self.grant.words.try_into())
            .map_err(|_| "with --refused, write only SANDBOX".to_owned())?;
        let sandbox = sandbox.into();
        Ok(Either::Right(AllowRefused { sandbox, period }))
    }
}

pub struct Grant {
    scope: ScopeArg,
    host: Pattern,
}

impl TryFrom<Args> for Grant {
    type Error = String;

    fn try_from(args: Args) -> Result<Self, String> {
        let mut words = args.words;
        let host = words.pop();
        let scope = ScopeArg::new(words.pop().map(NameArg::from), args.profile, args.mine);
        match (scope, host) {
            (Some(scope), Some(host)) if words.is_empty() => Ok(Self {
                scope,
                host: host.parse()?,
            }),
            _ => Err("write either SANDBOX HOST or --profile NAME HOST, or --mine HOST".into()),
        }
    }
}

impl Grant {
    fn audit_words(&self, words: &mut Words) {
        self.scope.audit_words(words);
        words.rest();
    }
}

#[derive(Serialize)]
pub struct Changed {
    host: Pattern,
    granted: bool,
    #[serde(
        serialize_with = "serialize_time",
        skip_serializing_if = "Option::is_none"
    )]
    until: Option<jiff::Timestamp>,
}

pub struct Allow {
    grant: Grant,
    period: Option<Period>,
}

impl Command for Allow {
    type Subject = Scope;
    type View = Changed;
    const PROGRESS: &'static str = "saving the grant";

    fn audit_words(&self, words: &mut Words) {
        self.grant.audit_words(words);
    }

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<Scope>, Error> {
        self.grant.scope.authorize(Action::Allow, gate).await
    }

    async fn run(self, scope: Scope, context: Context<'_>) -> Result<Reply<Changed>, Error> {
        let host = self.grant.host;
        let until = self.period.map(Period::end);
        let egress = &context.services.egress;
        egress
            .allow(
                &context.caller.user,
                &scope.grants(),
                vec![host.clone()],
                until,
            )
            .await?;
        Ok(changed(
            &scope,
            Changed {
                host,
                granted: true,
                until,
            },
        ))
    }
}

pub struct Revoke(pub Grant);

impl Command for Revoke {
    type Subject = Scope;
    type View = Changed;
    const PROGRESS: &'static str = "removing the grant";

    fn audit_words(&self, words: &mut Words) {
        self.0.audit_words(words);
    }

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<Scope>, Error> {
        self.0.scope.authorize(Action::Revoke, gate).await
    }

    async fn run(self, scope: Scope, context: Context<'_>) -> Result<Reply<Changed>, Error> {
        let host = self.0.host;
        let egress = &context.services.egress;
        egress
            .revoke(&context.caller.user, &scope.grants(), &host)
            .await
            .map_err(|error| match error.kind() {
                ErrorKind::NotFound => error.with_hint(format!(
                    "`{}` lists them; wider grants take `--mine` or `--profile`, and a profile's own list is the operator's",
                    scope.listing(context.caller)
                )),
                _ => error,
            })?;
        Ok(changed(
            &scope,
            Changed {
                host,
                granted: false,
                until: None,
            },
        ))
    }
}

/// Tells the operator's log of a change, and then the user.
fn changed(scope: &Scope, change: Changed) -> Reply<Changed> {
    let host = change.host.to_string();
    tracing::info!(scope = ?scope.grants(), host, allow = change.granted, "grant changed");
    Reply::Show(change)
}

impl View for Changed {
    fn text(&self, _: &Caller) -> String {
        let done = if self.granted { "Allowed" } else { "Revoked" };
        let until = self.until.map(|end| format!(" until {end:.0}"));
        format!("{done} {}{}.\n", self.host, until.unwrap_or_default())
    }
}
