//! A pseudo-terminal with the client's size and modes.

use std::cell::Cell;
use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;

use arq_wire::{Terminal, WindowSize};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, getpgid, kill_process, kill_process_group};
use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};
use rustix::termios::{
    self, ControlModes, InputModes, LocalModes, OptionalActions, OutputModes, SpecialCodeIndex,
    Termios, Winsize,
};

use crate::pipe;
use crate::procfs::{self, Stat};

/// More than a terminal holds. Past it, what is read after a program's exit is a background job's.
pub const LAST_OUTPUT: usize = 256 << 10;

/// Both ends of a pseudo-terminal. Dropping it hangs the terminal up.
pub struct Pty {
    pub reader: pipe::Reader,
    pub writer: pipe::Writer,
    /// Kept open, as by sshd, so that a program may close the terminal and open it again.
    pub device: OwnedFd,
    pub path: OsString,
    /// The leader of its session, under a kernel that leaves the terminal's signals to us.
    unsignalled: Cell<Option<Pid>>,
}

impl Drop for Pty {
    fn drop(&mut self) {
        if let Some(leader) = self.unsignalled.get() {
            for signal in [Signal::HUP, Signal::CONT] {
                let _ = kill_process_group(leader, signal);
            }
        }
    }
}

impl Pty {
    pub fn open(terminal: &Terminal) -> io::Result<Self> {
        let master = match openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC) {
            // Kernels differ in the error, and the words of neither name the cause.
            Err(Errno::NOSPC | Errno::AGAIN) => {
                return Err(io::Error::other("no pseudo-terminal is left"));
            }
            opened => opened?,
        };
        unlockpt(&master)?;
        let path = ptsname(&master, Vec::new())?;
        let device = rustix::fs::open(
            &*path,
            OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC,
            Mode::empty(),
        )?;
        let mut settings = termios::tcgetattr(&device)?;
        for &(opcode, value) in &terminal.modes {
            apply(&mut settings, opcode, value);
        }
        // As with sshd, modes that the kernel will not take are no reason to refuse the session.
        let _ = termios::tcsetattr(&device, OptionalActions::Now, &settings);
        let writer = pipe::writer(master.try_clone()?)?;
        let reader = pipe::reader(master)?;
        let pty = Self {
            reader,
            writer,
            device,
            path: OsString::from_vec(path.into_bytes()),
            unsignalled: Cell::new(None),
        };
        pty.resize(terminal.size)?;
        Ok(pty)
    }

    /// Call it once `leader` has started on this terminal. gVisor sends no signal at a resize or a
    /// hang-up, and shows that by not knowing the master's call for the foreground group.
    pub fn adopt(&self, leader: Pid) {
        if termios::tcgetpgrp(&self.reader) == Err(Errno::NOTTY) {
            self.unsignalled.set(Some(leader));
        }
    }

    pub fn resize(&self, size: WindowSize) -> io::Result<()> {
        let size = Winsize {
            ws_row: size.rows,
            ws_col: size.columns,
            ws_xpixel: size.width,
            ws_ypixel: size.height,
        };
        termios::tcsetwinsize(self.reader.as_fd(), size)?;
        if let Some(leader) = self.unsignalled.get() {
            let is_member =
                |pid: &i32| Stat::of(*pid).is_some_and(|it| it.session == leader.as_raw_pid());
            for member in procfs::pids().filter(is_member).filter_map(Pid::from_raw) {
                let _ = kill_process(member, Signal::WINCH);
            }
        }
        Ok(())
    }

    /// Whether the kernel keeps input from the program until Enter.
    pub fn reads_whole_lines(&self) -> bool {
        termios::tcgetattr(&self.device)
            .is_ok_and(|settings| settings.local_modes.contains(LocalModes::ICANON))
    }

    /// Whether any process of the foreground job does.
    pub fn waits_for_disk(&self) -> bool {
        let group = termios::tcgetpgrp(&self.reader).ok();
        let Some(group) = group.or(self.unsignalled.get()) else {
            return false;
        };
        procfs::pids()
            .filter(|&pid| getpgid(Pid::from_raw(pid)) == Ok(group))
            .any(procfs::waits_for_disk)
    }

    pub fn has_unread_input(&self) -> bool {
        rustix::io::ioctl_fionread(&self.device).is_ok_and(|count| count > 0)
    }
}

/// Sets one terminal mode of RFC 4254 section 8 or RFC 8160. Those that Linux lacks are skipped.
fn apply(settings: &mut Termios, opcode: u8, value: u32) {
    use {InputModes as I, LocalModes as L, OutputModes as O, SpecialCodeIndex as V};
    const CHARACTERS: [(u8, V); 15] = [
        (1, V::VINTR),
        (2, V::VQUIT),
        (3, V::VERASE),
        (4, V::VKILL),
        (5, V::VEOF),
        (6, V::VEOL),
        (7, V::VEOL2),
        (8, V::VSTART),
        (9, V::VSTOP),
        (10, V::VSUSP),
        (12, V::VREPRINT),
        (13, V::VWERASE),
        (14, V::VLNEXT),
        (16, V::VSWTC),
        (18, V::VDISCARD),
    ];
    const INPUT_FROM_30: [I; 13] = [
        I::IGNPAR,
        I::PARMRK,
        I::INPCK,
        I::ISTRIP,
        I::INLCR,
        I::IGNCR,
        I::ICRNL,
        I::IUCLC,
        I::IXON,
        I::IXANY,
        I::IXOFF,
        I::IMAXBEL,
        I::IUTF8,
    ];
    const LOCAL_FROM_50: [L; 13] = [
        L::ISIG,
        L::ICANON,
        L::XCASE,
        L::ECHO,
        L::ECHOE,
        L::ECHOK,
        L::ECHONL,
        L::NOFLSH,
        L::TOSTOP,
        L::IEXTEN,
        L::ECHOCTL,
        L::ECHOKE,
        L::PENDIN,
    ];
    const OUTPUT_FROM_70: [O; 6] = [O::OPOST, O::OLCUC, O::ONLCR, O::OCRNL, O::ONOCR, O::ONLRET];
    /// What SSH sends for a character that is switched off. Linux writes 0.
    const DISABLED: u32 = 255;

    let on = value != 0;
    let index = usize::from(opcode);
    match opcode {
        30..=42 => settings.input_modes.set(INPUT_FROM_30[index - 30], on),
        50..=62 => settings.local_modes.set(LOCAL_FROM_50[index - 50], on),
        70..=75 => settings.output_modes.set(OUTPUT_FROM_70[index - 70], on),
        93 => settings.control_modes.set(ControlModes::PARODD, on),
        // Speed 0 would mean "hang up".
        128 | 129 if on => drop(settings.set_speed(value)),
        _ => {
            if let Some(&(_, character)) = CHARACTERS.iter().find(|(code, _)| *code == opcode) {
                settings.special_codes[character] = if value == DISABLED { 0 } else { value as u8 };
            }
        }
    }
}
