//! An `allow_file`: read at each decision, and parsed and warned about only when it has changed.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::model::hosts::Pattern;
use crate::model::text;
use parking_lot::Mutex;

type Content = Result<String, String>;
type Parsed = (Content, Arc<[Pattern]>);

#[derive(Default)]
pub struct AllowFiles(Mutex<HashMap<PathBuf, Parsed>>);

fn content(path: &Path) -> Content {
    text::read(path).map_err(|error| error.to_string())
}

impl AllowFiles {
    pub fn patterns(&self, path: &Path) -> Arc<[Pattern]> {
        let (content, mut known) = (content(path), self.0.lock());
        if let Some((_, patterns)) = known.get(path).filter(|(before, _)| *before == content) {
            return patterns.clone();
        }
        let (patterns, warnings) = parse(path, &content);
        warnings
            .iter()
            .for_each(|warning| tracing::warn!("{warning}"));
        known
            .entry(path.to_owned())
            .insert_entry((content, patterns.into()))
            .get()
            .1
            .clone()
    }
}

pub fn warnings(path: &Path) -> Vec<String> {
    parse(path, &content(path)).1
}

fn parse(path: &Path, content: &Content) -> (Vec<Pattern>, Vec<String>) {
    let (mut patterns, mut warnings, path) = (Vec::new(), Vec::new(), path.display());
    if let Err(why) = content {
        warnings.push(format!("{path}: {why}; it allows nothing"));
    }
    for (number, line) in text::entries(content.as_deref().unwrap_or_default()) {
        match line.split('#').next().unwrap_or_default().parse() {
            Ok(pattern) => patterns.push(pattern),
            Err(why) => warnings.push(text::sanitize(&format!(
                "{path}:{number}: {why}; the line is skipped"
            ))),
        }
    }
    (patterns, warnings)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_reads_as_people_type_it() {
        let typed = text::decode(b"\xef\xbb\xbf# hosts\r\n  Example.COM  # why\r\n\r\nhttps://example.org/x\r\n*.example.net:80");
        let (patterns, warnings) = parse(Path::new("allow"), &Ok(typed));
        assert_eq!(
            patterns.iter().map(Pattern::to_string).collect::<Vec<_>>(),
            ["example.com", "*.example.net:80"]
        );
        assert_eq!(
            warnings,
            ["allow:4: that is a URL; write only its host, as example.org; the line is skipped"]
        );
    }
}
