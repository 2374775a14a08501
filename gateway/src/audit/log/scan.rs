//! Searches the log in short steps, between which a reader holds no thread and can leave.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Take};

use memchr::memmem::Finder;
use memchr::{memchr, memrchr};

/// The bytes that one step reads, and then on to the end of a line.
const STEP: u64 = 512 << 10;

pub struct Scan {
    files: VecDeque<BufReader<Take<File>>>,
    text: Finder<'static>,
}

impl Scan {
    /// A search for the lines that hold `text`, which is far cheaper than parsing them all.
    pub fn new(files: impl IntoIterator<Item = Take<File>>, text: &str) -> Self {
        Self {
            files: files.into_iter().map(BufReader::new).collect(),
            text: Finder::new(text).into_owned(),
        }
    }

    pub fn is_done(&self) -> bool {
        self.files.is_empty()
    }

    /// Reads the next block, and gives `found` each line of it that holds the text. Blocks on the disk.
    pub fn step(&mut self, mut found: impl FnMut(&[u8])) -> io::Result<()> {
        let Some(file) = self.files.front_mut() else {
            return Ok(());
        };
        let mut block = Vec::with_capacity(STEP as usize + 1024);
        file.by_ref().take(STEP).read_to_end(&mut block)?;
        if file.read_until(b'\n', &mut block)? == 0 {
            self.files.pop_front();
        }
        let mut rest = &block[..];
        while let Some(at) = self.text.find(rest) {
            let start = memrchr(b'\n', &rest[..at]).map_or(0, |before| before + 1);
            let end = memchr(b'\n', &rest[at..]).map_or(rest.len(), |after| at + after);
            found(&rest[start..end]);
            let Some(after) = rest.get(end + 1..) else {
                break;
            };
            rest = after;
        }
        Ok(())
    }
}
