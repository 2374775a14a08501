//! The state folder: its format version, the host key, and writes that are whole or absent.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use russh::keys::ssh_key::LineEnding;
use russh::keys::{Algorithm, PrivateKey};
use tempfile::NamedTempFile;
use walkdir::WalkDir;

use crate::model::error::Error;
use crate::model::names::Instance;

const FORMAT: u32 = 1;
/// The folder through which running guests are reached. It holds nothing that must last.
pub const LINKS: &str = "links";
/// How the name of a file starts until it is whole. No user or credential has such a name.
const STAGED_PREFIX: &str = ".tmp";
const STAGED_RANDOM_CHARS: usize = 6;

#[derive(Debug, Clone)]
pub struct StateDir(PathBuf);

impl StateDir {
    /// Opens the folder, making it if need be. One of a newer format is refused untouched.
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let unusable = || {
            format!(
                "cannot use state_dir {}; name a folder that this user can write",
                path.display()
            )
        };
        if let Some(owner) = other_owner(path) {
            bail!(
                "state_dir {} belongs to {owner}, who could not read what root writes there; \
                 run this with `sudo -u {owner}`, or give the folder to root",
                path.display()
            );
        }
        make_private_dir(path).with_context(unusable)?;
        let found = read_or_create(&path.join("format"), || Ok(format!("{FORMAT}\n")))
            .with_context(unusable)?;
        if found.trim().parse() != Ok(FORMAT) {
            bail!(
                "state_dir {} has format {:?}, and this arq-gateway reads format {FORMAT}; upgrade arq-gateway",
                path.display(),
                found.trim()
            );
        }
        Ok(Self(path.to_owned()))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Claims the folder for as long as the returned file is open. A second gateway on it would take
    /// the first one's sandboxes for leftovers, so one that cannot lock it does not start.
    pub fn lock(&self) -> anyhow::Result<File> {
        self.lock_with(File::try_lock)
    }

    fn lock_with(
        &self,
        try_lock: impl FnOnce(&File) -> Result<(), fs::TryLockError>,
    ) -> anyhow::Result<File> {
        let dir = File::open(&self.0)?;
        let shown = self.0.display();
        match try_lock(&dir) {
            Ok(()) => Ok(dir),
            Err(fs::TryLockError::WouldBlock) => bail!(
                "another gateway is using the state_dir {shown}; stop it, or give this one its own"
            ),
            Err(fs::TryLockError::Error(error)) => bail!(
                "cannot lock the state_dir {shown} ({error}); put it on a file system that has locks"
            ),
        }
    }

    /// Removes the files that a crash left half written, which may be copies of the host key, a
    /// secret or a preview's token. Call it only with the [lock](Self::lock) held.
    pub fn remove_staged_files(&self) {
        remove_staged(WalkDir::new(&self.0).max_depth(1));
        for name in [
            "secrets",
            "grants",
            "inbox",
            "notify",
            "usage",
            "repos",
            "homes",
            "checkpoints",
        ] {
            remove_staged(WalkDir::new(self.0.join(name)));
        }
    }

    /// The name that this gateway gives its objects, unless the config names one.
    pub fn instance(&self) -> anyhow::Result<Instance> {
        let path = self.0.join("instance");
        let name = read_or_create(&path, || Ok(format!("{:08x}\n", rand::random::<u32>())));
        let name = name.with_context(|| format!("cannot read or make {}", path.display()))?;
        name.trim()
            .parse()
            .map_err(|why| anyhow::anyhow!("{}: {why}", path.display()))
    }

    /// What the keys of links are derived from: the host key's seed, so there is no more to keep.
    pub fn link_secret(&self) -> anyhow::Result<[u8; 32]> {
        let key = self.host_key()?;
        let pair = key
            .key_data()
            .ed25519()
            .context("the host key is not Ed25519")?;
        Ok(pair.private.to_bytes())
    }

    /// The host key, made on first use. A damaged one is never replaced: clients have pinned it.
    pub fn host_key(&self) -> anyhow::Result<PrivateKey> {
        let path = self.0.join("host_key");
        let shown = path.display();
        let pem = read_or_create(&path, || {
            let key = PrivateKey::random(&mut rand::rng(), Algorithm::Ed25519)
                .map_err(io::Error::other)?;
            Ok(key
                .to_openssh(LineEnding::LF)
                .map_err(io::Error::other)?
                .to_string())
        })
        .with_context(|| format!("cannot read or make the host key {shown}"))?;
        if fs::metadata(&path)?.permissions().mode() & 0o077 != 0 {
            bail!("the host key {shown} is open to other users; run: chmod 600 {shown}");
        }
        match PrivateKey::from_openssh(pem) {
            Ok(key) if key.algorithm() == Algorithm::Ed25519 && !key.is_encrypted() => Ok(key),
            _ => bail!(
                "the host key {shown} is not an Ed25519 key without a passphrase; \
                 restore it from a backup, or remove it to have a new one made"
            ),
        }
    }
}

