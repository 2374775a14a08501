//! What belongs to the whole run: its id, its folder, its tools and the janitor that outlives it.

use std::fs::DirBuilder;
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{LazyLock, Mutex};
use std::time::{SystemTime, UNIX_EPOCH};
use std::{env, process};

use crate::Cmd;

pub(crate) struct Run {
    pub id: String,
    pub dir: PathBuf,
    janitor: Mutex<Child>,
}

pub(crate) static RUN: LazyLock<Run> = LazyLock::new(|| {
    let id = env::var("ARQ_TEST_RUN").unwrap_or_else(|_| {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
        format!("{}-{}", now.as_secs(), process::id())
    });
    // Not TMPDIR, which can be too long for the path of a Unix socket.
    let dir = PathBuf::from(format!("/tmp/arq-test-{id}"));
    DirBuilder::new()
        .mode(0o700)
        .create(&dir)
        .expect("cannot make the run's folder");
    // In a group of its own, the janitor survives the Ctrl-C that ends the run.
    let janitor = Command::new(source("janitor.sh"))
        .arg(&id)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .process_group(0)
        .spawn()
        .expect("cannot start the janitor");
    Run {
        id,
        dir,
        janitor: Mutex::new(janitor),
    }
});

impl Run {
    /// The label of everything that this run makes on the engine.
    pub fn label(&self) -> String {
        format!("arq-test-run={}", self.id)
    }

    pub fn group_began(&self, group: u32) {
        self.tell_janitor(&format!("+ {group}\n"));
    }

    pub fn group_ended(&self, group: u32) {
        self.tell_janitor(&format!("- {group}\n"));
    }

    fn tell_janitor(&self, line: &str) {
        let mut janitor = self.janitor.lock().unwrap();
        let stdin = janitor.stdin.as_mut().unwrap();
        stdin
            .write_all(line.as_bytes())
            .expect("the janitor has gone");
    }
}

/// A number that no other call in this run returns.
pub fn unique() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// A file of this crate.
pub(crate) fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// A file in Cargo's target folder, which holds this binary as `PROFILE/deps/NAME`.
pub(crate) fn built(path: &str) -> PathBuf {
    env::current_exe()
        .unwrap()
        .ancestors()
        .nth(3)
        .unwrap()
        .join(path)
}

/// The Python that `scripts/test.sh` sets up, with asyncssh and ssh-audit.
pub fn python() -> Cmd {
    let python = built("venv/bin/python");
    assert!(
        python.exists(),
        "{} is missing: run scripts/test.sh",
        python.display()
    );
    Cmd::new(python)
}

/// One of the scripts in `peers/`, which do what stock `ssh` cannot.
pub fn peer(script: &str) -> Cmd {
    python()
        .args(["-B", "-W", "ignore"])
        .arg(source("peers").join(script))
}
