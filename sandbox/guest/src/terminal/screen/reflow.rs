//! A change of the window's size. The primary screen wraps its lines anew; the alternate one is cut.

use alacritty_terminal::grid::{Dimensions, GridCell};
use alacritty_terminal::index::Line;
use alacritty_terminal::term::cell::{Cell, Flags};

use super::canvas::{Canvas, WRAP_FLAGS};

pub fn rewrap(canvas: &mut Canvas, rows: usize, columns: usize) {
    canvas.grid.resize(true, rows, canvas.columns());
    mend(canvas);
    let added = rows_added(canvas, columns);
    // The grid's memory grows with the square of the ratio of the widths, so it halves at most.
    while canvas.columns() != columns {
        let step = columns.max(canvas.columns() / 2);
        canvas.grid.resize(true, rows, step);
        mend(canvas);
    }
    // The grid makes room by pushing rows into the scrollback, even if the screen has rows to
    // spare. Dropping those and growing again brings the others back.
    let spare = canvas.rows() - canvas.used_rows().max(canvas.line() + 1);
    canvas
        .grid
        .resize(true, rows - added.min(spare as usize), columns);
    canvas.grid.resize(true, rows, columns);
    canvas.grid.truncate();
    mend(canvas);
}

pub fn crop(canvas: &mut Canvas, rows: usize, columns: usize) {
    canvas.grid.resize(false, rows, columns);
    canvas.grid.truncate();
    mend(canvas);
}

/// How many more rows the lines on the screen take when they are `columns` wide.
fn rows_added(canvas: &Canvas, columns: usize) -> usize {
    let (mut needed, mut length) = (0, 0);
    for line in 0..canvas.rows() {
        let last = canvas.row(line).iter().rposition(|cell| !cell.is_empty());
        length += last.map_or(0, |column| column + 1);
        if !canvas.is_wrapped(line) {
            needed += std::mem::take(&mut length).div_ceil(columns).max(1);
        }
    }
    needed.saturating_sub(canvas.grid.screen_lines())
}

/// Restores the rules of a [`Canvas`], which the grid's own resizing does not keep.
fn mend(canvas: &mut Canvas) {
    let last = canvas.columns() - 1;
    for line in canvas.grid.topmost_line().0..canvas.rows() {
        let is_wrapped = canvas.is_wrapped(line) && line + 1 < canvas.rows();
        let row = &mut canvas.grid[Line(line)][..];
        for column in 0..=last {
            let has =
                |column: usize, flag| row.get(column).is_some_and(|it| it.flags.contains(flag));
            let is_half = has(column, Flags::WIDE_CHAR)
                && !has(column + 1, Flags::WIDE_CHAR_SPACER)
                || has(column, Flags::WIDE_CHAR_SPACER)
                    && !(column > 0 && has(column - 1, Flags::WIDE_CHAR));
            if is_half {
                row[column] = Cell::default();
            } else if column < last || !is_wrapped {
                row[column].flags.remove(WRAP_FLAGS);
            }
        }
    }
    let is_pending = canvas.grid.cursor.input_needs_wrap && canvas.column() == last;
    canvas.set_line(canvas.line());
    canvas.set_column(canvas.column());
    canvas.grid.cursor.input_needs_wrap = is_pending;
}