/// If this is root and `path` is another user's: that user, as `sudo -u` takes it.
pub fn other_owner(path: &Path) -> Option<String> {
    let uid = fs::metadata(path).ok()?.uid();
    if uid == 0 || !rustix::process::geteuid().is_root() {
        return None;
    }
    let users = fs::read("/etc/passwd").unwrap_or_default();
    let name = arq_wire::passwd::Table(&users).name_of(uid);
    Some(name.map_or_else(|| format!("'#{uid}'"), str::to_owned))
}

pub fn make_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Reads a file that is made first if there is none. Of several processes that race to make the file, all read the winner's.
fn read_or_create(path: &Path, content: impl FnOnce() -> io::Result<String>) -> io::Result<String> {
    if !path.try_exists()? {
        match create(path, content()?.as_bytes()) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
    }
    fs::read_to_string(path)
}

/// Makes a file of mode 0600, and fails if there is one.
pub fn create(path: &Path, content: &[u8]) -> io::Result<()> {
    staged(path, &[content])?.persist_noclobber(path)?;
    File::open(dir_of(path))?.sync_all()
}

/// Puts a file of mode 0600 in the place of any that is there.
pub fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    replace_from(path, &[content])
}

/// The same, with content that is in pieces.
pub fn replace_from(path: &Path, pieces: &[impl AsRef<[u8]>]) -> io::Result<()> {
    staged(path, pieces)?.persist(path)?;
    File::open(dir_of(path))?.sync_all()
}

/// Removes the files beneath `top` that a crash left half written. Nothing may be writing there.
pub fn remove_staged(top: WalkDir) {
    for file in top.into_iter().flatten() {
        let name = file.file_name().to_string_lossy();
        let random = name.strip_prefix(STAGED_PREFIX);
        if file.file_type().is_file()
            && random.is_some_and(|random| random.len() == STAGED_RANDOM_CHARS)
            && let Err(error) = remove(file.path())
        {
            tracing::warn!(path = %file.path().display(), %error, "cannot remove a half-written file");
        }
    }
}

/// Removes a file, so that no power cut brings it back. False if there was none.
pub fn remove(path: &Path) -> io::Result<bool> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
        removed => removed?,
    }
    File::open(dir_of(path))?.sync_all()?;
    Ok(true)
}

/// The user's words for a failed write to the state folder.
pub fn unwritable(error: io::Error) -> Error {
    Error::unavailable(format!(
        "the gateway cannot write to its state_dir ({error})"
    ))
    .with_hint("ask its operator to free some space")
}

/// A synced temporary file beside `path`.
fn staged(path: &Path, pieces: &[impl AsRef<[u8]>]) -> io::Result<NamedTempFile> {
    let mut file = tempfile::Builder::new()
        .prefix(STAGED_PREFIX)
        .rand_bytes(STAGED_RANDOM_CHARS)
        .tempfile_in(dir_of(path))?;
    let mut buffered = io::BufWriter::with_capacity(256 << 10, file.as_file_mut());
    pieces
        .iter()
        .try_for_each(|it| buffered.write_all(it.as_ref()))?;
    buffered.into_inner()?;
    file.as_file().sync_all()?;
    Ok(file)
}

/// The folder that holds `path`, which is `.` for a bare name.
pub fn dir_of(path: &Path) -> &Path {
    path.parent()
        .filter(|dir| !dir.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_format_is_refused_untouched() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("format"), "2\n").unwrap();
        let error = StateDir::open(dir.path()).unwrap_err().to_string();
        assert!(error.contains("upgrade arq-gateway"), "{error}");
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
    }

    #[test]
    fn a_folder_that_cannot_be_locked_is_not_served() {
        let dir = tempfile::tempdir().unwrap();
        let state = StateDir::open(dir.path()).unwrap();
        let no_locks = |_: &File| Err(fs::TryLockError::Error(io::ErrorKind::Unsupported.into()));
        let error = state.lock_with(no_locks).unwrap_err().to_string();
        assert!(error.contains("cannot lock"), "{error}");
        let _first = state.lock().unwrap();
        assert!(
            state
                .lock()
                .unwrap_err()
                .to_string()
                .contains("another gateway")
        );
    }

    #[test]
    fn what_a_crash_left_half_written_is_removed_and_nothing_else() {
        let dir = tempfile::tempdir().unwrap();
        let state = StateDir::open(dir.path()).unwrap();
        let files = ["host_key", "secrets/alice/api", "grants/profile-dev.json"];
        let files = files.map(|name| dir.path().join(name));
        let strays = files.clone().map(|file| {
            make_private_dir(dir_of(&file)).unwrap();
            replace(&file, b"whole").unwrap();
            staged(&file, &[b"secret"]).unwrap().keep().unwrap().1
        });
        state.remove_staged_files();
        assert!(strays.iter().all(|stray| !stray.exists()));
        assert!(files.iter().all(|file| file.exists()));
    }

    #[test]
    fn a_damaged_host_key_is_not_replaced() {
        let dir = tempfile::tempdir().unwrap();
        let state = StateDir::open(dir.path()).unwrap();
        assert_eq!(state.host_key().unwrap(), state.host_key().unwrap());
        fs::write(dir.path().join("host_key"), "torn").unwrap();
        assert!(state.host_key().is_err());
        assert_eq!(fs::read(dir.path().join("host_key")).unwrap(), b"torn");
    }
}
