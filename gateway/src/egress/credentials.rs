//! `http://127.0.0.1:3128/NAME/...`: passes a request to one upstream, and adds the secret on the way.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use hyper::header::HeaderName;
use hyper::{Method, StatusCode};
use percent_encoding::percent_decode_str;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio_rustls::TlsConnector;

use super::egress_state::FlowKind;
use super::http::{self, ProxyError, Request, Response};
use super::proxy::ProxyConnection;
use super::{dial, profile_of};
use crate::config::Credential;
use crate::model::hosts::HostName;

/// The sandbox's own credentials, and headers by which some servers take another path or method.
const DROPPED: [&str; 9] = [
    "authorization",
    "proxy-authorization",
    "cookie",
    "x-api-key",
    "api-key",
    "x-original-url",
    "x-rewrite-url",
    "x-forwarded-host",
    "x-http-method-override",
];

impl ProxyConnection {
    pub(super) async fn credential(&self, request: Request) -> Result<Response, ProxyError> {
        let (method, route) = (
            format!("{:.16}", request.method().as_str()),
            format!("{:.200}", request.uri().path()),
        );
        let answer = self.with_secret(request).await;
        if self.may_log() {
            let (status, reason) = (
                answer
                    .as_ref()
                    .ok()
                    .map(|response| response.status().as_u16()),
                answer.as_ref().err().map(|error| &error.why),
            );
            self.record("credential", serde_json::json!({ "method": method, "route": route, "status": status, "reason": reason }));
            match &answer {
                Ok(response) => {
                    tracing::info!(%method, route, status = response.status().as_u16(), "credential used")
                }
                Err(error) => {
                    tracing::info!(%method, route, reason = error.why, "credential refused")
                }
            }
        }
        answer
    }

    async fn with_secret(&self, mut request: Request) -> Result<Response, ProxyError> {
        let (config, uri) = (self.egress.config.get(), request.uri().clone());
        let route = uri.path().strip_prefix('/').unwrap_or_default();
        let (name, path) = route.split_at(route.find('/').unwrap_or(route.len()));
        let profile = profile_of(&config, &self.handle);
        let (Some(profile), Some((name, credential)), Some(owner)) = (
            profile,
            profile.and_then(|it| it.credentials.get_key_value(name)),
            self.handle.owner(),
        ) else {
            return Err(ProxyError::new(
                StatusCode::NOT_FOUND,
                format!("this sandbox's profile has no credential \"{name:.64}\""),
            ));
        };
        let path = if path.is_empty() { "/" } else { path };
        // TRACE would echo the secret.
        if request
            .method()
            .as_str()
            .to_ascii_uppercase()
            .starts_with("TRAC")
            || request.method() == Method::CONNECT
        {
            return Err(ProxyError::forbidden(format!(
                "the credential {name} does not allow this method"
            )));
        }
        if !is_within(path, &credential.paths) {
            return Err(ProxyError::forbidden(format!(
                "the credential {name} allows only plain paths beneath {}",
                credential.paths.join(", ")
            )));
        }
        let unauthorized =
            |why: &dyn std::fmt::Display| ProxyError::new(StatusCode::UNAUTHORIZED, why);
        let secret = self
            .egress
            .secrets
            .get(owner, name, credential, &config.host_alias)
            .map_err(|why| unauthorized(&why))?;
        let header = HeaderName::try_from(&credential.header)
            .ok()
            .zip(secret.header(&credential.format));
        let (header, value) =
            header.ok_or_else(|| unauthorized(&"the secret cannot be sent as a header"))?;

        let upstream = &credential.upstream;
        let query = uri
            .query()
            .map(|query| format!("?{query}"))
            .unwrap_or_default();
        http::rewrite_target(
            &mut request,
            &upstream.authority,
            &format!("{}{path}{query}", upstream.base),
        )?;
        for dropped in DROPPED {
            request.headers_mut().remove(dropped);
        }
        request.headers_mut().insert(header, value);

        let flow = self
            .egress_state
            .open(&self.handle, FlowKind::Fixed, &self.scope.cancel);
        let unreachable =
            |why: &dyn std::fmt::Display| ProxyError::unreachable(&upstream.authority, why);
        let mut found = match upstream
            .host
            .parse::<HostName>()
            .ok()
            .and_then(|host| profile.egress.hosts.get(&host))
        {
            Some(pinned) => vec![*pinned],
            None => dial::resolve(&self.egress_state, &upstream.host)
                .await
                .map_err(|why| unreachable(&why))?,
        };
        found.retain(|address| upstream.tls || address.is_loopback());
        let server = dial::connect(&found, upstream.port)
            .await
            .map_err(|why| unreachable(&why))?;
        if !upstream.tls {
            return http::forward(&self.scope, request, server, flow).await;
        }
        let server_name =
            ServerName::try_from(upstream.host.clone()).map_err(|why| unreachable(&why))?;
        let securing = TlsConnector::from(tls(credential).map_err(|why| unreachable(&why))?)
            .connect(server_name, server);
        let server = tokio::time::timeout(dial::CONNECT_TIMEOUT, securing)
            .await
            .map_err(|why| unreachable(&why))?
            .map_err(|why| unreachable(&why))?;
        http::forward(&self.scope, request, server, flow).await
    }
}

