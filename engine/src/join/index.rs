//! Finds the rows of a table that have a given code.
//!
//! Rows of one code form a chain from the newest to the oldest. A *link* is a row's number plus one, so that fresh
//! memory is an empty index, and so that one comparison ends a walk at the end of a chain or at any row.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use datafusion::arrow::buffer::BooleanBuffer;
use foldhash::fast::RandomState;

use super::keys::NO_CODE;

pub struct Index {
    heads: Heads,
    /// For each row, a link to the next of its chain. Only [`Index::walk_open`] changes one.
    next: Vec<AtomicU32>,
    unique: bool,
}

/// For each code, a link to its newest row.
enum Heads {
    Direct(Vec<u32>),
    /// Open addressing, at most half full. A slot is the two halves of a code, and a link.
    Hashed {
        slots: Vec<[u32; 3]>,
        hasher: RandomState,
    },
}

/// The most that an index takes for each row, beyond a small direct array.
pub const BYTES_PER_ROW: usize = 32;
/// A direct array of this many links stays in a core's cache, however few rows it holds.
const SMALL_SPAN: usize = 1 << 17;

impl Index {
    /// An empty index for `rows` rows, whose codes are below `span` if that is known.
    pub fn new(rows: usize, span: Option<u64>) -> Self {
        let affordable = SMALL_SPAN.max(rows * (BYTES_PER_ROW / size_of::<u32>() - 1));
        let heads = match span {
            Some(span) if span <= affordable as u64 => Heads::Direct(vec![0; span as usize]),
            _ => Heads::Hashed { slots: vec![[0; 3]; 2 * rows + 64], hasher: RandomState::default() },
        };
        Self { heads, next: Vec::with_capacity(rows), unique: true }
    }

    /// Adds the next rows.
    pub fn insert(&mut self, codes: &[u64]) {
        let links = codes.iter().zip(self.next.len() as u32 + 1..);
        let first = self.next.len();
        match &mut self.heads {
            Heads::Direct(heads) => self.next.extend(links.map(|(code, link)| {
                let head = usize::try_from(*code).ok().and_then(|code| heads.get_mut(code));
                AtomicU32::new(head.map_or(0, |head| std::mem::replace(head, link)))
            })),
            Heads::Hashed { slots, hasher } => self.next.extend(links.map(|(&code, link)| {
                if code == NO_CODE {
                    return AtomicU32::new(0);
                }
                let slot = slot_of(code, slots, hasher);
                AtomicU32::new(std::mem::replace(&mut slots[slot], [code as u32, (code >> 32) as u32, link])[2])
            })),
        }
        self.unique &= self.next[first..].iter_mut().fold(0, |any, link| any | *link.get_mut()) == 0;
    }

    /// Pairs each of `codes` with the newest row that has it, unless that is among the first `skip`.
    pub fn find(&self, codes: &[u64], skip: u32) -> Pairs {
        let rows = codes.iter().zip(0..);
        match &self.heads {
            Heads::Direct(heads) => {
                let head =
                    |code: u64| usize::try_from(code).ok().and_then(|code| heads.get(code)).map_or(0, |link| *link);
                Pairs::linked(rows.map(|(code, row)| (row, head(*code))), codes.len(), skip)
            }
            Heads::Hashed { slots, hasher } => {
                Pairs::linked(rows.map(|(code, row)| (row, slots[slot_of(*code, slots, hasher)][2])), codes.len(), skip)
            }
        }
    }

    /// Takes up to `most` pairs from `cursors`, and moves each cursor that it takes on down its chain, until that ends
    /// or reaches the first `skip` rows. The cursors are a queue, which keeps the loads of many chains in flight.
    pub fn walk(&self, cursors: &mut Pairs, most: usize, skip: u32) -> Pairs {
        let mut pairs = std::mem::take(cursors);
        if self.unique {
            return pairs;
        }
        let (mut taken, mut end) = (0, pairs.len());
        let Pairs { probe, build } = &mut pairs;
        probe.resize(end + most, 0);
        build.resize(end + most, 0);
        while taken < end.min(most) {
            let link = self.after(build[taken]);
            (probe[end], build[end]) = (probe[taken], link.wrapping_sub(1));
            end += usize::from(link > skip);
            taken += 1;
        }
        *cursors = Pairs { probe: probe[taken..end].to_vec(), build: build[taken..end].to_vec() };
        probe.truncate(taken);
        build.truncate(taken);
        pairs
    }

