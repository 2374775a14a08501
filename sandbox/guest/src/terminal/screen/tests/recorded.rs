//! The output of real programs, recorded as the test runs, and compared in tmux.

use std::fs;

use super::tmux::{Lines, Tmux, eventually};

const WINDOW: (u16, u16) = (60, 12);
/// At how many bytes of a recording a client comes back.
const CUTS: usize = 12;

/// Runs a program, and for each step types its keys and waits until the screen shows its text.
fn record(tmux: &Tmux, program: &str, steps: &[(&str, &str)]) -> Vec<u8> {
    let lines = (1..=99).map(|n| format!("line {n}.\t日本語 {}\n", "word ".repeat(n % 7 * 4)));
    fs::write(tmux.dir.path().join("text"), lines.collect::<String>()).unwrap();
    let (columns, rows) = WINDOW;
    tmux.run(&format!(
        "new-session -d -s program -x {columns} -y {rows} \
         'read go; TMUX= TERM=xterm-256color {program}; printf ENDED; read never'\n\
         pipe-pane 'cat >\"$HOME/recording\"'\nsend-keys Enter"
    ));
    for (keys, text) in steps {
        tmux.run(&format!("send-keys {keys}"));
        eventually(&format!("{program} shows {text}"), || {
            tmux.run("capture-pane -p -J").contains(text)
        });
    }
    let read = || fs::read(tmux.dir.path().join("recording")).unwrap_or_default();
    eventually("the program ends", || read().ends_with(b"ENDED"));
    tmux.run("kill-session -t program");
    read()
}

fn compare(program: &str, steps: &[(&str, &str)], lines: Lines) {
    let tmux = Tmux::start();
    let output = record(&tmux, program, steps);
    // A cut may fall inside a sequence. The comparison is made soon after it, and at the end.
    let cases = (1..=CUTS).flat_map(|cut| {
        let (before, after) = output.split_at(output.len() * cut / CUTS);
        let soon = after.iter().position(|byte| b"\x1b\r".contains(byte));
        [(before, &after[..soon.unwrap_or(0)]), (before, after)]
    });
    tmux.assert_same_after_coming_back(WINDOW, &cases.collect::<Vec<_>>(), lines);
}

#[test]
fn a_shell_with_an_edited_long_line_comes_back_in_tmux() {
    let long = format!("'echo {}end' C-a M-f ' start'", "long ".repeat(20));
    let steps = [
        ("", "ready>"),
        ("'head -n 20 text | grep --color word' Enter", "line 20."),
        (&long, "echo start long"),
        ("Enter", "\nstart long"),
        ("'exit' Enter", "ENDED"),
    ];
    compare("PS1=\"ready> \" bash --norc", &steps, Lines::Joined);
}

#[test]
fn vim_comes_back_in_tmux() {
    let steps = [
        ("", "line 1."),
        ("C-e C-e C-y ':split' Enter 50G", "line 50."),
        ("dd O typed Escape ':vsplit' Enter G", "line 99."),
        ("':qa!' Enter", "ENDED"),
    ];
    compare("vi -N -n -u NONE -i NONE text", &steps, Lines::Ignored);
}

#[test]
fn less_comes_back_in_tmux() {
    let steps = [
        ("", "line 1."),
        ("'/line 40' Enter", "line 41."),
        ("k k k k k k", "line 38."),
        ("q", "ENDED"),
    ];
    compare("less text", &steps, Lines::Joined);
}

#[test]
fn top_comes_back_in_tmux() {
    compare("top -d 0.1 -n 3", &[("", "ENDED")], Lines::Ignored);
}
