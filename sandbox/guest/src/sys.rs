//! All of the guest's unsafe code, which is mostly what must happen between fork and exec.

use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::fs::{Mode, OFlags};
use rustix::process::{DumpableBehavior, Resource, Rlimit};

const LAST_SIGNAL: i32 = 64;

/// What a child gets in the place of the daemon's own settings.
pub struct SpawnOptions {
    /// Whether its stdin is to be its controlling terminal.
    pub terminal: bool,
    /// Its `oom_score_adj`, as text because nothing may allocate after the fork.
    pub oom_score: String,
    pub open_files: Rlimit,
}

/// Adds a seccomp filter to this thread, which must have no-new-privileges.
pub fn add_seccomp_filter(program: &mut [libc::sock_filter]) -> io::Result<()> {
    let filter = libc::sock_fprog {
        len: program.len() as u16,
        filter: program.as_mut_ptr(),
    };
    let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: the kernel copies the program, which outlives the call.
    match unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const filter) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Makes `command` start as under sshd: in its own session, with default signals and umask 022.
pub fn configure_child(command: &mut Command, options: SpawnOptions) {
    let prepare = move || -> io::Result<()> {
        rustix::process::setsid()?;
        if options.terminal {
            // SAFETY: `Command` has just set descriptor 0 up, and nothing here closes it.
            rustix::process::ioctl_tiocsctty(unsafe { BorrowedFd::borrow_raw(0) })?;
        }
        for signal in 1..=LAST_SIGNAL {
            // SAFETY: the default action runs none of our code. Numbers that cannot be set fail harmlessly.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        rustix::process::umask(Mode::from_raw_mode(0o022));
        let _ = rustix::process::setrlimit(Resource::Nofile, options.open_files);
        // The /proc files of a process that is not dumpable belong to root.
        let _ = rustix::process::set_dumpable_behavior(DumpableBehavior::Dumpable);
        if let Ok(score) = rustix::fs::open(
            c"/proc/self/oom_score_adj",
            OFlags::WRONLY | OFlags::CLOEXEC,
            Mode::empty(),
        ) {
            let _ = rustix::io::write(score, options.oom_score.as_bytes());
        }
        Ok(())
    };
    // SAFETY: `prepare` makes only system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(prepare) };
}

/// Starts `command` in a session of its own, so that no signal meant for its parent reaches it.
pub fn detach(command: &mut Command) {
    // SAFETY: the closure makes one system call.
    unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
}

/// Keeps descriptors that this process inherited from reaching its children.
pub fn seal_inherited_descriptors() -> io::Result<()> {
    for entry in std::fs::read_dir("/proc/self/fd")? {
        if let Some(fd @ 3..) = entry?
            .file_name()
            .to_str()
            .and_then(|name| name.parse::<i32>().ok())
        {
            // SAFETY: this only sets a flag, and fails harmlessly on a closed descriptor.
            unsafe { libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
    }
    Ok(())
}

/// Signals every other process of the container. An interactive shell ignores TERM, and not HUP.
pub fn ask_all_to_end() {
    for signal in [libc::SIGTERM, libc::SIGHUP, libc::SIGCONT] {
        signal_all(signal);
    }
}

/// Signals every other process of the container at once, so that none can fork in between.
pub fn signal_all(signal: libc::c_int) {
    // SAFETY: `kill` touches no memory.
    unsafe { libc::kill(-1, signal) };
}

/// Has the allocator keep the buffers of a transfer, and not get new pages for each one.
pub fn keep_buffers() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 512 << 10);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 1 << 20);
    }
}
