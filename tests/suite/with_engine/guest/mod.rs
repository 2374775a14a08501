//! The guest transport: how it is installed, how it fails, and what it may be used for.

mod confinement;
mod install;
mod link;
mod load;
mod processes;

use arq_tests::{Container, Process, Setup};

/// A gateway of the test's own, with a guest in the shared container.
fn setup() -> Setup {
    Setup::guest_in(Container::shared())
}

/// A container with no network and these options of `docker run`.
fn container_with(options: &[&str]) -> Container {
    Container::start_with(&[&["--network", "none"], options].concat())
}

/// The ids of the container's processes whose command lines match `pattern`.
#[track_caller]
fn pids(container: &Container, pattern: &str) -> Vec<String> {
    let found = container.exec(&format!("pgrep -f '{pattern}'")).run();
    assert!(matches!(found.code, Some(0 | 1)), "{found:?}");
    found.text().lines().map(String::from).collect()
}

fn daemons(container: &Container) -> Vec<String> {
    pids(container, " serve$")
}

/// The id of the container's only daemon.
#[track_caller]
fn daemon(container: &Container) -> String {
    let mut found = daemons(container);
    assert_eq!(found.len(), 1, "the daemons are {found:?}");
    found.remove(0)
}

#[track_caller]
fn assert_ends_with_an_arq_line(session: &mut Process) {
    let output = session.wait().exits(125);
    assert!(
        output.stderr.lines().any(|line| line.starts_with("arq: ")),
        "{output:?}"
    );
    assert!(!output.text().contains("arq: "), "{output:?}");
}
