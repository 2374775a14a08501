//! Makes the tool caches writable that an image points outside the home, such as `CARGO_HOME`.
//!
//! Each gets a mirror in the home, and its variable then names that. A mirror has folders of its
//! own, copies of the small files, and links to the rest, so it is quick to make and takes little room.
//! When the image changes, so does all in it that the user has not touched.

use std::fs::{self, File, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use arq_wire::Exit;
use rustix::fs::{Access, access};
use tokio::sync::{Mutex, oneshot};
use walkdir::WalkDir;

use super::variables::Variables;
use crate::accounts::Account;
use crate::children::{Children, own_command};

const NAMES: [&str; 30] = [
    "BUNDLE_APP_CONFIG",
    "BUNDLE_PATH",
    "BUN_INSTALL",
    "CARGO_HOME",
    "CARGO_TARGET_DIR",
    "CCACHE_DIR",
    "COMPOSER_HOME",
    "COREPACK_HOME",
    "DENO_DIR",
    "GEM_HOME",
    "GOBIN",
    "GOCACHE",
    "GOMODCACHE",
    "GOPATH",
    "GRADLE_USER_HOME",
    "HEX_HOME",
    "HF_HOME",
    "MAVEN_CONFIG",
    "MIX_HOME",
    "NPM_CONFIG_CACHE",
    "NUGET_PACKAGES",
    "PIP_CACHE_DIR",
    "PNPM_HOME",
    "POETRY_CACHE_DIR",
    "PUB_CACHE",
    "RUSTUP_HOME",
    "SCCACHE_DIR",
    "UV_CACHE_DIR",
    "XDG_CACHE_HOME",
    "YARN_CACHE_FOLDER",
];
/// The folder of the mirrors, in the home.
const MIRRORS: &str = ".local/share/arq";
/// Settings, locks and indexes, which tools change in place, are smaller than this or at the top.
const MAX_COPIED: u64 = 64 << 10;
/// The time of a copy, in seconds since 1970, until the user changes it.
const UNTOUCHED: u64 = 946_771_217;
/// The file in a mirror that says which state of the cache it was last brought up to.
const STAMP: &str = ".arq-mirror";

/// A cache that the user cannot write.
struct Cache {
    name: &'static str,
    original: PathBuf,
    mirror: PathBuf,
}

pub struct Caches {
    all: Vec<Cache>,
    /// The end of the child that makes the mirrors, until it has been seen.
    mirroring: Mutex<Option<oneshot::Receiver<Exit>>>,
}

impl Caches {
    pub fn prepare(children: &Children) -> Self {
        let all = find();
        let command = own_command(&["mirror-caches"]);
        let child = (!all.is_empty()).then(|| children.spawn_reading(command));
        let exit = child.and_then(Result::ok).map(|(child, _)| child.exit);
        Self {
            all,
            mirroring: Mutex::new(exit),
        }
    }

    /// Waits for the mirrors. A variable that the profile sets stays as it is.
    pub async fn redirect(&self, variables: &mut Variables<'_>) {
        let mut mirroring = self.mirroring.lock().await;
        if let Some(exit) = &mut *mirroring {
            let _ = exit.await;
            *mirroring = None;
        }
        for cache in &self.all {
            if variables.is_own(cache.name) || !cache.mirror.is_dir() {
                continue;
            }
            variables.set(cache.name, cache.mirror.to_string_lossy());
            if let Some(path) = variables.get("PATH") {
                variables.set("PATH", cache.redirect_path(&path));
            }
        }
    }
}

impl Cache {
    /// Puts the mirror's folder before each of the cache's, so that what the user installs is found.
    fn redirect_path(&self, path: &str) -> String {
        let mut folders = Vec::new();
        for folder in path.split(':') {
            if let Ok(inner) = Path::new(folder).strip_prefix(&self.original) {
                folders.push(self.mirror.join(inner).to_string_lossy().into_owned());
            }
            folders.push(folder.to_owned());
        }
        folders.join(":")
    }
}

/// Variables that name one folder, as Ruby's do, get one mirror.
fn find() -> Vec<Cache> {
    let home = Account::own().home;
    let cache = |name| {
        let value = std::env::var(name).ok().filter(|it| !it.contains(':'))?;
        let original = PathBuf::from(value);
        if !original.is_absolute() || is_writable(&original) {
            return None;
        }
        let folder = original
            .to_string_lossy()
            .trim_matches('/')
            .replace('/', "-");
        let mirror = home.join(MIRRORS).join(folder);
        Some(Cache {
            name,
            original,
            mirror,
        })
    };
    NAMES.into_iter().filter_map(cache).collect()
}

/// Images open a cache's top to all, and then fill it as root.
fn is_writable(cache: &Path) -> bool {
    let may_write = |path: &Path| access(path, Access::WRITE_OK).is_ok();
    let mut top = WalkDir::new(cache).max_depth(2).into_iter().flatten();
    cache
        .ancestors()
        .find(|it| it.exists())
        .is_some_and(may_write)
        && top.all(|entry| !entry.path().is_dir() || may_write(entry.path()))
}

/// `arq-guest mirror-caches`.
pub fn mirror_all() -> io::Result<()> {
    for cache in find() {
        // What is left undone is tried again at the next start.
        let _ = update(&cache.original, &cache.mirror);
    }
    Ok(())
}

fn update(original: &Path, mirror: &Path) -> io::Result<()> {
    let entries = list(original);
    let mut hasher = DefaultHasher::new();
    for (inner, metadata) in &entries {
        (inner, metadata.len(), metadata.mtime()).hash(&mut hasher);
    }
    let stamp = hasher.finish().to_string();
    if fs::read_to_string(mirror.join(STAMP)).is_ok_and(|found| found == stamp) {
        return Ok(());
    }
    fs::create_dir_all(mirror)?;
    for entry in WalkDir::new(mirror).into_iter().flatten() {
        if is_untouched(entry.path(), original) {
            // It may lie in a folder that a tool has made read-only.
            let _ = fs::remove_file(entry.path());
        }
    }
    for (inner, metadata) in &entries {
        let target = mirror.join(inner);
        // The user may have put something of their own there, or in the place of a folder above.
        if target
            .symlink_metadata()
            .is_err_and(|it| it.kind() == io::ErrorKind::NotFound)
        {
            add(original, inner, metadata, &target)?;
        }
    }
    fs::write(mirror.join(STAMP), stamp)
}

/// All that the user can see in a cache, but for the inside of packages, with folders first.
fn list(original: &Path) -> Vec<(PathBuf, Metadata)> {
    let mut entries = Vec::new();
    let mut walk = WalkDir::new(original)
        .min_depth(1)
        .sort_by_file_name()
        .into_iter();
    while let Some(entry) = walk.next() {
        if let Ok(entry) = entry
            && let Ok(inner) = entry.path().strip_prefix(original)
            && let Ok(metadata) = entry.path().symlink_metadata()
        {
            if metadata.is_dir() && is_package(inner) {
                walk.skip_current_dir();
            }
            entries.push((inner.to_owned(), metadata));
        }
    }
    entries
}

/// Whether it is a link or a copy that [`add`] has made, and so nothing of the user's.
fn is_untouched(path: &Path, original: &Path) -> bool {
    let is_copy = |it: Metadata| it.is_file() && it.mtime().try_into() == Ok(UNTOUCHED);
    fs::read_link(path).is_ok_and(|target| target.starts_with(original))
        || path.symlink_metadata().is_ok_and(is_copy)
}

fn add(original: &Path, inner: &Path, metadata: &Metadata, target: &Path) -> io::Result<()> {
    let from = original.join(inner);
    if metadata.is_dir() && !is_package(inner) {
        return fs::create_dir_all(target);
    }
    let is_small = inner.iter().count() == 1 || metadata.len() <= MAX_COPIED;
    if !(metadata.is_file() && is_small && access(&from, Access::READ_OK).is_ok()) {
        return symlink(from, target);
    }
    let mut copy = File::create_new(target)?;
    let copied = io::copy(&mut File::open(from)?, &mut copy);
    // Also after an error, or half a file would pass for the user's own.
    copy.set_modified(UNIX_EPOCH + Duration::from_secs(UNTOUCHED))?;
    copy.set_permissions(PermissionsExt::from_mode(metadata.mode() | 0o200))?;
    copied.map(drop)
}

/// Whether a folder is one version of something, which no tool changes and some want free of links:
/// a Rust toolchain or crate, or a Go module.
fn is_package(inner: &Path) -> bool {
    let steps: Vec<_> = inner.iter().map(|step| step.to_string_lossy()).collect();
    let steps: Vec<&str> = steps.iter().map(|step| &**step).collect();
    match steps[..] {
        ["toolchains", _] | ["registry", "src", _, _] => true,
        [.., last] => last.find("@v").is_some_and(|at| at > 0),
        [] => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mirror_has_all_files_and_links_only_the_large_and_the_packages() {
        let [from, to] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let files = [
            ("settings.toml", 1, None),
            ("pkg/mod/cache/m/@v/list", 1, None),
            ("bin/rustup", 1 << 20, Some("bin/rustup")),
            ("toolchains/1/bin/rustc", 1, Some("toolchains/1")),
            ("pkg/mod/m@v1.0.0/m.go", 1, Some("pkg/mod/m@v1.0.0")),
        ];
        for (path, size, _) in files {
            let path = from.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, vec![7; size]).unwrap();
        }
        update(from.path(), to.path()).unwrap();
        for (path, size, link) in files {
            assert_eq!(fs::read(to.path().join(path)).unwrap().len(), size);
            let mut steps = Path::new(path).ancestors();
            let found = steps.find(|step| to.path().join(step).is_symlink());
            assert_eq!(found, link.map(Path::new), "{path}");
        }
    }

    #[test]
    fn a_new_image_changes_only_what_the_user_has_not() {
        let [from, to] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let write = |root: &Path, files: &[&str], text: &str| {
            for path in files.iter().map(|file| root.join(file)) {
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                fs::write(path, text).unwrap();
            }
        };
        write(
            from.path(),
            &["settings", "edited", "toolchains/1/rustc"],
            "old",
        );
        update(from.path(), to.path()).unwrap();
        write(to.path(), &["edited", "src/project"], "user");
        fs::remove_dir_all(from.path().join("toolchains/1")).unwrap();
        write(
            from.path(),
            &["settings", "edited", "toolchains/2/rustc"],
            "newer",
        );
        update(from.path(), to.path()).unwrap();

        let read = |file| fs::read_to_string(to.path().join(file)).unwrap();
        let files = ["settings", "toolchains/2/rustc", "edited", "src/project"];
        assert_eq!(files.map(read), ["newer", "newer", "user", "user"]);
        assert!(!to.path().join("toolchains/1").is_symlink());
    }
}
