//! Git LFS. A batch reply's links can hold the token and lead to any host, so the gateway keeps
//! them, and hands out links of its own.

use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::access::malformed;
use super::exchange::{Exchange, json_of, only, reply_of, rewritten, with_headers};
use crate::egress::http::{Request, Response};
use crate::egress::lfs_links::{Link, Object};
use crate::model::error::Error;
use crate::runtime::ShareGuard;

const LFS: &str = "application/vnd.git-lfs+json";
pub const LINKS: &str = "/info/lfs/links/";
/// Git LFS asks for 100 at a time, and a little ahead of its transfers.
const MAX_OBJECTS: usize = 1000;
const MAX_LINK_BYTES: usize = 16 << 10;
/// The gateway frames each request itself.
const FRAMING: [&str; 5] = [
    "connection",
    "content-length",
    "host",
    "transfer-encoding",
    "upgrade",
];

#[derive(Deserialize, Serialize)]
struct Batch {
    operation: Operation,
    #[serde(rename = "ref", skip_serializing_if = "Option::is_none")]
    git_ref: Option<GitRef>,
    objects: Vec<Object>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
enum Operation {
    Download,
    Upload,
}

#[derive(Deserialize, Serialize)]
struct GitRef {
    name: Option<String>,
}

pub async fn batch(
    exchange: &Exchange<'_>,
    request: Request,
    turn: ShareGuard,
) -> Result<Response, Error> {
    let batch: Batch = serde_json::from_value(json_of(request).await?).map_err(malformed)?;
    let is_oid = |it: &str| it.len() == 64 && it.bytes().all(|c| c.is_ascii_hexdigit());
    if batch.objects.len() > MAX_OBJECTS || !batch.objects.iter().all(|it| is_oid(&it.oid)) {
        return Err(malformed(format!(
            "a batch has up to {MAX_OBJECTS} objects, each by its SHA-256"
        )));
    }
    if batch.operation == Operation::Upload {
        exchange.rules()?;
    }
    let access = &exchange.access;
    let upward = access.git_request(Method::POST, "/info/lfs/objects/batch");
    let upward = upward.header(ACCEPT, LFS).header(CONTENT_TYPE, LFS);
    let reply = access.call_unscreened(upward, Some(&json!(batch))).await?;
    if !reply.status().is_success() {
        return Err(access.failure("use Git LFS on", &reply, &access.screened(reply.body())));
    }
    let told = access.json_in(reply.body())?;
    let objects = told["objects"]
        .as_array()
        .into_iter()
        .flatten()
        .take(MAX_OBJECTS);
    let objects = objects.map(|it| with_own_links(exchange, batch.operation, it));
    let body = json!({ "transfer": "basic", "objects": objects.collect::<Result<Vec<_>, _>>()? });
    Ok(rewritten(
        StatusCode::OK,
        reply.headers(),
        access.screened(body.to_string().as_bytes()),
        turn,
    ))
}

/// One object of a batch reply, as the sandbox gets it.
fn with_own_links(
    exchange: &Exchange<'_>,
    operation: Operation,
    told: &Value,
) -> Result<Value, Error> {
    let strange = || Error::unavailable("the forge's answer to Git LFS is malformed");
    let object = Object::deserialize(told).map_err(|_| strange())?;
    let mut own = json!({ "oid": object.oid, "size": object.size, "authenticated": true });
    if let Some(error) = told.get("error").filter(|it| !it.is_null()) {
        own["error"] =
            json!({ "code": error["code"].as_u64(), "message": error["message"].as_str() });
        return Ok(own);
    }
    let wanted: &[_] = match operation {
        Operation::Download => &[("download", Method::GET)],
        Operation::Upload => &[("upload", Method::PUT), ("verify", Method::POST)],
    };
    let repository = &exchange.access.repository;
    let mut actions = Map::new();
    for (name, method) in wanted {
        let action = &told["actions"][name];
        let Some(href) = action["href"].as_str() else {
            continue;
        };
        let headers =
            headers_in(&action["header"]).filter(|_| action.to_string().len() <= MAX_LINK_BYTES);
        let id = exchange.connection.traffic.lfs_links.add(Link {
            repository: repository.clone(),
            method: method.clone(),
            url: href.parse().map_err(|_| strange())?,
            headers: headers.ok_or_else(strange)?,
            object: object.clone(),
        });
        let href = format!("{}{LINKS}{id}", exchange.access.forge.inner_url(repository));
        let mut link = json!({ "href": href });
        if let Some(seconds) = action["expires_in"].as_i64() {
            link["expires_in"] = seconds.into();
        }
        actions.insert((*name).into(), link);
    }
    if !actions.is_empty() {
        own["actions"] = actions.into();
    }
    Ok(own)
}

fn headers_in(json: &Value) -> Option<HeaderMap> {
    let mut headers = HeaderMap::new();
    for (name, value) in json.as_object().into_iter().flatten() {
        let name = HeaderName::try_from(name).ok()?;
        let value = HeaderValue::try_from(value.as_str()?).ok()?;
        if !FRAMING.contains(&name.as_str()) && !value.is_empty() {
            headers.insert(name, value);
        }
    }
    Some(headers)
}

/// Follows the link that the gateway gave out under `id`.
pub async fn follow(
    exchange: &Exchange<'_>,
    id: &str,
    request: Request,
) -> Result<Response, Error> {
    let access = &exchange.access;
    let link = exchange.connection.traffic.lfs_links.get(id);
    let link =
        link.filter(|it| it.repository == access.repository && it.method == request.method());
    // Git LFS asks for a new link after a server's error.
    let mut link = link.ok_or_else(|| Error::unavailable("that link has expired"))?;
    if let Some(token) = access
        .git_authorization()
        .filter(|_| access.is_own(&link.url))
    {
        link.headers.entry(AUTHORIZATION).or_insert(token);
    }
    let upward = hyper::Request::builder().method(&link.method).uri(link.url);
    match link.method {
        Method::GET => {
            let range = only(&["range"], request.headers());
            return exchange
                .download(with_headers(upward, link.headers), range)
                .await;
        }
        Method::PUT => {
            let upward = upward.header(CONTENT_TYPE, "application/octet-stream");
            let upward = with_headers(upward, link.headers);
            exchange
                .stream("upload to", upward, request.into_body())
                .await?
        }
        _ => {
            let upward = with_headers(
                upward.header(ACCEPT, LFS).header(CONTENT_TYPE, LFS),
                link.headers,
            );
            let body = json!(link.object).to_string();
            exchange.stream("verify an upload to", upward, body).await?
        }
    };
    // Only the status matters, and the rest is not known to be free of secrets.
    Ok(reply_of(LFS, "{}"))
}
