//! The output that brings a client's terminal to the model's state, and that which undoes it.
//!
//! Order matters. Cells are drawn while every mode is at its default. Setting the margins or origin
//! mode moves the cursor, so they come before it. A pending wrap can only be had by printing, so
//! the modes that change printing come after it.

use std::ops::Range;

use alacritty_terminal::grid::{Charsets, Dimensions};
use alacritty_terminal::term::cell::{Cell, Flags};
use alacritty_terminal::vte::ansi::{CharsetIndex, StandardCharset};
use arq_wire::RESET_MODES;

use super::canvas::Canvas;
use super::emulator::{Emulator, TAB_WIDTH};
use super::pen::Pen;

/// Erases all but the first cell. From the first cell, tmux would fill its scrollback, and part
/// the top row from a line that runs on into it.
const ERASE_AFTER_HOME: &str = "\x1b[1;2H\x1b[J\x1b[H";

pub fn repaint(emulator: &Emulator, with_scrollback: bool) -> String {
    let mut pen = Pen::after(RESET_MODES);
    let primary = emulator.primary();
    if with_scrollback {
        scrollback(&mut pen, primary);
    }
    pen.write("\x1b[?6l\x1b[H");
    if !(with_scrollback && primary.is_wrapped(-1)) {
        pen.write("\x1b[2K");
    }
    screen(&mut pen, primary);
    if emulator.is_alternate {
        pen.write(&move_to(primary.line(), primary.column()));
        pen.dip(&primary.grid.cursor.template);
        pen.write("\x1b[?1049h");
        pen.dip(&Cell::default());
        pen.write("\x1b[H\x1b[2K");
        screen(&mut pen, &emulator.canvas);
    }
    if !emulator.has_usual_tabs() {
        let stops = (0..emulator.tabs.len()).filter(|&column| emulator.tabs[column]);
        pen.write(&tab_stops(stops));
    }
    pen.renew_link_budget();
    saved_cursor(&mut pen, emulator);
    cursor(&mut pen, emulator);
    pen.write(&emulator.modes.replay());
    pen.write(&emulator.titles.replay(with_scrollback));
    pen.text
}

/// [`RESET_MODES`], and what can be undone only by one who knows the terminal's state.
pub fn reset(emulator: &Emulator) -> String {
    let mut text = RESET_MODES.to_owned() + &emulator.modes.undo_preferences();
    let primary = emulator.primary();
    if emulator.writing.origin || !emulator.has_usual_tabs() {
        text += &tab_stops((TAB_WIDTH..primary.columns()).step_by(TAB_WIDTH));
        text += "\x1b[?6l";
        text += &move_to(primary.line(), primary.column());
    }
    text
}

fn move_to(line: i32, column: usize) -> String {
    format!("\x1b[{};{}H", line + 1, column + 1)
}

fn tab_stops(columns: impl Iterator<Item = usize>) -> String {
    let stops = columns.map(|column| format!("\x1b[{}G\x1bH", column + 1));
    "\x1b[3g".to_owned() + &stops.collect::<String>()
}

/// Prints the lines above the screen, and scrolls them, and all that the client had, out of view.
fn scrollback(pen: &mut Pen, canvas: &Canvas) {
    pen.write("\r\x1b[J");
    let top = canvas.grid.topmost_line().0;
    rows(pen, canvas, top..0);
    if canvas.is_wrapped(-1) {
        pen.print(&canvas.row(0)[0]);
        pen.dip(&Cell::default());
        pen.write("\r");
    } else if top < 0 {
        pen.write("\r\n");
    }
    pen.write(&"\n".repeat(canvas.grid.screen_lines() - 1));
}

fn screen(pen: &mut Pen, canvas: &Canvas) {
    pen.renew_link_budget();
    pen.write(ERASE_AFTER_HOME);
    let used = canvas.used_rows();
    let runs_on = used > 0 && canvas.is_wrapped(used - 1);
    rows(pen, canvas, 0..used + i32::from(runs_on));
    pen.write(&canvas.keyboard.replay());
}

