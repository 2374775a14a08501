//! Public keys as people paste them, and the lines under which they are then kept.

use jiff::Timestamp;
use russh::keys::PublicKey;
use russh::keys::ssh_key::public::KeyData;

use super::key_line;
use super::options::Options;
use crate::model::error::Error;
use crate::model::text;

const MAX_COMMENT: usize = 100;
const MAX_OPTIONS: usize = 1000;

#[derive(Clone)]
pub struct PastedKey {
    pub key: KeyData,
    options: String,
    pub comment: String,
}

impl PastedKey {
    /// All or nothing. No error quotes the text, which may be a private key.
    pub fn parse_all(pasted: &[u8]) -> Result<Vec<Self>, Error> {
        let pasted = text::decode(pasted);
        if pasted.contains("PRIVATE KEY") || pasted.contains("PuTTY-User-Key-File") {
            let error = Error::invalid(
                "that is a private key, which must never leave its machine; nothing of it was kept",
            );
            return Err(
                error.with_hint("make a new one with `ssh-keygen`, and send only its .pub file")
            );
        }
        let mut keys: Vec<Self> = Vec::new();
        for (number, line) in text::entries(&pasted) {
            let key = Self::parse(line).map_err(|why| {
                Error::invalid(format!("line {number}: {why}; nothing was changed"))
            })?;
            if keys.iter().all(|it| it.key != key.key) {
                keys.push(key);
            }
        }
        if keys.is_empty() {
            let error = Error::invalid("there is no public key on stdin");
            return Err(error.with_hint("add `< KEY.pub` to the command"));
        }
        Ok(keys)
    }

    pub fn parse(line: &str) -> Result<Self, String> {
        let parsed = key_line::parse(line)?;
        let rest = &line[parsed.options.len()..];
        key_line::check_strength(&parsed.key)?;
        key_line::check_single(rest)?;
        if parsed.options.len() > MAX_OPTIONS || parsed.options.contains(text::is_unsafe_char) {
            return Err("its options are too long, or hold a control character".into());
        }
        Options::parse(parsed.options)?;
        let comment = Vec::from_iter(rest.split_whitespace().skip(2)).join(" ");
        Ok(Self {
            key: parsed.key,
            options: parsed.options.into(),
            comment: text::sanitize(&format!("{comment:.MAX_COMMENT$}")),
        })
    }

    /// Its line, with `limits` as its options if there are any. Options can undo one another, so two
    /// lists are never joined.
    pub fn line(&self, limits: &str) -> Result<String, Error> {
        let options = match (limits, &*self.options) {
            (only, "") | ("", only) => only,
            (limits, own) if limits == own => limits,
            _ => {
                let error =
                    Error::denied(format!("a key that you add gets your own limits, {limits}"));
                return Err(error.with_hint("leave its options out"));
            }
        };
        if Options::parse(options)
            .map_err(Error::invalid)?
            .has_expired(Timestamp::now())
        {
            return Err(Error::invalid("that key would have expired already"));
        }
        let key = PublicKey::new(self.key.clone(), "").to_openssh();
        let line = format!(
            "{options} {} {}",
            key.map_err(Error::internal)?,
            self.comment
        );
        Ok(line.trim().into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::auth::key_line::tests::sample;

    fn lines(pasted: &[u8]) -> Vec<String> {
        let keys = PastedKey::parse_all(pasted).unwrap();
        keys.iter().map(|it| it.line("").unwrap()).collect()
    }

    #[test]
    fn keys_are_the_same_however_they_were_saved() {
        let (one, two) = (sample(1).1, sample(2).1);
        let clean = [format!("{one} my laptop"), format!("no-pty {two}")];
        let messy =
            format!("\u{feff}\r\n# mine\r\n  {one}\tmy  laptop \r\n\r\nno-pty {two}\r\n{one}");
        assert_eq!(lines(messy.as_bytes()), clean);
        let wide = Vec::from_iter(messy.encode_utf16().flat_map(u16::to_le_bytes));
        assert_eq!(lines(&wide), clean);
    }

    #[test]
    fn one_bad_line_refuses_all_and_is_not_quoted() {
        let good = sample(1).1;
        for (bad, cause) in [
            ("-----BEGIN OPENSSH PRIVATE KEY-----\nsesame", "private key"),
            ("ssh-ed25519 sesame", "line 2: not a public key"),
            (&format!("{good} sesame{good}"), "second key"),
        ] {
            let error = PastedKey::parse_all(format!("{good}\n{bad}").as_bytes())
                .err()
                .unwrap()
                .to_string();
            assert!(
                error.contains(cause) && !error.contains("sesame"),
                "{error}"
            );
        }
    }

    #[test]
    fn limits_are_inherited_and_cannot_be_undone() {
        let key = sample(1).1;
        let line = |options: &str| {
            PastedKey::parse(format!("{options} {key}").trim())
                .unwrap()
                .line("no-pty")
                .ok()
        };
        let limited = Some(format!("no-pty {key}"));
        assert_eq!(
            [line(""), line("no-pty"), line("pty")],
            [limited.clone(), limited, None]
        );
    }
}
