//! Lets a push through only if the rules allow every ref at its head, and records how it ended.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use futures_util::{StreamExt, TryStreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::Method;
use hyper::body::{Body, Frame, Incoming};
use hyper::header::{CONTENT_ENCODING, CONTENT_LENGTH};

use super::access::malformed;
use super::exchange::{Exchange, only, reply_of, with_headers};
use crate::audit::{Audit, Event, PushResult, SandboxRef};
use crate::config::PushRules;
use crate::egress::http::{self, Request, Response, Tap};
use crate::inbox::{Inbox, Matter};
use crate::model::error::Error;
use crate::model::git_ref::BRANCHES;
use crate::model::receive_pack::{HeadReader, Push};
use crate::model::text;

const RESULT: &str = "application/x-git-receive-pack-result";
/// With no `accept-encoding`, so that the report can be read.
const HEADERS: [&str; 4] = ["accept", "content-type", "git-protocol", "user-agent"];
const MAX_REPORT: usize = 256 << 10;
const MAX_NAMED_REFS: usize = 20;

/// Tells the timeline and the inbox of a push when it is dropped, so hanging up hides none.
pub struct PushRecord {
    audit: Arc<Audit>,
    inbox: Arc<Inbox>,
    sandbox: SandboxRef,
    repository: String,
    push: Push,
    /// Set where the gateway has ended it.
    outcome: Option<(PushResult, String)>,
    report: Vec<u8>,
}

impl PushRecord {
    pub fn new(audit: Arc<Audit>, inbox: Arc<Inbox>, exchange: &Exchange<'_>) -> Self {
        Self {
            audit,
            inbox,
            sandbox: exchange.sandbox.clone(),
            repository: exchange.access.repository.path.to_string(),
            push: Push::default(),
            outcome: None,
            report: Vec::new(),
        }
    }

    fn result(&mut self) -> (PushResult, Option<String>) {
        if let Some((result, reason)) = self.outcome.take() {
            return (result, Some(reason));
        }
        let verdicts = self.push.verdicts(&self.report);
        match verdicts
            .iter()
            .find_map(|(name, why)| Some((name, why.as_ref()?)))
        {
            Some((name, why)) => (
                PushResult::Rejected,
                Some(format!("{name:.200}: {why:.200}")),
            ),
            None if verdicts.len() == self.push.refs.len() => (PushResult::Accepted, None),
            None => (
                PushResult::Unknown,
                Some("the forge's report did not arrive".into()),
            ),
        }
    }
}

impl Tap for PushRecord {
    fn see(&mut self, bytes: &[u8]) {
        self.report
            .extend(bytes.iter().take(MAX_REPORT - self.report.len()));
    }
}

impl Drop for PushRecord {
    fn drop(&mut self) {
        if self.push.refs.is_empty() && self.outcome.is_none() {
            return;
        }
        let (result, reason) = self.result();
        let reason = reason.as_deref().map(text::sanitize);
        let named = self.push.refs.iter().take(MAX_NAMED_REFS);
        let refs = Vec::from_iter(named.map(|it| text::sanitize(&format!("{it:.200}"))));
        let short = Vec::from_iter(
            refs.iter()
                .map(|it| it.strip_prefix(BRANCHES).unwrap_or(it)),
        );
        let to = if refs.is_empty() {
            self.repository.clone()
        } else {
            short.join(", ")
        };
        let why = reason.as_deref().unwrap_or_default();
        let message = match result {
            PushResult::Accepted => format!("pushed to {to:.200}"),
            PushResult::Refused => format!("a push to {to:.200} was refused: {why}"),
            PushResult::Rejected => format!("the forge rejected a push to {to:.200}: {why}"),
            PushResult::Unknown => format!("a push to {to:.200} may have gone through: {why}"),
        };
        let is_accepted = result == PushResult::Accepted;
        self.inbox.add(
            &self.sandbox,
            Matter::Push {
                message,
                is_accepted,
            },
        );
        let event = Event::Push {
            repository: std::mem::take(&mut self.repository),
            omitted: Some(self.push.refs.len() - refs.len()).filter(|it| *it > 0),
            refs,
            result,
            reason,
        };
        self.audit.record_detached(Some(&self.sandbox), event);
    }
}

pub async fn answer(
    exchange: &Exchange<'_>,
    request: Request,
    mut record: PushRecord,
) -> Result<Response, Error> {
    let (head, mut body) = request.into_parts();
    let length = body.size_hint().exact();
    let mut start = BytesMut::new();
    let read = match head.headers.contains_key(CONTENT_ENCODING) {
        true => Err("it is compressed"),
        false => read_head(&mut body, &mut start).await?,
    };
    let read = read.map_err(|why| Error::denied(format!("the push cannot be checked, as {why}")));
    let (push, rules) = match read.and_then(|push| Ok((push, exchange.rules()?))) {
        Ok(read) => read,
        Err(error) => {
            record.outcome = Some((PushResult::Refused, error.to_string()));
            discard(body).await;
            return Err(error);
        }
    };
    if push.refs.is_empty() {
        return Ok(reply_of(RESULT, ""));
    }
    record.push = push;
    if let Some(reason) = objection(&record.push, rules) {
        let report = record.push.refusal(|_| format!("arq: {reason}"));
        record.outcome = Some((PushResult::Refused, reason.clone()));
        drop(record);
        discard(body).await;
        return report
            .map(|it| reply_of(RESULT, it))
            .ok_or(Error::denied(reason));
    }

    let upward = exchange
        .access
        .git_request(Method::POST, "/git-receive-pack");
    let mut upward = with_headers(upward, only(&HEADERS, &head.headers));
    if let Some(length) = length {
        upward = upward.header(CONTENT_LENGTH, length);
    }
    let pieces = stream::iter([Ok(start.freeze())]).chain(body.into_data_stream());
    let whole = StreamBody::new(pieces.map_ok(Frame::<Bytes>::data));
    match exchange.stream("push to", upward, whole).await {
        Ok(mut reply) => {
            http::tap(&mut reply, Box::new(record));
            Ok(reply)
        }
        Err(error) => {
            let result = match error.kind() {
                crate::model::error::ErrorKind::Unavailable => PushResult::Unknown,
                _ => PushResult::Rejected,
            };
            record.outcome = Some((result, error.to_string()));
            Err(error)
        }
    }
}

/// Reads into `start` until the commands have ended. The inner error is why they cannot be read.
async fn read_head(
    body: &mut Incoming,
    start: &mut BytesMut,
) -> Result<Result<Push, &'static str>, Error> {
    let mut reader = HeadReader::default();
    while let Some(frame) = body.frame().await {
        start.extend_from_slice(&frame.map_err(malformed)?.into_data().unwrap_or_default());
        if let Some(read) = reader.read(start).transpose() {
            return Ok(read);
        }
    }
    Ok(Err("it ends before its commands do"))
}

fn objection(push: &Push, rules: &PushRules) -> Option<String> {
    if let Some(capability) = push.risky_capability() {
        // By options, GitLab merges and Gitea makes a repository public.
        return Some(format!("a push from a sandbox cannot use {capability:.40}"));
    }
    let barred = push.refs.iter().find(|name| !rules.allows_ref(name))?;
    Some(match push.refs.len() {
        1 => rules.to_string(),
        _ => format!("{rules}, and the push has {barred:.200}"),
    })
}

/// Git reads no reply until it has sent all of its pack.
async fn discard(mut body: Incoming) {
    while let Some(Ok(_)) = body.frame().await {}
}
