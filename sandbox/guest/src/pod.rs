//! The commands with which the guest prepares a Pod from the inside, as the sandbox's user.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::ExitCode;
use std::thread;

use arq_wire::account::ImageUsers;
use arq_wire::pod::{
    CUT_OFF, DONE, EXIT_OTHER_IMAGE, EXPECTED_IMAGE_VOLUMES, FILES, IMAGE_REPORT, Identity,
    ImageFacts, OTHER_IDENTITY, RUNTIME_DIR, SOURCES, VOLUMES, WORKSPACE,
};

use rustix::process::{getgid, getuid};

use crate::{copy, image_volumes, isolation, port, saved_volumes};

const TERMINATION_MESSAGE: &str = "/dev/termination-log";

/// `arq-guest furnish RUN_AS IDENTITY`: writes the user files, and fills each volume that is new.
///
/// If the Pod was made for other [`ImageFacts`] than the image's, it reports those and touches no volume.
pub fn init_volumes(run_as: &str, expected_identity: &str) -> io::Result<ExitCode> {
    let probe = thread::spawn(isolation::is_cut_off_already);
    let users = image_users();
    let run_as = Some(run_as).filter(|run_as| !run_as.is_empty());
    let account = users.account(run_as).map_err(io::Error::other)?;
    let mut facts = ImageFacts::from(Identity::from(&account));
    let mut is_expected = facts.identity.to_string() == expected_identity;
    // Release 0.1.0 of the gateway does not set this, and mounts nothing at a `VOLUME`.
    if let Ok(expected_volumes) = std::env::var(EXPECTED_IMAGE_VOLUMES) {
        facts.volumes = image_volumes::find(&facts.identity)?;
        is_expected &= facts.volume_list() == expected_volumes;
    }
    if !is_expected {
        fs::write(IMAGE_REPORT, facts.to_report()?)?;
        eprintln!("arq-guest: {OTHER_IDENTITY}{}", facts.identity);
        return Ok(ExitCode::from(EXIT_OTHER_IMAGE));
    }

    let runtime = Path::new(RUNTIME_DIR);
    fs::write(
        runtime.join("passwd"),
        account.passwd.unwrap_or(users.passwd),
    )?;
    fs::write(runtime.join("group"), account.group.unwrap_or(users.group))?;
    prepare_volumes(&facts)?;
    let mut lines = Vec::from_iter(port::leave_keys()?.map(|key| key.to_string()));
    lines.extend(probe.join().unwrap_or(false).then(|| CUT_OFF.into()));
    if !lines.is_empty() {
        fs::write(TERMINATION_MESSAGE, lines.join("\n"))?;
    }
    Ok(ExitCode::SUCCESS)
}

pub fn image_users() -> ImageUsers {
    let text = |file| String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned();
    ImageUsers {
        passwd: text("/etc/passwd"),
        group: text("/etc/group"),
        has_bash: Path::new("/bin/bash").exists(),
    }
}

/// `arq-guest report-user`: fails with `UID:GID`, as only a failure's words reach the gateway.
pub fn report_user() -> ExitCode {
    eprintln!("{}:{}", getuid().as_raw(), getgid().as_raw());
    ExitCode::from(EXIT_OTHER_IMAGE)
}

fn prepare_volumes(facts: &ImageFacts) -> io::Result<()> {
    let volumes = [
        ("workspace", Some(WORKSPACE), 0o755),
        ("home", Some(&*facts.identity.home), 0o755),
        ("tmp", None, 0o1777),
    ];
    for (name, in_image, mode) in volumes {
        fill(name, in_image, mode)
            .map_err(|error| io::Error::other(format!("cannot fill the volume {name}: {error}")))?;
    }
    for path in &facts.volumes {
        if let Some((volume, inner)) = facts.identity.locate(path) {
            let files = Path::new(VOLUMES).join(volume).join(FILES);
            image_volumes::make_mount_point(&files, inner)
                .and_then(|()| saved_volumes::restore(&files.join(inner)))
                .map_err(|error| io::Error::other(format!("cannot make {path}: {error}")))?;
        }
    }
    Ok(())
}

/// Fills a volume that is new: from its source if it has one, or else from the image's folder.
fn fill(name: &str, in_image: Option<&str>, mode: u32) -> io::Result<()> {
    fill_with(name, mode, |source, partial| match (source, in_image) {
        (Some(source), _) => copy::whole(source, partial),
        (None, Some(folder)) => copy::readable(Path::new(folder), partial),
        (None, None) => Ok(()),
    })
}

/// Makes the files of the volume `name` unless it has them. `write` gets the files of its source,
/// if it has one, and an empty folder to write to.
pub fn fill_with(
    name: &str,
    mode: u32,
    write: impl FnOnce(Option<&Path>, &Path) -> io::Result<()>,
) -> io::Result<()> {
    let volume = Path::new(VOLUMES).join(name);
    let files = volume.join(FILES);
    if files.try_exists()? {
        return Ok(());
    }
    // The copy gets its real name last, so that one which was cut short is made again.
    let partial = volume.join("partial");
    if partial.try_exists()? {
        fs::remove_dir_all(&partial)?;
    }
    fs::create_dir_all(&partial)?;
    fs::set_permissions(&partial, Permissions::from_mode(mode))?;
    let source = Path::new(SOURCES).join(name).join(FILES);
    write(source.try_exists()?.then_some(&source), &partial)?;
    fs::rename(partial, files)
}

/// `arq-guest unpack FOLDER`: unpacks the tar archive on stdin, and prints [`DONE`].
pub fn unpack(folder: &Path) -> io::Result<()> {
    tar::Archive::new(io::stdin().lock()).unpack(folder)?;
    println!("{DONE}");
    Ok(())
}
