//! The bound on what cells keep on the heap: combining marks, links and underline colours.

use std::sync::Arc;

use alacritty_terminal::grid::{Dimensions, Grid};
use alacritty_terminal::index::Line;
use alacritty_terminal::term::cell::Cell;

/// What a grid keeps at a sweep, and what may be added before the next one.
const BUDGET: usize = 2 << 20;
/// About what one cell's allocations take, apart from a link's text.
const OVERHEAD: usize = 160;

/// Counts the bytes that have been allocated since the last sweep.
#[derive(Default)]
pub struct Extras(usize);

impl Extras {
    /// Notes an allocation that holds `bytes` of text, and returns whether a sweep is due.
    pub fn spend(&mut self, bytes: usize) -> bool {
        self.0 += OVERHEAD + bytes;
        let is_due = self.0 > BUDGET;
        if is_due {
            self.0 = 0;
        }
        is_due
    }
}

/// Strips the oldest cells of their extras, until the others are within the budget.
pub fn sweep(grid: &mut Grid<Cell>) {
    // Rows that the grid keeps for later use still have their cells.
    grid.truncate();
    let mut kept = 0;
    let mut last = None;
    for line in (grid.topmost_line().0..=grid.bottommost_line().0).rev() {
        for cell in &mut grid[Line(line)][..] {
            let extra = cell.extra.as_ref().map(Arc::as_ptr);
            if kept > BUDGET {
                cell.extra = None;
            } else if extra.is_some() && extra != last {
                let link = cell.hyperlink();
                kept += OVERHEAD + link.map_or(0, |it| it.id().len() + it.uri().len());
                last = extra;
            }
        }
    }
}
