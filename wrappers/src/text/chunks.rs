//! Cuts a file into chunks of whole records, which can be decoded in any order.

use std::ops::Range;

use bytes::{Bytes, BytesMut};

use super::decoding::WRONG_ENCODING;
use super::{Flaw, MAX_RECORD_BYTES};

/// With its index, a chunk of this size stays in a core's cache while each of its columns is converted.
pub const CHUNK_BYTES: usize = 512 << 10;
/// A piece this large is not worth copying merely to join it to its neighbours.
const LARGE_PIECE: usize = CHUNK_BYTES / 4;

pub struct Chunk {
    pub bytes: Bytes,
    /// The line of the file that it starts on.
    pub line: usize,
    pub first: bool,
    pub last: bool,
}

impl Chunk {
    pub fn text(&self) -> Result<&str, Flaw> {
        simdutf8::compat::from_utf8(&self.bytes)
            .map_err(|error| Flaw::new(error.valid_up_to(), format!("the text is not UTF-8: {WRONG_ENCODING}")))
    }

    pub fn line_at(&self, offset: usize) -> usize {
        self.line + memchr::memchr_iter(b'\n', &self.bytes[..offset.min(self.bytes.len())]).count()
    }
}

/// Follows a file from its start to tell where records end.
pub trait Framing: Send {
    /// From the first to the last end of a record in the file's next bytes.
    fn ends(&mut self, bytes: &[u8]) -> Option<Range<usize>>;
}

pub struct Cutter {
    framing: Box<dyn Framing>,
    /// The first `whole` of these bytes are whole records.
    pending: BytesMut,
    whole: usize,
    /// Where `pending` starts.
    line: usize,
    first: bool,
    cut: Vec<Chunk>,
}

impl Cutter {
    pub fn new(framing: Box<dyn Framing>, line: usize) -> Self {
        Self { framing, pending: BytesMut::new(), whole: 0, line, first: true, cut: vec![] }
    }

    /// Takes at most `CHUNK_BYTES`. Fails, with its line, on a record that is too long.
    pub fn push(&mut self, piece: Bytes) -> Result<(), usize> {
        match self.framing.ends(&piece) {
            Some(ends) if piece.len() >= LARGE_PIECE => {
                self.pending.extend_from_slice(&piece[..ends.start]);
                self.whole = self.pending.len();
                self.flush();
                self.emit(piece.slice(ends.clone()), false);
                self.pending.extend_from_slice(&piece[ends.end..]);
            }
            ends => {
                self.whole = ends.map_or(self.whole, |ends| self.pending.len() + ends.end);
                self.pending.extend_from_slice(&piece);
            }
        }
        if self.pending.len() - self.whole > MAX_RECORD_BYTES {
            self.flush();
            return Err(self.line);
        }
        Ok(())
    }

    /// Whether there is enough to decode without waiting for a pause.
    pub fn is_full(&self) -> bool {
        !self.cut.is_empty() || self.whole >= CHUNK_BYTES
    }

    /// The whole records so far; at the end of the file, all that is left.
    pub fn take(&mut self, last: bool) -> Vec<Chunk> {
        if last {
            let rest = self.pending.split().freeze();
            self.emit(rest, true);
        } else {
            self.flush();
        }
        std::mem::take(&mut self.cut)
    }

    fn flush(&mut self) {
        if self.whole > 0 {
            let records = self.pending.split_to(std::mem::take(&mut self.whole)).freeze();
            self.emit(records, false);
        }
    }

    fn emit(&mut self, bytes: Bytes, last: bool) {
        let chunk = Chunk { bytes, line: self.line, first: std::mem::take(&mut self.first), last };
        self.line = chunk.line_at(usize::MAX);
        self.cut.push(chunk);
    }
}
