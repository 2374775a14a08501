//! Keeps a laptop's UTF-8 locale from meaning ASCII in an image that lacks it.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::variables::Variables;

const LOCALES: &str = "/usr/lib/locale";
const FALLBACK: &str = "C.UTF-8";
const MAX_ARCHIVE_NAMES: u32 = 1 << 20;
/// One of these that is missing fails all of `setlocale`.
const NAMES: [&str; 14] = [
    "LANG",
    "LC_ALL",
    "LC_ADDRESS",
    "LC_COLLATE",
    "LC_CTYPE",
    "LC_IDENTIFICATION",
    "LC_MEASUREMENT",
    "LC_MESSAGES",
    "LC_MONETARY",
    "LC_NAME",
    "LC_NUMERIC",
    "LC_PAPER",
    "LC_TELEPHONE",
    "LC_TIME",
];

/// An image without glibc's locales, such as Alpine, takes any name and is left alone.
pub fn replace_missing(variables: &mut Variables<'_>) {
    for name in NAMES {
        if variables.is_own(name)
            && let Some(locale) = variables.get(name)
            && normalized(&locale).contains("utf8")
            && !is_installed(&locale)
            && is_installed(FALLBACK)
        {
            variables.set(name, FALLBACK);
        }
    }
}

/// As glibc stores it: `en_US.UTF-8` is `en_US.utf8`.
fn normalized(locale: &str) -> String {
    let spellings = ["UTF-8", "utf-8", "UTF8"].iter();
    spellings.fold(locale.into(), |locale, it| locale.replace(it, "utf8"))
}

fn is_installed(locale: &str) -> bool {
    let stored = normalized(locale);
    let has_folder = |name: &str| Path::new(LOCALES).join(name).is_dir();
    let is_archived = |names: Vec<u8>| {
        let mut names = names.split(|&byte| byte == 0);
        names.any(|name| name == stored.as_bytes())
    };
    has_folder(locale) || has_folder(&stored) || archived_names().is_some_and(is_archived)
}

/// The names in `locale-archive`, each ended by a NUL. The sixth and seventh word of its header say
/// where they are.
fn archived_names() -> Option<Vec<u8>> {
    let archive = File::open(Path::new(LOCALES).join("locale-archive")).ok()?;
    let word = |index: u64| {
        let mut bytes = [0; 4];
        archive.read_exact_at(&mut bytes, 4 * index).ok()?;
        Some(u32::from_ne_bytes(bytes))
    };
    let mut names = vec![0; word(6)?.min(MAX_ARCHIVE_NAMES) as usize];
    archive.read_exact_at(&mut names, word(5)?.into()).ok()?;
    Some(names)
}
