//! The work in a sandbox's clone: what of it is not on the forge, and pushing it there.

use std::collections::HashSet;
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
/// Past this many submodules or linked worktrees, it is not told whether all work is saved.
const MAX_FOLDERS: usize = 200;
const MAX_COMMITS: &str = "--max-count=250";

pub struct Worktree<'a> {
    pub git: Git<'a>,
    pub record: &'a CheckoutRecord,
    pub rules: PushRules,
    /// The last commit of a pull request that has been merged, perhaps as other commits.
    pub merged: Option<&'a str>,
}

/// What is ready to be proposed. Its text is the sandbox's.
pub struct Pushed {
    pub branch: String,
    /// Oldest first.
    pub messages: Vec<String>,
    /// Inert lines, as `git status --short` has them.
    pub uncommitted: Vec<String>,
    /// Inert lines, each a commit that a submodule has and cannot push.
    pub stranded: Vec<String>,
}

/// Inert lines, one for each change, commit or stash.
#[derive(Default)]
struct Unsaved {
    uncommitted: Vec<String>,
    unpushed: Vec<String>,
    stashed: Vec<String>,
}

async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let late = || Error::unavailable(format!("git did not finish in {} s", limit.as_secs()));
    timeout(limit, work).await.unwrap_or_else(|_| Err(late()))
}

/// `folder` is named unless it is the workdir.
fn inert_lines(text: &str, folder: Option<&str>) -> Vec<String> {
    let place = folder
        .map(|it| format!(" (in {it:.100})"))
        .unwrap_or_default();
    let lines = text.lines().take(1000);
    lines
        .map(|it| text::inert_line(&format!("{it:.200}{place}")))
        .collect()
}

fn counted(lines: &[String], one: &str, many: &str) -> Option<String> {
    match lines.len() {
        0 => None,
        1 => Some(format!("1 {one}")),
        count => Some(format!("{count} {many}")),
    }
}

fn bounded<'a>(folders: impl Iterator<Item = &'a str>) -> Result<Vec<&'a str>, Error> {
    let folders = Vec::from_iter(folders);
    let too_many = || {
        Error::limit(format!(
            "it has over {MAX_FOLDERS} submodules, worktrees or tags of its own"
        ))
    };
    (folders.len() <= MAX_FOLDERS)
        .then_some(folders)
        .ok_or_else(too_many)
}

async fn uncommitted(git: &Git<'_>, folder: Option<&str>) -> Result<Vec<String>, Error> {
    let status = [
        "status",
        "--porcelain",
        "--untracked-files=normal",
        "--ignore-submodules=none",
    ];
    Ok(inert_lines(&git.run(&status).await?, folder))
}

