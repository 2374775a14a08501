//! The whole state of a terminal, and the operations that involve more than one screen's cells.
//!
//! Terminals differ at the edges, as in what an erase does while a wrap is pending. There this one
//! mostly does as tmux, against which it is tested.

use std::fmt::{Arguments, Write};
use std::mem;
use std::ops::Range;

use alacritty_terminal::grid::{Charsets, Cursor};
use alacritty_terminal::term::cell::{Cell, Flags};
use alacritty_terminal::vte::ansi::CharsetIndex;
use unicode_width::UnicodeWidthChar;

use super::canvas::Canvas;
use super::extras::{self, Extras};
use super::modes::{KeyboardStack, Modes, Titles};
use super::reflow;
use super::tail::Sequence;

const SCROLLBACK: usize = 1000;
const MAX_ANSWERS: usize = 1024;
pub const TAB_WIDTH: usize = 8;

pub struct Emulator {
    /// The screen that is shown.
    pub canvas: Canvas,
    /// The primary screen, with the cursor that mode 1049 restores, while the other is shown.
    pub hidden: Canvas,
    pub is_alternate: bool,
    /// The lines that scroll.
    pub margins: Range<i32>,
    /// Whether each column has a tab stop.
    pub tabs: Vec<bool>,
    pub writing: Writing,
    pub saved: SavedCursor,
    pub modes: Modes,
    pub titles: Titles,
    pub answers: String,
    /// What REP repeats.
    last_printed: Option<char>,
    extras: Extras,
}

/// The modes that decide where and how a character is written.
#[derive(Debug, Default, PartialEq)]
pub struct Writing {
    /// DECOM: lines count from the top margin.
    pub origin: bool,
    pub no_autowrap: bool,
    pub insert: bool,
    /// LNM: a line feed also returns the carriage.
    pub newline: bool,
    /// Which of the cursor's character sets is in use.
    pub charset: CharsetIndex,
}

/// What DECSC saves.
#[derive(Default)]
pub struct SavedCursor {
    pub cursor: Cursor<Cell>,
    pub origin: bool,
    pub charset: CharsetIndex,
}

fn is_usual_tab(column: usize) -> bool {
    column > 0 && column.is_multiple_of(TAB_WIDTH)
}

impl Emulator {
    pub fn new(rows: usize, columns: usize) -> Self {
        Self {
            canvas: Canvas::new(rows, columns, SCROLLBACK),
            hidden: Canvas::new(rows, columns, 0),
            is_alternate: false,
            margins: 0..rows as i32,
            tabs: (0..columns).map(is_usual_tab).collect(),
            writing: Writing::default(),
            saved: SavedCursor::default(),
            modes: Modes::default(),
            titles: Titles::default(),
            answers: String::new(),
            last_printed: None,
            extras: Extras::default(),
        }
    }

    pub fn primary(&self) -> &Canvas {
        if self.is_alternate {
            &self.hidden
        } else {
            &self.canvas
        }
    }

    pub fn has_margins(&self) -> bool {
        self.margins != (0..self.canvas.rows())
    }

    pub fn has_usual_tabs(&self) -> bool {
        (0..self.tabs.len()).all(|column| self.tabs[column] == is_usual_tab(column))
    }

    pub fn reset_tabs(&mut self) {
        self.tabs = (0..self.canvas.columns()).map(is_usual_tab).collect();
    }

    pub fn is_plain(&self) -> bool {
        !self.is_alternate
            && !self.has_margins()
            && self.has_usual_tabs()
            && self.writing == Writing::default()
            && self.modes == Modes::default()
            && self.canvas.keyboard.is_empty()
            && self.canvas.grid.cursor.charsets == Charsets::default()
    }

    pub fn resize(&mut self, rows: usize, columns: usize) {
        if (rows as i32, columns) == (self.canvas.rows(), self.canvas.columns()) {
            return;
        }
        let (primary, alternate) = match self.is_alternate {
            true => (&mut self.hidden, &mut self.canvas),
            false => (&mut self.canvas, &mut self.hidden),
        };
        reflow::rewrap(primary, rows, columns);
        reflow::crop(alternate, rows, columns);
        self.margins = 0..rows as i32;
        self.tabs.truncate(columns);
        self.tabs
            .extend((self.tabs.len()..columns).map(is_usual_tab));
    }

    #[inline]
    pub fn print(&mut self, c: char) {
        let width = match c.width() {
            None => return,
            Some(0) => {
                self.canvas.combine(c);
                return self.spend(0);
            }
            Some(width) => width.min(2),
        };
        self.last_printed = Some(c);
        let columns = self.canvas.columns();
        if self.canvas.next_column() + width > columns {
            match (self.writing.no_autowrap, width) {
                (false, _) => self.wrap(),
                (true, 1) => self.canvas.set_column(columns),
                (true, _) => return,
            }
        }
        if self.writing.insert {
            self.canvas.insert_cells(width);
        }
        let charset = self.canvas.grid.cursor.charsets[self.writing.charset];
        self.canvas.put(charset.map(c), width);
        let next = self.canvas.column() + width;
        self.canvas.set_column(next);
        self.canvas.grid.cursor.input_needs_wrap = next == columns && !self.writing.no_autowrap;
    }

