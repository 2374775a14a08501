//! Claims about any output, with a second model as the client's terminal.

use alacritty_terminal::grid::Dimensions;
use alacritty_terminal::term::cell::{Cell, Flags};
use proptest::prelude::*;

use super::super::canvas::Canvas;
use super::super::pen::Style;
use super::{Screen, repainted, showing, size};

/// All that the model knows, but for two things. A synchronized update is not replayed, and nor is
/// the character that REP repeats.
const OUTPUT: &str = concat!(
    r"([a-q ]{1,9}|[a-q]{5}|日|日本|\u{301}|\r\n|\r\n|[\r\n\t\x08\x0e\x0f]|\x1b[78DEHM=>]",
    r"|\x1b\[[0-9]?[@A-GILMPSTXZd]|\x1b\[[0-3]?[JKg]|\x1b\[[0-6];[0-9][Hr]",
    r"|\x1b\[(0|[1-9]|2[1-9]|4:[0-5]|[349][0-79]|[345]8;5;9|[345]8;2;1;2;3|59)m",
    r"|\x1b\[\?(6|7|47|1048|1049|1049)[hl]|\x1b\[(4|20)[hl]|\x1b[()*+][0B]",
    r"|\x1b\[\?(1|5|9|12|25|100[02-7]|101[56]|2004|2031)[hl]",
    r"|\x1b\[([<>=][0-3]u|>4;[0-2]m|[0-6] q|2[23]t|!p|6n|\?3l)|\x1b(c|#8)",
    r"|\x1b\](2;[a-c]?|8;(id=1)?;(x:[ab])?)(\x07|\x1b\\)){0,40}",
);

fn look(cell: &Cell) -> String {
    if Style::of(cell) == Style::of(&Cell::default()) && cell.hyperlink().is_none() {
        return String::new();
    }
    format!("{:?}{:?}", Style::of(cell), cell.hyperlink())
}

fn picture(canvas: &Canvas, with_scrollback: bool) -> Vec<String> {
    let top = canvas.grid.topmost_line().0 * i32::from(with_scrollback);
    let rows = (top..canvas.rows()).map(|line| {
        let mut text = format!("{line} wrapped={} ", canvas.is_wrapped(line));
        for cell in canvas.row(line) {
            if !cell.flags.contains(Flags::WIDE_CHAR_SPACER) {
                text.push(cell.c);
                text.extend(cell.zerowidth().unwrap_or_default());
                text += &look(cell);
            }
        }
        text
    });
    let cursor = &canvas.grid.cursor;
    let rest = (cursor.point, look(&cursor.template), &canvas.keyboard);
    rows.chain([format!("{rest:?}")]).collect()
}

/// Read from the model's fields, so that it does not share a repaint's mistakes.
fn state(screen: &Screen, with_scrollback: bool) -> Vec<String> {
    let it = &screen.emulator;
    let mut state = picture(&it.canvas, with_scrollback);
    if it.is_alternate {
        state.extend(picture(&it.hidden, with_scrollback));
    }
    let (cursor, saved) = (&it.canvas.grid.cursor, &it.saved);
    state.extend([
        format!("{:?} {}", cursor.charsets, cursor.input_needs_wrap),
        format!("{:?} {:?} {:?}", it.margins, it.writing, it.tabs),
        format!(
            "{:?} {}",
            saved.cursor.charsets,
            look(&saved.cursor.template)
        ),
        format!("{:?} {}", saved.charset, saved.origin),
        it.modes.replay(),
    ]);
    state.extend(with_scrollback.then(|| format!("{:?}", it.titles)));
    state
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn coming_back_at_any_byte_equals_never_having_left(output in OUTPUT, cut: prop::sample::Index) {
        let (before, after) = output.as_bytes().split_at(cut.index(output.len() + 1));
        let mut stayed = Screen::new(size(9, 4));
        stayed.process(before);
        let mut client = repainted(&mut stayed);
        prop_assert_eq!(state(&client, true), state(&stayed, true));
        // The last of this output shows where the cursor was saved.
        for more in [after, b"\x1b8x"] {
            prop_assert_eq!(client.process(more), stayed.process(more));
            prop_assert_eq!(state(&client, true), state(&stayed, true));
        }
    }

    #[test]
    fn any_output_and_resizes_leave_a_screen_that_repaints(
        steps in prop::collection::vec((OUTPUT, 1u16..14, 1u16..7), 1..3),
    ) {
        let mut screen = Screen::new(size(6, 4));
        for (output, columns, rows) in steps {
            screen.process(output.as_bytes());
            screen.resize(size(columns, rows));
        }
        prop_assert_eq!(state(&repainted(&mut screen), true), state(&screen, true));
    }

    #[test]
    fn a_client_that_fell_behind_catches_up_from_any_state(seen in OUTPUT, missed in OUTPUT) {
        let mut screen = showing(9, 4, &format!("{seen}{missed}"));
        let mut client = showing(9, 4, &seen);
        client.process(client.emulator.modes.undo_preferences().as_bytes());
        client.process(&screen.repaint(false));
        prop_assert_eq!(state(&client, false), state(&screen, false));
    }

    #[test]
    fn the_reset_undoes_every_mode_that_a_repaint_sets(output in OUTPUT) {
        let mut screen = showing(9, 4, &output);
        let mut client = repainted(&mut screen);
        client.process(screen.reset().as_bytes());
        prop_assert!(client.is_plain());
        prop_assert_eq!(look(&client.emulator.canvas.grid.cursor.template), "");
        prop_assert_eq!(client.text(), screen.emulator.primary().text());
    }
}
