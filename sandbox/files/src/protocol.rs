//! The messages. Each is postcard, after its length as four bytes, little-endian.
//!
//! The first is a [`Scope`](crate::Scope), and orders follow. A running sandbox keeps its old guest,
//! so no type that travels may change: a new variant goes at the end.

use std::io::{self, Read, Write};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::entry::{Entry, Stat};

const MAX_MESSAGE: usize = 1 << 20;

/// Those that write have no answer. After one fails, none is carried out until that has been told.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Order {
    /// Answered by an [`Answer::Listed`] for everything, depth first and sorted by name, and
    /// [`Answer::Done`].
    List,
    /// Each path is answered by [`Answer::Gone`], or by [`Answer::Entry`], the bytes of its extents
    /// and [`Answer::End`].
    Read(Vec<Vec<u8>>),
    /// The bytes of its extents follow. It replaces what is there, but a folder keeps what is in it.
    Put(Vec<u8>, Entry),
    /// Makes a hard link.
    Link { path: Vec<u8>, to: Vec<u8> },
    /// Removes a path with all beneath it. A graft is only emptied.
    Remove(Vec<u8>),
    /// Answered by [`Answer::Done`] if nothing has failed so far.
    Check,
    /// The same, once the folders have their modes and times, and all is on the disk.
    Finish,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    /// A root has the depth 0. What cannot be read has no `stat`.
    Listed {
        depth: u32,
        name: Vec<u8>,
        stat: Option<Stat>,
    },
    Entry(Entry),
    /// Whether it stayed unchanged while it was read.
    End {
        is_steady: bool,
    },
    Gone,
    Done,
    /// Takes the place of any other answer, and ends the order.
    Failed(String),
}

pub fn send(output: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    let bytes = postcard::to_stdvec(message).map_err(io::Error::other)?;
    if bytes.len() > MAX_MESSAGE {
        return Err(io::Error::other("a file has too many extended attributes"));
    }
    output.write_all(&(bytes.len() as u32).to_le_bytes())?;
    output.write_all(&bytes)
}

pub fn receive<M: DeserializeOwned>(input: &mut impl Read) -> io::Result<M> {
    let mut length = [0; 4];
    input.read_exact(&mut length)?;
    let length = u32::from_le_bytes(length) as usize;
    if length > MAX_MESSAGE {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut bytes = vec![0; length];
    input.read_exact(&mut bytes)?;
    postcard::from_bytes(&bytes).map_err(|_| io::ErrorKind::InvalidData.into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Graft, Kind, Owner, Scope, Time, Xattr};

    #[test]
    fn the_messages_keep_their_bytes() {
        let time = |seconds| Time { seconds, nanos: 1 };
        let stat = Stat {
            owner: Some(Owner { uid: 4, gid: 5 }),
            ctime: time(7),
            volume: 8,
            inode: 9,
            ..Stat::new(Kind::File, 2, 3, time(-6))
        };
        let (a, b) = (|| vec![0xa], || vec![0xb]);
        let entry = Entry {
            xattrs: vec![Xattr {
                name: a(),
                value: b(),
            }],
            ..Entry::plain(stat.clone())
        };
        let scope = Scope {
            grafts: vec![Graft::new(a(), b())],
            skipped: vec![a()],
            excluded: vec!["*".into()],
        };
        let orders = [
            Order::List,
            Order::Read(vec![a()]),
            Order::Put(a(), entry.clone()),
            Order::Link { path: a(), to: b() },
            Order::Remove(a()),
            Order::Check,
            Order::Finish,
        ];
        let answers = [
            Answer::Listed {
                depth: 1,
                name: a(),
                stat: None,
            },
            Answer::Entry(entry),
            Answer::End { is_steady: true },
            Answer::Gone,
            Answer::Done,
            Answer::Failed("x".into()),
        ];
        let kinds = [Kind::Folder, Kind::Symlink(a()), Kind::Fifo];
        let mut bytes = Vec::new();
        send(&mut bytes, &(scope, orders, answers, kinds)).unwrap();
        let entry = "0102010405030b010e0108090101010a010b010003";
        let expected = format!(
            "5900000001010a010b01010a01012a000101010a02010a{entry}03010a010b04010a0506\
             0001010a0001{entry}020103040501780002010a03"
        );
        let hex: String = bytes.iter().map(|it| format!("{it:02x}")).collect();
        assert_eq!(hex, expected);
    }
}
