//! Writes one file's change as git does. Nothing that it writes can steer a terminal.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use arq_files::{Kind, Stat};
use aws_lc_rs::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY};
use flate2::Compression;
use flate2::write::ZlibEncoder;
use serde::Serialize;
use similar::{Algorithm, DiffOp, DiffTag, capture_diff_slices_deadline, group_diff_ops};

use crate::model::text;

/// A larger file is named, and is in no patch.
pub const MAX_CONTENT: u64 = 8 << 20;
/// Past this, a file's patch is right and not the shortest.
const DIFF_TIMEOUT: Duration = Duration::from_secs(2);
const CONTEXT: usize = 3;
const LINK: u32 = 0o120_000;
const BASE85: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// For `git apply`. It may still land on a terminal, so a file with escapes counts as binary.
    Patch,
    /// In colour, with control characters spelled out.
    Terminal,
    /// Only the count of lines is wanted.
    Silent,
}

#[derive(PartialEq)]
pub struct Version {
    /// As git writes it.
    mode: u32,
    /// `None` if it is too large.
    pub content: Option<Vec<u8>>,
}

pub struct Change<'a> {
    pub path: &'a [u8],
    pub old: Option<Version>,
    pub new: Option<Version>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Form {
    Text,
    /// Text with control characters.
    Escapes,
    Binary,
    TooLarge,
}

#[derive(Serialize)]
pub struct FileChange {
    /// Quoted as by git.
    pub path: String,
    pub status: &'static str,
    pub form: Form,
    pub added: usize,
    pub removed: usize,
}

impl Version {
    pub fn new(stat: &Stat, content: Option<Vec<u8>>) -> Self {
        let mode = match stat.kind {
            Kind::Symlink(_) => LINK,
            _ if stat.mode & 0o100 != 0 => 0o100_755,
            _ => 0o100_644,
        };
        Self { mode, content }
    }

    pub fn is_link(&self) -> bool {
        self.mode == LINK
    }
}

/// A path as git prints it, except that letters beyond ASCII stay readable.
pub fn shown(path: &[u8]) -> String {
    let mut quoted = String::new();
    let octal = |bytes: &[u8]| String::from_iter(bytes.iter().map(|it| format!("\\{it:03o}")));
    for chunk in path.utf8_chunks() {
        for c in chunk.valid().chars() {
            match c {
                '"' | '\\' => quoted.extend(['\\', c]),
                c if text::is_unsafe_char(c) => {
                    quoted += &octal(c.encode_utf8(&mut [0; 4]).as_bytes())
                }
                c => quoted.push(c),
            }
        }
        quoted += &octal(chunk.invalid());
    }
    match quoted.as_bytes() == path {
        true => quoted,
        false => format!("\"{quoted}\""),
    }
}

fn form_of(content: &[u8]) -> Form {
    let steers = |line: &[u8]| {
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        line.utf8_chunks().any(|it| {
            it.valid()
                .contains(|c: char| c.is_control() && !matches!(c, '\t' | '\x0c'))
        })
    };
    match content {
        _ if content.contains(&0) => Form::Binary,
        _ if content.split(|&it| it == b'\n').any(steers) => Form::Escapes,
        _ => Form::Text,
    }
}

fn object_id(content: Option<&[u8]>) -> String {
    let Some(content) = content else {
        return "0".repeat(40);
    };
    let mut id = Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
    id.update(format!("blob {}\0", content.len()).as_bytes());
    id.update(content);
    hex::encode(id.finish())
}

struct Printer<'a> {
    style: Style,
    output: &'a mut dyn Write,
}

/// Each by its SGR parameter.
const BOLD: u8 = 1;
const PLAIN: u8 = 0;
const RED: u8 = 31;
const GREEN: u8 = 32;
const CYAN: u8 = 36;

