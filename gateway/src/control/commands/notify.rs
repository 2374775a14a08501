//! `notify set`, `notify test` and `notify rm`: the caller's webhook.

use serde::Serialize;

use crate::auth::Action;
use crate::control::command::{Command, Context, Reply};
use crate::control::gate::{Authorized, Gate};
use crate::control::output::{Caller, Console, View};
use crate::control::shares::Span;
use crate::control::words::Words;
use crate::model::error::Error;
use crate::notify::{Settings, Style};

#[derive(clap::Subcommand)]
pub enum Notify {
    /// Have a URL called for each new item of your inbox
    Set {
        /// It is kept as a secret. `-` reads it from stdin.
        url: String,
        #[arg(long, value_enum, default_value_t)]
        format: Style,
        /// Also send what a sandbox says, which is then a way out of it
        #[arg(long)]
        messages: bool,
    },
    /// Call it now
    Test,
    /// Remove it
    Rm,
}

#[derive(Serialize)]
pub struct Webhook {
    set: bool,
    #[serde(skip)]
    done: String,
}

impl Command for Notify {
    type Subject = ();
    type View = Webhook;
    const PROGRESS: &'static str = "waiting for the webhook";

    fn audit_words(&self, words: &mut Words) {
        words.understood("--messages");
    }

    fn span(&self, _: &Console) -> Span {
        Span::Lasting
    }

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<()>, Error> {
        gate.own(Action::ManageSecrets)
    }

    async fn run(self, (): (), context: Context<'_>) -> Result<Reply<Webhook>, Error> {
        let (notifier, caller) = (&context.services.notifier, context.caller);
        let (set, done) = match self {
            Self::Set {
                url,
                format,
                messages,
            } => {
                let settings = Settings {
                    url: context
                        .console
                        .text_of(url, "notify set -")
                        .await?
                        .trim()
                        .into(),
                    style: format,
                    has_messages: messages,
                };
                context.permit.check()?;
                let host = notifier.set(&caller.user, settings).await?;
                (
                    true,
                    format!(
                        "New items of your inbox go to {host}. Try it: {}",
                        caller.command("notify test")
                    ),
                )
            }
            Self::Test => {
                notifier.test(&caller.user).await?;
                (true, "Your webhook took the message.".into())
            }
            Self::Rm if notifier.remove(&caller.user).await? => {
                (false, "Removed your webhook.".into())
            }
            Self::Rm => return Err(Error::not_found("you have no webhook")),
        };
        Ok(Reply::Show(Webhook { set, done }))
    }
}

impl View for Webhook {
    fn text(&self, _: &Caller) -> String {
        format!("{}\n", self.done)
    }
}
