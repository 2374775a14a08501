//! The names by which `send --key` takes keys, which are tmux's.

use std::str::FromStr;

const NAMED: [(&[&str], &str); 16] = [
    (&["enter", "return"], "\r"),
    (&["escape", "esc"], "\x1b"),
    (&["tab"], "\t"),
    (&["btab", "s-tab"], "\x1b[Z"),
    (&["space"], " "),
    (&["backspace", "bspace"], "\x7f"),
    (&["delete", "dc"], "\x1b[3~"),
    (&["insert", "ic"], "\x1b[2~"),
    (&["up"], "\x1b[A"),
    (&["down"], "\x1b[B"),
    (&["right"], "\x1b[C"),
    (&["left"], "\x1b[D"),
    (&["home"], "\x1b[H"),
    (&["end"], "\x1b[F"),
    (&["pageup", "pgup", "ppage"], "\x1b[5~"),
    (&["pagedown", "pgdn", "npage"], "\x1b[6~"),
];

/// What the key sends.
#[derive(Clone)]
pub struct KeyName(pub String);

impl FromStr for KeyName {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let lower = name.to_ascii_lowercase();
        let (is_meta, name, lower) = match lower.strip_prefix("m-") {
            Some(rest) => (true, &name[2..], rest),
            None => (false, name, &*lower),
        };
        let named = NAMED.iter().find(|(names, _)| names.contains(&lower));
        let controlled = lower.strip_prefix("c-").or(lower.strip_prefix("ctrl-"));
        let bytes = match (named, controlled.map(str::as_bytes)) {
            (Some((_, bytes)), _) => (*bytes).into(),
            (_, Some([key @ (b'a'..=b'z' | b'['..=b'_')])) => char::from(key & 0x1f).into(),
            _ if name.parse::<char>().is_ok_and(|it| !it.is_control()) => name.to_owned(),
            _ => return Err("there is no such key"),
        };
        Ok(Self(if is_meta {
            format!("\x1b{bytes}")
        } else {
            bytes
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_a_name_a_chord_or_one_character() {
        let sent = |name: &str| name.parse::<KeyName>().ok().map(|it| it.0);
        for (name, bytes) in [
            ("Escape", "\x1b"),
            ("DOWN", "\x1b[B"),
            ("C-c", "\x03"),
            ("M-Enter", "\x1b\r"),
            ("Y", "Y"),
            ("é", "é"),
        ] {
            assert_eq!(sent(name).unwrap(), bytes);
        }
        assert!(
            ["", "yes", "C-", "C-1", "M-", "\x1b"]
                .into_iter()
                .all(|it| sent(it).is_none())
        );
    }
}
