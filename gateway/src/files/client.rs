//! Gives orders to `arq_files`, and checks its answers.

use std::io::{self, BufReader, BufWriter, Read, Write};

use arq_files::{Answer, Entry, Order, Scope, receive, send};
use tokio::io::{ReadHalf, WriteHalf};

use super::connection::{Connection, Stream};
use super::job::{Blocking, Job};
use super::listing::{Listing, ListingBuilder, rubbish};
use crate::model::error::Error;

const BUFFER: usize = 128 << 10;
/// How many bytes of paths are asked for at once.
const BATCH: usize = 128 << 10;
/// After about this many bytes the far end is asked whether all is well.
const CHECK_EVERY: u64 = 64 << 20;
const ORDER_COST: u64 = 4 << 10;

pub struct Files {
    pub scope: Scope,
    input: BufReader<Guarded<ReadHalf<Box<dyn Stream>>>>,
    output: BufWriter<Guarded<WriteHalf<Box<dyn Stream>>>>,
    unchecked: u64,
    _held: Box<dyn Send>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReadOutcome {
    Steady,
    /// It changed while it was read.
    Torn,
    Gone,
}

/// Reads files in a given order, and asks for many ahead.
pub struct Reads<'a, I> {
    files: &'a mut Files,
    paths: I,
    outstanding: usize,
}

/// A stream whose end, or any error, means that the sandbox has gone.
struct Guarded<S>(Blocking<S>);

fn broken(cause: io::Error) -> io::Error {
    let error =
        Error::unavailable("the sandbox was stopped or cut off during the work on its files");
    error.with_hint("try again").with_source(cause).into()
}

impl<S: tokio::io::AsyncRead + Unpin> Read for Guarded<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer) {
            Ok(0) if !buffer.is_empty() => Err(broken(io::ErrorKind::UnexpectedEof.into())),
            read => read.map_err(broken),
        }
    }
}

impl<S: tokio::io::AsyncWrite + Unpin> Write for Guarded<S> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.0.write(data).map_err(broken)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush().map_err(broken)
    }
}

impl Files {
    pub fn open(job: &Job, connection: Connection) -> io::Result<Self> {
        let (input, output) = tokio::io::split(connection.stream);
        let mut output = BufWriter::with_capacity(BUFFER, Guarded(job.blocking(output)));
        send(&mut output, &connection.scope)?;
        Ok(Self {
            scope: connection.scope,
            input: BufReader::with_capacity(BUFFER, Guarded(job.blocking(input))),
            output,
            unchecked: 0,
            _held: connection.held,
        })
    }

    fn ask(&mut self, order: &Order) -> io::Result<()> {
        send(&mut self.output, order)?;
        self.output.flush()
    }

    /// `verb` says what could not be done, if the answer is a failure.
    fn answer(&mut self, verb: &str) -> io::Result<Answer> {
        match receive(&mut self.input) {
            Ok(Answer::Failed(why)) => {
                Err(Error::conflict(format!("cannot {verb} {why:.400}")).into())
            }
            Err(error) if error.kind() == io::ErrorKind::InvalidData => Err(rubbish()),
            answer => answer,
        }
    }

    pub fn list(&mut self) -> io::Result<Listing> {
        self.ask(&Order::List)?;
        let mut listing = ListingBuilder::default();
        loop {
            match self.answer("list")? {
                Answer::Listed { depth: 0, name, .. } if self.scope.graft(&name).is_none() => {
                    return Err(rubbish());
                }
                Answer::Listed { depth, name, stat } => listing.add(depth as usize, &name, stat)?,
                Answer::Done => return Ok(listing.finish()),
                _ => return Err(rubbish()),
            }
        }
    }

    /// Each of `paths` must then be taken with [`Reads::next`].
    pub fn read<'p, I: Iterator<Item = &'p [u8]>>(&mut self, paths: I) -> Reads<'_, I> {
        Reads {
            files: self,
            paths,
            outstanding: 0,
        }
    }

    pub fn put(&mut self, path: &[u8], entry: &Entry, data: &mut dyn Read) -> io::Result<()> {
        send(&mut self.output, &Order::Put(path.to_vec(), entry.clone()))?;
        let length = entry.data_length();
        if io::copy(&mut data.take(length), &mut self.output)? < length {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        self.count(length)
    }

    pub fn link(&mut self, path: &[u8], to: &[u8]) -> io::Result<()> {
        let (path, to) = (path.to_vec(), to.to_vec());
        send(&mut self.output, &Order::Link { path, to })?;
        self.count(0)
    }

    pub fn remove(&mut self, path: &[u8]) -> io::Result<()> {
        send(&mut self.output, &Order::Remove(path.to_vec()))?;
        self.count(0)
    }

    /// Returns once all that was written is on the disk.
    pub fn finish(&mut self) -> io::Result<()> {
        self.confirm(&Order::Finish)
    }

    fn count(&mut self, bytes: u64) -> io::Result<()> {
        self.unchecked += bytes + ORDER_COST;
        match self.unchecked > CHECK_EVERY {
            true => self.confirm(&Order::Check),
            false => Ok(()),
        }
    }

    fn confirm(&mut self, order: &Order) -> io::Result<()> {
        self.unchecked = 0;
        self.ask(order)?;
        match self.answer("write")? {
            Answer::Done => Ok(()),
            _ => Err(rubbish()),
        }
    }
}

impl<'p, I: Iterator<Item = &'p [u8]>> Reads<'_, I> {
    /// Calls `take` with the next path's entry and the bytes of its extents, unless it is gone.
    pub fn next(
        &mut self,
        take: impl FnOnce(Entry, &mut dyn Read) -> io::Result<()>,
    ) -> io::Result<ReadOutcome> {
        if self.outstanding == 0 {
            let (mut batch, mut size) = (Vec::new(), 0);
            while size < BATCH
                && let Some(path) = self.paths.next()
            {
                size += path.len();
                batch.push(path.to_vec());
            }
            self.outstanding = batch.len();
            self.files.ask(&Order::Read(batch))?;
        }
        self.outstanding = self
            .outstanding
            .checked_sub(1)
            .ok_or(io::ErrorKind::InvalidInput)?;
        let entry = match self.files.answer("read")? {
            Answer::Gone => return Ok(ReadOutcome::Gone),
            Answer::Entry(entry) if entry.is_valid() => entry,
            _ => return Err(rubbish()),
        };
        let mut data = (&mut self.files.input).take(entry.data_length());
        take(entry, &mut data)?;
        io::copy(&mut data, &mut io::sink())?;
        match self.files.answer("read")? {
            Answer::End { is_steady: true } => Ok(ReadOutcome::Steady),
            Answer::End { is_steady: false } => Ok(ReadOutcome::Torn),
            _ => Err(rubbish()),
        }
    }
}
