//! One of a terminal's two screens, and the edits that can be made to its cells.
//!
//! Every edit keeps two rules, without which no output could draw the same picture again. A wide
//! character is whole, or is gone. A row is marked as wrapped only in its last cell, and only if
//! there is a row after it.

use std::mem;
use std::ops::Range;

use alacritty_terminal::grid::{Dimensions, Grid};
use alacritty_terminal::index::{Column, Line};
use alacritty_terminal::term::cell::{Cell, Flags};

use super::modes::KeyboardStack;

/// The second marks the gap that is left when a wide character does not fit in a row.
pub const WRAP_FLAGS: Flags = Flags::WRAPLINE.union(Flags::LEADING_WIDE_CHAR_SPACER);
const WIDE_FLAGS: Flags = Flags::WIDE_CHAR.union(Flags::WIDE_CHAR_SPACER);
/// The longest emoji sequences have six.
const MAX_MARKS: usize = 8;

pub struct Canvas {
    /// Has the cursor too. Its lines count from the top of the screen, the scrollback below zero.
    pub grid: Grid<Cell>,
    pub keyboard: KeyboardStack,
}

impl Canvas {
    pub fn new(rows: usize, columns: usize, scrollback: usize) -> Self {
        Self {
            grid: Grid::new(rows, columns, scrollback),
            keyboard: KeyboardStack::default(),
        }
    }

    pub fn rows(&self) -> i32 {
        self.grid.screen_lines() as i32
    }

    pub fn columns(&self) -> usize {
        self.grid.columns()
    }

    pub fn row(&self, line: i32) -> &[Cell] {
        &self.grid[Line(line)][..]
    }

    /// The cursor's line.
    pub fn line(&self) -> i32 {
        self.grid.cursor.point.line.0
    }

    /// The cursor's column.
    pub fn column(&self) -> usize {
        self.grid.cursor.point.column.0
    }

    /// Where the next character would go: past the last column, while a wrap is pending.
    pub fn next_column(&self) -> usize {
        self.column() + usize::from(self.grid.cursor.input_needs_wrap)
    }

    pub fn set_line(&mut self, line: i32) {
        self.grid.cursor.point.line = Line(line.clamp(0, self.rows() - 1));
    }

    pub fn set_column(&mut self, column: usize) {
        self.grid.cursor.point.column = Column(column.min(self.columns() - 1));
        self.grid.cursor.input_needs_wrap = false;
    }

    pub fn is_wrapped(&self, line: i32) -> bool {
        line >= self.grid.topmost_line().0
            && self.row(line)[self.columns() - 1]
                .flags
                .contains(Flags::WRAPLINE)
    }

    pub fn set_wrapped(&mut self, line: i32, wrapped: bool) {
        if wrapped != self.is_wrapped(line) {
            let last = self.grid.last_column();
            let flags = &mut self.grid[Line(line)][last].flags;
            flags.remove(WRAP_FLAGS);
            flags.set(Flags::WRAPLINE, wrapped);
        }
    }

    /// How many rows it takes, from the top, to hold all that the screen shows.
    pub fn used_rows(&self) -> i32 {
        let blank = Cell::default();
        let is_used = |&line: &i32| self.row(line).iter().any(|cell| *cell != blank);
        (0..self.rows()).rfind(is_used).map_or(0, |line| line + 1)
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        for line in 0..self.rows() {
            for cell in self.row(line) {
                if !cell.flags.contains(Flags::WIDE_CHAR_SPACER) {
                    text.push(cell.c);
                    text.extend(cell.zerowidth().unwrap_or_default());
                }
            }
            text.truncate(text.trim_end_matches(' ').len());
            text.push('\n');
        }
        text.trim_end().to_owned()
    }

    /// Blanks a wide character of the cursor's row that an edit from or up to `column` would cut.
    fn cut_at(&mut self, column: usize) {
        let line = self.line();
        let is_spacer = |cell: &Cell| cell.flags.contains(Flags::WIDE_CHAR_SPACER);
        if self.row(line).get(column).is_some_and(is_spacer) {
            for cell in &mut self.grid[Line(line)][Column(column - 1)..Column(column + 1)] {
                let flags = cell.flags & Flags::WRAPLINE;
                *cell = Cell {
                    flags,
                    ..Cell::default()
                };
            }
        }
    }

