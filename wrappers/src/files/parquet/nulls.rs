//! A page stores no value for a NULL. This finds the values of rows, and puts them back at those rows.

use datafusion::arrow::array::UInt32Array;
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer};

use super::plain::Positions;

/// Which rows of a page have a value.
pub struct Nulls {
    valid: BooleanBuffer,
    /// For each 32 rows: their bits, and how many values come before them.
    blocks: Vec<(u32, u32)>,
}

/// For each byte: how many of its bits are set below each bit, then in all.
const BELOW: [[u8; 9]; 256] = {
    let (mut table, mut entry) = ([[0; 9]; 256], 0);
    while entry < 256 * 9 {
        table[entry / 9][entry % 9] = ((entry / 9) & ((1 << (entry % 9)) - 1) as usize).count_ones() as u8;
        entry += 1;
    }
    table
};

impl Nulls {
    pub fn new(valid: BooleanBuffer) -> Self {
        let (mut blocks, mut before) = (Vec::with_capacity(valid.len() / 32 + 3), 0);
        for word in valid.bit_chunks().iter_padded() {
            blocks.extend_from_slice(&[
                (word as u32, before),
                ((word >> 32) as u32, before + (word as u32).count_ones()),
            ]);
            before += word.count_ones();
        }
        blocks.push((0, before));
        Self { blocks, valid }
    }

    /// Where the values of `rows` are, and which of the rows have one.
    pub fn values_of<'a>(&self, rows: Positions, ranks: &'a mut Vec<u32>) -> (Positions<'a>, BooleanBuffer) {
        match rows {
            Positions::Range(rows) => {
                let values = self.find(rows.start).0 as usize..self.find(rows.end).0 as usize;
                (Positions::Range(values), self.valid.slice(rows.start, rows.len()))
            }
            Positions::Chosen(base, offsets) => {
                let mut count = 0;
                ranks.resize(offsets.len(), 0);
                // The rank of a NULL is overwritten by the next, so nothing branches on where the NULLs are.
                let present = BooleanBuffer::collect_bool(offsets.len(), |index| {
                    let valid;
                    (ranks[count], valid) = self.find(base.wrapping_add(offsets[index] as usize));
                    count += usize::from(valid);
                    valid
                });
                (Positions::Chosen(0, &ranks[..count]), present)
            }
        }
    }

    /// How many values come before a row, and whether it has one.
    #[inline]
    fn find(&self, row: usize) -> (u32, bool) {
        let ((bits, before), bit) = (self.blocks[row / 32], 1 << (row % 32));
        (before + (bits & (bit - 1)).count_ones(), bits & bit != 0)
    }
}

/// `codes` at the rows that are `valid`. A NULL between them repeats a code, or else is zero.
pub fn spread(mut codes: Vec<u32>, valid: BooleanBuffer) -> UInt32Array {
    codes.extend([0; 8]);
    let (mut all, mut next) = (Vec::with_capacity(valid.len() + 8), 0);
    for &byte in &valid.sliced()[..valid.len().div_ceil(8)] {
        let (below, window) = (&BELOW[usize::from(byte)], &codes[next..][..8]);
        all.extend_from_slice(&std::array::from_fn::<_, 8, _>(|bit| window[usize::from(below[bit] & 7)]));
        next += usize::from(below[8]);
    }
    all.truncate(valid.len());
    UInt32Array::new(all.into(), Some(NullBuffer::new(valid)))
}
