//! The escape sequence or character that output has begun and not finished.
//!
//! A client that attaches now gets the rest of it, so it must be given the start. The states here
//! must be the parser's, or [`MAX_LENGTH`] would not bound what the parser keeps.

const ESC: u8 = 0x1b;
const MAX_LENGTH: usize = 4096;

#[derive(Debug, Default)]
pub struct PartialSequence {
    bytes: Vec<u8>,
}

/// What to do with a byte.
#[derive(Debug, Clone, Copy)]
pub enum Step {
    /// Give it to the parser.
    Plain,
    /// Keep it from the parser, which would store all of an overlong sequence.
    Skip,
    /// It ends a sequence that is not left to the parser.
    Own(Sequence),
}

/// The control sequences that the parser ignores, or does not bound.
#[derive(Debug, Clone, Copy)]
pub enum Sequence {
    /// REP.
    Repeat(usize),
    /// DECSTR.
    SoftReset,
    /// DECXCPR.
    ReportCursor,
    /// XTMODKEYS with no parameter.
    ResetOtherKeys,
}

impl Sequence {
    fn parse(parameters: &[u8], action: u8) -> Option<Self> {
        match (parameters, action) {
            (b"!", b'p') => Some(Self::SoftReset),
            (b"?6", b'n') => Some(Self::ReportCursor),
            (b">", b'm') => Some(Self::ResetOtherKeys),
            (_, b'b') if parameters.iter().all(|byte| matches!(byte, b'0'..=b';')) => {
                let digits = parameters.iter().take_while(|byte| byte.is_ascii_digit());
                let count = digits.fold(0_u16, |count, digit| {
                    count
                        .saturating_mul(10)
                        .saturating_add((digit - b'0').into())
                });
                Some(Self::Repeat(count.max(1).into()))
            }
            _ => None,
        }
    }
}

impl PartialSequence {
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    #[inline]
    pub fn push(&mut self, byte: u8) -> Step {
        if self.bytes.is_empty() && byte != ESC && byte.is_ascii() {
            return Step::Plain;
        }
        let mut step = Step::Plain;
        let goes_on = match (&self.bytes[..], byte) {
            // CAN and SUB cancel a sequence, and ESC starts the next.
            (_, 0x18 | 0x1a) => false,
            (_, ESC) => {
                self.bytes.clear();
                true
            }
            ([ESC, b']', ..], 0x07) => false,
            // A control character inside a sequence acts at once, and must not act again.
            ([ESC, ..], ..0x20) => return Step::Plain,
            // The parser takes this for the string's end, even inside a character.
            ([ESC, b'P', ..], 0x9c) => return Step::Skip,
            ([ESC, b']' | b'P' | b'X' | b'^' | b'_', ..], _) => true,
            ([ESC, ..], 0x7f..) => return Step::Plain,
            ([ESC], b'[' | b']' | b'P' | b'X' | b'^' | b'_') => true,
            ([ESC, b'[', parameters @ ..], 0x40..) => {
                step = Sequence::parse(parameters, byte).map_or(Step::Plain, Step::Own);
                false
            }
            ([ESC, b'[', ..], _) => true,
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
            step = Step::Skip;
        }
        step
    }
}