    /// As `walk`, for a join that needs only one match for each row of the table, and has then `closed` it for good.
    /// Closed rows are cut out of their chains, and the cursors go one after another, so that each meets only the rows
    /// that the others have left. Workers may race to cut: whichever link stays, it skips only closed rows.
    pub fn walk_open(&self, cursors: &mut Pairs, most: usize, skip: u32, closed: impl Fn(u32) -> bool) -> Pairs {
        let mut pairs = Pairs::default();
        while pairs.len() < most
            && let Some((probe, row)) = cursors.probe.pop().zip(cursors.build.pop())
        {
            if !closed(row) {
                pairs.push(probe, row);
            }
            let open = self.chain(row).skip(1).find(|next| !closed(*next)).map_or(0, |next| next + 1);
            if open != self.after(row) {
                self.next[row as usize].store(open, Relaxed);
            }
            if open > skip {
                cursors.push(probe, open - 1);
            }
        }
        pairs
    }

    /// `row` and the rest of its chain.
    pub fn chain(&self, row: u32) -> impl Iterator<Item = u32> {
        std::iter::successors(Some(row), |row| self.after(*row).checked_sub(1))
    }

    fn after(&self, row: u32) -> u32 {
        self.next[row as usize].load(Relaxed)
    }

    pub fn is_unique(&self) -> bool {
        self.unique
    }

    pub fn bytes(&self) -> usize {
        size_of_val(self.next.as_slice())
            + match &self.heads {
                Heads::Direct(heads) => size_of_val(heads.as_slice()),
                Heads::Hashed { slots, .. } => size_of_val(slots.as_slice()),
            }
    }
}

/// The slot that holds `code`, or else the empty one where it belongs.
#[inline]
fn slot_of(code: u64, slots: &[[u32; 3]], hasher: &RandomState) -> usize {
    let mut slot = ((u128::from(hasher.hash_one(code)) * slots.len() as u128) >> 64) as usize;
    loop {
        let [low, high, link] = slots[slot];
        if (link == 0) | (u64::from(high) << 32 | u64::from(low) == code) {
            return slot;
        }
        slot = if slot + 1 == slots.len() { 0 } else { slot + 1 };
    }
}

/// Rows of a probe batch, each with a row of the table.
#[derive(Default)]
pub struct Pairs {
    pub probe: Vec<u32>,
    pub build: Vec<u32>,
}

impl Pairs {
    /// Those of at most `most` candidates whose link is past the first `skip` rows.
    #[inline]
    fn linked(candidates: impl Iterator<Item = (u32, u32)>, most: usize, skip: u32) -> Self {
        let (mut probe, mut build, mut len) = (vec![0; most], vec![0; most], 0);
        for (row, link) in candidates {
            (probe[len], build[len]) = (row, link.wrapping_sub(1));
            len += usize::from(link > skip);
        }
        probe.truncate(len);
        build.truncate(len);
        Self { probe, build }
    }

    pub fn len(&self) -> usize {
        self.probe.len()
    }

    pub fn is_empty(&self) -> bool {
        self.probe.is_empty()
    }

    fn push(&mut self, probe: u32, build: u32) {
        self.probe.push(probe);
        self.build.push(build);
    }

    pub fn filter(self, keep: &BooleanBuffer) -> Self {
        if keep.count_set_bits() == self.len() {
            return self;
        }
        let (probe, build) = keep.set_indices().map(|pair| (self.probe[pair], self.build[pair])).unzip();
        Self { probe, build }
    }
}
