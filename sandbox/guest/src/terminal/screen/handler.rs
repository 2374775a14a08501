//! What each control function that the parser knows does to the [`Emulator`].
//!
//! Those that are left out do nothing. So the only queries with an answer are the ones here.

use alacritty_terminal::index::Line;
use alacritty_terminal::term::cell::{self, Cell};
use alacritty_terminal::vte::ansi::{
    Attr, CharsetIndex, ClearMode, CursorStyle, Handler, Hyperlink, KeyboardModes,
    KeyboardModesApplyBehavior, LineClearMode, Mode, ModifyOtherKeys, NamedMode, PrivateMode,
    StandardCharset, TabulationClearMode,
};

use super::emulator::Emulator;
use super::pen;

/// Less than a whole sequence may have, so that an address which was cut short is dropped.
const MAX_LINK: usize = 4000;

fn switch_mode(emulator: &mut Emulator, mode: Mode, on: bool) {
    match mode {
        Mode::Named(NamedMode::Insert) => emulator.writing.insert = on,
        Mode::Named(NamedMode::LineFeedNewLine) => emulator.writing.newline = on,
        Mode::Unknown(_) => {}
    }
}

fn switch_private_mode(emulator: &mut Emulator, mode: PrivateMode, on: bool) {
    match (mode.raw(), on) {
        // DECCOLM. The width is the window's, but the screen is cleared.
        (3, _) => {
            emulator.move_home();
            emulator.canvas.clear();
        }
        (6, _) => {
            emulator.writing.origin = on;
            emulator.move_home();
        }
        (7, _) => emulator.writing.no_autowrap = !on,
        (47 | 1047 | 1049, true) => emulator.enter_alternate(),
        (47 | 1047, false) => emulator.leave_alternate(false),
        (1049, false) => emulator.leave_alternate(true),
        (1048, true) => emulator.save_cursor(),
        (1048, false) => emulator.restore_cursor(),
        (mode, _) => emulator.modes.set_private(mode, on),
    }
}

impl Handler for Emulator {
    #[inline]
    fn input(&mut self, c: char) {
        self.print(c);
    }

    fn goto(&mut self, line: i32, column: usize) {
        self.goto_line(line);
        self.goto_col(column);
    }

    fn goto_line(&mut self, line: i32) {
        self.move_to_line(self.origin_line() + line);
    }

    fn goto_col(&mut self, column: usize) {
        self.canvas.set_column(column);
    }

    fn move_up(&mut self, count: usize) {
        let (line, top) = (self.canvas.line(), self.margins.start);
        let limit = if line >= top { top } else { 0 };
        self.canvas.set_line((line - count as i32).max(limit));
        self.canvas.set_column(self.canvas.column());
    }

    fn move_down(&mut self, count: usize) {
        let (line, bottom) = (self.canvas.line(), self.margins.end - 1);
        let limit = if line <= bottom { bottom } else { i32::MAX };
        self.canvas.set_line((line + count as i32).min(limit));
        self.canvas.set_column(self.canvas.column());
    }

    fn move_forward(&mut self, count: usize) {
        self.goto_col(self.canvas.column() + count);
    }

    fn move_backward(&mut self, count: usize) {
        self.goto_col(self.canvas.next_column().saturating_sub(count));
    }

    fn move_down_and_cr(&mut self, count: usize) {
        self.move_down(count);
        self.carriage_return();
    }

    fn move_up_and_cr(&mut self, count: usize) {
        self.move_up(count);
        self.carriage_return();
    }

    fn backspace(&mut self) {
        let above = self.canvas.line() - 1;
        if self.canvas.column() == 0 && above >= self.origin_line() && self.canvas.is_wrapped(above)
        {
            self.canvas.set_line(above);
            self.goto_col(usize::MAX);
        } else {
            self.move_backward(1);
        }
    }

    fn carriage_return(&mut self) {
        self.goto_col(0);
    }

    fn linefeed(&mut self) {
        self.index();
        if self.writing.newline {
            self.carriage_return();
        }
    }

