//! Reads a wrapped exec: its first note, the program's output, and the exit status.

use std::time::Duration;

use futures_util::StreamExt;

use super::notes::{Notes, Piece};
use crate::engine::{EngineError, Frames, Stream};
use crate::failure::{Failure, failure};
use crate::session::Output;

/// A note is written at once, so the rest of one that the engine cut in two is close behind.
const LONGEST_HOLD: Duration = Duration::from_millis(250);
const LONGEST_COMPLAINT: usize = 1024;

pub enum Opening {
    Note(String),
    /// The wrapper never ran. The engine says why as text on stdout.
    Complaint(String),
}

pub struct Reader {
    frames: Frames,
    stdout: Notes,
    stderr: Notes,
}

impl Reader {
    pub fn new(frames: Frames, mark: &str) -> Self {
        Self {
            frames,
            stdout: Notes::new(mark),
            stderr: Notes::new(mark),
        }
    }

    fn notes(&mut self, stream: Stream) -> &mut Notes {
        match stream {
            Stream::Stdout => &mut self.stdout,
            Stream::Stderr => &mut self.stderr,
        }
    }

    /// The program's stderr can overtake the first note. It waits in its `Notes`, within a bound.
    pub async fn opening(&mut self) -> Result<Opening, EngineError> {
        const MOST_EARLY: usize = 8 << 20;
        let (mut complaint, mut early) = (Vec::new(), Vec::new());
        while let Some((stream, chunk)) = self.frames.next().await.transpose()? {
            if stream == Stream::Stderr {
                early.extend_from_slice(&chunk);
            } else {
                self.stdout.push(chunk);
            }
            while let Some(piece) = self.stdout.next() {
                match piece {
                    Piece::Data(text) => complaint.extend_from_slice(&text),
                    Piece::Note(note) => {
                        self.stderr.push(early.into());
                        return Ok(Opening::Note(note));
                    }
                    Piece::Garbled => {
                        return Ok(Opening::Complaint(
                            "its shell wrote something unexpected".into(),
                        ));
                    }
                }
            }
            if complaint.len() > LONGEST_COMPLAINT || early.len() > MOST_EARLY {
                break;
            }
        }
        complaint.append(&mut early);
        complaint.truncate(LONGEST_COMPLAINT);
        Ok(Opening::Complaint(
            String::from_utf8_lossy(&complaint).into_owned(),
        ))
    }

    /// Passes on each of `open` up to its last note. `None` if the exec ends before that.
    pub async fn relay(
        &mut self,
        mut open: Vec<Stream>,
        output: &dyn Output,
    ) -> Result<Option<u32>, Failure> {
        let garbled =
            || failure!("the end of the program's output was garbled on its way; run it again");
        loop {
            for stream in open.clone() {
                while let Some(piece) = self.notes(stream).next() {
                    match piece {
                        Piece::Data(data) => output.write(stream, data).await,
                        Piece::Garbled => return Err(garbled()),
                        Piece::Note(note) => {
                            open.retain(|&other| other != stream);
                            if open.is_empty() {
                                let status = note.strip_prefix('=').ok_or_else(garbled)?;
                                return Ok(status.parse().ok());
                            }
                            break;
                        }
                    }
                }
            }
            let holding: Vec<Stream> = open
                .iter()
                .copied()
                .filter(|&stream| self.notes(stream).is_holding())
                .collect();
            tokio::select! {
                biased;
                frame = self.frames.next() => match frame.transpose()? {
                    Some((stream, chunk)) if open.contains(&stream) => self.notes(stream).push(chunk),
                    Some(_) => {}
                    None => return Ok(None),
                },
                () = tokio::time::sleep(LONGEST_HOLD), if !holding.is_empty() => {
                    for stream in holding {
                        output.write(stream, self.notes(stream).flush()).await;
                    }
                }
            }
        }
    }
}
