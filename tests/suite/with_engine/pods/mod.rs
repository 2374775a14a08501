//! What is particular to sandboxes on Kubernetes. These tests need `scripts/test.sh --kubernetes`.

mod failures;
mod files;
mod formats;
mod image_volumes;
mod settings;

use arq_tests::{Setup, test_image};

/// A gateway whose profile `dev` makes Pods of the test image, with these further settings.
fn setup(engine: &[&str], profile: &[&str]) -> Setup {
    let engine = engine.iter().map(|line| ("engine", line));
    let profile = profile.iter().map(|line| ("profiles.dev", line));
    let setup = Setup::of_pods(test_image());
    engine
        .chain(profile)
        .fold(setup, |setup, (table, line)| setup.set(table, line))
}
