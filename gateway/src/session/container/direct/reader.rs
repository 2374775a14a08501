//! Reads a wrapped exec: its first note, the program's output, and the exit status.

use std::time::Duration;

use futures_util::StreamExt;

use super::markers::{MarkerDecoder, Token};
use crate::engine::{EngineError, Frames, Stream};
use crate::model::error::Error;
use crate::session::client::Output;

/// A note is written at once, so the rest of one that the engine cut in two is close behind.
const HOLD_TIMEOUT: Duration = Duration::from_millis(250);
const MAX_STARTUP_ERROR: usize = 1024;

pub enum Opening {
    Marker(String),
    /// The wrapper never ran. The engine says why as text on stdout.
    StartupError(String),
}

pub struct Reader {
    frames: Frames,
    stdout: MarkerDecoder,
    stderr: MarkerDecoder,
}

impl Reader {
    pub fn new(frames: Frames, mark: &str) -> Self {
        Self {
            frames,
            stdout: MarkerDecoder::new(mark),
            stderr: MarkerDecoder::new(mark),
        }
    }

    fn markers(&mut self, stream: Stream) -> &mut MarkerDecoder {
        match stream {
            Stream::Stdout => &mut self.stdout,
            Stream::Stderr => &mut self.stderr,
        }
    }

    /// The program's stderr can overtake the first note. It waits here, within a bound.
    pub async fn opening(&mut self) -> Result<Opening, EngineError> {
        const MAX_EARLY_STDERR: usize = 8 << 20;
        let mut startup_error = Vec::new();
        let mut early = Vec::new();
        while let Some((stream, chunk)) = self.frames.next().await.transpose()? {
            if stream == Stream::Stderr {
                early.extend_from_slice(&chunk);
            } else {
                self.stdout.push(chunk);
            }
            while let Some(token) = self.stdout.next() {
                match token {
                    Token::Data(text) => startup_error.extend_from_slice(&text),
                    Token::Marker(note) => {
                        self.stderr.push(early.into());
                        return Ok(Opening::Marker(note));
                    }
                    Token::Garbled => {
                        return Ok(Opening::StartupError(
                            "its shell wrote something unexpected".into(),
                        ));
                    }
                }
            }
            if startup_error.len() > MAX_STARTUP_ERROR || early.len() > MAX_EARLY_STDERR {
                break;
            }
        }
        startup_error.append(&mut early);
        startup_error.truncate(MAX_STARTUP_ERROR);
        Ok(Opening::StartupError(
            String::from_utf8_lossy(&startup_error).into_owned(),
        ))
    }

    /// Passes on each of `open` up to its last note. `None` if the exec ends before that.
    pub async fn relay(
        &mut self,
        mut open: Vec<Stream>,
        output: &dyn Output,
    ) -> Result<Option<u32>, Error> {
        let garbled = || {
            Error::unavailable("the end of the program's output was garbled on its way")
                .with_hint("run it again")
        };
        loop {
            for stream in open.clone() {
                while let Some(token) = self.markers(stream).next() {
                    match token {
                        Token::Data(data) => output.write(stream, data).await,
                        Token::Garbled => return Err(garbled()),
                        Token::Marker(note) => {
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
                .filter(|&stream| self.markers(stream).is_holding())
                .collect();
            tokio::select! {
                biased;
                frame = self.frames.next() => match frame.transpose()? {
                    Some((stream, chunk)) if open.contains(&stream) => self.markers(stream).push(chunk),
                    Some(_) => {}
                    None => return Ok(None),
                },
                () = tokio::time::sleep(HOLD_TIMEOUT), if !holding.is_empty() => {
                    for stream in holding {
                        output.write(stream, self.markers(stream).flush()).await;
                    }
                }
            }
        }
    }
}
