//! Steers the kernel's out-of-memory killer away from the agent, and notices when it has struck.
//!
//! The kernel kills the process with the most memory, after adding to each a thousandth of the limit
//! for every point of its `oom_score_adj`. A child inherits that score, and nothing tells an
//! unprivileged process of a fork. So the main program starts with a low score, and the guest looks
//! for new processes and raises theirs.

use std::collections::HashSet;
use std::convert::Infallible;
use std::fs;
use std::sync::LazyLock;
use std::time::Duration;

use rustix::process::Pid;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use crate::procfs::{self, Stat};

const MAX_SCORE: i32 = 1000;
/// How often to look for new processes in a busy sandbox, and in a quiet one.
const BUSY_INTERVAL: Duration = Duration::from_millis(20);
const QUIET_INTERVAL: Duration = Duration::from_millis(500);
/// How long a sandbox counts as busy after a new process or any output.
const BUSY_WINDOW: Duration = Duration::from_secs(3);
const KILL_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// The guest's own score. The engine chose it, and may not let any process go below it.
static OWN_SCORE: LazyLock<i32> = LazyLock::new(|| {
    let text = fs::read_to_string("/proc/self/oom_score_adj").unwrap_or_default();
    text.trim().parse().unwrap_or(0)
});

/// How early a process is killed, from last to first. The guest outlasts them all.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rank {
    /// The program on the main terminal.
    MainProgram,
    /// A child of that program. This is the agent itself if a shell or a launcher started it.
    MainChild,
    Other,
}

impl Rank {
    /// The `oom_score_adj` of a process of this rank.
    pub fn score(self) -> i32 {
        self.score_above(*OWN_SCORE)
    }

    fn score_above(self, guest: i32) -> i32 {
        let percent = match self {
            Self::MainProgram => 10,
            Self::MainChild => 55,
            Self::Other => 100,
        };
        guest + (MAX_SCORE - guest) * percent / 100
    }

    /// The rank to give a process. `None` leaves it as it is: the main program has its score from
    /// birth, and a process with no parent in the container is the guest or carries a link.
    fn of(pid: i32, parent: i32, main: i32) -> Option<Self> {
        if pid == main || parent == 0 {
            None
        } else if parent == main {
            Some(Self::MainChild)
        } else {
            Some(Self::Other)
        }
    }
}

/// Gives each new process of a sandbox its rank, for as long as this is polled.
///
/// `output` is notified when the `main` program prints, as an agent does before it runs a tool.
pub async fn rank_new_processes(main: Pid, output: &Notify) -> Infallible {
    let mut ranked = HashSet::new();
    let mut last_pid = None;
    let mut busy_since = Instant::now();
    loop {
        if busy_since.elapsed() < BUSY_WINDOW {
            sleep(BUSY_INTERVAL).await;
        } else if timeout(QUIET_INTERVAL, output.notified()).await.is_ok() {
            busy_since = Instant::now();
        }
        let newest = procfs::last_pid();
        if newest == last_pid {
            continue;
        }
        last_pid = newest;
        busy_since = Instant::now();
        let present: HashSet<i32> = procfs::pids().collect();
        for &pid in present.difference(&ranked) {
            let rank = Stat::of(pid).and_then(|it| Rank::of(pid, it.parent, main.as_raw_pid()));
            if let Some(rank) = rank {
                // This fails for a process that has gone, or has made itself undumpable.
                let _ = fs::write(
                    format!("/proc/{pid}/oom_score_adj"),
                    rank.score().to_string(),
                );
            }
        }
        ranked = present;
    }
}

/// How many processes the kernel has killed at the container's memory limit.
pub fn kills() -> u64 {
    let count_in = |file| {
        fs::read_to_string(file)
            .ok()?
            .lines()
            .find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
    };
    count_in("/sys/fs/cgroup/memory.events")
        .or_else(|| count_in("/sys/fs/cgroup/memory/memory.oom_control"))
        .unwrap_or(0)
}

/// Returns soon after [`kills`] has passed `before`.
pub async fn wait_for_kill(before: u64) {
    while kills() <= before {
        sleep(KILL_CHECK_INTERVAL).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_keep_their_order_above_any_score_of_the_guest() {
        let ranks = [Rank::MainProgram, Rank::MainChild, Rank::Other];
        assert_eq!(ranks.map(|rank| rank.score_above(0)), [100, 550, 1000]);
        for guest in -1000..=1000 {
            let [main, child, other] = ranks.map(|rank| rank.score_above(guest));
            assert!([guest, main, child, other].is_sorted(), "{guest}");
            assert_eq!(other, MAX_SCORE);
        }
    }

    #[test]
    fn only_the_main_program_and_its_own_children_are_favoured() {
        let main = 7;
        for (pid, parent, rank) in [
            (1, 0, None),
            (20, 0, None),
            (main, 1, None),
            (8, main, Some(Rank::MainChild)),
            (9, 8, Some(Rank::Other)),
            (10, 1, Some(Rank::Other)),
        ] {
            assert_eq!(Rank::of(pid, parent, main), rank, "{pid}");
        }
    }
}
