//! Finds where the records of a JSON file end, by counting the brackets that are not inside strings.

use std::ops::Range;

use crate::text::chunks::Framing;
use crate::text::masks::{Block, bits, quoted};

#[derive(Default)]
pub struct Scanner {
    depth: usize,
    /// The depth between records: 1 in an array, 0 in a sequence.
    floor: Option<usize>,
    inside: bool,
    /// The last byte was a backslash that escapes the next.
    escaping: bool,
}

impl Framing for Scanner {
    fn ends(&mut self, bytes: &[u8]) -> Option<Range<usize>> {
        let mut ends: Option<Range<usize>> = None;
        Block::each(
            bytes,
            #[inline(always)]
            |offset, block| {
                let mut escapes = 0;
                let mut escaped = u64::from(self.escaping);
                for bit in bits(block.any(*b"\\")) {
                    escapes |= 1 << bit & !escaped;
                    escaped |= escapes << 1;
                }
                let strings = quoted(block.any(*b"\"") & !escaped, self.inside);
                (self.inside, self.escaping) = (block.ends_in(strings), block.ends_in(escapes));
                for bit in bits(block.any(*b"{}[]") & !strings) {
                    let bracket = bytes[offset + bit];
                    let floor = *self.floor.get_or_insert(usize::from(bracket == b'['));
                    self.depth =
                        if matches!(bracket, b'{' | b'[') { self.depth + 1 } else { self.depth.saturating_sub(1) };
                    if self.depth == floor && bracket == b'}' {
                        let end = offset + bit + 1;
                        ends.get_or_insert(end..end).end = end;
                    }
                }
            },
        );
        ends
    }
}
