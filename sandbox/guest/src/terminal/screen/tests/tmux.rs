//! tmux as the client's terminal: one window sees all output, and another comes back in its middle.

use std::collections::BTreeMap;
use std::fs;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use alacritty_terminal::vte::ansi::StandardCharset;
use tempfile::TempDir;

use super::{Screen, size};

/// Sets `#{pane_path}`, which tells that tmux has read all that came before.
const END: &[u8] = b"\x18\x1b]7;end\x07";
const STATE: &str = "cursor=#{cursor_y},#{cursor_x} shown=#{cursor_flag} \
    margins=#{scroll_region_upper},#{scroll_region_lower} origin=#{origin_flag} \
    wrap=#{wrap_flag} insert=#{insert_flag} alternate=#{alternate_on} tabs=#{pane_tabs} \
    keys=#{keypad_cursor_flag}#{keypad_flag} title=#{pane_title} mouse=#{mouse_standard_flag}\
    #{mouse_button_flag}#{mouse_all_flag}#{mouse_sgr_flag}#{mouse_utf8_flag}";

/// A server of the test's own.
pub struct Tmux {
    server: Child,
    pub dir: TempDir,
}

pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "never true: {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

fn command(dir: &TempDir) -> Command {
    let mut command = Command::new("tmux");
    command
        .args(["-u", "-f", "/dev/null", "-S"])
        .arg(dir.path().join("socket"))
        .current_dir(dir.path())
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap())
        .env("HOME", dir.path())
        .envs([("SHELL", "/bin/sh"), ("LC_ALL", "C.UTF-8")])
        .stdin(Stdio::null());
    command
}

impl Tmux {
    pub fn start() -> Self {
        let dir = TempDir::new().unwrap();
        let server = command(&dir).arg("-D").spawn().expect("tmux is installed");
        eventually("tmux listens", || {
            let listed = command(&dir).args(["-N", "list-sessions"]).output();
            listed.unwrap().status.success()
        });
        Self { server, dir }
    }

    /// Runs tmux's commands, one on each line, and returns what they print.
    pub fn run(&self, script: &str) -> String {
        fs::write(self.dir.path().join("script"), script).unwrap();
        let output = command(&self.dir).args(["source-file", "script"]).output();
        let output = output.unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// What a new window shows after each of these outputs.
    fn show(&self, (columns, rows): (u16, u16), outputs: &[Vec<u8>], lines: Lines) -> Vec<String> {
        let (mut open, mut read, mut close) = (String::new(), String::new(), String::new());
        for (id, output) in outputs.iter().enumerate() {
            let file = self.dir.path().join(id.to_string());
            fs::write(file, [output, END].concat()).unwrap();
            let program = format!("stty raw -echo; cat {id}; read never");
            open += &format!("new-session -d -s s{id} -x {columns} -y {rows} '{program}'\n");
            let capture = format!("capture-pane -p -t s{id}:");
            read += &format!("display-message -p -t s{id}: '{STATE}'\n{capture} -e -N\n");
            if lines == Lines::Joined {
                read += &format!("{capture} -J -S -\n");
            }
            read += "display-message -p NEXT-WINDOW\n";
            close += &format!("kill-session -t s{id}:\n");
        }
        self.run(&open);
        eventually("tmux has read all output", || {
            let paths = self.run("list-panes -a -F '#{pane_path}'");
            paths.lines().all(|path| path == "end")
        });
        let shown = self.run(&(read + &close));
        let windows = shown.split_terminator("NEXT-WINDOW\n");
        let windows: Vec<_> = windows.map(|it| normalized(it, rows.into())).collect();
        assert_eq!(windows.len(), outputs.len());
        windows
    }

    /// Each case is what a program printed before a client came back, and what it printed after.
    pub fn assert_same_after_coming_back(
        &self,
        window: (u16, u16),
        cases: &[(&[u8], &[u8])],
        lines: Lines,
    ) {
        let mut differences = Vec::new();
        for cases in cases.chunks(25) {
            let outputs = cases.iter().flat_map(|&(before, after)| {
                let mut screen = Screen::new(size(window.0, window.1));
                screen.process(before);
                [
                    [before, after].concat(),
                    [&screen.repaint(true), after].concat(),
                ]
            });
            let shown = self.show(window, &outputs.collect::<Vec<_>>(), lines);
            for ((before, after), pair) in cases.iter().zip(shown.chunks(2)) {
                if let [stayed, came_back] = pair
                    && stayed != came_back
                {
                    let [before, after] = [before, after].map(|it| String::from_utf8_lossy(it));
                    differences.push(format!(
                        "{before:?}, then {after:?}\nstayed:\n{stayed}came back:\n{came_back}"
                    ));
                }
            }
        }
        if let Some(shortest) = differences.iter().min_by_key(|it| it.len()) {
            let (wrong, all) = (differences.len(), cases.len());
            panic!("{wrong} of {all} differ, such as {shortest}");
        }
    }
}

impl Drop for Tmux {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}

/// What to compare besides the screen's cells, the cursor and the modes.
#[derive(Clone, Copy, PartialEq)]
pub enum Lines {
    Ignored,
    /// The scrollback too, and which rows make one line.
    Joined,
}

/// Takes out what differs between two captures of the same picture: where SGR is repeated, blanks
/// at the end of a row, and whether a line was drawn with the DEC character set.
fn normalized(capture: &str, rows: usize) -> String {
    let mut lines = capture.lines();
    let mut text = format!("{}\n", lines.next().unwrap());
    let mut style = BTreeMap::new();
    let mut charset = StandardCharset::Ascii;
    for row in lines.by_ref().take(rows) {
        let (mut chars, mut cells) = (row.chars(), Vec::new());
        while let Some(c) = chars.next() {
            match c {
                '\x0e' => charset = StandardCharset::SpecialCharacterAndLineDrawing,
                '\x0f' => charset = StandardCharset::Ascii,
                '\x1b' => {
                    let codes = chars.by_ref().skip(1).take_while(|&c| c != 'm');
                    restyle(&mut style, &codes.collect::<String>());
                }
                _ if style.is_empty() => cells.push((c, charset.map(c).into())),
                _ => cells.push((c, format!("{}{:?}", charset.map(c), style.values()))),
            }
        }
        // A capture has the colour of such blanks only if the row once had text there.
        while cells.pop_if(|(c, _)| *c == ' ').is_some() {}
        text += &format!("|{}\n", String::from_iter(cells.into_iter().map(|it| it.1)));
    }
    text.extend(lines.map(|line| format!("{}\n", line.trim_end())));
    text
}

/// Applies SGR as tmux writes it. The keys are the first code of each attribute or kind of colour.
fn restyle(style: &mut BTreeMap<u8, String>, codes: &str) {
    let first = |code: &str| code.split([':', ';']).next().unwrap().parse().unwrap();
    let is_long_colour = matches!(first(codes), 38 | 48 | 58);
    for code in codes.split(|c| c == ';' && !is_long_colour) {
        match first(code) {
            0 => style.clear(),
            default @ (39 | 49 | 59) => drop(style.remove(&(default - 9))),
            30..=38 | 90..=97 => drop(style.insert(30, code.into())),
            40..=48 | 100..=107 => drop(style.insert(40, code.into())),
            58 => drop(style.insert(50, code.into())),
            attribute => drop(style.insert(attribute, code.into())),
        }
    }
}
