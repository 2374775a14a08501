//! Keeps the bounded table of the files and folders that a client has open.

use std::collections::HashMap;
use std::io;

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use super::file::OpenFile;
use super::listing::Listing;
use super::status::{FAILURE, Status};

const MAX_HANDLES: u64 = 4096;
/// Descriptors for the standard streams, their copies and the files a request opens in passing.
const RESERVED: u64 = 8;
const INVALID: Status = Status::new(FAILURE, "Invalid handle");

pub enum Opened {
    File(OpenFile),
    Folder(Listing),
}

pub struct Handles {
    open: HashMap<[u8; 8], Opened>,
    /// Handles are not reused, so a stale one cannot reach another file.
    issued: u64,
    limit: u64,
}

impl Handles {
    pub fn new() -> Self {
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Self {
            open: HashMap::new(),
            issued: 0,
            limit: descriptors.saturating_sub(RESERVED).clamp(1, MAX_HANDLES),
        }
    }

    pub fn limit(&self) -> u64 {
        self.limit
    }

    /// Calls `open` only if there is room, so that a refused request truncates nothing.
    pub fn add(&mut self, open: impl FnOnce() -> io::Result<Opened>) -> Result<[u8; 8], Status> {
        if self.open.len() as u64 >= self.limit {
            return Err(Errno::MFILE.into());
        }
        let handle = self.issued.to_be_bytes();
        self.open.insert(handle, open()?);
        self.issued += 1;
        Ok(handle)
    }

    pub fn file(&self, handle: &[u8]) -> Result<&OpenFile, Status> {
        match self.open.get(handle) {
            Some(Opened::File(file)) => Ok(file),
            _ => Err(INVALID),
        }
    }

    pub fn folder(&mut self, handle: &[u8]) -> Result<&mut Listing, Status> {
        match self.open.get_mut(handle) {
            Some(Opened::Folder(listing)) => Ok(listing),
            _ => Err(INVALID),
        }
    }

    pub fn close(&mut self, handle: &[u8]) -> Result<(), Errno> {
        match self.open.remove(handle) {
            Some(Opened::File(file)) => file.close(),
            Some(Opened::Folder(_)) => Ok(()),
            // OpenSSH answers "no such file" here, and "failure" to any other use of a bad handle.
            None => Err(Errno::NOENT),
        }
    }
}
