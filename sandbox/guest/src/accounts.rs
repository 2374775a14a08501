//! Users and groups, read from /etc because a static program cannot load the C library's modules.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use arq_wire::passwd::Table;
use rustix::fs::{Access, access};

const USERS: &str = "/etc/passwd";
const GROUPS: &str = "/etc/group";

/// A file that cannot be read has no entries.
fn read(file: &str) -> Vec<u8> {
    std::fs::read(file).unwrap_or_default()
}

fn path(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

pub fn user_name(uid: u32) -> Option<String> {
    Table(&read(USERS)).name_of(uid).map(String::from)
}

pub fn group_name(gid: u32) -> Option<String> {
    Table(&read(GROUPS)).name_of(gid).map(String::from)
}

pub fn home_of(name: &[u8]) -> Option<PathBuf> {
    Table(&read(USERS)).by_name(name)?.home().map(path)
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
        let file = read(USERS);
        let users = Table(&file);
        let entry = users.by_id(uid);
        // The operator chose this user for sessions, so a shell that refuses logins is passed over.
        let usable = |shell: &PathBuf| {
            !shell.ends_with("nologin")
                && !shell.ends_with("false")
                && access(shell, Access::EXEC_OK).is_ok()
        };
        Self {
            name: users
                .name_of(uid)
                .map_or_else(|| uid.to_string(), String::from),
            home: std::env::var_os("HOME")
                .map(PathBuf::from)
                .or_else(|| entry?.home().map(path))
                .unwrap_or_else(|| "/".into()),
            shell: entry
                .and_then(|entry| entry.shell().map(path))
                .into_iter()
                .chain(["/bin/bash".into()])
                .find(usable)
                .unwrap_or_else(|| Path::new("/bin/sh").into()),
        }
    }
}