impl Printer<'_> {
    fn line(&mut self, colour: u8, mark: &str, line: impl AsRef<[u8]>) -> io::Result<()> {
        let line = line.as_ref();
        match self.style {
            Style::Silent => Ok(()),
            Style::Patch => self
                .output
                .write_all(&[mark.as_bytes(), line, b"\n"].concat()),
            Style::Terminal => {
                let mut inert = String::new();
                for c in String::from_utf8_lossy(line).chars() {
                    match c {
                        '\r' => inert += "^M",
                        c if c != '\t' && text::is_unsafe_char(c) => {
                            inert += &format!("<U+{:04X}>", u32::from(c))
                        }
                        c => inert.push(c),
                    }
                }
                match colour {
                    PLAIN => write!(self.output, "{mark}{inert}\r\n"),
                    _ => write!(self.output, "\x1b[{colour}m{mark}{inert}\x1b[m\r\n"),
                }
            }
        }
    }

    fn lines(&mut self, colour: u8, mark: &str, lines: &[&[u8]]) -> io::Result<()> {
        for line in lines {
            self.line(colour, mark, line.strip_suffix(b"\n").unwrap_or(line))?;
            if !line.ends_with(b"\n") {
                self.line(PLAIN, "\\ No newline at end of file", "")?;
            }
        }
        Ok(())
    }

    fn hunk(&mut self, steps: &[DiffOp], old: &[&[u8]], new: &[&[u8]]) -> io::Result<()> {
        let Some(first) = steps.first() else {
            return Ok(());
        };
        let span =
            |start: usize, count: usize| format!("{},{count}", start + usize::from(count > 0));
        let before = span(
            first.old_range().start,
            steps.iter().map(|it| it.old_range().len()).sum(),
        );
        let after = span(
            first.new_range().start,
            steps.iter().map(|it| it.new_range().len()).sum(),
        );
        self.line(CYAN, "", format!("@@ -{before} +{after} @@"))?;
        for step in steps {
            if step.tag() == DiffTag::Equal {
                self.lines(PLAIN, " ", &old[step.old_range()])?;
            } else {
                self.lines(RED, "-", &old[step.old_range()])?;
                self.lines(GREEN, "+", &new[step.new_range()])?;
            }
        }
        Ok(())
    }

    /// One half of a binary patch: the content deflated, in lines of base 85 that begin with their length.
    fn literal(&mut self, content: &[u8]) -> io::Result<()> {
        self.line(PLAIN, "literal ", content.len().to_string())?;
        let mut deflated = ZlibEncoder::new(Vec::new(), Compression::fast());
        deflated.write_all(content)?;
        for run in deflated.finish()?.chunks(52) {
            let mut line = vec![BASE85[9 + run.len()]];
            for group in run.chunks(4) {
                let word = u32::from_be_bytes(std::array::from_fn(|at| {
                    group.get(at).copied().unwrap_or(0)
                }));
                line.extend(
                    (0..5)
                        .rev()
                        .map(|place| BASE85[(word / 85u32.pow(place) % 85) as usize]),
                );
            }
            self.line(PLAIN, "", line)?;
        }
        self.line(PLAIN, "", "")
    }
}

pub fn write(change: &Change<'_>, style: Style, output: &mut dyn Write) -> io::Result<FileChange> {
    let Change { path, old, new } = change;
    let mut summary = FileChange {
        path: shown(path),
        status: match (old, new) {
            (None, _) => "added",
            (_, None) => "deleted",
            _ => "modified",
        },
        form: Form::TooLarge,
        added: 0,
        removed: 0,
    };
    if old.iter().chain(new).any(|it| it.content.is_none()) {
        return Ok(summary);
    }
    let contents = [old, new].map(|it| it.as_ref().and_then(|it| it.content.as_deref()));
    let [before, after] = contents.map(Option::unwrap_or_default);
    summary.form = [form_of(before), form_of(after)]
        .into_iter()
        .max_by_key(|it| *it as u8)
        .unwrap_or(Form::Text);

    let mut printer = Printer { style, output };
    let [a, b] = [b"a/", b"b/"].map(|side| shown(&[side, *path].concat()));
    printer.line(BOLD, "diff --git ", format!("{a} {b}"))?;
    let mut same_mode = String::new();
    match (
        old.as_ref().map(|it| it.mode),
        new.as_ref().map(|it| it.mode),
    ) {
        (Some(old), Some(new)) if old == new => same_mode = format!(" {old:o}"),
        (Some(old), Some(new)) => {
            printer.line(BOLD, "old mode ", format!("{old:o}"))?;
            printer.line(BOLD, "new mode ", format!("{new:o}"))?;
        }
        (Some(old), None) => printer.line(BOLD, "deleted file mode ", format!("{old:o}"))?,
        (None, new) => printer.line(
            BOLD,
            "new file mode ",
            format!("{:o}", new.unwrap_or_default()),
        )?,
    }
    if before == after {
        return Ok(summary);
    }
    let is_binary =
        summary.form == Form::Binary || (summary.form == Form::Escapes && style == Style::Patch);
    if is_binary && style != Style::Patch {
        printer.line(PLAIN, "", "Binary files differ")?;
        return Ok(summary);
    } else if is_binary {
        let [from, to] = contents.map(object_id);
        printer.line(BOLD, "index ", format!("{from}..{to}{same_mode}"))?;
        printer.line(PLAIN, "", "GIT binary patch")?;
        printer.literal(after)?;
        printer.literal(before)?;
        return Ok(summary);
    }
    // The tab says where a name with a space ends.
    let end = if path.contains(&b' ') { "\t" } else { "" };
    for (mark, name, version) in [("--- ", a, old), ("+++ ", b, new)] {
        printer.line(
            BOLD,
            mark,
            if version.is_some() {
                name + end
            } else {
                "/dev/null".into()
            },
        )?;
    }
    let [old, new] =
        [before, after].map(|it| Vec::from_iter(it.split_inclusive(|&byte| byte == b'\n')));
    let steps = capture_diff_slices_deadline(
        Algorithm::Myers,
        &old,
        &new,
        Some(Instant::now() + DIFF_TIMEOUT),
    );
    for step in steps.iter().filter(|it| it.tag() != DiffTag::Equal) {
        summary.removed += step.old_range().len();
        summary.added += step.new_range().len();
    }
    for hunk in group_diff_ops(steps, CONTEXT) {
        printer.hunk(&hunk, &old, &new)?;
    }
    Ok(summary)
}
