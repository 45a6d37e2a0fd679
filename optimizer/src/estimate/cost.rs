//! What it costs, in seconds, to get a relation's rows, and how keys change that.

use tukwila_algebra::{Link, Reading, Rel, Scan};

use super::Estimate;
use crate::exprs::cast_column;
use crate::knowledge::Knowledge;
use crate::pushdown::database_of;

// A database's own work, from PostgreSQL 15 on one core with its tables in memory.
const SCAN_ROW: f64 = 70e-9;
const SEND_VALUE: f64 = 90e-9;
const LOOK_UP_KEY: f64 = 1.5e-6;
const PARSE_KEY: f64 = 0.3e-6;
const JOIN_ROW: f64 = 250e-9;
/// For each row, and again for each aggregate of it.
const GROUP_ROW: f64 = 100e-9;
const MAKE_GROUP: f64 = 700e-9;
/// With more groups than this, its parallel workers gain nothing.
const FEW_GROUPS: f64 = 10_000.0;
/// At most, to join, group or sort a row.
const WORK_ROW: f64 = 1.5e-6;
/// How much more a row costs through an index than in a scan.
const INDEXED_ROW_FACTOR: f64 = 8.0;
const KEY_BYTES: f64 = 8.0;

// An API's usual page, the keys in one lookup, and the requests that it takes at once.
const PAGE_ROWS: f64 = 100.0;
const LOOKUP_KEYS: f64 = 20.0;
const PARALLEL_REQUESTS: f64 = 4.0;

/// Over a link this wide the source's own work is the limit, and a table is read over two connections or more.
const WIDE_LINK: f64 = 100e6;
/// Work that takes a database less than this is left to it in any case.
const BRIEF_WORK: f64 = 0.05;

/// Decoding, keeping and joining a row here, and each byte of it.
const LOCAL_ROW: f64 = 10e-9;
const LOCAL_BYTE: f64 = 0.5e-9;

/// The cost of one input of a join, with no keys.
#[derive(Debug, Clone, Default)]
pub struct Cost {
    /// Passes whether or not the input is waiting for keys: a download, or a fragment that is already running.
    pub background: f64,
    /// A database may well work this long before it sends its first row.
    pub silence: f64,
    round_trip: f64,
    /// At the source, going through rows. Only keys on an indexed column shrink it.
    search: f64,
    /// From the source to here. Any keys shrink it.
    transfer: f64,
    /// For each key that is sent, and again if it is looked up.
    send_key: f64,
    look_up_key: f64,
    indexed_row_factor: f64,
    pub local: f64,
}

/// Keys as the cost of their target sees them.
#[derive(Debug, Clone, Copy)]
pub struct Shipment {
    pub keys: f64,
    /// The share of rows that have one of them.
    pub share: f64,
    pub indexed: bool,
}

impl Cost {
    /// Whether a source does work that keys could spare it.
    pub fn is_remote(&self) -> bool {
        self.send_key > 0.0
    }

    /// Seconds from asking to the last row.
    pub fn fetch(&self, shipments: &[Shipment]) -> f64 {
        let look_up =
            |keys: &Shipment| keys.keys * self.look_up_key + self.search * keys.share * self.indexed_row_factor;
        let search = shipments.iter().filter(|keys| keys.indexed).map(look_up).fold(self.search, f64::min);
        let sent: f64 = shipments.iter().map(|keys| keys.keys * self.send_key).sum();
        self.round_trip + sent + search + self.transfer * share(shipments)
    }
}

pub fn share(shipments: &[Shipment]) -> f64 {
    shipments.iter().map(|keys| keys.share).product()
}

/// Until a link has been measured, its length is the best hint of its width.
fn bytes_per_second(link: Option<Link>) -> f64 {
    let Some(link) = link else { return 1e9 };
    link.bytes_per_second.unwrap_or(match link.round_trip.as_millis() {
        0..4 => 400e6,
        4..12 => 50e6,
        _ => 12.5e6,
    })
}

fn transfer(reply: &Estimate, link: Option<Link>) -> f64 {
    let values = reply.rows * (reply.columns.len() + 1) as f64;
    values * SEND_VALUE + (reply.bytes() + values * 2.0) / bytes_per_second(link)
}

