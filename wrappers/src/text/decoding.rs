//! From the bytes of a file to UTF-8, less its byte-order mark and the lines that the catalog says to skip.

use bytes::Bytes;
use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};

use super::Options;

pub struct Decoding {
    encoding: &'static Encoding,
    state: State,
    skip: usize,
}

enum State {
    /// Too few bytes have come to tell whether there is a byte-order mark.
    Start(Vec<u8>),
    /// UTF-8 is checked later, in parallel.
    Untouched,
    Recoded(Box<Decoder>),
}

pub const WRONG_ENCODING: &str = "set `encoding` to the file's, such as \"windows-1252\" or \"utf-16le\"";

impl Decoding {
    pub fn new(options: &Options) -> Result<Self, String> {
        let label = options.encoding.as_deref().unwrap_or("utf-8");
        let encoding = Encoding::for_label_no_replacement(label.as_bytes());
        let encoding = encoding.ok_or_else(|| format!("unknown encoding {label:?}: {WRONG_ENCODING}"))?;
        Ok(Self { encoding, state: State::Start(vec![]), skip: options.skip.unwrap_or(0) })
    }

    pub fn push(&mut self, mut piece: Bytes, last: bool) -> Result<Bytes, String> {
        if let State::Start(start) = &mut self.state {
            if !start.is_empty() {
                piece = [start, &piece[..]].concat().into();
            }
            if !last && [&b"\xEF\xBB"[..], b"\xFF", b"\xFE"].iter().any(|mark| mark.starts_with(&piece)) {
                *start = piece.into();
                return Ok(Bytes::new());
            }
            let (encoding, mark) = Encoding::for_bom(&piece).unwrap_or((self.encoding, 0));
            piece = piece.slice(mark..);
            self.state = match encoding == UTF_8 {
                true => State::Untouched,
                false => State::Recoded(Box::new(encoding.new_decoder_without_bom_handling())),
            };
        }
        if let State::Recoded(decoder) = &mut self.state {
            let room = decoder.max_utf8_buffer_length_without_replacement(piece.len());
            let mut text = String::with_capacity(room.unwrap_or_default());
            if decoder.decode_to_string_without_replacement(&piece, &mut text, last).0 != DecoderResult::InputEmpty {
                return Err(format!("the text is not {}: {WRONG_ENCODING}", decoder.encoding().name()));
            }
            piece = text.into();
        }
        while self.skip > 0 {
            let Some(end) = memchr::memchr(b'\n', &piece) else { return Ok(Bytes::new()) };
            piece = piece.slice(end + 1..);
            self.skip -= 1;
        }
        Ok(piece)
    }
}
