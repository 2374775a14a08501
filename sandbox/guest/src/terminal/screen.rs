//! A model of the main terminal's screen, from which a client that attaches is repainted.

use std::num::NonZeroU16;
use std::panic::{AssertUnwindSafe, catch_unwind};

use arq_wire::{RESET_MODES, WindowSize};
use vt100::{MouseProtocolMode, Parser};

use super::modes::Modes;
use super::tail::{PartialSequence, Step};

const SCROLLBACK: usize = 1000;
/// With the scrollback, these bound the model at about 50 MiB.
const MAX_COLUMNS: u16 = 1000;
const MAX_ROWS: u16 = 300;

pub struct Screen {
    parser: Parser<Modes>,
    tail: PartialSequence,
}

/// A client with no terminal of its own sends zeros.
fn dimensions(size: WindowSize) -> (NonZeroU16, NonZeroU16) {
    let within = |count: u16, usual, most| {
        NonZeroU16::new(if count == 0 {
            usual
        } else {
            count.clamp(2, most)
        })
        .unwrap_or(NonZeroU16::MIN)
    };
    (
        within(size.rows, 24, MAX_ROWS),
        within(size.columns, 80, MAX_COLUMNS),
    )
}

fn blank((rows, columns): (NonZeroU16, NonZeroU16)) -> Parser<Modes> {
    Parser::new_with_callbacks(rows, columns, SCROLLBACK, Modes::default())
}

impl Screen {
    pub fn new(size: WindowSize) -> Self {
        Self {
            parser: blank(dimensions(size)),
            tail: PartialSequence::default(),
        }
    }

