//! Reads the usage out of a model's reply as its bytes come, streamed or not, and free of I/O.

use std::io::{self, Write};

use serde::Deserialize;

use crate::config::Api;
use crate::usage::Tokens;

/// An event, or an unstreamed reply, that is larger is not read. Its tokens are then estimated.
const MAX_EVENT: usize = 8 << 20;
/// For estimates. It is about right for English and for code.
pub const BYTES_PER_TOKEN: u64 = 4;

/// An event of either API, or a whole reply, as far as it matters here.
#[derive(Deserialize)]
struct Event {
    r#type: Option<String>,
    model: Option<String>,
    usage: Option<Usage>,
    #[serde(alias = "response")]
    message: Option<Box<Inner>>,
    delta: Option<Delta>,
}

#[derive(Deserialize)]
struct Inner {
    model: Option<String>,
    usage: Option<Usage>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Delta {
    Text(String),
    Block {
        #[serde(default, alias = "thinking", alias = "partial_json")]
        text: String,
    },
}

#[derive(Deserialize)]
struct Usage {
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    cache_read_input_tokens: Option<u64>,
    cache_creation_input_tokens: Option<u64>,
    input_tokens_details: Option<Details>,
}

#[derive(Deserialize)]
struct Details {
    cached_tokens: Option<u64>,
}

/// Takes a reply's decoded bytes.
pub struct Reader {
    api: Api,
    is_stream: Option<bool>,
    /// The line, or the unstreamed reply, so far.
    open: Vec<u8>,
    is_overlong: bool,
    pub model: Option<String>,
    pub reported: Tokens,
    pub has_input: bool,
    /// Whether the API has given its last figures.
    pub is_final: bool,
    /// How much of the model's output has come.
    pub output_bytes: u64,
}

impl Reader {
    pub fn new(api: Api) -> Self {
        Self {
            api,
            is_stream: None,
            open: Vec::new(),
            is_overlong: false,
            model: None,
            reported: Tokens::default(),
            has_input: false,
            is_final: false,
            output_bytes: 0,
        }
    }

    /// Reads what is left, at the reply's end or where it broke off.
    pub fn finish(&mut self) {
        self.end_event();
    }

    fn extend(&mut self, bytes: &[u8]) {
        self.is_overlong |= self.open.len() + bytes.len() > MAX_EVENT;
        if self.is_overlong {
            self.output_bytes += (std::mem::take(&mut self.open).len() + bytes.len()) as u64;
        } else {
            self.open.extend_from_slice(bytes);
        }
    }

    fn end_event(&mut self) {
        self.is_overlong = false;
        let text = std::mem::take(&mut self.open);
        let is_stream = self.is_stream == Some(true);
        let json = if is_stream {
            text.strip_prefix(b"data:")
        } else {
            Some(&text[..])
        };
        match json.map(serde_json::from_slice) {
            Some(Ok(event)) => self.take(event, is_stream),
            Some(Err(_)) => self.output_bytes += text.len() as u64,
            None => {}
        }
    }

    fn take(&mut self, event: Event, is_stream: bool) {
        if let Some(Delta::Text(text) | Delta::Block { text }) = &event.delta {
            self.output_bytes += text.len() as u64;
        }
        let (model, usage) = match event.message {
            Some(inner) => (inner.model, inner.usage),
            None => (event.model, event.usage),
        };
        self.model = self.model.take().or(model);
        let Some(usage) = usage else { return };
        // Each figure is the total so far, and one that is left out stays.
        let it = &mut self.reported;
        let cached = usage.input_tokens_details.and_then(|it| it.cached_tokens);
        let cached = cached.filter(|_| self.api == Api::Openai);
        let uncached = usage
            .input_tokens
            .map(|all| all.saturating_sub(cached.unwrap_or(0)));
        self.has_input |= uncached.is_some();
        it.input = uncached.unwrap_or(it.input);
        it.output = usage.output_tokens.unwrap_or(it.output);
        it.cache_read = cached
            .or(usage.cache_read_input_tokens)
            .unwrap_or(it.cache_read);
        it.cache_write = usage.cache_creation_input_tokens.unwrap_or(it.cache_write);
        let last = [
            "message_delta",
            "response.completed",
            "response.incomplete",
            "response.failed",
        ];
        self.is_final |= !is_stream || event.r#type.is_some_and(|it| last.contains(&&*it));
    }
}

impl Write for Reader {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // By the bytes and not the header, which some proxies get wrong.
        let first = bytes.iter().find(|byte| !byte.is_ascii_whitespace());
        self.is_stream = self.is_stream.or(first.map(|byte| *byte != b'{'));
        if self.is_stream == Some(true) {
            for part in bytes.split_inclusive(|byte| *byte == b'\n') {
                self.extend(part);
                if part.ends_with(b"\n") {
                    self.end_event();
                }
            }
        } else {
            self.extend(bytes);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_reply_gives_its_figures_however_it_is_split() {
        let anthropic = concat!(
            "event: message_start\r\ndata: {\"type\":\"message_start\",\"message\":{\"model\":\"m\",\"usage\":",
            r#"{"input_tokens":10,"output_tokens":1,"cache_read_input_tokens":30,"cache_creation_input_tokens":40}}}"#,
            "\r\n\r\n: ping\n\ndata: {\"delta\":{\"text\":\"\\\"usage\\\":{\\\"output_tokens\\\":0}\"}}\n\n",
            r#"data:{"type":"message_delta","delta":{"stop_reason":null},"usage":{"output_tokens":20}}"#,
        );
        let whole = r#"{"model":"m", "usage":
            {"input_tokens":40,"output_tokens":20,"input_tokens_details":{"cached_tokens":30}}}"#;
        let line = whole.replace('\n', "");
        let openai = format!(
            "data: {{\"response\":{{\"usage\":null}}}}\n\ndata: {{\"type\":\"response.incomplete\",\"response\":{line}}}\n\n"
        );
        for (api, reply, written) in [
            (Api::Anthropic, anthropic, 40),
            (Api::Openai, whole, 0),
            (Api::Openai, &openai, 0),
        ] {
            for size in [1, 7, reply.len()] {
                let mut reader = Reader::new(api);
                reply
                    .as_bytes()
                    .chunks(size)
                    .for_each(|it| reader.write_all(it).unwrap());
                reader.finish();
                let it = reader.reported;
                assert_eq!(
                    [it.input, it.output, it.cache_read, it.cache_write],
                    [10, 20, 30, written],
                    "{reply}"
                );
                assert!(
                    reader.is_final && reader.model.as_deref() == Some("m"),
                    "{reply}"
                );
            }
        }
    }

    #[test]
    fn an_endless_line_takes_bounded_memory_and_still_counts() {
        let mut reader = Reader::new(Api::Openai);
        (0..20).for_each(|_| reader.write_all(&vec![b'x'; 1 << 20]).unwrap());
        assert!(reader.open.len() <= MAX_EVENT);
        assert_eq!((reader.output_bytes, reader.is_final), (20 << 20, false));
    }
}
