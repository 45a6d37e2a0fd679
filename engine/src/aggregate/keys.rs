//! The keys of a table's groups, column by column.

use std::hash::{BuildHasher, Hasher};
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, ArrayData, ArrayRef, AsArray, ByteView, StringViewArray, make_array};
use datafusion::arrow::buffer::{Buffer, NullBuffer, ScalarBuffer};
use datafusion::arrow::datatypes::{ArrowNativeType, DataType};
use datafusion::common::Result;
use foldhash::fast::RandomState;

/// The type in which keys of `data_type` are kept, if equal keys have equal bits in it. Floats do not: `0.0 = -0.0`.
pub fn kept_as(data_type: &DataType) -> Option<DataType> {
    use DataType::*;
    match data_type {
        Utf8 | LargeUtf8 | Utf8View => Some(Utf8View),
        Boolean | Int8 | Int16 | UInt8 | UInt16 => Some(Int32),
        Int32 | Int64 | UInt32 | UInt64 | Date32 | Time64(_) | Timestamp(..) | Decimal128(..) => {
            Some(data_type.clone())
        }
        _ => None,
    }
}

/// One key of every group.
pub struct Key {
    data_type: DataType,
    values: Box<dyn Values>,
    valid: Vec<bool>,
    has_nulls: bool,
}

impl Key {
    pub fn new(data_type: &DataType) -> Self {
        let values: Box<dyn Values> = match data_type.primitive_width() {
            Some(4) => Box::new(Vec::<i32>::new()),
            Some(8) => Box::new(Vec::<i64>::new()),
            Some(_) => Box::new(Vec::<i128>::new()),
            None => Box::new(Texts::default()),
        };
        Self { data_type: data_type.clone(), values, valid: vec![], has_nulls: false }
    }

    /// Mixes each value into the hash of its row. A NULL counts the same whatever bits lie under it.
    pub fn hash(&self, array: &ArrayRef, hashes: &mut [u64]) {
        let nulls = null_rows(array).map(|row| (row, hashes[row])).collect::<Vec<_>>();
        self.values.hash(array, hashes);
        nulls.into_iter().for_each(|(row, before)| hashes[row] = mix(before, u64::MAX / 3));
    }

    /// Adds a group for each of `rows`.
    pub fn append(&mut self, array: &ArrayRef, rows: &[usize]) {
        self.values.append(array, rows);
        if array.null_count() == 0 {
            return self.valid.resize(self.valid.len() + rows.len(), true);
        }
        self.valid.extend(rows.iter().map(|row| array.is_valid(*row)));
        self.has_nulls |= self.valid[self.valid.len() - rows.len()..].contains(&false);
    }

    /// Adds to `differing` the rows that do not have the key of their group.
    pub fn compare(&self, array: &ArrayRef, groups: &[usize], differing: &mut Vec<usize>) {
        let mut unequal = vec![];
        self.values.compare(array, groups, &mut unequal);
        differing.extend(unequal.into_iter().filter(|row| array.is_valid(*row)));
        if array.null_count() == 0 && !self.has_nulls {
            return;
        }
        let mut is_valid = vec![true; groups.len()];
        null_rows(array).for_each(|row| is_valid[row] = false);
        for (row, (is_valid, group)) in is_valid.into_iter().zip(groups).enumerate() {
            if is_valid != self.valid[*group] {
                differing.push(row);
            }
        }
    }

    pub fn bytes(&self) -> usize {
        self.values.bytes() + self.valid.capacity()
    }

    /// Gives all keys and forgets them.
    pub fn take(&mut self) -> Result<ArrayRef> {
        let valid = std::mem::take(&mut self.valid);
        let nulls = std::mem::take(&mut self.has_nulls).then(|| NullBuffer::from(valid));
        self.values.take(&self.data_type, nulls)
    }
}

fn null_rows(array: &ArrayRef) -> impl Iterator<Item = usize> {
    let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
    nulls.map(|nulls| (!nulls.inner()).set_indices().collect::<Vec<_>>()).into_iter().flatten()
}

/// Keys with no regard to NULLs.
trait Values: Send {
    fn hash(&self, array: &ArrayRef, hashes: &mut [u64]);
    fn append(&mut self, array: &ArrayRef, rows: &[usize]);
    fn compare(&self, array: &ArrayRef, groups: &[usize], unequal: &mut Vec<usize>);
    fn bytes(&self) -> usize;
    fn take(&mut self, data_type: &DataType, nulls: Option<NullBuffer>) -> Result<ArrayRef>;
}

/// Random, so that no file can be made whose keys all collide.
static SEEDS: LazyLock<RandomState> = LazyLock::new(RandomState::default);

/// The hash of a row before its first key.
pub fn seed() -> u64 {
    SEEDS.hash_one(0)
}

#[inline]
pub fn mix(hash: u64, word: u64) -> u64 {
    let product = u128::from(hash ^ word) * 0x9E37_79B9_7F4A_7C15;
    product as u64 ^ (product >> 64) as u64
}

