//! What must be so on the forge for a request to be allowed.

use hyper::Method;
use serde_json::{Value, json};

use crate::egress::forge::access::Access;
use crate::egress::forge::exchange::Exchange;
use crate::model::error::Error;

const ABOUT_NODE: &str = "query($id: ID!) { node(id: $id) { __typename \
    ... on Repository { nameWithOwner } \
    ... on Issue { repository { nameWithOwner } } \
    ... on PullRequest { repository { nameWithOwner } headRefName isCrossRepository } } }";

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    /// This node is the sandbox's repository.
    Repository(String),
    /// This node is an issue or a pull request of it.
    Item(String),
    /// This node is a pull request of it, from a branch that the sandbox may push.
    OwnPull(String),
    /// The same for a pull request's number.
    OwnPullNumber(u64),
    /// The sandbox may push this branch, from which a pull request is to be opened.
    OwnBranch(String),
}

pub fn graphql_url(access: &Access) -> String {
    format!(
        "{}/graphql",
        access.forge.api().to_string().trim_end_matches("/v3")
    )
}

impl Claim {
    pub async fn verify(&self, exchange: &Exchange<'_>) -> Result<(), Error> {
        let (access, rules) = (&exchange.access, exchange.rules()?);
        let path = &access.repository.path;
        let is_named = |it: &Value| {
            it["nameWithOwner"]
                .as_str()
                .is_some_and(|it| it.eq_ignore_ascii_case(path))
        };
        let may_push = |branch: Option<&str>| branch.is_some_and(|it| rules.allows_branch(it));
        let holds = match self {
            Self::Repository(id) => is_named(&node(access, id).await?),
            Self::Item(id) => is_named(&node(access, id).await?["repository"]),
            Self::OwnPull(id) => {
                let pull = node(access, id).await?;
                is_named(&pull["repository"])
                    && pull["isCrossRepository"] == false
                    && may_push(pull["headRefName"].as_str())
            }
            Self::OwnPullNumber(number) => {
                may_push(access.own_head_of(&access.pull(*number).await?))
            }
            Self::OwnBranch(branch) => may_push(Some(branch)),
        };
        match self {
            _ if holds => Ok(()),
            Self::Repository(_) | Self::Item(_) => Err(Error::denied(format!(
                "this sandbox may reach only the issues and pull requests of {path}"
            ))),
            _ => Err(Error::denied(format!(
                "only a pull request from its own branch can be opened, edited or commented on, and {rules}"
            ))),
        }
    }
}

async fn node(access: &Access, id: &str) -> Result<Value, Error> {
    let question = json!({ "query": ABOUT_NODE, "variables": { "id": id } });
    let request = access.api_request(Method::POST, graphql_url(access));
    let reply = access.call(request, Some(&question)).await?;
    if !reply.status().is_success() {
        return Err(access.failure("ask about", &reply, reply.body()));
    }
    Ok(access.json_in(reply.body())?["data"]["node"].clone())
}
