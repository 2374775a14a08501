//! Reads keys out of a terminal's input.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Key {
    Char(char),
    /// Part of a paste, which is never a command.
    Pasted(char),
    Up,
    Down,
    Enter,
    Backspace,
    Escape,
    Interrupt,
}

#[derive(Default)]
pub struct KeyReader {
    is_in_paste: bool,
}

impl KeyReader {
    pub fn read(&mut self, input: &[u8]) -> Vec<Key> {
        let text = String::from_utf8_lossy(input);
        let mut chars = text.chars().peekable();
        let mut keys = Vec::new();
        while let Some(c) = chars.next() {
            keys.extend(match c {
                '\x1b' if chars.next_if(|it| matches!(it, '[' | 'O')).is_some() => {
                    let parameters =
                        String::from_iter(std::iter::from_fn(|| chars.next_if(|it| *it < '@')));
                    self.sequence(&parameters, chars.next())
                }
                _ if self.is_in_paste => Some(Key::Pasted(if c.is_control() { ' ' } else { c })),
                '\x1b' => Some(Key::Escape),
                '\r' | '\n' => Some(Key::Enter),
                '\x08' | '\x7f' => Some(Key::Backspace),
                '\x03' | '\x04' => Some(Key::Interrupt),
                _ => (!c.is_control()).then_some(Key::Char(c)),
            });
        }
        keys
    }

    fn sequence(&mut self, parameters: &str, last: Option<char>) -> Option<Key> {
        match (parameters, last?) {
            (_, 'A') => return Some(Key::Up),
            (_, 'B') => return Some(Key::Down),
            ("200", '~') => self.is_in_paste = true,
            ("201", '~') => self.is_in_paste = false,
            _ => {}
        }
        None
    }
}

/// Whether this holds Ctrl-], in any spelling that a program's keyboard modes can give it.
pub fn has_detach_key(input: &[u8]) -> bool {
    input.contains(&0x1d)
        || [&b"\x1b[93;5"[..], b"\x1b[27;5;93~"]
            .iter()
            .any(|key| input.starts_with(key))
}
