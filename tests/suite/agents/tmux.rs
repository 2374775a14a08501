//! A user's terminal: a tmux server of the test's own, whose screen can be read.

use std::thread;
use std::time::Duration;

use arq_tests::{Cmd, Gateway, Process, Scratch, eventually};

pub struct Tmux {
    _server: Process,
    dir: Scratch,
}

impl Tmux {
    /// Runs a shell command, and then shows `[exit STATUS]`.
    pub fn run(command: &str) -> Self {
        let dir = Scratch::default();
        // In the foreground, so that it ends with the test.
        let server = tmux(&dir).arg("-D").deadline(Duration::from_secs(600));
        let server = server.spawn();
        eventually("tmux listens", || {
            tmux(&dir).args(["-N", "list-sessions"]).run().code == Some(0)
        });
        tmux(&dir)
            .args(["new-session", "-d", "-x", "120", "-y", "40"])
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
        let ssh = gateway.client.login(login).command_line();
        Self::run(&format!("{ssh} server"))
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