    /// Writes a character at the cursor, where it must fit, and leaves the cursor there.
    #[inline]
    pub fn put(&mut self, c: char, width: usize) {
        let mut new = Cell {
            c,
            ..self.grid.cursor.template.clone()
        };
        let cell = self.grid.cursor_cell();
        if width == 1 && !cell.flags.intersects(WIDE_FLAGS.union(WRAP_FLAGS)) {
            *cell = new;
            return;
        }
        let (line, column) = (self.line(), self.column());
        let wrapped = self.is_wrapped(line);
        self.cut_at(column);
        self.cut_at(column + width);
        if width == 2 {
            let mut spacer = self.grid.cursor.template.clone();
            spacer.flags.insert(Flags::WIDE_CHAR_SPACER);
            self.grid[Line(line)][Column(column + 1)] = spacer;
            new.flags.insert(Flags::WIDE_CHAR);
        }
        *self.grid.cursor_cell() = new;
        self.set_wrapped(line, wrapped);
    }

    /// The column in which the character before the cursor begins.
    pub fn previous_character(&self) -> Option<usize> {
        let column = self.next_column().checked_sub(1)?;
        let flags = self.row(self.line())[column].flags;
        Some(column - usize::from(flags.contains(Flags::WIDE_CHAR_SPACER)))
    }

    /// Adds a combining mark to the character before the cursor.
    pub fn combine(&mut self, mark: char) {
        let line = Line(self.line());
        if let Some(column) = self.previous_character() {
            let cell = &mut self.grid[line][Column(column)];
            if cell.zerowidth().unwrap_or_default().len() < MAX_MARKS {
                cell.flags.remove(Flags::LEADING_WIDE_CHAR_SPACER);
                cell.push_zerowidth(mark);
            }
        }
    }

    /// Erases cells of the cursor's row, in the current background colour.
    pub fn erase(&mut self, columns: Range<usize>) {
        let (line, start, end) = (self.line(), columns.start, columns.end.min(self.columns()));
        if end - start == self.columns() {
            self.erase_rows(line..line + 1);
        } else if start < end {
            self.cut_at(start);
            self.cut_at(end);
            let blank = Cell::from(self.grid.cursor.template.bg);
            self.grid[Line(line)][Column(start)..Column(end)].fill(blank);
        }
    }

    pub fn erase_rows(&mut self, lines: Range<i32>) {
        if !lines.is_empty() {
            self.set_wrapped(lines.start - 1, false);
            let blank = Cell::from(self.grid.cursor.template.bg);
            for line in lines {
                self.grid[Line(line)].reset(&blank);
            }
        }
    }

    /// Erases the screen, after moving what it shows into the scrollback.
    pub fn clear(&mut self) {
        self.scroll_up(0..self.rows(), self.used_rows() as usize);
        self.erase_rows(0..self.rows());
    }

    /// ICH.
    pub fn insert_cells(&mut self, count: usize) {
        let count = count.min(self.columns() - self.next_column());
        self.shift(self.columns() - count, |cells, blank| {
            cells.rotate_right(count);
            cells[..count].fill(blank);
        });
    }

    /// DCH.
    pub fn delete_cells(&mut self, count: usize) {
        let count = count.min(self.columns() - self.next_column());
        self.shift(self.next_column() + count, |cells, blank| {
            cells[..count].fill(blank);
            cells.rotate_left(count);
        });
    }

    /// Has `edit` move the cells from the cursor on, which parts them at the column `cut`.
    fn shift(&mut self, cut: usize, edit: impl FnOnce(&mut [Cell], Cell)) {
        let (line, start) = (self.line(), self.next_column());
        let wrapped = self.is_wrapped(line);
        self.set_wrapped(line, false);
        self.cut_at(start);
        self.cut_at(cut);
        let blank = Cell::from(self.grid.cursor.template.bg);
        edit(&mut self.grid[Line(line)][Column(start)..], blank);
        self.set_wrapped(line, wrapped);
    }

    /// Rows that leave by the top of the screen go into the scrollback.
    pub fn scroll_up(&mut self, lines: Range<i32>, count: usize) {
        if lines.start > 0 {
            self.set_wrapped(lines.start - 1, false);
        }
        let region = Line(lines.start)..Line(lines.end);
        self.grid.scroll_up(&region, count.min(lines.len()));
    }

    /// Like [`Self::scroll_up`], but the rows are lost.
    pub fn delete_rows(&mut self, lines: Range<i32>, count: usize) {
        let count = count.min(lines.len()) as i32;
        self.set_wrapped(lines.start - 1, false);
        for line in lines.start..lines.end - count {
            let row = mem::take(&mut self.grid[Line(line + count)]);
            self.grid[Line(line + count)] = mem::replace(&mut self.grid[Line(line)], row);
        }
        self.erase_rows(lines.end - count..lines.end);
    }

    pub fn scroll_down(&mut self, lines: Range<i32>, count: usize) {
        let region = Line(lines.start)..Line(lines.end);
        self.grid.scroll_down(&region, count.min(lines.len()));
        self.set_wrapped(lines.start - 1, false);
        self.set_wrapped(lines.end - 1, false);
    }
}
