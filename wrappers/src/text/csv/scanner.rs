//! Finds the delimiters and line breaks that are not inside quotes.

use std::ops::Range;

use super::Dialect;
use crate::text::chunks::Framing;
use crate::text::masks::{Block, quoted};

/// A quote opens a field only at its start, so the one in `5" disk` is text.
pub struct Scanner {
    dialect: Dialect,
    pub inside: bool,
    /// The last byte ended a field.
    after_end: bool,
    /// It was the space of a padded dialect.
    after_pad: bool,
    after_closing: bool,
}

/// The structure of one block.
pub struct Marks {
    /// The bytes that end a field, `breaks` among them.
    pub ends: u64,
    pub breaks: u64,
    /// Text that follows a closing quote.
    pub strays: u64,
}

impl Scanner {
    pub fn new(dialect: Dialect) -> Self {
        Self { dialect, inside: false, after_end: true, after_pad: false, after_closing: false }
    }

    #[inline(always)]
    pub fn scan(&mut self, block: &Block) -> Marks {
        let breaks = block.any(*b"\n\r");
        let ends = breaks | block.any([self.dialect.delimiter]);
        let mut quotes = self.dialect.quote.map_or(0, |quote| block.any([quote]));
        let starts = ends << 1 | u64::from(std::mem::replace(&mut self.after_end, block.ends_in(ends)));
        if quotes == 0 && !(self.inside | self.after_closing | self.dialect.padded) {
            return Marks { ends, breaks, strays: 0 };
        }
        let pads = if self.dialect.padded { starts & block.any(*b" ") } else { 0 };
        let starts = starts | pads << 1 | u64::from(self.after_pad | self.after_closing);
        let inside = loop {
            let inside = quoted(quotes, self.inside);
            let literal = quotes & inside & !(starts | quotes << 1);
            if literal == 0 {
                break inside;
            }
            // Only the first is sure: without it, the later quotes pair up differently.
            quotes ^= 1 << literal.trailing_zeros();
        };
        let closing = quotes & !inside;
        let strays = (closing << 1 | u64::from(self.after_closing)) & !(ends | quotes) & u64::MAX >> (64 - block.len);
        (self.inside, self.after_pad, self.after_closing) =
            (block.ends_in(inside), block.ends_in(pads), block.ends_in(closing));
        Marks { ends: ends & !inside, breaks: breaks & !inside, strays }
    }
}

impl Framing for Scanner {
    fn ends(&mut self, bytes: &[u8]) -> Option<Range<usize>> {
        let (mut first, mut last) = (0, 0);
        Block::each(
            bytes,
            #[inline(always)]
            |offset, block| {
                let breaks = self.scan(block).breaks;
                last = if breaks == 0 { last } else { offset + 64 - breaks.leading_zeros() as usize };
                if first == 0 && breaks != 0 {
                    first = offset + 1 + breaks.trailing_zeros() as usize;
                }
            },
        );
        (first > 0).then_some(first..last)
    }
}
