//! A repository on a forge, where in it a sandbox begins, and its URL as people paste it.

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use super::names::{CredentialName, RepoPath};

const MAX_URL: usize = 2048;

/// It is kept in labels, so its fields keep their names.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Repository {
    pub forge: CredentialName,
    pub path: RepoPath,
    /// For a plain git host that does not serve it under `PATH.git`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lacks_suffix: bool,
}

impl Repository {
    /// Forges ignore the case of a path.
    pub fn is(&self, other: &Self) -> bool {
        self.forge == other.forge && self.path.eq_ignore_ascii_case(&other.path)
    }
}

/// The commit at which a sandbox's branch begins.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Start {
    #[default]
    DefaultBranch,
    /// A branch, a tag or a commit.
    Ref(String),
    /// The same from a page's URL, where a file's path may follow it.
    Page(String),
    PullRequest(u64),
}

/// A URL of any of git's forms, or of a forge's page.
#[derive(Debug, PartialEq)]
pub struct RepoUrl {
    /// In lower case.
    pub host: String,
    /// Only that of an HTTP URL, since SSH has another.
    pub port: Option<u16>,
    pub is_http: bool,
    /// Decoded.
    pub steps: Vec<String>,
}

impl RepoUrl {
    /// No error repeats `text`, which may hold a token.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        const FORM: &str = "is not a repository's URL, such as https://git.example.com/team/app";
        let text = text.trim().split(['?', '#']).next().unwrap_or_default();
        if text.len() > MAX_URL {
            return Err(FORM);
        }
        let (scheme, rest) = text.split_once("://").unwrap_or(("", text));
        let (mut authority, mut path) = rest.split_once('/').unwrap_or((rest, ""));
        let mut is_http = match &*scheme.to_ascii_lowercase() {
            "http" | "https" | "" => true,
            "ssh" | "git" | "git+ssh" => false,
            _ => return Err(FORM),
        };
        // `git@host:team/app`, as opposed to `host:8443/team/app`.
        if let Some((host, first)) = authority.split_once(':')
            && scheme.is_empty()
            && !first.contains('@')
            && (host.contains('@') || first.parse::<u16>().is_err())
        {
            (authority, path, is_http) = (host, &rest[host.len() + 1..], false);
        }
        let (user, authority) = authority.rsplit_once('@').unwrap_or(("", authority));
        if user.contains(':') {
            return Err(
                "holds a password or a token; give that with `secret set`, and leave it out here",
            );
        }
        let authority: hyper::http::uri::Authority = authority.parse().map_err(|_| FORM)?;
        let steps = path.split('/').filter(|it| !it.is_empty());
        let steps = steps.map(|it| percent_decode_str(it).decode_utf8_lossy().into_owned());
        Ok(Self {
            host: authority
                .host()
                .trim_matches(['[', ']'])
                .to_ascii_lowercase(),
            port: authority.port_u16().filter(|_| is_http),
            is_http,
            steps: steps.collect(),
        })
    }
}
