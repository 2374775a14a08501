//! The records of a pax header, as POSIX and GNU tar write them.

use arq_files::Time;

pub const BLOCK: usize = 512;
pub const XATTR: &[u8] = b"SCHILY.xattr.";
/// The global `comment` of an export. The profile's name follows.
pub const EXPORT_COMMENT: &str = "arq export 1 ";

pub type Records = Vec<(Vec<u8>, Vec<u8>)>;

/// How many bytes fill the last block of so many.
pub fn padding(length: u64) -> usize {
    (length.wrapping_neg() % BLOCK as u64) as usize
}

/// Adds `LENGTH KEY=VALUE\n`, in which the length counts itself.
pub fn add(records: &mut Vec<u8>, key: &[u8], value: &[u8]) {
    let rest = key.len() + value.len() + 3;
    let digits = |number: usize| number.to_string().len();
    let length = rest + digits(rest + digits(rest));
    records.extend([length.to_string().as_bytes(), b" ", key, b"=", value, b"\n"].concat());
}

pub fn parse(mut bytes: &[u8]) -> Option<Records> {
    let mut records = Records::new();
    while !bytes.is_empty() {
        let space = bytes.iter().position(|&it| it == b' ')?;
        let (record, rest) = bytes.split_at_checked(number(&bytes[..space])?.try_into().ok()?)?;
        let record = record.get(space + 1..)?.strip_suffix(b"\n")?;
        let equals = record.iter().position(|&it| it == b'=')?;
        records.push((record[..equals].to_vec(), record[equals + 1..].to_vec()));
        bytes = rest;
    }
    Some(records)
}

pub fn number(text: &[u8]) -> Option<u64> {
    str::from_utf8(text).ok()?.parse().ok()
}

/// Before 1970 the fraction counts backwards too.
pub fn time_text(time: Time) -> String {
    let nanos = i128::from(time.seconds) * 1_000_000_000 + i128::from(time.nanos);
    let sign = if nanos < 0 { "-" } else { "" };
    format!(
        "{sign}{}.{:09}",
        nanos.abs() / 1_000_000_000,
        nanos.abs() % 1_000_000_000
    )
}

pub fn time_of(text: &[u8]) -> Option<Time> {
    let text = str::from_utf8(text).ok()?;
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let nanos: i128 = format!("{whole}{fraction:0<9.9}").parse().ok()?;
    Some(Time {
        seconds: nanos.div_euclid(1_000_000_000).try_into().ok()?,
        nanos: nanos.rem_euclid(1_000_000_000) as u32,
    })
}
