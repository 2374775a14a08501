//! `arq-guest FOLDER connect`: joins an exec to the daemon, starting or replacing that if need be.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::handover::{self, SOCKET};
use crate::sys;

const DAEMON_TIMEOUT: Duration = Duration::from_secs(10);
const ATTEMPTS: usize = 5;

pub fn run(folder: &Path) -> io::Result<()> {
    stay(join(folder)?)
}

/// `arq-guest connect`, in a sandbox whose PID 1 is the daemon and may only just have started.
pub fn run_to_init() -> io::Result<()> {
    let address = handover::init_address()?;
    let deadline = Instant::now() + DAEMON_TIMEOUT;
    let daemon = loop {
        match UnixStream::connect_addr(&address) {
            Err(_) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(5)),
            connected => break connected?,
        }
    };
    daemon.set_read_timeout(Some(DAEMON_TIMEOUT))?;
    handover::give(&daemon)?;
    stay(daemon)
}

/// The engine closes the exec's streams when this process ends, so it stays while they are used.
fn stay(mut daemon: UnixStream) -> io::Result<()> {
    daemon.set_read_timeout(None)?;
    while daemon
        .read(&mut [0])
        .is_err_and(|error| error.kind() == ErrorKind::Interrupted)
    {}
    Ok(())
}

fn join(folder: &Path) -> io::Result<UnixStream> {
    let socket = folder.join(SOCKET);
    let pid_file = folder.join("pid");
    // Of several that connect at once, one starts the daemon.
    let lock = File::open(folder)?;
    lock.lock()?;
    let signal = |signal| {
        if let Some(pid) = fs::read_link(&pid_file)
            .ok()
            .and_then(|pid| Pid::from_raw(pid.to_str()?.parse::<u32>().ok()?.try_into().ok()?))
        {
            let _ = kill_process(pid, signal);
        }
    };
    let mut failure = io::Error::from(ErrorKind::TimedOut);
    for _ in 0..ATTEMPTS {
        let daemon = UnixStream::connect(&socket).or_else(|_| start(&socket, &pid_file))?;
        daemon.set_read_timeout(Some(DAEMON_TIMEOUT))?;
        // Its socket is open, so the id is still the daemon's.
        signal(Signal::CONT);
        match handover::give(&daemon) {
            Ok(()) => return Ok(daemon),
            Err(error) => failure = error,
        }
        // Any other error is a daemon that was just leaving.
        if failure.kind() == ErrorKind::WouldBlock {
            signal(Signal::KILL);
            let _ = fs::remove_file(&socket);
        }
    }
    Err(io::Error::other(format!(
        "the daemon does not answer: {failure}"
    )))
}

fn start(socket: &Path, pid_file: &Path) -> io::Result<UnixStream> {
    let _ = fs::remove_file(socket);
    let _ = fs::remove_file(pid_file);
    let listener = UnixListener::bind(socket)?;
    let connection = UnixStream::connect(socket)?;
    let mut daemon = Command::new(std::env::current_exe()?);
    daemon
        .arg("serve")
        .stdin(OwnedFd::from(listener))
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    sys::detach(&mut daemon);
    // A symbolic link needs no block, so this works on a full disk.
    std::os::unix::fs::symlink(daemon.spawn()?.id().to_string(), pid_file)?;
    Ok(connection)
}
