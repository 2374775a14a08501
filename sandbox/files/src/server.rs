//! Carries out a peer's orders, one after another.

use std::io::{self, BufReader, BufWriter, Read, Write};

use crate::path;
use crate::protocol::{Answer, Order, receive, send};
use crate::reader::Reader;
use crate::scope::Scope;
use crate::walk::{about, walk};
use crate::writer::Writer;

const BUFFER: usize = 256 << 10;

/// Serves until `input` ends. `narrow` may leave more out of the scope that the peer asks for.
pub fn serve(
    input: impl Read,
    output: impl Write,
    narrow: impl FnOnce(&mut Scope) -> io::Result<()>,
) -> io::Result<()> {
    let input = &mut BufReader::with_capacity(BUFFER, input);
    let output = &mut BufWriter::with_capacity(BUFFER, output);
    let mut scope: Scope = receive(input)?;
    narrow(&mut scope)?;
    let mut writer = Writer::new(&scope, true);
    let mut written = Ok(());
    loop {
        let order = match receive(input) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(()),
            order => order?,
        };
        let answered = match order {
            Order::Put(at, entry) => {
                let mut data = input.take(entry.data_length());
                written = written.and_then(|()| on_path(&at, || writer.put(&at, entry, &mut data)));
                io::copy(&mut data, &mut io::sink())?;
                continue;
            }
            Order::Link { path, to } => {
                written =
                    written.and_then(|()| on_path(&path, || writer.link(&path, checked(&to)?)));
                continue;
            }
            Order::Remove(at) => {
                written = written.and_then(|()| on_path(&at, || writer.remove(&at)));
                continue;
            }
            Order::Check if written.is_ok() => send(output, &Answer::Done),
            Order::Check | Order::Finish => {
                let finished = std::mem::replace(&mut written, Ok(())).and(writer.finish());
                writer = Writer::new(&scope, true);
                finished.and_then(|()| send(output, &Answer::Done))
            }
            Order::List => list(&scope, output),
            Order::Read(paths) => {
                let mut reader = Reader::new(&scope);
                (paths.iter()).try_for_each(|at| on_path(at, || read(&mut reader, at, output)))
            }
        };
        if let Err(error) = answered {
            send(output, &Answer::Failed(error.to_string()))?;
        }
        output.flush()?;
    }
}

fn checked(at: &[u8]) -> io::Result<&[u8]> {
    match path::is_valid(at) {
        true => Ok(at),
        false => Err(io::ErrorKind::InvalidFilename.into()),
    }
}

/// Runs `work` if `at` is a proper path, and names that in its error.
fn on_path(at: &[u8], work: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    checked(at)
        .and_then(|_| work())
        .map_err(|error| about(at, error))
}

fn list(scope: &Scope, output: &mut impl Write) -> io::Result<()> {
    walk(scope, &mut |at, depth, stat| {
        let name = path::split(at).1.to_vec();
        send(output, &Answer::Listed { depth, name, stat })
    })?;
    send(output, &Answer::Done)
}

fn read(reader: &mut Reader<'_>, at: &[u8], output: &mut BufWriter<impl Write>) -> io::Result<()> {
    let Some((entry, mut data)) = reader.open(at)? else {
        return send(output, &Answer::Gone);
    };
    send(output, &Answer::Entry(entry))?;
    io::copy(&mut data, output)?;
    let is_steady = data.finish()?;
    send(output, &Answer::End { is_steady })
}
