//! Finds a sandbox's user in its image's /etc/passwd and /etc/group, and adds one that is missing.

use crate::passwd::{Entry, Table};

const DEFAULT_ID: u32 = 1000;
const DEFAULT_NAME: &str = "dev";
/// Folders that system accounts give as their homes, and that a volume must not cover.
const SYSTEM_FOLDERS: [&str; 9] = [
    "",
    "bin",
    "sbin",
    "usr",
    "dev",
    "etc",
    "run",
    "proc",
    "nonexistent",
];

/// What an image knows of users: the text of its two files, and which shell it has.
#[derive(Debug, Clone, Default)]
pub struct ImageUsers {
    pub passwd: String,
    pub group: String,
    pub has_bash: bool,
}

/// The user that a sandbox runs as.
#[derive(Debug, Clone, PartialEq)]
pub struct Account {
    pub uid: u32,
    pub gid: u32,
    pub home: String,
    /// The whole of each file, if it had to change.
    pub passwd: Option<String>,
    pub group: Option<String>,
}

/// Whether a volume may be mounted at this home.
fn is_own_home(home: &str) -> bool {
    let top = home
        .strip_prefix('/')
        .and_then(|rest| rest.split('/').next());
    top.is_some_and(|top| !SYSTEM_FOLDERS.contains(&top) && !top.starts_with('.'))
        && !home.contains("..")
}

/// Whether it can name a folder under /home.
fn is_plain(name: &str) -> bool {
    let letter = |c: char| c.is_ascii_alphanumeric() || c == '_';
    name.len() <= 64
        && name.starts_with(letter)
        && name.chars().all(|c| letter(c) || "-.$".contains(c))
}

fn unused_name(table: Table<'_>, id: u32) -> String {
    match table.by_name(DEFAULT_NAME.as_bytes()) {
        None => DEFAULT_NAME.to_owned(),
        Some(_) => format!("{DEFAULT_NAME}{id}"),
    }
}

/// `table` with `line` in the place of any entry for `id`.
fn with_line(table: Table<'_>, id: u32, line: &str) -> String {
    let others = table.entries().filter(|entry| entry.id() != Some(id));
    others
        .map(|entry| String::from_utf8_lossy(entry.line()))
        .chain([line.into()])
        .map(|line| format!("{line}\n"))
        .collect()
}

impl ImageUsers {
    /// The account for a profile's `run_as`: `USER` or `USER:GROUP`, each a name or a number.
    pub fn account(&self, run_as: Option<&str>) -> Result<Account, String> {
        let run_as = run_as.unwrap_or("1000:1000");
        let (user, group) = match run_as.split_once(':') {
            Some((user, group)) => (user, Some(group)),
            None => (run_as, None),
        };
        let users = Table(self.passwd.as_bytes());
        let given_uid = user.parse::<u32>().ok();
        let known = match given_uid {
            Some(uid) => users.by_id(uid),
            None => users.by_name(user.as_bytes()),
        };
        let uid = given_uid
            .or_else(|| known?.id())
            .or_else(|| (DEFAULT_ID..).find(|&id| users.by_id(id).is_none()))
            .unwrap_or(DEFAULT_ID);
        let gid = match group {
            Some(group) => self.gid_of(group)?,
            None => known.and_then(Entry::gid).unwrap_or(uid),
        };
        let group = self.group_file_with(gid);

        let home = known.and_then(|entry| str::from_utf8(entry.home()?).ok());
        if let Some(home) = home.filter(|home| is_own_home(home)) {
            return Ok(Account {
                uid,
                gid,
                home: home.trim_end_matches('/').to_owned(),
                passwd: None,
                group,
            });
        }
        let known_name = known.and_then(|entry| str::from_utf8(entry.name()?).ok());
        let name = match known_name {
            Some(name) if is_plain(name) => name.to_owned(),
            None if given_uid.is_none() => user.to_owned(),
            _ => unused_name(users, uid),
        };
        let home = format!("/home/{name}");
        let shell = if self.has_bash { "bash" } else { "sh" };
        let line = format!("{name}:x:{uid}:{gid}::{home}:/bin/{shell}");
        Ok(Account {
            uid,
            gid,
            home,
            passwd: Some(with_line(users, uid, &line)),
            group,
        })
    }

    fn gid_of(&self, group: &str) -> Result<u32, String> {
        let by_name = || Table(self.group.as_bytes()).by_name(group.as_bytes())?.id();
        group.parse().ok().or_else(by_name).ok_or_else(|| {
            format!("the image has no group {group}; correct the profile's `run_as`, or give a GID")
        })
    }

    /// /etc/group with an entry added for `gid`. `None` if it has one already.
    fn group_file_with(&self, gid: u32) -> Option<String> {
        let groups = Table(self.group.as_bytes());
        let line = format!("{}:x:{gid}:", unused_name(groups, gid));
        let is_missing = groups.by_id(gid).is_none();
        is_missing.then(|| with_line(groups, gid, &line))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_user_gets_an_entry_and_a_home_of_its_own() {
        let passwd = "root:x:0:0::/root:/bin/sh\nnode:x:1000:1000::/home/node:/bin/sh\nnobody:x:65534:65534::/nonexistent:/bin/false";
        let users = ImageUsers {
            passwd: passwd.into(),
            group: "root:x:0:\nstaff:x:50:\n".into(),
            has_bash: true,
        };
        for (run_as, ids, home, added) in [
            ("1000:1000", (1000, 1000), "/home/node", None),
            ("root:staff", (0, 50), "/root", None),
            (
                "4321",
                (4321, 4321),
                "/home/dev",
                Some("dev:x:4321:4321::/home/dev:/bin/bash"),
            ),
            (
                "agent",
                (1001, 1001),
                "/home/agent",
                Some("agent:x:1001:1001::/home/agent:/bin/bash"),
            ),
            (
                "nobody",
                (65534, 65534),
                "/home/nobody",
                Some("nobody:x:65534:65534::/home/nobody:/bin/bash"),
            ),
        ] {
            let account = users.account(Some(run_as)).unwrap();
            assert_eq!(
                ((account.uid, account.gid), &*account.home),
                (ids, home),
                "{run_as}"
            );
            assert_eq!(
                account
                    .passwd
                    .as_deref()
                    .and_then(|file| file.lines().last()),
                added,
                "{run_as}"
            );
        }
        assert!(users.account(Some("root:absent")).is_err());
        assert_eq!(
            ImageUsers::default()
                .account(None)
                .unwrap()
                .group
                .as_deref(),
            Some("dev:x:1000:\n")
        );
    }
}
