//! `key add`, `key ls` and `key rm`: the keys that a user logs in with.

use jiff::Timestamp;
use serde::Serialize;

use crate::auth::{Action, PastedKey, Resource, fingerprint};
use crate::control::command::{Command, Context, Reply};
use crate::control::gate::{Authorized, Gate};
use crate::control::output::{Caller, Console, Table, View};
use crate::control::shares::Span;
use crate::control::words::Words;
use crate::model::error::Error;
use crate::model::names::UserName;
use crate::model::text;

const MAX_PASTED: usize = 64 << 10;

#[derive(clap::Subcommand)]
pub enum KeyVerb {
    /// Add the public keys on stdin; they get the limits of the key that you use now
    Add(Add),
    /// List your keys
    Ls(List),
    /// Remove a key that was added, and end its connections
    Rm(Remove),
}

#[derive(clap::Args)]
struct Whose {
    /// Another user's, for admins
    #[arg(long, value_name = "NAME")]
    user: Option<UserName>,
}

impl Whose {
    fn claim<'a>(&self, words: &'a mut Words) -> &'a mut Words {
        self.user.iter().fold(words, |words, it| words.user(it))
    }

    fn authorize(&self, action: Action, gate: &Gate<'_>) -> Result<Authorized<UserName>, Error> {
        let user = self.user.as_ref().unwrap_or(gate.user());
        Ok(gate
            .resource(action, Resource::User(user.clone()))?
            .map(|()| user.clone()))
    }
}

/// One line from a terminal, or else all of stdin.
pub(super) async fn read_keys(console: &mut Console) -> Result<Vec<PastedKey>, Error> {
    let pasted = console.read_hidden("Paste a public key: ".into(), MAX_PASTED);
    PastedKey::parse_all(&pasted.await?)
}

#[derive(clap::Args)]
pub struct Add {
    #[command(flatten)]
    whose: Whose,
}

#[derive(Serialize)]
pub struct Added {
    /// The fingerprints of those that are new.
    added: Vec<String>,
    /// The options that they have from the caller's key or certificate.
    inherited: String,
}

impl Command for Add {
    type Subject = UserName;
    type View = Added;
    const PROGRESS: &'static str = "reading keys from stdin";
    const NEEDS_RECORD: bool = true;

    fn audit_words(&self, words: &mut Words) {
        self.whose.claim(words).rest();
    }

    fn span(&self, _: &Console) -> Span {
        Span::Lasting
    }

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<UserName>, Error> {
        self.whose.authorize(Action::ManageKeys, gate)
    }

    async fn run(self, user: UserName, context: Context<'_>) -> Result<Reply<Added>, Error> {
        let keys = read_keys(context.console).await?;
        context.permit.check()?;
        let adding = (context.services.team).add_keys(&context.connection.identity, &user, keys);
        let (added, inherited) = adding.await?;
        context.entry.add_words(added.clone());
        Ok(Reply::Show(Added { added, inherited }))
    }
}

impl View for Added {
    fn text(&self, _: &Caller) -> String {
        match self.added.is_empty() {
            true => "Every one of those keys was there already.\n".into(),
            false => self
                .added
                .iter()
                .map(|it| format!("Added {it}.\n"))
                .collect(),
        }
    }

    fn note(&self) -> Option<String> {
        let limits = text::sanitize(&self.inherited);
        (!limits.is_empty() && !self.added.is_empty())
            .then(|| format!("a key that you add gets your own limits: {limits}"))
    }
}

#[derive(clap::Args)]
pub struct List {
    #[command(flatten)]
    whose: Whose,
}

#[derive(Serialize)]
pub struct KeyView {
    fingerprint: String,
    /// `added` or `file`.
    source: &'static str,
    /// Only an added key's.
    comment: Option<String>,
    options: String,
    /// False if it has expired, or is revoked or refused.
    usable: bool,
    /// Whether this connection logged in with it.
    current: bool,
}

impl Command for List {
    type Subject = UserName;
    type View = Vec<KeyView>;
    const PROGRESS: &'static str = "listing keys";
    const SKIPS_PENDING_LINE: bool = true;

    fn audit_words(&self, words: &mut Words) {
        self.whose.claim(words).rest();
    }

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<UserName>, Error> {
        self.whose.authorize(Action::ListKeys, gate)
    }

    async fn run(self, user: UserName, context: Context<'_>) -> Result<Reply<Self::View>, Error> {
        let keyring = context.services.team.keyring(&context.caller.user).await?;
        let lines = context
            .permit
            .config()
            .roster
            .keys
            .get(&user)
            .into_iter()
            .flatten();
        let added = Vec::from_iter(lines.filter_map(|it| PastedKey::parse(it).ok()));
        let views = keyring.keys_of(&user, Timestamp::now()).map(|it| KeyView {
            fingerprint: fingerprint(&it.key),
            source: if it.is_added { "added" } else { "file" },
            comment: (added.iter().find(|own| own.key == it.key)).map(|own| own.comment.clone()),
            options: text::sanitize(&it.options),
            usable: it.is_usable,
            current: fingerprint(&it.key) == context.connection.identity.key(),
        });
        let mut views = Vec::from_iter(views);
        views.sort_by(|a, b| a.fingerprint.cmp(&b.fingerprint));
        Ok(Reply::Show(views))
    }
}

impl View for Vec<KeyView> {
    fn text(&self, _: &Caller) -> String {
        let mut table = Table::new(["FINGERPRINT", "FROM", "NOTE"]);
        for it in self {
            let notes = [
                it.comment.as_deref().unwrap_or_default(),
                if it.current { "in use now" } else { "" },
                if it.usable { "" } else { "not usable" },
                &it.options,
            ];
            let notes = Vec::from_iter(notes.into_iter().filter(|it| !it.is_empty()));
            table.row([&it.fingerprint, it.source, &notes.join(", ")]);
        }
        table.render()
    }
}

#[derive(clap::Args)]
pub struct Remove {
    /// As `key ls` and `ssh-keygen -l` print it
    fingerprint: String,
    #[command(flatten)]
    whose: Whose,
}

#[derive(Serialize)]
pub struct Removed {
    fingerprint: String,
    removed: bool,
}

impl Command for Remove {
    type Subject = UserName;
    type View = Removed;
    const PROGRESS: &'static str = "removing the key";

    fn audit_words(&self, words: &mut Words) {
        self.whose.claim(words.unknown(&self.fingerprint)).rest();
    }

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<UserName>, Error> {
        self.whose.authorize(Action::ManageKeys, gate)
    }

    async fn run(self, user: UserName, context: Context<'_>) -> Result<Reply<Removed>, Error> {
        let fingerprint = format!("SHA256:{}", self.fingerprint.trim_start_matches("SHA256:"));
        let team = &context.services.team;
        team.remove_key(&context.caller.user, &user, fingerprint.clone())
            .await?;
        Ok(Reply::Show(Removed {
            fingerprint,
            removed: true,
        }))
    }
}

impl View for Removed {
    fn text(&self, _: &Caller) -> String {
        format!("Removed {}.\n", self.fingerprint)
    }
}
