//! Parses a client's packet into a request that borrows from it, without touching the system.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{fmt, io};

use super::attrs::{self, Attrs};
use super::limits::MAX_PACKET;

/// The extensions that `parse` knows, with the versions announced for them.
pub const EXTENSIONS: [(&str, &str); 11] = [
    ("posix-rename@openssh.com", "1"),
    ("statvfs@openssh.com", "2"),
    ("fstatvfs@openssh.com", "2"),
    ("hardlink@openssh.com", "1"),
    ("fsync@openssh.com", "1"),
    ("lsetstat@openssh.com", "1"),
    ("limits@openssh.com", "1"),
    ("expand-path@openssh.com", "1"),
    ("copy-data", "1"),
    ("home-directory", "1"),
    ("users-groups-by-id@openssh.com", "1"),
];

/// One packet from a client.
#[derive(Debug, PartialEq, Eq)]
pub enum Packet<'a> {
    Init { version: u32 },
    Request { id: u32, request: Request<'a> },
}

/// What a client asks for, named as on the wire.
#[derive(Debug, PartialEq, Eq)]
pub enum Request<'a> {
    Open {
        path: &'a Path,
        flags: u32,
        attrs: Attrs,
    },
    Close {
        handle: &'a [u8],
    },
    Read {
        handle: &'a [u8],
        offset: u64,
        length: u32,
    },
    Write {
        handle: &'a [u8],
        offset: u64,
        data: &'a [u8],
    },
    Lstat {
        path: &'a Path,
    },
    Fstat {
        handle: &'a [u8],
    },
    Setstat {
        path: &'a Path,
        attrs: Attrs,
    },
    Fsetstat {
        handle: &'a [u8],
        attrs: Attrs,
    },
    Opendir {
        path: &'a Path,
    },
    Readdir {
        handle: &'a [u8],
    },
    Remove {
        path: &'a Path,
    },
    Mkdir {
        path: &'a Path,
        attrs: Attrs,
    },
    Rmdir {
        path: &'a Path,
    },
    Realpath {
        path: &'a Path,
    },
    Stat {
        path: &'a Path,
    },
    Rename {
        from: &'a Path,
        to: &'a Path,
    },
    Readlink {
        path: &'a Path,
    },
    Symlink {
        target: &'a Path,
        link: &'a Path,
    },
    PosixRename {
        from: &'a Path,
        to: &'a Path,
    },
    Statvfs {
        path: &'a Path,
    },
    Fstatvfs {
        handle: &'a [u8],
    },
    Hardlink {
        target: &'a Path,
        link: &'a Path,
    },
    Fsync {
        handle: &'a [u8],
    },
    Lsetstat {
        path: &'a Path,
        attrs: Attrs,
    },
    Limits,
    ExpandPath {
        path: &'a Path,
    },
    CopyData {
        from: &'a [u8],
        from_offset: u64,
        length: u64,
        to: &'a [u8],
        to_offset: u64,
    },
    HomeDirectory {
        user: &'a [u8],
    },
    UsersGroupsById {
        uids: &'a [[u8; 4]],
        gids: &'a [[u8; 4]],
    },
    Unsupported,
}

/// Why a stream cannot be served any further.
#[derive(Debug, PartialEq, Eq)]
pub enum Malformed {
    Truncated,
    TooLong,
    NoInit,
}

impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Truncated => "a packet was cut short",
            Self::TooLong => "a packet is longer than 256 KiB",
            Self::NoInit => "a request came before the version exchange",
        })
    }
}

impl std::error::Error for Malformed {}

impl From<Malformed> for io::Error {
    fn from(malformed: Malformed) -> Self {
        Self::new(io::ErrorKind::InvalidData, malformed)
    }
}

/// Parses a packet without its length prefix. Bytes after the last known field are ignored,
/// because some clients append the fields of later versions.
pub fn parse(packet: &[u8]) -> Result<Packet<'_>, Malformed> {
    if packet.len() > MAX_PACKET {
        return Err(Malformed::TooLong);
    }
    let mut fields = Fields(packet);
    Ok(match fields.array()? {
        [1] => Packet::Init {
            version: fields.u32()?,
        },
        [kind] => Packet::Request {
            id: fields.u32()?,
            request: request(kind, &mut fields)?,
        },
    })
}

