//! Finds a sandbox's user in its image's /etc/passwd and /etc/group, and adds one that is missing.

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

#[derive(Debug, Clone, Default)]
pub struct ImageUsers {
    pub passwd: String,
    pub group: String,
    pub has_bash: bool,
}

#[derive(Debug, PartialEq)]
pub struct Account {
    pub uid: u32,
    pub gid: u32,
    pub home: String,
    /// The whole of each file, if it had to change.
    pub passwd: Option<String>,
    pub group: Option<String>,
}

/// The fields of the first line whose name (0) or id (2) is `value`.
fn entry<'a>(table: &'a str, field: usize, value: &str) -> Option<Vec<&'a str>> {
    table
        .lines()
        .map(|line| line.split(':').collect::<Vec<_>>())
        .find(|fields| fields.get(field) == Some(&value))
}

fn number(fields: &[&str], index: usize) -> Option<u32> {
    fields.get(index)?.parse().ok()
}

/// Whether it can name a folder under /home.
fn is_plain(name: &str) -> bool {
    let letter = |c: char| c.is_ascii_alphanumeric() || c == '_';
    name.len() <= 64
        && name.starts_with(letter)
        && name.chars().all(|c| letter(c) || "-.$".contains(c))
}

fn unused_name(table: &str, id: u32) -> String {
    if entry(table, 0, DEFAULT_NAME).is_none() {
        DEFAULT_NAME.to_owned()
    } else {
        format!("{DEFAULT_NAME}{id}")
    }
}

/// `table` with `line` in the place of any entry for `id`.
fn with_line(table: &str, id: u32, line: &str) -> String {
    let others = table
        .lines()
        .filter(|other| other.split(':').nth(2) != Some(&id.to_string()));
    others
        .chain([line])
        .map(|line| format!("{line}\n"))
        .collect()
}

impl ImageUsers {
    pub fn account(&self, run_as: Option<&str>) -> Result<Account, String> {
        let run_as = run_as.unwrap_or("1000:1000");
        let (user, group) = run_as
            .split_once(':')
            .map_or((run_as, None), |(user, group)| (user, Some(group)));
        let given_uid = user.parse::<u32>().ok();
        let known =
            entry(&self.passwd, if given_uid.is_some() { 2 } else { 0 }, user).unwrap_or_default();
        let free = || (DEFAULT_ID..).find(|id| entry(&self.passwd, 2, &id.to_string()).is_none());
        let uid = given_uid
            .or(number(&known, 2))
            .or_else(free)
            .unwrap_or(DEFAULT_ID);
        let gid = match group {
            None => number(&known, 3).unwrap_or(uid),
            Some(group) => (group
                .parse()
                .ok()
                .or_else(|| number(&entry(&self.group, 0, group)?, 2)))
            .ok_or_else(|| {
                format!(
                    "the image has no group {group}; correct the profile's `run_as`, or give a GID"
                )
            })?,
        };

        let is_own = |home: &&str| {
            let top = home
                .strip_prefix('/')
                .and_then(|rest| rest.split('/').next());
            top.is_some_and(|top| !SYSTEM_FOLDERS.contains(&top) && !top.starts_with('.'))
                && !home.contains("..")
        };
        let (home, passwd) = match known.get(5).copied().filter(is_own) {
            Some(home) => (home.trim_end_matches('/').to_owned(), None),
            None => {
                let name = match (known.first(), given_uid) {
                    (Some(name), _) if is_plain(name) => (*name).to_owned(),
                    (None, None) => user.to_owned(),
                    _ => unused_name(&self.passwd, uid),
                };
                let shell = if self.has_bash {
                    "/bin/bash"
                } else {
                    "/bin/sh"
                };
                (
                    format!("/home/{name}"),
                    Some(with_line(
                        &self.passwd,
                        uid,
                        &format!("{name}:x:{uid}:{gid}::/home/{name}:{shell}"),
                    )),
                )
            }
        };
        let group = entry(&self.group, 2, &gid.to_string()).is_none();
        let group = group.then(|| {
            with_line(
                &self.group,
                gid,
                &format!("{}:x:{gid}:", unused_name(&self.group, gid)),
            )
        });
        Ok(Account {
            uid,
            gid,
            home,
            passwd,
            group,
        })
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
