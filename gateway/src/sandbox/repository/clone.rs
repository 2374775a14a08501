//! Gives a new sandbox its clone, on its own branch, and a fork a branch of its own.

use super::git::{Git, route_settings};
use super::needs::{self, Reading};
use super::start::{self, Origin, RemoteRefs};
use super::submodules::Submodules;
use crate::config::{Config, Forge, Profile, PushRules};
use crate::engine::{Checkout, SandboxMeta};
use crate::model::error::Error;
use crate::model::names::ImageName;
use crate::model::repository::Start;
use crate::model::text;
use crate::store::checkouts::CheckoutRecord;

/// The workdir may hold files of the image's, and git clones only into an empty folder.
const STAGE: &str = ".arq-clone";
const REMOTE_BRANCHES: &str = "refs/remotes/origin/";
const MAX_NOTES: usize = 30;

/// Plain `git push` makes the branch. No key is there to sign with, whatever the user's config says.
const SETTINGS: [&str; 5] = [
    "push.default=current",
    "push.autoSetupRemote=true",
    "push.followTags=false",
    "push.gpgSign=false",
    "commit.gpgSign=false",
];

pub struct Cloning<'a> {
    pub git: Git<'a>,
    pub config: &'a Config,
    pub profile: &'a Profile,
    pub sandbox: &'a SandboxMeta,
    pub checkout: &'a Checkout,
    pub rules: PushRules,
}

