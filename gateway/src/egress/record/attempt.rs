//! Requests under way. One that is dropped is recorded all the same, so hanging up hides nothing.

use std::sync::Arc;

use hyper::{Method, StatusCode};

use super::entry::{CredentialEntry, Entry, HostEntry, HostOutcome, abridge};
use super::log::{Lane, TrafficLog};
use crate::egress::http::ProxyError;
use crate::egress::policy::{Denial, Rule};
use crate::model::hosts::Target;
use crate::model::names::CredentialName;
use crate::sandbox::SetupWindow;

const MAX_METHOD: usize = 16;
const MAX_ROUTE: usize = 200;
const ABANDONED: &str = "the sandbox's connection ended first";

/// A request for a host that a rule allows, from before its name is looked up.
pub struct HostAttempt {
    log: Arc<TrafficLog>,
    entry: HostEntry,
    /// Set if only `setup_allow` allows it.
    setup: Option<(Arc<SetupWindow>, Target)>,
}

impl HostAttempt {
    /// Waits until the record has room for it.
    pub async fn begin(
        log: &Arc<TrafficLog>,
        setup: Option<&Arc<SetupWindow>>,
        target: &Target,
        rule: &Rule,
    ) -> Self {
        log.wait_for_room(Lane::Hosts).await;
        let entry = HostEntry {
            host: target.host.to_string(),
            port: target.port,
            rule: rule.to_string(),
            outcome: HostOutcome::Failed(ABANDONED.into()),
        };
        let window = setup.cloned().filter(|_| matches!(rule, Rule::Setup(_)));
        Self {
            log: log.clone(),
            entry,
            setup: window.map(|window| (window, target.clone())),
        }
    }

    pub fn reached(mut self) {
        if let Some((window, target)) = self.setup.take() {
            window.note_reached(target);
        }
        self.entry.outcome = HostOutcome::Reached;
    }

    pub fn failed(mut self, error: &std::io::Error) {
        self.entry.outcome = HostOutcome::Failed(error.to_string());
    }

    pub fn refused(mut self, denial: &Denial, reason: &str) {
        self.entry.rule = denial.to_string();
        self.entry.outcome = HostOutcome::Refused(reason.to_owned());
    }
}

impl Drop for HostAttempt {
    fn drop(&mut self) {
        self.log.add(Lane::Hosts, Entry::Host(self.entry.clone()));
    }
}

/// A request to a credential's route.
pub struct CredentialAttempt {
    log: Arc<TrafficLog>,
    lane: Lane,
    entry: CredentialEntry,
}

impl CredentialAttempt {
    pub fn new(log: &Arc<TrafficLog>, method: &Method, route: &str) -> Self {
        let entry = CredentialEntry {
            method: Some(abridge(method.as_str(), MAX_METHOD)),
            route: Some(abridge(route, MAX_ROUTE)),
            reason: Some(ABANDONED.into()),
            ..CredentialEntry::default()
        };
        Self {
            log: log.clone(),
            lane: Lane::Refusals,
            entry,
        }
    }

    /// Returns `refusal`, for the sandbox.
    pub fn refused(
        mut self,
        name: Option<&CredentialName>,
        denial: &Denial,
        refusal: ProxyError,
    ) -> ProxyError {
        self.entry.credential = name.map(ToString::to_string);
        self.entry.rule = Some(denial.to_string());
        self.entry.reason = Some(refusal.why.clone());
        refusal
    }

    /// Waits until the record has room for it. Nothing is sent before that, so a request that is
    /// dropped while it waits counts among the refusals.
    pub async fn allowed(&mut self, name: &CredentialName, rule: &Rule) {
        self.entry.credential = Some(name.to_string());
        self.entry.rule = Some(rule.to_string());
        self.log.wait_for_room(Lane::Credentials).await;
        self.lane = Lane::Credentials;
    }

    /// Records it now, and again when it ends.
    pub fn still_waiting(&self) {
        let entry = CredentialEntry {
            reason: Some("no answer yet; a further line follows".into()),
            ..self.entry.clone()
        };
        self.log.add(self.lane, Entry::Credential(entry));
    }

    pub fn ended(mut self, answer: Result<StatusCode, &ProxyError>) {
        self.entry.status = answer.ok().map(|status| status.as_u16());
        self.entry.reason = answer.err().map(|error| error.why.clone());
    }
}

impl Drop for CredentialAttempt {
    fn drop(&mut self) {
        let entry = std::mem::take(&mut self.entry);
        self.log.add(self.lane, Entry::Credential(entry));
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use serde_json::json;

    use super::*;

    /// Records a request with a credential. False if it would have to wait.
    fn send(log: &Arc<TrafficLog>, method: Method, route: &str) -> bool {
        let mut attempt = CredentialAttempt::new(log, &method, route);
        let name = "api".parse().unwrap();
        let rule = Rule::Paths("/".into());
        let is_sent = attempt.allowed(&name, &rule).now_or_never().is_some();
        if is_sent {
            attempt.ended(Ok(StatusCode::OK));
        }
        is_sent
    }

    #[tokio::test(start_paused = true)]
    async fn a_model_and_an_install_do_not_wait_and_hide_no_method_or_route() {
        let log = Arc::default();
        assert!((0..10_000).all(|_| send(&log, Method::POST, "/api/messages")));
        assert!((0..3000).all(|n| send(&log, Method::GET, &format!("/api/package{n}"))));
        assert!(send(&log, Method::DELETE, "/api/repos/x"));
        let mut lines = log.take_all().into_iter().map(|event| json!(event));
        let deleted = lines.find(|line| line["method"] == "DELETE").unwrap();
        assert_eq!(deleted["route"], "/api/repos/x");
        assert_eq!(deleted["count"], 1);
    }

    #[tokio::test(start_paused = true)]
    async fn more_routes_than_a_summary_holds_wait_and_hanging_up_does_not_grow_it() {
        let log = Arc::default();
        let sent = (0..10_000)
            .filter(|n| send(&log, Method::GET, &format!("/api/{n}")))
            .count();
        assert!(sent < 5000);
        let lines: Vec<_> = log.take_all().iter().map(|event| json!(event)).collect();
        let answered = lines.iter().filter(|line| line["status"] == 200);
        assert_eq!(answered.count(), sent);
        assert!(lines.len() < 5000);
        assert!(send(&log, Method::GET, "/api/next"));
    }

    #[tokio::test]
    async fn a_request_that_is_dropped_is_recorded_with_its_rule_and_what_is_cut_says_so() {
        let log = Arc::default();
        let target = Target::parse("a.example.com", 443).unwrap();
        let rule = Rule::Allow("*.example.com".parse().unwrap());
        drop(HostAttempt::begin(&log, None, &target, &rule).await);
        let route = format!("/api/{}", "x".repeat(MAX_ROUTE));
        let mut attempt = CredentialAttempt::new(&log, &Method::POST, &route);
        attempt
            .allowed(&"api".parse().unwrap(), &Rule::Paths("/".into()))
            .await;
        drop(attempt);

        let lines = json!(log.take_all());
        assert_eq!(lines[0]["host"], "a.example.com");
        assert_eq!(lines[0]["rule"], "allow *.example.com");
        assert_eq!(lines[0]["error"], ABANDONED);
        assert_eq!(lines[1]["credential"], "api");
        assert_eq!(lines[1]["rule"], "paths /");
        assert_eq!(lines[1]["route"], format!("{}…", &route[..MAX_ROUTE]));
    }
}
