//! Puts a denial into words for whoever is in the sandbox, with the remedy.

use hyper::StatusCode;

use super::http::ProxyError;
use super::policy::{Denial, Policy};
use crate::config::Credential;
use crate::model::hosts::Target;

pub fn of_host(denial: &Denial, target: &Target, policy: &Policy) -> ProxyError {
    ProxyError::forbidden(match denial {
        Denial::Private | Denial::Range(_) => format!(
            "{target} has only private or special addresses; the operator can pin one in the profile's egress.hosts"
        ),
        Denial::Unresolved => format!(
            "{target} has no address on the gateway; for the upstream proxy to get it, the operator must list it by name"
        ),
        Denial::NoAccess => {
            format!("{target} is not allowed, as this sandbox has no owner who may use its profile")
        }
        Denial::NotListed => format!(
            "{target} is not allowed for this sandbox; {}",
            how_to_allow(target, policy)
        ),
        // Allowing the host would not help with these.
        Denial::Malformed
        | Denial::ServerName
        | Denial::NoCredential
        | Denial::Method
        | Denial::ServerTools
        | Denial::Unreadable
        | Denial::Unmetered
        | Denial::Budget
        | Denial::Repository
        | Denial::Path => format!("this request for {target} is not allowed ({denial})"),
    })
}

fn how_to_allow(target: &Target, policy: &Policy) -> String {
    let sandbox = &policy.sandbox;
    let allow = format!("ssh arq@{} allow", policy.config.host_alias);
    match policy.access() {
        Some((owner, profile)) if !profile.egress.approvals => format!(
            "its profile has `approvals` off, which bars the owner's `{allow} {sandbox} {target}`; \
             an admin can run: {allow} {owner}/{sandbox} {target}"
        ),
        _ => format!("its owner can run: {allow} {sandbox} {target}"),
    }
}

pub fn of_unknown_credential(name: &str) -> ProxyError {
    let why = format!("this sandbox's profile has no credential \"{name:.64}\"");
    ProxyError::new(StatusCode::NOT_FOUND, why)
}

pub fn of_credential(denial: &Denial, name: &str, credential: &Credential) -> ProxyError {
    let limit = match denial {
        Denial::Method => match credential.listed_methods() {
            Some(methods) => format!("allows only {}", methods.join(", ")),
            None => "does not allow this method".to_owned(),
        },
        Denial::Path => format!("allows only {}", allowed_paths(credential)),
        // Another method or path would not help with these.
        Denial::NoAccess
        | Denial::NotListed
        | Denial::Private
        | Denial::Range(_)
        | Denial::Unresolved
        | Denial::Malformed
        | Denial::ServerName
        | Denial::ServerTools
        | Denial::Unreadable
        | Denial::Unmetered
        | Denial::Budget
        | Denial::Repository
        | Denial::NoCredential => format!("does not allow this request ({denial})"),
    };
    ProxyError::forbidden(format!("the credential {name} {limit}"))
}

fn allowed_paths(credential: &Credential) -> String {
    let mut allowed = credential.exact_paths.clone();
    if !credential.paths.is_empty() {
        allowed.push(format!(
            "plain paths beneath {}",
            credential.paths.join(", ")
        ));
    }
    allowed.join(", ")
}
