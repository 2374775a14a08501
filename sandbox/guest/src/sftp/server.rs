//! Carries out each request and writes the body of its reply.

use std::collections::HashMap;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, FileExt, symlink};

use rustix::fs::{StatVfs, StatVfsMountFlags, fstatvfs, statvfs};

use super::file::OpenFile;
use super::handles::{Handles, Opened};
use super::limits::{MAX_DATA, MAX_PACKET};
use super::listing::Listing;
use super::paths;
use super::reply::{Kind, Replies};
use super::request::Request;
use super::status::{FAILURE, Status, UNSUPPORTED};
use crate::accounts;

pub fn perform(
    request: Request<'_>,
    handles: &mut Handles,
    body: &mut Replies,
) -> Result<Kind, Status> {
    use Request::*;
    // Arms that return have something to say; the others fall through to a plain success.
    match request {
        Open { path, flags, attrs } => {
            let open = || OpenFile::open(path, flags, attrs.mode.unwrap_or(0o666));
            body.string(&handles.add(|| open().map(Opened::File))?);
            return Ok(Kind::Handle);
        }
        Opendir { path } => {
            body.string(&handles.add(|| Listing::open(path).map(Opened::Folder))?);
            return Ok(Kind::Handle);
        }
        Read {
            handle,
            offset,
            length,
        } => {
            let file = &handles.file(handle)?.file;
            let limit = MAX_DATA.min(length as usize);
            return body.data(limit, |room| file.read_at(room, offset));
        }
        Readdir { handle } => return handles.folder(handle)?.next_batch(body),
        Stat { path } => return Ok(body.attrs(&path.metadata()?)),
        Lstat { path } => return Ok(body.attrs(&path.symlink_metadata()?)),
        Fstat { handle } => return Ok(body.attrs(&handles.file(handle)?.file.metadata()?)),
        Readlink { path } => return Ok(body.name(&path.read_link()?)),
        Realpath { path } => return Ok(body.name(&paths::real(path)?)),
        ExpandPath { path } => return Ok(body.name(&paths::expand(path)?)),
        HomeDirectory { user } => {
            let home = paths::home(user).ok_or(Status::new(FAILURE, "No such user"))?;
            return Ok(body.name(&home));
        }
        Statvfs { path } => return Ok(space(&statvfs(path)?, body)),
        Fstatvfs { handle } => return Ok(space(&fstatvfs(&handles.file(handle)?.file)?, body)),
        Limits => {
            let data = MAX_DATA as u64;
            return Ok(body.numbers(&[MAX_PACKET as u64, data, data, handles.limit()]));
        }
        UsersGroupsById { uids, gids } => {
            body.nested(|list| names(uids, accounts::user_name, list));
            body.nested(|list| names(gids, accounts::group_name, list));
            return Ok(Kind::Extended);
        }
        Unsupported => return Err(Status::new(UNSUPPORTED, "Operation unsupported")),

        Close { handle } => handles.close(handle)?,
        Write {
            handle,
            offset,
            data,
        } => handles.file(handle)?.write(data, offset)?,
        Fsync { handle } => handles.file(handle)?.file.sync_all()?,
        CopyData {
            from,
            from_offset,
            length,
            to,
            to_offset,
        } => {
            let (from, to) = (handles.file(from)?, handles.file(to)?);
            from.copy_to(from_offset, length, to, to_offset)?;
        }
        Setstat { path, attrs } => attrs.set(path)?,
        Lsetstat { path, attrs } => attrs.set_without_following(path)?,
        Fsetstat { handle, attrs } => attrs.set_open(&handles.file(handle)?.file)?,
        Mkdir { path, attrs } => {
            let mode = attrs.mode.unwrap_or(0o777) & 0o7777;
            DirBuilder::new().mode(mode).create(path)?;
        }
        Rmdir { path } => fs::remove_dir(path)?,
        Remove { path } => fs::remove_file(path)?,
        Rename { from, to } => paths::rename(from, to)?,
        PosixRename { from, to } => fs::rename(from, to)?,
        Symlink { target, link } => symlink(target, link)?,
        Hardlink { target, link } => fs::hard_link(target, link)?,
    }
    Ok(body.status(&Status::SUCCESS))
}

fn space(fs: &StatVfs, body: &mut Replies) -> Kind {
    let read_only = u64::from(fs.f_flag.contains(StatVfsMountFlags::RDONLY));
    let no_setuid = u64::from(fs.f_flag.contains(StatVfsMountFlags::NOSUID));
    body.numbers(&[
        fs.f_bsize,
        fs.f_frsize,
        fs.f_blocks,
        fs.f_bfree,
        fs.f_bavail,
        fs.f_files,
        fs.f_ffree,
        fs.f_favail,
        fs.f_fsid,
        read_only | (no_setuid << 1),
        fs.f_namemax,
    ])
}

/// Writes a name for each id, empty where there is none.
fn names(ids: &[[u8; 4]], look_up: fn(u32) -> Option<String>, list: &mut Replies) {
    let mut known = HashMap::new();
    for id in ids.iter().copied().map(u32::from_be_bytes) {
        let name = known
            .entry(id)
            .or_insert_with(|| look_up(id).unwrap_or_default());
        list.string(name.as_bytes());
    }
}
