//! OpenSSH's binary key revocation list, as `ssh-keygen -k` writes it (PROTOCOL.krl).

use std::ops::RangeInclusive;

use super::revoked::Revoked;

pub const MAGIC: &[u8] = b"SSHKRL\n\0";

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
pub fn parse(bytes: &[u8]) -> Option<Revoked> {
    let mut list = Fields(bytes);
    if list.array()? != 1u32.to_be_bytes() {
        return None;
    }
    let (_version_date_and_flags, _reserved, _comment) =
        (list.array::<24>()?, list.string()?, list.string()?);
    let mut revoked = Revoked::default();
    while !list.0.is_empty() {
        let ([kind], mut section) = (list.array()?, Fields(list.string()?));
        match kind {
            1 => revoked.certificates.push(certificates(section)?),
            // Keys, their SHA-1 digests and their SHA-256 digests.
            2 | 3 | 5 => {
                while !section.0.is_empty() {
                    revoked.keys.insert(section.string()?.to_vec());
                }
            }
            _ => return None,
        }
    }
    Some(revoked)
}

fn certificates(mut section: Fields<'_>) -> Option<Certificates> {
    let mut set = Certificates {
        authority: section.string()?.to_vec(),
        ..Certificates::default()
    };
    let _reserved = section.string()?;
    while !section.0.is_empty() {
        let ([kind], mut part) = (section.array()?, Fields(section.string()?));
        while !part.0.is_empty() {
            match kind {
                0x20 => set
                    .serials
                    .push(part.number().map(|serial| serial..=serial)?),
                0x21 => set.serials.push(part.number()?..=part.number()?),
                0x22 => set.bitmaps.push((part.number()?, part.string()?.to_vec())),
                0x23 => set.key_ids.push(part.string()?.to_vec()),
                _ => return None,
            }
        }
    }
    Some(set)
}

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn number(&mut self) -> Option<u64> {
        self.array().map(u64::from_be_bytes)
    }

    fn string(&mut self) -> Option<&'a [u8]> {
        let length = u32::from_be_bytes(self.array()?) as usize;
        self.0.split_off(..length)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::process::Command;

    use proptest::prelude::*;

    use super::*;
    use crate::auth::key_line::tests::sample;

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
        let revoked = parse(&written_by_ssh_keygen(&spec)).unwrap();
        assert_eq!(
            [1, 2, 3, 4].map(|seed| revoked.holds_key(&sample(seed).0)),
            [true, true, true, false]
        );
        let set = &revoked.certificates[0];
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

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_section_cut_short_is_refused(kind: u8, body: Vec<u8>, missing in 1u32..1000) {
            let length = (body.len() as u32 + missing).to_be_bytes();
            prop_assert!(parse(&[&[0, 0, 0, 1][..], &[0; 32], &[kind], &length, &body].concat()).is_none());
        }
    }
}
