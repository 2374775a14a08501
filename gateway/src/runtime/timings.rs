//! How long the steps that users wait for have taken, for `/metrics`.

use std::sync::LazyLock;
use std::time::Instant;

use prometheus::{Histogram, HistogramOpts};

const BUCKETS: [f64; 13] = [
    0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0,
];

#[derive(Clone, Copy)]
pub enum Step {
    Login,
    SandboxStart,
    EgressConnect,
}

static HISTOGRAMS: LazyLock<[Option<Histogram>; 3]> = LazyLock::new(|| {
    [
        (
            "login_seconds",
            "From a connection's start until its user has logged in.",
        ),
        (
            "sandbox_start_seconds",
            "Making or starting a sandbox, with its image, clone and set-up.",
        ),
        (
            "egress_connect_seconds",
            "Connecting to a host for a sandbox.",
        ),
    ]
    .map(|(name, help)| {
        Histogram::with_opts(HistogramOpts::new(name, help).buckets(BUCKETS.into())).ok()
    })
});

impl Step {
    /// For one that has just succeeded.
    pub fn took_since(self, began: Instant) {
        if let Some(histogram) = &HISTOGRAMS[self as usize] {
            histogram.observe(began.elapsed().as_secs_f64());
        }
    }

    pub fn histograms() -> impl Iterator<Item = Histogram> {
        HISTOGRAMS.iter().flatten().cloned()
    }
}
