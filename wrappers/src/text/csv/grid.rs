//! An index of the fields in some CSV text, so that any one can be read without going through the others.

use std::borrow::Cow;

use super::Dialect;
use super::scanner::Scanner;
use crate::text::Flaw;
use crate::text::masks::Block;
use crate::text::notation::Cell;

pub struct Grid<'a> {
    text: &'a str,
    dialect: Dialect,
    /// Where each field ends, after a first entry that stands just before the text.
    ends: Vec<u32>,
    /// Where each record ends.
    breaks: Vec<u32>,
    /// The first mistake in quoting.
    pub flaw: Option<Flaw>,
}

#[derive(Debug, Clone, Copy)]
pub struct Record {
    /// The number of its first field among those of the grid.
    pub first: u32,
    pub width: usize,
}

const QUOTING: &str = "a quote within quotes must be doubled; if the file has no quoting, set `quote = \"\"`";

impl<'a> Grid<'a> {
    /// Text after the last line break is a record only if the file ends there.
    pub fn new(text: &'a str, dialect: Dialect, last: bool) -> Self {
        let mut scanner = Scanner::new(dialect);
        let (mut ends, mut breaks) = (Positions::new(text.len() / 6), Positions::new(text.len() / 64));
        ends.add::<1>(u32::MAX as usize, 1);
        let mut stray = None;
        Block::each(
            text.as_bytes(),
            #[inline(always)]
            |offset, block| {
                let marks = scanner.scan(block);
                ends.add::<12>(offset, marks.ends);
                breaks.add::<2>(offset, marks.breaks);
                if marks.strays != 0 {
                    stray.get_or_insert(offset + marks.strays.trailing_zeros() as usize);
                }
            },
        );
        let mut flaw = stray.map(|offset| Flaw::new(offset, format!("text follows a closing quote: {QUOTING}")));
        if last && scanner.inside {
            let opening = ends.slots[ends.len - 1].wrapping_add(1) as usize;
            flaw.get_or_insert(Flaw::new(opening, format!("a quote is never closed: {QUOTING}")));
        } else if last {
            ends.add::<1>(text.len(), 1);
            breaks.add::<1>(text.len(), 1);
        }
        Self { text, dialect, ends: ends.finish(), breaks: breaks.finish(), flaw }
    }

    /// The records that are not blank lines. It is quickest where they have `likely_width`.
    pub fn records(&self, likely_width: usize) -> impl Iterator<Item = Record> {
        let mut next = 0;
        let records = self.breaks.iter().map(move |end| {
            let width = match self.ends.get(next + likely_width) == Some(end) && likely_width > 0 {
                true => likely_width,
                false => 1 + self.ends[next + 1..].iter().take_while(|field_end| *field_end != end).count(),
            };
            next += width;
            Record { first: (next - width) as u32, width }
        });
        records.filter(|record| record.width > 1 || !self.raw(record.first as usize).trim_ascii().is_empty())
    }

    /// Where a field starts in the text.
    pub fn offset(&self, field: usize) -> usize {
        self.ends[field].wrapping_add(1) as usize
    }

    /// Where a record ends in the text.
    pub fn end(&self, record: Record) -> usize {
        self.ends[record.first as usize + record.width] as usize
    }

    /// Whether a record of several fields is nothing but their delimiters.
    pub fn is_hollow(&self, record: Record) -> bool {
        record.width > 1 && self.end(record) - self.offset(record.first as usize) < record.width
    }

    pub fn fields(&self, record: Record) -> Vec<Cow<'a, str>> {
        (0..record.width).map(|field| self.field(record.first as usize + field)).collect()
    }

    /// Lends out one field of each of `records`, which are given by their first fields.
    pub fn column<T>(&self, field: usize, records: &[u32], read: impl FnOnce(&[Cell]) -> T) -> T {
        let mut cells: Vec<Cell> = vec![None; records.len()];
        let mut unusual = vec![];
        let (ends, padded) = (&self.ends[field..], self.dialect.padded);
        for (row, (cell, first)) in cells.iter_mut().zip(records).enumerate() {
            let bounds = &ends[*first as usize..][..2];
            let raw = &self.text[bounds[0].wrapping_add(1) as usize..bounds[1] as usize];
            match raw.bytes().next() {
                None => {}
                start if start == self.dialect.quote || padded => {
                    unusual.push((row, self.field(*first as usize + field)))
                }
                _ => *cell = Some(raw),
            }
        }
        unusual.iter().for_each(|(row, text)| cells[*row] = Some(&**text).filter(|text| !text.is_empty()));
        read(&cells)
    }

    #[inline(always)]
    pub fn raw(&self, field: usize) -> &'a str {
        &self.text[self.offset(field)..self.ends[field + 1] as usize]
    }

    #[inline(always)]
    pub fn field(&self, field: usize) -> Cow<'a, str> {
        let raw = self.raw(field);
        let raw = if self.dialect.padded { raw.strip_prefix(' ').unwrap_or(raw) } else { raw };
        match self.dialect.quote {
            Some(quote) if raw.as_bytes().first() == Some(&quote) => unquote(raw),
            _ => Cow::Borrowed(raw),
        }
    }
}

fn unquote(raw: &str) -> Cow<'_, str> {
    let (quote, rest) = raw.split_at(1);
    let inner = rest.strip_suffix(quote).unwrap_or(rest);
    match memchr::memchr(raw.as_bytes()[0], inner.as_bytes()) {
        Some(_) => Cow::Owned(inner.replace(&quote.repeat(2), quote)),
        None => Cow::Borrowed(inner),
    }
}

/// A list of the set bits of masks.
struct Positions {
    slots: Vec<u32>,
    len: usize,
}

impl Positions {
    fn new(likely: usize) -> Self {
        Self { slots: vec![0; likely + 128], len: 0 }
    }

    /// Writes `STEP` slots at a time, whether or not there are as many bits: a loop that stopped at the last one would
    /// be mispredicted for nearly every block.
    #[inline(always)]
    fn add<const STEP: usize>(&mut self, offset: usize, mut mask: u64) {
        if self.len + 128 > self.slots.len() {
            self.slots.resize(self.slots.len() * 2, 0);
        }
        let count = mask.count_ones() as usize;
        for slots in self.slots[self.len..self.len + 128].as_chunks_mut::<STEP>().0 {
            for slot in slots {
                *slot = (offset as u32).wrapping_add(mask.trailing_zeros());
                mask &= mask.wrapping_sub(1);
            }
            if mask == 0 {
                break;
            }
        }
        self.len += count;
    }

    fn finish(mut self) -> Vec<u32> {
        self.slots.truncate(self.len);
        self.slots
    }
}
