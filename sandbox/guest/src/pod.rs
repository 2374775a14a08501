//! Makes a sandbox ready from the inside, as its user, where the engine cannot do so from outside.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use arq_wire::account::ImageUsers;
use arq_wire::pod::{
    CUT_OFF, EXIT_OTHER_IDENTITY, FILES, IDENTITY_REPORT, Identity, OTHER_IDENTITY, REACHED,
    RUNTIME_DIR, SOURCES, VOLUMES,
};

use crate::copy;

/// What a policy can cause, unlike a lack of descriptors or memory.
const BLOCKED: [ErrorKind; 5] = [
    ErrorKind::TimedOut,
    ErrorKind::ConnectionRefused,
    ErrorKind::HostUnreachable,
    ErrorKind::NetworkUnreachable,
    ErrorKind::PermissionDenied,
];
/// A lost packet must not pass for a policy, so there are several, spread out.
const ATTEMPTS: usize = 4;
const ATTEMPT: Duration = Duration::from_millis(250);

/// `arq-guest furnish RUN_AS IDENTITY`: writes the user files, and fills each volume that is new.
///
/// If the image makes another identity of `RUN_AS`, it reports that one and touches no volume.
pub fn init_volumes(run_as: &str, expected: &str) -> io::Result<ExitCode> {
    let text = |file| String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned();
    let users = ImageUsers {
        passwd: text("/etc/passwd"),
        group: text("/etc/group"),
        has_bash: Path::new("/bin/bash").exists(),
    };
    let run_as = Some(run_as).filter(|run_as| !run_as.is_empty());
    let account = users.account(run_as).map_err(io::Error::other)?;
    let identity = Identity::from(&account);
    if identity.to_string() != expected {
        fs::write(IDENTITY_REPORT, identity.to_report()?)?;
        eprintln!("arq-guest: {OTHER_IDENTITY}{identity}");
        return Ok(ExitCode::from(EXIT_OTHER_IDENTITY));
    }
    let kit = Path::new(RUNTIME_DIR);
    fs::write(kit.join("passwd"), account.passwd.unwrap_or(users.passwd))?;
    fs::write(kit.join("group"), account.group.unwrap_or(users.group))?;
    let volumes = [
        ("workspace", Some("/workspace"), 0o755),
        ("home", Some(&*account.home), 0o755),
        ("tmp", None, 0o1777),
    ];
    for (name, in_image, mode) in volumes {
        fill(name, in_image, mode)
            .map_err(|error| io::Error::other(format!("cannot fill the volume {name}: {error}")))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// A new volume starts as a copy of its source if it has one, or else of the image's folder.
fn fill(name: &str, in_image: Option<&str>, mode: u32) -> io::Result<()> {
    let volume = Path::new(VOLUMES).join(name);
    let (files, source) = (
        volume.join(FILES),
        Path::new(SOURCES).join(name).join(FILES),
    );
    if files.try_exists()? {
        return Ok(());
    }
    // Under another name until it is whole.
    let partial = volume.join("partial");
    if partial.try_exists()? {
        fs::remove_dir_all(&partial)?;
    }
    fs::create_dir(&partial)?;
    fs::set_permissions(&partial, Permissions::from_mode(mode))?;
    if source.try_exists()? {
        copy::tree(&source, &partial, &[ErrorKind::NotFound])?;
    } else if let Some(folder) = in_image {
        let excused = [ErrorKind::NotFound, ErrorKind::PermissionDenied];
        copy::tree(Path::new(folder), &partial, &excused)?;
    }
    fs::rename(partial, files)
}

/// `arq-guest unpack FOLDER`: unpacks the tar archive on stdin, and prints "done".
pub fn unpack(folder: &Path) -> io::Result<()> {
    tar::Archive::new(io::stdin().lock()).unpack(folder)?;
    println!("done");
    Ok(())
}

/// `arq-guest probe ADDRESS`: says whether the address answers.
pub fn probe(address: &str) -> io::Result<()> {
    let address: SocketAddr = address.parse().map_err(io::Error::other)?;
    let mut answers = false;
    for attempt in 1..=ATTEMPTS {
        let began = Instant::now();
        match TcpStream::connect_timeout(&address, ATTEMPT) {
            Ok(_) => answers = true,
            Err(error) if BLOCKED.contains(&error.kind()) => {}
            Err(error) => return Err(error),
        }
        if answers || attempt == ATTEMPTS {
            break;
        }
        std::thread::sleep(ATTEMPT.saturating_sub(began.elapsed()));
    }
    println!("{}", if answers { REACHED } else { CUT_OFF });
    Ok(())
}
