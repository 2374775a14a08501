//! The work in a sandbox's clone: what of it is not on the forge, and pushing it there.

use std::time::Duration;

use tokio::time::timeout;

use super::git::Git;
use crate::config::PushRules;
use crate::model::error::Error;
use crate::model::git_ref::BRANCHES;
use crate::model::text;
use crate::store::checkouts::CheckoutRecord;

const LOOK_TIMEOUT: Duration = Duration::from_secs(120);
const PUSH_TIMEOUT: Duration = Duration::from_secs(3600);
const MAX_NAMED: usize = 10;
const MAX_COMMITS: &str = "--max-count=250";

pub struct Worktree<'a> {
    pub git: Git<'a>,
    pub record: &'a CheckoutRecord,
    pub rules: PushRules,
}

/// What is ready to be proposed. Its text is the sandbox's.
pub struct Pushed {
    pub branch: String,
    /// Oldest first.
    pub messages: Vec<String>,
    /// Inert lines, as `git status --short` has them.
    pub uncommitted: Vec<String>,
}

async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let late = || Error::unavailable(format!("git did not finish in {} s", limit.as_secs()));
    timeout(limit, work).await.unwrap_or_else(|_| Err(late()))
}

fn inert_lines(text: &str) -> Vec<String> {
    text.lines()
        .map(|it| text::inert_line(&format!("{it:.200}")))
        .collect()
}

fn counted(lines: &[String], one: &str, many: &str) -> Option<String> {
    match lines.len() {
        0 => None,
        1 => Some(format!("1 {one}")),
        count => Some(format!("{count} {many}")),
    }
}

impl Worktree<'_> {
    async fn uncommitted(&self) -> Result<Vec<String>, Error> {
        let status = [
            "status",
            "--porcelain",
            "--untracked-files=normal",
            "--ignore-submodules=none",
        ];
        Ok(inert_lines(&self.git.run(&status).await?))
    }

    /// The commits of `wanted` that neither `known` nor the branch's start has.
    async fn log(&self, format: &[&str], wanted: &[&str], known: &str) -> Result<String, Error> {
        let mut arguments = [
            &["log", "--no-show-signature", "--ignore-missing"],
            format,
            wanted,
            &["--not", known],
        ]
        .concat();
        arguments.extend(self.record.start.as_deref().into_iter().chain(["--"]));
        self.git.run(&arguments).await
    }

    /// Fails, naming it, if the sandbox `name` has work that would go with its files.
    pub async fn check_saved(&self, name: &str) -> Result<(), Error> {
        let looking = async {
            let unpushed = self
                .log(&["--format=%h %s"], &["HEAD", "--branches"], "--remotes")
                .await?;
            let stashed = self.git.run(&["stash", "list"]).await?;
            Ok([
                self.uncommitted().await?,
                inert_lines(&unpushed),
                inert_lines(&stashed),
            ])
        };
        let found = within(LOOK_TIMEOUT, looking).await.map_err(|error| {
            let message = format!(
                "cannot tell whether {name} has unpushed work ({})",
                error.message()
            );
            Error::conflict(message).with_output(error.output())
        })?;
        let [uncommitted, unpushed, stashed] = &found;
        let kinds = [
            counted(uncommitted, "uncommitted change", "uncommitted changes"),
            counted(unpushed, "unpushed commit", "unpushed commits"),
            counted(stashed, "stash", "stashes"),
        ];
        let named = Vec::from_iter(
            found
                .iter()
                .flat_map(|it| it.iter().take(MAX_NAMED).cloned()),
        );
        match Vec::from_iter(kinds.into_iter().flatten())
            .join(" and ")
            .as_str()
        {
            "" => Ok(()),
            kinds => Err(Error::conflict(format!("{name} has {kinds}")).with_output(&named)),
        }
    }

    /// Pushes what is checked out: to its own branch if the rules allow that, or else to the sandbox's.
    pub async fn push(&self, name: &str) -> Result<Pushed, Error> {
        let pushed = within(LOOK_TIMEOUT, self.proposed()).await?;
        if pushed.messages.is_empty() {
            let base = self.record.base.as_deref().unwrap_or("the forge");
            let nothing =
                format!("there is nothing to propose: {name} has no commit that {base} lacks");
            let error = Error::conflict(nothing);
            return Err(
                match counted(
                    &pushed.uncommitted,
                    "uncommitted change",
                    "uncommitted changes",
                ) {
                    Some(changes) => error
                        .with_output(&pushed.uncommitted[..pushed.uncommitted.len().min(MAX_NAMED)])
                        .with_hint(format!(
                            "it has {changes}, which the agent can be asked to commit"
                        )),
                    None => error,
                },
            );
        }
        let to = format!("HEAD:{BRANCHES}{}", pushed.branch);
        let pushing = ["push", "--progress", "--set-upstream", "origin", &to];
        within(PUSH_TIMEOUT, self.git.run(&pushing)).await?;
        Ok(pushed)
    }

    async fn proposed(&self) -> Result<Pushed, Error> {
        let uncommitted = self.uncommitted().await?;
        let current = self
            .git
            .ask(&["symbolic-ref", "--quiet", "--short", "HEAD"])
            .await?;
        let current = current
            .filter(|it| self.rules.allows_branch(it) && Some(it) != self.record.base.as_ref());
        let base = format!(
            "refs/remotes/origin/{}",
            self.record.base.as_deref().unwrap_or("HEAD")
        );
        let log = self
            .log(
                &["--format=%B", "-z", "--reverse", MAX_COMMITS],
                &["HEAD"],
                &base,
            )
            .await?;
        Ok(Pushed {
            branch: current.unwrap_or_else(|| self.record.branch.clone()),
            messages: log
                .split_terminator('\0')
                .map(|it| it.trim().to_owned())
                .collect(),
            uncommitted,
        })
    }
}
