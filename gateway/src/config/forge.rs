//! A `[forges.NAME]` table: a git host, and how its repositories are addressed.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;

use serde::Deserialize;

use super::credential::Upstream;
use super::error::ValidationError;
use crate::model::hosts::HostName;
use crate::model::names::{CredentialName, RepoPath, VariableName};
use crate::model::pattern;
use crate::model::repository::{RepoUrl, Repository, Start};

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Forge {
    pub url: Upstream,
    pub kind: ForgeKind,
    api: Option<Upstream>,
    pub ca_file: Option<PathBuf>,
    #[serde(default)]
    pub hosts: BTreeMap<HostName, IpAddr>,
    pub secret_file: Option<PathBuf>,
    pub secret_env: Option<VariableName>,
    /// Those for which the operator's token is used.
    #[serde(default)]
    repos: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ForgeKind {
    Github,
    Gitlab,
    Gitea,
    /// It has no API.
    Git,
}

impl Forge {
    /// Where its REST API is.
    pub fn api(&self) -> Upstream {
        let mut api = self.url.clone();
        let is_hosted = api.host == "github.com" || api.host.ends_with(".ghe.com");
        match self.kind {
            ForgeKind::Github if is_hosted => {
                api.host.insert_str(0, "api.");
                api.authority.insert_str(0, "api.");
            }
            ForgeKind::Github => api.base += "/api/v3",
            ForgeKind::Gitlab => api.base += "/api/v4",
            ForgeKind::Gitea => api.base += "/api/v1",
            ForgeKind::Git => {}
        }
        self.api.clone().unwrap_or(api)
    }

    pub fn shares_token_for(&self, path: &RepoPath) -> bool {
        let path = path.to_ascii_lowercase();
        (self.repos.iter()).any(|it| pattern::matches(&it.to_ascii_lowercase(), &path))
    }

    pub fn page_url(&self, repository: &Repository) -> String {
        format!("{}/{}", self.url, repository.path)
    }

    pub fn clone_url(&self, repository: &Repository) -> String {
        let suffix = if repository.lacks_suffix { "" } else { ".git" };
        self.page_url(repository) + suffix
    }

    /// The host by which a sandbox asks its proxy for the forge `name`. It is the real one, which
    /// `gh` looks for among git's remotes, unless clients would not send that to a proxy.
    pub fn inner_host(&self, name: &CredentialName) -> String {
        let host = &self.url.host;
        match host.parse::<IpAddr>().is_ok() || host.rsplit('.').next() == Some("localhost") {
            true => format!("{}.forge.invalid", name.replace('_', "-")),
            false => host.clone(),
        }
    }

    pub fn inner_url(&self, repository: &Repository) -> String {
        let host = self.inner_host(&repository.forge);
        format!("http://{host}/{}.git", repository.path)
    }

    /// The steps of `url` beneath this forge, if it is here.
    fn steps_of<'a>(&self, url: &'a RepoUrl) -> Option<&'a [String]> {
        let own = &self.url;
        let is_here = (url.host == own.host || url.host.strip_prefix("www.") == Some(&own.host))
            && url.port.is_none_or(|port| port == own.port);
        let base = Vec::from_iter(own.base.split('/').skip(1).map(String::from));
        let beneath = url.steps.strip_prefix(&base[..]);
        // A forge beneath a path serves SSH without that path.
        (beneath.or((!url.is_http).then_some(&url.steps[..]))).filter(|_| is_here)
    }

    /// `None` if `url` is not on this forge, which is called `name`.
    pub fn locate(
        &self,
        name: &CredentialName,
        url: &RepoUrl,
    ) -> Option<Result<(Repository, Start), String>> {
        let steps = Vec::from_iter(self.steps_of(url)?.iter().map(String::as_str));
        let (path, page) = match self.kind {
            ForgeKind::Github | ForgeKind::Gitea => steps.split_at(steps.len().min(2)),
            ForgeKind::Gitlab => match steps.iter().position(|it| *it == "-") {
                Some(dash) => (&steps[..dash], &steps[dash + 1..]),
                None => (&steps[..], &[][..]),
            },
            ForgeKind::Git => (&steps[..], &[][..]),
        };
        let is_whole = path.len() > usize::from(self.kind != ForgeKind::Git);
        let path = path.join("/");
        let located = match path.strip_suffix(".git").unwrap_or(&path).parse() {
            Ok(path) if is_whole => Ok(Repository {
                forge: name.clone(),
                path,
                lacks_suffix: false,
            }),
            _ => Err(format!(
                "names no repository, as {}/OWNER/NAME would",
                self.url
            )),
        };
        Some(located.map(|repository| (repository, self.start_on(page))))
    }

    fn start_on(&self, page: &[&str]) -> Start {
        let rest = match (self.kind, page) {
            (_, ["pull" | "pulls", "new", rest @ ..]) => rest,
            (_, ["pull" | "pulls" | "merge_requests", number, ..]) => {
                return number
                    .parse()
                    .map_or(Start::DefaultBranch, Start::PullRequest);
            }
            (ForgeKind::Gitea, ["src" | "commits", "branch" | "tag" | "commit", rest @ ..])
            | (_, ["releases", "tag", rest @ ..])
            | (_, ["tree" | "blob" | "commit" | "commits" | "tags", rest @ ..]) => rest,
            _ => &[],
        };
        match rest {
            [] => Start::DefaultBranch,
            rest => Start::Page(rest.join("/")),
        }
    }

    pub(super) fn validate(&self) -> Result<(), ValidationError> {
        let has_token = self.secret_file.is_some() || self.secret_env.is_some();
        let rules = [
            (
                "secret_env",
                self.secret_file.is_some() && self.secret_env.is_some(),
                "excludes `secret_file`",
            ),
            (
                "repos",
                has_token && self.repos.is_empty(),
                "must say which repositories every user may reach with the shared token, like [\"team/*\"]",
            ),
            (
                "repos",
                !has_token && !self.repos.is_empty(),
                "is for a shared token, so it needs `secret_file` or `secret_env`",
            ),
            (
                "repos",
                (self.repos.iter()).any(|it| it.replace('*', "x").parse::<RepoPath>().is_err()),
                "write each like \"team/app\" or \"team/*\", with no host and no `.git`",
            ),
            (
                "api",
                self.api.is_some() && self.kind == ForgeKind::Git,
                "a forge of the kind \"git\" has none",
            ),
        ];
        match rules.into_iter().find(|(_, is_broken, _)| *is_broken) {
            Some((key, _, message)) => Err(ValidationError::at(&[key], message)),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    fn locate(kind: &str, base: &str, url: &str) -> Option<String> {
        let forge = format!("url = 'https://git.example.com{base}'\nkind = '{kind}'");
        let forge: Forge = toml::from_str(&forge).unwrap();
        let located = forge.locate(&"work".parse().unwrap(), &RepoUrl::parse(url).ok()?)?;
        located
            .map(|(it, start)| format!("{} {start:?}", it.path))
            .ok()
    }

    #[test]
    fn a_url_may_be_spelled_as_people_paste_it() {
        for url in [
            "https://git.example.com/team/app",
            " HTTPS://Git.Example.com:443/team/app.git/ ",
            "https://alice@git.example.com/team/app.git",
            "http://www.git.example.com/team/app?tab=readme#top",
            "git.example.com/team/app",
            "git@git.example.com:team/app.git",
            "git.example.com:team/app",
            "ssh://git@git.example.com:2222/team/app",
        ] {
            for kind in ["github", "gitlab", "gitea", "git"] {
                assert_eq!(
                    locate(kind, "", url).unwrap(),
                    "team/app DefaultBranch",
                    "{url}"
                );
            }
        }
        for (kind, path, expected) in [
            (
                "github",
                "a/b/tree/fix/x%23y/src",
                r#"a/b Page("fix/x#y/src")"#,
            ),
            ("github", "a/b/pull/7/files", "a/b PullRequest(7)"),
            ("github", "a/b/issues/7", "a/b DefaultBranch"),
            (
                "gitlab",
                "a/b/c/-/tree/x?ref_type=heads",
                r#"a/b/c Page("x")"#,
            ),
            (
                "gitlab",
                "a/b/c/-/merge_requests/7/diffs",
                "a/b/c PullRequest(7)",
            ),
            ("gitea", "a/b/src/branch/x", r#"a/b Page("x")"#),
            ("gitea", "a/b/pulls/new/x/y", r#"a/b Page("x/y")"#),
            ("gitea", "a/b/pulls/7", "a/b PullRequest(7)"),
        ] {
            let url = format!("https://git.example.com/code/{path}");
            assert_eq!(locate(kind, "/code", &url).unwrap(), expected);
        }
        assert!(locate("gitea", "/code", "git@git.example.com:a/b").is_some());
    }

    #[test]
    fn no_url_leads_to_another_host_or_out_of_its_path() {
        for url in [
            "https://git.example.com.example.net/a/b",
            "https://git.example.com@example.net/a/b",
            "https://git.example.com:8443/a/b",
            "https://alice:token@git.example.com/a/b",
            "alice:token@git.example.com/a/b",
            "https://git.example.com/a",
            "https://git.example.com/a/../b",
            "https://git.example.com/a/%2e%2e%2fb",
            "https://git.example.com/a/b.git/c",
            "https://git.example.com/a/b%3fc",
            "file:///a/b",
            "",
        ] {
            assert_eq!(locate("gitlab", "", url), None, "{url}");
        }
    }

    #[test]
    fn a_mistake_is_refused_at_its_key() {
        for (keys, expected) in [
            ("secret_env = 'T'", "forges.work.repos: must say which"),
            ("repos = ['a/*']", "repos: is for a shared token"),
            (
                "secret_env = 'T'\nrepos = ['https://x/a']",
                "repos: write each",
            ),
            (
                "[profiles.a]\nimage = 'i'\ngit.forges = ['wrok']",
                "did you mean `work`?",
            ),
            (
                "[profiles.a]\nimage = 'i'\ngit.push = ['a/*']",
                "the first must be one branch",
            ),
            (
                "[profiles.a]\nimage = 'i'\ngit.push = ['{name}']",
                "is not a rule",
            ),
            (
                "[profiles.a]\nimage = 'i'\ncredentials.work = { upstream = 'https://example.com', header = 'k', paths = ['/'] }",
                "would get the token",
            ),
        ] {
            let config =
                format!("[forges.work]\nurl = 'https://example.com'\nkind = 'git'\n{keys}");
            let error = Config::from_text(&config).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }
}
