//! Relations as bytes. Expressions are DataFusion's protobuf, and columns, rows and keys are Arrow IPC.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::ipc::CompressionType;
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use datafusion::common::{Result, internal_datafusion_err, internal_err};
use datafusion::execution::{FunctionRegistry, SessionState, TaskContext};
use datafusion::logical_expr::{Expr, SortExpr};
use datafusion_proto::bytes::Serializeable;
use itertools::Itertools;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tukwila_algebra::{
    Col, FragmentId, Join, JoinKind, KeyFilter, KeySet, Rel, Request, Scan, Side, Stored, Table, schema_of,
};
use tukwila_engine::memory::compact;
use tukwila_engine::scheduler::remote::{Crew, Site};

pub type Blob = Vec<u8>;

#[derive(Serialize, Deserialize)]
pub struct Node {
    operator: Operator,
    columns: Blob,
    /// As [`Rel::exprs`] lists them.
    exprs: Vec<Blob>,
    keys: Vec<Keys>,
    inputs: Vec<Node>,
}

#[derive(Serialize, Deserialize)]
enum Operator {
    Scan {
        reads: Blob,
        positions: Vec<usize>,
        limit: Option<usize>,
    },
    Filter,
    Project,
    Join {
        kind: Kind,
        pairs: usize,
        null_equal: bool,
        builds_left: Option<bool>,
        number: usize,
        rows: Option<f64>,
    },
    Aggregate {
        groups: usize,
    },
    /// For each key, whether it ascends and whether NULLs come first.
    Sort {
        directions: Vec<(bool, bool)>,
        fetch: Option<usize>,
    },
    Limit {
        skip: usize,
        fetch: Option<usize>,
    },
    Union,
    Request {
        number: usize,
        rows: Option<f64>,
    },
    Stored {
        fragment: usize,
        there: Blob,
    },
}

#[derive(Serialize, Deserialize)]
enum Kind {
    Inner,
    Left,
    Full,
    Semi,
    Anti,
    NotIn,
    Mark(Blob),
}

#[derive(Serialize, Deserialize)]
struct Keys {
    expr: Blob,
    from: usize,
    values: Blob,
}

/// Every worker gets a copy of a key set. A larger one is left out, which only lets more rows reach the join.
const MOST_KEYS: usize = 4_000_000;

pub fn pack(value: &impl Serialize) -> Result<Blob> {
    postcard::to_vec(value).map_err(|error| internal_datafusion_err!("cannot write a message: {error}"))
}

pub fn unpack<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes_exact(bytes)
        .map_err(|error| internal_datafusion_err!("a message is from another build: {error}"))
}

pub fn pack_rows(schema: &SchemaRef, batches: impl IntoIterator<Item = RecordBatch>) -> Result<Blob> {
    let options = IpcWriteOptions::default().try_with_compression(Some(CompressionType::LZ4_FRAME))?;
    let mut writer = StreamWriter::try_new_with_options(vec![], schema, options)?;
    for batch in batches {
        writer.write(&compact(batch)?)?;
    }
    Ok(writer.into_inner()?)
}

pub fn unpack_rows(bytes: &[u8]) -> Result<(SchemaRef, Vec<RecordBatch>)> {
    let reader = StreamReader::try_new(bytes, None)?;
    Ok((reader.schema(), reader.try_collect()?))
}

pub fn pack_columns(columns: &[Col]) -> Result<Blob> {
    pack_rows(&schema_of(columns), [])
}

pub fn unpack_columns(bytes: &[u8]) -> Result<Vec<Col>> {
    Ok(columns_of(&unpack_rows(bytes)?.0))
}

fn columns_of(schema: &SchemaRef) -> Vec<Col> {
    schema.fields().iter().cloned().map(Col::of_field).collect()
}

/// The functions that a worker has.
pub fn stock(site: &Site, crew: &Crew) -> Arc<TaskContext> {
    let mut session = SessionState::clone(site.session());
    crew.own_functions.iter().for_each(|name| drop(session.deregister_udf(name)));
    session.task_ctx()
}

