//! Finds and opens pull requests, by the API of GitHub, GitLab or Gitea.

use hyper::header::LINK;
use hyper::{Method, StatusCode};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::access::Access;
use crate::config::ForgeKind;
use crate::model::error::Error;
use crate::model::{git_ref, text};
use crate::store::checkouts::PullRequest;

const MAX_PAGES: usize = 200;
const MAX_TITLE: usize = 240;
const MAX_BODY: usize = 30_000;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub struct Proposal {
    pub head: String,
    pub base: String,
    pub title: String,
    /// Plain text, which the sandbox may have chosen.
    pub body: String,
    pub is_draft: bool,
}

impl Access {
    /// The pull request, and whether it is new. `None` for a forge with no API.
    pub async fn propose(&self, proposal: &Proposal) -> Result<Option<(PullRequest, bool)>, Error> {
        if self.forge.kind == ForgeKind::Git {
            return Ok(None);
        }
        if let Some(open) = self.find_pull(&proposal.head).await? {
            return Ok(Some((open, false)));
        }
        let request = self.api_request(Method::POST, self.pulls_url());
        let reply = self
            .call(request, Some(&proposal.to_json(self.forge.kind)))
            .await?;
        if reply.status().is_success() {
            return Ok(Some((self.pull_in(&self.json_in(reply.body())?)?, true)));
        }
        // Someone else may have opened it since.
        if matches!(reply.status().as_u16(), 409 | 422)
            && let Some(open) = self.find_pull(&proposal.head).await?
        {
            return Ok(Some((open, false)));
        }
        let deed = format!("open a pull request for {} of", proposal.base);
        Err(self.failure(&deed, &reply, reply.body()))
    }

    /// The branch of an open pull request, unless that is in a fork.
    pub async fn branch_of_pull(&self, number: u64) -> Result<Option<String>, Error> {
        let pull = self.pull(number).await?;
        let is_open = pull["state"] == "open" || pull["state"] == "opened";
        let branch = self
            .own_head_of(&pull)
            .filter(|it| is_open && git_ref::is_valid(it));
        Ok(branch.map(String::from))
    }

    /// The last commit of a pull request, if that has been merged.
    pub async fn merged_commit(&self, number: u64) -> Result<Option<String>, Error> {
        let pull = self.pull(number).await?;
        let is_merged = pull["merged"] == true || pull["state"] == "merged";
        let commit = pull["head"]["sha"].as_str().or(pull["sha"].as_str());
        let is_commit =
            |it: &&str| (40..=64).contains(&it.len()) && it.bytes().all(|c| c.is_ascii_hexdigit());
        Ok(commit
            .filter(|_| is_merged)
            .filter(is_commit)
            .map(String::from))
    }

    /// `null` if there is none.
    pub(super) async fn pull(&self, number: u64) -> Result<Value, Error> {
        let request = self.api_request(Method::GET, format!("{}/{number}", self.pulls_url()));
        let reply = self.call(request, None).await?;
        match reply.status() {
            StatusCode::NOT_FOUND => Ok(Value::Null),
            status if status.is_success() => self.json_in(reply.body()),
            _ => Err(self.failure("read a pull request of", &reply, reply.body())),
        }
    }

