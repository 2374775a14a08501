//! Answers what `gh` sends to its socket.

use std::collections::BTreeSet;
use std::time::Duration;

use arq_wire::{Process, Program};
use bytes::Bytes;
use hyper::header::{HOST, HeaderMap, HeaderValue, LINK};
use hyper::http::request::Builder;
use hyper::{Method, StatusCode};
use serde_json::Value;
use tokio::time::timeout;

use super::claim::{Claim, graphql_url};
use super::graphql;
use super::rest::{self, Call};
use crate::egress::forge::exchange::{Exchange, json_of, only, rewritten, with_headers};
use crate::egress::http::{Request, Response};
use crate::guest::Link;
use crate::model::error::Error;
use crate::runtime::ShareGuard;
use crate::sandbox::{GH_FOLDER, GH_SOCKET};

const PREPARE_TIMEOUT: Duration = Duration::from_secs(5);
const HEADERS: [&str; 4] = [
    "accept",
    "graphql-features",
    "user-agent",
    "x-github-api-version",
];

/// Writes the settings that send `gh` to its socket. A sandbox that hinders that only loses `gh`.
pub async fn prepare(link: &Link) {
    let process = Process {
        program: Program::ShellCommand(format!("cat >{GH_FOLDER}/config.yml").into()),
        terminal: None,
        env: Default::default(),
        workdir: Some("/".into()),
    };
    let settings = format!("version: \"1\"\nhttp_unix_socket: {GH_SOCKET}\n");
    let _ = timeout(PREPARE_TIMEOUT, link.run(process, settings.into(), |_| {})).await;
}

pub async fn answer(
    exchange: &Exchange<'_>,
    request: Request,
    turn: ShareGuard,
) -> Result<Response, Error> {
    let access = &exchange.access;
    let own = &access.repository.path;
    let refuse = |why: String| {
        Error::denied(format!("this request is refused, as {why}")).with_hint(format!(
            "a sandbox can view the issues, pull requests and checks of {own}, \
             and open, edit and comment on its own pull request"
        ))
    };
    let (method, url) = (request.method().clone(), request.uri().clone());
    let (host, headers) = (
        request.headers().get(HOST).cloned(),
        only(&HEADERS, request.headers()),
    );
    let upward =
        |url: String| with_headers(access.api_request(method.clone(), url), headers.clone());
    let path = url.path().strip_prefix("/api/v3").unwrap_or(url.path());
    if method == Method::POST && matches!(path, "/graphql" | "/api/graphql") {
        let checked = graphql::check(&json_of(request).await?, own).map_err(refuse)?;
        let upward = upward(graphql_url(access));
        return pass(
            exchange,
            upward,
            Some(&checked.request),
            checked.claims,
            turn,
        )
        .await;
    }

    let (api, prefix) = (access.forge.api(), format!("/repos/{own}/"));
    // By this `gh` learns the version of a GitHub Enterprise Server.
    if method == Method::GET && path == "/meta" {
        return pass(
            exchange,
            upward(format!("{api}/meta")),
            None,
            BTreeSet::new(),
            turn,
        )
        .await;
    }
    let split = path.split_at_checked(prefix.len());
    let beneath = split
        .filter(|it| it.0.eq_ignore_ascii_case(&prefix))
        .map(|it| it.1);
    let call =
        beneath.and_then(|it| Some((rest::classify(&method, it)?, format!("{api}{prefix}{it}"))));
    match call.ok_or_else(|| refuse(format!("it is a {method:.10} of {path:.200}")))? {
        (Call::Log, url) => exchange.download(upward(url), HeaderMap::new()).await,
        (Call::Read, base) => {
            let query = url.query().unwrap_or_default();
            let reply = access.call(upward(format!("{base}?{query}")), None).await?;
            let host = host
                .as_ref()
                .and_then(|it| it.to_str().ok())
                .unwrap_or_default();
            let links = page_links(reply.headers(), &format!("https://{host}{}", url.path()));
            let mut reply = passed_back(exchange, reply, turn)?;
            reply.headers_mut().extend(links.map(|it| (LINK, it)));
            Ok(reply)
        }
        (Call::Write { number, fields }, url) => {
            let body = json_of(request).await?;
            let claim = rest::claim_of(number, fields, &body).map_err(refuse)?;
            pass(exchange, upward(url), Some(&body), [claim].into(), turn).await
        }
    }
}

async fn pass(
    exchange: &Exchange<'_>,
    request: Builder,
    body: Option<&Value>,
    claims: BTreeSet<Claim>,
    turn: ShareGuard,
) -> Result<Response, Error> {
    for claim in &claims {
        claim.verify(exchange).await?;
    }
    let reply = exchange.access.call(request, body).await?;
    // So that `ls` shows a pull request that the agent has opened.
    if let Some(Claim::OwnBranch(head)) = claims.last()
        && let Ok(Some(pull)) = exchange.access.find_pull(head).await
    {
        let checkouts = &exchange.connection.handle.checkouts;
        let _ = checkouts.set_pull_request(&exchange.sandbox.id, pull).await;
    }
    passed_back(exchange, reply, turn)
}

fn passed_back(
    exchange: &Exchange<'_>,
    reply: hyper::Response<Bytes>,
    turn: ShareGuard,
) -> Result<Response, Error> {
    // `gh` would advise a login. A redirect is for something that has moved to another repository.
    if reply.status() == StatusCode::UNAUTHORIZED || reply.status().is_redirection() {
        return Err(exchange
            .access
            .failure("use the API of", &reply, reply.body()));
    }
    let (head, mut body) = reply.into_parts();
    if let Ok(mut json) = serde_json::from_slice(&body) {
        remove_clone_tokens(&mut json);
        body = json.to_string().into();
    }
    Ok(rewritten(head.status, &head.headers, body, turn))
}

/// GitHub's description of a private repository can hold a token that clones it.
fn remove_clone_tokens(json: &mut Value) {
    match json {
        Value::Array(all) => all.iter_mut().for_each(remove_clone_tokens),
        Value::Object(fields) => {
            fields.remove("temp_clone_token");
            fields.values_mut().for_each(remove_clone_tokens);
        }
        _ => {}
    }
}

/// The links to further pages, at `url`. GitHub's own name the repository by its number.
fn page_links(headers: &HeaderMap, url: &str) -> Option<HeaderValue> {
    let links = headers.get(LINK)?.to_str().ok()?.split('<');
    let own = links.filter_map(|link| Some(format!("<{url}?{}", link.split_once('?')?.1)));
    String::from_iter(own).try_into().ok()
}
