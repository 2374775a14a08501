//! Puts a forge's refusal into words, with the remedy.

use hyper::header::{HeaderMap, LOCATION, RETRY_AFTER};
use hyper::{Response, StatusCode};
use serde_json::Value;

use super::access::Access;
use crate::model::error::Error;
use crate::store::secrets::Source;

impl Access {
    /// `deed` is what was tried on the repository, such as "push to". `body` is the reply's, if read.
    pub(super) fn failure<B>(&self, deed: &str, reply: &Response<B>, body: &[u8]) -> Error {
        let (status, headers) = (reply.status(), reply.headers());
        let url = self.forge.page_url(&self.repository);
        let said = match words_in(&serde_json::from_slice(body).unwrap_or_default()).join(", ") {
            words if words.is_empty() => status.to_string(),
            words => format!("{status}: {words:.300}"),
        };
        let failed = |why: &str| format!("cannot {deed} {url}: {why} ({said})");
        if let Some(remedy) = rate_limit(status, headers) {
            return Error::limit(failed("the forge's rate limit is reached")).with_hint(remedy);
        }
        let set = format!(
            "`ssh arq@{} secret set {}`",
            self.config.host_alias, self.repository.forge
        );
        let token = self.token.as_ref().map(|(_, source)| match source {
            Source::Own(_) => "your token",
            Source::Operator => "the operator's token",
        });
        let why = match (status.as_u16(), token) {
            (401 | 403 | 404, None) => "it does not exist, or this needs a token".into(),
            (401, Some(token)) => format!("the forge does not take {token}"),
            (403, Some(token)) => format!("{token} lacks the right"),
            (404, Some(token)) => format!("it does not exist, or {token} may not see it"),
            (300..400, _) => {
                let to = headers.get(LOCATION).and_then(|it| it.to_str().ok());
                let to = to.and_then(|it| it.split('?').next()).unwrap_or_default();
                let to = to.trim_end_matches("/info/refs");
                return Error::not_found(failed(&format!("it has moved to {to:.200}")));
            }
            (400..500, _) => return Error::invalid(failed("the forge refuses")),
            _ => return Error::unavailable(failed("the forge has failed")).with_hint("try again"),
        };
        let error = match status {
            StatusCode::NOT_FOUND => Error::not_found(failed(&why)),
            _ => Error::denied(failed(&why)),
        };
        error.with_hint(format!("check the URL, and give a token with {set}"))
    }
}

/// What to do, if the reply says that a rate is spent. GitHub may say so with a 403.
fn rate_limit(status: StatusCode, headers: &HeaderMap) -> Option<String> {
    let number = |name: &str| headers.get(name)?.to_str().ok()?.parse::<i64>().ok();
    let after = number(RETRY_AFTER.as_str());
    let is_spent = after.is_some() || number("x-ratelimit-remaining") == Some(0);
    if status != StatusCode::TOO_MANY_REQUESTS && !(status == StatusCode::FORBIDDEN && is_spent) {
        return None;
    }
    let reset = number("x-ratelimit-reset").or(number("ratelimit-reset"));
    let now = jiff::Timestamp::now().as_second();
    Some(match after.or(reset.map(|it| it.saturating_sub(now))) {
        Some(seconds) => format!(
            "try again in {} min",
            seconds.max(1).unsigned_abs().div_ceil(60)
        ),
        None => "try again later".into(),
    })
}

/// The texts of an error's JSON, which each forge nests in its own way.
fn words_in(json: &Value) -> Vec<String> {
    const LEFT_OUT: [&str; 4] = ["documentation_url", "url", "status", "resource"];
    match json {
        Value::String(text) => vec![text.clone()],
        Value::Array(all) => all.iter().flat_map(words_in).collect(),
        Value::Object(fields) => {
            let kept = fields
                .iter()
                .filter(|(key, _)| !LEFT_OUT.contains(&key.as_str()));
            let named = |(key, value): (&String, &Value)| match (key.as_str(), words_in(value)) {
                ("message" | "error" | "errors", words) => words,
                (_, words) => words.iter().map(|it| format!("{key} {it}")).collect(),
            };
            kept.flat_map(named).collect()
        }
        _ => Vec::new(),
    }
}
