//! `setup`: runs a sandbox's set-up again.

use serde::Serialize;

use super::summary::Identified;
use crate::auth::Action;
use crate::control::command::{Command, Context, Reply};
use crate::control::gate::{Authorized, Gate};
use crate::control::name_arg::NameArg;
use crate::control::output::{Caller, View};
use crate::control::recipe_args::check_setup;
use crate::control::words::Words;
use crate::egress::GrantScope;
use crate::model::error::Error;
use crate::model::names::SandboxId;
use crate::sandbox::{Force, Sandbox, kept_hosts_line};

#[derive(clap::Args)]
pub struct Setup {
    sandbox: NameArg,
    /// A shell command to run this once, in the place of the sandbox's own
    #[arg(long)]
    command: Option<String>,
    /// Restart the sandbox, and let the set-up reach the profile's setup_allow
    #[arg(long)]
    wide: bool,
    /// Even if the sandbox is in use
    #[arg(long, short, requires = "wide")]
    force: bool,
}

/// The hosts that a set-up has added to its sandbox's grants.
#[derive(Serialize)]
pub struct KeptHosts {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    setup_hosts: Vec<String>,
    /// A terminal has had them with the progress.
    #[serde(skip)]
    were_shown: bool,
}

impl KeptHosts {
    pub fn granted(context: &Context<'_>, sandbox: &SandboxId) -> Vec<String> {
        let scope = GrantScope::Sandbox(sandbox.clone());
        let granted = context.services.egress.granted(&scope);
        granted.iter().map(|(host, _)| host.to_string()).collect()
    }

    pub fn since(before: &[String], context: &Context<'_>, sandbox: &SandboxId) -> Self {
        let mut setup_hosts = Self::granted(context, sandbox);
        setup_hosts.retain(|host| !before.contains(host));
        Self {
            setup_hosts,
            were_shown: context.console.has_terminal(),
        }
    }

    pub fn note(&self) -> Option<String> {
        let is_news = !self.were_shown && !self.setup_hosts.is_empty();
        is_news.then(|| kept_hosts_line(&self.setup_hosts))
    }
}

#[derive(Serialize)]
pub struct SetUp {
    #[serde(flatten)]
    sandbox: Identified,
    #[serde(flatten)]
    hosts: KeptHosts,
}

impl Command for Setup {
    type Subject = Sandbox;
    type View = SetUp;
    const PROGRESS: &'static str = "setting the sandbox up";
    const NEEDS_RECORD: bool = true;

    fn audit_words(&self, words: &mut Words) {
        words.name(&self.sandbox).rest();
    }

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<Sandbox>, Error> {
        gate.sandbox(Action::SetUp, &self.sandbox).await
    }

    async fn run(self, sandbox: Sandbox, mut context: Context<'_>) -> Result<Reply<SetUp>, Error> {
        self.command.as_deref().map(check_setup).transpose()?;
        let sandboxes = &context.services.sandboxes;
        let before = KeptHosts::granted(&context, &sandbox.meta.id);
        let force = if self.force { Force::Yes } else { Force::No };
        let running = async {
            match self.wide {
                true => {
                    sandboxes
                        .set_up_wide(&context.caller.user, &sandbox, self.command, force)
                        .await
                }
                false => sandboxes.set_up(&sandbox, self.command).await,
            }
        };
        context
            .with_progress(sandboxes.watch(&sandbox), running)
            .await?;
        Ok(Reply::Show(SetUp {
            hosts: KeptHosts::since(&before, &context, &sandbox.meta.id),
            sandbox: sandbox.into(),
        }))
    }
}

impl View for SetUp {
    fn text(&self, caller: &Caller) -> String {
        format!("Set up {}.\n", self.sandbox.name_for(caller))
    }

    fn note(&self) -> Option<String> {
        self.hosts.note()
    }
}
