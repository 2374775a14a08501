//! Detachable terminals: the main terminal of a sandbox, its clients, and the commands that steer it.

mod coming_back;
mod full_screen;
mod main_terminal;
mod memory;
pub mod reports;
mod sending;
mod sharing;
mod unattended;

use std::sync::LazyLock;
use std::time::Duration;

use arq_tests::{Client, Cmd, Gateway, Output, Setup, Terminal, Tmux, eventually, unique};
use serde_json::Value;

const PROMPT: &str = "ready>";

/// Shows its arguments, each in brackets, and becomes a shell.
const COMMAND: &str = r#"command = ['sh', '-c',
    'printf "args:"; printf "[%s]" "$@"; echo .; PS1="ready> " exec bash --norc', 'main']"#;

/// The image that has vim.
static IMAGE: LazyLock<String> = LazyLock::new(|| {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/clients/build.sh");
    let build = Cmd::new(script).deadline(Duration::from_secs(1200));
    build.run().ok()
});

fn setup() -> Setup {
    let lines = [
        COMMAND,
        "detachable = true",
        "bypass_args = ['--bypass']",
        "resume_args = ['--resume']",
        "agent_forwarding = true",
        "env = { LC_ALL = 'C.UTF-8' }",
    ];
    let setup = Setup::sandboxed(&IMAGE).set("users.alice", "max_sandboxes = 100");
    lines
        .iter()
        .fold(setup, |setup, line| setup.set("profiles.dev", line))
}

/// A sandbox's name and a client that leads there. The sandbox is made at its first use.
struct Sandbox {
    name: String,
    ssh: Client,
}

impl Sandbox {
    /// On the gateway that the tests share.
    fn new() -> Self {
        static GATEWAY: LazyLock<Gateway> = LazyLock::new(|| setup().start());
        Self::on(&GATEWAY, &format!("dev.t{}", unique()))
    }

    fn on(gateway: &Gateway, name: &str) -> Self {
        Self {
            name: name.into(),
            ssh: gateway.client.login(name),
        }
    }

    /// With its shell at the prompt and nobody attached.
    #[track_caller]
    fn started() -> Self {
        let sandbox = Self::new();
        sandbox.control("start", "").ok();
        sandbox.expect(PROMPT);
        sandbox
    }

    /// Attaches a client whose bytes can be read, and waits for the prompt.
    #[track_caller]
    fn attach(&self, rows: u16, columns: u16) -> Terminal {
        attach_by(&self.ssh, rows, columns)
    }

    /// Attaches a client whose screen can be read.
    fn window(&self, rows: u16, columns: u16) -> Tmux {
        Tmux::ssh(&self.ssh, "", rows, columns)
    }

    #[track_caller]
    fn control(&self, verb: &str, rest: &str) -> Output {
        self.ssh.control(&format!("{verb} {} {rest}", self.name))
    }

    #[track_caller]
    fn send(&self, text: &str) {
        let send = format!("send {} -", self.name);
        self.ssh.login("arq").exec(&send).feed(text).ok();
    }

    #[track_caller]
    fn peek(&self) -> String {
        self.control("peek", "").ok()
    }

    /// Waits until `peek` shows `text`.
    #[track_caller]
    fn expect(&self, text: &str) {
        arq_tests::eventually_same(|| {
            let screen = self.peek();
            let shown = if screen.contains(text) {
                text.into()
            } else {
                screen
            };
            (shown, text.into())
        });
    }

    #[track_caller]
    fn inspect(&self) -> Value {
        self.control("inspect", "--json").json()
    }

    #[track_caller]
    fn expect_terminal(&self, state: &str) {
        eventually(&format!("the terminal is {state}"), || {
            self.inspect()["terminal"] == state
        });
    }

    /// The terminal's `ROWS COLUMNS`, found without typing into it.
    #[track_caller]
    fn size(&self) -> String {
        self.ssh
            .run("stty -F /proc/$(pgrep -of '^bash --norc')/fd/0 size")
            .ok()
    }

    #[track_caller]
    fn expect_size(&self, size: &str) {
        arq_tests::eventually_same(|| (self.size(), size.into()));
    }
}

#[track_caller]
fn attach_by(ssh: &Client, rows: u16, columns: u16) -> Terminal {
    let terminal = Terminal::run(ssh.tty().shell().env("TERM", "xterm"), rows, columns);
    terminal.process.expect(PROMPT);
    terminal
}
