//! Makes a preview look like `localhost` to the server inside, and keeps its token from leaking.
//!
//! Development servers refuse other hosts and origins than their own.

use hyper::header::{
    HeaderMap, HeaderValue, LOCATION, ORIGIN, REFERER, REFERRER_POLICY, SET_COOKIE,
};

use crate::egress::http::{self, ProxyError, Request, Response};

/// What a TLS proxy adds. They hold the token, and frameworks compare `Origin` with them.
const OUTER_ADDRESS_HEADERS: [&str; 5] = [
    "forwarded",
    "x-forwarded-host",
    "x-forwarded-port",
    "x-forwarded-proto",
    "x-forwarded-server",
];
/// The names by which the server inside may speak of itself.
const OWN_HOSTS: [&str; 4] = ["localhost", "127.0.0.1", "[::1]", "0.0.0.0"];

/// `host` is the preview's, as the browser wrote it.
pub fn request(request: &mut Request, host: &str, port: u16) -> Result<(), ProxyError> {
    let path = request.uri().path().to_owned();
    http::rewrite_target(request, &format!("localhost:{port}"), &path)?;
    request_headers(request.headers_mut(), host, port);
    Ok(())
}

fn request_headers(headers: &mut HeaderMap, host: &str, port: u16) {
    let inward = |url: &HeaderValue| {
        let rest = after_authority(url, host)?;
        HeaderValue::try_from(format!("http://localhost:{port}{rest}")).ok()
    };
    if let Some(origin) = headers.get(ORIGIN).and_then(inward) {
        headers.insert(ORIGIN, origin);
    }
    // Any other may be another preview's.
    if let Some(referrer) = headers.remove(REFERER).as_ref().and_then(inward) {
        headers.insert(REFERER, referrer);
    }
    for name in OUTER_ADDRESS_HEADERS {
        headers.remove(name);
    }
}

pub fn response(response: &mut Response, port: u16) {
    response_headers(response.headers_mut(), port);
}

fn response_headers(headers: &mut HeaderMap, port: u16) {
    // Under `no-referrer` a browser would post forms with `Origin: null`.
    headers.insert(REFERRER_POLICY, HeaderValue::from_static("same-origin"));
    if let Some(path) = headers.get(LOCATION).and_then(|url| own_path(url, port)) {
        headers.insert(LOCATION, path);
    }
    let cookies: Vec<_> = headers.get_all(SET_COOKIE).iter().map(host_only).collect();
    headers.remove(SET_COOKIE);
    for cookie in cookies.into_iter().flatten() {
        headers.append(SET_COOKIE, cookie);
    }
}

/// What follows `authority` in a URL that leads there.
fn after_authority<'a>(url: &'a HeaderValue, authority: &str) -> Option<&'a str> {
    let url = url.to_str().ok()?;
    let rest = url
        .strip_prefix("http://")
        .or(url.strip_prefix("https://"))?;
    let rest = rest.strip_prefix(authority)?;
    (rest.is_empty() || rest.starts_with(['/', '?', '#'])).then_some(rest)
}

/// The path of a URL that leads to the server inside.
fn own_path(url: &HeaderValue, port: u16) -> Option<HeaderValue> {
    let mut hosts = OWN_HOSTS.iter();
    let path = hosts.find_map(|host| after_authority(url, &format!("{host}:{port}")))?;
    // With two slashes, a browser would read it as a host.
    let path = path.trim_start_matches(['/', '\\']);
    format!("/{path}").try_into().ok()
}

/// The cookie without its `Domain`, for which a browser would drop it or give it to other previews.
fn host_only(cookie: &HeaderValue) -> Option<HeaderValue> {
    let mut parts = cookie.as_bytes().split(|&byte| byte == b';');
    let is_domain = |attribute: &[u8]| {
        let name = attribute.split(|&byte| byte == b'=').next();
        name.is_some_and(|name| name.trim_ascii().eq_ignore_ascii_case(b"domain"))
    };
    let mut kept = vec![parts.next()?];
    kept.extend(parts.filter(|attribute| !is_domain(attribute)));
    HeaderValue::from_bytes(&kept.join(&b';')).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What becomes of one header.
    fn rewritten(line: &'static str, rewrite: impl Fn(&mut HeaderMap)) -> String {
        let (name, value) = line.split_once(": ").unwrap();
        let mut headers = HeaderMap::new();
        headers.insert(name, value.parse().unwrap());
        rewrite(&mut headers);
        let value = headers.get(name).map(|value| value.to_str().unwrap());
        value.unwrap_or("gone").to_owned()
    }

    #[test]
    fn the_server_sees_its_own_origin_only_where_the_browser_had_the_previews() {
        for (line, expected) in [
            ("origin: https://t.test:1", "http://localhost:80"),
            ("origin: https://t.test:10", "https://t.test:10"),
            ("origin: null", "null"),
            ("referer: http://t.test:1/a?b", "http://localhost:80/a?b"),
            ("referer: http://other.test:1/", "gone"),
            ("referer: http://a.test/?http://t.test:1/", "gone"),
            ("x-forwarded-host: t.test:1", "gone"),
        ] {
            let rewrite = |headers: &mut _| request_headers(headers, "t.test:1", 80);
            assert_eq!(rewritten(line, rewrite), expected, "{line}");
        }
    }

    #[test]
    fn redirects_and_cookies_stay_with_the_preview() {
        for (line, expected) in [
            ("location: http://localhost:80", "/"),
            ("location: http://127.0.0.1:80/a?b", "/a?b"),
            ("location: http://localhost:80//a.test", "/a.test"),
            ("location: http://localhost:800/", "http://localhost:800/"),
            ("set-cookie: a=b; Domain=localhost; Path=/", "a=b; Path=/"),
            ("set-cookie: domain=b;domain =test", "domain=b"),
            ("referrer-policy: unsafe-url", "same-origin"),
        ] {
            let rewrite = |headers: &mut _| response_headers(headers, 80);
            assert_eq!(rewritten(line, rewrite), expected, "{line}");
        }
    }
}
