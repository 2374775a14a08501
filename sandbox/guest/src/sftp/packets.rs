//! Cuts the client's byte stream into packets, which are lent straight from the read buffer.

use std::io::{self, Read};

use super::limits::MAX_PACKET;
use super::request::Malformed;

const MAX_FRAME: usize = 4 + MAX_PACKET;

pub struct Packets {
    buffer: Vec<u8>,
    /// `buffer[start..end]` has been read but not yet taken.
    start: usize,
    end: usize,
}

impl Packets {
    pub fn new() -> Self {
        Self {
            buffer: vec![0; 4 * MAX_FRAME],
            start: 0,
            end: 0,
        }
    }

    /// The next packet, if all of it has arrived.
    pub fn take(&mut self) -> Result<Option<&[u8]>, Malformed> {
        let Some((length, rest)) = self.buffer[self.start..self.end].split_first_chunk() else {
            return Ok(None);
        };
        let length = u32::from_be_bytes(*length) as usize;
        if length > MAX_PACKET {
            return Err(Malformed::TooLong);
        }
        let packet = rest.get(..length);
        if packet.is_some() {
            self.start += 4 + length;
        }
        Ok(packet)
    }

    /// Waits for more input once `take` has run dry. Returns false at a clean end of the stream.
    pub fn refill(&mut self, input: &mut impl Read) -> io::Result<bool> {
        // A partial packet is moved only when the rest of it might not fit where it is.
        if self.start == self.end || self.buffer.len() - self.start < MAX_FRAME {
            self.buffer.copy_within(self.start..self.end, 0);
            self.end -= self.start;
            self.start = 0;
        }
        loop {
            match input.read(&mut self.buffer[self.end..]) {
                Ok(0) if self.start == self.end => return Ok(false),
                Ok(0) => return Err(Malformed::Truncated.into()),
                Ok(count) => {
                    self.end += count;
                    return Ok(true);
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    }
}
