//! Writes JSON Lines that cannot steer a terminal, if someone prints them.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};

use crate::model::text;

/// `value` as one line, with its end.
pub fn line(value: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    value.serialize(&mut Serializer::with_formatter(&mut line, Inert))?;
    line.push(b'\n');
    Ok(line)
}

/// Compact JSON that also escapes what JSON lets pass: DEL, the C1 controls and direction marks.
struct Inert;

impl Formatter for Inert {
    fn write_string_fragment<W: ?Sized + Write>(
        &mut self,
        writer: &mut W,
        fragment: &str,
    ) -> io::Result<()> {
        let bytes = fragment.as_bytes();
        let mut written = 0;
        for (at, c) in fragment.char_indices() {
            if text::is_unsafe_char(c) {
                writer.write_all(&bytes[written..at])?;
                write!(writer, "\\u{:04x}", u32::from(c))?;
                written = at + c.len_utf8();
            }
        }
        writer.write_all(&bytes[written..])
    }

    /// The only fractions are a recording's seconds, which players expect without an exponent.
    fn write_f64<W: ?Sized + Write>(&mut self, writer: &mut W, value: f64) -> io::Result<()> {
        write!(writer, "{value:.6}")
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn any_text_is_one_inert_line_that_reads_back(
            original in "[\\x00-\\xa0\u{2027}-\u{202f}\u{2066}🦀]{0,20}",
        ) {
            let line = String::from_utf8(line(&original).unwrap()).unwrap();
            prop_assert!(!line.strip_suffix('\n').unwrap().contains(text::is_unsafe_char));
            prop_assert_eq!(serde_json::from_str::<String>(&line).unwrap(), original);
        }
    }
}