/// Servers differ in what they decode and collapse, so a path that any might read as another is refused.
fn is_within(path: &str, prefixes: &[String]) -> bool {
    let is_plain = |segment: &str| {
        percent_decode_str(segment)
            .decode_utf8()
            .is_ok_and(|decoded| {
                let name = decoded.split([';', '?', '#']).next().unwrap_or_default();
                let only_dots = !name.is_empty() && name.trim_matches(['.', ' ']).is_empty();
                !only_dots
                    && !decoded.contains(|c: char| {
                        matches!(c, '/' | '\\' | '%' | '\u{ff0e}' | '\u{ff0f}') || c.is_control()
                    })
            })
    };
    let is_beneath = |prefix: &String| {
        path.strip_prefix(prefix.trim_end_matches('/'))
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    };
    path.split('/').all(is_plain) && !path.contains("//") && prefixes.iter().any(is_beneath)
}

/// Trusts the credential's `ca_file` alone, or else the system's roots.
pub fn tls(credential: &Credential) -> Result<Arc<ClientConfig>, String> {
    static SYSTEM: LazyLock<Result<Arc<ClientConfig>, String>> = LazyLock::new(|| {
        trusting(
            rustls_native_certs::load_native_certs().certs,
            "the gateway's system has no root certificates; install ca-certificates",
        )
    });
    let read = |file: &Path| CertificateDer::pem_file_iter(file)?.collect::<Result<Vec<_>, _>>();
    match &credential.ca_file {
        None => SYSTEM.clone(),
        Some(file) => trusting(
            read(file).map_err(|why| format!("its ca_file cannot be read: {why}"))?,
            "its ca_file holds no certificate",
        ),
    }
}

fn trusting(
    certificates: Vec<CertificateDer<'static>>,
    if_none: &str,
) -> Result<Arc<ClientConfig>, String> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    if roots.is_empty() {
        return Err(if_none.to_owned());
    }
    let builder =
        ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let builder = builder
        .with_safe_default_protocol_versions()
        .map_err(|why| why.to_string())?;
    Ok(Arc::new(
        builder.with_root_certificates(roots).with_no_client_auth(),
    ))
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_spelling_of_a_path_escapes_its_prefix() {
        let within = |path| super::is_within(path, &["/v1/messages".into(), "/team/".into()]);
        for path in [
            "/v1/messages",
            "/v1/messages/",
            "/v1/messages/count_tokens",
            "/team/a%20b.git/info/refs",
            "/team/.well-known",
        ] {
            assert!(within(path), "{path}");
        }
        for rest in [
            "2",
            "/../files",
            "/%2e%2E/files",
            "/.%2e",
            "/..;x/files",
            "/..%20/files",
            "%2f..",
            "/a%2Fb",
            "/a%5cb",
            "/a\\b",
            "/%252e%252e",
            "/%c0%ae",
            "/%00",
            "//x",
            "/./x",
        ] {
            assert!(
                !super::is_within(&format!("/v1/messages{rest}"), &["/v1/messages".into()]),
                "{rest}"
            );
        }
    }
}
