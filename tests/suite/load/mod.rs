//! The gateway under load and faults.
//!
//! Each test has two sizes. With `ARQ_LOAD=full` it runs at the larger one, prints its figures, and
//! also holds the gateway to times, which takes a release build and a machine that is otherwise idle.

mod capacity;
mod churn;
mod crowd;
mod files;
mod kills;
mod neighbours;
mod outages;
mod rewinds;
mod strangers;
mod usage;

use std::env;
use std::time::{Duration, Instant};

use arq_tests::{Setup, test_image};

fn is_full() -> bool {
    match env::var("ARQ_LOAD").as_deref() {
        Ok("full") => true,
        Ok("") | Err(env::VarError::NotPresent) => false,
        other => panic!("ARQ_LOAD must be `full` or unset, not {other:?}"),
    }
}

fn size<T>(small: T, full: T) -> T {
    if is_full() { full } else { small }
}

/// Prints a line of figures at the full size. The test runner has left its own line open.
fn report(figures: String) {
    if is_full() {
        println!("\nload: {figures}");
    }
}

/// A gateway that serves metrics, and whose profile `dev` makes sandboxes.
fn setup() -> Setup {
    Setup::sandboxed(test_image()).set("", "metrics_listen = '127.0.0.1:0'")
}

fn timed<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let began = Instant::now();
    (work(), began.elapsed())
}

/// Runs `job` for each of `numbers`, four at a time.
fn in_parallel(numbers: std::ops::Range<u64>, job: impl Fn(u64) + Sync) {
    arq_tests::at_once(4, |first| {
        numbers.clone().skip(first).step_by(4).for_each(&job)
    });
}