/// Whether the expressions of this node alone come out of their bytes just as they went in. A function that was made
/// for one query does not.
pub fn travels(node: &Rel, context: &TaskContext) -> bool {
    let mut exprs = node.exprs().into_iter().chain(node.keys().iter().map(|keys| &keys.expr));
    exprs.all(|expr| expr.to_bytes().and_then(|it| Expr::from_bytes_with_ctx(&it, context)).is_ok_and(|it| it == *expr))
}

impl Node {
    pub fn of(rel: &Rel) -> Result<Self> {
        let operator = match rel {
            Rel::Scan(Scan { reads, limit, .. }) => {
                let (reads, positions): (Vec<_>, _) = reads.iter().cloned().unzip();
                Operator::Scan { reads: pack_columns(&reads)?, positions, limit: *limit }
            }
            Rel::Filter { .. } => Operator::Filter,
            Rel::Project { .. } => Operator::Project,
            Rel::Join(join) => Operator::Join {
                kind: Kind::of(&join.kind)?,
                pairs: join.on.len(),
                null_equal: join.null_equal,
                builds_left: join.build.map(|side| side == Side::Left),
                number: join.number,
                rows: join.estimated_rows,
            },
            Rel::Aggregate { groups, .. } => Operator::Aggregate { groups: groups.len() },
            Rel::Sort { order, fetch, .. } => Operator::Sort {
                directions: order.iter().map(|key| (key.asc, key.nulls_first)).collect(),
                fetch: *fetch,
            },
            Rel::Limit { skip, fetch, .. } => Operator::Limit { skip: *skip, fetch: *fetch },
            Rel::Union { .. } => Operator::Union,
            Rel::Request(request) => Operator::Request { number: request.number, rows: request.estimated_rows },
            Rel::Stored(Stored { fragment, columns, .. }) => {
                let there = columns.iter().map(|(_, there)| there.clone()).collect_vec();
                Operator::Stored { fragment: fragment.0, there: pack_columns(&there)? }
            }
            Rel::Opaque(_) => return internal_err!("an operator that stays on the coordinator was sent to workers"),
        };
        Ok(Self {
            operator,
            columns: pack_columns(&rel.columns())?,
            exprs: rel.exprs().into_iter().map(|expr| expr.to_bytes().map(Vec::from)).try_collect()?,
            keys: rel.keys().iter().filter_map(|keys| Keys::of(keys).transpose()).try_collect()?,
            inputs: rel.inputs().into_iter().map(Self::of).try_collect()?,
        })
    }

    /// `tables` are by the number of the request. One that is missing has no rows for this worker.
    pub fn rel(&self, tables: &HashMap<usize, Arc<Table>>, context: &TaskContext) -> Result<Rel> {
        self.within(None, tables, context)
    }