    /// The open one from this repository's branch `head`, and not from a fork's of that name.
    pub(super) async fn find_pull(&self, head: &str) -> Result<Option<PullRequest>, Error> {
        let branch = utf8_percent_encode(head, RESERVED);
        let owner = self.repository.path.split('/').next().unwrap_or_default();
        let filter = match self.forge.kind {
            ForgeKind::Github => format!("state=open&per_page=100&head={owner}:{branch}"),
            ForgeKind::Gitlab => format!("state=opened&per_page=100&source_branch={branch}"),
            // Gitea cannot filter by branch.
            ForgeKind::Gitea | ForgeKind::Git => "state=open&limit=50".into(),
        };
        for page in 1..=MAX_PAGES {
            let url = format!("{}?{filter}&page={page}", self.pulls_url());
            let reply = self.call(self.api_request(Method::GET, url), None).await?;
            if !reply.status().is_success() {
                return Err(self.failure("list the pull requests of", &reply, reply.body()));
            }
            let listed = self.json_in(reply.body())?;
            let mut pulls = listed.as_array().into_iter().flatten();
            if let Some(pull) = pulls.find(|it| self.own_head_of(it) == Some(head)) {
                return self.pull_in(pull).map(Some);
            }
            let mut links = reply.headers().get_all(LINK).iter();
            if !links.any(|it| it.to_str().is_ok_and(|it| it.contains(r#"rel="next""#))) {
                break;
            }
        }
        Ok(None)
    }

    /// The branch that `pull` comes from, unless that is in another repository.
    pub(super) fn own_head_of<'a>(&self, pull: &'a Value) -> Option<&'a str> {
        if self.forge.kind == ForgeKind::Gitlab {
            let is_own = pull["source_project_id"] == pull["target_project_id"];
            return pull["source_branch"].as_str().filter(|_| is_own);
        }
        let source = pull["head"]["repo"]["full_name"].as_str()?;
        (pull["head"]["ref"].as_str())
            .filter(|_| source.eq_ignore_ascii_case(&self.repository.path))
    }

    fn pulls_url(&self) -> String {
        let (api, path) = (self.forge.api(), &self.repository.path);
        match self.forge.kind {
            ForgeKind::Gitlab => {
                format!(
                    "{api}/projects/{}/merge_requests",
                    utf8_percent_encode(path, RESERVED)
                )
            }
            _ => format!("{api}/repos/{path}/pulls"),
        }
    }

    pub(super) fn json_in(&self, body: &[u8]) -> Result<Value, Error> {
        serde_json::from_slice(body).map_err(|_| self.is_no_api())
    }

    fn pull_in(&self, json: &Value) -> Result<PullRequest, Error> {
        let number = json["number"].as_u64().or(json["iid"].as_u64());
        let url = json["html_url"].as_str().or(json["web_url"].as_str());
        let (number, url) = number.zip(url).ok_or_else(|| self.is_no_api())?;
        let url = text::sanitize(&format!("{url:.500}"));
        Ok(PullRequest { number, url })
    }

    fn is_no_api(&self) -> Error {
        Error::unavailable(format!(
            "{} does not answer as that forge's API would",
            self.forge.api()
        ))
        .with_hint("the operator should check the forge's `kind` and `api`")
    }
}

impl Proposal {
    fn to_json(&self, kind: ForgeKind) -> Value {
        let Self {
            head,
            base,
            is_draft,
            ..
        } = self;
        let mark = match kind {
            ForgeKind::Gitlab if *is_draft => "Draft: ",
            ForgeKind::Gitea if *is_draft => "WIP: ",
            _ => "",
        };
        let title = format!("{mark}{:.MAX_TITLE$}", text::sanitize(&self.title));
        let body = quoted(&self.body);
        match kind {
            ForgeKind::Gitlab => {
                json!({ "source_branch": head, "target_branch": base, "title": title, "description": body })
            }
            ForgeKind::Github => {
                json!({ "head": head, "base": base, "title": title, "body": body, "draft": is_draft })
            }
            _ => json!({ "head": head, "base": base, "title": title, "body": body }),
        }
    }
}

/// `text` as a block of code, in which a forge sees no mention, image or command such as `/merge`.
fn quoted(text: &str) -> String {
    let text = format!("{:.MAX_BODY$}", text.trim());
    if text.is_empty() {
        return text;
    }
    // Unlike a fence, indentation cannot be closed by the text.
    let lines = text
        .lines()
        .map(|line| format!("    {}\n", text::inert_line(line)));
    format!("The commits say:\n\n{}", String::from_iter(lines))
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_line_of_a_body_is_markup() {
        let body = super::quoted("Fix\n\n```\r/merge\u{2028}/close\n@all");
        assert_eq!(
            body,
            "The commits say:\n\n    Fix\n    \n    ```/merge /close\n    @all\n"
        );
    }
}
