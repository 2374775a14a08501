//! What a program has asked of its terminal that changes no cell: keys, mouse, cursor and title.

use alacritty_terminal::vte::ansi::{CursorShape, CursorStyle, KeyboardModesApplyBehavior};

/// A terminal reports the mouse in at most one of these ways.
const MOUSE_TRACKING: [u16; 4] = [9, 1000, 1002, 1003];
/// Cursor keys, focus reports, four mouse encodings, bracketed paste and colour scheme reports.
const INPUT: [u16; 8] = [1, 1004, 1005, 1006, 1015, 1016, BRACKETED_PASTE, 2031];
/// Reverse video, a blinking cursor and alternate scroll. A user may have these on by choice, so
/// [`arq_wire::RESET_MODES`] leaves them alone.
const PREFERENCES: [u16; 3] = [5, 12, 1007];
const SHOW_CURSOR: u16 = 25;
const BRACKETED_PASTE: u16 = 2004;
const SYNCHRONIZED: u16 = 2026;
const MAX_KEYBOARD_STACK: usize = 16;
const MAX_TITLE: usize = 256;
/// As in xterm.
const MAX_TITLE_STACK: usize = 10;

#[derive(Debug, Default, PartialEq)]
pub struct Modes {
    /// In the order in which they were set, since the last mouse encoding wins.
    private: Vec<u16>,
    hidden_cursor: bool,
    synchronized: bool,
    pub application_keypad: bool,
    pub cursor_style: Option<CursorStyle>,
    /// The level of xterm's `modifyOtherKeys`.
    pub other_keys: u8,
}

impl Modes {
    pub fn takes_pastes(&self) -> bool {
        self.private.contains(&BRACKETED_PASTE)
    }

    pub fn has_application_cursor_keys(&self) -> bool {
        self.private.contains(&1)
    }

    pub fn set_private(&mut self, mode: u16, on: bool) {
        if mode == SHOW_CURSOR {
            self.hidden_cursor = !on;
        } else if mode == SYNCHRONIZED {
            self.synchronized = on;
        } else if MOUSE_TRACKING.contains(&mode) {
            self.private.retain(|set| !MOUSE_TRACKING.contains(set));
            self.private.extend(on.then_some(mode));
        } else if INPUT.contains(&mode) || PREFERENCES.contains(&mode) {
            self.private.retain(|&set| set != mode);
            self.private.extend(on.then_some(mode));
        }
    }

    /// A synchronized update is left out: its end may never come.
    pub fn replay(&self) -> String {
        let mut text = String::new();
        if let Some(CursorStyle { shape, blinking }) = self.cursor_style {
            let steady = match shape {
                CursorShape::Underline => 4,
                CursorShape::Beam => 6,
                _ => 2,
            };
            text += &format!("\x1b[{} q", steady - u8::from(blinking));
        }
        text.extend(self.private.iter().map(|mode| format!("\x1b[?{mode}h")));
        text.extend(self.hidden_cursor.then_some("\x1b[?25l"));
        text.extend(self.application_keypad.then_some("\x1b="));
        text.extend((self.other_keys > 0).then(|| format!("\x1b[>4;{}m", self.other_keys)));
        text
    }

    /// Turns off those of [`PREFERENCES`] that the program has turned on.
    pub fn undo_preferences(&self) -> String {
        let set = self.private.iter().filter(|it| PREFERENCES.contains(it));
        set.map(|mode| format!("\x1b[?{mode}l")).collect()
    }
}

/// The flags of the kitty keyboard protocol, of which each screen has a stack.
#[derive(Debug, Default, PartialEq)]
pub struct KeyboardStack(Vec<u8>);

impl KeyboardStack {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn push(&mut self, flags: u8) {
        if self.0.len() == MAX_KEYBOARD_STACK {
            self.0.remove(0);
        }
        self.0.push(flags);
    }

    pub fn pop(&mut self, count: usize) {
        self.0.truncate(self.0.len().saturating_sub(count));
    }

    pub fn set(&mut self, flags: u8, how: KeyboardModesApplyBehavior) {
        let before = self.0.pop().unwrap_or(0);
        self.0.push(match how {
            KeyboardModesApplyBehavior::Replace => flags,
            KeyboardModesApplyBehavior::Union => before | flags,
            KeyboardModesApplyBehavior::Difference => before & !flags,
        });
    }

    pub fn replay(&self) -> String {
        let pushes = self.0.iter().map(|flags| format!("\x1b[>{flags}u"));
        pushes.collect()
    }
}

/// The window's title, and those that programs have put aside. `None` is the client's own.
#[derive(Debug, Default, PartialEq)]
pub struct Titles {
    current: Option<String>,
    stack: Vec<Option<String>>,
}

impl Titles {
    pub fn set(&mut self, title: &str) {
        let printable = title.chars().filter(|c| !c.is_control());
        self.current = Some(printable.take(MAX_TITLE).collect());
    }

    pub fn push(&mut self) {
        if self.stack.len() == MAX_TITLE_STACK {
            self.stack.remove(0);
        }
        self.stack.push(self.current.clone());
    }

    pub fn pop(&mut self) {
        if let Some(title) = self.stack.pop() {
            self.current = title;
        }
    }

    pub fn replay(&self, with_stack: bool) -> String {
        let set = |title: &Option<String>| match title {
            Some(title) => format!("\x1b]2;{title}\x07"),
            None => String::new(),
        };
        let stack = self.stack.iter().filter(|_| with_stack);
        let pushes: String = stack.map(|title| set(title) + "\x1b[22;0t").collect();
        pushes + &set(&self.current)
    }
}
