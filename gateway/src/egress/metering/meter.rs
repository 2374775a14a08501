//! Puts one request's tokens into the ledger as the API reports them, and estimates what it never did.

use std::io::Write;
use std::sync::Arc;

use flate2::write::{MultiGzDecoder, ZlibDecoder};
use hyper::header::CONTENT_ENCODING;

use super::reply::{BYTES_PER_TOKEN, Reader};
use crate::audit::SandboxRef;
use crate::config::{Api, Config};
use crate::egress::http::{Response, Tap};
use crate::model::text;
use crate::usage::{Ledger, Tokens};

/// The encodings that a metered request may ask for.
pub const ENCODINGS: [&str; 3] = ["gzip", "deflate", "identity"];
/// A sandbox can name any model, so beyond this many only the API's own word adds one.
const MAX_MODELS: usize = 32;

enum Decoder {
    Plain(Reader),
    Gzip(MultiGzDecoder<Reader>),
    Zlib(ZlibDecoder<Reader>),
    Unknown(Reader),
}

/// Counts its request when it is dropped, if that has not been done: a hang-up is no way round it.
pub struct Meter {
    ledger: Arc<Ledger>,
    config: Arc<Config>,
    sandbox: SandboxRef,
    api: Api,
    /// The model that the request names, if its body was read.
    asked_model: String,
    request_bytes: u64,
    decoder: Decoder,
    /// What is in the ledger already, and under which model.
    counted: Option<(String, Tokens)>,
    is_void: bool,
}

impl Meter {
    pub fn new(
        ledger: Arc<Ledger>,
        config: Arc<Config>,
        sandbox: SandboxRef,
        api: Api,
        asked_model: String,
        request_bytes: u64,
    ) -> Self {
        Self {
            ledger,
            config,
            sandbox,
            api,
            asked_model,
            request_bytes,
            decoder: Decoder::Plain(Reader::new(api)),
            counted: None,
            is_void: false,
        }
    }

    /// For a request that the API has refused, or never got.
    pub fn void(mut self) {
        self.is_void = true;
    }

    /// Gets ready for `response`'s body. Returns whether it can be read.
    pub fn expect(&mut self, response: &Response) -> bool {
        let names = response.headers().get_all(CONTENT_ENCODING).iter();
        let names = Vec::from_iter(names.map(|it| it.as_bytes().to_ascii_lowercase()));
        let reader = Reader::new(self.api);
        self.decoder = match &names.join(&b',')[..] {
            b"" | b"identity" => Decoder::Plain(reader),
            b"gzip" | b"x-gzip" => Decoder::Gzip(MultiGzDecoder::new(reader)),
            b"deflate" => Decoder::Zlib(ZlibDecoder::new(reader)),
            _ => Decoder::Unknown(reader),
        };
        !matches!(self.decoder, Decoder::Unknown(_))
    }

    fn reader(&mut self) -> &mut Reader {
        match &mut self.decoder {
            Decoder::Plain(reader) | Decoder::Unknown(reader) => reader,
            Decoder::Gzip(decoder) => decoder.get_mut(),
            Decoder::Zlib(decoder) => decoder.get_mut(),
        }
    }

    /// The reply's model, unless only the request's has a price.
    fn model(&mut self) -> String {
        let inert = |name: &str| text::sanitize(&format!("{name:.100}"));
        let served = self.reader().model.as_deref().map(inert);
        let (asked, prices) = (inert(&self.asked_model), &self.config.prices);
        let pattern = prices.of(&asked).map(|(pattern, _)| pattern.clone());
        if let Some(served) = served.filter(|it| pattern.is_none() || prices.of(it).is_some()) {
            return served;
        }
        let known = self.ledger.of_sandbox(&self.sandbox.id);
        match !asked.is_empty() && (known.len() < MAX_MODELS || known.contains_key(&asked)) {
            true => asked,
            false => pattern.unwrap_or("unknown".into()),
        }
    }

    /// Brings the ledger up to `total`.
    fn count(&mut self, total: Tokens) {
        let (model, mut counted) = self
            .counted
            .take()
            .unwrap_or_else(|| (self.model(), Tokens::default()));
        let more = Tokens {
            requests: 1,
            ..total
        }
        .beyond(&counted);
        if more != Tokens::default() {
            self.ledger.add(&self.sandbox, &model, &more);
        }
        counted.add(&more);
        self.counted = Some((model, counted));
    }
}

impl Tap for Meter {
    fn see(&mut self, bytes: &[u8]) {
        let decoder: &mut dyn Write = match &mut self.decoder {
            Decoder::Plain(reader) => reader,
            Decoder::Gzip(decoder) => decoder,
            Decoder::Zlib(decoder) => decoder,
            Decoder::Unknown(reader) => return reader.output_bytes += bytes.len() as u64,
        };
        if decoder
            .write_all(bytes)
            .and_then(|()| decoder.flush())
            .is_err()
        {
            self.reader().output_bytes += bytes.len() as u64;
        }
        let reported = self.reader().reported;
        if reported != Tokens::default() {
            self.count(reported);
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        if self.is_void {
            return;
        }
        let asked = self.request_bytes.div_ceil(BYTES_PER_TOKEN);
        let reader = self.reader();
        reader.finish();
        let mut total = reader.reported;
        if !reader.is_final {
            let input = if reader.has_input { 0 } else { asked };
            let output = reader
                .output_bytes
                .div_ceil(BYTES_PER_TOKEN)
                .saturating_sub(total.output);
            total.add(&Tokens {
                input,
                output,
                estimated: input + output,
                ..Tokens::default()
            });
        }
        self.count(total);
    }
}
