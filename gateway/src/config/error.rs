//! Turns what is wrong with a config into `FILE:LINE: KEY: problem`.

use std::io;
use std::path::Path;

use serde_path_to_error::Segment;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::inherited;
use crate::model::text;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

impl ConfigError {
    pub(super) fn unreadable(path: &Path, error: &io::Error) -> Self {
        Self(format!(
            "cannot read the config {}: {error}; name one with --config, or make one with `arq-gateway init`",
            path.display()
        ))
    }
}

/// Something wrong at a key, before its line is known.
#[derive(Debug)]
pub(super) struct ValidationError {
    key: Vec<String>,
    offset: Option<usize>,
    message: String,
}

impl ValidationError {
    pub fn into_message(self) -> String {
        self.message
    }

    pub fn at(key: &[&str], message: impl Into<String>) -> Self {
        Self {
            key: Vec::new(),
            offset: None,
            message: message.into(),
        }
        .under(key)
    }

    pub fn under(mut self, table: &[&str]) -> Self {
        self.key
            .splice(..0, table.iter().map(|&part| part.to_owned()));
        self
    }

    pub fn suggesting<'a>(
        mut self,
        word: &str,
        known: impl Iterator<Item = &'a str> + Clone,
    ) -> Self {
        self.message += &match text::nearest(word, known.clone()) {
            Some(near) => format!("; did you mean `{near}`?"),
            None if known.clone().next().is_none() => String::new(),
            None => format!("; use one of: {}", known.collect::<Vec<_>>().join(", ")),
        };
        self
    }

    pub fn syntax(error: toml::de::Error) -> Self {
        Self {
            key: Vec::new(),
            offset: error.span().map(|span| span.start),
            message: error.message().to_owned(),
        }
    }

    pub fn shape(error: serde_path_to_error::Error<toml::de::Error>) -> Self {
        let key: Vec<&str> = error
            .path()
            .iter()
            .filter_map(|segment| match segment {
                Segment::Map { key } => Some(key.as_str()),
                _ => None,
            })
            .collect();
        // serde offers the valid names only as text: "unknown field `a`, expected one of `b`, `c`".
        let message = error.inner().message();
        let mut quoted = message.split('`').skip(1).step_by(2);
        let mut invalid = match quoted.next() {
            Some(word) if message.starts_with("unknown field") => {
                Self::at(&key, "unknown key").suggesting(word, quoted)
            }
            Some(word) if message.starts_with("unknown variant") => {
                Self::at(&key, format!("unknown value `{word}`")).suggesting(word, quoted)
            }
            _ if key.get(2) == Some(&"env") && message.starts_with("invalid type") => Self::at(
                &key,
                "write variables as env = { NAME = \"value\" }, with each value in quotes",
            ),
            _ => Self::at(&key, reworded(message)),
        };
        invalid.offset = error.inner().span().map(|span| span.start);
        invalid
    }

    pub fn locate(self, path: &Path, source: &str) -> ConfigError {
        let document = DeTable::parse(source).ok();
        let document = document.as_ref().map(Spanned::get_ref);
        let offset = self.offset.or_else(|| offset_of(&self.key, document?));
        let line = 1 + source
            .bytes()
            .take(offset.unwrap_or(0))
            .filter(|&byte| byte == b'\n')
            .count();
        let (key, hint) = if self.key.is_empty() {
            let written = source.lines().nth(line - 1).unwrap_or_default();
            (String::new(), pasting_hint(written))
        } else {
            let origin = document.and_then(|it| inherited::origin(it, &self.key));
            let origin = origin.map_or(String::new(), |it| format!(", inherited from `{it}`"));
            (format!("{}{origin}: ", self.key.join(".")), "")
        };
        ConfigError(text::sanitize(&format!(
            "{}:{line}: {key}{}{hint}",
            path.display(),
            self.message
        )))
    }
}

/// What pasting from a page leaves in a line, and a syntax error does not show.
fn pasting_hint(line: &str) -> &'static str {
    if line.starts_with("```") {
        "; remove this Markdown fence"
    } else if line.contains(['‘', '’', '“', '”']) {
        "; this line has curly quotes, so retype them as straight ones"
    } else if line.contains(|c: char| (c.is_whitespace() && !c.is_ascii()) || c == '\u{200b}') {
        "; this line has a no-break or other unusual space, so retype its spaces"
    } else {
        ""
    }
}

/// Replaces Rust's names for types with TOML's.
fn reworded(message: &str) -> String {
    match message.rsplit_once("expected ") {
        Some((found, wanted)) if wanted.starts_with("a nonzero") => {
            format!("{found}expected a whole number above 0")
        }
        Some((found, "usize" | "u32" | "u64")) => format!("{found}expected a whole number"),
        Some((found, "a sequence")) => format!("{found}expected a list in [brackets]"),
        Some((found, wanted)) if wanted.starts_with("struct ") || wanted == "a map" => {
            format!("{found}expected a table")
        }
        _ => message.to_owned(),
    }
}

/// Where the longest part of `key` that the file has is written.
fn offset_of(key: &[String], mut table: &DeTable<'_>) -> Option<usize> {
    let mut offset = None;
    for part in key {
        let Some((name, value)) = table.iter().find(|(name, _)| name.get_ref() == part) else {
            break;
        };
        offset = Some(name.span().start);
        let DeValue::Table(inner) = value.get_ref() else {
            break;
        };
        table = inner;
    }
    offset
}