// Fields are evaluated as they are written, so each arm of these two tables is in wire order.
#[rustfmt::skip]
fn request<'a>(kind: u8, f: &mut Fields<'a>) -> Result<Request<'a>, Malformed> {
    use Request::*;
    Ok(match kind {
        3 => Open { path: f.path()?, flags: f.u32()?, attrs: f.attrs()? },
        4 => Close { handle: f.string()? },
        5 => Read { handle: f.string()?, offset: f.u64()?, length: f.u32()? },
        6 => Write { handle: f.string()?, offset: f.u64()?, data: f.string()? },
        7 => Lstat { path: f.path()? },
        8 => Fstat { handle: f.string()? },
        9 => Setstat { path: f.path()?, attrs: f.attrs()? },
        10 => Fsetstat { handle: f.string()?, attrs: f.attrs()? },
        11 => Opendir { path: f.path()? },
        12 => Readdir { handle: f.string()? },
        13 => Remove { path: f.path()? },
        14 => Mkdir { path: f.path()?, attrs: f.attrs()? },
        15 => Rmdir { path: f.path()? },
        16 => Realpath { path: f.path()? },
        17 => Stat { path: f.path()? },
        18 => Rename { from: f.path()?, to: f.path()? },
        19 => Readlink { path: f.path()? },
        // Clients follow OpenSSH, whose order is the reverse of the draft's (PROTOCOL, 4.1).
        20 => Symlink { target: f.path()?, link: f.path()? },
        200 => extended(f)?,
        _ => Unsupported,
    })
}

#[rustfmt::skip]
fn extended<'a>(f: &mut Fields<'a>) -> Result<Request<'a>, Malformed> {
    use Request::*;
    Ok(match f.string()? {
        b"posix-rename@openssh.com" => PosixRename { from: f.path()?, to: f.path()? },
        b"statvfs@openssh.com" => Statvfs { path: f.path()? },
        b"fstatvfs@openssh.com" => Fstatvfs { handle: f.string()? },
        b"hardlink@openssh.com" => Hardlink { target: f.path()?, link: f.path()? },
        b"fsync@openssh.com" => Fsync { handle: f.string()? },
        b"lsetstat@openssh.com" => Lsetstat { path: f.path()?, attrs: f.attrs()? },
        b"limits@openssh.com" => Limits,
        b"expand-path@openssh.com" => ExpandPath { path: f.path()? },
        b"copy-data" => CopyData {
            from: f.string()?, from_offset: f.u64()?, length: f.u64()?,
            to: f.string()?, to_offset: f.u64()?,
        },
        b"home-directory" => HomeDirectory { user: f.string()? },
        b"users-groups-by-id@openssh.com" => UsersGroupsById { uids: f.ids()?, gids: f.ids()? },
        _ => Unsupported,
    })
}

/// The part of a packet that is still to be parsed.
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (head, rest) = self.0.split_first_chunk().ok_or(Malformed::Truncated)?;
        self.0 = rest;
        Ok(*head)
    }

    fn u32(&mut self) -> Result<u32, Malformed> {
        self.array().map(u32::from_be_bytes)
    }

    fn u64(&mut self) -> Result<u64, Malformed> {
        self.array().map(u64::from_be_bytes)
    }

    fn pair(&mut self) -> Result<(u32, u32), Malformed> {
        Ok((self.u32()?, self.u32()?))
    }

    fn string(&mut self) -> Result<&'a [u8], Malformed> {
        let length = self.u32()? as usize;
        self.0.split_off(..length).ok_or(Malformed::Truncated)
    }

    fn path(&mut self) -> Result<&'a Path, Malformed> {
        Ok(Path::new(OsStr::from_bytes(self.string()?)))
    }

    fn ids(&mut self) -> Result<&'a [[u8; 4]], Malformed> {
        match self.string()?.as_chunks() {
            (ids, []) => Ok(ids),
            _ => Err(Malformed::Truncated),
        }
    }

    fn attrs(&mut self) -> Result<Attrs, Malformed> {
        let flags = self.u32()?;
        let has = |flag| flags & flag != 0;
        let attrs = Attrs {
            size: has(attrs::SIZE).then(|| self.u64()).transpose()?,
            owner: has(attrs::OWNER).then(|| self.pair()).transpose()?,
            mode: has(attrs::MODE).then(|| self.u32()).transpose()?,
            times: has(attrs::TIMES).then(|| self.pair()).transpose()?,
        };
        if has(attrs::EXTENDED) {
            for _ in 0..self.u32()? {
                let (_name, _value) = (self.string()?, self.string()?);
            }
        }
        Ok(attrs)
    }
}