impl Knowledge {
    /// Whether a database next door would take much longer to join and group the rows of `rel` than to send them here.
    pub fn is_quicker_here(&self, rel: &Rel) -> bool {
        let link = database_of(rel).and_then(|table| table.source.link());
        let has = |test: fn(&Rel) -> bool| rel.nodes().any(test);
        let may_stop_early = has(|node| matches!(node, Rel::Limit { .. } | Rel::Sort { fetch: Some(_), .. }))
            && !has(|node| matches!(node, Rel::Aggregate { .. }));
        if bytes_per_second(link) < WIDE_LINK || may_stop_early {
            return false;
        }
        let work: f64 = rel.nodes().map(|node| self.work(node)).sum();
        let tables = rel.nodes().filter(|node| matches!(node, Rel::Scan(_)));
        work > BRIEF_WORK
            && work + transfer(&self.estimate(rel), link)
                > 1.5 * tables.map(|scan| transfer(&self.estimate(scan), link) / 2.0).sum::<f64>()
    }

    /// A database's time for one node, given its inputs.
    fn work(&self, node: &Rel) -> f64 {
        let rows = |rel: &Rel| self.estimate(rel).rows;
        match node {
            Rel::Join(join) => {
                let (left, right) = (rows(&join.left), rows(&join.right));
                ((left + right) * JOIN_ROW).min(left.min(right) * LOOK_UP_KEY + rows(node) * JOIN_ROW)
            }
            Rel::Aggregate { input, groups, aggregates } if !groups.is_empty() => {
                let (groups, passes) = (rows(node), (1 + aggregates.len()) as f64);
                let workers = if groups < FEW_GROUPS { 2.0 } else { 1.0 };
                (rows(input) * passes * GROUP_ROW + groups * MAKE_GROUP) / workers
            }
            _ => 0.0,
        }
    }

    /// The cost of `rel`, which is estimated as `estimate`.
    pub fn cost(&self, rel: &Rel, estimate: &Estimate) -> Cost {
        let mut cost = Cost { local: estimate.rows * LOCAL_ROW + estimate.bytes() * LOCAL_BYTE, ..Cost::default() };
        self.add_cost(rel, &mut cost);
        cost
    }

    fn add_cost(&self, rel: &Rel, cost: &mut Cost) {
        if let Some(table) = database_of(rel) {
            let (link, reply) = (table.source.link(), self.estimate(rel));
            cost.round_trip += link.map_or(0.0, |link| link.round_trip.as_secs_f64());
            let searched: f64 = rel.scans().map(|scan| self.rows_searched(scan)).sum();
            cost.search += searched * SCAN_ROW;
            let holds_back =
                rel.nodes().any(|it| matches!(it, Rel::Aggregate { .. } | Rel::Sort { .. } | Rel::Join(_)));
            cost.silence = cost.silence.max(if holds_back { searched * WORK_ROW } else { 0.0 });
            cost.transfer += transfer(&reply, link);
            cost.send_key = cost.send_key.max(PARSE_KEY + KEY_BYTES / bytes_per_second(link));
            (cost.look_up_key, cost.indexed_row_factor) = (LOOK_UP_KEY, INDEXED_ROW_FACTOR);
            return;
        }
        match rel {
            Rel::Scan(scan) => {
                let Some(link) = scan.table.source.link() else { return };
                let (round_trip, table) = (link.round_trip.as_secs_f64().max(1e-3), self.table(scan));
                if scan.table.source.reading() == Reading::Pages {
                    let request = round_trip / PARALLEL_REQUESTS;
                    cost.round_trip += round_trip;
                    cost.search += self.rows_searched(scan) / PAGE_ROWS * request;
                    (cost.send_key, cost.look_up_key, cost.indexed_row_factor) = (1e-9, request / LOOKUP_KEYS, 1.0);
                } else {
                    let whole = scan.table.description.bytes.filter(|_| scan.table.source.reading() == Reading::Whole);
                    let download = round_trip + whole.unwrap_or(table.bytes()) / bytes_per_second(Some(link));
                    cost.background = cost.background.max(download);
                }
            }
            Rel::Stored(stored) => cost.background = cost.background.max(self.result(stored.fragment).ready),
            rel => rel.inputs().into_iter().for_each(|input| self.add_cost(input, cost)),
        }
    }

    /// The rows that a source goes through, in terms of a plain scan: fewer if an index serves a filter or keys.
    fn rows_searched(&self, scan: &Scan) -> f64 {
        let table = self.table(scan);
        let indexed = |name: &str| scan.position(name).is_some_and(|at| scan.table.description.columns[at].indexed);
        let by_filter = scan.filters.iter().filter(|filter| crate::exprs::names(filter).into_iter().all(indexed));
        let by_keys = scan.keys.iter().filter(|keys| cast_column(&keys.expr).is_some_and(indexed)).filter_map(|keys| {
            Some(table.spread(&keys.expr)?.share_among(self.result(keys.from).estimate.columns.get(&keys.column)?))
        });
        let share = by_filter.map(|filter| table.selectivity(filter)).chain(by_keys).fold(1.0, f64::min);
        table.rows * (share * INDEXED_ROW_FACTOR).min(1.0)
    }
}
