//! Turns a request for a process into its command line, variables and folder.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use arq_wire::pod::SERVICE_VARIABLES;
use arq_wire::{Process, Program, Refusal};
use rustix::fs::{Access, access};

use crate::accounts::Account;
use crate::children::{Child, ChildKind, Children, SELF};
use crate::pty::Pty;

/// The command for `process`, which also inherits the container's own variables.
pub fn command(process: &Process) -> Result<Command, Refusal> {
    let account = Account::own();
    let shell_name = account.shell.file_name().unwrap_or_default();
    let mut command = Command::new(match &process.program {
        Program::LoginShell | Program::ShellCommand(_) => account.shell.as_os_str(),
        Program::Argv(argv) => argv.first().ok_or(Refusal::NoProgram)?.as_ref(),
        Program::Sftp => SELF.as_ref(),
    });
    match &process.program {
        Program::LoginShell => command.arg0(
            [OsStr::new("-"), shell_name]
                .into_iter()
                .collect::<OsString>(),
        ),
        Program::ShellCommand(text) => command
            .arg0(shell_name)
            .arg("-c")
            .arg(OsStr::from_bytes(text)),
        Program::Argv(argv) => command.args(argv.iter().skip(1)),
        Program::Sftp => command.arg0("arq-guest").arg("sftp"),
    };
    // Left by the shell that started the guest.
    for variable in ["PWD", "OLDPWD", "SHLVL", "_"] {
        command.env_remove(variable);
    }
    // A Pod can blank these, and cannot unset them.
    for variable in SERVICE_VARIABLES {
        if std::env::var_os(variable).is_some_and(|value| value.is_empty()) {
            command.env_remove(variable);
        }
    }
    command
        .env("HOME", &account.home)
        .env("SHELL", &account.shell);
    command
        .env("USER", &account.name)
        .env("LOGNAME", &account.name)
        .envs(&process.env);
    if let Some(workdir) = &process.workdir {
        let folder = match workdir.strip_prefix('~') {
            Some(rest) => account.home.join(rest.trim_start_matches('/')),
            None => PathBuf::from(workdir),
        };
        // Checked first, since `spawn` reports a missing folder and a missing program alike.
        access(folder.join("."), Access::EXEC_OK).map_err(|_| Refusal::Workdir)?;
        command.current_dir(folder);
    }
    Ok(command)
}

/// Why a child could not be started, as the gateway is told it.
pub fn refusal(error: io::Error) -> Refusal {
    match error.kind() {
        ErrorKind::NotFound | ErrorKind::PermissionDenied => Refusal::NoProgram,
        _ => error.into(),
    }
}

/// Starts `command` with `pty` as its terminal.
pub fn spawn_on(
    pty: &Pty,
    mut command: Command,
    kind: ChildKind,
    children: &Children,
) -> Result<Child, Refusal> {
    command.env("SSH_TTY", &pty.path);
    command
        .stdin(pty.device.try_clone()?)
        .stdout(pty.device.try_clone()?)
        .stderr(pty.device.try_clone()?);
    let child = children.spawn(command, kind).map_err(refusal)?;
    pty.adopt(child.pid);
    Ok(child)
}
