//! Lists a folder in batches, describing each entry as `ls -l` would.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, Metadata, ReadDir};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use jiff::Timestamp;
use jiff::tz::Offset;
use rustix::fs::FileType;
use rustix::time::{ClockId, clock_gettime};

use super::reply::{Kind, Replies};
use super::status::Status;
use crate::accounts;

/// Even with the longest names, this many entries fit in a packet.
const BATCH: usize = 100;
const DAY: i64 = 86_400;
const MONTHS: [&str; 12] = [
    "Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec",
];

pub struct Listing {
    /// Entries for the next batch; at first `.` and `..`, which `ReadDir` leaves out.
    ready: Vec<(OsString, Metadata)>,
    entries: ReadDir,
    users: HashMap<u32, String>,
    groups: HashMap<u32, String>,
}

impl Listing {
    pub fn open(path: &Path) -> io::Result<Self> {
        let dot = |name: &str| Some((name.into(), path.join(name).metadata().ok()?));
        Ok(Self {
            entries: fs::read_dir(path)?,
            ready: [".", ".."].into_iter().filter_map(dot).collect(),
            users: HashMap::new(),
            groups: HashMap::new(),
        })
    }

    pub fn next_batch(&mut self, body: &mut Replies) -> Result<Kind, Status> {
        while self.ready.len() < BATCH
            && let Some(entry) = self.entries.next()
        {
            let entry = entry?;
            // An entry may be deleted between being listed and being examined.
            if let Ok(metadata) = entry.metadata() {
                self.ready.push((entry.file_name(), metadata));
            }
        }
        if self.ready.is_empty() {
            return Err(Status::END_OF_FILE);
        }
        let now = clock_gettime(ClockId::Realtime).tv_sec;
        body.u32(self.ready.len() as u32);
        for (name, metadata) in self.ready.drain(..) {
            let columns = format!(
                "{}  {:3} {:8} {:8} {:8} {} ",
                mode_column(metadata.mode()),
                metadata.nlink(),
                account(&mut self.users, metadata.uid(), accounts::user_name),
                account(&mut self.groups, metadata.gid(), accounts::group_name),
                metadata.size(),
                date_column(metadata.mtime(), now),
            );
            body.string(name.as_bytes());
            body.nested(|long_name| {
                long_name.raw(columns.as_bytes());
                long_name.raw(name.as_bytes());
            });
            body.attrs(&metadata);
        }
        Ok(Kind::Name)
    }
}

fn account(known: &mut HashMap<u32, String>, id: u32, look_up: fn(u32) -> Option<String>) -> &str {
    known
        .entry(id)
        .or_insert_with(|| look_up(id).unwrap_or_else(|| id.to_string()))
}

fn mode_column(mode: u32) -> String {
    let mut column = String::from(match FileType::from_raw_mode(mode) {
        FileType::RegularFile => '-',
        FileType::Directory => 'd',
        FileType::Symlink => 'l',
        FileType::Fifo => 'p',
        FileType::Socket => 's',
        FileType::CharacterDevice => 'c',
        FileType::BlockDevice => 'b',
        FileType::Unknown => '?',
    });
    for (shift, special, letter) in [(6, 0o4000, 's'), (3, 0o2000, 's'), (0, 0o1000, 't')] {
        let bits = mode >> shift;
        column.push(if bits & 4 != 0 { 'r' } else { '-' });
        column.push(if bits & 2 != 0 { 'w' } else { '-' });
        column.push(match (mode & special != 0, bits & 1 != 0) {
            (true, true) => letter,
            (true, false) => letter.to_ascii_uppercase(),
            (false, true) => 'x',
            (false, false) => '-',
        });
    }
    column
}

/// The date in UTC, with the time of day if it is in the last half year and the year otherwise.
fn date_column(time: i64, now: i64) -> String {
    // The calendar repeats every 400 years. Counting those apart keeps any time within jiff's range.
    const CYCLE: i64 = 146_097 * DAY;
    let within_cycle = Timestamp::from_second(time.rem_euclid(CYCLE)).unwrap_or_default();
    let date = Offset::UTC.to_datetime(within_cycle);
    let day = format!("{} {:2}", MONTHS[date.month() as usize - 1], date.day());
    if (0..365 * DAY / 2).contains(&now.saturating_sub(time)) {
        format!("{day} {:02}:{:02}", date.hour(), date.minute())
    } else {
        let year = i64::from(date.year()) + 400 * time.div_euclid(CYCLE);
        format!("{day}  {year}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn modes_show_special_types_and_bits() {
        assert_eq!(mode_column(0o104_755), "-rwsr-xr-x");
        assert_eq!(mode_column(0o041_777), "drwxrwxrwt");
        assert_eq!(mode_column(0o142_640), "srw-r-S---");
        assert_eq!(mode_column(0o060_600), "brw-------");
    }

    #[test]
    fn only_recent_dates_show_the_time_of_day() {
        let leap_day = 1_709_210_096;
        assert_eq!(date_column(leap_day, leap_day + DAY), "Feb 29 12:34");
        assert_eq!(date_column(leap_day, leap_day - 1), "Feb 29  2024");
        assert_eq!(date_column(0, leap_day), "Jan  1  1970");
        assert_eq!(date_column(-1, leap_day), "Dec 31  1969");
        assert_eq!(date_column(i64::MAX, 0), "Dec  4  292277026596");
    }
}
