//! Finds status reports, and the query for them, in a program's output, however that is split.

use std::borrow::Cow;

const START: &[u8] = b"\x1b]7501;";
const FULL_RESET: u8 = b'c';
const ESC: u8 = 0x1b;
const BEL: u8 = 0x07;
/// A longer report is dropped.
const MAX_REPORT: usize = 4096;

#[derive(Debug, PartialEq)]
pub enum Found {
    Query,
    /// The text between `7501;` and the sequence's end.
    Report(String),
    FullReset,
}

#[derive(Default)]
pub struct Scanner {
    /// How many bytes of [`START`] have just been seen.
    matched: usize,
    body: Vec<u8>,
}

impl Scanner {
    /// Returns `output` without the `?` of any query. No attached terminal then answers that, so the
    /// program gets the guest's answer alone.
    pub fn scan<'a>(&mut self, output: &'a [u8], found: &mut Vec<Found>) -> Cow<'a, [u8]> {
        let mut passed = Cow::Borrowed(output);
        if self.matched == 0 && !output.contains(&ESC) {
            return passed;
        }
        for (at, &byte) in output.iter().enumerate() {
            if self.matched == START.len() && self.body.is_empty() && byte == b'?' {
                let removed = output.len() - passed.len();
                passed.to_mut().remove(at - removed);
                found.push(Found::Query);
                self.matched = 0;
            } else {
                found.extend(self.push(byte));
            }
        }
        passed
    }

    fn push(&mut self, byte: u8) -> Option<Found> {
        if self.matched < START.len() {
            let is_reset = self.matched == 1 && byte == FULL_RESET;
            self.matched = match byte == START[self.matched] {
                true => self.matched + 1,
                false => usize::from(byte == ESC),
            };
            return is_reset.then_some(Found::FullReset);
        }
        if !byte.is_ascii_control() && self.body.len() < MAX_REPORT {
            self.body.push(byte);
            return None;
        }
        self.matched = usize::from(byte == ESC);
        let body = std::mem::take(&mut self.body);
        let is_whole = matches!(byte, BEL | ESC);
        is_whole.then(|| Found::Report(String::from_utf8_lossy(&body).into_owned()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_that_is_split_anywhere_gives_the_same() {
        let output = b"a\x1b\x1b]7501;?\x07\x1b[c\x1b]7501;state=done\x1b\\\x1b]7501;?\x1b\\\x1bc\x1b]75010;x\x07";
        for at in 0..output.len() {
            let (mut scanner, mut found) = (Scanner::default(), Vec::new());
            let (first, second) = output.split_at(at);
            let passed = [first, second]
                .map(|part| scanner.scan(part, &mut found))
                .concat();
            let report = Found::Report("state=done".into());
            assert_eq!(
                found,
                [Found::Query, report, Found::Query, Found::FullReset],
                "{at}"
            );
            assert!(
                passed
                    .iter()
                    .eq(output.iter().filter(|&&byte| byte != b'?')),
                "{at}"
            );
        }
    }

    #[test]
    fn a_report_that_is_too_long_or_cancelled_is_dropped() {
        let (mut scanner, mut found) = (Scanner::default(), Vec::new());
        let long = format!("\x1b]7501;{}\x07\x1b]7501;a\x18\x07", "x".repeat(100_000));
        scanner.scan(long.as_bytes(), &mut found);
        assert_eq!(found, []);
    }
}
