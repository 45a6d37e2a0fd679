//! A hash table over some pages of one side, which any number of workers probe at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array, new_empty_array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{concat, take};
use datafusion::common::{Result, internal_err};
use tokio::task::coop::consume_budget;
use tukwila_algebra::Side;

use super::index::{Index, Pairs};
use super::keys::{Coder, same};
use super::output::Output;
use super::page::Page;
use super::plan::{Layout, Origin, Plan, batch_of};
use crate::memory::{footprint, without_repeated_buffers};

pub struct Table {
    plan: Arc<Plan>,
    side: Side,
    /// The payload, and the other keys only if codes must be confirmed.
    rows: RecordBatch,
    /// The rows of old pages come first.
    old_rows: u32,
    coder: Coder,
    index: Index,
    confirm: Confirm,
    /// Which rows had a match before the table was built, and which have one now. Empty if the join does not care.
    matched_before: BooleanBuffer,
    matched: Vec<AtomicBool>,
}

/// Which pairs with equal codes must have their keys compared.
enum Confirm {
    None,
    /// The rows of each chain have the same keys, so its first speaks for all.
    Heads(Vec<ArrayRef>),
    /// Different keys in the table have the same hash.
    All(Vec<ArrayRef>),
}

impl Table {
    pub async fn build(plan: &Arc<Plan>, side: Side, mut pages: Vec<Page>) -> Result<Self> {
        let input = &plan.inputs[side];
        pages.sort_by_key(|page| !page.old);
        let count: usize = pages.iter().map(Page::rows).sum();
        let old_rows = pages.iter().filter(|page| page.old).map(Page::rows).sum::<usize>() as u32;
        let matched_before = Page::matches_of(if plan.tracks(side) { &pages } else { &[] });
        let mut batches = Vec::with_capacity(pages.len());
        for page in pages {
            consume_budget().await;
            batches.push(page.load()?);
        }

        let keys: Vec<_> = batches.iter().map(|batch| input.keys(batch.columns())).collect();
        let coder = Coder::new(&keys, plan.null_equal)?;
        let mut index = Index::new(count, coder.span());
        for (keys, batch) in keys.into_iter().zip(&batches) {
            consume_budget().await;
            index.insert(&coder.codes(&keys, batch.num_rows())?);
        }

        let exact = coder.span().is_some();
        let width = if exact { input.payload_width() } else { input.schema.fields().len() };
        let schema = Arc::new(input.schema.project(&Vec::from_iter(0..width))?);
        // A column at a time, so that only one is ever held twice.
        let pieces = |column| batches.iter().map(|batch| Arc::clone(batch.column(column))).collect::<Vec<_>>();
        let pieces: Vec<_> = (0..width).map(pieces).collect();
        drop(batches);
        let columns = pieces.into_iter().zip(schema.fields()).map(|(pieces, field)| match pieces.as_slice() {
            [] => Ok(new_empty_array(field.data_type())),
            pieces => without_repeated_buffers(concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<_>>())?),
        });
        let rows = batch_of(&schema, columns.collect::<Result<_, _>>()?, count)?;