    fn wrap(&mut self) {
        let line = self.canvas.line();
        // On the last row, below the margins, there is no next row to go on in.
        if line + 1 < self.canvas.rows() || line + 1 == self.margins.end {
            let is_gap = !self.canvas.grid.cursor.input_needs_wrap
                && *self.canvas.grid.cursor_cell() == Cell::default();
            self.canvas.set_wrapped(line, true);
            if is_gap {
                let flags = &mut self.canvas.grid.cursor_cell().flags;
                flags.insert(Flags::LEADING_WIDE_CHAR_SPACER);
            }
        }
        // A row that scrolls in for a wrap does not take the background colour.
        let template = mem::take(&mut self.canvas.grid.cursor.template);
        self.index();
        self.canvas.grid.cursor.template = template;
        self.canvas.set_column(0);
    }

    /// Moves down a line, or scrolls at the bottom margin.
    pub fn index(&mut self) {
        let next = self.canvas.line() + 1;
        if next == self.margins.end {
            self.canvas.scroll_up(self.margins.clone(), 1);
        } else {
            self.canvas.set_line(next);
        }
    }

    /// The line that a program calls the first.
    pub fn origin_line(&self) -> i32 {
        if self.writing.origin {
            self.margins.start
        } else {
            0
        }
    }

    /// Moves to a line of the screen, but in origin mode no further than the margins.
    pub fn move_to_line(&mut self, line: i32) {
        self.canvas.set_line(match self.writing.origin {
            true => line.clamp(self.margins.start, self.margins.end - 1),
            false => line,
        });
    }

    pub fn move_home(&mut self) {
        self.move_to_line(0);
        self.canvas.set_column(0);
    }

    pub fn save_cursor(&mut self) {
        self.saved = SavedCursor {
            cursor: self.canvas.grid.cursor.clone(),
            origin: self.writing.origin,
            charset: self.writing.charset,
        };
    }

    pub fn restore_cursor(&mut self) {
        self.canvas.grid.cursor = self.saved.cursor.clone();
        self.writing.origin = self.saved.origin;
        self.writing.charset = self.saved.charset;
        self.settle_cursor();
    }

    /// Brings a cursor that was put aside within today's window and margins.
    fn settle_cursor(&mut self) {
        self.move_to_line(self.canvas.line());
        self.canvas.set_column(self.canvas.column());
    }

    pub fn enter_alternate(&mut self) {
        if !mem::replace(&mut self.is_alternate, true) {
            mem::swap(&mut self.canvas, &mut self.hidden);
            self.canvas.grid.reset();
            self.canvas.grid.cursor = self.hidden.grid.cursor.clone();
            self.canvas.keyboard = KeyboardStack::default();
        }
    }

    pub fn leave_alternate(&mut self, restore_cursor: bool) {
        if mem::take(&mut self.is_alternate) {
            mem::swap(&mut self.canvas, &mut self.hidden);
            if restore_cursor {
                self.canvas.grid.cursor.charsets = self.hidden.grid.cursor.charsets;
            } else {
                self.canvas.grid.cursor = self.hidden.grid.cursor.clone();
            }
            self.settle_cursor();
        }
    }

    /// DECSTR, as xterm has it.
    fn soft_reset(&mut self) {
        self.writing = Writing::default();
        self.margins = 0..self.canvas.rows();
        self.saved = SavedCursor::default();
        self.canvas.grid.cursor.template = Cell::default();
        self.canvas.grid.cursor.charsets = Charsets::default();
        self.modes.application_keypad = false;
        self.modes.set_private(1, false);
        self.modes.set_private(25, true);
    }

    /// RIS, which leaves the scrollback and the title.
    pub fn full_reset(&mut self) {
        self.leave_alternate(false);
        self.soft_reset();
        self.reset_tabs();
        self.modes = Modes::default();
        self.canvas.keyboard = KeyboardStack::default();
        self.canvas.clear();
        self.move_home();
    }

    pub fn apply(&mut self, sequence: Sequence) {
        match sequence {
            // No further than the end of the row, which also bounds the work.
            Sequence::Repeat(count) => {
                let room = self.canvas.columns() - self.canvas.next_column();
                if let Some(c) = self.last_printed {
                    (0..count.min(room)).for_each(|_| self.print(c));
                }
            }
            Sequence::SoftReset => self.soft_reset(),
            Sequence::ReportCursor => self.report_cursor("?"),
            Sequence::ResetOtherKeys => self.modes.other_keys = 0,
        }
    }

    pub fn report_cursor(&mut self, marker: &str) {
        let row = self.canvas.line() - self.origin_line() + 1;
        let column = self.canvas.column() + 1;
        self.answer(format_args!("\x1b[{marker}{row};{column}R"));
    }

    pub fn answer(&mut self, answer: Arguments<'_>) {
        if self.answers.len() < MAX_ANSWERS {
            let _ = self.answers.write_fmt(answer);
        }
    }

    /// Notes that a cell has been given an extra, with `bytes` of text in it.
    pub fn spend(&mut self, bytes: usize) {
        if self.extras.spend(bytes) {
            extras::sweep(&mut self.canvas.grid);
            extras::sweep(&mut self.hidden.grid);
        }
    }
}
