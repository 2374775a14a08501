//! Encodes replies in place in the output buffer, giving each request exactly one.

use std::fs::Metadata;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::attrs;
use super::limits::MAX_PACKET;
use super::request::EXTENSIONS;
use super::status::{FAILURE, Status};

/// The type of a reply.
#[derive(Clone, Copy)]
pub enum Kind {
    Version = 2,
    Status = 101,
    Handle = 102,
    Data = 103,
    Name = 104,
    Attrs = 105,
    Extended = 201,
}

/// Length, type and id.
const HEADER: usize = 9;

#[derive(Default)]
pub struct Replies {
    /// Never shrinks, so that file data is read into it without clearing it first.
    buffer: Vec<u8>,
    end: usize,
}

impl Replies {
    pub fn waiting(&self) -> usize {
        self.end
    }

    pub fn flush(&mut self, output: &mut impl Write) -> io::Result<()> {
        let end = std::mem::take(&mut self.end);
        output.write_all(&self.buffer[..end])
    }

    pub fn version(&mut self) {
        // The version stands where other replies have their id.
        self.answer(3, |body| {
            for (name, version) in EXTENSIONS {
                body.string(name.as_bytes());
                body.string(version.as_bytes());
            }
            Ok(Kind::Version)
        });
    }

    /// Frames what `fill` writes. If it fails, its status is sent and what it wrote is not.
    pub fn answer(&mut self, id: u32, fill: impl FnOnce(&mut Self) -> Result<Kind, Status>) {
        let start = self.end;
        self.claim(HEADER);
        let mut outcome = fill(self);
        if self.end - start - 4 > MAX_PACKET {
            outcome = Err(Status::new(FAILURE, "Reply too long"));
        }
        let kind = outcome.unwrap_or_else(|status| {
            self.end = start + HEADER;
            self.status(&status)
        });
        self.set_length(start);
        self.buffer[start + 4] = kind as u8;
        self.buffer[start + 5..start + HEADER].copy_from_slice(&id.to_be_bytes());
    }

    pub fn status(&mut self, status: &Status) -> Kind {
        self.u32(status.code);
        self.string(status.message.as_bytes());
        self.string(b""); // The language tag.
        Kind::Status
    }

    /// Lets `read` put up to `limit` bytes straight into the reply.
    pub fn data(
        &mut self,
        limit: usize,
        read: impl FnOnce(&mut [u8]) -> io::Result<usize>,
    ) -> Result<Kind, Status> {
        let start = self.end;
        self.u32(0);
        let count = read(self.claim(limit))?;
        if count == 0 && limit > 0 {
            return Err(Status::END_OF_FILE);
        }
        self.end = start + 4 + count;
        self.set_length(start);
        Ok(Kind::Data)
    }

    /// A list of one name, without attributes.
    pub fn name(&mut self, path: &Path) -> Kind {
        self.u32(1);
        self.string(path.as_os_str().as_bytes());
        self.string(path.as_os_str().as_bytes());
        self.u32(0);
        Kind::Name
    }

    pub fn attrs(&mut self, metadata: &Metadata) -> Kind {
        self.u32(attrs::SIZE | attrs::OWNER | attrs::MODE | attrs::TIMES);
        self.u64(metadata.size());
        self.u32(metadata.uid());
        self.u32(metadata.gid());
        // The type bits are how a client tells folders, links and devices apart.
        self.u32(metadata.mode());
        for time in [metadata.atime(), metadata.mtime()] {
            self.u32(time.clamp(0, u32::MAX.into()) as u32);
        }
        Kind::Attrs
    }

    /// An extension's reply that is a row of numbers.
    pub fn numbers(&mut self, numbers: &[u64]) -> Kind {
        numbers.iter().for_each(|&number| self.u64(number));
        Kind::Extended
    }

    /// A string made of whatever `fill` writes.
    pub fn nested(&mut self, fill: impl FnOnce(&mut Self)) {
        let start = self.end;
        self.u32(0);
        fill(self);
        self.set_length(start);
    }

    pub fn string(&mut self, bytes: &[u8]) {
        self.u32(bytes.len() as u32);
        self.raw(bytes);
    }

    pub fn u32(&mut self, value: u32) {
        self.raw(&value.to_be_bytes());
    }

    fn u64(&mut self, value: u64) {
        self.raw(&value.to_be_bytes());
    }

    pub fn raw(&mut self, bytes: &[u8]) {
        self.claim(bytes.len()).copy_from_slice(bytes);
    }

    fn claim(&mut self, count: usize) -> &mut [u8] {
        let start = self.end;
        self.end += count;
        if self.buffer.len() < self.end {
            self.buffer.resize(self.end, 0);
        }
        &mut self.buffer[start..self.end]
    }

    /// Writes at `start` the length of everything after that field.
    fn set_length(&mut self, start: usize) {
        let length = (self.end - start - 4) as u32;
        self.buffer[start..start + 4].copy_from_slice(&length.to_be_bytes());
    }
}
