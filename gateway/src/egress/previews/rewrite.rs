//! Makes a preview look like `localhost` to the server inside, and keeps its token from leaking.
//!
//! Development servers refuse other hosts and origins than their own.

use hyper::header::{HeaderValue, LOCATION, ORIGIN, REFERER, REFERRER_POLICY};

use crate::egress::http::{self, ProxyError, Request, Response};

/// `host` is the preview's, as the browser wrote it.
pub fn request(request: &mut Request, host: &str, port: u16) -> Result<(), ProxyError> {
    let path = request.uri().path().to_owned();
    http::rewrite_target(request, &format!("localhost:{port}"), &path)?;
    let headers = request.headers_mut();
    headers.remove(REFERER);
    let origin = headers.get(ORIGIN).and_then(|origin| origin.to_str().ok());
    let origin_host = origin.and_then(|origin| origin.split_once("://"));
    if origin_host.is_some_and(|(_, origin_host)| origin_host == host)
        && let Ok(inner) = HeaderValue::try_from(format!("http://localhost:{port}"))
    {
        headers.insert(ORIGIN, inner);
    }
    Ok(())
}

pub fn response(response: &mut Response, port: u16) {
    let headers = response.headers_mut();
    headers.insert(REFERRER_POLICY, HeaderValue::from_static("no-referrer"));
    if let Some(path) = headers.get(LOCATION).and_then(|url| own_path(url, port)) {
        headers.insert(LOCATION, path);
    }
}

/// The path of a URL that leads to the server inside.
fn own_path(url: &HeaderValue, port: u16) -> Option<HeaderValue> {
    let path = url
        .to_str()
        .ok()?
        .strip_prefix(&format!("http://localhost:{port}/"))?;
    // With two slashes, a browser would read it as a host.
    format!("/{}", path.trim_start_matches('/')).try_into().ok()
}
