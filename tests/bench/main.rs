//! Compares the gateway with sshd, and prints the tables of `docs/performance.md`.

mod agents;
mod checkpoints;
mod cluster;
mod field;
mod memory;
mod report;
mod repositories;
mod sandboxes;
mod sessions;

use std::process::ExitCode;

use field::Field;

type Part = (&'static str, fn(&Field));

/// The parts in the order that they run. Memory comes first, since what the others free would hide
/// its growth.
const PARTS: [Part; 8] = [
    ("memory", memory::run),
    ("commands", sessions::commands),
    ("echo", sessions::echo),
    ("bulk", sessions::bulk),
    ("sandboxes", sandboxes::run),
    ("agents", agents::run),
    ("git", repositories::run),
    ("checkpoints", checkpoints::run),
];

fn main() -> ExitCode {
    if arq_tests::on_kubernetes() {
        cluster::run();
        return ExitCode::SUCCESS;
    }
    let wanted = std::env::args().skip(1).find(|word| word != "--bench");
    let is_wanted = |(name, _): &&Part| wanted.as_ref().is_none_or(|wanted| wanted == name);
    let parts: Vec<_> = PARTS.iter().filter(is_wanted).collect();
    if parts.is_empty() {
        eprintln!("the parts are {:?}", PARTS.map(|(name, _)| name));
        return ExitCode::from(2);
    }
    let field = Field::start();
    report::heading();
    for (_, run) in parts {
        run(&field);
    }
    ExitCode::SUCCESS
}
