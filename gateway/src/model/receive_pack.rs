//! The head of a git push, and the server's report on it (gitprotocol-pack(5)).
//!
//! Only what git itself writes is taken, so that no server can read other commands in the same
//! bytes. This file needs only `git_ref`, as a fuzz target includes it.

use super::git_ref;

/// The most bytes before the pack.
pub const MAX_HEAD: usize = 256 << 10;
const MAX_PACKET: usize = 65520;
const FLUSH: &[u8] = b"0000";
const REPORT_BAND: u8 = 1;

/// They change how a push is carried or answered, and nothing that it does.
const HARMLESS_CAPABILITIES: [&str; 10] = [
    "agent",
    "atomic",
    "delete-refs",
    "object-format",
    "ofs-delta",
    "quiet",
    "report-status",
    "report-status-v2",
    "session-id",
    "side-band-64k",
];

/// What a push asks for.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Push {
    /// Empty for the probe that git sends before a large push.
    pub refs: Vec<String>,
    capabilities: Vec<String>,
}

/// Reads a [`Push`] as its bytes arrive.
#[derive(Default)]
pub struct HeadReader {
    /// How many bytes have been read into `push`.
    offset: usize,
    push: Push,
}

enum Packet<'a> {
    Flush,
    Data(&'a [u8]),
}

/// The pkt-line at the start of `bytes` with its length, or `None` if it is not whole yet.
fn packet(bytes: &[u8]) -> Result<Option<(Packet<'_>, usize)>, &'static str> {
    let Some(digits) = bytes.get(..4) else {
        return Ok(None);
    };
    let digits = str::from_utf8(digits).ok().filter(|it| is_hex(it));
    match digits.and_then(|it| usize::from_str_radix(it, 16).ok()) {
        Some(0) => Ok(Some((Packet::Flush, 4))),
        Some(length @ 5..=MAX_PACKET) => {
            Ok(bytes.get(4..length).map(|it| (Packet::Data(it), length)))
        }
        _ => Err("it is not made of pkt-lines"),
    }
}

/// The data of the pkt-lines before the first flush or fault.
fn packets(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (Packet::Data(data), length) = packet(bytes).ok()?? else {
            return None;
        };
        bytes = &bytes[length..];
        Some(data)
    })
}

fn frame(data: &[u8]) -> Vec<u8> {
    [format!("{:04x}", data.len() + 4).as_bytes(), data].concat()
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|c| matches!(c, b'0'..=b'9' | b'a'..=b'f'))
}

fn is_object_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && is_hex(text)
}

impl HeadReader {
    /// `bytes` is all of the body so far. `None` asks for more. After any other result it is spent.
    pub fn read(&mut self, bytes: &[u8]) -> Result<Option<Push>, &'static str> {
        let head = &bytes[..bytes.len().min(MAX_HEAD)];
        while let Some((packet, length)) = packet(&head[self.offset..])? {
            self.offset += length;
            match packet {
                Packet::Flush => return Ok(Some(std::mem::take(&mut self.push))),
                Packet::Data(line) => self.take_line(line)?,
            }
        }
        match bytes.len() < MAX_HEAD {
            true => Ok(None),
            false => Err("its commands take more than 256 KiB"),
        }
    }

    fn take_line(&mut self, line: &[u8]) -> Result<(), &'static str> {
        let line = str::from_utf8(line).map_err(|_| "a command is not UTF-8")?;
        let mut line = line.strip_suffix('\n').unwrap_or(line);
        if line.starts_with("push-cert") {
            return Err("it is signed");
        }
        if self.push.refs.is_empty() {
            if line.strip_prefix("shallow ").is_some_and(is_object_id) {
                return Ok(());
            }
            let (command, capabilities) = line.split_once('\0').unwrap_or((line, ""));
            if capabilities.contains(|c: char| c != ' ' && !c.is_ascii_graphic()) {
                return Err("a capability is malformed");
            }
            self.push.capabilities = capabilities.split_whitespace().map(String::from).collect();
            line = command;
        }
        match Vec::from_iter(line.splitn(3, ' '))[..] {
            [old, new, name]
                if is_object_id(old)
                    && is_object_id(new)
                    && name.starts_with("refs/")
                    && git_ref::is_valid(name) =>
            {
                self.push.refs.push(name.into());
                Ok(())
            }
            _ => Err("a command is malformed"),
        }
    }
}

impl Push {
    /// One by which the server would do more than move refs, such as `push-options`.
    pub fn risky_capability(&self) -> Option<&str> {
        let mut names = (self.capabilities.iter()).filter_map(|it| it.split('=').next());
        names.find(|name| !HARMLESS_CAPABILITIES.contains(name))
    }

    fn has(&self, capability: &str) -> bool {
        self.capabilities.iter().any(|it| it == capability)
    }

