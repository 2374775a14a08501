//! Picks the wrapper's notes out of a stream, and passes every other byte on.

use bytes::{Buf, Bytes};
use memchr::memmem;

/// Starts a note. It is not valid UTF-8, and no terminal setting rewrites it.
const LEAD: u8 = 0o367;
const END: u8 = b';';
const MAX_MARKER_TEXT: usize = 32;

#[derive(Debug, PartialEq)]
pub enum Token {
    Data(Bytes),
    Marker(String),
    /// A note whose start had been passed on as data, or which has no end.
    Garbled,
}

pub struct MarkerDecoder {
    opening: Vec<u8>,
    unread: Bytes,
    /// How many bytes at the start of `unread` were passed on by [`MarkerDecoder::flush`].
    flushed: usize,
}

impl MarkerDecoder {
    pub fn new(mark: &str) -> Self {
        Self {
            opening: [&[LEAD], mark.as_bytes()].concat(),
            unread: Bytes::new(),
            flushed: 0,
        }
    }

    pub fn push(&mut self, chunk: Bytes) {
        self.unread = if self.unread.is_empty() {
            chunk
        } else {
            [&self.unread[..], &chunk].concat().into()
        };
    }

    /// `None` when more input is needed.
    pub fn next(&mut self) -> Option<Token> {
        let data =
            memmem::find(&self.unread, &self.opening).unwrap_or_else(|| self.possible_opening());
        if data > 0 {
            let passed = std::mem::take(&mut self.flushed);
            return Some(Token::Data(self.unread.split_to(data).slice(passed..)));
        }
        let text = self.unread.strip_prefix(&*self.opening)?;
        match memchr::memchr(END, text) {
            _ if self.flushed > 0 => Some(Token::Garbled),
            Some(length) => {
                let note = String::from_utf8_lossy(&text[..length]).into_owned();
                self.unread.advance(self.opening.len() + length + 1);
                Some(Token::Marker(note))
            }
            None => (text.len() > MAX_MARKER_TEXT).then_some(Token::Garbled),
        }
    }

    /// Where a tail starts that more input could turn into an opening; else the length.
    fn possible_opening(&self) -> usize {
        let from = self.unread.len().saturating_sub(self.opening.len());
        let lead = memchr::memrchr(LEAD, &self.unread[from..]).map(|at| from + at);
        lead.filter(|&at| self.opening.starts_with(&self.unread[at..]))
            .unwrap_or(self.unread.len())
    }

    /// Whether bytes are held back that may be the program's own.
    pub fn is_holding(&self) -> bool {
        self.flushed < self.unread.len() && self.unread.len() < self.opening.len()
    }

    /// Gives up the held bytes, for a program that wrote them and now waits for an answer.
    pub fn flush(&mut self) -> Bytes {
        let passed = std::mem::replace(&mut self.flushed, self.unread.len());
        self.unread.slice(passed..)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_note_that_was_partly_passed_on_is_not_taken_for_whole() {
        let mut markers = MarkerDecoder::new("MARK");
        markers.push(Bytes::from_static(b"\xf7M"));
        assert_eq!((markers.next(), markers.is_holding()), (None, true));
        assert_eq!(markers.flush(), &b"\xf7M"[..]);
        markers.push(Bytes::from_static(b"ARK=0;"));
        assert_eq!(markers.next(), Some(Token::Garbled));
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn data_is_whole_wherever_the_stream_is_cut(
            data in prop::collection::vec(prop::sample::select(&b"\xf7MAR;x"[..]), 0..40),
            step in 1usize..12,
            impatient: bool,
        ) {
            let stream = [&data[..], b"\xf7MARK=7;"].concat();
            let mut markers = MarkerDecoder::new("MARK");
            let mut passed = Vec::new();
            let mut found = Vec::new();
            let mut fed = 0;
            for chunk in stream.chunks(step) {
                markers.push(Bytes::copy_from_slice(chunk));
                fed += chunk.len();
                while let Some(token) = markers.next() {
                    match token {
                        Token::Data(bytes) => passed.extend(bytes),
                        Token::Marker(note) => found.push(note),
                        Token::Garbled => prop_assert!(false),
                    }
                }
                if impatient && fed <= data.len() && markers.is_holding() {
                    passed.extend(markers.flush());
                }
            }
            prop_assert_eq!((passed, found), (data, vec!["=7".to_owned()]));
        }
    }
}
