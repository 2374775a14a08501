//! Reads the names of the tracked files out of git's index, versions 2 to 4 (gitformat-index(5)).

/// The bytes of an entry before its object id.
const STAT: usize = 40;
const IS_EXTENDED: u16 = 0x4000;
const NAME_LENGTH: u16 = 0xfff;
/// Version 4 can make long names of few bytes.
const MAX_NAMES: usize = 128 << 20;

/// `None` if it is damaged or too large. A folder of a sparse index ends with `/`.
pub fn names(index: &[u8]) -> Option<Vec<Vec<u8>>> {
    // An index does not say whether its ids are SHA-1's or SHA-256's. Only one of them fits.
    [20, 32]
        .into_iter()
        .find_map(|id_length| parse(index, id_length))
}

fn parse(index: &[u8], id_length: usize) -> Option<Vec<Vec<u8>>> {
    let (version, rest) = index.strip_prefix(b"DIRC")?.split_first_chunk()?;
    let (count, mut rest) = rest.split_first_chunk()?;
    let version = Some(u32::from_be_bytes(*version)).filter(|it| (2..=4).contains(it))?;
    let (mut names, mut name, mut total) = (Vec::new(), Vec::new(), 0);
    for _ in 0..u32::from_be_bytes(*count) {
        let flags = u16::from_be_bytes(*rest.get(STAT + id_length..)?.first_chunk()?);
        let fixed = STAT + id_length + if flags & IS_EXTENDED == 0 { 2 } else { 4 };
        rest = rest.get(fixed..)?;
        let dropped = if version == 4 {
            varint(&mut rest)?
        } else {
            name.len()
        };
        name.truncate(name.len().checked_sub(dropped)?);
        let length = memchr::memchr(0, rest)?;
        name.extend(&rest[..length]);
        let taken = if version == 4 {
            length + 1
        } else {
            (fixed + length + 1).next_multiple_of(8) - fixed
        };
        rest = rest.get(taken..)?;
        total += name.len() + size_of::<Vec<u8>>();
        if name.len().min(NAME_LENGTH.into()) != usize::from(flags & NAME_LENGTH)
            || total > MAX_NAMES
        {
            return None;
        }
        names.push(name.clone());
    }
    Some(names)
}

/// Git's own kind, in which each further byte also adds one.
fn varint(bytes: &mut &[u8]) -> Option<usize> {
    let mut value = 0usize;
    loop {
        let byte = *bytes.split_off_first()?;
        value = value.checked_add(usize::from(byte & 0x7f))?;
        if byte & 0x80 == 0 {
            return Some(value);
        }
        value = value.checked_add(1)?.checked_mul(128)?;
    }
}
