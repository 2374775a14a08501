//! A control command's stdin, stdout and stderr, with or without a terminal.

use serde::Serialize;

use crate::model::error::{Error, failure};
use crate::model::text;
use crate::session::{ChannelIo, Stream};

pub struct Console {
    pub client: ChannelIo,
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
    ) -> Result<(), Error> {
        let text = if self.json {
            serde_json::to_string(value).map_err(Error::invalid)? + "\n"
        } else {
            words()
        };
        self.write(Stream::Stdout, &text).await;
        Ok(())
    }

    /// Asks on the terminal, and succeeds only on a yes.
    pub async fn confirm(&mut self, question: &str) -> Result<(), Error> {
        let answer = self
            .read_line(&format!("{question} [y/N] "), 16, true)
            .await?
            .unwrap_or_default();
        if [&b"y"[..], b"yes"].contains(&&*answer.to_ascii_lowercase()) {
            Ok(())
        } else {
            Err(failure!("nothing was removed"))
        }
    }

    /// One line from a terminal, not shown; or else all of stdin.
    pub async fn read_hidden(&mut self, prompt: &str, limit: usize) -> Result<Vec<u8>, Error> {
        if self.terminal {
            return self
                .read_line(prompt, limit, false)
                .await?
                .ok_or_else(|| failure!("nothing was changed"));
        }
        self.read_all(limit).await
    }

    pub async fn read_all(&mut self, limit: usize) -> Result<Vec<u8>, Error> {
        let mut all = Vec::new();
        while let Some(data) = self.client.input.read().await? {
            all.extend_from_slice(&data);
            if all.len() > limit {
                return Err(failure!(
                    "stdin is longer than {limit} bytes; nothing was changed"
                ));
            }
        }
        Ok(all)
    }

    /// `None` at Ctrl-C or Ctrl-D.
    async fn read_line(
        &mut self,
        prompt: &str,
        limit: usize,
        echo: bool,
    ) -> Result<Option<Vec<u8>>, Error> {
        self.write(Stream::Stderr, prompt).await;
        let mut line = Vec::new();
        let entered = 'typing: loop {
            let Some(keys) = self.client.input.read().await? else {
                break !echo;
            };
            for key in keys {
                let shown = match key {
                    b'\r' | b'\n' => break 'typing true,
                    0x03 | 0x04 => break 'typing false,
                    0x08 | 0x7f => line.pop().map(|_| "\x08 \x08".to_owned()),
                    _ if line.len() >= limit => None,
                    key => {
                        line.push(key);
                        key.is_ascii_graphic().then(|| char::from(key).to_string())
                    }
                };
                if let Some(shown) = shown.filter(|_| echo) {
                    self.write(Stream::Stderr, &shown).await;
                }
            }
        };
        self.write(Stream::Stderr, "\n").await;
        Ok(entered.then_some(line))
    }
}

/// Aligned columns. No cell can steer the terminal.
pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<[String; N]> = rows
        .into_iter()
        .map(|row| row.map(|cell| text::sanitize(&cell)))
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