    fn reverse_index(&mut self) {
        if self.canvas.line() == self.margins.start {
            // As in tmux, the row that makes way no longer runs on into the next.
            self.canvas.set_wrapped(self.margins.start, false);
            self.scroll_down(1);
        } else {
            self.canvas.set_line(self.canvas.line() - 1);
        }
    }

    fn save_cursor_position(&mut self) {
        self.save_cursor();
    }

    fn restore_cursor_position(&mut self) {
        self.restore_cursor();
    }

    fn put_tab(&mut self, count: u16) {
        self.move_forward_tabs(count);
    }

    fn move_forward_tabs(&mut self, count: u16) {
        if !self.canvas.grid.cursor.input_needs_wrap {
            let mut stops = (self.canvas.column() + 1..self.tabs.len()).filter(|&at| self.tabs[at]);
            let stop = stops.nth(count.saturating_sub(1).into());
            self.goto_col(stop.unwrap_or(usize::MAX));
        }
    }

    fn move_backward_tabs(&mut self, count: u16) {
        let mut stops = (0..self.canvas.column()).filter(|&at| self.tabs[at]);
        let stop = stops.nth_back(count.saturating_sub(1).into());
        self.goto_col(stop.unwrap_or(0));
    }

    fn set_horizontal_tabstop(&mut self) {
        if let Some(stop) = self.tabs.get_mut(self.canvas.next_column()) {
            *stop = true;
        }
    }

    fn clear_tabs(&mut self, mode: TabulationClearMode) {
        match (mode, self.tabs.get_mut(self.canvas.next_column())) {
            (TabulationClearMode::All, _) => self.tabs.fill(false),
            (TabulationClearMode::Current, Some(stop)) => *stop = false,
            (TabulationClearMode::Current, None) => {}
        }
    }

    fn set_tabs(&mut self, _: u16) {
        self.reset_tabs();
    }

    fn set_scrolling_region(&mut self, top: usize, bottom: Option<usize>) {
        let rows = self.canvas.rows();
        let bottom = bottom.map_or(rows, |bottom| rows.min(bottom as i32));
        if (top as i32) < bottom {
            self.margins = top as i32 - 1..bottom;
            self.move_home();
        }
    }

    fn scroll_up(&mut self, count: usize) {
        self.canvas.scroll_up(self.margins.clone(), count);
    }

    fn scroll_down(&mut self, count: usize) {
        self.canvas.scroll_down(self.margins.clone(), count);
    }

    fn insert_blank_lines(&mut self, count: usize) {
        let line = self.canvas.line();
        if self.margins.contains(&line) {
            self.canvas.scroll_down(line..self.margins.end, count);
        }
    }

    fn delete_lines(&mut self, count: usize) {
        let line = self.canvas.line();
        if self.margins.contains(&line) {
            self.canvas.delete_rows(line..self.margins.end, count);
        }
    }

    fn insert_blank(&mut self, count: usize) {
        self.canvas.insert_cells(count);
    }

    fn delete_chars(&mut self, count: usize) {
        self.canvas.delete_cells(count);
    }

    fn erase_chars(&mut self, count: usize) {
        let start = self.canvas.next_column();
        self.canvas.erase(start..start + count);
    }

    fn clear_line(&mut self, mode: LineClearMode) {
        self.canvas.erase(match mode {
            LineClearMode::Right => self.canvas.next_column()..usize::MAX,
            LineClearMode::Left => 0..self.canvas.column() + 1,
            LineClearMode::All => 0..usize::MAX,
        });
    }

    fn clear_screen(&mut self, mode: ClearMode) {
        let line = self.canvas.line();
        match mode {
            ClearMode::All => self.canvas.clear(),
            ClearMode::Below if (line, self.canvas.column()) == (0, 0) => self.canvas.clear(),
            ClearMode::Below => {
                self.clear_line(LineClearMode::Right);
                self.canvas.erase_rows(line + 1..self.canvas.rows());
            }
            ClearMode::Above => {
                self.canvas.erase_rows(0..line);
                self.clear_line(LineClearMode::Left);
            }
            ClearMode::Saved if self.is_alternate => self.hidden.grid.clear_history(),
            ClearMode::Saved => self.canvas.grid.clear_history(),
        }
    }

