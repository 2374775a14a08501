//! Lays text out in columns that fit 100, and cuts nothing off.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::model::text;

const WIDTH: usize = 100;
/// The space between two columns.
const GAP: usize = 2;

/// Aligned columns, in which no cell can steer the terminal.
///
/// If the cells are too wide together, the widest columns are narrowed. A cell that overflows its
/// column stays whole, so that it can be copied, and its row goes on in the next line.
pub struct Table<const N: usize>(Vec<Row<N>>);

struct Row<const N: usize> {
    cells: [String; N],
    beneath: Option<String>,
}

impl<const N: usize> Table<N> {
    pub fn new(heading: [&str; N]) -> Self {
        let mut table = Self::without_heading();
        table.row(heading);
        table
    }

    pub fn without_heading() -> Self {
        Self(Vec::new())
    }

    pub fn row(&mut self, cells: [&str; N]) {
        let cells = cells.map(text::sanitize);
        self.0.push(Row {
            cells,
            beneath: None,
        });
    }

    /// Puts a line beneath the last row, and never folds it, as it is there to be copied.
    pub fn unbroken_line(&mut self, line: &str) {
        if let Some(row) = self.0.last_mut() {
            row.beneath = Some(text::inert_line(line) + "\n");
        }
    }

    pub fn render(&self) -> String {
        let widths = self.widths();
        let mut page = Page::default();
        for row in &self.0 {
            let mut start = 0;
            for (cell, width) in row.cells.iter().zip(widths) {
                page.cell(start, cell);
                start += width + GAP;
            }
            page.end_line();
            page.text.extend(row.beneath.as_deref());
        }
        page.text
    }

    fn widths(&self) -> [usize; N] {
        let widest = |column: usize| self.0.iter().map(|row| row.cells[column].width()).max();
        let mut widths = std::array::from_fn(|column| widest(column).unwrap_or(0).min(WIDTH));
        while widths.iter().sum::<usize>() + GAP * (N - 1) > WIDTH {
            if let Some(widest) = widths.iter_mut().max() {
                *widest -= 1;
            }
        }
        widths
    }
}

/// `head` and then `items`, which go on beneath the first if one line is too short for them.
pub fn hanging(head: &str, items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut page = Page::default();
    let head: String = head.chars().filter(|&c| !text::is_unsafe_char(c)).collect();
    page.put(0, &head);
    let indent = (page.column + 1).min(WIDTH / 2);
    for item in items {
        let item = text::sanitize(item.as_ref());
        if page.column > indent && page.column + 1 + item.width() > WIDTH {
            page.end_line();
        }
        page.move_to(indent.max(page.column + 1));
        page.put(indent, &item);
    }
    page.end_line();
    page.text
}

/// Text that is being laid out, and where its last line has got to.
#[derive(Default)]
struct Page {
    text: String,
    column: usize,
}

impl Page {
    fn cell(&mut self, start: usize, cell: &str) {
        if cell.is_empty() {
            return;
        }
        if self.column > 0 && self.column + GAP > start {
            self.end_line();
        }
        self.move_to(start);
        self.put(start, cell);
    }

    /// Appends `text`. What passes the right edge goes on in the next line, at `indent`.
    /// A word is broken only if no line can hold it.
    fn put(&mut self, indent: usize, text: &str) {
        for word in text.split_inclusive(' ') {
            let width = word.trim_end().width();
            if self.column + width > WIDTH && indent + width <= WIDTH {
                self.end_line();
                self.move_to(indent);
            }
            self.put_word(indent, word);
        }
    }

    fn put_word(&mut self, indent: usize, word: &str) {
        for c in word.chars() {
            let width = c.width().unwrap_or(0);
            if c != ' ' && self.column + width > WIDTH {
                self.end_line();
                self.move_to(indent);
            }
            self.text.push(c);
            self.column += width;
        }
    }

    fn move_to(&mut self, column: usize) {
        self.text.extend((self.column..column).map(|_| ' '));
        self.column = column;
    }

    fn end_line(&mut self) {
        self.text.truncate(self.text.trim_end_matches(' ').len());
        self.text.push('\n');
        self.column = 0;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn columns_line_up_and_hold_only_text() {
        let mut table = Table::new(["NAME", "STATE"]);
        table.row(["é\x1b[2Jx", ""]);
        table.row(["a", "b\nc"]);
        assert_eq!(table.render(), "NAME   STATE\né[2Jx\na      b c\n");
    }

    #[test]
    fn a_cell_that_overflows_stays_whole_and_its_row_goes_on_below() {
        let name = "n".repeat(98);
        let mut table = Table::new(["NAME", "STATE"]);
        table.row([&name, "running"]);
        let gap = " ".repeat(89);
        assert_eq!(
            table.render(),
            format!("NAME{gap}STATE\n{name}\n    {gap}running\n")
        );
    }

    #[test]
    fn a_sentence_is_folded_between_its_words() {
        let (first, second) = ("word ".repeat(19), "following words");
        let mut table = Table::without_heading();
        table.row(["a", &format!("{first}{second}")]);
        assert_eq!(
            table.render(),
            format!("a  {}\n   {second}\n", first.trim_end())
        );
    }

    #[test]
    fn items_move_to_the_next_line_whole() {
        let item = "i".repeat(60);
        assert_eq!(
            hanging("head:", ["a", &item, &item]),
            format!("head: a {item}\n      {item}\n")
        );
    }

    proptest! {
        #[test]
        fn any_cells_fit_and_none_is_cut(cells in prop::array::uniform3("[a-z漢é ]{0,150}")) {
            let mut table = Table::without_heading();
            table.row([&cells[0], &cells[1], &cells[2]]);
            for text in [table.render(), hanging(&cells[0], &cells[1..])] {
                prop_assert!(text.lines().all(|line| line.width() <= WIDTH), "{text}");
                prop_assert_eq!(text.split_whitespace().collect::<String>(), cells.concat().replace(' ', ""));
            }
        }
    }
}
