//! `user add`, `user ls` and `user rm`, for admins.

use jiff::Timestamp;
use serde::Serialize;

use super::key::read_keys;
use crate::auth::{Action, Resource};
use crate::config::AddedUser;
use crate::control::command::{Command, Context, Reply};
use crate::control::gate::{Authorized, Gate};
use crate::control::output::{Caller, Console, Table, View, yes_or_no};
use crate::control::shares::Span;
use crate::control::words::Words;
use crate::engine::Filter;
use crate::model::error::Error;
use crate::model::names::{ProfileName, UserName};
use crate::team::{ClientConfig, Team};

#[derive(clap::Subcommand)]
pub enum UserVerb {
    /// Add a user with the public keys on stdin, and print their ssh config
    Add(Add),
    /// List all users
    Ls(List),
    /// Remove a user who was added, and end their connections
    Rm(Remove),
}

#[derive(clap::Args)]
pub struct Add {
    name: UserName,
    /// Let them manage users, and everyone's sandboxes
    #[arg(long)]
    admin: bool,
    /// The profiles that they may use [default: all]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    profiles: Option<Vec<ProfileName>>,
    /// The address at which they reach the gateway, for their ssh config
    #[arg(long, value_name = "HOST", value_parser = ClientConfig::word)]
    hostname: Option<String>,
    /// The same for its port
    #[arg(long)]
    port: Option<u16>,
}

#[derive(Serialize)]
pub struct Added {
    name: UserName,
    admin: bool,
    keys: Vec<String>,
    ssh_config: String,
    known_hosts: String,
    #[serde(skip)]
    is_address_guessed: bool,
}

impl Command for Add {
    type Subject = ();
    type View = Added;
    const PROGRESS: &'static str = "reading keys from stdin";
    const NEEDS_RECORD: bool = true;

    fn audit_words(&self, words: &mut Words) {
        words.user(&self.name).rest();
    }

    fn span(&self, _: &Console) -> Span {
        Span::Lasting
    }

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<()>, Error> {
        gate.resource(Action::Administer, Resource::Gateway)
    }

    async fn run(self, (): (), context: Context<'_>) -> Result<Reply<Added>, Error> {
        let (services, config) = (context.services, context.permit.config());
        let name = self.name;
        Team::check_free(config, &name)?;
        if let Some(unknown) =
            (self.profiles.iter().flatten()).find(|it| !config.profiles.contains_key(*it))
        {
            let known = Vec::from_iter(config.profiles.keys().map(|it| &**it)).join(", ");
            return Err(Error::not_found(format!("there is no profile {unknown}"))
                .with_hint(format!("there are: {known}")));
        }
        let keys = read_keys(context.console).await?;
        context.permit.check()?;
        let client = ClientConfig {
            alias: None,
            hostname: self.hostname.as_deref(),
            port: self.port.or(Some(context.connection.local.port())),
            profiles: self.profiles.as_deref(),
        };
        let ssh_config = client.host_block(config);
        let known_hosts = client
            .known_hosts_line(config, &services.host_key)
            .map_err(Error::internal)?;
        let user = AddedUser {
            admin: self.admin,
            profiles: self.profiles,
        };
        let keys = services
            .departures
            .add_afresh(&context.connection.identity, &name, user, keys)
            .await?;
        context.entry.add_words(keys.clone());
        Ok(Reply::Show(Added {
            name,
            admin: self.admin,
            keys,
            ssh_config,
            known_hosts,
            is_address_guessed: self.hostname.is_none(),
        }))
    }
}

impl View for Added {
    fn text(&self, _: &Caller) -> String {
        let Self {
            name,
            ssh_config,
            known_hosts,
            ..
        } = self;
        format!(
            "# For {name}. Add to ~/.ssh/config:\n{ssh_config}\n# Add to ~/.ssh/known_hosts:\n{known_hosts}\n"
        )
    }

