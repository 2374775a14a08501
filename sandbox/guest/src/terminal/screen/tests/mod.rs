//! Examples of what a repaint keeps, and of the bounds on what a program can make the model hold.

mod generated;
mod properties;
mod recorded;
mod tmux;

use alacritty_terminal::grid::Dimensions;
use arq_wire::{RESET_MODES, WindowSize};

use super::Screen;

fn size(columns: u16, rows: u16) -> WindowSize {
    WindowSize {
        columns,
        rows,
        ..WindowSize::default()
    }
}

fn showing(columns: u16, rows: u16, output: &str) -> Screen {
    let mut screen = Screen::new(size(columns, rows));
    screen.process(output.as_bytes());
    screen
}

fn repainted(screen: &mut Screen) -> Screen {
    let mut client = Screen::new(screen.size);
    let answers = client.process(&screen.repaint(true));
    assert_eq!(answers, "", "a query was replayed");
    client
}

fn painted(screen: &mut Screen) -> String {
    String::from_utf8(screen.repaint(true)).unwrap()
}

#[test]
fn a_repaint_restores_scrollback_both_screens_and_every_mode() {
    let mut screen = Screen::new(size(20, 4));
    let modes = "\x1b[?1049h\x1b[?1003;1006;1004;2004;2031;1h\x1b[>5u\x1b[>4;2m\x1b]0;a;b\x07\x1b[2;3r\x1b[3;2H";
    let answers =
        screen.process(format!("1\r\n2\r\n3\r\n4\r\n5\r\n6{modes}alt\x1b[6n\x1b[c").as_bytes());
    assert_eq!(answers, "\x1b[3;5R\x1b[?62;22c");
    let mut client = repainted(&mut screen);
    assert_eq!(client.text(), "\n\n alt");
    assert_eq!(client.emulator.margins, 1..3);
    assert_eq!(
        client.emulator.modes.replay() + &client.emulator.titles.replay(true),
        "\x1b[?1003h\x1b[?1006h\x1b[?1004h\x1b[?2004h\x1b[?2031h\x1b[?1h\x1b[>4;2m\x1b]2;a;b\x07"
    );
    assert_eq!(client.repaint(true), screen.repaint(true));
    client.process(RESET_MODES.as_bytes());
    assert!(client.is_plain() && !screen.is_plain());
    assert_eq!(client.text(), "3\n4\n5\n6");
    assert_eq!(client.emulator.canvas.grid.history_size(), 2);
}

#[test]
fn a_narrower_window_wraps_lines_and_loses_none() {
    let mut screen = showing(12, 3, "scrolled-off\r\none\r\n0123456789\r\n$ ");
    screen.resize(size(6, 4));
    screen.process(b"x");
    assert_eq!(screen.text(), "one\n012345\n6789\n$ x");
    assert!(painted(&mut screen).contains("scrolled-off"));
}

#[test]
fn a_narrower_window_uses_its_empty_rows_first() {
    let mut screen = showing(12, 6, "one\r\n0123456789\r\n$ ");
    screen.resize(size(4, 6));
    screen.process(b"x");
    assert_eq!(screen.text(), "one\n0123\n4567\n89\n$ x");
}

#[test]
fn a_wider_window_joins_wrapped_lines_behind_the_alternate_screen_too() {
    let mut screen = showing(6, 4, "01234日6789\r\n$ \x1b[?1049h");
    screen.resize(size(20, 4));
    let mut client = repainted(&mut screen);
    client.process(b"\x1b[?1049lx");
    assert_eq!(client.text(), "01234日6789\n$ x");
}

#[test]
fn a_client_may_attach_at_any_byte() {
    let output = "a\x1b[31méaé\x1b]2;title\x1b\\日\x1b(Bz".as_bytes();
    for at in 0..output.len() {
        let mut screen = Screen::new(size(20, 4));
        screen.process(&output[..at]);
        let mut client = repainted(&mut screen);
        client.process(&output[at..]);
        assert_eq!(client.text(), "aéaé日z", "{at}");
    }
}

