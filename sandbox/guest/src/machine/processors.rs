//! Tells programs how many processors a sandbox may use, as they see all of the host's.
//!
//! Binding it to that many would tell every program, but would leave sandboxes to crowd each other
//! on one core while another idles.

use super::variables::Variables;

/// `nproc` and OpenMP, Go before 1.25, and Python. Java, Node and Rust read the limit themselves.
const NAMES: [&str; 3] = ["OMP_NUM_THREADS", "GOMAXPROCS", "PYTHON_CPU_COUNT"];

/// `None` if the sandbox may use all that it sees.
pub fn share() -> Option<usize> {
    let visible = rustix::thread::sched_getaffinity(None).ok()?.count();
    let allowed = std::thread::available_parallelism().ok()?.get();
    (allowed < visible as usize).then_some(allowed)
}

pub fn announce(share: Option<usize>, variables: &mut Variables<'_>) {
    if let Some(share) = share {
        for name in NAMES {
            variables.set_default(name, share.to_string());
        }
    }
}