#[inline]
fn mix_wide(hash: u64, bits: u128) -> u64 {
    mix(mix(hash, bits as u64), (bits >> 64) as u64)
}

fn bits<T: ArrowNativeType>(array: &ArrayRef) -> ScalarBuffer<T> {
    let data = array.to_data();
    ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
}

impl<T: ArrowNativeType + Into<i128>> Values for Vec<T> {
    fn hash(&self, array: &ArrayRef, hashes: &mut [u64]) {
        for (hash, value) in hashes.iter_mut().zip(&bits::<T>(array)) {
            let value = (*value).into() as u128;
            *hash = if size_of::<T>() > 8 { mix_wide(*hash, value) } else { mix(*hash, value as u64) };
        }
    }

    fn append(&mut self, array: &ArrayRef, rows: &[usize]) {
        let values = bits::<T>(array);
        self.extend(rows.iter().map(|row| values[*row]));
    }

    fn compare(&self, array: &ArrayRef, groups: &[usize], unequal: &mut Vec<usize>) {
        let kept = self.as_slice();
        for (row, (value, group)) in bits::<T>(array).iter().zip(groups).enumerate() {
            if *value != kept[*group] {
                unequal.push(row);
            }
        }
    }

    fn bytes(&self) -> usize {
        self.capacity() * size_of::<T>()
    }

    fn take(&mut self, data_type: &DataType, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        let data = ArrayData::builder(data_type.clone()).len(self.len()).nulls(nulls);
        Ok(make_array(data.add_buffer(Buffer::from_vec(std::mem::take(self))).build()?))
    }
}

/// Arrow's views, each of which holds a short text whole, and the blocks that the longer ones point into.
#[derive(Default)]
struct Texts {
    views: Vec<u128>,
    blocks: Vec<Vec<u8>>,
}

const INLINE: u32 = 12;
/// Small enough that a slice of the result keeps little else alive.
const BLOCK_BYTES: usize = 64 << 10;

#[inline]
fn pointed(view: u128, blocks: &[impl std::ops::Deref<Target = [u8]>]) -> &[u8] {
    let ByteView { length, buffer_index, offset, .. } = view.into();
    &blocks[buffer_index as usize][offset as usize..][..length as usize]
}

impl Texts {
    /// The view of a copy of `text`, whose view elsewhere is `view`.
    fn keep(&mut self, view: u128, text: &[u8]) -> u128 {
        if self.blocks.last().is_none_or(|block| block.capacity() - block.len() < text.len()) {
            self.blocks.push(Vec::with_capacity(text.len().max(BLOCK_BYTES.min(1024 << self.blocks.len().min(8)))));
        }
        let index = self.blocks.len() - 1;
        let view = ByteView::from(view).with_buffer_index(index as u32).with_offset(self.blocks[index].len() as u32);
        self.blocks[index].extend_from_slice(text);
        view.as_u128()
    }
}

impl Values for Texts {
    fn hash(&self, array: &ArrayRef, hashes: &mut [u64]) {
        let (texts, seeds) = (array.as_string_view(), &*SEEDS);
        for (hash, &view) in hashes.iter_mut().zip(texts.views()) {
            *hash = if view as u32 <= INLINE {
                mix_wide(*hash, view)
            } else {
                let mut hasher = seeds.build_hasher();
                hasher.write(pointed(view, texts.data_buffers()));
                mix(*hash, hasher.finish())
            };
        }
    }

    fn append(&mut self, array: &ArrayRef, rows: &[usize]) {
        let texts = array.as_string_view();
        for &row in rows {
            let view = match texts.views()[row] {
                _ if texts.is_null(row) => 0,
                view if view as u32 <= INLINE => view,
                view => self.keep(view, pointed(view, texts.data_buffers())),
            };
            self.views.push(view);
        }
    }

    fn compare(&self, array: &ArrayRef, groups: &[usize], unequal: &mut Vec<usize>) {
        let (texts, kept) = (array.as_string_view(), self.views.as_slice());
        for (row, (&view, group)) in texts.views().iter().zip(groups).enumerate() {
            let own = kept[*group];
            let is_same = if view as u32 <= INLINE {
                view == own
            } else {
                view as u64 == own as u64 && pointed(view, texts.data_buffers()) == pointed(own, &self.blocks)
            };
            if !is_same {
                unequal.push(row);
            }
        }
    }

    fn bytes(&self) -> usize {
        self.views.capacity() * size_of::<u128>() + self.blocks.iter().map(Vec::capacity).sum::<usize>()
    }

    fn take(&mut self, _: &DataType, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        let Self { views, blocks } = std::mem::take(self);
        let blocks: Vec<_> = blocks.into_iter().map(Buffer::from_vec).collect();
        // SAFETY: each view is a valid array's, either whole or pointed at a copy of the same text.
        Ok(Arc::new(unsafe { StringViewArray::new_unchecked(views.into(), blocks, nulls) }))
    }
}
