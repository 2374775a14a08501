//! Goes into a sandbox to run git on its clone, and leaves it running or stopped as it was.

use std::sync::Arc;
use std::time::Duration;

use arq_wire::{Process, Program};
use tokio::time::timeout;

use super::directory::Sandbox;
use super::machine::Force;
use super::manager::{Sandboxes, SessionGuard};
use super::repository::{Git, Pushed, Worktree};
use super::spec;
use crate::config::Config;
use crate::engine::{SandboxMeta, State, WORKSPACE};
use crate::guest::Link;
use crate::model::error::Error;
use crate::model::text;

/// Prints the repositories in the workspace and the home of which git does not say that all is pushed.
/// Tools keep clones of their own in the home's hidden folders, but a linked worktree counts there too.
/// With `$1`, the clone there is left out.
const FIND_UNPUSHED: &str = r#"
find "$PWD" "$HOME" \( -path "$HOME/.?*" ! -name .git ! -path "$PWD/*" -o -name node_modules \) -prune \
    -o -name "*.git" -prune -exec sh -c '
    clone=${1%/.git}
    [ "$clone" != "$2" ] || exit 0
    [ -z "$2" ] || [ "$(git -C "$clone" rev-parse --show-superproject-working-tree)" != "$2" ] || exit 0
    look() {
        work=$(git -C "$1" status --porcelain && git -C "$1" stash list &&
            git -C "$1" log -1 --oneline --ignore-missing HEAD $2 --branches --not --remotes) &&
            [ -z "$work" ] || printf "%s/\n" "$1"
    }
    trees=
    [ ! -d "$1" ] || trees=$(git -C "$clone" worktree list --porcelain)
    printf "%s\n" "$trees" | sed -n "2,\$s/^worktree //p" | while IFS= read -r linked; do
        [ ! -d "$linked" ] || look "$linked"
    done
    # The commits of a worktree outlast its folder.
    look "$clone" "$(printf "%s\n" "$trees" | sed -n "s/^HEAD //p")"' sh {} "$1" \;"#;
const FIND_TIMEOUT: Duration = Duration::from_secs(60);

struct Visit {
    link: Arc<Link>,
    config: Arc<Config>,
    session: SessionGuard,
}

impl Visit {
    fn worktree<'a>(
        &'a self,
        sandbox: &'a Sandbox,
        merged: Option<&'a str>,
        show: &'a (dyn Fn(&str) + Sync),
    ) -> Result<Worktree<'a>, Error> {
        let SandboxMeta { name, .. } = &sandbox.meta;
        let profile = spec::profile(&self.config, &name.profile)?;
        let record = sandbox.checkout.as_deref();
        Ok(Worktree {
            merged,
            git: Git::new(&self.link, &self.config, profile, &sandbox.meta, show),
            record: record
                .ok_or_else(|| Error::conflict(format!("{name} has no clone on record")))?,
            rules: profile.git.rules_for(&sandbox.owner, name),
        })
    }
}

impl Sandboxes {
    /// Pushes what a sandbox has committed. Its caller knows it as `name`, and `merged` is
    /// the last commit of its pull request, if that has been merged.
    pub async fn push_branch(
        &self,
        sandbox: &Sandbox,
        name: &str,
        merged: Option<&str>,
    ) -> Result<Pushed, Error> {
        let show = |line: &str| self.operations.progress.tell(&sandbox.meta, line);
        let visit = self.visit(sandbox).await?;
        let pushed = async { visit.worktree(sandbox, merged, &show)?.push(name).await }.await;
        self.end_visit(sandbox, visit).await;
        pushed
    }

    /// Fails if a sandbox's clone has work that is nowhere else, or if that cannot be told.
    pub async fn check_saved(
        &self,
        sandbox: &Sandbox,
        name: &str,
        merged: Option<&str>,
    ) -> Result<(), Error> {
        let visit = self.visit(sandbox).await.map_err(|error| {
            Error::conflict(format!(
                "cannot start {name} to look for unpushed work ({})",
                error.message()
            ))
        })?;
        let checked = async {
            visit
                .worktree(sandbox, merged, &|_| {})?
                .check_saved(name)
                .await
        }
        .await;
        self.end_visit(sandbox, visit).await;
        checked
    }

    /// The same for whatever was cloned in it by hand.
    pub async fn check_own_clones(&self, sandbox: &Sandbox) -> Result<(), Error> {
        let visit = self.visit(sandbox).await?;
        let checked = sandbox
            .meta
            .recipe
            .checkout
            .as_ref()
            .map_or("", |_| WORKSPACE);
        let process = Process {
            program: Program::Argv(
                ["sh", "-c", FIND_UNPUSHED, "sh", checked]
                    .map(String::from)
                    .into(),
            ),
            terminal: None,
            env: Default::default(),
            workdir: Some(WORKSPACE.into()),
        };
        let looked = timeout(
            FIND_TIMEOUT,
            visit.link.run(process, Default::default(), |_| {}),
        )
        .await;
        self.end_visit(sandbox, visit).await;
        match looked {
            Ok(Ok(it)) if it.status == Some(0) && it.stdout.is_empty() => Ok(()),
            Ok(Ok(it)) if !it.stdout.is_empty() => {
                let first = it.stdout.lines().next().unwrap_or_default();
                let folder = text::sanitize(&format!("{first:.100}"));
                Err(Error::conflict(format!("{folder} may have unpushed work")))
            }
            _ => Err(Error::conflict("cannot tell whether it has unpushed work")),
        }
    }

    /// Starts the sandbox if need be.
    async fn visit(&self, sandbox: &Sandbox) -> Result<Visit, Error> {
        let (link, session) = self.enter(sandbox).await?;
        Ok(Visit {
            link,
            config: self.operations.config.get(),
            session,
        })
    }

    async fn end_visit(&self, sandbox: &Sandbox, visit: Visit) {
        self.leave(sandbox, visit.session).await;
    }

    /// Stops a sandbox again that was started to be entered, unless someone has come in since.
    pub async fn leave(&self, sandbox: &Sandbox, session: SessionGuard) {
        drop(session);
        if sandbox.state == State::Stopped {
            let _ = self.stop(&sandbox.owner, sandbox, Force::No).await;
        }
    }
}
