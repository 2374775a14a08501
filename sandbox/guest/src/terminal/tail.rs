//! The escape sequence or character that output has begun and not finished.
//!
//! A client that attaches now gets the rest of it, so it must be given the start.

const ESC: u8 = 0x1b;
const MAX_LENGTH: usize = 4096;

#[derive(Debug, Default)]
pub struct PartialSequence {
    bytes: Vec<u8>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    Plain,
    /// The end of a full reset (RIS), of which vt100 tells nobody.
    Reset,
    /// Part of an overlong sequence, all of which vt100 would keep.
    Excess,
}

impl PartialSequence {
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn push(&mut self, byte: u8) -> Step {
        let is_reset = self.bytes == [ESC] && byte == b'c';
        let goes_on = match (&self.bytes[..], byte) {
            // CAN and SUB cancel a sequence, and ESC starts the next.
            (_, 0x18 | 0x1a) => false,
            (_, ESC) => {
                self.bytes.clear();
                true
            }
            ([ESC], b'[' | b']' | b'P' | b'X' | b'^' | b'_') => true,
            ([ESC, b'[', ..], _) => !(0x40..=0x7e).contains(&byte),
            ([ESC, b']', ..], _) => byte != 0x07,
            ([ESC, b'P' | b'X' | b'^' | b'_', ..], _) => true,
            ([ESC, ..], _) => byte < 0x30,
            (_, 0xc2..=0xf4) => {
                self.bytes.clear();
                true
            }
            ([lead, rest @ ..], 0x80..=0xbf) => rest.len() + 2 < lead.leading_ones() as usize,
            _ => false,
        };
        if !goes_on {
            self.bytes.clear();
        } else if self.bytes.len() < MAX_LENGTH {
            self.bytes.push(byte);
        } else {
            return Step::Excess;
        }
        if is_reset { Step::Reset } else { Step::Plain }
    }
}
