//! Finds out whether a program can run in this image by running it, and if not, says why.

use std::env::consts::ARCH;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use crate::children::SELF;

const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_STDERR: u64 = 4096;
/// Enough for an ELF header, or a script's first line.
const HEAD: u64 = 256;

/// Runs `PROGRAM --version`. The error begins with the program's name.
pub fn run(program: &Path) -> Result<(), String> {
    let (sender, receiver) = mpsc::channel();
    let path = program.to_owned();
    // One that hangs ends with this process, which is its container's first.
    std::thread::spawn(move || sender.send(ask_version(&path)));
    let why = match receiver.recv_timeout(TIMEOUT) {
        Ok(Ok((status, _))) if status.success() => return Ok(()),
        Ok(outcome) => explain(program, outcome),
        Err(_) => "does not answer --version".into(),
    };
    let name = program.file_name().unwrap_or_default().display();
    Err(format!("{name} {why}"))
}

/// How it ended, and the start of its stderr.
fn ask_version(program: &Path) -> io::Result<(ExitStatus, String)> {
    let mut child = Command::new(program)
        .arg("--version")
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()?;
    let mut said = Vec::new();
    if let Some(mut stderr) = child.stderr.take() {
        (&mut stderr).take(MAX_STDERR).read_to_end(&mut said)?;
        io::copy(&mut stderr, &mut io::sink())?;
    }
    Ok((child.wait()?, String::from_utf8_lossy(&said).into_owned()))
}

fn explain(program: &Path, outcome: io::Result<(ExitStatus, String)>) -> String {
    let head = match head_of(program) {
        Ok(head) => head,
        Err(error) => return format!("cannot be read ({error})"),
    };
    let own = head_of(Path::new(SELF)).unwrap_or_default();
    match (elf_machine(&head), outcome) {
        (Some(machine), _) if Some(machine) != elf_machine(&own) => {
            format!("is built for another architecture than {ARCH}")
        }
        (Some(_), _) if has_musl() && !has_glibc() => "needs glibc, and the image has musl".into(),
        // The kernel says this when it lacks the interpreter that a file names.
        (Some(_), Err(error)) if error.kind() == ErrorKind::NotFound => {
            format!("needs glibc for {ARCH}, which the image lacks")
        }
        (None, Err(error)) if error.kind() == ErrorKind::NotFound => {
            let text = String::from_utf8_lossy(&head);
            let interpreter = first_line(text.trim_start_matches("#!"));
            format!("needs {interpreter}, which the image lacks")
        }
        (_, Err(error)) => format!("cannot be started ({error})"),
        (_, Ok((status, said))) => match missing_glibc(&said) {
            Some((major, minor)) => {
                format!("needs glibc {major}.{minor}, and the image's is older")
            }
            None => format!("--version fails ({status}): {:.300}", first_line(&said)),
        },
    }
}

fn first_line(text: &str) -> &str {
    text.trim().lines().next().unwrap_or_default()
}

fn head_of(file: &Path) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    File::open(file)?.take(HEAD).read_to_end(&mut head)?;
    Ok(head)
}

/// The header's `e_machine`, if this is the start of an ELF file.
fn elf_machine(head: &[u8]) -> Option<&[u8]> {
    head.get(18..20).filter(|_| head.starts_with(b"\x7fELF"))
}

fn has_musl() -> bool {
    Path::new(&format!("/lib/ld-musl-{ARCH}.so.1")).exists()
}

/// Only glibc keeps this cache. A musl image may have a stand-in for its loader.
fn has_glibc() -> bool {
    fs::exists("/etc/ld.so.cache").unwrap_or(false)
}

/// The newest version in the loader's lines ``version `GLIBC_2.34' not found``.
fn missing_glibc(stderr: &str) -> Option<(u32, u32)> {
    let version = |line: &str| {
        let (_, rest) = line.split_once("`GLIBC_")?;
        let (version, _) = rest.split_once("' not found")?;
        let mut numbers = version.split('.').map(|number| number.parse().ok());
        Some((numbers.next()??, numbers.next()??))
    };
    stderr.lines().filter_map(version).max()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A shell writes the program `agent`: no file can be run while any thread here has it open.
    fn trial_of(script: &str) -> Result<(), String> {
        let folder = tempfile::tempdir().unwrap();
        let script = format!("set -e; cp /bin/true agent; {script}");
        let mut shell = Command::new("sh");
        shell.args(["-c", &script]).current_dir(&folder);
        assert!(shell.status().unwrap().success());
        run(&folder.path().join("agent"))
    }

    #[test]
    fn a_program_that_runs_passes() {
        assert_eq!(trial_of("true"), Ok(()));
    }

    #[test]
    fn each_obstacle_is_named() {
        for (script, expected) in [
            (
                r"sed -i 's/GLIBC_2\.[0-9][0-9]/GLIBC_9.41/g' agent",
                "agent needs glibc 9.41, and the image's is older",
            ),
            (
                "sed -i 's/ld-linux/no-linux/' agent",
                "agent needs glibc for ",
            ),
            (
                "printf zz | dd of=agent bs=1 seek=18 conv=notrunc status=none",
                "agent is built for another architecture than ",
            ),
            (r"sed -i 's/libc\.so\.6/libq.so.6/' agent", "libq.so.6"),
            (
                "echo '#!/no/shell' >agent",
                "agent needs /no/shell, which the image lacks",
            ),
            ("ln -sf /no/such agent", "agent cannot be read"),
        ] {
            let why = trial_of(script).unwrap_err();
            assert!(why.contains(expected), "{script}: {why}");
        }
    }
}
