//! OpenSSH's binary key revocation list, as `ssh-keygen -k` writes it (PROTOCOL.krl).

use std::collections::HashSet;
use std::ops::RangeInclusive;

use russh::keys::ssh_encoding::{Decode, Decoder};

pub const MAGIC: &[u8] = b"SSHKRL\n\0";

const FORMAT_VERSION: u32 = 1;

type Fields<'a> = Decoder<&'a [u8]>;

/// What a list revokes.
#[derive(Debug, Default)]
pub struct Krl {
    /// Keys in wire form, and SHA-1 and SHA-256 digests of that form.
    pub keys: HashSet<Vec<u8>>,
    pub certificates: Vec<Certificates>,
}

/// The list is cut short, or holds something of a later format.
#[derive(Debug)]
pub struct Unreadable;

impl From<russh::keys::ssh_encoding::Error> for Unreadable {
    fn from(_: russh::keys::ssh_encoding::Error) -> Self {
        Self
    }
}

/// The revoked certificates of one authority, or of all when `authority` is empty.
#[derive(Debug, Default)]
pub struct Certificates {
    authority: Vec<u8>,
    serials: Vec<RangeInclusive<u64>>,
    /// The first serial, and a big-endian number with a bit for each from there.
    bitmaps: Vec<(u64, Vec<u8>)>,
    key_ids: Vec<Vec<u8>>,
}

impl Certificates {
    pub fn holds(&self, authority: &[u8], serial: u64, key_id: &str) -> bool {
        let in_bitmap = |(first, bits): &(u64, Vec<u8>)| {
            let index = usize::try_from(serial.checked_sub(*first)?).ok()?;
            Some(bits.iter().nth_back(index / 8)? >> (index % 8) & 1 == 1)
        };
        (self.authority.is_empty() || self.authority == authority)
            && (self.serials.iter().any(|range| range.contains(&serial))
                || self
                    .bitmaps
                    .iter()
                    .any(|bitmap| in_bitmap(bitmap) == Some(true))
                || self.key_ids.iter().any(|id| id == key_id.as_bytes()))
    }
}

/// Parses what follows [`MAGIC`]. An unknown section may revoke something, so it is an error.
pub fn parse(bytes: &[u8]) -> Result<Krl, Unreadable> {
    let list = &mut Decoder::from_bytes(bytes)?;
    if u32::decode(list)? != FORMAT_VERSION {
        return Err(Unreadable);
    }
    let _list_version = u64::decode(list)?;
    let _date = u64::decode(list)?;
    let _flags = u64::decode(list)?;
    let _reserved = list.drain_prefixed()?;
    let _comment = list.drain_prefixed()?;
    let mut krl = Krl::default();
    while !list.is_finished() {
        match u8::decode(list)? {
            1 => krl.certificates.push(section(list, certificates)?),
            // Keys, their SHA-1 digests and their SHA-256 digests.
            2 | 3 | 5 => krl.keys.extend(section(list, strings)?),
            255 => section(list, extension)?,
            _ => return Err(Unreadable),
        }
    }
    Ok(krl)
}

fn certificates(fields: &mut Fields<'_>) -> Result<Certificates, Unreadable> {
    let mut set = Certificates {
        authority: Vec::decode(fields)?,
        ..Certificates::default()
    };
    let _reserved = fields.drain_prefixed()?;
    while !fields.is_finished() {
        let kind = u8::decode(fields)?;
        section(fields, |part| {
            while !part.is_finished() {
                match kind {
                    0x20 => {
                        let serial = u64::decode(part)?;
                        set.serials.push(serial..=serial);
                    }
                    0x21 => set.serials.push(u64::decode(part)?..=u64::decode(part)?),
                    0x22 => set.bitmaps.push((u64::decode(part)?, Vec::decode(part)?)),
                    0x23 => set.key_ids.push(Vec::decode(part)?),
                    0x39 => extension(part)?,
                    _ => return Err(Unreadable),
                }
            }
            Ok(())
        })?;
    }
    Ok(set)
}

