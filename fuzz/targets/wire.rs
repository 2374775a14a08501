//! Feeds the frame decoder, cut as the first byte says, and parses each message as every type.

#![no_main]

use arq_wire::frame::{Decoder, Kind};
use arq_wire::{Event, Reply, Request};
use bytes::Bytes;

const MAX_MESSAGE: usize = 512;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&step, stream)) = data.split_first() else {
        return;
    };
    let mut decoder = Decoder::new(MAX_MESSAGE);
    for chunk in stream.chunks(usize::from(step) + 1) {
        let mut chunk = Bytes::copy_from_slice(chunk);
        loop {
            match decoder.decode(&mut chunk) {
                Err(_) => return,
                Ok(None) => break assert!(chunk.is_empty()),
                Ok(Some((Kind::Message, body))) => {
                    assert!(body.len() <= MAX_MESSAGE);
                    let _ = serde_json::from_slice::<Request>(&body);
                    let _ = serde_json::from_slice::<Reply>(&body);
                    let _ = serde_json::from_slice::<Event>(&body);
                }
                Ok(Some((_, output))) => assert!(!output.is_empty()),
            }
        }
    }
});
