//! Waiting for conditions and for parallel work.

use std::panic::resume_unwind;
use std::thread;
use std::time::{Duration, Instant};

/// How long anything may take. It is generous, as it only decides how soon a broken test fails.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `holds` is true, and fails the test if it never is.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    let mut pause = Duration::from_millis(5);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(200));
    }
}

/// Polls until the two texts are the same, and shows both if they never are.
#[track_caller]
pub fn eventually_same(mut texts: impl FnMut() -> (String, String)) {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let (left, right) = texts();
        if left == right {
            return;
        }
        assert!(
            Instant::now() < deadline,
            "this:\n{left}\nnever became:\n{right}"
        );
        thread::sleep(Duration::from_millis(100));
    }
}

/// Runs `job(0)` to `job(count - 1)`, each on its own thread, and returns their results in order.
/// The first job that panics fails the caller with its own message.
pub fn at_once<T: Send>(count: usize, job: impl Fn(usize) -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let job = &job;
        let threads: Vec<_> = (0..count).map(|i| scope.spawn(move || job(i))).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)))
            .collect()
    })
}
