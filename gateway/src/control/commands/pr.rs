//! `pr`: pushes a sandbox's branch, and opens or finds its pull request.

use serde::Serialize;

use crate::audit::Event;
use crate::auth::Action;
use crate::control::command::{Command, Context, Reply};
use crate::control::gate::{Authorized, Gate};
use crate::control::name_arg::NameArg;
use crate::control::output::{Caller, View};
use crate::control::words::Words;
use crate::egress::Proposal;
use crate::model::error::Error;
use crate::model::text;
use crate::sandbox::{Pushed, Sandbox};

const MAX_TITLE: usize = 240;

#[derive(clap::Args)]
pub struct Propose {
    sandbox: NameArg,
    /// In the place of the first commit's subject
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    title: Option<String>,
    /// Open it as a draft
    #[arg(long)]
    draft: bool,
}

#[derive(Serialize)]
pub struct Proposed {
    branch: String,
    base: Option<String>,
    /// Both `null` on a forge that has no pull requests.
    number: Option<u64>,
    url: Option<String>,
    /// False if it was open already.
    created: bool,
    /// What is not in it, as `git status --short` has it.
    uncommitted: Vec<String>,
    /// The commits of submodules, which are read-only.
    unpushed: Vec<String>,
}

impl Command for Propose {
    type Subject = Sandbox;
    type View = Proposed;
    const PROGRESS: &'static str = "pushing the branch";
    const NEEDS_RECORD: bool = true;

    fn audit_words(&self, words: &mut Words) {
        words.name(&self.sandbox).rest();
    }

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<Sandbox>, Error> {
        gate.sandbox(Action::Propose, &self.sandbox).await
    }

    async fn run(
        self,
        sandbox: Sandbox,
        mut context: Context<'_>,
    ) -> Result<Reply<Proposed>, Error> {
        let (services, config) = (context.services, context.permit.config().clone());
        let name = context.caller.name(&sandbox.owner, &sandbox.meta.name);
        let (checkout, record) = (sandbox
            .meta
            .recipe
            .checkout
            .as_ref()
            .zip(sandbox.checkout.as_ref()))
        .ok_or_else(|| Error::conflict(format!("{name} was not made with --repo")))?;
        if (self.title.as_ref())
            .is_some_and(|it| !(1..=MAX_TITLE).contains(&it.trim().chars().count()))
        {
            return Err(Error::invalid(format!(
                "--title must have from 1 to {MAX_TITLE} characters"
            )));
        }
        let finding = (services.egress.forges()).access(
            &config,
            &sandbox.owner,
            &sandbox.meta.name.profile,
            &checkout.repository,
        );
        let access = finding.await?;
        let merged = merged_commit(&sandbox, &context).await;
        let pushing = (services.sandboxes).push_branch(&sandbox, &name, merged.as_deref());
        let pushed = context
            .with_progress(services.sandboxes.watch(&sandbox), pushing)
            .await?;

        let base = record.base.clone();
        let pull = match &base {
            Some(base) => access.propose(&self.proposal(&pushed, base)).await,
            None => Ok(None),
        };
        let pull = pull
            .map_err(|it| it.with_output(&[format!("the branch {} is pushed", pushed.branch)]))?;
        if let Some((pull, is_new)) = &pull {
            if *is_new {
                let event = Event::PullRequest {
                    url: pull.url.clone(),
                };
                services
                    .audit
                    .record(Some(&sandbox.reference()), event)
                    .await;
            }
            // The pull request is there, and its URL matters more than a line in `ls`.
            let _ = services
                .sandboxes
                .checkouts()
                .set_pull_request(&sandbox.meta.id, pull.clone())
                .await;
        }
        Ok(Reply::Show(Proposed {
            branch: text::sanitize(&pushed.branch),
            base,
            number: pull.as_ref().map(|it| it.0.number),
            created: pull.as_ref().is_some_and(|it| it.1),
            url: pull.map(|it| it.0.url),
            uncommitted: pushed.uncommitted,
            unpushed: pushed.stranded,
        }))
    }
}

/// The last commit of the sandbox's pull request, if the forge can be asked and has merged that.
pub async fn merged_commit(sandbox: &Sandbox, context: &Context<'_>) -> Option<String> {
    let number = sandbox.checkout.as_ref()?.pull_request.as_ref()?.number;
    let repository = &sandbox.meta.recipe.checkout.as_ref()?.repository;
    let (config, profile) = (context.permit.config(), &sandbox.meta.name.profile);
    let finding =
        (context.services.egress.forges()).access(config, &sandbox.owner, profile, repository);
    finding.await.ok()?.merged_commit(number).await.ok()?
}

impl Propose {
    fn proposal(&self, pushed: &Pushed, base: &str) -> Proposal {
        let subject = pushed.messages.iter().find_map(|it| it.lines().next());
        let title = self.title.as_deref().or(subject).unwrap_or(&pushed.branch);
        let body = pushed.messages.join("\n\n");
        Proposal {
            head: pushed.branch.clone(),
            base: base.into(),
            title: title.into(),
            body: if body == title { String::new() } else { body },
            is_draft: self.draft,
        }
    }
}

impl View for Proposed {
    fn text(&self, _: &Caller) -> String {
        let branch = &self.branch;
        match (&self.url, &self.base) {
            (Some(url), _) => format!("{url}\n"),
            (None, Some(_)) => format!("Pushed {branch}. This forge has no pull requests.\n"),
            (None, None) => format!(
                "Pushed {branch}. The repository was empty, so no pull request is opened.\n"
            ),
        }
    }

    fn note(&self) -> Option<String> {
        let paths = Vec::from_iter(self.uncommitted.iter().map(|it| it.get(3..).unwrap_or(it)));
        let stranded = self.unpushed.join(", ");
        let notes = [
            (!stranded.is_empty())
                .then(|| format!("submodules are read-only, so the forge lacks {stranded:.300}")),
            (self.url.is_some() && !self.created)
                .then(|| "it was open already, and keeps its title".to_owned()),
            (!paths.is_empty()).then(|| {
                format!(
                    "uncommitted changes were not pushed: {:.300}",
                    paths.join(", ")
                )
            }),
        ];
        Some(Vec::from_iter(notes.into_iter().flatten()).join("; ")).filter(|it| !it.is_empty())
    }
}
