//! Keeps the last lines of a program's output as inert text, in bounded memory.

use std::collections::VecDeque;

use crate::model::text;

/// The bytes of a line beyond this are dropped.
const MAX_LINE: usize = 1000;
const MAX_LINES: usize = 1000;
const MAX_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct Tail {
    lines: VecDeque<String>,
    bytes: usize,
    /// The line that has not ended yet.
    open: Vec<u8>,
    /// After a carriage return, which lets a progress bar draw over its line.
    is_rewound: bool,
    /// How many earlier lines have made room.
    pub omitted: u64,
}

impl Tail {
    /// All the lines of `text` that fit.
    pub fn of(text: &str) -> Vec<String> {
        let mut tail = Self::default();
        tail.push(text.as_bytes(), |_| {});
        tail.finish(|_| {})
    }

    /// Gives each line that `output` ends to `show`.
    pub fn push(&mut self, output: &[u8], show: impl Fn(&str)) {
        for &byte in output {
            match byte {
                b'\n' => self.end_line(&show),
                b'\r' => self.is_rewound = true,
                _ => {
                    if std::mem::take(&mut self.is_rewound) {
                        self.open.clear();
                    }
                    if self.open.len() < MAX_LINE {
                        self.open.push(byte);
                    }
                }
            }
        }
    }

    pub fn finish(&mut self, show: impl Fn(&str)) -> Vec<String> {
        self.end_line(show);
        std::mem::take(&mut self.lines).into()
    }

    /// The line that has not ended yet, unless it is blank.
    pub fn unfinished_line(&self) -> Option<String> {
        let plain = anstream::adapter::strip_bytes(&self.open).into_vec();
        Some(text::inert_line(String::from_utf8_lossy(&plain).trim_end()))
            .filter(|it| !it.is_empty())
    }

    fn end_line(&mut self, show: impl Fn(&str)) {
        let line = self.unfinished_line();
        self.open.clear();
        let Some(line) = line else {
            return;
        };
        show(&line);
        self.bytes += line.len();
        self.lines.push_back(line);
        while self.lines.len() > MAX_LINES || self.bytes > MAX_BYTES {
            self.bytes -= self.lines.pop_front().map_or(0, |line| line.len());
            self.omitted += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_as_a_terminal_would_leave_them_and_cannot_steer_one() {
        let output = "10%\r99%\rdone\r\n\n  \x1b[31mred\x1b[m\x07\n\x1b]0;title\x07last";
        assert_eq!(Tail::of(output), ["done", "  red", "last"]);
    }

    #[test]
    fn endless_output_keeps_its_end_within_the_bounds() {
        let mut tail = Tail::default();
        for _ in 0..500 {
            tail.push(&[b'x'; 3000], |_| {});
            tail.push(b"\n", |_| {});
        }
        tail.push(b"end", |_| {});
        let lines = tail.finish(|_| {});
        assert!(lines.concat().len() <= MAX_BYTES);
        assert_eq!(lines.last().unwrap(), "end");
        assert_eq!(tail.omitted + lines.len() as u64, 501);
    }
}
