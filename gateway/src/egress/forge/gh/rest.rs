//! The closed list of GitHub's REST calls.

use hyper::Method;
use serde_json::Value;

use super::claim::Claim;

/// Paths beneath the repository that may be read. `#` is a number, and `*` any one plain step.
const READS: [&str; 30] = [
    "actions/jobs/#",
    "actions/runs",
    "actions/runs/#",
    "actions/runs/#/attempts/#",
    "actions/runs/#/attempts/#/jobs",
    "actions/runs/#/jobs",
    "actions/workflows",
    "actions/workflows/*",
    "actions/workflows/*/runs",
    "check-runs/#",
    "check-runs/#/annotations",
    "commits/*/check-runs",
    "commits/*/check-suites",
    "commits/*/status",
    "commits/*/statuses",
    "issues",
    "issues/#",
    "issues/#/comments",
    "issues/comments/#",
    "labels",
    "pulls",
    "pulls/#",
    "pulls/#/comments",
    "pulls/#/commits",
    "pulls/#/files",
    "pulls/#/requested_reviewers",
    "pulls/#/reviews",
    "pulls/#/reviews/#",
    "pulls/#/reviews/#/comments",
    "pulls/comments/#",
];
const LOGS: [&str; 3] = [
    "actions/jobs/#/logs",
    "actions/runs/#/logs",
    "actions/runs/#/attempts/#/logs",
];
/// Each with the fields that its body may have. The first number is the pull request's.
const WRITES: [(Method, &str, &[&str]); 4] = [
    (
        Method::POST,
        "pulls",
        &[
            "title",
            "body",
            "head",
            "base",
            "draft",
            "maintainer_can_modify",
        ],
    ),
    (Method::PATCH, "pulls/#", &["title", "body"]),
    (Method::POST, "issues/#/comments", &["body"]),
    (Method::POST, "pulls/#/comments/#/replies", &["body"]),
];

#[derive(Debug, PartialEq)]
pub enum Call {
    Read,
    /// It leads on to a signed link.
    Log,
    Write {
        number: Option<u64>,
        fields: &'static [&'static str],
    },
}

/// What a request for `path`, beneath the repository, does. `None` if it is not on the list.
pub fn classify(method: &Method, path: &str) -> Option<Call> {
    let is_path = |pattern: &&str| matches(pattern, path);
    if method == Method::GET {
        let read = READS.iter().any(is_path).then_some(Call::Read);
        return read.or(LOGS.iter().any(is_path).then_some(Call::Log));
    }
    let (_, _, fields) = WRITES
        .into_iter()
        .find(|it| it.0 == method && is_path(&it.1))?;
    let number = path.split('/').nth(1).and_then(|it| it.parse().ok());
    Some(Call::Write { number, fields })
}

fn matches(pattern: &str, path: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    let fits = |(wanted, step): (&str, &str)| match wanted {
        "#" => !step.starts_with('+') && step.parse::<u64>().is_ok(),
        "*" => step.starts_with(|c: char| c.is_ascii_alphanumeric()) && step.chars().all(is_plain),
        _ => wanted == step,
    };
    pattern.split('/').count() == path.split('/').count()
        && pattern.split('/').zip(path.split('/')).all(fits)
}

/// What must be so for a [`Call::Write`] with this body.
pub fn claim_of(number: Option<u64>, fields: &[&str], body: &Value) -> Result<Claim, String> {
    let given = body.as_object().ok_or("its body is not an object")?;
    if let Some(other) = given.keys().find(|it| !fields.contains(&it.as_str())) {
        return Err(format!("it sets `{other:.40}`"));
    }
    let head = || Claim::OwnBranch(body["head"].as_str().unwrap_or_default().into());
    Ok(number.map_or_else(head, Claim::OwnPullNumber))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn nothing_is_listed_that_moves_a_ref_or_touches_a_setting() {
        let paths = "git/refs git/refs/heads/main contents/a merges merge-upstream pulls/1/merge \
            pulls/1/update-branch releases branches/main/rename actions/secrets actions/variables \
            actions/workflows/a.yml/dispatches hooks keys tarball/main pulls/1/../../hooks \
            actions/workflows/.. actions/workflows/%2e%2e pulls/1/ pulls//1 pulls/1;x issues/1/timeline";
        for path in paths.split_whitespace().chain([""]) {
            for method in [
                Method::GET,
                Method::POST,
                Method::PUT,
                Method::PATCH,
                Method::DELETE,
            ] {
                assert_eq!(classify(&method, path), None, "{method} {path}");
            }
        }
        assert_eq!(classify(&Method::POST, "pulls/1/reviews"), None);
        let Some(Call::Write { number, fields }) = classify(&Method::PATCH, "pulls/7") else {
            panic!("a pull request can be edited");
        };
        assert_eq!(
            claim_of(number, fields, &json!({ "title": "a" })),
            Ok(Claim::OwnPullNumber(7))
        );
        assert!(claim_of(number, fields, &json!({ "base": "release" })).is_err());
    }
}
