//! A local terminal for a client to run in, which a test can resize.

use std::os::fd::OwnedFd;

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::{Cmd, Process, Signal};

/// A process whose stdin is a terminal. Its output is collected as any other's.
pub struct Terminal {
    pub process: Process,
    master: OwnedFd,
}

impl Terminal {
    pub fn run(command: Cmd, rows: u16, columns: u16) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = openpt(flags).unwrap();
        unlockpt(&master).unwrap();
        set_size(&master, rows, columns);
        let process = command
            .stdin(ioctl_tiocgptpeer(&master, flags).unwrap())
            .spawn();
        Self { process, master }
    }

    pub fn press(&self, keys: &str) {
        assert_eq!(
            rustix::io::write(&self.master, keys.as_bytes()),
            Ok(keys.len())
        );
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        set_size(&self.master, rows, columns);
        // This is not the process's controlling terminal, so the kernel does not tell it.
        self.process.signal(Signal::WINCH);
    }
}

fn set_size(master: &OwnedFd, ws_row: u16, ws_col: u16) {
    tcsetwinsize(
        master,
        Winsize {
            ws_row,
            ws_col,
            ws_xpixel: 0,
            ws_ypixel: 0,
        },
    )
    .unwrap();
}