#[test]
fn only_the_cursor_status_and_device_queries_are_answered_and_none_is_replayed() {
    let mut screen = showing(20, 4, "\x1b[2;4r\x1b[?6h\x1b[2;3H");
    assert_eq!(
        screen.process(b"\x1b[6n\x1b[?6n\x1b[5n\x1b[>c"),
        "\x1b[2;3R\x1b[?2;3R\x1b[0n\x1b[>1;10;0c"
    );
    let before = painted(&mut screen);
    let others = "\x1b[?u\x1b[?2026$p\x1b[18t\x1b[21t\x1b]11;?\x07\x1b]52;c;?\x07\x1bP$qm\x1b\\";
    assert_eq!(screen.process(others.as_bytes()), "");
    // ENQ asks for the answerback, even in the middle of a sequence.
    screen.process(b"\x1b[\x05");
    assert_eq!(painted(&mut screen), before + "\x1b[");
}

#[test]
fn a_title_or_a_link_cannot_carry_a_control_character_into_a_repaint() {
    let output = "\x1b]2;a\u{9c}\u{9b}6n\x07\x1b]8;;x:\u{9c}\u{9b}6n\x07text";
    assert!(painted(&mut showing(20, 4, output)).is_ascii());
}

#[test]
fn links_and_the_titles_that_were_put_aside_come_back() {
    let link = "\x1b]8;id=1;https://example.com/a;b\x1b\\here\x1b]8;;\x1b\\";
    let titles = "\x1b]2;shell\x07\x1b[22;0t\x1b]2;editor\x07";
    let text = painted(&mut showing(20, 4, &format!("{link}{titles}")));
    assert!(text.contains(link) && text.ends_with(titles), "{text:?}");
}

#[test]
fn a_soft_reset_ends_modes_and_leaves_the_picture() {
    let mut screen = showing(20, 4, "\x1b[2;3r\x1b[4h\x1b[?25l\x1b(0q\x1b[!pq");
    assert!(screen.is_plain());
    assert_eq!(screen.text(), "─q");
}

#[test]
fn a_synchronized_update_that_never_ends_is_shown() {
    let mut screen = showing(20, 4, "\x1b[?2026hdrawn");
    assert_eq!(repainted(&mut screen).text(), "drawn");
    assert!(!screen.is_plain());
}

#[test]
fn marks_counts_stacks_and_strings_are_bounded() {
    let long = "x".repeat(20_000);
    for output in [
        format!("a{}", "\u{301}".repeat(10_000)),
        "a\x1b[65535b".repeat(10),
        "\x1b[>1u\x1b]2;t\x07\x1b[22t".repeat(1000),
        format!("\x1b]2;{long}\x07"),
        format!("\x1b]8;;{long}\x07a"),
        format!("\x1b\n\u{80}]8;;{long}\x07a"),
    ] {
        let length = showing(20, 4, &output).repaint(true).len();
        assert!(length < 1000, "{length} bytes for {output:.20?}");
    }
    let mut screen = Screen::new(size(u16::MAX, u16::MAX));
    assert_eq!(screen.process(b"\x1b[9999;9999H\x1b[6n"), "\x1b[300;1000R");
}

#[test]
fn an_unfinished_string_is_seen_however_it_begins() {
    for start in ["\x1b]", "\x1b\n]", "\x1b\u{80}]", "\x1bP\u{9c}\x1b]"] {
        let screen = showing(20, 4, &format!("{start}{}", "x".repeat(5000)));
        assert_eq!(screen.tail.bytes().len(), 4096, "{start:?}");
    }
}

#[test]
fn a_flood_of_links_keeps_the_newest() {
    let mut screen = Screen::new(size(80, 24));
    let path = "x".repeat(3000);
    for number in 0..2000 {
        screen.process(format!("\x1b]8;;x:{number}/{path}\x07a").as_bytes());
    }
    let canvas = &screen.emulator.canvas;
    let cells = (-1..24).flat_map(|line| canvas.row(line));
    let links: Vec<_> = cells.filter_map(|cell| cell.hyperlink()).collect();
    assert!(links.len() < 1400, "{} links", links.len());
    assert!(links.last().unwrap().uri().starts_with("x:1999/"));
    assert!(screen.repaint(true).len() < 1 << 20);
}
