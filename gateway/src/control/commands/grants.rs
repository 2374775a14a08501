//! `allow` and `revoke`: give and take back the right to reach a host.

use async_trait::async_trait;
use serde::Serialize;

use super::scope::{Scope, ScopeArg};
use crate::auth::Action;
use crate::control::command::{Command, Context, Reply};
use crate::control::gate::{Authorized, Gate};
use crate::control::name_arg::NameArg;
use crate::control::output::{Caller, View};
use crate::control::words::Words;
use crate::model::error::{Error, ErrorKind};
use crate::model::hosts::Pattern;
use crate::model::names::ProfileName;

#[derive(clap::Args)]
pub struct Args {
    /// HOST is a name, *.NAME or *, with :PORT unless that is 443
    #[arg(required = true, num_args = 1..=2, value_name = "SANDBOX HOST")]
    words: Vec<String>,
    /// In the place of SANDBOX: all sandboxes of this profile, for admins
    #[arg(long, value_name = "NAME")]
    profile: Option<ProfileName>,
}

pub struct Grant {
    scope: ScopeArg,
    host: Pattern,
}

impl TryFrom<Args> for Grant {
    type Error = String;

    fn try_from(Args { mut words, profile }: Args) -> Result<Self, String> {
        let host = words.pop();
        let scope = ScopeArg::new(words.pop().map(NameArg::from), profile);
        match (scope, host) {
            (Some(scope), Some(host)) if words.is_empty() => Ok(Self {
                scope,
                host: host.parse()?,
            }),
            _ => Err("write either SANDBOX HOST or --profile NAME HOST".into()),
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
}

pub struct Allow(pub Grant);

#[async_trait]
impl Command for Allow {
    type Subject = Scope;
    type View = Changed;
    const PROGRESS: &'static str = "saving the grant";

    fn audit_words(&self, words: &mut Words) {
        self.0.audit_words(words);
    }

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<Scope>, Error> {
        self.0.scope.authorize(Action::Allow, gate).await
    }

    async fn run(self, scope: Scope, context: Context<'_>) -> Result<Reply<Changed>, Error> {
        let host = self.0.host;
        let egress = &context.services.egress;
        egress
            .allow(&context.caller.user, &scope.grants(), host.clone())
            .await?;
        Ok(changed(
            &scope,
            Changed {
                host,
                granted: true,
            },
        ))
    }
}

pub struct Revoke(pub Grant);

#[async_trait]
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
                    "`{}` lists them; a profile's grants take `--profile`, and its own list is the operator's",
                    context
                        .caller
                        .command(format!("egress {}", scope.words(context.caller)))
                )),
                _ => error,
            })?;
        Ok(changed(
            &scope,
            Changed {
                host,
                granted: false,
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
        format!("{done} {}.\n", self.host)
    }
}
