//! OpenSSH's wildcard patterns, in which `*` is any run of characters and `?` is one.

/// Whether the whole of `text` fits `pattern`.
pub fn matches(pattern: &str, text: &str) -> bool {
    let pattern = pattern.as_bytes();
    let text = text.as_bytes();
    // The positions reached in the pattern and in the text.
    let mut p = 0;
    let mut t = 0;
    // Only the latest `*` ever needs to take more, so no input costs more than length times length.
    let mut retry = None;
    while t < text.len() {
        match pattern.get(p) {
            Some(b'*') => {
                p += 1;
                retry = Some((p, t + 1));
            }
            Some(&c) if c == b'?' || c == text[t] => {
                p += 1;
                t += 1;
            }
            _ => {
                let Some(from) = retry else { return false };
                (p, t) = from;
                retry = Some((p, t + 1));
            }
        }
    }
    pattern[p..].iter().all(|&c| c == b'*')
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    fn by_definition(pattern: &[u8], text: &[u8]) -> bool {
        match pattern {
            [] => text.is_empty(),
            [b'*', rest @ ..] => (0..=text.len()).any(|n| by_definition(rest, &text[n..])),
            [c, rest @ ..] => {
                text.first().is_some_and(|t| *c == b'?' || c == t)
                    && by_definition(rest, &text[1..])
            }
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn agrees_with_the_definition(pattern in "[ab*?]{0,6}", text in "[ab]{0,8}") {
            prop_assert_eq!(super::matches(&pattern, &text), by_definition(pattern.as_bytes(), text.as_bytes()));
        }
    }
}
