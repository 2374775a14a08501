//! The paths of URLs, as a credential's rules compare them.

use percent_encoding::percent_decode_str;

/// Whether every server reads `path` as it is written. Servers differ in what they decode and
/// collapse, so one with a dot segment, an empty segment or an encoded slash may lead anywhere.
pub fn is_plain(path: &str) -> bool {
    !path.contains("//") && path.split('/').all(is_plain_segment)
}

fn is_plain_segment(segment: &str) -> bool {
    let Ok(decoded) = percent_decode_str(segment).decode_utf8() else {
        return false;
    };
    match decoded.split_once('/') {
        // npm asks for `@scope%2fname`. As one segment or as two, that stays beneath its prefix.
        Some((scope, name)) if scope.starts_with('@') && !name.is_empty() => {
            is_plain_name(scope) && is_plain_name(name)
        }
        _ => is_plain_name(&decoded),
    }
}

fn is_plain_name(decoded: &str) -> bool {
    let name = decoded.split([';', '?', '#']).next().unwrap_or_default();
    let is_only_dots = !name.is_empty() && name.trim_matches(['.', ' ']).is_empty();
    // The last two are the full-width dot and slash, which some servers normalize.
    let is_special = |c: char| matches!(c, '/' | '\\' | '%' | '\u{ff0e}' | '\u{ff0f}');
    !is_only_dots && !decoded.contains(is_special) && !decoded.contains(char::is_control)
}

/// Whether `path` starts with `prefix`, by whole segments.
pub fn is_beneath(path: &str, prefix: &str) -> bool {
    path.strip_prefix(prefix.trim_end_matches('/'))
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_of_a_path_escapes_its_prefix() {
        for (path, prefix) in [
            ("/v1/messages", "/v1/messages"),
            ("/v1/messages/", "/v1/messages"),
            ("/v1/messages/count_tokens", "/v1/messages"),
            ("/team/a%20b.git/info/refs", "/team/"),
            ("/team/.well-known", "/team/"),
            ("/npm/@team%2flib", "/npm"),
            ("/npm/-/package/%40team%2Flib/dist-tags", "/npm"),
        ] {
            assert!(is_plain(path) && is_beneath(path, prefix), "{path}");
        }
        assert!(!is_beneath("/v1/messages2", "/v1/messages"));
        for rest in [
            "/../files",
            "/%2e%2E/files",
            "/.%2e",
            "/..;x/files",
            "/..%20/files",
            "%2f..",
            "/a%2Fb",
            "/@a%2f..",
            "/@a%2f..%2f..",
            "/@a%2fb%2fc",
            "/@a%2f",
            "/@a%252fb",
            "/a%5cb",
            "/a\\b",
            "/%252e%252e",
            "/%c0%ae",
            "/%00",
            "//x",
            "/./x",
        ] {
            assert!(!is_plain(&format!("/v1/messages{rest}")), "{rest}");
        }
    }
}