impl Worktree<'_> {
    /// The commits of `wanted` that are neither in `known`, nor older than the sandbox, nor merged.
    async fn log(
        &self,
        git: &Git<'_>,
        format: &[&str],
        wanted: &[&str],
        known: &str,
    ) -> Result<String, Error> {
        let mut arguments = [
            &["log", "--no-show-signature", "--ignore-missing"],
            format,
            wanted,
            &["--not", known],
        ]
        .concat();
        arguments.extend(
            self.record
                .start
                .as_deref()
                .into_iter()
                .chain(self.merged)
                .chain(["--"]),
        );
        git.run(&arguments).await
    }

    fn base(&self) -> String {
        format!(
            "refs/remotes/origin/{}",
            self.record.base.as_deref().unwrap_or("HEAD")
        )
    }

    /// Adds what one repository has, with its linked worktrees: the clone, or the submodule in `folder`.
    async fn look_at(&self, folder: Option<&str>, found: &mut Unsaved) -> Result<(), Error> {
        let git = &folder.map_or(self.git.clone(), |it| self.git.inside(it));
        found.uncommitted.extend(uncommitted(git, folder).await?);
        found
            .stashed
            .extend(inert_lines(&git.run(&["stash", "list"]).await?, folder));
        let worktrees = git.run(&["worktree", "list", "--porcelain"]).await?;
        let field = |name: &'static str| {
            worktrees
                .lines()
                .filter_map(move |it| it.strip_prefix(name))
        };
        for linked in bounded(field("worktree ").skip(1))? {
            if git.ask_program(&["test", "-d", linked]).await?.is_some() {
                found
                    .uncommitted
                    .extend(uncommitted(&git.inside(linked), Some(linked)).await?);
            }
        }

        // A tag of the forge's may lie on none of its branches.
        let tags = git
            .run(&["for-each-ref", "--format=%(refname)", "refs/tags"])
            .await?;
        let mut own_tags = Vec::new();
        if !self
            .log(git, &["--format=%h", "-1"], &["--tags"], "--remotes")
            .await?
            .is_empty()
        {
            let theirs = git
                .run(&["ls-remote", "--tags", "--refs", "origin"])
                .await?;
            let theirs = HashSet::<&str>::from_iter(theirs.split_whitespace());
            own_tags = bounded(tags.lines().filter(|it| !theirs.contains(it)))?;
        }
        let wanted = Vec::from_iter(
            ["HEAD", "--branches"]
                .into_iter()
                .chain(field("HEAD "))
                .chain(own_tags),
        );
        let unpushed = self
            .log(git, &["--format=%h %s"], &wanted, "--remotes")
            .await?;
        found.unpushed.extend(inert_lines(&unpushed, folder));
        Ok(())
    }

    async fn look_at_submodules(&self, found: &mut Unsaved) -> Result<(), Error> {
        if self
            .git
            .ask_program(&["test", "-e", ".gitmodules"])
            .await?
            .is_none()
        {
            return Ok(());
        }
        let listing = [
            "submodule",
            "foreach",
            "--quiet",
            "--recursive",
            r#"echo "$displaypath""#,
        ];
        for folder in bounded(self.git.run(&listing).await?.lines())? {
            self.look_at(Some(folder), found).await?;
        }
        Ok(())
    }

    /// Sends the forge the files of Git LFS that it lacks. The hook that does so at a push is often
    /// replaced by a project's own.
    async fn upload_large_files(&self) -> Result<(), Error> {
        let stored = self.git.ask_program(&["ls", ".git/lfs/objects"]).await?;
        if stored.is_some_and(|it| !it.is_empty()) {
            within(
                PUSH_TIMEOUT,
                self.git.run(&["lfs", "push", "--all", "origin"]),
            )
            .await?;
        }
        Ok(())
    }

    /// Fails, naming it, if the sandbox `name` has work that would go with its files.
    pub async fn check_saved(&self, name: &str) -> Result<(), Error> {
        let cannot_tell = |error: Error| {
            let message = format!(
                "cannot tell whether {name} has unpushed work ({})",
                error.message()
            );
            Error::conflict(message).with_output(error.output())
        };
        let mut found = Unsaved::default();
        let looking = async {
            self.look_at(None, &mut found).await?;
            self.look_at_submodules(&mut found).await?;
            let own = self
                .log(
                    &self.git,
                    &["--format=%h", "-1"],
                    &["HEAD", "--branches"],
                    &self.base(),
                )
                .await?;
            Ok(!own.is_empty())
        };
        let has_committed = within(LOOK_TIMEOUT, looking).await.map_err(cannot_tell)?;
        let kinds = [
            counted(
                &found.uncommitted,
                "uncommitted change",
                "uncommitted changes",
            ),
            counted(&found.unpushed, "unpushed commit", "unpushed commits"),
            counted(&found.stashed, "stash", "stashes"),
        ];
        let all = [found.uncommitted, found.unpushed, found.stashed];
        let named = Vec::from_iter(
            all.into_iter()
                .flat_map(|it| it.into_iter().take(MAX_NAMED)),
        );
        match Vec::from_iter(kinds.into_iter().flatten())
            .join(" and ")
            .as_str()
        {
            "" if has_committed => self.upload_large_files().await.map_err(cannot_tell),
            "" => Ok(()),
            kinds => Err(Error::conflict(format!("{name} has {kinds}")).with_output(&named)),
        }
    }

    /// Pushes what is checked out: to its own branch if the rules allow that, or else to the sandbox's.
    pub async fn push(&self, name: &str) -> Result<Pushed, Error> {
        let pushed = within(LOOK_TIMEOUT, self.proposed()).await?;
        if pushed.messages.is_empty() {
            return Err(self.nothing_to_propose(name, &pushed.uncommitted));
        }
        self.upload_large_files().await?;
        let to = format!("HEAD:{BRANCHES}{}", pushed.branch);
        let settings = ["advice.pushUpdateRejected=false".into()];
        let pushing = ["push", "--progress", "--set-upstream", "origin", &to];
        let sent = within(PUSH_TIMEOUT, self.git.run_with(&settings, &pushing)).await;
        sent.map_err(
            |error| match error.output().iter().any(|it| it.contains("! [rejected]")) {
                true => error.with_hint(format!(
                    "the forge's branch has other commits; in the sandbox, pull those, \
                 or drop them with `git push --force-with-lease origin {to}`"
                )),
                false => error,
            },
        )?;
        Ok(pushed)
    }

    fn nothing_to_propose(&self, name: &str, uncommitted: &[String]) -> Error {
        let why = match (
            self.merged.and(self.record.pull_request.as_ref()),
            &self.record.base,
        ) {
            (Some(pull), _) => format!("{} is merged, and {name} has no later commit", pull.url),
            (None, Some(base)) => format!("{name} has no commit that {base} lacks"),
            (None, None) => format!("{name} has no commit"),
        };
        let error = Error::conflict(format!("there is nothing to propose: {why}"));
        match counted(uncommitted, "uncommitted change", "uncommitted changes") {
            Some(changes) => error
                .with_output(&uncommitted[..uncommitted.len().min(MAX_NAMED)])
                .with_hint(format!(
                    "it has {changes}, which the agent can be asked to commit"
                )),
            None => error,
        }
    }

    async fn proposed(&self) -> Result<Pushed, Error> {
        let git = &self.git;
        let uncommitted = uncommitted(git, None).await?;
        let current = git
            .ask(&["symbolic-ref", "--quiet", "--short", "HEAD"])
            .await?;
        let current = current
            .filter(|it| self.rules.allows_branch(it) && Some(it) != self.record.base.as_ref());
        let log = self
            .log(
                git,
                &["--format=%B", "-z", "--reverse", MAX_COMMITS],
                &["HEAD"],
                &self.base(),
            )
            .await?;
        // They are only for a warning, which must not keep the rest from being pushed.
        let mut in_submodules = Unsaved::default();
        let _ = self.look_at_submodules(&mut in_submodules).await;
        Ok(Pushed {
            branch: current.unwrap_or_else(|| self.record.branch.clone()),
            messages: log
                .split_terminator('\0')
                .map(|it| it.trim().to_owned())
                .collect(),
            uncommitted,
            stranded: in_submodules.unpushed,
        })
    }
}
