//! Gives a profile's `command` the variables that a login shell would have set up.
//!
//! The shell runs by itself and prints them. As the program's parent it could keep it from starting,
//! and would get its signals and its place among those that are killed last.

use std::io::{self, Write};
use std::time::Duration;

use arq_wire::{GUEST_PATH, Process, Program};
use rustix::process::{Signal, kill_process_group};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::time::timeout;

use crate::children::Children;
use crate::{pipe, program};

/// After this long the program starts without them.
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_OUTPUT: u64 = 4 << 20;
/// Ends whatever the user's files print.
const BEGIN: &[u8] = b"arq-variables";
/// They describe the shell, and not what it starts.
const SHELLS_OWN: [&str; 4] = ["PWD", "OLDPWD", "SHLVL", "_"];

/// What `process` has of its own stays, but for `PATH`: no file of the user's changes what the
/// operator has set.
pub async fn add_variables(process: &mut Process, children: &Children) -> Option<()> {
    let shell = Process {
        program: Program::LoginShell,
        ..process.clone()
    };
    let mut command = program::command(&shell).ok()?;
    // Interactive, because installers such as nvm's write to `.bashrc`.
    command.args(["-i", "-c", &format!("exec {GUEST_PATH} print-env")]);
    let (child, output) = children.spawn_reading(command).ok()?;
    let Ok(found) = timeout(TIMEOUT, read_variables(output)).await else {
        if children.is_unreaped(child.pid) {
            let _ = kill_process_group(child.pid, Signal::KILL);
        }
        return None;
    };
    for (name, value) in found? {
        if name == "PATH" || !(process.env.contains_key(&name) || SHELLS_OWN.contains(&&*name)) {
            process.env.insert(name, value);
        }
    }
    Some(())
}

/// Reads to the list's end and not the pipe's, which a background job may hold open.
async fn read_variables(output: pipe::Reader) -> Option<Vec<(String, String)>> {
    let mut items = BufReader::new(output.take(MAX_OUTPUT)).split(0);
    while !items.next_segment().await.ok()??.ends_with(BEGIN) {}
    let mut found = Vec::new();
    loop {
        let item = items.next_segment().await.ok()??;
        if item.is_empty() {
            return Some(found);
        }
        if let Some((name, value)) = str::from_utf8(&item).ok().and_then(|it| it.split_once('=')) {
            found.push((name.to_owned(), value.to_owned()));
        }
    }
}

/// `arq-guest print-env`: [`BEGIN`], each `NAME=VALUE` and an empty item, all ended by NULs.
pub fn print_variables() -> io::Result<()> {
    let mut list = [BEGIN, b"\0"].concat();
    for (name, value) in std::env::vars_os() {
        list.extend(
            [
                name.as_encoded_bytes(),
                b"=",
                value.as_encoded_bytes(),
                b"\0",
            ]
            .concat(),
        );
    }
    list.push(0);
    let mut stdout = io::stdout();
    stdout.write_all(&list).and_then(|()| stdout.flush())
}
