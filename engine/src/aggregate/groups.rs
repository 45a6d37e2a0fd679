//! Numbers the distinct keys of a table, in the order of their first rows.
//!
//! A batch is looked up by 32 bits of its hashes alone, and its keys are then compared column by column, so that each loop
//! is short and has one type. The few rows that met another group's code try again with the next code of their hash. A
//! group has the first of its codes that was free, and no code is given back, so every row of it arrives there.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, UInt64Array};
use datafusion::arrow::compute::take_arrays;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;

use super::keys::{Key, mix, seed};

pub struct Groups {
    keys: Vec<Key>,
    hashes: Vec<u64>,
    /// A power of two of them, probed in a line.
    slots: Vec<Slot>,
}

#[derive(Clone, Copy, Default)]
struct Slot {
    code: u32,
    /// One more than the group's number, or zero.
    mark: u32,
}

impl Groups {
    pub fn new(types: &[DataType]) -> Self {
        Self { keys: types.iter().map(Key::new).collect(), hashes: vec![], slots: vec![Slot::default(); 1024] }
    }

    pub fn len(&self) -> usize {
        self.hashes.len()
    }

    pub fn bytes(&self) -> usize {
        self.keys.iter().map(Key::bytes).sum::<usize>() + 8 * (self.hashes.capacity() + self.slots.len())
    }

    pub fn hash(&self, keys: &[ArrayRef]) -> Vec<u64> {
        let mut hashes = vec![seed(); keys[0].len()];
        self.keys.iter().zip(keys).for_each(|(key, array)| key.hash(array, &mut hashes));
        hashes
    }

    /// The group of each row, which is added if it is new.
    pub fn find(&mut self, keys: &[ArrayRef], hashes: &[u64]) -> Result<Vec<usize>> {
        self.find_by(keys, hashes, 0)
    }

    fn find_by(&mut self, keys: &[ArrayRef], hashes: &[u64], attempt: u64) -> Result<Vec<usize>> {
        let (mut groups, mut firsts) = (Vec::with_capacity(hashes.len()), vec![]);
        // A quarter of the least table, so that it need not be made ready for a whole batch of new groups.
        for run in hashes.chunks(256) {
            let known = self.len() + firsts.len();
            if 2 * known > self.slots.len() {
                self.grow();
            }
            let (slots, mut next) = (self.slots.as_mut_slice(), known as u32);
            let rows = run.iter().zip(groups.len()..);
            groups.extend(rows.map(|(hash, row)| {
                let code = (mix(*hash, attempt) >> 32) as u32;
                let slot = place(slots, code);
                if slot.mark == 0 {
                    next += 1;
                    *slot = Slot { code, mark: next };
                    firsts.push(row);
                }
                slot.mark as usize - 1
            }));
        }
        self.hashes.extend(firsts.iter().map(|row| hashes[*row]));
        let mut strays = vec![];
        for (key, array) in self.keys.iter_mut().zip(keys) {
            key.append(array, &firsts);
            if firsts.len() < hashes.len() {
                key.compare(array, &groups, &mut strays);
            }
        }
        if !strays.is_empty() {
            strays.sort_unstable();
            strays.dedup();
            let keys = take_arrays(keys, &UInt64Array::from_iter_values(strays.iter().map(|row| *row as u64)), None)?;
            let hashes: Vec<_> = strays.iter().map(|row| hashes[*row]).collect();
            let found = self.find_by(&keys, &hashes, attempt + 1)?;
            strays.into_iter().zip(found).for_each(|(row, group)| groups[row] = group);
        }
        Ok(groups)
    }

    fn grow(&mut self) {
        let factor = if self.slots.len() < 1 << 16 { 4 } else { 2 };
        let mut slots = vec![Slot::default(); factor * self.slots.len()];
        for slot in self.slots.iter().filter(|slot| slot.mark != 0) {
            *place(&mut slots, slot.code) = *slot;
        }
        self.slots = slots;
    }

    /// Gives the keys of all groups, then their hashes, and forgets them.
    pub fn take(&mut self) -> Result<Vec<ArrayRef>> {
        self.slots.truncate(1 << 17);
        self.slots.shrink_to_fit();
        self.slots.fill(Slot::default());
        let hashes = Arc::new(UInt64Array::from(std::mem::take(&mut self.hashes))) as ArrayRef;
        self.keys.iter_mut().map(Key::take).chain([Ok(hashes)]).collect()
    }
}

/// The slot that has `code`, or the free one where it belongs.
#[inline]
fn place(slots: &mut [Slot], code: u32) -> &mut Slot {
    let mut at = ((u64::from(code) * slots.len() as u64) >> 32) as usize;
    while slots[at].code != code && slots[at].mark != 0 {
        at = (at + 1) & (slots.len() - 1);
    }
    &mut slots[at]
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::{Int64Array, StringViewArray};

    use super::*;

    #[test]
    fn keys_whose_hashes_collide_stay_apart() {
        let long = ["a text that is too long for a view, 1", "a text that is too long for a view, 2"].map(Some);
        let texts = StringViewArray::from(vec![long[0], long[1], Some(""), None, Some(""), long[1], None, Some("")]);
        let numbers = Int64Array::from(vec![Some(1), Some(1), Some(0), Some(0), None, Some(1), Some(0), None]);
        let keys = [Arc::new(texts) as ArrayRef, Arc::new(numbers)];
        let mut groups = Groups::new(&[DataType::Utf8View, DataType::Int64]);
        for _ in 0..2 {
            assert_eq!(groups.find(&keys, &[0; 8]).unwrap(), [0, 1, 2, 3, 4, 1, 3, 4]);
        }
    }
}
