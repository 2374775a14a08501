//! What is said of one request, in the audit log and in the gateway's own.

use crate::audit::Event;
use crate::model::text;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Entry {
    Host(HostEntry),
    Credential(CredentialEntry),
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct HostEntry {
    pub host: String,
    pub port: u16,
    pub rule: String,
    pub outcome: HostOutcome,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum HostOutcome {
    Reached,
    /// It was allowed, but not reached. Holds the error.
    Failed(String),
    Refused(String),
}

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct CredentialEntry {
    /// `None` if the profile has none of the name that was asked for.
    pub credential: Option<String>,
    pub method: Option<String>,
    pub route: Option<String>,
    pub rule: Option<String>,
    /// The upstream's answer. Without one, `reason` says why.
    pub status: Option<u16>,
    pub reason: Option<String>,
}

/// Text that a sandbox chose, made inert. If it is cut to `max_chars`, it ends in `…`.
pub fn abridge(text: &str, max_chars: usize) -> String {
    match text.char_indices().nth(max_chars) {
        Some((end, _)) => text::sanitize(&text[..end]) + "…",
        None => text::sanitize(text),
    }
}

impl Entry {
    /// Leaves out a credential's method and route, which a sandbox can vary without end.
    pub fn without_request_line(self) -> Self {
        match self {
            Self::Host(_) => self,
            Self::Credential(entry) => Self::Credential(CredentialEntry {
                method: None,
                route: None,
                ..entry
            }),
        }
    }

    /// `count` makes it a summary of so many requests.
    pub fn into_event(self, count: Option<u64>) -> Event {
        match self {
            Self::Host(entry) => {
                let (reason, error) = match entry.outcome {
                    HostOutcome::Reached => (None, None),
                    HostOutcome::Failed(error) => (None, Some(error)),
                    HostOutcome::Refused(reason) => (Some(reason), None),
                };
                Event::Egress {
                    host: entry.host,
                    port: entry.port,
                    allowed: reason.is_none(),
                    rule: Some(entry.rule),
                    reason,
                    error,
                    count,
                }
            }
            Self::Credential(entry) => Event::Credential {
                credential: entry.credential,
                method: entry.method,
                route: entry.route,
                status: entry.status,
                rule: entry.rule,
                reason: entry.reason,
                count,
            },
        }
    }

    /// Writes it to the gateway's own log.
    pub fn trace(&self) {
        match self {
            Self::Host(HostEntry {
                host,
                port,
                rule,
                outcome,
            }) => match outcome {
                HostOutcome::Reached => tracing::info!(host, port, rule, "egress allowed"),
                HostOutcome::Failed(error) => {
                    tracing::info!(host, port, rule, error, "egress failed")
                }
                HostOutcome::Refused(reason) => {
                    tracing::info!(host, port, rule, reason, "egress refused")
                }
            },
            Self::Credential(CredentialEntry {
                method,
                route,
                rule,
                status,
                reason,
                ..
            }) => match status {
                Some(status) => tracing::info!(method, route, rule, status, "credential used"),
                None => tracing::info!(method, route, rule, reason, "credential refused"),
            },
        }
    }
}