/// Prints rows from the cursor on. A line that wrapped is left to wrap again, so that the client
/// knows it for one line.
fn rows(pen: &mut Pen, canvas: &Canvas, lines: Range<i32>) {
    for line in lines.clone() {
        let row = canvas.row(line);
        let last = &row[row.len() - 1];
        let is_continued = line > lines.start && canvas.is_wrapped(line - 1);
        if line > lines.start && !is_continued {
            pen.dip(&Cell::default());
            pen.write("\r\n");
        }
        if canvas.is_wrapped(line) {
            let is_gap = last.flags.contains(Flags::LEADING_WIDE_CHAR_SPACER)
                && canvas.row(line + 1)[0].flags.contains(Flags::WIDE_CHAR);
            let cells = &row[..row.len() - usize::from(is_gap)];
            cells.iter().for_each(|cell| pen.print(cell));
            continue;
        }
        // Blanks at the end are erased and not printed, or the client would take them for text.
        let blank = Cell::from(last.bg);
        let length = row.iter().rposition(|cell| *cell != blank);
        let length = length.map_or(usize::from(is_continued), |column| column + 1);
        row[..length].iter().for_each(|cell| pen.print(cell));
        // In some terminals, a row that a wrap scrolls in takes the background colour.
        if length < row.len() && (is_continued || blank != Cell::default()) {
            pen.dip(&blank);
            pen.write("\x1b[K");
        }
    }
    pen.dip(&Cell::default());
}

/// Selects character sets in a terminal that has ASCII in all four.
fn charsets(sets: Charsets, active: CharsetIndex) -> String {
    use CharsetIndex::{G0, G1, G2, G3};
    let designations = [
        (G0, "\x1b(0"),
        (G1, "\x1b)0"),
        (G2, "\x1b*0"),
        (G3, "\x1b+0"),
    ];
    let drawing = designations
        .into_iter()
        .filter(|&(index, _)| sets[index] != StandardCharset::Ascii);
    let shift = (active == G1).then_some("\x0e");
    drawing.map(|(_, text)| text).chain(shift).collect()
}

fn saved_cursor(pen: &mut Pen, emulator: &Emulator) {
    let saved = &emulator.saved;
    let selection = charsets(saved.cursor.charsets, saved.charset);
    if saved.origin {
        pen.write("\x1b[?6h");
    }
    let point = saved.cursor.point;
    pen.write(&move_to(point.line.0, point.column.0));
    pen.dip(&saved.cursor.template);
    pen.write(&selection);
    pen.write("\x1b7\x1b[?6l");
    if !selection.is_empty() {
        pen.write("\x1b(B\x1b)B\x1b*B\x1b+B\x0f");
    }
}

fn cursor(pen: &mut Pen, emulator: &Emulator) {
    let Emulator {
        canvas,
        margins,
        writing,
        ..
    } = emulator;
    let cursor = &canvas.grid.cursor;
    if emulator.has_margins() {
        pen.write(&format!("\x1b[{};{}r", margins.start + 1, margins.end));
    }
    if writing.origin {
        pen.write("\x1b[?6h");
    }
    let line = canvas.line() - emulator.origin_line();
    match canvas.previous_character() {
        Some(column) if cursor.input_needs_wrap => {
            pen.write(&move_to(line, column));
            pen.print(&canvas.row(canvas.line())[column]);
        }
        _ => pen.write(&move_to(line, canvas.column())),
    }
    pen.dip(&cursor.template);
    pen.write(&charsets(cursor.charsets, writing.charset));
    let switches = [
        (writing.no_autowrap, "\x1b[?7l"),
        (writing.insert, "\x1b[4h"),
        (writing.newline, "\x1b[20h"),
    ];
    let on = switches.into_iter().filter(|&(on, _)| on);
    on.for_each(|(_, text)| pen.write(text));
}
