//! A model of the main terminal's screen, from which a client that attaches is repainted.
//!
//! `alacritty_terminal` gives the parser, and the grid with its scrollback and reflow. Its `Term`
//! is not used: that hides the margins, the tab stops and the other screen, all of which a repaint
//! needs. [`Emulator`] stands in its place.

mod canvas;
mod emulator;
mod extras;
mod handler;
mod modes;
mod pen;
mod reflow;
mod repaint;
mod tail;
#[cfg(test)]
mod tests;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use alacritty_terminal::vte::ansi::{Processor, Timeout};
use arq_wire::WindowSize;

use emulator::Emulator;
use tail::{PartialSequence, Step};

/// With the scrollback, these bound the grids at about 60 MiB.
const MAX_COLUMNS: u16 = 1000;
const MAX_ROWS: u16 = 300;
/// CAN, which makes a parser forget the sequence that it has begun.
const CANCEL: u8 = 0x18;

pub struct Screen {
    parser: Processor<Unbuffered>,
    emulator: Emulator,
    tail: PartialSequence,
    size: WindowSize,
}

/// Has the parser apply a synchronized update as it comes, and hold nothing back.
#[derive(Default)]
struct Unbuffered;

impl Timeout for Unbuffered {
    fn set_timeout(&mut self, _: Duration) {}

    fn clear_timeout(&mut self) {}

    fn pending_timeout(&self) -> bool {
        false
    }
}

/// Rows and columns. A client with no terminal of its own sends zeros.
fn dimensions(size: WindowSize) -> (usize, usize) {
    let within = |count: u16, usual, most| match count {
        0 => usual,
        _ => count.clamp(2, most).into(),
    };
    (
        within(size.rows, 24, MAX_ROWS),
        within(size.columns, 80, MAX_COLUMNS),
    )
}

impl Screen {
    pub fn new(size: WindowSize) -> Self {
        let (rows, columns) = dimensions(size);
        Self {
            parser: Processor::new(),
            emulator: Emulator::new(rows, columns),
            tail: PartialSequence::default(),
            size,
        }
    }

    /// A fault in the model costs the picture, never the program. Tests see the fault.
    fn guarded<T: Default>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        catch_unwind(AssertUnwindSafe(|| work(self))).unwrap_or_else(|fault| {
            if cfg!(test) {
                std::panic::resume_unwind(fault);
            }
            *self = Self::new(self.size);
            T::default()
        })
    }

    /// Returns what a terminal would answer to the queries in `output`.
    pub fn process(&mut self, output: &[u8]) -> String {
        self.guarded(|this| {
            // The parser can drop the character that follows one which came in two parts, unless
            // it gets the second part by itself.
            let goes_on = |byte: &&u8| matches!(byte, 0x80..=0xbf);
            let (first, rest) = output.split_at(output.iter().take(3).take_while(goes_on).count());
            first.chunks(1).for_each(|byte| this.parse(byte));
            this.parse(rest);
            std::mem::take(&mut this.emulator.answers)
        })
    }

    fn parse(&mut self, output: &[u8]) {
        let mut from = 0;
        for (at, &byte) in output.iter().enumerate() {
            let step = self.tail.push(byte);
            if matches!(step, Step::Plain) {
                continue;
            }
            self.parser.advance(&mut self.emulator, &output[from..at]);
            from = at + 1;
            if let Step::Own(sequence) = step {
                self.parser.advance(&mut self.emulator, &[CANCEL]);
                self.emulator.apply(sequence);
            }
        }
        self.parser.advance(&mut self.emulator, &output[from..]);
    }

    pub fn resize(&mut self, size: WindowSize) {
        self.size = size;
        let (rows, columns) = dimensions(size);
        self.guarded(|this| this.emulator.resize(rows, columns));
    }

    pub fn text(&mut self) -> String {
        self.guarded(|this| this.emulator.canvas.text())
    }

    pub fn takes_pastes(&self) -> bool {
        self.emulator.modes.takes_pastes()
    }

    /// DECCKM.
    pub fn has_application_cursor_keys(&self) -> bool {
        self.emulator.modes.has_application_cursor_keys()
    }

    /// Whether a client that is left now has its terminal as it found it.
    pub fn is_plain(&self) -> bool {
        self.emulator.is_plain()
    }

    /// Brings a terminal in any state to this one. It is made from the model, so it holds no query.
    pub fn repaint(&mut self, with_scrollback: bool) -> Vec<u8> {
        self.guarded(|this| {
            let text = repaint::repaint(&this.emulator, with_scrollback);
            [text.as_bytes(), this.tail.bytes()].concat()
        })
    }

    /// Undoes every mode in a terminal that shows this screen.
    pub fn reset(&self) -> String {
        repaint::reset(&self.emulator)
    }
}
