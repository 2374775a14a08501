//! `[egress] upstream_proxy`: the company's proxy, through which the gateway reaches the outside.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use hyper::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use serde::Deserialize;

/// A URL, or `"env"` for the gateway's own proxy variables.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct UpstreamProxy {
    /// It may hold a password.
    written: String,
    matcher: Arc<Matcher>,
}

impl UpstreamProxy {
    /// The proxy for a request of this scheme to `host`. `None` for loopback, and for what
    /// `NO_PROXY` lists.
    pub fn for_host(&self, scheme: &str, host: &str) -> Option<Intercept> {
        let url = match host.parse::<IpAddr>() {
            Ok(address) if address.is_loopback() => return None,
            Ok(IpAddr::V6(address)) => format!("{scheme}://[{address}]/"),
            _ if host == "localhost" || host.ends_with(".localhost") => return None,
            _ => format!("{scheme}://{host}/"),
        };
        self.matcher.intercept(&url.parse().ok()?)
    }
}

impl TryFrom<String> for UpstreamProxy {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let written = text.trim().to_owned();
        let matcher = if written == "env" {
            Matcher::from_env()
        } else if is_proxy_url(&written) {
            Matcher::builder().all(written.as_str()).build()
        } else {
            return Err(
                "write \"env\", or a URL like \"http://user:password@proxy.example.com:3128\", \
                 with any special character of the password percent-encoded",
            );
        };
        let matcher = Arc::new(matcher);
        Ok(Self { written, matcher })
    }
}

fn is_proxy_url(text: &str) -> bool {
    text.parse::<Uri>().is_ok_and(|url| {
        url.scheme_str() == Some("http")
            && url.host().is_some_and(|host| !host.is_empty())
            && url.path() == "/"
            && !text.contains(['?', '#'])
    })
}

impl PartialEq for UpstreamProxy {
    fn eq(&self, other: &Self) -> bool {
        self.written == other.written
    }
}

/// Leaves the password out.
impl fmt::Debug for UpstreamProxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.matcher.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    #[test]
    fn loopback_goes_directly_and_all_else_to_the_proxy_with_its_password() {
        let url = "http://me:p%40ss@proxy.example.com:3128".to_owned();
        let proxy = UpstreamProxy::try_from(url).unwrap();
        for host in ["localhost", "a.localhost", "127.0.0.9", "::1"] {
            assert!(proxy.for_host("https", host).is_none(), "{host}");
        }
        for host in ["example.com", "10.0.0.1", "2001:db8::1"] {
            let found = proxy.for_host("https", host).unwrap();
            assert_eq!(found.uri(), "http://proxy.example.com:3128/");
            assert_eq!(found.basic_auth().unwrap(), "Basic bWU6cEBzcw==");
        }
        assert!(!format!("{proxy:?}").contains("p%40ss"));
    }

    #[test]
    fn a_bad_url_is_refused_and_never_quoted() {
        for url in [
            "socks5://me:hush@proxy.example.com",
            "me:hush@proxy.example.com:3128",
            "http://me:hush/x@proxy.example.com",
            "http://me:hush#x@proxy.example.com",
        ] {
            let error = Config::from_text(&format!("egress.upstream_proxy = '{url}'")).unwrap_err();
            assert!(error.contains("egress.upstream_proxy: write"), "{error}");
            assert!(!error.contains("hush"), "{error}");
        }
    }
}
