//! Works out from a remote's refs where a sandbox's branch begins, and what it is called. No I/O.

use std::collections::HashSet;

use crate::config::{ForgeKind, PushRules};
use crate::model::error::Error;
use crate::model::git_ref::{self, BRANCHES, TAGS};
use crate::model::repository::Start;

/// How many steps of a page's path can be a ref's name.
const MAX_STEPS: usize = 16;
const MAX_NAMESAKES: usize = 99;

/// What `git ls-remote --symref` has printed.
pub struct RemoteRefs<'a> {
    pub default_branch: Option<&'a str>,
    names: HashSet<&'a str>,
}

#[derive(Debug, PartialEq)]
pub enum Origin {
    /// The repository has no default branch, as an empty one has not.
    Nothing,
    Branch(String),
    /// A tag, or what may be a commit.
    Revision(String),
    /// A ref that a clone lacks.
    PullRequest(String),
}

fn pull_ref(kind: ForgeKind, number: u64) -> String {
    match kind {
        ForgeKind::Gitlab => format!("refs/merge-requests/{number}/head"),
        _ => format!("refs/pull/{number}/head"),
    }
}

/// The names that `start` may mean, shortest first.
fn names_in(start: &Start) -> Vec<&str> {
    match start {
        Start::Ref(name) => vec![name, name.strip_prefix("origin/").unwrap_or(name)],
        Start::Page(path) => {
            let ends = path.match_indices('/').map(|it| it.0).chain([path.len()]);
            ends.take(MAX_STEPS)
                .map(|end| &path[..end])
                .filter(|it| git_ref::is_valid(it))
                .collect()
        }
        Start::DefaultBranch | Start::PullRequest(_) => Vec::new(),
    }
}

/// The patterns for `git ls-remote` that find all which is asked of [`RemoteRefs`].
pub fn patterns(start: &Start, kind: ForgeKind, rules: &PushRules) -> Vec<String> {
    let mut patterns = vec!["HEAD".into(), format!("{BRANCHES}{}*", rules.own_branch)];
    patterns.extend(names_in(start).into_iter().map(String::from));
    if let Start::PullRequest(number) = start {
        patterns.push(pull_ref(kind, *number));
    }
    patterns
}

impl<'a> RemoteRefs<'a> {
    pub fn parse(listing: &'a str) -> Self {
        let lines = listing.lines().filter_map(|line| line.split_once('\t'));
        let head = lines
            .clone()
            .filter(|it| it.1 == "HEAD")
            .find_map(|it| it.0.strip_prefix("ref: "));
        Self {
            default_branch: head
                .and_then(|it| it.strip_prefix(BRANCHES))
                .filter(|it| git_ref::is_valid(it)),
            names: lines.map(|it| it.1).collect(),
        }
    }

    fn has(&self, prefix: &str, name: &str) -> bool {
        self.names.contains(&*format!("{prefix}{name}"))
    }

    pub fn origin(&self, start: &Start, kind: ForgeKind) -> Result<Origin, Error> {
        let asked = match start {
            Start::DefaultBranch => {
                return Ok(self
                    .default_branch
                    .map_or(Origin::Nothing, |it| Origin::Branch(it.into())));
            }
            Start::PullRequest(number) => {
                let name = pull_ref(kind, *number);
                let missing =
                    || Error::not_found(format!("the repository has no pull request {number}"));
                return self
                    .has("", &name)
                    .then_some(Origin::PullRequest(name))
                    .ok_or_else(missing);
            }
            Start::Ref(asked) | Start::Page(asked) => asked,
        };
        let found = names_in(start).into_iter().find_map(|name| {
            let (branch, tag) = (
                name.trim_start_matches(BRANCHES),
                name.trim_start_matches(TAGS),
            );
            let is_commit =
                (7..=64).contains(&name.len()) && name.bytes().all(|c| c.is_ascii_hexdigit());
            (self
                .has(BRANCHES, branch)
                .then(|| Origin::Branch(branch.into())))
            .or_else(|| {
                self.has(TAGS, tag)
                    .then(|| Origin::Revision(format!("{TAGS}{tag}")))
            })
            .or_else(|| is_commit.then(|| Origin::Revision(name.into())))
        });
        found.ok_or_else(|| no_such_ref(asked))
    }

    /// The sandbox's own branch, with a number if an earlier sandbox of its name has left that.
    pub fn free_branch(&self, rules: &PushRules) -> Result<String, Error> {
        let own = &rules.own_branch;
        if !git_ref::is_valid(own) {
            return Err(Error::invalid(format!("git takes no branch named {own}"))
                .with_hint("choose another name"));
        }
        let numbered = (2..=MAX_NAMESAKES).map(|number| format!("{own}_{number}"));
        let mut names = [own.clone()]
            .into_iter()
            .chain(numbered.filter(|it| rules.allows_branch(it)));
        names.find(|it| !self.has(BRANCHES, it)).ok_or_else(|| {
            Error::conflict(format!("the repository has the branch {own} already")).with_hint(
                format!("go on with it by `--ref {own}`, or choose another name"),
            )
        })
    }
}

pub fn no_such_ref(name: &str) -> Error {
    Error::not_found(format!(
        "the repository has no branch, tag or commit {name:.200}"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::GitSettings;

    const LISTING: &str = "ref: refs/heads/main\tHEAD\n1\tHEAD\n2\trefs/heads/fix/login\n\
        3\trefs/tags/v1\n4\trefs/pull/7/head\n5\trefs/heads/arq/al/dev\n6\trefs/heads/arq/al/dev_2";

    #[test]
    fn a_start_is_found_however_it_is_named() {
        let origin = |start: Start| {
            RemoteRefs::parse(LISTING)
                .origin(&start, ForgeKind::Github)
                .ok()
        };
        let branch = |name: &str| Some(Origin::Branch(name.into()));
        assert_eq!(origin(Start::DefaultBranch), branch("main"));
        assert_eq!(
            origin(Start::Page("fix/login/src/a b.rs".into())),
            branch("fix/login")
        );
        for name in ["fix/login", "origin/fix/login", "refs/heads/fix/login"] {
            assert_eq!(origin(Start::Ref(name.into())), branch("fix/login"));
        }
        assert_eq!(
            origin(Start::Ref("v1".into())),
            Some(Origin::Revision("refs/tags/v1".into()))
        );
        for missing in [
            Start::Ref("login".into()),
            Start::Ref("fix/login/src".into()),
            Start::PullRequest(8),
        ] {
            assert_eq!(origin(missing), None);
        }
    }

    #[test]
    fn a_branch_that_an_earlier_sandbox_left_is_not_taken_over() {
        let free = |settings: GitSettings, sandbox: &str| {
            let rules = settings.rules_for(&"al".parse().unwrap(), &sandbox.parse().unwrap());
            RemoteRefs::parse(LISTING).free_branch(&rules).ok()
        };
        assert_eq!(free(GitSettings::default(), "dev").unwrap(), "arq/al/dev_3");
        assert_eq!(free(GitSettings::default(), "dev.lock"), None);
        assert_eq!(
            free(toml::from_str("push = ['fix/login']").unwrap(), "dev"),
            None
        );
    }
}
