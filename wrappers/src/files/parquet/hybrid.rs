//! Parquet's mix of repeated and bit-packed runs, which holds dictionary codes and says which values are NULL.

use bytes::Bytes;
use datafusion::arrow::array::BooleanBufferBuilder;
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::parquet::errors::Result;

use super::column::corrupt;

/// Reads forward only, and passes over a run without unpacking it.
pub struct Hybrid {
    data: Bytes,
    width: usize,
    /// The offset of the next run's header.
    next: usize,
    run: Run,
    /// The values that `run` holds.
    start: usize,
    end: usize,
}

enum Run {
    Repeated(u32),
    /// The offset of its bits.
    Packed(usize),
}

/// Eight values of up to 32 bits, and room to load the last as a word of eight bytes.
const GROUP_BYTES: usize = 32 + 8;

impl Hybrid {
    pub fn new(data: Bytes, width: u8) -> Result<Self> {
        if width > 32 {
            return Err(corrupt(format!("codes of {width} bits")));
        }
        Ok(Self { data, width: width.into(), next: 0, run: Run::Repeated(0), start: 0, end: 0 })
    }

    /// Appends the values from `start` up to `end`.
    pub fn read(&mut self, mut start: usize, end: usize, out: &mut Vec<u32>) -> Result<()> {
        while start < end {
            self.seek(start)?;
            let (from, to) = (start - self.start, end.min(self.end) - self.start);
            match self.run {
                Run::Repeated(value) => out.resize(out.len() + to - from, value),
                Run::Packed(offset) => {
                    let (bits, first) = (&self.data[offset..], from.next_multiple_of(8).min(to));
                    out.extend((from..first).map(|index| packed(bits, self.width, index)));
                    let groups = UNPACK[self.width](
                        bits.get(first / 8 * self.width..).unwrap_or_default(),
                        (to - first) / 8,
                        out,
                    );
                    out.extend((first + groups * 8..to).map(|index| packed(bits, self.width, index)));
                }
            }
            start = self.start + to;
        }
        Ok(())
    }

    /// Appends the value at `base` plus each of the ascending `offsets`. The sum may wrap, for a base below zero.
    pub fn pick(&mut self, base: usize, mut offsets: &[u32], out: &mut Vec<u32>) -> Result<()> {
        let position = |offset: &u32| base.wrapping_add(*offset as usize);
        while let Some(first) = offsets.first() {
            self.seek(position(first))?;
            let (inside, rest) =
                offsets.split_at(offsets.iter().take_while(|offset| position(offset) < self.end).count());
            match self.run {
                Run::Repeated(value) => out.resize(out.len() + inside.len(), value),
                Run::Packed(at) => {
                    let (bits, width, start) = (&self.data[at..], self.width, self.start);
                    out.extend(inside.iter().map(|offset| packed(bits, width, position(offset) - start)));
                }
            }
            offsets = rest;
        }
        Ok(())
    }

    /// The first `count` values of one bit each. `None` if all are set.
    pub fn bits(mut self, count: usize) -> Result<Option<BooleanBuffer>> {
        let mut bits = BooleanBufferBuilder::new(0);
        while bits.len() < count {
            self.seek(bits.len())?;
            let length = self.end.min(count) - self.start;
            match self.run {
                Run::Repeated(1) if length == count => return Ok(None),
                Run::Repeated(value) => bits.append_n(length, value != 0),
                Run::Packed(offset) => bits.append_packed_range(0..length, &self.data[offset..]),
            }
        }
        Ok(Some(bits.finish()).filter(|bits| bits.count_set_bits() < count))
    }

    /// Moves on to the run that holds the value at `position`.
    #[inline(always)]
    fn seek(&mut self, position: usize) -> Result<()> {
        let short = || corrupt("a page has too few values");
        while self.end <= position {
            let mut header = 0;
            for shift in (0..35).step_by(7) {
                let byte = *self.data.get(self.next).ok_or_else(short)?;
                self.next += 1;
                header |= usize::from(byte & 0x7f) << shift;
                if byte < 0x80 {
                    break;
                }
            }
            let (rest, count) = (&self.data[self.next..], header >> 1);
            self.start = self.end;
            if header & 1 == 1 {
                // A writer may leave out the padding of its last run.
                let size = (count * self.width).min(rest.len());
                self.end += if size == count * self.width { count * 8 } else { size * 8 / self.width };
                (self.run, self.next) = (Run::Packed(self.next), self.next + size);
            } else {
                let bytes = rest.get(..self.width.div_ceil(8)).ok_or_else(short)?;
                self.run = Run::Repeated(bytes.iter().rfold(0, |value, byte| value << 8 | u32::from(*byte)));
                (self.end, self.next) = (self.end + count, self.next + bytes.len());
            }
        }
        Ok(())
    }
}

#[inline]
fn packed(bits: &[u8], width: usize, index: usize) -> u32 {
    let rest = &bits[index * width / 8..];
    let word = match rest.first_chunk() {
        Some(word) => u64::from_le_bytes(*word),
        None => rest.iter().rfold(0, |word, byte| word << 8 | u64::from(*byte)),
    };
    (word >> (index * width % 8) & ((1 << width) - 1)) as u32
}

/// Appends up to `groups` groups of eight values, short of those at the very end of `bits`, and says how many.
/// A constant width makes every offset and shift a constant.
fn unpack<const WIDTH: usize>(bits: &[u8], groups: usize, out: &mut Vec<u32>) -> usize {
    let groups = groups.min(bits.len().checked_sub(GROUP_BYTES).map_or(0, |spare| spare / WIDTH.max(1) + 1));
    let start = out.len();
    out.resize(start + groups * 8, 0);
    for (index, values) in out[start..].as_chunks_mut::<8>().0.iter_mut().enumerate() {
        let group = &bits[index * WIDTH..][..GROUP_BYTES];
        *values = std::array::from_fn(|index| packed(group, WIDTH, index));
    }
    groups
}

macro_rules! by_width {
    ($($width:literal)*) => { [$(unpack::<$width>),*] };
}

type Unpack = fn(&[u8], usize, &mut Vec<u32>) -> usize;

const UNPACK: [Unpack; 33] =
    by_width!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32);
