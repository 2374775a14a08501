//! Tree paths: names of any bytes, joined by `/`, with none at either end.

/// What lies deeper, or has a longer path, counts as unreadable.
pub const MAX_DEPTH: usize = 256;
pub const MAX_LENGTH: usize = 8192;
const MAX_NAME: usize = 255;

pub fn is_name(name: &[u8]) -> bool {
    !matches!(name, b"" | b"." | b"..")
        && name.len() <= MAX_NAME
        && !name.iter().any(|byte| matches!(byte, b'/' | 0))
}

pub fn is_valid(path: &[u8]) -> bool {
    path.len() <= MAX_LENGTH && names(path).all(is_name) && names(path).count() <= MAX_DEPTH
}

pub fn names(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/')
}

/// The empty `folder` is the top of the tree.
pub fn join(folder: &[u8], name: &[u8]) -> Vec<u8> {
    match folder {
        [] => name.to_vec(),
        _ => [folder, b"/", name].concat(),
    }
}

/// Its folder, and its own name.
pub fn split(path: &[u8]) -> (&[u8], &[u8]) {
    match path.iter().rposition(|&byte| byte == b'/') {
        Some(slash) => (&path[..slash], &path[slash + 1..]),
        None => (&[], path),
    }
}

/// Its first name.
pub fn root(path: &[u8]) -> &[u8] {
    names(path).next().unwrap_or_default()
}

/// Whether `path` is `folder`, or lies beneath it.
pub fn is_within(path: &[u8], folder: &[u8]) -> bool {
    matches!(path.strip_prefix(folder), Some([] | [b'/', ..]))
}

/// For a message: quoted, escaped, and cut to a line.
pub fn shown(path: &[u8]) -> String {
    let text = String::from_utf8_lossy(path);
    format!("{:?}", format!("{text:.200}"))
}
