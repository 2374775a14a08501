//! Generated output, compared in tmux.

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use super::tmux::{Lines, Tmux};

const CASES: usize = 50;
const TEXT: &str = r"[a-z]{1,14}|[a-z ]{4}|\r\n";
const STYLE: &str = r"\x1b\[(0|0|[1-57-9]|2[1-57-9]|4:[0-5]|[349][0-79]|[34]8;5;99|[34]8;2;1;2;3)m";
const MOVES: &str = r"[\r\n\t]|\x1b[78DEM]|\x1b\[[0-9]?[A-GZd]|\x1b\[[0-7];1?[0-9]H";
const MODES: &str = r"\x1b\[\?(1|25|100[02356])[hl]|\x1b[=>]|\x1b\]2;[a-c]\x07";

/// Compares outputs that are made of these pieces, in a window of 12 by 6.
fn compare(pieces: &[&str], lines: Lines) {
    let pattern = format!("({}){{0,30}}", pieces.join("|"));
    let output = prop::string::string_regex(&pattern).unwrap();
    let mut runner = TestRunner::new(crate::seeded());
    let mut next = || output.new_tree(&mut runner).unwrap().current();
    let outputs: Vec<_> = (0..CASES).map(|_| [next() + &next(), next()]).collect();
    // Half of them stop at the repaint, since more output could paint over a difference.
    let cases = outputs.iter().enumerate().map(|(index, [before, after])| {
        let after = if index % 2 == 0 { "" } else { after };
        (before.as_bytes(), after.as_bytes())
    });
    Tmux::start().assert_same_after_coming_back((12, 6), &cases.collect::<Vec<_>>(), lines);
}

#[test]
fn long_lines_and_wide_characters_come_back_joined_in_tmux() {
    compare(&[TEXT, STYLE, r"日本?|e\u{301}|\t[a-z]"], Lines::Joined);
}

#[test]
fn moves_and_the_saved_cursor_come_back_in_tmux() {
    compare(
        &[TEXT, STYLE, MOVES, MODES, r"\x08|\x1bH|\x1b\[3?g"],
        Lines::Joined,
    );
}

#[test]
fn erasing_inserting_and_deleting_come_back_in_tmux() {
    let edits = r"\x1b\[[0-2]?[JK]|\x1b\[[0-9]?[LMPSTX]|\x1b\[@|[a-z]\x1b\[[0-9]b";
    compare(&[TEXT, STYLE, MOVES, edits, edits], Lines::Ignored);
}

#[test]
fn margins_and_origin_mode_come_back_in_tmux() {
    let margins = r"\x1b\[[1-3];[4-6]r\x1b\[H|\x1b\[\?6[hl]|\x1b\[[0-3][ST]";
    let moves = r"\n|\x1b[DEM]|\x1b\[[0-9]?[A-Gd]|\x1b\[[0-7];[0-9]H";
    compare(&[TEXT, STYLE, margins, moves], Lines::Ignored);
}

#[test]
fn both_screens_character_sets_and_writing_modes_come_back_in_tmux() {
    let screens = r"\x1b\[\?1049h|\x1b\[\?1049h[a-z]\x1b\[\?1049l";
    let charsets = r"\x1b[()][0B]|[\x0e\x0f]";
    let writing = r"\r\x1b\[\?7[hl]|\r\x1b\[4h[a-z]{1,5}\x1b\[4l";
    compare(
        &[TEXT, STYLE, MOVES, screens, charsets, writing],
        Lines::Ignored,
    );
}
