//! `share` and `unshare`: let a teammate see a main terminal, or also type on it.

use serde::Serialize;

use crate::auth::Action;
use crate::config;
use crate::control::command::{Command, Context, Reply};
use crate::control::gate::{Authorized, Gate};
use crate::control::name_arg::NameArg;
use crate::control::output::{Caller, Table, View, yes_or_no};
use crate::control::words::Words;
use crate::model::error::Error;
use crate::model::names::UserName;
use crate::sandbox::Sandbox;

#[derive(clap::Args)]
pub struct Share {
    /// Without one, lists what you share and what is shared with you
    #[arg(requires = "user")]
    sandbox: Option<NameArg>,
    user: Option<UserName>,
    /// Also let them `send`, and so do all that the agent can
    #[arg(long = "type", requires = "user")]
    may_type: bool,
}

#[derive(Serialize)]
pub struct ShareView {
    /// As `OWNER/SANDBOX`.
    sandbox: String,
    user: UserName,
    #[serde(rename = "type")]
    may_type: bool,
    watching: bool,
}

impl ShareView {
    fn of(share: &config::Share, context: &Context<'_>) -> Self {
        Self {
            sandbox: format!("{}/{}", share.owner, share.name),
            user: share.with.clone(),
            may_type: share.may_type,
            watching: context
                .services
                .team
                .watchers(&share.id)
                .contains(&share.with),
        }
    }
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Shared {
    New(ShareView),
    All(Vec<ShareView>),
}

impl Command for Share {
    type Subject = Option<Sandbox>;
    type View = Shared;
    const PROGRESS: &'static str = "sharing";
    const NEEDS_RECORD: bool = true;

    fn audit_words(&self, words: &mut Words) {
        if let (Some(sandbox), Some(user)) = (&self.sandbox, &self.user) {
            words.name(sandbox).user(user).rest();
        }
    }

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<Option<Sandbox>>, Error> {
        let Some(name) = &self.sandbox else {
            return Ok(gate.own(Action::List)?.map(|()| None));
        };
        // Nobody can give what their own key lacks.
        let giving = gate.sandbox(Action::Share, name).await?;
        let having = gate.sandbox(Action::Send, name).await?;
        Ok(giving.and(having).map(|(sandbox, _)| Some(sandbox)))
    }

    async fn run(
        self,
        sandbox: Option<Sandbox>,
        context: Context<'_>,
    ) -> Result<Reply<Shared>, Error> {
        let (config, me) = (context.permit.config(), &context.caller.user);
        let Some((sandbox, with)) = sandbox.zip(self.user) else {
            let mine = (config.roster.shares.iter()).filter(|it| it.owner == *me || it.with == *me);
            return Ok(Reply::Show(Shared::All(
                mine.map(|it| ShareView::of(it, &context)).collect(),
            )));
        };
        let profile = &sandbox.meta.name.profile;
        if !config.profiles.get(profile).is_some_and(|it| it.detachable) {
            let error = Error::invalid(format!(
                "the profile {profile} has no main terminal to share"
            ));
            return Err(error.with_hint("it needs `detachable = true`"));
        }
        let share = config::Share {
            id: sandbox.meta.id,
            owner: sandbox.owner,
            name: sandbox.meta.name,
            with,
            may_type: self.may_type,
        };
        let view = ShareView::of(&share, &context);
        context.services.team.share(me, share).await?;
        Ok(Reply::Show(Shared::New(view)))
    }
}

impl View for Shared {
    fn text(&self, caller: &Caller) -> String {
        match self {
            Self::New(ShareView {
                sandbox,
                user,
                may_type,
                ..
            }) => {
                let mut text = format!(
                    "{user} can watch with: {}\n",
                    caller.command_with("-t", format!("watch {sandbox}"))
                );
                if *may_type {
                    text += &format!(
                        "{user} can type with: {}\n",
                        caller.command(format!("send {sandbox} TEXT"))
                    );
                }
                text
            }
            Self::All(shares) => {
                let mut table = Table::new(["SANDBOX", "WITH", "TYPE", "WATCHING"]);
                for it in shares {
                    table.row([
                        &it.sandbox,
                        &it.user,
                        yes_or_no(it.may_type),
                        yes_or_no(it.watching),
                    ]);
                }
                table.render()
            }
        }
    }
}

#[derive(clap::Args)]
pub struct Unshare {
    sandbox: NameArg,
    user: UserName,
}

#[derive(Serialize)]
pub struct Unshared {
    sandbox: String,
    user: UserName,
}

impl Command for Unshare {
    type Subject = Sandbox;
    type View = Unshared;
    const PROGRESS: &'static str = "ending the share";

    fn audit_words(&self, words: &mut Words) {
        words.name(&self.sandbox).user(&self.user);
    }

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<Sandbox>, Error> {
        gate.sandbox(Action::Share, &self.sandbox).await
    }

    async fn run(self, sandbox: Sandbox, context: Context<'_>) -> Result<Reply<Unshared>, Error> {
        let team = &context.services.team;
        team.unshare(&context.caller.user, &sandbox.meta.id, &self.user)
            .await?;
        Ok(Reply::Show(Unshared {
            sandbox: format!("{}/{}", sandbox.owner, sandbox.meta.name),
            user: self.user,
        }))
    }
}

impl View for Unshared {
    fn text(&self, _: &Caller) -> String {
        format!("{} is no longer shared with {}.\n", self.sandbox, self.user)
    }
}
