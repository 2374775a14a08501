//! Child processes, each under a deadline and ended with its value.

use std::ffi::OsStr;
use std::fmt;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::io::retry_on_intr;
use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, kill_process, kill_process_group, waitid,
};

use crate::PATIENCE;
use crate::capture::Capture;
use crate::run::RUN;

/// A command that has not started yet.
#[must_use]
pub struct Cmd {
    command: Command,
    deadline: Duration,
}

impl Cmd {
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        let mut command = Command::new(program);
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
            .env_remove("SSH_AUTH_SOCK")
            .env("LC_ALL", "C")
            .process_group(0);
        Self {
            command,
            deadline: 2 * PATIENCE,
        }
    }

    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn current_dir(mut self, dir: &Path) -> Self {
        self.command.current_dir(dir);
        self
    }

    pub fn stdin(mut self, stdin: impl Into<Stdio>) -> Self {
        self.command.stdin(stdin);
        self
    }

    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.deadline = deadline;
        self
    }

    /// Runs to the end with an empty stdin.
    #[track_caller]
    pub fn run(self) -> Output {
        self.feed("")
    }

    /// Runs to the end with `input` on stdin.
    #[track_caller]
    pub fn feed(self, input: impl AsRef<[u8]>) -> Output {
        let mut process = self.spawn();
        // A process may end without reading; its output then tells the test more than EPIPE does.
        let _ = process.take_stdin().write_all(input.as_ref());
        process.wait()
    }

    /// Starts with stdin open and both outputs collected.
    #[track_caller]
    pub fn spawn(self) -> Process {
        let (mut process, stdout) = self.spawn_unread();
        process.stdout = Capture::of(stdout);
        process
    }

    /// Starts with stdout left to the caller, who can be a slow reader.
    #[track_caller]
    pub fn spawn_unread(mut self) -> (Process, ChildStdout) {
        let name = format!("{:?}", self.command);
        let mut child = match self.command.spawn() {
            Ok(child) => child,
            Err(error) => panic!("cannot start {name}: {error}; scripts/test.sh sets it up"),
        };
        RUN.group_began(child.id());
        let stdout = child.stdout.take().unwrap();
        let process = Process {
            name,
            watchdog: Watchdog::start(Pid::from_child(&child), self.deadline),
            stdout: Capture::of(io::empty()),
            stderr: Capture::of(child.stderr.take().unwrap()),
            child,
        };
        (process, stdout)
    }
}

/// Kills a process group at its deadline, which also ends any read or write that waits on it.
struct Watchdog(Option<(mpsc::Sender<()>, JoinHandle<bool>)>);

impl Watchdog {
    fn start(group: Pid, deadline: Duration) -> Self {
        let (cancel, cancelled) = mpsc::channel();
        let thread = thread::spawn(move || {
            let late = cancelled.recv_timeout(deadline) == Err(RecvTimeoutError::Timeout);
            if late {
                let _ = kill_process_group(group, Signal::KILL);
            }
            late
        });
        Self(Some((cancel, thread)))
    }

    /// Returns whether the deadline had passed.
    fn stop(&mut self) -> bool {
        self.0.take().is_some_and(|(cancel, thread)| {
            drop(cancel);
            thread.join().unwrap()
        })
    }
}

/// A running process. It is reaped only on drop, so its id cannot pass to another before then.
pub struct Process {
    name: String,
    child: Child,
    watchdog: Watchdog,
    stdout: Capture,
    pub(crate) stderr: Capture,
}

impl Process {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    #[track_caller]
    pub fn send(&mut self, input: impl AsRef<[u8]>) {
        let sent = self.child.stdin.as_mut().unwrap().write_all(input.as_ref());
        assert!(
            sent.is_ok(),
            "{} takes no input:\n{}",
            self.name,
            self.stderr.text()
        );
    }

    /// Hands stdin to the caller; dropping it sends EOF.
    pub fn take_stdin(&mut self) -> ChildStdin {
        self.child.stdin.take().unwrap()
    }

    /// Stdout so far.
    pub fn printed(&self) -> String {
        self.stdout.text()
    }

    /// Waits until stdout holds `text`.
    #[track_caller]
    pub fn expect(&self, text: &str) {
        self.expect_in(&self.stdout, text);
    }

    /// Waits until stderr holds `text`.
    #[track_caller]
    pub fn expect_stderr(&self, text: &str) {
        self.expect_in(&self.stderr, text);
    }

    #[track_caller]
    fn expect_in(&self, stream: &Capture, text: &str) {
        assert!(
            stream.wait_until(|so_far| so_far.contains(text)),
            "{} never printed {text:?}\nstdout: {:?}\nstderr: {}",
            self.name,
            self.stdout.text(),
            self.stderr.text(),
        );
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits for the end, leaving stdin as it is.
    #[track_caller]
    pub fn wait(&mut self) -> Output {
        let pid = Pid::from_child(&self.child);
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        let status = retry_on_intr(|| waitid(WaitId::Pid(pid), options))
            .unwrap()
            .unwrap();
        let late = self.watchdog.stop();
        assert!(
            !late,
            "{} missed its deadline\nstderr: {}",
            self.name,
            self.stderr.text()
        );
        Output {
            name: self.name.clone(),
            code: status.exit_status(),
            stdout: self.stdout.finish(),
            stderr: String::from_utf8_lossy(&self.stderr.finish()).into_owned(),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.watchdog.stop();
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        RUN.group_ended(self.child.id());
        let _ = self.child.wait();
    }
}

/// What a finished process left.
pub struct Output {
    name: String,
    /// `None` after death by a signal.
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Output {
    /// Stdout without carriage returns and without the last newline.
    pub fn text(&self) -> String {
        let text = String::from_utf8_lossy(&self.stdout).replace('\r', "");
        text.strip_suffix('\n').unwrap_or(&text).to_owned()
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert!(
            self.code == Some(code),
            "expected exit status {code} from {self:?}"
        );
        self
    }

    /// Asserts success and returns [`Self::text`].
    #[track_caller]
    pub fn ok(self) -> String {
        self.exits(0).text()
    }

    /// Asserts success and parses stdout.
    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        let text = self.ok();
        match serde_json::from_str(&text) {
            Ok(value) => value,
            Err(error) => panic!("not JSON ({error}):\n{text}"),
        }
    }

    /// Asserts a failure of the gateway's own (status 125, one `arq:` line, nothing on stdout)
    /// and returns the line.
    #[track_caller]
    pub fn arq_failure(self) -> String {
        let output = self.exits(125);
        let lines: Vec<_> = output
            .stderr
            .lines()
            .filter(|line| !line.trim().is_empty())
            .collect();
        assert!(
            output.stdout.is_empty() && matches!(lines[..], [line] if line.starts_with("arq: ")),
            "expected only one `arq:` line from {output:?}"
        );
        lines[0].to_owned()
    }
}

impl fmt::Debug for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let start = String::from_utf8_lossy(&self.stdout[..self.stdout.len().min(4000)]);
        writeln!(f, "{}\nstatus: {:?}", self.name, self.code)?;
        write!(
            f,
            "stdout ({} bytes): {start:?}\nstderr: {}",
            self.stdout.len(),
            self.stderr
        )
    }
}
