//! One recording's file, in asciicast v2: output and resizes, never input.
//!
//! Every function here blocks on the disk.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use arq_wire::WindowSize;
use bytes::Bytes;
use serde::Serialize;

use crate::audit::json;

/// The label of the marker with which a full recording ends.
const FULL: &str = "the recording reached its size limit here";
/// The bytes that are kept free for that marker.
const RESERVE: u64 = 96;

/// Something that a terminal showed or underwent.
pub enum Change {
    Output(Bytes),
    Resize(WindowSize),
    Marker(&'static str),
}

#[derive(Serialize)]
struct Header<'a> {
    version: u8,
    height: u16,
    timestamp: i64,
    title: &'a str,
    width: u16,
}

pub struct Cast {
    file: File,
    /// The bytes that it may still grow by. `None` once it has ended with its marker.
    room: Option<u64>,
    /// The recording's own time at `clock_at`, which is that of its latest change.
    clock: Duration,
    clock_at: Instant,
    /// The start of a character whose rest has not come yet.
    partial: Vec<u8>,
}

impl Cast {
    pub fn begin(mut file: File, size: WindowSize, title: &str, limit: u64) -> io::Result<Self> {
        let (width, height) = dimensions(size);
        let header = json::line(&Header {
            version: 2,
            height,
            timestamp: jiff::Timestamp::now().as_second(),
            title,
            width,
        })?;
        file.write_all(&header)?;
        let room = limit.saturating_sub(header.len() as u64);
        Ok(Self::new(file, Some(room), Duration::ZERO))
    }

    /// Goes on with a recording that began `age` ago, after its last whole line. `None` if it has
    /// not even a header.
    pub fn resume(file: File, age: Duration, limit: u64) -> io::Result<Option<Self>> {
        let length = whole_length(&file)?;
        if length == 0 {
            return Ok(None);
        }
        file.set_len(length)?;
        let mut end = vec![0; length.min(RESERVE) as usize];
        file.read_exact_at(&mut end, length.saturating_sub(RESERVE))?;
        let is_full = end.ends_with(format!("\"m\",\"{FULL}\"]\n").as_bytes());
        let room = (!is_full).then(|| limit.saturating_sub(length));
        Ok(Some(Self::new(file, room, age)))
    }

    fn new(file: File, room: Option<u64>, clock: Duration) -> Self {
        Self {
            file,
            room,
            clock,
            clock_at: Instant::now(),
            partial: Vec::new(),
        }
    }

    pub fn is_full(&self) -> bool {
        self.room.is_none()
    }

    /// Makes the next change end it, as if it had reached its limit.
    pub fn take_room_away(&mut self) {
        self.room = self.room.map(|_| 0);
    }

    /// Appends the changes, each with the time at which it came. Returns the bytes written.
    pub fn append(&mut self, changes: Vec<(Instant, Change)>) -> io::Result<u64> {
        let mut lines = Vec::new();
        for (at, change) in changes {
            let Some(room) = self.room else {
                break;
            };
            let seconds = self.advance_to(at).as_secs_f64();
            let (code, data) = self.encode(change);
            if data.is_empty() {
                continue;
            }
            let line = json::line(&(seconds, code, data))?;
            self.room = room
                .checked_sub(line.len() as u64)
                .filter(|left| *left >= RESERVE);
            match self.room {
                Some(_) => lines.extend(line),
                None => lines.extend(json::line(&(seconds, "m", FULL))?),
            }
        }
        self.file.write_all(&lines)?;
        Ok(lines.len() as u64)
    }

    /// The clock never goes back, though a resize can overtake output on the way here.
    fn advance_to(&mut self, at: Instant) -> Duration {
        self.clock += at.saturating_duration_since(self.clock_at);
        self.clock_at = self.clock_at.max(at);
        self.clock
    }

    /// The code and the data of the change's line.
    fn encode(&mut self, change: Change) -> (&'static str, String) {
        match change {
            Change::Output(output) => ("o", self.whole_characters(&output)),
            Change::Resize(size) => {
                let (width, height) = dimensions(size);
                ("r", format!("{width}x{height}"))
            }
            Change::Marker(label) => {
                self.partial.clear();
                ("m", label.into())
            }
        }
    }

    fn whole_characters(&mut self, output: &[u8]) -> String {
        let mut bytes = std::mem::take(&mut self.partial);
        bytes.extend_from_slice(output);
        let last = bytes
            .utf8_chunks()
            .last()
            .map_or(&[][..], |chunk| chunk.invalid());
        if str::from_utf8(last).is_err_and(|error| error.error_len().is_none()) {
            self.partial = bytes.split_off(bytes.len() - last.len());
        }
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

/// Width and height. A client without a real terminal reports zero, which players refuse.
fn dimensions(size: WindowSize) -> (u16, u16) {
    if size.columns.min(size.rows) == 0 {
        (80, 24)
    } else {
        (size.columns, size.rows)
    }
}

/// The length of the file without a torn last line.
pub fn whole_length(file: &File) -> io::Result<u64> {
    let mut end = file.metadata()?.len();
    let mut block = vec![0; 64 << 10];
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