        let confirm =
            if exact { Confirm::None } else { Confirm::new(input.keys(rows.columns()), &index, count).await? };
        let matched = matched_before.iter().map(AtomicBool::new).collect();
        Ok(Self { plan: Arc::clone(plan), side, rows, old_rows, coder, index, confirm, matched_before, matched })
    }

    pub fn bytes(&self) -> usize {
        footprint(&self.rows) + self.index.bytes() + self.matched.len()
    }

    /// Joins a page of the other side with the table. `last` says that it will meet no other.
    pub async fn probe(&self, page: &mut Page, last: bool, out: &mut Output) -> Result<()> {
        let (plan, side) = (&*self.plan, self.side.other());
        let batch = page.load()?;
        let keys = plan.inputs[side].keys(batch.columns());
        let skip = if page.old { self.old_rows } else { 0 };
        let mut cursors = self.index.find(&self.coder.codes(&keys, batch.num_rows())?, skip);
        if let Confirm::Heads(kept) = &self.confirm {
            cursors = confirm(cursors, &keys, kept)?;
        }

        let before = Page::matches_of(if plan.tracks(side) { std::slice::from_ref(page) } else { &[] });
        let mut matched = vec![false; before.len()];
        let certain = plan.residual.is_none() && !matches!(self.confirm, Confirm::All(_));
        if certain && !plan.gives_pairs() {
            self.mark_chains(&std::mem::take(&mut cursors), &mut matched);
        }
        while !cursors.is_empty() {
            consume_budget().await;
            let pairs = self.matches(self.candidates(&mut cursors, skip), &batch, &keys)?;
            if plan.tracks(side) {
                pairs.probe.iter().for_each(|row| matched[*row as usize] = true);
            }
            if plan.tracks(self.side) {
                pairs.build.iter().for_each(|row| _ = self.mark(*row));
            }
            if plan.gives_pairs() {
                out.push(self.gather(&plan.output, &pairs, &batch)?).await?;
            } else if plan.tracks(side) {
                let open = BooleanBuffer::collect_bool(cursors.len(), |at| !matched[cursors.probe[at] as usize]);
                cursors = cursors.filter(&open);
            }
        }

        if plan.tracks(side) {
            let now = &before | &BooleanBuffer::collect_bool(matched.len(), |row| matched[row]);
            out.singles(side, &batch, &before, &now, last).await?;
            page.matched = Some(now);
        }
        consume_budget().await;
        Ok(())
    }

    /// Gives what is due of the table's own rows once all probing is done, and says which have a match.
    pub async fn conclude(&self, last: bool, out: &mut Output) -> Result<BooleanBuffer> {
        let now = BooleanBuffer::collect_bool(self.matched.len(), |row| self.matched[row].load(Relaxed));
        for start in (0..now.len()).step_by(self.plan.batch_rows) {
            consume_budget().await;
            let len = self.plan.batch_rows.min(now.len() - start);
            let (before, now) = (self.matched_before.slice(start, len), now.slice(start, len));
            out.singles(self.side, &self.rows.slice(start, len), &before, &now, last).await?;
        }
        Ok(now)
    }

    /// Notes the matches of a join that gives no pairs and tests none. No chain is walked twice: its first marked row
    /// shows that the rest are marked too, or are being marked by another worker.
    fn mark_chains(&self, heads: &Pairs, matched: &mut [bool]) {
        if self.plan.tracks(self.side) {
            heads.build.iter().for_each(|head| _ = self.index.chain(*head).all(|row| self.mark(row)));
        } else {
            heads.probe.iter().for_each(|row| matched[*row as usize] = true);
        }
    }

    /// Whether this is the row's first match. Reading first keeps workers from fighting over a cache line.
    fn mark(&self, row: u32) -> bool {
        let matched = &self.matched[row as usize];
        let first = !matched.load(Relaxed);
        if first {
            matched.store(true, Relaxed);
        }
        first
    }

    /// About a batch of the pairs that `cursors` lead to.
    fn candidates(&self, cursors: &mut Pairs, skip: u32) -> Pairs {
        if !self.plan.gives_pairs() && self.plan.tracks(self.side) {
            self.index.walk_open(cursors, self.plan.batch_rows, skip, |row| self.matched[row as usize].load(Relaxed))
        } else {
            self.index.walk(cursors, self.plan.batch_rows, skip)
        }
    }

    /// The candidates that really match.
    fn matches(&self, mut pairs: Pairs, batch: &RecordBatch, keys: &[ArrayRef]) -> Result<Pairs> {
        if let Confirm::All(kept) = &self.confirm {
            pairs = confirm(pairs, keys, kept)?;
        }
        match &self.plan.residual {
            Some((residual, layout)) if !pairs.is_empty() => {
                let passed = residual.test(&self.gather(layout, &pairs, batch)?)?;
                Ok(pairs.filter(passed.values()))
            }
            _ => Ok(pairs),
        }
    }

    fn gather(&self, layout: &Layout, pairs: &Pairs, batch: &RecordBatch) -> Result<RecordBatch> {
        let (probe, build) = (Rows::new(&pairs.probe, batch.num_rows()), Rows::new(&pairs.build, self.rows.num_rows()));
        layout.fill(pairs.len(), |origin, _| match origin {
            Origin::Column(side, column) if side == self.side => build.of(self.rows.column(column)),
            Origin::Column(_, column) => probe.of(batch.column(column)),
            Origin::Mark => internal_err!("a pair of rows has no mark"),
        })
    }
}

impl Confirm {
    async fn new(keys: Vec<ArrayRef>, index: &Index, rows: usize) -> Result<Self> {
        const STRIDE: usize = 1 << 13;
        for start in (0..if index.is_unique() { 0 } else { rows }).step_by(STRIDE) {
            consume_budget().await;
            let stride = start as u32..rows.min(start + STRIDE) as u32;
            let (probe, build) = stride.filter_map(|row| Some((row, index.chain(row).nth(1)?))).unzip();
            let neighbours = Pairs { probe, build };
            if neighbours.len() != confirm(neighbours, &keys, &keys)?.len() {
                return Ok(Confirm::All(keys));
            }
        }
        Ok(Confirm::Heads(keys))
    }
}

/// The pairs whose keys are the same.
fn confirm(pairs: Pairs, probe_keys: &[ArrayRef], build_keys: &[ArrayRef]) -> Result<Pairs> {
    let (probe, build) = (Rows::new(&pairs.probe, probe_keys[0].len()), Rows::new(&pairs.build, build_keys[0].len()));
    let keys = probe_keys.iter().zip(build_keys).map(|(these, those)| Ok((probe.of(these)?, build.of(those)?)));
    let same = same(keys, pairs.len())?;
    Ok(pairs.filter(&same))
}

/// A choice of rows from a batch.
enum Rows {
    /// Each once and in order, so that columns pass through without a copy.
    All,
    Some(UInt32Array),
}

impl Rows {
    fn new(rows: &[u32], of: usize) -> Self {
        if rows.iter().copied().eq(0..of as u32) { Rows::All } else { Rows::Some(rows.to_vec().into()) }
    }

    fn of(&self, column: &ArrayRef) -> Result<ArrayRef> {
        match self {
            Rows::All => Ok(Arc::clone(column)),
            Rows::Some(rows) => Ok(take(column, rows, None)?),
        }
    }
}