    /// A fault in the model costs the picture, never the program.
    fn guarded<T: Default>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        catch_unwind(AssertUnwindSafe(|| work(self))).unwrap_or_else(|_| {
            self.parser = blank(self.parser.screen().size());
            T::default()
        })
    }

    /// Returns what a terminal would answer to the queries in `output`.
    pub fn process(&mut self, output: &[u8]) -> String {
        self.guarded(|this| {
            let mut from = 0;
            for (at, &byte) in output.iter().enumerate() {
                match this.tail.push(byte) {
                    Step::Plain => continue,
                    Step::Excess => this.parser.process(&output[from..at]),
                    Step::Reset => {
                        this.parser.process(&output[from..=at]);
                        let before = std::mem::take(this.parser.callbacks_mut());
                        this.parser.callbacks_mut().answers = before.answers;
                    }
                }
                from = at + 1;
            }
            this.parser.process(&output[from..]);
            std::mem::take(&mut this.parser.callbacks_mut().answers)
        })
    }

    pub fn resize(&mut self, size: WindowSize) {
        let (rows, columns) = dimensions(size);
        self.guarded(|this| match this.rewrapped(rows, columns) {
            Some(screen) => *this.parser.screen_mut() = screen,
            None => this.parser.screen_mut().set_size(rows, columns),
        });
    }

    /// vt100 cuts rows that no longer fit. On the primary screen, terminals wrap them.
    fn rewrapped(&self, rows: NonZeroU16, columns: NonZeroU16) -> Option<vt100::Screen> {
        let (screen, width) = (self.parser.screen(), columns.get());
        let ((old_rows, old_width), (row, column)) = (screen.size(), screen.cursor_position());
        let used = |row| {
            (0..old_width.get())
                .rfind(|&at| screen.cell(row, at).is_some_and(vt100::Cell::has_contents))
                .map_or(0, |at| at + 1)
        };
        if screen.alternate_screen() || (0..old_rows.get()).all(|row| used(row) <= width) {
            return None;
        }
        let last = (0..old_rows.get()).rfind(|&row| used(row) > 0)?.max(row);
        let lines: Vec<String> = screen
            .rows_formatted(0, MAX_COLUMNS + 1)
            .take(usize::from(last) + 1)
            .collect();
        let from_cursor: usize = (row..=last)
            .map(|row| usize::from(used(row).div_ceil(width).max(1)))
            .sum();
        let up = (from_cursor - 1).saturating_sub(usize::from(column / width));
        let mut copy = self.copy();
        copy.process(b"\x1b[r\x1b[m\x1b[H\x1b[J");
        copy.screen_mut().set_size(old_rows, columns);
        let moves = format!("\r{}\x1b[{}G", "\x1b[A".repeat(up), column % width + 1);
        copy.process(
            (lines.join("\x1b[m\r\n") + &moves + &screen.attributes_formatted()).as_bytes(),
        );
        copy.screen_mut().set_size(rows, columns);
        Some(copy.screen().clone())
    }

    pub fn text(&mut self) -> String {
        self.guarded(|this| {
            let screen = this.parser.screen();
            let rows: String = screen
                .rows(0, screen.size().1.get())
                .map(|row| format!("{}\n", row.trim_end()))
                .collect();
            rows.trim_end().to_owned()
        })
    }

    pub fn takes_pastes(&self) -> bool {
        self.parser.screen().bracketed_paste()
    }

    /// Whether a client that is left now has its terminal as it found it.
    pub fn is_plain(&mut self) -> bool {
        self.guarded(|this| {
            let screen = this.parser.screen();
            let set = [
                screen.alternate_screen(),
                screen.application_cursor(),
                screen.application_keypad(),
                screen.hide_cursor(),
                screen.bracketed_paste(),
            ];
            let is_whole = this.probe().region == (0, screen.size().0.get() - 1);
            !set.contains(&true)
                && screen.mouse_protocol_mode() == MouseProtocolMode::None
                && is_whole
                && this.parser.callbacks().are_plain()
        })
    }

    /// A copy to experiment on.
    fn copy(&self) -> Parser {
        let mut copy = Parser::new(NonZeroU16::MIN, NonZeroU16::MIN, 0);
        *copy.screen_mut() = self.parser.screen().clone();
        copy
    }

    /// vt100 keeps these to itself, but shows them by where the cursor can go.
    fn probe(&self) -> Hidden {
        let mut copy = self.copy();
        let mut cursor_after = |moves: &str| {
            copy.process(moves.as_bytes());
            copy.screen().cursor_position()
        };
        let is_relative = cursor_after("\x1b[H").0 > 0;
        let saved = cursor_after("\x1b8");
        Hidden {
            is_relative,
            saved,
            region: (
                cursor_after("\x1b[?6h\x1b[H").0,
                cursor_after("\x1b[999B").0,
            ),
        }
    }

    /// Brings a terminal in any state to this one. It is made from the model, so it holds no query.
    pub fn repaint(&mut self, with_scrollback: bool) -> Vec<u8> {
        self.guarded(|this| {
            let (screen, modes) = (this.parser.screen(), this.parser.callbacks());
            let mut primary = this.copy();
            if screen.alternate_screen() {
                primary.process(b"\x1b[?1049l");
            }
            let mut text = RESET_MODES.to_owned();
            if with_scrollback {
                text += &scrollback(primary.screen_mut());
            }
            text += &primary.screen().contents_formatted();
            text += &modes.keyboard(false);
            if screen.alternate_screen() {
                text += &format!(
                    "\x1b[?1049h{}{}",
                    screen.contents_formatted(),
                    modes.keyboard(true)
                );
            }
            let Hidden {
                is_relative,
                saved,
                region: (top, bottom),
            } = this.probe();
            if !screen.alternate_screen() {
                text += &format!("\x1b[{};{}H\x1b7", saved.0 + 1, saved.1 + 1);
            }
            text += &format!("\x1b[m{}", screen.cursor_state_formatted());
            if (top, bottom) != (0, screen.size().0.get() - 1) {
                let (row, column) = screen.cursor_position();
                let (origin, row) = if is_relative {
                    ("\x1b[?6h", row.saturating_sub(top))
                } else {
                    ("", row)
                };
                text += &format!(
                    "\x1b[{};{}r{origin}\x1b[{};{}H",
                    top + 1,
                    bottom + 1,
                    row + 1,
                    column + 1
                );
            }
            text +=
                &(screen.attributes_formatted() + &screen.input_mode_formatted() + &modes.replay());
            [text.as_bytes(), this.tail.bytes()].concat()
        })
    }
}