    fn note(&self) -> Option<String> {
        self.is_address_guessed.then(|| {
            "HostName and Port are as the gateway sees them; behind a container or a proxy, put in those of your own config".into()
        })
    }
}

#[derive(clap::Args)]
pub struct List;

#[derive(Serialize)]
pub struct UserView {
    name: UserName,
    admin: bool,
    sandboxes: usize,
    /// Those that let them in.
    keys: usize,
    /// `None` is all.
    profiles: Option<Vec<ProfileName>>,
    /// `added` or `file`.
    source: &'static str,
}

impl Command for List {
    type Subject = ();
    type View = Vec<UserView>;
    const PROGRESS: &'static str = "listing users";
    const SKIPS_PENDING_LINE: bool = true;

    fn audit_words(&self, _: &mut Words) {}

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<()>, Error> {
        gate.resource(Action::Administer, Resource::Gateway)
    }

    async fn run(self, (): (), context: Context<'_>) -> Result<Reply<Self::View>, Error> {
        let (services, by) = (context.services, &context.caller.user);
        let sandboxes = services.sandboxes.list(by, Filter::All).await?;
        let keyring = services.team.keyring(by).await?;
        let views = context
            .permit
            .config()
            .users
            .iter()
            .map(|(name, user)| UserView {
                name: name.clone(),
                admin: user.admin,
                sandboxes: sandboxes.iter().filter(|it| it.owner == *name).count(),
                keys: keyring.usable_keys(name, Timestamp::now()),
                profiles: user.profiles.clone(),
                source: if user.is_added { "added" } else { "file" },
            });
        Ok(Reply::Show(views.collect()))
    }
}

impl View for Vec<UserView> {
    fn text(&self, _: &Caller) -> String {
        let mut table = Table::new(["NAME", "ADMIN", "SANDBOXES", "KEYS", "FROM", "PROFILES"]);
        for it in self {
            let profiles = (it.profiles.as_ref())
                .map(|own| Vec::from_iter(own.iter().map(|it| &**it)).join(", "));
            table.row([
                &it.name,
                yes_or_no(it.admin),
                &it.sandboxes.to_string(),
                &it.keys.to_string(),
                it.source,
                profiles.as_deref().unwrap_or("all"),
            ]);
        }
        table.render()
    }
}

#[derive(clap::Args)]
pub struct Remove {
    name: UserName,
    /// With their sandboxes, checkpoints and shared homes
    #[arg(long, short)]
    force: bool,
}

#[derive(Serialize)]
pub struct Removed {
    name: UserName,
    removed: bool,
}

impl Command for Remove {
    type Subject = ();
    type View = Removed;
    const PROGRESS: &'static str = "removing the user";

    fn audit_words(&self, words: &mut Words) {
        words.user(&self.name).rest();
    }

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<()>, Error> {
        gate.resource(Action::Administer, Resource::Gateway)
    }

    async fn run(self, (): (), context: Context<'_>) -> Result<Reply<Removed>, Error> {
        let (departures, by, config) = (
            &context.services.departures,
            &context.caller.user,
            context.permit.config(),
        );
        let name = self.name;
        Team::check_removable(config, &name)?;
        let left = departures.belongings(by, &name).await?;
        let is_known = config.users.contains_key(&name)
            || config.roster.is_leaving(&name)
            || config.roster.keys.contains_key(&name)
            || !departures.metered(&name).is_empty();
        if !is_known && !left.has_settings && left.files.is_empty() {
            return Err(Error::not_found(format!("there is no user {name}")));
        }
        if !self.force && !left.files.is_empty() {
            let error = Error::conflict(format!("{name} still has {}", left.files.join(", ")));
            return Err(error.with_hint("`export` what should be kept, and add --force"));
        }
        departures.remove(by, &name).await?;
        Ok(Reply::Show(Removed {
            name,
            removed: true,
        }))
    }
}

impl View for Removed {
    fn text(&self, _: &Caller) -> String {
        format!("Removed {}. Their audit history stays.\n", self.name)
    }
}
