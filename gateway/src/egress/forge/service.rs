//! Takes a sandbox's requests for its forge, finds their repository, and records them.

use std::sync::Arc;
use std::time::Duration;

use hyper::{Method, StatusCode};
use serde_json::json;

use super::access::ForgeClient;
use super::exchange::{Exchange, reply_of};
use super::push::PushRecord;
use super::{gh, git, lfs, push};
use crate::audit::Audit;
use crate::egress::connection::Connection;
use crate::egress::http::{ProxyError, Request, Response};
use crate::egress::policy::{Denial, Policy, Rule};
use crate::egress::record::CredentialAttempt;
use crate::engine::Checkout;
use crate::inbox::Inbox;
use crate::model::error::{Error, ErrorKind};
use crate::model::names::SandboxId;
use crate::model::repository::Repository;
use crate::runtime::{Pace, Share};

/// How many of a sandbox's requests can have their replies in memory.
const READ_WHOLE: usize = 4;
/// How many pushes a sandbox makes in a burst, and then in each minute.
const PUSHES: u32 = 60;

pub struct ForgeProxy {
    pub client: ForgeClient,
    audit: Arc<Audit>,
    inbox: Arc<Inbox>,
    turns: Share<SandboxId>,
    pushes: Pace<SandboxId>,
}

/// What a request is for.
enum Route {
    /// With its path and query beneath the repository.
    Git(String),
    Gh,
}

impl ForgeProxy {
    pub fn new(client: ForgeClient, audit: Arc<Audit>, inbox: Arc<Inbox>) -> Self {
        Self {
            client,
            audit,
            inbox,
            turns: Share::new(READ_WHOLE),
            pushes: Pace::new(PUSHES, Duration::from_secs(60)),
        }
    }

    /// Whether a plain HTTP request to the proxy is for one of the sandbox's forges.
    pub fn takes(&self, connection: &Connection, request: &Request) -> bool {
        let Some(checkout) = &connection.handle.sandbox.recipe.checkout else {
            return false;
        };
        let policy = connection.policies.current(&connection.handle);
        !on_host(checkout, &policy, request).is_empty()
    }

    pub async fn answer_git(
        &self,
        connection: &Connection,
        request: Request,
    ) -> Result<Response, ProxyError> {
        let policy = connection.policies.current(&connection.handle);
        let checkout = connection.handle.sandbox.recipe.checkout.iter();
        let target = request.uri().path_and_query().map_or("", |it| it.as_str());
        let found = (checkout.flat_map(|it| on_host(it, &policy, &request)))
            .find_map(|it| Some((it, Route::Git(beneath(it, target)?.into()))));
        let is_lfs = target.contains("/info/lfs/");
        let answer = self.answer(connection, &policy, found, request).await;
        answer.map_err(|error| if is_lfs { as_json(error) } else { error })
    }

    pub async fn answer_gh(
        &self,
        connection: &Connection,
        request: Request,
    ) -> Result<Response, ProxyError> {
        let policy = connection.policies.current(&connection.handle);
        let checkout = connection.handle.sandbox.recipe.checkout.as_ref();
        let found = checkout.map(|it| (&it.repository, Route::Gh));
        self.answer(connection, &policy, found, request)
            .await
            .map_err(as_json)
    }

    async fn answer(
        &self,
        connection: &Connection,
        policy: &Policy,
        found: Option<(&Repository, Route)>,
        request: Request,
    ) -> Result<Response, ProxyError> {
        let log = &connection.traffic.log;
        let mut attempt = CredentialAttempt::new(log, request.method(), request.uri().path());
        let Some((repository, route)) = found else {
            let own = connection
                .handle
                .sandbox
                .recipe
                .checkout
                .iter()
                .flat_map(|it| it.all());
            let own = Vec::from_iter(own.map(|it| &*it.path)).join(", ");
            let refusal =
                ProxyError::forbidden(format!("this sandbox may reach only {own} on its forge"));
            return Err(attempt.refused(None, &Denial::Repository, refusal));
        };
        let rule = Rule::Repository(repository.path.to_string());
        attempt.allowed(&repository.forge, &rule).await;
        let serving = async {
            let exchange = self.exchange(connection, policy, repository).await?;
            self.serve(&exchange, route, request).await
        };
        let answer = serving
            .await
            .map_err(|error| ProxyError::new(status_of(&error), error));
        attempt.ended(answer.as_ref().map(Response::status));
        answer
    }