impl Cloning<'_> {
    /// Also returns the image that the repository asks for, if the sandbox is to be made anew of that.
    pub async fn run(&self) -> Result<(CheckoutRecord, Option<ImageName>), Error> {
        let (git, forge) = (&self.git, self.forge()?);
        if git.ask_program(&["test", "-e", ".git"]).await?.is_some() {
            return Err(Error::conflict(
                "the image has a repository in the workdir already",
            ));
        }
        let listing = self.list(&self.checkout.start).await?;
        let refs = RemoteRefs::parse(&listing);
        let origin = refs.origin(&self.checkout.start, forge.kind)?;
        let named_own = match &origin {
            Origin::Branch(name) => Some(name).filter(|it| self.is_own(it, &refs)),
            _ => None,
        };
        let branch = match named_own {
            Some(name) => name.clone(),
            None => refs.free_branch(&self.rules)?,
        };

        self.fetch(forge).await?;
        let (start, base) = self.locate(&origin).await?;
        let base = base
            .filter(|it| *it != branch)
            .or(refs.default_branch.map(String::from));
        let has_lfs = self.install_lfs().await?;
        let mut checkout = vec![
            "checkout",
            "--quiet",
            "--force",
            "--no-track",
            "-B",
            &branch,
        ];
        checkout.extend(start.as_deref());
        git.run(&checkout).await?;

        let mut notes = Vec::new();
        let reading = Reading {
            git,
            config: self.config,
            profile: self.profile,
            sandbox: self.sandbox,
            checkout: self.checkout,
        };
        let (devcontainer, image) = needs::read(&reading, &mut notes).await?;
        if image.is_none() {
            let submodules = Submodules {
                config: self.config,
                sandbox: self.sandbox,
                checkout: self.checkout,
            };
            submodules.clone_named(git, &mut notes).await?;
        }
        let uses_lfs = [
            "grep",
            "-q",
            "--recurse-submodules",
            "filter=lfs",
            "--",
            "*.gitattributes",
        ];
        if !has_lfs && git.ask(&uses_lfs).await?.is_some() {
            notes.push("the image has no git-lfs, so files of Git LFS are only pointers".into());
        }
        let record = CheckoutRecord {
            url: forge.page_url(&self.checkout.repository),
            branch,
            base,
            // The commits of a branch that is gone on with are all to be proposed.
            start: start.filter(|_| named_own.is_none()),
            pull_request: None,
            devcontainer,
            notes: bounded(notes),
        };
        Ok((record, image))
    }

    /// For a fork of the sandbox whose record is `source`. Its agent may have left git in any state,
    /// and the copy is made all the same.
    pub async fn branch_off(&self, source: &CheckoutRecord) -> Result<CheckoutRecord, Error> {
        let listing = self.list(&Start::DefaultBranch).await.unwrap_or_default();
        let branch = RemoteRefs::parse(&listing).free_branch(&self.rules)?;
        let switched = self
            .git
            .ask(&["checkout", "--quiet", "--no-track", "-b", &branch])
            .await?;
        let failure = format!("git could not switch to a new branch; make {branch} yourself");
        Ok(CheckoutRecord {
            notes: Vec::from_iter(switched.is_none().then_some(failure)),
            pull_request: None,
            branch,
            ..source.clone()
        })
    }

    fn forge(&self) -> Result<&Forge, Error> {
        (self.config).forge_for(&self.sandbox.name.profile, &self.checkout.repository.forge)
    }

    /// Whether work goes on on `branch` itself, and not on a new one from it.
    fn is_own(&self, branch: &str, refs: &RemoteRefs<'_>) -> bool {
        branch.starts_with(&self.rules.own_branch)
            && self.rules.allows_branch(branch)
            && refs.default_branch != Some(branch)
    }

    async fn list(&self, start: &Start) -> Result<String, Error> {
        let (forge, repository) = (self.forge()?, &self.checkout.repository);
        let (url, patterns) = (
            forge.inner_url(repository),
            start::patterns(start, forge.kind, &self.rules),
        );
        let mut arguments = vec!["ls-remote", "--symref", &url];
        arguments.extend(patterns.iter().map(String::as_str));
        self.git
            .run_with(&route_settings(forge, repository), &arguments)
            .await
    }

    async fn fetch(&self, forge: &Forge) -> Result<(), Error> {
        let repository = &self.checkout.repository;
        let (route, url) = (
            route_settings(forge, repository),
            forge.clone_url(repository),
        );
        let kept = route.iter().map(String::as_str).chain(SETTINGS);
        let mut arguments = vec!["clone", "--progress", "--no-checkout", "--origin", "origin"];
        arguments.extend(kept.flat_map(|it| ["--config", it]).chain([&*url, STAGE]));
        (self.git.show)(&format!("cloning {}", forge.page_url(repository)));
        self.git.run_with(&route, &arguments).await?;
        let moving = format!("mv {STAGE}/.git . && rmdir {STAGE}");
        let moved = self.git.ask_program(&["sh", "-c", &moving]).await?;
        moved
            .map(drop)
            .ok_or_else(|| Error::conflict("cannot move the clone into the workdir"))
    }

    /// Returns whether the image has Git LFS.
    async fn install_lfs(&self) -> Result<bool, Error> {
        let (git, install) = (&self.git, ["lfs", "install", "--local"]);
        if git.ask(&["lfs", "version"]).await?.is_none() {
            return Ok(false);
        }
        // The user's config may name a folder of hooks that only their laptop has.
        if git.ask(&install).await?.is_none() {
            let hooks = git.run(&["rev-parse", "--absolute-git-dir"]).await? + "/hooks";
            git.run(&["config", "core.hooksPath", &hooks]).await?;
            git.ask(&install).await?;
        }
        Ok(true)
    }

    /// The commit of `origin`, and the branch that it stands for.
    async fn locate(&self, origin: &Origin) -> Result<(Option<String>, Option<String>), Error> {
        let git = &self.git;
        let (revision, base) = match origin {
            Origin::Nothing => {
                let branches = git
                    .run(&["for-each-ref", "--count=1", REMOTE_BRANCHES])
                    .await?;
                let error = Error::not_found("the repository has no default branch");
                let is_empty = branches.is_empty().then_some((None, None));
                return is_empty.ok_or(error.with_hint("name one with --ref"));
            }
            Origin::Branch(name) => (format!("{REMOTE_BRANCHES}{name}"), Some(name.clone())),
            Origin::Revision(name) => (name.clone(), None),
            Origin::PullRequest(name) => {
                git.run(&["fetch", "--quiet", "origin", name]).await?;
                ("FETCH_HEAD".into(), None)
            }
        };
        let commit = git
            .ask(&[
                "rev-parse",
                "--verify",
                "--quiet",
                &format!("{revision}^{{commit}}"),
            ])
            .await?;
        let commit =
            commit.filter(|it| it.len() <= 64 && it.bytes().all(|c| c.is_ascii_hexdigit()));
        Ok((
            Some(commit.ok_or_else(|| start::no_such_ref(&revision))?),
            base,
        ))
    }
}

fn bounded(notes: Vec<String>) -> Vec<String> {
    let more = notes.len().saturating_sub(MAX_NOTES);
    let kept = notes
        .iter()
        .take(MAX_NOTES)
        .map(|it| text::sanitize(&format!("{it:.1000}")));
    kept.chain((more > 0).then(|| format!("and {more} more like these")))
        .collect()
}
