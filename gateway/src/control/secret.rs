//! `secret set`, `secret rm` and `secret ls`.

use std::collections::BTreeSet;

use serde_json::json;

use super::CommandContext;
use super::console::{table, yes_or_no};
use crate::model::error::{Error, failure};
use crate::model::names::CredentialName;
use crate::store::secrets::{MAX_SECRET, Secret};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Store your secret for a credential, read from stdin
    Set {
        name: CredentialName,
        /// Taken only to refuse it without repeating it.
        #[arg(hide = true, allow_hyphen_values = true, trailing_var_arg = true)]
        misplaced: Vec<String>,
    },
    /// Remove your secret for a credential
    Rm { name: CredentialName },
    /// List the credentials of your profiles
    Ls,
}

impl CommandContext<'_> {
    pub(super) async fn secret(&mut self, command: Command) -> Result<(), Error> {
        let (secrets, user) = (&self.control.secrets, self.caller.name().clone());
        let known: BTreeSet<CredentialName> = self
            .caller
            .profiles()
            .flat_map(|(_, profile)| profile.credentials.keys().cloned())
            .collect();
        match command {
            Command::Set { misplaced, .. }
                if misplaced.iter().any(|word| word != "-" && word != "--json") =>
            {
                Err(failure!(
                    "a secret on a command line can be seen by others; send it on stdin"
                ))
            }
            Command::Set { name, .. } if !known.contains(&name) => {
                let names: Vec<&str> = known.iter().map(|name| &**name).collect();
                Err(failure!(
                    "none of your profiles has a credential {name}; they have: {}",
                    if names.is_empty() {
                        "none".into()
                    } else {
                        names.join(", ")
                    }
                ))
            }
            Command::Set { name, misplaced } => {
                self.console.json |= misplaced.iter().any(|word| word == "--json");
                let typed = self
                    .console
                    .read_hidden(&format!("Secret for {name}: "), 2 * MAX_SECRET)
                    .await?;
                secrets
                    .set(
                        &user,
                        &name,
                        Secret::parse(&typed)
                            .map_err(|why| failure!("the secret {why}; nothing was changed"))?,
                    )
                    .await?;
                self.console
                    .show(&json!({ "name": name, "set": true }), || {
                        format!("Stored your secret for {name}.\n")
                    })
                    .await
            }
            Command::Rm { name } if !secrets.remove(&user, &name).await? => {
                Err(failure!("you have no secret for {name}"))
            }
            Command::Rm { name } => {
                self.console
                    .show(&json!({ "name": name, "set": false }), || {
                        format!("Removed your secret for {name}.\n")
                    })
                    .await
            }
            Command::Ls => {
                let own: BTreeSet<CredentialName> =
                    secrets.names(&user).await?.into_iter().collect();
                let value: Vec<_> = known
                    .union(&own)
                    .map(|name| json!({ "name": name, "set": own.contains(name) }))
                    .collect();
                let rows = known
                    .union(&own)
                    .map(|name| [name.to_string(), yes_or_no(own.contains(name))]);
                self.console
                    .show(&value, || {
                        table([["NAME", "SET"].map(String::from)].into_iter().chain(rows))
                    })
                    .await
            }
        }
    }
}
