//! SFTP version 3, packet by packet over `ssh -s`, so that no client library hides an answer.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::process::{ChildStdin, ChildStdout};

use crate::{Client, Output, Process};

pub const OPEN: u8 = 3;
pub const CLOSE: u8 = 4;
pub const READ: u8 = 5;
pub const WRITE: u8 = 6;
pub const LSTAT: u8 = 7;
pub const FSTAT: u8 = 8;
pub const SETSTAT: u8 = 9;
pub const FSETSTAT: u8 = 10;
pub const OPENDIR: u8 = 11;
pub const READDIR: u8 = 12;
pub const REMOVE: u8 = 13;
pub const MKDIR: u8 = 14;
pub const RMDIR: u8 = 15;
pub const REALPATH: u8 = 16;
pub const STAT: u8 = 17;
pub const RENAME: u8 = 18;
pub const READLINK: u8 = 19;
pub const SYMLINK: u8 = 20;

/// The flags of `OPEN`.
pub mod open {
    pub const READ: u32 = 1;
    pub const WRITE: u32 = 2;
    pub const APPEND: u32 = 4;
    pub const CREATE: u32 = 8;
    pub const TRUNCATE: u32 = 16;
    pub const EXCLUSIVE: u32 = 32;
}

/// The flags that say which attributes follow.
pub mod has {
    pub const SIZE: u32 = 1;
    pub const OWNER: u32 = 2;
    pub const MODE: u32 = 4;
    pub const TIMES: u32 = 8;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Ok,
    Eof,
    NoSuchFile,
    PermissionDenied,
    Failure,
    Unsupported,
    Other(u32),
}

/// A request without its id, built field by field.
#[must_use]
pub struct Request {
    kind: u8,
    body: Vec<u8>,
}

impl Request {
    pub fn new(kind: u8) -> Self {
        Self {
            kind,
            body: Vec::new(),
        }
    }

    /// A request whose first field is a path or a handle.
    pub fn on(kind: u8, subject: impl AsRef<[u8]>) -> Self {
        Self::new(kind).string(subject)
    }

    pub fn extended(name: &str) -> Self {
        Self::on(200, name)
    }

    pub fn u32(mut self, value: u32) -> Self {
        self.body.extend(value.to_be_bytes());
        self
    }

    pub fn u64(mut self, value: u64) -> Self {
        self.body.extend(value.to_be_bytes());
        self
    }

    pub fn string(self, value: impl AsRef<[u8]>) -> Self {
        let mut request = self.u32(value.as_ref().len() as u32);
        request.body.extend(value.as_ref());
        request
    }
}

#[derive(Debug, Default)]
pub struct Attributes {
    pub size: u64,
    pub uid: u32,
    pub mode: u32,
    pub modified: u32,
}

/// An answer, read field by field. Each `into_` method asserts its type.
#[derive(Debug)]
pub struct Reply {
    kind: u8,
    pub id: u32,
    body: VecDeque<u8>,
}

impl Reply {
    fn take<const N: usize>(&mut self) -> [u8; N] {
        let mut bytes = [0; N];
        self.body.read_exact(&mut bytes).expect("a short reply");
        bytes
    }

    fn u32(&mut self) -> u32 {
        u32::from_be_bytes(self.take())
    }

    fn string(&mut self) -> Vec<u8> {
        let len = self.u32() as usize;
        self.body.drain(..len).collect()
    }

    fn attributes(&mut self) -> Attributes {
        let all = has::SIZE | has::OWNER | has::MODE | has::TIMES;
        assert_eq!(self.u32(), all, "some attributes are missing");
        let size = u64::from_be_bytes(self.take());
        let [uid, _gid, mode, _accessed, modified] = [(); 5].map(|()| self.u32());
        Attributes {
            size,
            uid,
            mode,
            modified,
        }
    }

    #[track_caller]
    fn of_kind(self, kind: u8) -> Self {
        let body: Vec<_> = self.body.iter().copied().take(200).collect();
        assert_eq!(self.kind, kind, "the reply holds {}", body.escape_ascii());
        self
    }

    #[track_caller]
    pub fn into_status(self) -> Status {
        match self.of_kind(101).u32() {
            0 => Status::Ok,
            1 => Status::Eof,
            2 => Status::NoSuchFile,
            3 => Status::PermissionDenied,
            4 => Status::Failure,
            8 => Status::Unsupported,
            code => Status::Other(code),
        }
    }

