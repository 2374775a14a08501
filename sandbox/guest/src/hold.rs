//! Ends a sandbox's programs, so that none writes while its files are put back.

use std::fs;
use std::time::Duration;

use arq_wire::{Refusal, Reply, Stream};
use rustix::process::{Pid, Signal, getpid, kill_process};
use tokio::time::{Instant, sleep};

use crate::outcome::StreamOutcome;
use crate::procfs::{self, Stat};
use crate::session::Processes;
use crate::terminal::MainTerminal;

/// How long programs have to save their work, and then to die.
const GRACE: Duration = Duration::from_secs(2);
const KILL_TIMEOUT: Duration = Duration::from_secs(10);
const LOOK_EVERY: Duration = Duration::from_millis(10);

/// Answers [`Request::Hold`](arq_wire::Request::Hold).
pub async fn run(
    terminal: &MainTerminal,
    sessions: &Processes,
    stream: &mut Stream,
) -> Result<StreamOutcome, Refusal> {
    if !getpid().is_init() {
        return Err(Refusal::Unsupported);
    }
    let (program, _held) = terminal.hold();
    // An interactive shell ignores TERM, and not HUP.
    signal(sessions, &[Signal::TERM, Signal::HUP, Signal::CONT]);
    let began = Instant::now();
    loop {
        let is_late = began.elapsed() > GRACE;
        let left = signal(sessions, if is_late { &[Signal::KILL] } else { &[] });
        if left == 0 && !terminal.is_running() {
            break;
        } else if began.elapsed() > KILL_TIMEOUT {
            return Err(Refusal::Failed(
                "a program in the sandbox does not end".into(),
            ));
        }
        sleep(LOOK_EVERY).await;
    }
    let holding = async {
        stream.sender.message(&Reply::Held { program }).await?;
        stream.receiver.chunk().await.map(drop)
    };
    Ok(holding.await.into())
}

/// Returns how many there were. Open sessions, the engine's execs and the guest's own work are spared.
fn signal(sessions: &Processes, signals: &[Signal]) -> usize {
    let is_own = |pid| {
        let words = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        // A process that has ended has no words.
        words.is_empty() || words.starts_with(b"arq-guest\0")
    };
    let is_spared = |pid: i32| {
        Stat::of(pid).is_none_or(|it| it.parent == 0 || sessions.has_leader(it.session))
            || is_own(pid)
    };
    let doomed = procfs::pids().filter(|pid| !is_spared(*pid));
    let end = |pid: &Pid| signals.iter().for_each(|it| _ = kill_process(*pid, *it));
    doomed.filter_map(Pid::from_raw).inspect(end).count()
}
