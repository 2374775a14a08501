//! The gateway's program inside a container. It owns processes, terminals and sockets, holds no
//! secret, and decides nothing.
//!
//! The daemon has one thread, so that it keeps working at the container's limit on processes.
//! Whatever can block runs in a child, which is this program again.

#![deny(unsafe_code)]
#![cfg_attr(
    not(test),
    deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)
)]

mod accounts;
mod callers;
mod calling;
mod capabilities;
mod children;
mod connect;
mod copy;
mod daemon;
mod dial;
mod disk;
mod files;
mod handover;
mod hold;
mod image_volumes;
mod isolation;
mod link;
mod listen;
mod machine;
mod oom;
mod outcome;
mod ownership;
mod pipe;
mod pod;
mod port;
mod procfs;
mod program;
mod proxy;
mod pty;
mod resolver;
mod saved_volumes;
mod seccomp;
mod service;
mod session;
mod setup;
pub mod sftp;
mod signals;
mod state;
#[allow(unsafe_code)]
mod sys;
mod terminal;
mod tools;
mod transcripts;
mod usage;

pub use terminal::screen::Screen;

use std::path::Path;
use std::process::ExitCode;

/// Runs `arq-guest` with the process's arguments.
pub fn run() -> ExitCode {
    let arguments: Vec<String> = std::env::args_os()
        .skip(1)
        .map(|word| word.to_string_lossy().into_owned())
        .collect();
    let done = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [folder, "connect"] => connect::run(Path::new(folder)),
        ["init"] => daemon::init(),
        ["connect"] => connect::run_to_init(),
        ["init", uid, gid] => daemon::init_as(uid, gid),
        ["connect", uid, gid] => {
            capabilities::drop_to(uid, gid).and_then(|()| connect::run_to_init())
        }
        ["usage", ref folders @ ..] => disk::print_disk_use(folders),
        ["own-usage", ref skipping @ ..] => disk::print_own_use(skipping),
        ["furnish", run_as, expected] => match pod::init_volumes(run_as, expected) {
            Ok(code) => return code,
            Err(error) => Err(error),
        },
        ["furnish-service", name, run_as, data] => service::prepare(name, run_as, data),
        ["report-user"] => return pod::report_user(),
        ["unpack", folder] => pod::unpack(Path::new(folder)),
        ["make-way", ref pairs @ ..] => image_volumes::make_way(pairs),
        ["is-link", path] => image_volumes::print_is_link(Path::new(path)),
        ["save-volumes", sandbox, home, ref volumes @ ..] => {
            saved_volumes::save(sandbox, home, volumes)
        }
        ["own", uid, gid, ref folders @ ..] => ownership::give(uid, gid, folders),
        ["copy-tools"] => tools::copy(tools::Lifetime::OnePod),
        ["copy-tools", "lasting"] => tools::copy(tools::Lifetime::Lasting),
        ["try-tools"] => tools::try_all(),
        ["mirror-caches"] => machine::mirror_caches(),
        ["sweep", folder] => machine::sweep_tmp(folder),
        ["answers", ref folders @ ..] => transcripts::print_answers(folders),
        ["answers-to", end, ref folders @ ..] => transcripts::print_answers_to(end, folders),
        ["last-turn", ref folders @ ..] => transcripts::print_last_turn(folders),
        ["files"] => files::serve(),
        ["copy", ref folders @ ..] => copy::pairs(folders),
        ["print-env"] => machine::print_variables(),
        ["probe", address] => isolation::probe(address),
        ["await-cut-off", address] => isolation::wait_until_cut_off(address),
        ["serve"] => daemon::serve(),
        ["tunnel", host, port] => proxy::tunnel(host, port),
        ["sftp"] => return sftp::run(),
        ["resolve", host] => dial::print_addresses(host),
        _ => Err(std::io::Error::other(
            "this program is started by arq-gateway",
        )),
    };
    match done {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("arq-guest: {error}");
            ExitCode::FAILURE
        }
    }
}

/// Settings under which a property test tries the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases: 1000,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