    /// The report that refuses every ref, each for one line of `reason`. `None` if none was asked for.
    pub fn refusal(&self, reason: impl Fn(&str) -> String) -> Option<Vec<u8>> {
        if !self.has("report-status") && !self.has("report-status-v2") {
            return None;
        }
        let mut report = frame(b"unpack ok\n");
        for name in &self.refs {
            report.extend(frame(
                format!("ng {name} {:.500}\n", reason(name)).as_bytes(),
            ));
        }
        report.extend(FLUSH);
        if !self.has("side-band-64k") {
            return Some(report);
        }
        let in_band = |part: &[u8]| frame(&[&[REPORT_BAND], part].concat());
        let mut bands = Vec::from_iter(report.chunks(MAX_PACKET - 5).flat_map(in_band));
        bands.extend(FLUSH);
        Some(bands)
    }

    /// Each ref of the server's `reply`, with the reason if it was not updated.
    pub fn verdicts(&self, reply: &[u8]) -> Vec<(String, Option<String>)> {
        let report = match self.has("side-band-64k") {
            true => Vec::from_iter(packets(reply).filter_map(|it| it.strip_prefix(&[REPORT_BAND]))),
            false => vec![reply],
        };
        let verdict = |line: &[u8]| match str::from_utf8(line).ok()?.trim_end().split_once(' ')? {
            ("ok", name) => Some((name.to_owned(), None)),
            ("ng", rest) => {
                (rest.split_once(' ')).map(|(name, why)| (name.into(), Some(why.into())))
            }
            _ => None,
        };
        packets(&report.concat()).filter_map(verdict).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn command(rest: &str) -> String {
        format!("{} {} {rest}", "0".repeat(40), "a".repeat(40))
    }

    fn body(lines: &[String]) -> Vec<u8> {
        let framed = lines.iter().flat_map(|it| frame(it.as_bytes()));
        framed.chain(*b"0000PACK").collect()
    }

    fn read(bytes: &[u8]) -> Result<Option<Push>, &'static str> {
        HeadReader::default().read(bytes)
    }

    /// As lax as any server: whatever follows two words, up to a NUL, in any line.
    fn refs_for_a_server(bytes: &[u8]) -> Vec<String> {
        let name = |line: &[u8]| {
            let line = String::from_utf8_lossy(line);
            let name = line.split('\0').next()?.splitn(3, ' ').nth(2)?;
            Some(name.trim_end_matches('\n').to_owned())
        };
        packets(bytes).filter_map(name).collect()
    }

    #[test]
    fn what_git_does_not_write_is_refused() {
        let (own, main) = (command("refs/heads/a"), command("refs/heads/main"));
        let shallow = format!("shallow {}", "b".repeat(40));
        for lines in [
            vec![own.clone(), format!("{main}\0push-options")],
            vec![own.clone(), shallow.clone(), main.clone()],
            vec![format!("{shallow}\0{main}")],
            vec!["push-cert\0report-status".into(), main.clone()],
            vec![format!("{own}\0report-status\n{main}")],
            vec![format!("{own}\n{main}")],
            vec![command("refs/heads/a_/../main")],
            vec![command("refs/heads/a refs/heads/main")],
            vec![command("HEAD")],
            vec![own.to_uppercase()],
            vec![own.clone(); MAX_HEAD / own.len()],
        ] {
            assert!(read(&body(&lines)).is_err(), "{:?}", &lines[0]);
        }
        for bytes in ["0001", "0004", "+00a", "000A", "ffff"] {
            assert!(read(bytes.as_bytes()).is_err(), "{bytes}");
        }
        assert_eq!(read(FLUSH), Ok(Some(Push::default())));
        let options = read(&body(&[
            shallow,
            format!("{own}\0 agent=git/2 push-options"),
        ]));
        assert_eq!(
            options.unwrap().unwrap().risky_capability(),
            Some("push-options")
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn any_push_is_read_in_any_pieces_and_its_refusal_names_every_ref(
            names in prop::collection::vec("refs/(heads|tags)/[a-zé_]{1,9}(/[a-z0-9]{1,4})?", 1..6),
            capabilities in "report-status(-v2)?( side-band-64k)?( agent=git/2)?",
            step in 1..200_usize,
        ) {
            let mut lines = Vec::from_iter(names.iter().map(|it| command(it)));
            lines[0] += &format!("\0 {capabilities}");
            let (bytes, mut reader) = (body(&lines), HeadReader::default());
            let mut ends = (1..).map(|count| bytes.len().min(count * step));
            let push = ends.find_map(|end| reader.read(&bytes[..end]).unwrap()).unwrap();
            prop_assert_eq!(&push.refs, &names);
            let refused = Vec::from_iter(names.into_iter().map(|it| (it, Some("no way".to_owned()))));
            prop_assert_eq!(push.verdicts(&push.refusal(|_| "no way".into()).unwrap()), refused);
        }

        #[test]
        fn whatever_is_taken_holds_no_other_ref_for_a_lax_server(
            lines in prop::collection::vec(
                "(shallow |0{40} )a{40}( refs/heads/[am])?([ \n\\x00]{1,2}(quiet|0{40} a{40} refs/x)?)?",
                0..4,
            ),
            (at, byte) in (0..1000_usize, any::<u8>()),
        ) {
            let mut bytes = body(&lines);
            if let Some(it) = bytes.get_mut(at) {
                *it = byte;
            }
            if let Ok(Some(push)) = read(&bytes) {
                prop_assert_eq!(push.refs, refs_for_a_server(&bytes));
            }
        }
    }
}
