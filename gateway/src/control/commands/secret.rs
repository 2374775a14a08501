//! `secret set`, `secret rm` and `secret ls`: the caller's secrets for the profiles' credentials.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::auth::{Action, Permit};
use crate::control::command::{Command, Context, Reply};
use crate::control::gate::{Authorized, Gate};
use crate::control::output::{Caller, Console, Table, View, yes_or_no};
use crate::control::shares::Span;
use crate::control::words::Words;
use crate::model::error::Error;
use crate::model::names::CredentialName;
use crate::store::secrets::{MAX_SECRET, Secret};

/// Whether the user has a secret for a credential.
#[derive(Serialize)]
pub struct SecretState {
    name: CredentialName,
    set: bool,
}

#[derive(clap::Args)]
pub struct Set {
    name: CredentialName,
    /// Says aloud that the secret is on stdin.
    #[arg(hide = true, value_parser = ["-"])]
    _stdin: Vec<String>,
}

impl Command for Set {
    type Subject = ();
    type View = SecretState;
    const PROGRESS: &'static str = "storing the secret";

    fn audit_words(&self, words: &mut Words) {
        words.credential(&self.name);
    }

    fn span(&self, _: &Console) -> Span {
        Span::Lasting
    }

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<()>, Error> {
        gate.own(Action::ManageSecrets)
    }

    async fn run(self, (): (), context: Context<'_>) -> Result<Reply<SecretState>, Error> {
        let name = self.name;
        let known = credentials_of(context.permit);
        if !known.contains(&name) {
            let names: Vec<&str> = known.iter().map(|name| &**name).collect();
            let names = if names.is_empty() {
                "none".into()
            } else {
                names.join(", ")
            };
            return Err(
                Error::not_found(format!("none of your profiles has a credential {name}"))
                    .with_hint(format!("they have: {names}")),
            );
        }
        // As UTF-16 it takes twice the bytes.
        let reading = context
            .console
            .read_hidden(format!("Secret for {name}: "), 2 * MAX_SECRET);
        let secret = Secret::parse(&reading.await?)
            .map_err(|why| Error::invalid(format!("the secret {why}; nothing was changed")))?;
        context.permit.check()?;
        context
            .services
            .secrets
            .set(&context.caller.user, &name, secret)
            .await?;
        Ok(Reply::Show(SecretState { name, set: true }))
    }
}

#[derive(clap::Args)]
pub struct Remove {
    name: CredentialName,
}

impl Command for Remove {
    type Subject = ();
    type View = SecretState;
    const PROGRESS: &'static str = "removing the secret";

    fn audit_words(&self, words: &mut Words) {
        words.credential(&self.name);
    }

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<()>, Error> {
        gate.own(Action::ManageSecrets)
    }

    async fn run(self, (): (), context: Context<'_>) -> Result<Reply<SecretState>, Error> {
        let name = self.name;
        if !context
            .services
            .secrets
            .remove(&context.caller.user, &name)
            .await?
        {
            return Err(Error::not_found(format!("you have no secret for {name}")));
        }
        Ok(Reply::Show(SecretState { name, set: false }))
    }
}

impl View for SecretState {
    fn text(&self, _: &Caller) -> String {
        let done = if self.set { "Stored" } else { "Removed" };
        format!("{done} your secret for {}.\n", self.name)
    }
}

#[derive(clap::Args)]
pub struct List;

#[derive(Serialize)]
pub struct SecretList(Vec<SecretState>);

impl Command for List {
    type Subject = ();
    type View = SecretList;
    const PROGRESS: &'static str = "listing secrets";
    const SKIPS_PENDING_LINE: bool = true;

    fn audit_words(&self, _: &mut Words) {}

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<()>, Error> {
        gate.own(Action::ManageSecrets)
    }

    async fn run(self, (): (), context: Context<'_>) -> Result<Reply<SecretList>, Error> {
        let stored = context.services.secrets.names(&context.caller.user).await?;
        let mut names = credentials_of(context.permit);
        names.extend(stored.iter().cloned());
        let states = names.into_iter().map(|name| SecretState {
            set: stored.contains(&name),
            name,
        });
        Ok(Reply::Show(SecretList(states.collect())))
    }
}

impl View for SecretList {
    fn text(&self, _: &Caller) -> String {
        let mut table = Table::new(["NAME", "SET"]);
        for it in &self.0 {
            table.row([&it.name, yes_or_no(it.set)]);
        }
        table.render()
    }
}

/// The credentials and forges of all the caller's profiles.
fn credentials_of(permit: &Permit) -> BTreeSet<CredentialName> {
    let profiles = permit.profiles();
    profiles
        .flat_map(|(_, profile)| {
            profile
                .credentials
                .keys()
                .chain(&profile.git.forges)
                .cloned()
        })
        .collect()
}
