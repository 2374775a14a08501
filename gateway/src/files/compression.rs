//! Reads an archive as people send it: plain, or compressed in one of the ways that `tar` knows.

use std::io::{self, BufReader, Read};

const XZ_MEMORY_KIB: u32 = 128 << 10;

pub fn decompressed<'a>(mut input: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut start = Vec::new();
    input.by_ref().take(6).read_to_end(&mut start)?;
    let input = BufReader::with_capacity(128 << 10, io::Cursor::new(start.clone()).chain(input));
    Ok(match start[..] {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::GzDecoder::new(input)),
        [b'B', b'Z', b'h', _, 0x31, 0x41] => Box::new(bzip2::bufread::BzDecoder::new(input)),
        [0xfd, b'7', b'z', b'X', b'Z', _] => Box::new(lzma_rust2::XzReader::new_mem_limit(
            input,
            false,
            XZ_MEMORY_KIB,
        )),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => {
            Box::new(ruzstd::decoding::StreamingDecoder::new(input).map_err(io::Error::other)?)
        }
        _ => Box::new(input),
    })
}
