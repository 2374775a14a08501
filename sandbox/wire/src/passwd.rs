//! Reads the text of /etc/passwd and /etc/group, whose lines start alike: `NAME:PASSWORD:ID:...`.
//!
//! It works on bytes, since a name or a path need not be UTF-8.

/// The whole of either file.
#[derive(Debug, Clone, Copy)]
pub struct Table<'a>(pub &'a [u8]);

/// One line of a [`Table`]. A field that is missing or empty reads as `None`.
#[derive(Debug, Clone, Copy)]
pub struct Entry<'a>(&'a [u8]);

impl<'a> Table<'a> {
    pub fn entries(self) -> impl Iterator<Item = Entry<'a>> {
        let lines = self.0.split_inclusive(|&byte| byte == b'\n');
        lines.map(|line| Entry(line.trim_ascii_end()))
    }

    /// The first entry with this name.
    pub fn by_name(self, name: &[u8]) -> Option<Entry<'a>> {
        self.entries().find(|entry| entry.name() == Some(name))
    }

    /// The first entry with this UID or GID.
    pub fn by_id(self, id: u32) -> Option<Entry<'a>> {
        self.entries().find(|entry| entry.id() == Some(id))
    }

    /// The name that goes with a UID or GID, if there is one and it is UTF-8.
    pub fn name_of(self, id: u32) -> Option<&'a str> {
        str::from_utf8(self.by_id(id)?.name()?).ok()
    }
}

impl<'a> Entry<'a> {
    /// The whole line, without its end.
    pub fn line(self) -> &'a [u8] {
        self.0
    }

    pub fn name(self) -> Option<&'a [u8]> {
        self.field(0)
    }

    /// A user's UID, or a group's GID.
    pub fn id(self) -> Option<u32> {
        self.number(2)
    }

    /// A user's primary group.
    pub fn gid(self) -> Option<u32> {
        self.number(3)
    }

    pub fn home(self) -> Option<&'a [u8]> {
        self.field(5)
    }

    pub fn shell(self) -> Option<&'a [u8]> {
        self.field(6)
    }

    fn field(self, index: usize) -> Option<&'a [u8]> {
        let field = self.0.split(|&byte| byte == b':').nth(index)?;
        (!field.is_empty()).then_some(field)
    }

    fn number(self, index: usize) -> Option<u32> {
        str::from_utf8(self.field(index)?).ok()?.parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const USERS: Table<'_> = Table(
        b"broken\n\nroot:x:0:0::/root:/bin/sh\r\ntoor:x:0:0:::\ncaf\xe9:x:7:50::/home/caf\xe9:/bin/zsh",
    );

    #[test]
    fn the_first_entry_that_fits_is_found_past_broken_lines() {
        assert_eq!(USERS.name_of(0), Some("root"));
        assert_eq!(USERS.by_id(0).unwrap().shell(), Some(&b"/bin/sh"[..]));
        assert_eq!(USERS.by_name(b"toor").unwrap().home(), None);
        assert!(USERS.by_name(b"").is_none());
        assert!(USERS.by_id(50).is_none());
    }

    #[test]
    fn names_and_paths_need_not_be_utf_8() {
        let entry = USERS.by_name(b"caf\xe9").unwrap();
        assert_eq!((entry.id(), entry.gid()), (Some(7), Some(50)));
        assert_eq!(entry.home(), Some(&b"/home/caf\xe9"[..]));
        assert_eq!(USERS.name_of(7), None);
    }
}
