//! Writes one recording in asciicast v2: output and resizes, never input.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arq_wire::WindowSize;
use serde_json::json;

use super::as_text;

const FULL: &str = "the recording reached its size limit here";
/// Kept free for the marker that says so.
const RESERVE: u64 = 96;

pub struct AsciicastWriter {
    /// `None` once it is full or cannot be written.
    file: Option<File>,
    pub(super) path: Option<Arc<PathBuf>>,
    room: u64,
    /// The recording's own time at an instant.
    clock: (Duration, Instant),
    /// The start of a character whose rest has not come yet.
    partial: Vec<u8>,
}

fn dimensions(size: WindowSize) -> (u16, u16) {
    if size.columns.min(size.rows) == 0 {
        (80, 24)
    } else {
        (size.columns, size.rows)
    }
}

impl AsciicastWriter {
    pub(super) fn begin(
        mut file: File,
        size: WindowSize,
        title: &str,
        limit: u64,
    ) -> io::Result<Self> {
        let (width, height) = dimensions(size);
        let rest = as_text(
            &json!({ "width": width, "height": height, "timestamp": jiff::Timestamp::now().as_second(), "title": title }),
        );
        let header = rest.replacen('{', "{\"version\":2,", 1) + "\n";
        file.write_all(header.as_bytes())?;
        Ok(Self {
            file: Some(file),
            path: None,
            room: limit.saturating_sub(header.len() as u64),
            clock: (Duration::ZERO, Instant::now()),
            partial: Vec::new(),
        })
    }

    /// Goes on with a recording that began `age` ago, after its last whole line.
    pub(super) fn resume(file: File, age: Duration, limit: u64) -> io::Result<Self> {
        let length = whole_length(&file)?;
        file.set_len(length)?;
        let mut end = vec![0; length.min(RESERVE) as usize];
        file.read_exact_at(&mut end, length.saturating_sub(RESERVE))?;
        let is_full = end.ends_with(format!("\"m\",\"{FULL}\"]\n").as_bytes());
        Ok(Self {
            file: (!is_full).then_some(file),
            path: None,
            room: limit.saturating_sub(length),
            clock: (age, Instant::now()),
            partial: Vec::new(),
        })
    }

    pub fn output(&mut self, output: &[u8]) {
        if self.file.is_none() {
            return;
        }
        let mut bytes = std::mem::take(&mut self.partial);
        bytes.extend_from_slice(output);
        let last = bytes
            .utf8_chunks()
            .last()
            .map_or(&[][..], |chunk| chunk.invalid());
        if str::from_utf8(last).is_err_and(|error| error.error_len().is_none()) {
            self.partial = bytes.split_off(bytes.len() - last.len());
        }
        if !bytes.is_empty() {
            self.event("o", &String::from_utf8_lossy(&bytes));
        }
    }

    pub fn resize(&mut self, size: WindowSize) {
        let (width, height) = dimensions(size);
        self.event("r", &format!("{width}x{height}"));
    }

    pub fn marker(&mut self, label: &str) {
        self.partial.clear();
        self.event("m", label);
    }

    fn event(&mut self, kind: &str, data: &str) {
        let Some(mut file) = self.file.take() else {
            return;
        };
        let time = (self.clock.0 + self.clock.1.elapsed()).as_secs_f64();
        let line = |kind, data| format!("[{time:.6},\"{kind}\",{}]\n", as_text(&json!(data)));
        let wanted = line(kind, data);
        let fits = wanted.len() as u64 + RESERVE <= self.room;
        self.room = self.room.saturating_sub(wanted.len() as u64);
        match file.write_all(if fits { wanted } else { line("m", FULL) }.as_bytes()) {
            Ok(()) => self.file = fits.then_some(file),
            Err(error) => tracing::error!(%error, "cannot write a recording; it ends here"),
        }
    }
}

/// The length of the file without a torn last line.
pub(super) fn whole_length(file: &File) -> io::Result<u64> {
    let (mut end, mut block) = (file.metadata()?.len(), vec![0; 64 << 10]);
    while end > 0 {
        let start = end.saturating_sub(block.len() as u64);
        let block = &mut block[..(end - start) as usize];
        file.read_exact_at(block, start)?;
        if let Some(at) = memchr::memrchr(b'\n', block) {
            return Ok(start + at as u64 + 1);
        }
        end = start;
    }
    Ok(0)
}
