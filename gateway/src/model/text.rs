//! Text from outside: files as people save them, and strings that must not steer a terminal.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

const MAX_FILE: u64 = 16 << 20;

/// Reads a small file whole.
pub fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?
        .take(MAX_FILE + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE {
        return Err(io::Error::other("the file is larger than 16 MiB"));
    }
    Ok(bytes)
}

pub fn read(path: &Path) -> io::Result<String> {
    read_bytes(path).map(|bytes| decode(&bytes))
}

/// Decodes UTF-8, or the UTF-16 that PowerShell's `>` writes, and turns every line end into `\n`.
pub fn decode(bytes: &[u8]) -> String {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    text.trim_start_matches('\u{feff}')
        .replace("\r\n", "\n")
        .replace('\r', "\n")
}

/// The lines that are neither blank nor comments, trimmed, with their numbers.
pub fn entries(text: &str) -> impl Iterator<Item = (usize, &str)> {
    // Files joined with `cat` have byte order marks in the middle.
    let blank = |c: char| c.is_whitespace() || c == '\u{feff}';
    (1..)
        .zip(text.lines().map(move |line| line.trim_matches(blank)))
        .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
}

/// Whether a character does something to a terminal, or to the order of a line, instead of showing.
pub fn is_unsafe_char(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One line with no control or direction-changing character.
pub fn sanitize(text: &str) -> String {
    inert_line(text.trim())
}

/// As [`sanitize`], and its indentation stays.
pub fn inert_line(text: &str) -> String {
    text.chars()
        .filter_map(|c| match c {
            '\n' | '\t' | '\u{2028}' | '\u{2029}' => Some(' '),
            c if is_unsafe_char(c) => None,
            c => Some(c),
        })
        .collect()
}

/// The candidate that `word` is most likely a slip for.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    candidates
        .into_iter()
        .map(|candidate| (strsim::jaro_winkler(&word, candidate), candidate))
        .filter(|(likeness, _)| *likeness > 0.75)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_of_saving_a_file_gives_the_same_entries() {
        let utf16: Vec<u8> = "\u{feff}a\r\n\r\nb"
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        let files: [&[u8]; 5] = [
            b"a\n\nb\n",
            b"\xef\xbb\xbfa\r\n#\r\nb",
            b"a\r\rb\r",
            b"\ta \n # c\n\xef\xbb\xbfb",
            &utf16,
        ];
        for file in files {
            assert_eq!(
                entries(&decode(file)).collect::<Vec<_>>(),
                [(1, "a"), (3, "b")]
            );
        }
    }

    #[test]
    fn printable_text_cannot_steer_a_terminal() {
        assert_eq!(sanitize("a\x1b[2J\u{9b}b\r\nc\u{202e}é\n"), "a[2Jb cé");
    }
}