    #[track_caller]
    pub fn into_handle(self) -> Vec<u8> {
        self.of_kind(102).string()
    }

    #[track_caller]
    pub fn into_data(self) -> Vec<u8> {
        self.of_kind(103).string()
    }

    #[track_caller]
    pub fn into_name(self) -> Vec<u8> {
        let mut reply = self.of_kind(104);
        assert_eq!(reply.u32(), 1);
        reply.string()
    }

    #[track_caller]
    pub fn into_attributes(self) -> Attributes {
        self.of_kind(105).attributes()
    }

    /// The answer to an extension that returns only 64-bit numbers.
    #[track_caller]
    pub fn into_numbers(self) -> Vec<u64> {
        let mut reply = self.of_kind(201);
        (0..reply.body.len() / 8)
            .map(|_| u64::from_be_bytes(reply.take()))
            .collect()
    }
}

pub struct Sftp {
    /// What the server announced, as `NAME=VERSION`.
    pub extensions: Vec<String>,
    input: ChildStdin,
    output: ChildStdout,
    process: Process,
    last_id: u32,
}

impl Sftp {
    #[track_caller]
    pub fn start(ssh: &Client) -> Self {
        let (mut process, output) = ssh.with(&["-s"]).exec("sftp").spawn_unread();
        let input = process.take_stdin();
        let mut sftp = Self {
            extensions: Vec::new(),
            input,
            output,
            process,
            last_id: 0,
        };
        // The first packet each way has the version where others have an id.
        sftp.write(3, Request::new(1));
        let mut version = sftp.receive().of_kind(2);
        assert_eq!(version.id, 3);
        while !version.body.is_empty() {
            let pair = [version.string(), version.string()].join(&b'=');
            sftp.extensions.push(String::from_utf8(pair).unwrap());
        }
        sftp
    }

    fn write(&mut self, id: u32, Request { kind, body }: Request) {
        let len = 5 + body.len() as u32;
        let packet = [&len.to_be_bytes()[..], &[kind], &id.to_be_bytes(), &body].concat();
        self.input.write_all(&packet).expect("the server has gone");
    }

    /// Sends a request without waiting, and returns its id.
    pub fn send(&mut self, request: Request) -> u32 {
        self.last_id += 1;
        self.write(self.last_id, request);
        self.last_id
    }

    #[track_caller]
    pub fn receive(&mut self) -> Reply {
        let mut len = [0; 4];
        if self.output.read_exact(&mut len).is_err() {
            panic!("no reply from {:?}", self.process.wait());
        }
        let mut packet = vec![0; u32::from_be_bytes(len) as usize];
        self.output.read_exact(&mut packet).unwrap();
        let mut reply = Reply {
            kind: packet.remove(0),
            id: 0,
            body: packet.into(),
        };
        reply.id = reply.u32();
        reply
    }

    #[track_caller]
    pub fn ask(&mut self, request: Request) -> Reply {
        let id = self.send(request);
        let reply = self.receive();
        assert_eq!(reply.id, id);
        reply
    }

    #[track_caller]
    pub fn status(&mut self, request: Request) -> Status {
        self.ask(request).into_status()
    }

    #[track_caller]
    pub fn ok(&mut self, request: Request) {
        assert_eq!(self.status(request), Status::Ok);
    }

    #[track_caller]
    pub fn open(&mut self, path: impl AsRef<[u8]>, flags: u32) -> Vec<u8> {
        self.ask(Request::on(OPEN, path).u32(flags).u32(0))
            .into_handle()
    }

    /// The entries of a folder, sorted, without `.` and `..`.
    #[track_caller]
    pub fn list(&mut self, path: &str) -> Vec<(Vec<u8>, Attributes)> {
        let handle = self.ask(Request::on(OPENDIR, path)).into_handle();
        let mut entries = Vec::new();
        let mut reply = self.ask(Request::on(READDIR, &handle));
        while reply.kind == 104 {
            for _ in 0..reply.u32() {
                let name = reply.string();
                let _long_name = reply.string();
                entries.push((name, reply.attributes()));
            }
            reply = self.ask(Request::on(READDIR, &handle));
        }
        assert_eq!(reply.into_status(), Status::Eof);
        self.ok(Request::on(CLOSE, &handle));
        entries.retain(|(name, _)| name != b"." && name != b"..");
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        entries
    }

    /// Sends EOF and waits for the end.
    #[track_caller]
    pub fn finish(mut self) -> Output {
        drop(self.input);
        self.process.wait()
    }
}