struct Hidden {
    region: (u16, u16),
    is_relative: bool,
    saved: (u16, u16),
}

/// Prints the lines above the screen, and scrolls them, and all that the client had, out of view.
fn scrollback(screen: &mut vt100::Screen) -> String {
    let rows = screen.size().0;
    let mut text = "\r".to_owned();
    for offset in (1..=screen.scrollback_len()).rev() {
        screen.set_scrollback(offset);
        // A line from a wider window comes whole, and the client wraps it.
        text.extend(screen.rows_formatted(0, MAX_COLUMNS + 1).next());
        text += "\x1b[m\r\n";
    }
    screen.set_scrollback(0);
    text + &"\n".repeat(usize::from(rows.get()) - 1)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn size(columns: u16, rows: u16) -> WindowSize {
        WindowSize {
            columns,
            rows,
            ..WindowSize::default()
        }
    }

    fn repainted(screen: &mut Screen, size: WindowSize) -> Screen {
        let mut client = Screen::new(size);
        assert_eq!(
            client.process(&screen.repaint(true)),
            "",
            "a query was replayed"
        );
        client
    }

    #[test]
    fn a_repaint_restores_scrollback_both_screens_and_every_mode() {
        let mut screen = Screen::new(size(20, 4));
        let modes = "\x1b[?1049h\x1b[?1003;1006;1004;2004;2031;1h\x1b[>5u\x1b[>4;2m\x1b]0;a;b\x07\x1b[2;3r\x1b[3;2H";
        let answers =
            screen.process(format!("1\r\n2\r\n3\r\n4\r\n5\r\n6{modes}alt\x1b[6n\x1b[c").as_bytes());
        assert_eq!(answers, "\x1b[3;5R\x1b[?62;22c");
        let mut client = repainted(&mut screen, size(20, 4));
        assert_eq!(
            (client.text(), client.probe().region),
            ("\n\n alt".into(), (1, 2))
        );
        assert_eq!(
            client.parser.callbacks().replay(),
            "\x1b[?1004h\x1b[?2031h\x1b[>4;2m\x1b]2;a;b\x07"
        );
        assert_eq!(client.repaint(true), screen.repaint(true));
        client.process(RESET_MODES.as_bytes());
        assert!(client.is_plain() && !screen.is_plain());
        assert_eq!(
            (client.text(), client.parser.screen().scrollback_len()),
            ("3\n4\n5\n6".into(), 2)
        );
    }

    #[test]
    fn a_narrower_window_wraps_lines_and_loses_none() {
        let mut screen = Screen::new(size(12, 3));
        screen.process(b"scrolled-off\r\none\r\n0123456789\r\n$ ");
        screen.resize(size(6, 4));
        screen.process(b"x");
        assert_eq!(screen.text(), "one\n012345\n6789\n$ x");
        assert!(
            String::from_utf8(screen.repaint(true))
                .unwrap()
                .contains("scrolled-off")
        );
    }

    #[test]
    fn a_client_may_attach_at_any_byte() {
        let output = "a\x1b[31mé\x1b]2;title\x1b\\日\x1b(Bz".as_bytes();
        for at in 0..output.len() {
            let mut screen = Screen::new(size(20, 4));
            screen.process(&output[..at]);
            let mut client = repainted(&mut screen, size(20, 4));
            client.process(&output[at..]);
            assert_eq!(client.text(), "aé日z", "{at}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn any_output_and_resizes_leave_a_screen_that_repaints(
            steps in prop::collection::vec((r"(\x1b\[(\?(6|1049|47)[hl]|[0-9]{0,2}(;[0-9])?[@A-MPSTXbdmnr])|\x1b[78Mc]|[a-c\r\n\t]){0,30}", 0u16..9, 0u16..7), 1..4),
        ) {
            let (mut screen, mut last) = (Screen::new(size(6, 4)), size(6, 4));
            for (output, columns, rows) in steps {
                screen.process(output.as_bytes());
                last = size(columns, rows);
                screen.resize(last);
            }
            prop_assert_eq!(repainted(&mut screen, last).text(), screen.text());
        }
    }
}
