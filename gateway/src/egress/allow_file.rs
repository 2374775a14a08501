//! A profile's `allow_file`: one pattern a line, with `#` comments.

use std::path::Path;

use super::file_cache::{self, Content};
use crate::model::hosts::Pattern;
use crate::model::text;

pub struct AllowFile {
    pub patterns: Vec<Pattern>,
}

impl AllowFile {
    /// Skips each bad line with a warning in the log. A file that cannot be read allows nothing.
    pub fn parse_and_warn(path: &Path, content: &Content) -> Self {
        let (patterns, warnings) = parse(path, content);
        for warning in warnings {
            tracing::warn!("{warning}");
        }
        Self { patterns }
    }
}

/// What is wrong with the file. Blocks on the disk.
pub fn warnings(path: &Path) -> Vec<String> {
    parse(path, &file_cache::read(path)).1
}

fn parse(path: &Path, content: &Content) -> (Vec<Pattern>, Vec<String>) {
    let path = path.display();
    let text = match content {
        Ok(bytes) => text::decode(bytes),
        Err(why) => {
            return (
                Vec::new(),
                vec![format!("{path}: {why}; it allows nothing")],
            );
        }
    };
    let mut patterns = Vec::new();
    let mut warnings = Vec::new();
    for (number, line) in text::entries(&text) {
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
        let typed = b"\xef\xbb\xbf# hosts\r\n  Example.COM  # why\r\n\r\nhttps://example.org/x\r\n*.example.net:80";
        let (patterns, warnings) = parse(Path::new("allow"), &Ok(typed.to_vec()));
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
