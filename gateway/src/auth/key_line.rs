//! One line of an `authorized_keys` file: `[options] type base64 [comment]`.
//!
//! `ssh-key` has a reader for these, which fails on quoted spaces and on `#` in a line.

use russh::keys::ssh_key::public::KeyData;
use russh::keys::{Algorithm, PublicKey};

const MIN_RSA_BITS: u32 = 2048;

#[derive(Debug)]
pub struct KeyLine<'a> {
    pub options: &'a str,
    pub key: KeyData,
}

/// The error never quotes the line, which may be part of a private key.
pub fn parse(line: &str) -> Result<KeyLine<'_>, &'static str> {
    if let Some(key) = leading_key(line) {
        return Ok(KeyLine { options: "", key });
    }
    if line.contains("PRIVATE KEY") || line.starts_with("PuTTY-User-Key-File") {
        return Err("this is a private key; use the line in its .pub file");
    }
    if line.starts_with("---- BEGIN SSH2") {
        return Err("this key is in RFC 4716 form; convert it with `ssh-keygen -i -f FILE`");
    }
    let (options, rest) =
        split_unquoted(line, char::is_whitespace).ok_or("a quote is not closed")?;
    match leading_key(rest) {
        Some(key) => Ok(KeyLine { options, key }),
        None => Err("not a public key; expected `[options] TYPE BASE64 [comment]` on one line"),
    }
}

/// Catches files that were joined with no line end between them, which makes the second key part
/// of the first one's comment. `text` is a line without its options.
pub fn check_single(text: &str) -> Result<(), &'static str> {
    // In base64, each key starts with its type's length, and an Ed25519 key is the shortest.
    let is_key = |word: &&str| word.starts_with("AAAA") && word.len() >= 68;
    match text.split_whitespace().filter(is_key).nth(1) {
        None => Ok(()),
        Some(_) => Err("there is a second key on this line; give it a line of its own"),
    }
}

fn leading_key(text: &str) -> Option<KeyData> {
    let mut words = text.split_whitespace();
    let key = PublicKey::from_openssh(&format!("{} {}", words.next()?, words.next()?)).ok()?;
    Some(key.key_data().clone())
}

/// Splits at the first separator outside double quotes. `None` if a quote is left open.
pub(super) fn split_unquoted(text: &str, separator: fn(char) -> bool) -> Option<(&str, &str)> {
    let mut quoted = false;
    let mut characters = text.char_indices().peekable();
    while let Some((at, c)) = characters.next() {
        match c {
            '\\' => {
                characters.next_if(|&(_, next)| next == '"');
            }
            '"' => quoted = !quoted,
            c if !quoted && separator(c) => return Some((&text[..at], &text[at + c.len_utf8()..])),
            _ => {}
        }
    }
    (!quoted).then_some((text, ""))
}

/// Refuses keys that russh would verify but that are too weak to trust.
pub fn check_strength(key: &KeyData) -> Result<(), &'static str> {
    match key {
        KeyData::Rsa(rsa) => {
            let modulus = rsa.n().as_bytes();
            let bits = modulus
                .first()
                .map_or(0, |top| modulus.len() as u32 * 8 - top.leading_zeros());
            (bits >= MIN_RSA_BITS)
                .then_some(())
                .ok_or("an RSA key needs at least 2048 bits")
        }
        KeyData::Ed25519(_)
        | KeyData::Ecdsa(_)
        | KeyData::SkEd25519(_)
        | KeyData::SkEcdsaSha2NistP256(_) => Ok(()),
        _ => Err("this type of key is not accepted; use Ed25519, ECDSA, RSA or a security key"),
    }
}

pub fn check_signature(algorithm: &Algorithm) -> Result<(), &'static str> {
    match algorithm {
        Algorithm::Rsa { hash: None } => Err("an RSA signature must use SHA-2, not SHA-1"),
        _ => Ok(()),
    }
}

#[cfg(test)]
pub(super) mod tests {
    use proptest::prelude::*;
    use russh::keys::ssh_key::private::Ed25519Keypair;

    use super::*;

    pub fn sample(seed: u8) -> (KeyData, String) {
        let key = KeyData::Ed25519(Ed25519Keypair::from_seed(&[seed; 32]).public);
        (key.clone(), PublicKey::new(key, "").to_openssh().unwrap())
    }

    #[test]
    fn a_key_inside_an_option_or_a_comment_is_not_the_lines_key() {
        let ((key, text), (_, decoy)) = (sample(1), sample(2));
        assert_eq!(
            parse(&format!("command=\"x {decoy} y\" {text}"))
                .unwrap()
                .key,
            key
        );
        assert_eq!(parse(&format!("{text} {decoy}")).unwrap().key, key);
        assert!(parse(&format!("command=\"x {decoy}")).is_err());
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn options_and_key_survive_any_command_and_comment(
            command in r#"[a-z #,"é\t]{0,20}"#,
            gap in "[ \t]{1,3}",
            comment in r"\PC{0,20}",
        ) {
            let (key, text) = sample(1);
            let options = format!("no-pty,command=\"{}\"", command.replace('"', "\\\""));
            let line = format!("{options}{gap}{}{gap}{comment}", text.replace(' ', &gap));
            let parsed = parse(&line).unwrap();
            prop_assert_eq!((parsed.options, parsed.key), (&*options, key));
        }

        #[test]
        fn text_without_a_key_is_refused(line in r"\PC{0,60}") {
            prop_assert!(parse(&line).is_err());
        }
    }
}