    async fn exchange<'a>(
        &self,
        connection: &'a Connection,
        policy: &Policy,
        repository: &Repository,
    ) -> Result<Exchange<'a>, Error> {
        let ((owner, profile), sandbox) = (policy.access().zip(connection.sandbox()))
            .ok_or_else(|| Error::denied("this sandbox has no owner who may use its profile"))?;
        let finding =
            (self.client).access(&policy.config, owner, &sandbox.name.profile, repository);
        let mut access = finding.await?;
        access.asker = (&connection.handle).into();
        let checkout = &connection.handle.sandbox.recipe.checkout;
        let is_main = checkout
            .as_ref()
            .is_some_and(|it| it.repository == *repository);
        Ok(Exchange {
            rules: is_main.then(|| profile.git.rules_for(owner, &sandbox.name)),
            connection,
            sandbox,
            access,
        })
    }

    async fn serve(
        &self,
        exchange: &Exchange<'_>,
        route: Route,
        request: Request,
    ) -> Result<Response, Error> {
        let id = &exchange.sandbox.id;
        let Route::Git(rest) = route else {
            return gh::answer(exchange, request, self.turns.acquire(id).await).await;
        };
        if let Some(link) = rest.strip_prefix(lfs::LINKS) {
            return lfs::follow(exchange, link, request).await;
        }
        match (request.method(), rest.as_str()) {
            (&Method::POST, "/git-receive-pack") => {
                self.pushes.wait(id).await;
                let record = PushRecord::new(self.audit.clone(), self.inbox.clone(), exchange);
                push::answer(exchange, request, record).await
            }
            (&Method::POST, "/info/lfs/objects/batch") => {
                lfs::batch(exchange, request, self.turns.acquire(id).await).await
            }
            // On this status Git LFS goes on without locks.
            (_, rest) if rest.starts_with("/info/lfs/locks") => Err(Error::not_found(
                "a sandbox cannot use the locks of Git LFS",
            )),
            _ => git::answer(exchange, &rest, request).await,
        }
    }
}

/// The sandbox's repositories on the host that `request` names.
fn on_host<'a>(checkout: &'a Checkout, policy: &Policy, request: &Request) -> Vec<&'a Repository> {
    let authority = request.uri().authority().map_or("", |it| it.as_str());
    let is_there = |it: &&Repository| {
        let forge = policy.config.forges.get(&it.forge);
        forge.is_some_and(|forge| forge.inner_host(&it.forge).eq_ignore_ascii_case(authority))
    };
    Vec::from_iter(checkout.all().filter(is_there))
}

/// What follows `/PATH.git` in `target`.
fn beneath<'a>(repository: &Repository, target: &'a str) -> Option<&'a str> {
    let own = format!("/{}.git", repository.path);
    let (start, rest) = target.split_at_checked(own.len())?;
    (start.eq_ignore_ascii_case(&own) && rest.starts_with('/')).then_some(rest)
}

/// Never 401, at which git would ask for a password.
fn status_of(error: &Error) -> StatusCode {
    match error.kind() {
        ErrorKind::Denied | ErrorKind::Conflict => StatusCode::FORBIDDEN,
        ErrorKind::NotFound => StatusCode::NOT_FOUND,
        ErrorKind::Invalid => StatusCode::BAD_REQUEST,
        ErrorKind::Limit => StatusCode::TOO_MANY_REQUESTS,
        ErrorKind::Unavailable | ErrorKind::Internal => StatusCode::BAD_GATEWAY,
    }
}

/// `gh` and Git LFS show a reason only in this form.
fn as_json(error: ProxyError) -> ProxyError {
    let body = json!({ "message": format!("arq: {}", error.why) });
    error.answered_by(reply_of("application/json", body.to_string()))
}
