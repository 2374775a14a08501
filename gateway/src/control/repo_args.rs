//! The flags that give a new sandbox a repository, and what its user is told of the clone.

use super::command::Context;
use super::words::Words;
use crate::auth::{Action, Resource, Target};
use crate::engine::Checkout;
use crate::model::error::Error;
use crate::model::git_ref;
use crate::model::repository::{Repository, Start};
use crate::sandbox::{Sandbox, has_own_workdir};

const MAX_SUBMODULES: usize = 20;

#[derive(clap::Args)]
pub struct RepoArgs {
    /// Clone this repository, or the branch or pull request of this page
    #[arg(long, value_name = "URL")]
    repo: Option<String>,
    /// The branch, tag or commit to begin at
    #[arg(long = "ref", value_name = "REF", requires = "repo")]
    git_ref: Option<String>,
    /// Also clone this submodule, read-only; may be repeated
    #[arg(long, value_name = "URL", requires = "repo")]
    submodule: Vec<String>,
}

impl RepoArgs {
    /// Keeps from the log each URL that could hold a token.
    pub fn hide_secrets(&self, words: &mut Words) {
        for url in self.repo.iter().chain(&self.submodule) {
            let rest = url.trim_start_matches("ssh://").trim_start_matches("git@");
            if rest.contains(['@', '?']) || !rest.contains('/') {
                words.unknown(url);
            }
        }
    }

    /// Asks the forge about each repository, so that nothing is made for one that cannot be cloned.
    pub async fn checked(
        self,
        target: &Target,
        context: &Context<'_>,
    ) -> Result<Option<Checkout>, Error> {
        let Some(url) = &self.repo else {
            return Ok(None);
        };
        if !has_own_workdir(&target.profile, &target.owner, &target.name) {
            let profile = &target.name.profile;
            return Err(Error::conflict(format!(
                "the workdir of the profile {profile} is shared with others, so nothing is cloned into it"
            )));
        }
        if self.submodule.len() > MAX_SUBMODULES {
            return Err(Error::limit(format!(
                "--submodule can be given {MAX_SUBMODULES} times"
            )));
        }
        let (repository, start) = reachable(url, target, context).await?;
        let start = match (self.git_ref, start) {
            (None, start) => start,
            (Some(name), _) if !git_ref::is_valid(&name) => {
                return Err(Error::invalid(format!(
                    "--ref {name:.100} is not the name of a branch, tag or commit"
                )));
            }
            (Some(name), Start::DefaultBranch) => Start::Ref(name),
            (Some(_), _) => {
                let error =
                    Error::invalid("the URL names a branch or a pull request, and so does --ref");
                return Err(error.with_hint("leave one out"));
            }
        };
        let mut submodules: Vec<Repository> = Vec::new();
        for url in &self.submodule {
            let (submodule, _) = reachable(url, target, context).await?;
            if !submodule.is(&repository) && !submodules.iter().any(|it| it.is(&submodule)) {
                submodules.push(submodule);
            }
        }
        submodules.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(Some(Checkout {
            repository,
            start,
            submodules,
            chose_image: false,
        }))
    }
}

async fn reachable(
    url: &str,
    target: &Target,
    context: &Context<'_>,
) -> Result<(Repository, Start), Error> {
    let (config, profile) = (context.permit.config(), &target.name.profile);
    let (repository, start) = config.locate(profile, url)?;
    let finding =
        (context.services.egress.forges()).access(config, &target.owner, profile, &repository);
    let mut access = finding.await?;
    let repository = access.checked().await?;
    let branch = match start {
        Start::PullRequest(number) => access.branch_of_pull(number).await?,
        _ => None,
    };
    Ok((repository, branch.map_or(start, Start::Ref)))
}

/// Tells what the clone of a new sandbox has left out, and opens the previews that it asks for.
pub async fn report_clone(sandbox: &Sandbox, context: &Context<'_>) {
    let Some(record) = &sandbox.checkout else {
        return;
    };
    for note in &record.notes {
        context.console.note(note).await;
    }
    for &port in record.devcontainer.iter().flat_map(|it| &it.ports) {
        let note = match preview(sandbox, port, context).await {
            Ok(url) => format!("port {port} is at {url}"),
            Err(why) => format!("port {port} has no preview: {why}"),
        };
        context.console.note(&note).await;
    }
}

async fn preview(sandbox: &Sandbox, port: u16, context: &Context<'_>) -> Result<String, Error> {
    let resource = Resource::sandbox(&sandbox.owner, &sandbox.meta.name);
    (context.connection.identity).authorize(Action::Preview { port }, resource)?;
    let egress = &context.services.egress;
    egress
        .open_preview(&context.caller.user, &sandbox.meta, port, None)
        .await
}