/// Skips an extension, unless it is critical. None is defined yet.
fn extension(fields: &mut Fields<'_>) -> Result<(), Unreadable> {
    let _name = fields.drain_prefixed()?;
    let is_critical = u8::decode(fields)? != 0;
    let _contents = fields.drain_prefixed()?;
    if is_critical { Err(Unreadable) } else { Ok(()) }
}

fn strings(fields: &mut Fields<'_>) -> Result<Vec<Vec<u8>>, Unreadable> {
    let mut strings = Vec::new();
    while !fields.is_finished() {
        strings.push(Vec::decode(fields)?);
    }
    Ok(strings)
}

/// Reads the fields behind a length, of any size that the list has room for.
fn section<T>(
    fields: &mut Fields<'_>,
    read: impl FnOnce(&mut Fields<'_>) -> Result<T, Unreadable>,
) -> Result<T, Unreadable> {
    let length = u32::decode(fields)? as usize;
    fields.read_nested(length, read)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::process::Command;

    use proptest::prelude::*;

    use super::*;
    use crate::auth::files::KeyFile;
    use crate::auth::key_line::tests::sample;
    use crate::auth::revoked::Revoked;

    fn written_by_ssh_keygen(spec: &str) -> Vec<u8> {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("ca"), sample(9).1).unwrap();
        fs::write(dir.path().join("spec"), spec).unwrap();
        let mut keygen = Command::new("ssh-keygen");
        assert!(
            keygen
                .args(["-q", "-k", "-f", "krl", "-s", "ca", "spec"])
                .current_dir(&dir)
                .status()
                .unwrap()
                .success()
        );
        fs::read(dir.path().join("krl")).unwrap()[MAGIC.len()..].to_vec()
    }

    #[test]
    fn reads_every_kind_of_entry() {
        let serials: Vec<u64> = (1..60)
            .step_by(3)
            .chain(1000..2000)
            .chain([1 << 40])
            .collect();
        let mut spec: String = serials
            .iter()
            .map(|serial| format!("serial: {serial}\n"))
            .collect();
        spec += &format!(
            "id: lost\nkey: {}\nsha1: {}\nsha256: {}\n",
            sample(1).1,
            sample(2).1,
            sample(3).1
        );
        let list = written_by_ssh_keygen(&spec);
        let mut revoked = Revoked::default();
        let file = KeyFile {
            path: "krl".into(),
            content: Ok([MAGIC, &list].concat()),
            is_unreadable: false,
        };
        revoked.read(&file).unwrap();
        assert_eq!(
            [1, 2, 3, 4].map(|seed| revoked.holds_key(&sample(seed).0)),
            [true, true, true, false]
        );
        let set = &parse(&list).unwrap().certificates[0];
        for serial in (0..2100).chain([1 << 40]) {
            assert_eq!(
                set.holds(&set.authority, serial, "kept"),
                serials.contains(&serial),
                "{serial}"
            );
        }
        assert!(set.holds(&set.authority, 0, "lost"));
        assert!(!set.holds(b"another authority", 1, "lost"));
    }

    #[test]
    fn an_extension_is_skipped_unless_it_is_critical() {
        let string = |body: &[u8]| [&(body.len() as u32).to_be_bytes(), body].concat();
        for critical in [0, 1] {
            let extension = [string(b"x@example.com"), vec![critical], string(b"y")].concat();
            let in_certificates = [&[0; 8][..], &[0x39], &string(&extension)].concat();
            for (kind, body) in [(255, extension), (1, in_certificates)] {
                let list = [
                    written_by_ssh_keygen("id: lost\n"),
                    vec![kind],
                    string(&body),
                ];
                assert_eq!(parse(&list.concat()).is_ok(), critical == 0, "{kind}");
            }
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_section_cut_short_is_refused(kind: u8, body: Vec<u8>, missing in 1u32..1000) {
            let length = (body.len() as u32 + missing).to_be_bytes();
            prop_assert!(parse(&[&[0, 0, 0, 1][..], &[0; 32], &[kind], &length, &body].concat()).is_err());
        }
    }
}
