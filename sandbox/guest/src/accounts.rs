//! Users and groups, read from /etc because a static program cannot load the C library's modules.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};

const NAME: usize = 0;
const ID: usize = 2;
const HOME: usize = 5;
const SHELL: usize = 6;

/// The field `wanted` of the first entry whose field `key` is `value`.
fn look_up(file: &str, key: usize, value: &[u8], wanted: usize) -> Option<Vec<u8>> {
    fn field(line: &[u8], index: usize) -> Option<&[u8]> {
        line.split(|&byte| byte == b':').nth(index)
    }
    let table = std::fs::read(file).ok()?;
    let line = table
        .split(|&byte| byte == b'\n')
        .find(|line| field(line, key) == Some(value))?;
    field(line, wanted)
        .filter(|found| !found.is_empty())
        .map(<[u8]>::to_vec)
}

fn name_in(file: &str, id: u32) -> Option<String> {
    String::from_utf8(look_up(file, ID, id.to_string().as_bytes(), NAME)?).ok()
}

fn path(bytes: Vec<u8>) -> PathBuf {
    OsStr::from_bytes(&bytes).into()
}

pub fn user_name(uid: u32) -> Option<String> {
    name_in("/etc/passwd", uid)
}

pub fn group_name(gid: u32) -> Option<String> {
    name_in("/etc/group", gid)
}

pub fn home_of(name: &[u8]) -> Option<PathBuf> {
    look_up("/etc/passwd", NAME, name, HOME).map(path)
}

/// The user that this process runs as.
pub struct Account {
    pub name: String,
    pub home: PathBuf,
    pub shell: PathBuf,
}

impl Account {
    pub fn own() -> Self {
        let uid = rustix::process::getuid().as_raw();
        let field =
            |wanted| look_up("/etc/passwd", ID, uid.to_string().as_bytes(), wanted).map(path);
        // The operator chose this user for sessions, so a shell that refuses logins is passed over.
        let usable = |shell: &PathBuf| {
            !shell.ends_with("nologin")
                && !shell.ends_with("false")
                && access(shell, Access::EXEC_OK).is_ok()
        };
        Self {
            name: user_name(uid).unwrap_or_else(|| uid.to_string()),
            home: std::env::var_os("HOME")
                .map(PathBuf::from)
                .or_else(|| field(HOME))
                .unwrap_or_else(|| "/".into()),
            shell: field(SHELL)
                .into_iter()
                .chain(["/bin/bash".into()])
                .find(usable)
                .unwrap_or_else(|| Path::new("/bin/sh").into()),
        }
    }
}