    fn decaln(&mut self) {
        for line in 0..self.canvas.rows() {
            self.canvas.grid[Line(line)][..].fill(Cell {
                c: 'E',
                ..Cell::default()
            });
        }
        self.set_scrolling_region(1, None);
    }

    fn reset_state(&mut self) {
        self.full_reset();
    }

    fn terminal_attribute(&mut self, attribute: Attr) {
        let template = &mut self.canvas.grid.cursor.template;
        let is_extra = matches!(attribute, Attr::UnderlineColor(_) | Attr::Reset);
        pen::apply(template, attribute);
        if is_extra && template.extra.is_some() {
            self.spend(0);
        }
    }

    fn set_hyperlink(&mut self, link: Option<Hyperlink>) {
        let Hyperlink { id, uri } = link.unwrap_or(Hyperlink {
            id: None,
            uri: String::new(),
        });
        // Given no id, the library would make one up.
        let id = id.unwrap_or_default();
        let length = id.len() + uri.len();
        let is_valid = !uri.is_empty()
            && length <= MAX_LINK
            && !id.chars().chain(uri.chars()).any(char::is_control);
        let link = is_valid.then(|| cell::Hyperlink::new(Some(id), uri));
        self.canvas.grid.cursor.template.set_hyperlink(link);
        self.spend(length);
    }

    fn configure_charset(&mut self, index: CharsetIndex, charset: StandardCharset) {
        self.canvas.grid.cursor.charsets[index] = charset;
    }

    fn set_active_charset(&mut self, index: CharsetIndex) {
        self.writing.charset = index;
    }

    fn set_mode(&mut self, mode: Mode) {
        switch_mode(self, mode, true);
    }

    fn unset_mode(&mut self, mode: Mode) {
        switch_mode(self, mode, false);
    }

    fn set_private_mode(&mut self, mode: PrivateMode) {
        switch_private_mode(self, mode, true);
    }

    fn unset_private_mode(&mut self, mode: PrivateMode) {
        switch_private_mode(self, mode, false);
    }

    fn set_keypad_application_mode(&mut self) {
        self.modes.application_keypad = true;
    }

    fn unset_keypad_application_mode(&mut self) {
        self.modes.application_keypad = false;
    }

    fn set_cursor_style(&mut self, style: Option<CursorStyle>) {
        self.modes.cursor_style = style;
    }

    fn set_modify_other_keys(&mut self, level: ModifyOtherKeys) {
        self.modes.other_keys = level as u8;
    }

    fn push_keyboard_mode(&mut self, flags: KeyboardModes) {
        self.canvas.keyboard.push(flags.bits());
    }

    fn pop_keyboard_modes(&mut self, count: u16) {
        self.canvas.keyboard.pop(count.into());
    }

    fn set_keyboard_mode(&mut self, flags: KeyboardModes, how: KeyboardModesApplyBehavior) {
        self.canvas.keyboard.set(flags.bits(), how);
    }

    fn set_title(&mut self, title: Option<String>) {
        self.titles.set(&title.unwrap_or_default());
    }

    fn push_title(&mut self) {
        self.titles.push();
    }

    fn pop_title(&mut self) {
        self.titles.pop();
    }

    fn identify_terminal(&mut self, marker: Option<char>) {
        match marker {
            None => self.answer(format_args!("\x1b[?62;22c")),
            Some('>') => self.answer(format_args!("\x1b[>1;10;0c")),
            Some(_) => {}
        }
    }

    fn device_status(&mut self, report: usize) {
        match report {
            5 => self.answer(format_args!("\x1b[0n")),
            6 => self.report_cursor(""),
            _ => {}
        }
    }
}
