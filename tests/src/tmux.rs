//! A user's terminal: a tmux server of the test's own, whose screen can be read.

use std::thread;
use std::time::Duration;

use rustix::process::{Pid, kill_process};

use crate::{Client, Cmd, Gateway, Process, Scratch, Signal, eventually};

pub struct Tmux {
    _server: Process,
    dir: Scratch,
}

impl Tmux {
    /// Runs a shell command, and then shows `[exit STATUS]`.
    pub fn run(command: &str) -> Self {
        Self::run_sized(command, 40, 120)
    }

    fn run_sized(command: &str, rows: u16, columns: u16) -> Self {
        let dir = Scratch::default();
        // In the foreground, so that it ends with the test.
        let server = tmux(&dir).arg("-D").deadline(Duration::from_secs(600));
        let server = server.spawn();
        eventually("tmux listens", || {
            tmux(&dir).args(["-N", "list-sessions"]).run().code == Some(0)
        });
        tmux(&dir)
            .args([
                "new-session",
                "-d",
                "-x",
                &columns.to_string(),
                "-y",
                &rows.to_string(),
            ])
            .arg(format!("{command}; echo \"[exit $?]\"; cat"))
            .run()
            .ok();
        Self {
            _server: server,
            dir,
        }
    }

    /// Opens a session with a terminal.
    pub fn login(gateway: &Gateway, login: &str) -> Self {
        Self::ssh(&gateway.client.login(login), "", 40, 120)
    }

    /// Runs `ssh -t` in a window of this size. The local shell reads `command`, which may be empty.
    pub fn ssh(client: &Client, command: &str, rows: u16, columns: u16) -> Self {
        let noting_pid = r#"sh -c 'echo $$ >"$HOME/pid"; exec "$@"' sh"#;
        let ssh = client.command_line();
        Self::run_sized(
            &format!("{noting_pid} {ssh} -t server {command}"),
            rows,
            columns,
        )
    }

    /// Kills the client that [`Self::ssh`] started, which must still be running.
    pub fn kill_client(&self) {
        let pid = self.dir.read("pid").trim().parse().unwrap();
        kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL).unwrap();
        self.expect_history("[exit 137]");
    }

    /// The scrollback and the screen.
    pub fn history(&self) -> String {
        tmux(&self.dir)
            .args(["capture-pane", "-p", "-J", "-S", "-"])
            .run()
            .ok()
    }

    #[track_caller]
    pub fn expect_history(&self, text: &str) {
        eventually(&format!("the terminal has shown {text:?}"), || {
            self.history().contains(text)
        });
    }

    /// Expands a format of tmux's, such as `#{cursor_x}`.
    pub fn show(&self, format: &str) -> String {
        tmux(&self.dir)
            .args(["display-message", "-p", format])
            .run()
            .ok()
    }

    /// The modes that tmux can report.
    pub fn modes(&self) -> String {
        self.show(
            "alternate=#{alternate_on} mouse=#{mouse_any_flag} drag=#{mouse_button_flag} \
             motion=#{mouse_all_flag} sgr=#{mouse_sgr_flag} arrows=#{keypad_cursor_flag} \
             keypad=#{keypad_flag} cursor=#{cursor_flag}",
        )
    }

    /// The screen's text, the cursor's place and the modes.
    pub fn state(&self) -> String {
        let cursor = self.show("#{cursor_y},#{cursor_x}");
        format!("{}\n{cursor} {}", self.screen(), self.modes())
    }

    /// The screen, with escape sequences for its colours and attributes.
    pub fn styled_screen(&self) -> String {
        tmux(&self.dir)
            .args(["capture-pane", "-p", "-e"])
            .run()
            .ok()
    }

    /// Reports a click as a terminal in SGR mouse mode does, counting from 1.
    #[track_caller]
    pub fn click(&self, row: u16, column: u16) {
        assert_eq!(
            self.show("#{mouse_any_flag}#{mouse_sgr_flag}"),
            "11",
            "the mouse is off"
        );
        self.press(&format!("\x1b[<0;{column};{row}M\x1b[<0;{column};{row}m"));
    }

    pub fn screen(&self) -> String {
        tmux(&self.dir).args(["capture-pane", "-p"]).run().ok()
    }

    /// Waits until the screen shows `text`.
    #[track_caller]
    pub fn expect(&self, text: &str) {
        eventually(&format!("the screen shows {text:?}"), || {
            self.screen().contains(text)
        });
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        let size = ["-y", &rows.to_string(), "-x", &columns.to_string()];
        tmux(&self.dir).arg("resize-window").args(size).run().ok();
    }

    /// Types text, or a key by tmux's name for it.
    pub fn press(&self, keys: &str) {
        tmux(&self.dir).args(["send-keys", keys]).run().ok();
    }

    /// Pastes text, in brackets if the program has asked for them.
    pub fn paste(&self, text: &str) {
        tmux(&self.dir).args(["set-buffer", text]).run().ok();
        tmux(&self.dir).args(["paste-buffer", "-p"]).run().ok();
    }
}

impl Drop for Tmux {
    fn drop(&mut self) {
        if thread::panicking() {
            let screen = tmux(&self.dir).args(["capture-pane", "-p"]).run();
            println!("the screen:\n{}", screen.text());
        }
    }
}

fn tmux(dir: &Scratch) -> Cmd {
    Cmd::new("tmux")
        .args(["-u", "-f", "/dev/null", "-S", &dir.path("socket")])
        .env("HOME", dir.root())
        .env("SHELL", "/bin/sh")
        .env("LC_ALL", "C.UTF-8")
}
