//! Takes some accounts' oldest lines out of a segment, and leaves a mark in their place.
//!
//! Every function here blocks on the disk.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};
use std::path::Path;

use serde::Deserialize;

use super::files::Segment;
use super::line::{Draft, Header};
use crate::audit::account::{Account, Subaccount, Usage};
use crate::audit::event::Event;
use crate::audit::sandbox_ref::SandboxRef;

/// How many of one account's sandboxes get a mark of their own in a segment. The rest share one.
const MAX_MARKS: usize = 64;

/// Whose bytes a segment holds.
#[derive(Default)]
pub struct Tally {
    pub all: Usage<Account>,
    /// All but the marks, which stay until the segment expires.
    pub droppable: Usage<Subaccount>,
}

impl Tally {
    pub fn of(segment: &Segment) -> io::Result<Self> {
        let mut tally = Self::default();
        for_each_line(segment, |line| {
            let header = Header::parse(line);
            let part = subaccount_of(header.as_ref());
            if !header.is_some_and(|header| is_mark(&header)) {
                *tally.droppable.entry(part.clone()).or_default() += line.len() as u64;
            }
            *tally.all.entry(part.account).or_default() += line.len() as u64;
            Ok(())
        })?;
        Ok(tally)
    }
}

/// Copies `segments` to `output`, without the oldest lines of the subaccounts in `excess`. What
/// is dropped is subtracted from `excess`. `dir` is for a temporary file.
pub fn thin<'a>(
    segments: impl IntoIterator<Item = &'a Segment>,
    excess: &mut Usage<Subaccount>,
    dir: &Path,
    output: &mut File,
) -> io::Result<()> {
    // The marks come first, and are known last.
    let mut kept = BufWriter::new(tempfile::tempfile_in(dir)?);
    let mut marks = Marks::default();
    for segment in segments {
        for_each_line(segment, |line| {
            let header = Header::parse(line);
            if let Some(header) = header.as_ref().filter(|header| is_mark(header)) {
                marks.add(header, Gap::of_mark(header, line));
                return Ok(());
            }
            match excess.get_mut(&subaccount_of(header.as_ref())) {
                Some(left) if *left > 0 => {
                    *left = left.saturating_sub(line.len() as u64);
                    if let Some(header) = &header {
                        marks.add(header, Gap::of_line(header));
                    }
                    Ok(())
                }
                _ => kept.write_all(line),
            }
        })?;
    }
    marks.write(output)?;
    let mut kept = kept.into_inner()?;
    kept.rewind()?;
    io::copy(&mut kept, output)?;
    Ok(())
}

/// Gives each line with its end, which a torn last line is given here.
fn for_each_line(
    segment: &Segment,
    mut visit: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let mut file = BufReader::with_capacity(64 << 10, File::open(&segment.path)?);
    let mut line = Vec::new();
    while file.read_until(b'\n', &mut line)? > 0 {
        if !line.ends_with(b"\n") {
            line.push(b'\n');
        }
        visit(&line)?;
        line.clear();
    }
    Ok(())
}

/// A line that cannot be read is nobody's.
fn subaccount_of(header: Option<&Header<'_>>) -> Subaccount {
    match header {
        Some(header) => Subaccount::new(header.account(), header.sandbox_id.clone()),
        None => Subaccount::new(Account::Anonymous, None),
    }
}

fn is_mark(header: &Header<'_>) -> bool {
    header.event == "dropped"
}

/// Lines that are gone: how many, and the times of the first and the last.
#[derive(Deserialize)]
struct Gap {
    count: u64,
    time: String,
    until: String,
}

impl Gap {
    fn of_line(header: &Header<'_>) -> Self {
        Self {
            count: 1,
            time: header.time.into(),
            until: header.time.into(),
        }
    }

    fn of_mark(header: &Header<'_>, line: &[u8]) -> Self {
        serde_json::from_slice(line).unwrap_or_else(|_| Self::of_line(header))
    }
}

#[derive(Default)]
struct Marks(BTreeMap<Account, BTreeMap<Option<SandboxRef>, Gap>>);

impl Marks {
    fn add(&mut self, header: &Header<'_>, gap: Gap) {
        let gaps = self.0.entry(header.account()).or_default();
        let mut sandbox = header.sandbox();
        if gaps.len() >= MAX_MARKS && !gaps.contains_key(&sandbox) {
            sandbox = None;
        }
        match gaps.get_mut(&sandbox) {
            Some(earlier) => {
                earlier.count = earlier.count.saturating_add(gap.count);
                earlier.until = gap.until;
            }
            None => {
                gaps.insert(sandbox, gap);
            }
        }
    }

    fn write(self, output: &mut File) -> io::Result<()> {
        let mut lines = Vec::new();
        for (account, gaps) in self.0 {
            for (sandbox, Gap { count, time, until }) in gaps {
                let mark = Draft::new(sandbox.as_ref(), &Event::Dropped { count, until });
                lines.push(mark.charged_to(&account).line_at(&time)?);
            }
        }
        // Lines differ first in their time.
        lines.sort();
        output.write_all(&lines.concat())
    }
}
