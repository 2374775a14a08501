//! Serves SFTP version 3 on standard input and output, in the manner of OpenSSH's `sftp-server`.
//!
//! The protocol is draft-ietf-secsh-filexfer-02 with the additions in section 4 of OpenSSH's
//! `PROTOCOL`. A packet is a 32-bit length, a type and, after the first exchange, an id that the
//! reply repeats. Clients send many requests without waiting, so both directions are buffered;
//! requests are still carried out one at a time and in order.

mod attrs;
mod file;
mod handles;
mod limits;
mod listing;
mod packets;
mod paths;
mod reply;
mod request;
mod server;
mod status;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::process::ExitCode;

pub use attrs::Attrs;
pub use request::{Malformed, Packet, Request, parse};

/// Replies are sent once this much is waiting, so that the client works while we do.
const FLUSH_AT: usize = 64 * 1024;

/// Serves one client, and succeeds if its stream ends between two packets.
pub fn run() -> ExitCode {
    match serve_stdio() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "arq: sftp: {error}");
            ExitCode::FAILURE
        }
    }
}

fn serve_stdio() -> io::Result<()> {
    // `Stdout` would search the data for newlines and split its writes at them.
    let input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    serve(input, output)
}

fn serve(input: impl Read, mut output: impl Write) -> io::Result<()> {
    let mut replies = reply::Replies::default();
    let outcome = answer_requests(input, &mut output, &mut replies);
    // What was done before a malformed packet is still acknowledged.
    outcome.and(replies.flush(&mut output))
}

fn answer_requests(
    mut input: impl Read,
    output: &mut impl Write,
    replies: &mut reply::Replies,
) -> io::Result<()> {
    let mut packets = packets::Packets::new();
    let mut handles = handles::Handles::new();
    let mut greeted = false;
    loop {
        while let Some(packet) = packets.take()? {
            match parse(packet)? {
                Packet::Init { .. } => {
                    greeted = true;
                    replies.version();
                }
                Packet::Request { .. } if !greeted => return Err(Malformed::NoInit.into()),
                Packet::Request { id, request } => {
                    replies.answer(id, |body| server::perform(request, &mut handles, body));
                }
            }
            if replies.waiting() >= FLUSH_AT {
                replies.flush(output)?;
            }
        }
        replies.flush(output)?;
        if !packets.refill(&mut input)? {
            return Ok(());
        }
    }
}
