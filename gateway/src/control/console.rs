//! A control command's stdin, stdout and stderr, with or without a terminal.

use serde::Serialize;

use crate::failure::{Failure, failure};
use crate::session::{Client, Stream};
use crate::text;

pub struct Console {
    pub client: Client,
    pub terminal: bool,
    pub json: bool,
}

impl Console {
    /// There is no pty to turn line ends into what a terminal needs.
    pub async fn write(&self, stream: Stream, text: &str) {
        let text = if self.terminal {
            text.replace('\n', "\r\n")
        } else {
            text.to_owned()
        };
        self.client.output.write(stream, text.into()).await;
    }

    /// Prints `value` if the user asked for JSON, and else the text for people.
    pub async fn show(
        &self,
        value: &impl Serialize,
        words: impl FnOnce() -> String,
    ) -> Result<(), Failure> {
        let text = if self.json {
            serde_json::to_string(value).map_err(Failure::new)? + "\n"
        } else {
            words()
        };
        self.write(Stream::Stdout, &text).await;
        Ok(())
    }

    /// Asks on the terminal, and succeeds only on a yes.
    pub async fn confirm(&mut self, question: &str) -> Result<(), Failure> {
        const LONGEST_ANSWER: usize = 16;
        self.write(Stream::Stderr, &format!("{question} [y/N] "))
            .await;
        let mut answer = String::new();
        let entered = 'typing: loop {
            let Some(keys) = self.client.input.read().await? else {
                break false;
            };
            for key in keys {
                match key {
                    b'\r' | b'\n' => break 'typing true,
                    0x03 | 0x04 => break 'typing false,
                    0x08 | 0x7f if answer.pop().is_some() => {
                        self.write(Stream::Stderr, "\x08 \x08").await
                    }
                    key if key.is_ascii_graphic() && answer.len() < LONGEST_ANSWER => {
                        answer.push(key.into());
                        self.write(Stream::Stderr, &char::from(key).to_string())
                            .await;
                    }
                    _ => {}
                }
            }
        };
        self.write(Stream::Stderr, "\n").await;
        if entered && ["y", "yes"].contains(&&*answer.to_ascii_lowercase()) {
            Ok(())
        } else {
            Err(failure!("nothing was removed"))
        }
    }
}

/// Aligned columns. No cell can steer the terminal.
pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<[String; N]> = rows
        .into_iter()
        .map(|row| row.map(|cell| text::printable(&cell)))
        .collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        row.iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}  "))
            .collect::<String>()
    };
    rows.iter()
        .map(|row| format!("{}\n", line(row).trim_end()))
        .collect()
}

pub fn yes_or_no(yes: bool) -> String {
    if yes { "yes" } else { "no" }.to_owned()
}

#[cfg(test)]
mod tests {
    #[test]
    fn columns_line_up_and_hold_only_text() {
        let rows =
            [["NAME", "STATE"], ["é\x1b[2Jx", ""], ["a", "b\nc"]].map(|row| row.map(String::from));
        assert_eq!(super::table(rows), "NAME   STATE\né[2Jx\na      b c\n");
    }
}