    fn within<'t>(
        &self,
        mut table: Option<&'t Arc<Table>>,
        tables: &'t HashMap<usize, Arc<Table>>,
        context: &TaskContext,
    ) -> Result<Rel> {
        let columns = unpack_columns(&self.columns)?;
        if let Operator::Request { number, .. } = &self.operator {
            table = tables.get(number);
            if table.is_none() {
                return Ok(Rel::empty(columns));
            }
        }
        let mut exprs: Vec<_> = self.exprs.iter().map(|expr| Expr::from_bytes_with_ctx(expr, context)).try_collect()?;
        let keys = self.keys.iter().map(|keys| keys.filter(context)).try_collect()?;
        let mut inputs: Vec<_> = self.inputs.iter().map(|input| input.within(table, tables, context)).try_collect()?;
        let malformed = || internal_datafusion_err!("a plan from the coordinator is malformed");
        let mut last = || inputs.pop().map(Box::new).ok_or_else(malformed);
        Ok(match self.operator {
            Operator::Scan { ref reads, ref positions, limit } => {
                let reads = unpack_columns(reads)?.into_iter().zip(positions.iter().copied()).collect();
                let table = Arc::clone(table.ok_or_else(malformed)?);
                Rel::Scan(Scan { table, reads, output: columns, filters: exprs, keys, limit })
            }
            Operator::Filter => Rel::Filter { input: last()?, predicates: exprs },
            Operator::Project => Rel::Project { input: last()?, columns: columns.into_iter().zip(exprs).collect() },
            Operator::Join { ref kind, pairs, null_equal, builds_left, number, rows } => {
                let (right, left, residual) = (*last()?, *last()?, exprs.split_off(2 * pairs));
                let build = builds_left.map(|is_left| if is_left { Side::Left } else { Side::Right });
                let join = Join::new(kind.join_kind()?, left, right, exprs.into_iter().tuples().collect(), residual);
                Rel::Join(Box::new(Join { null_equal, output: columns, build, number, estimated_rows: rows, ..join }))
            }
            Operator::Aggregate { groups: count } => {
                let mut groups = columns.into_iter().zip(exprs).collect_vec();
                Rel::Aggregate { input: last()?, aggregates: groups.split_off(count), groups }
            }
            Operator::Sort { ref directions, fetch } => {
                let order =
                    exprs.into_iter().zip(directions).map(|(expr, (asc, first))| SortExpr::new(expr, *asc, *first));
                Rel::Sort { input: last()?, order: order.collect(), fetch }
            }
            Operator::Limit { skip, fetch } => Rel::Limit { input: last()?, skip, fetch },
            Operator::Union => Rel::Union { inputs, columns },
            Operator::Request { number, rows } => {
                Rel::Request(Request { input: last()?, number, estimated_rows: rows })
            }
            Operator::Stored { fragment, ref there } => {
                let columns = columns.into_iter().zip(unpack_columns(there)?).collect();
                Rel::Stored(Stored { fragment: FragmentId(fragment), columns, keys })
            }
        })
    }
}

impl Kind {
    fn of(kind: &JoinKind) -> Result<Self> {
        Ok(match kind {
            JoinKind::Inner => Self::Inner,
            JoinKind::Left => Self::Left,
            JoinKind::Full => Self::Full,
            JoinKind::Semi => Self::Semi,
            JoinKind::Anti => Self::Anti,
            JoinKind::NotIn => Self::NotIn,
            JoinKind::Mark(mark) => Self::Mark(pack_columns(std::slice::from_ref(mark))?),
        })
    }

    fn join_kind(&self) -> Result<JoinKind> {
        Ok(match self {
            Self::Inner => JoinKind::Inner,
            Self::Left => JoinKind::Left,
            Self::Full => JoinKind::Full,
            Self::Semi => JoinKind::Semi,
            Self::Anti => JoinKind::Anti,
            Self::NotIn => JoinKind::NotIn,
            Self::Mark(mark) => JoinKind::Mark(unpack_columns(mark)?.remove(0)),
        })
    }
}

impl Keys {
    /// The rows go as they are, since the sets of one fragment line up row by row.
    fn of(filter: &KeyFilter) -> Result<Option<Self>> {
        let is_small = |set: &&Arc<KeySet>| set.rows().iter().map(|rows| rows.len()).sum::<usize>() <= MOST_KEYS;
        let Some(set) = filter.set.as_ref().filter(is_small) else { return Ok(None) };
        let schema = schema_of(std::slice::from_ref(&filter.column));
        let batches = set.rows().iter().map(|rows| RecordBatch::try_new(Arc::clone(&schema), vec![Arc::clone(rows)]));
        let values = pack_rows(&schema, batches.collect::<Result<Vec<_>, _>>()?)?;
        Ok(Some(Self { expr: filter.expr.to_bytes()?.into(), from: filter.from.0, values }))
    }

    fn filter(&self, context: &TaskContext) -> Result<KeyFilter> {
        let (schema, batches) = unpack_rows(&self.values)?;
        let column = columns_of(&schema).remove(0);
        let set = KeySet::new(column.data_type().clone(), batches.iter().map(|it| Arc::clone(it.column(0))).collect())?;
        let expr = Expr::from_bytes_with_ctx(&self.expr, context)?;
        Ok(KeyFilter { expr, from: FragmentId(self.from), column, set: Some(Arc::new(set)) })
    }
}
