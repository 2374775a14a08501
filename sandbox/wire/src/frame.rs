//! Frames within a stream: a kind in one byte, a length in three, and that many bytes.

use std::io;

use bytes::{Buf, Bytes};

pub const HEADER: usize = 4;
/// The longest message that a guest may send.
pub const MAX_FROM_GUEST: usize = 64 << 10;
/// The longest message that the gateway may send: a command, as a JSON array, and its variables.
pub const MAX_FROM_GATEWAY: usize = 4 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Message = 0,
    Stdout = 1,
    Stderr = 2,
}

/// `length` must be below 16 MiB.
pub fn header(kind: Kind, length: usize) -> [u8; HEADER] {
    let [_, high, middle, low] = (length as u32).to_be_bytes();
    [kind as u8, high, middle, low]
}

/// Holds at most one message. Output is passed on as it comes, whatever length its frame claims.
#[derive(Debug)]
pub struct Decoder {
    max_message: usize,
    /// The header or the message so far.
    partial: Vec<u8>,
    body: Option<(Kind, usize)>,
}

pub(crate) fn invalid(what: &'static str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}

impl Decoder {
    pub fn new(max_message: usize) -> Self {
        Self {
            max_message,
            partial: Vec::new(),
            body: None,
        }
    }

    pub fn is_between_frames(&self) -> bool {
        self.body.is_none() && self.partial.is_empty()
    }

    /// Takes a whole message, or a piece of output, off the front of `input`. `None` means that
    /// `input` is used up.
    pub fn decode(&mut self, input: &mut Bytes) -> io::Result<Option<(Kind, Bytes)>> {
        while !input.is_empty() {
            let Some((kind, left)) = self.body else {
                self.partial.push(input.get_u8());
                if let [kind, high, middle, low] = self.partial[..] {
                    self.partial.clear();
                    self.body = Some(
                        self.check(kind, u32::from_be_bytes([0, high, middle, low]) as usize)?,
                    );
                }
                continue;
            };
            let piece = input.split_to(left.min(input.len()));
            self.body = (piece.len() < left).then_some((kind, left - piece.len()));
            if kind != Kind::Message {
                return Ok(Some((kind, piece)));
            }
            self.partial.extend_from_slice(&piece);
            if self.body.is_none() {
                return Ok(Some((kind, std::mem::take(&mut self.partial).into())));
            }
        }
        Ok(None)
    }

    fn check(&self, kind: u8, length: usize) -> io::Result<(Kind, usize)> {
        match kind {
            _ if length == 0 => Err(invalid("an empty frame")),
            0 if length > self.max_message => Err(invalid("an oversized message")),
            0 => Ok((Kind::Message, length)),
            1 => Ok((Kind::Stdout, length)),
            2 => Ok((Kind::Stderr, length)),
            _ => Err(invalid("a frame of an unknown kind")),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Messages whole, and output a byte at a time, so that the way it was cut does not show.
    fn flattened(frames: impl IntoIterator<Item = (Kind, Vec<u8>)>) -> Vec<(Kind, Vec<u8>)> {
        let pieces = frames.into_iter().flat_map(|(kind, body)| match kind {
            Kind::Message => vec![(kind, body)],
            _ => body.into_iter().map(|byte| (kind, vec![byte])).collect(),
        });
        pieces.collect()
    }

    #[test]
    fn an_oversized_message_is_refused_from_its_header() {
        let mut input = Bytes::copy_from_slice(&header(Kind::Message, 11));
        assert!(Decoder::new(10).decode(&mut input).is_err());
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn frames_survive_any_cutting(
            frames in prop::collection::vec(
                (prop::sample::select(&[Kind::Message, Kind::Stdout, Kind::Stderr][..]), prop::collection::vec(any::<u8>(), 1..20)),
                0..6,
            ),
            step in 1usize..30,
        ) {
            let stream: Vec<u8> = frames.iter().flat_map(|(kind, body)| [&header(*kind, body.len())[..], body].concat()).collect();
            let (mut decoder, mut decoded) = (Decoder::new(20), Vec::new());
            for chunk in stream.chunks(step) {
                let mut chunk = Bytes::copy_from_slice(chunk);
                while let Some((kind, piece)) = decoder.decode(&mut chunk).unwrap() {
                    decoded.push((kind, piece.to_vec()));
                }
            }
            prop_assert!(decoder.is_between_frames());
            prop_assert_eq!(flattened(decoded), flattened(frames));
        }

        #[test]
        fn rubbish_never_makes_it_hold_more_than_a_message(stream in prop::collection::vec(prop_oneof![4 => Just(0u8), 1 => 0u8..12], 0..200)) {
            let mut decoder = Decoder::new(8);
            for byte in stream {
                if decoder.decode(&mut vec![byte].into()).is_err() {
                    break;
                }
                prop_assert!(decoder.partial.len() <= 8);
            }
        }
    }
}
