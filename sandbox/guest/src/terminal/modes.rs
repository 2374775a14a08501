//! What a program has asked of its terminal that vt100 does not keep, and the answers to its queries.

use std::collections::BTreeSet;
use std::fmt::Write;

/// Focus reports, alternate scroll, two mouse encodings, and colour scheme reports.
const REPLAYED: [u16; 5] = [1004, 1007, 1015, 1016, 2031];
const AUTOWRAP: u16 = 7;
const SYNCHRONIZED: u16 = 2026;
const MAX_KEYBOARD_STACK: usize = 16;
const MAX_TITLE: usize = 256;
const MAX_ANSWERS: usize = 1024;

#[derive(Debug, Default)]
pub struct Modes {
    private: BTreeSet<u16>,
    no_autowrap: bool,
    synchronized: bool,
    /// The kitty keyboard protocol has a stack of flags for each of the two screens.
    keyboard: [Vec<u16>; 2],
    other_keys: u16,
    title: Option<String>,
    pub answers: String,
}

impl Modes {
    pub fn are_plain(&self) -> bool {
        self.private.is_empty()
            && !self.no_autowrap
            && !self.synchronized
            && self.other_keys == 0
            && self.keyboard.iter().all(Vec::is_empty)
    }

    pub fn keyboard(&self, alternate: bool) -> String {
        self.keyboard[usize::from(alternate)]
            .iter()
            .map(|flags| format!("\x1b[>{flags}u"))
            .collect()
    }

    /// A synchronized update is left out: its end may never come.
    pub fn replay(&self) -> String {
        let mut text: String = self
            .private
            .iter()
            .map(|mode| format!("\x1b[?{mode}h"))
            .collect();
        text.extend(self.no_autowrap.then_some("\x1b[?7l"));
        text.extend((self.other_keys > 0).then(|| format!("\x1b[>4;{}m", self.other_keys)));
        text.extend(
            self.title
                .as_ref()
                .map(|title| format!("\x1b]2;{title}\x07")),
        );
        text
    }

    fn set_private(&mut self, mode: u16, on: bool) {
        match mode {
            AUTOWRAP => self.no_autowrap = !on,
            SYNCHRONIZED => self.synchronized = on,
            mode if on && REPLAYED.contains(&mode) => drop(self.private.insert(mode)),
            mode => drop(self.private.remove(&mode)),
        }
    }

    fn answer(&mut self, answer: std::fmt::Arguments<'_>) {
        if self.answers.len() < MAX_ANSWERS {
            let _ = self.answers.write_fmt(answer);
        }
    }
}

impl vt100::Callbacks for Modes {
    fn set_window_title(&mut self, _: &mut vt100::Screen, title: &[u8]) {
        self.title = Some(
            String::from_utf8_lossy(title)
                .chars()
                .filter(|c| !c.is_control())
                .take(MAX_TITLE)
                .collect(),
        );
    }

    fn unhandled_osc(&mut self, screen: &mut vt100::Screen, params: &[&[u8]]) {
        if let [b"0" | b"2", title @ ..] = params {
            self.set_window_title(screen, &title.join(&b';'));
        }
    }

    fn unhandled_csi(
        &mut self,
        screen: &mut vt100::Screen,
        marker: Option<u8>,
        second: Option<u8>,
        params: &[&[u16]],
        action: char,
    ) {
        let number = |index: usize| {
            params
                .get(index)
                .and_then(|param| param.first())
                .copied()
                .unwrap_or(0)
        };
        let (row, column) = screen.cursor_position();
        let (row, column) = (row + 1, (column + 1).min(screen.size().1.get()));
        let stack = &mut self.keyboard[usize::from(screen.alternate_screen())];
        match (marker, action, number(0)) {
            _ if second.is_some() => {}
            (Some(b'?'), 'h' | 'l', _) => {
                (0..params.len()).for_each(|index| self.set_private(number(index), action == 'h'))
            }
            (Some(b'>'), 'u', flags) => {
                stack.drain(..usize::from(stack.len() >= MAX_KEYBOARD_STACK));
                stack.push(flags);
            }
            (Some(b'<'), 'u', count) => {
                stack.truncate(stack.len().saturating_sub(count.max(1).into()))
            }
            (Some(b'='), 'u', flags) => {
                let before = stack.pop().unwrap_or(0);
                stack.push(match number(1) {
                    2 => before | flags,
                    3 => before & !flags,
                    _ => flags,
                });
            }
            (Some(b'>'), 'm', 0 | 4) => self.other_keys = number(1),
            (None, 'n', 5) => self.answer(format_args!("\x1b[0n")),
            (None, 'n', 6) => self.answer(format_args!("\x1b[{row};{column}R")),
            (Some(b'?'), 'n', 6) => self.answer(format_args!("\x1b[?{row};{column}R")),
            (None, 'c', 0) => self.answer(format_args!("\x1b[?62;22c")),
            (Some(b'>'), 'c', 0) => self.answer(format_args!("\x1b[>1;10;0c")),
            _ => {}
        }
    }
}
