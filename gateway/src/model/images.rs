//! The parts of an image's name, and the patterns in a profile's `images`.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::names::ImageName;
use super::pattern;

/// The registry of a name that gives none.
pub const DEFAULT_REGISTRY: &str = "docker.io";

/// `[REGISTRY/]REPOSITORY[:TAG][@DIGEST]`, with the defaults that an engine would fill in.
#[derive(Debug, PartialEq)]
pub struct Reference<'a> {
    pub registry: &'a str,
    repository: &'a str,
    tag: Option<&'a str>,
    digest: Option<&'a str>,
}

/// The text before and after the first `mark`, if there is one.
fn split(text: &str, mark: char) -> (&str, Option<&str>) {
    text.split_once(mark)
        .map_or((text, None), |(before, after)| (before, Some(after)))
}

impl<'a> Reference<'a> {
    pub fn parse(name: &'a str) -> Self {
        let (name, digest) = split(name, '@');
        let is_host = |first: &str| {
            first == "localhost" || first.contains(|c: char| ".:".contains(c) || c.is_uppercase())
        };
        let (registry, path) = match name.split_once('/') {
            Some(("index.docker.io", path)) => (DEFAULT_REGISTRY, path),
            Some((first, path)) if is_host(first) => (first, path),
            _ => (DEFAULT_REGISTRY, name),
        };
        let official = path.strip_prefix("library/");
        let path = official
            .filter(|_| registry == DEFAULT_REGISTRY)
            .unwrap_or(path);
        let (repository, tag) = split(path, ':');
        Self {
            registry,
            repository,
            tag,
            digest,
        }
    }

    /// Whether it is the image that the shipped profiles name. Each operator builds that, and on
    /// the default registry the name would be a stranger's.
    pub fn is_shipped(&self) -> bool {
        (self.registry, self.repository) == (DEFAULT_REGISTRY, "arq/agents")
    }
}

/// `name`, with the tag `latest` if it has neither tag nor digest.
///
/// Without one, an engine pulls every tag, and may take the name for the start of an image's id.
pub fn with_tag(name: &ImageName) -> ImageName {
    let Reference { tag, digest, .. } = Reference::parse(name);
    match tag.or(digest) {
        Some(_) => name.clone(),
        None => format!("{name}:latest").parse().unwrap_or(name.clone()),
    }
}

/// An image's name in whose repository and tag `*` is any text. With no tag, it takes every tag.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct ImagePattern(String);

impl TryFrom<String> for ImagePattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let text = text.trim();
        if text.replace('*', "x").parse::<ImageName>().is_err() {
            return Err(format!(
                "{text:?} is not a pattern of images; write it like \"rust:*\""
            ));
        }
        let parts = Reference::parse(text);
        if parts.registry.contains('*') || parts.digest.is_some_and(|it| it.contains('*')) {
            return Err(format!(
                "in {text:?}, only the repository and tag can hold `*`"
            ));
        }
        Ok(Self(text.into()))
    }
}

impl ImagePattern {
    pub fn allows(&self, name: &ImageName) -> bool {
        let wanted = Reference::parse(&self.0);
        let given = Reference::parse(name);
        let version_fits = match (wanted.tag, wanted.digest, given.digest) {
            (_, Some(digest), _) => given.digest == Some(digest),
            (None | Some("*"), None, _) => true,
            // An engine ignores the tag beside a digest.
            (Some(_), None, Some(_)) => false,
            (Some(tag), None, None) => pattern::matches(tag, given.tag.unwrap_or("latest")),
        };
        // The first names any image on the engine by its id, and the second another profile's build.
        let is_private = ["sha256", "arq-built"].contains(&given.repository);
        wanted.registry == given.registry
            && pattern::matches(wanted.repository, given.repository)
            && version_fits
            && !is_private
    }
}

impl fmt::Display for ImagePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_takes_each_spelling_of_its_images_and_no_other_image() {
        for (pattern, name, is_allowed) in [
            ("rust:*", "rust", true),
            ("rust:*", "docker.io/library/rust:1.90", true),
            ("rust:*", "rust@sha256:0a", true),
            ("rust:*", "rust:5000/evil", false),
            ("rust:*", "example.com/rust:1", false),
            ("rust:*", "rusty:1", false),
            ("rust:1.*", "rust:1.90", true),
            ("rust:1.*", "rust", false),
            ("rust:1.*", "rust:1.90@sha256:0a", false),
            ("rust@sha256:0a", "rust:1@sha256:0a", true),
            ("rust@sha256:0a", "rust:1", false),
            ("example.com/team/*", "example.com/team/a/b:1", true),
            ("example.com/team/*", "example.com/teams/a", false),
            ("example.com/team/*", "example.com:5000/team/a", false),
            ("*", "team/app:1", true),
            ("*", "example.com/app", false),
            ("*", "localhost/app", false),
            ("*", "Intranet/app", false),
            ("*", "sha256:0a1b", false),
            ("*", "arq-built:0a1b", false),
        ] {
            let parsed = ImagePattern::try_from(pattern.to_owned()).unwrap();
            let allows = parsed.allows(&name.parse().unwrap());
            assert_eq!(allows, is_allowed, "{pattern} and {name}");
        }
    }

    #[test]
    fn a_registry_is_never_a_wildcard() {
        for text in [
            "*.example.com/app",
            "example.com:*/app",
            "a@sha256:*",
            "a b",
            "",
        ] {
            assert!(ImagePattern::try_from(text.to_owned()).is_err(), "{text}");
        }
    }

    #[test]
    fn a_name_always_gets_a_tag_or_a_digest() {
        for (name, expected) in [
            ("0a1b2c", "0a1b2c:latest"),
            ("localhost:5000/a", "localhost:5000/a:latest"),
            ("a:1", "a:1"),
            ("a@sha256:0a", "a@sha256:0a"),
        ] {
            assert_eq!(&*with_tag(&name.parse().unwrap()), expected);
        }
    }
}
