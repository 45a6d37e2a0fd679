//! Relational expressions. A subtree that a source accepts is also the request that its wrapper is sent.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, SchemaRef};
use datafusion::common::{DFSchemaRef, Result, TableReference};
use datafusion::logical_expr::expr::Placeholder;
use datafusion::logical_expr::{Expr, LogicalPlan, SortExpr, TableScan, TableSource};

use crate::{Col, KeyFilter, Table};

/// A relation. Its batches have the schema of [`Rel::columns`], and only `Sort` and what lies directly above one
/// (`Project`, `Filter`, `Limit`) have an order.
#[derive(Debug, Clone)]
pub enum Rel {
    Scan(Scan),
    /// All predicates must hold.
    Filter {
        input: Box<Rel>,
        predicates: Vec<Expr>,
    },
    /// A column that passes through unchanged keeps its name.
    Project {
        input: Box<Rel>,
        columns: Vec<(Col, Expr)>,
    },
    Join(Box<Join>),
    /// Gives the groups, then the aggregates, each an `Expr::AggregateFunction`. With no aggregates it is DISTINCT.
    Aggregate {
        input: Box<Rel>,
        groups: Vec<(Col, Expr)>,
        aggregates: Vec<(Col, Expr)>,
    },
    Sort {
        input: Box<Rel>,
        order: Vec<SortExpr>,
        fetch: Option<usize>,
    },
    Limit {
        input: Box<Rel>,
        skip: usize,
        fetch: Option<usize>,
    },
    /// UNION ALL, by position.
    Union {
        inputs: Vec<Rel>,
        columns: Vec<Col>,
    },
    Opaque(Opaque),
    /// A subtree that one source computes. Every scan of a finished plan is under one.
    Request(Request),
    Stored(Stored),
}

#[derive(Debug, Clone)]
pub struct Scan {
    pub table: Arc<Table>,
    /// Every column that the output, the filters or the keys name, with its position in the table.
    pub reads: Vec<(Col, usize)>,
    /// May be empty, where only the number of rows counts.
    pub output: Vec<Col>,
    /// All must hold.
    pub filters: Vec<Expr>,
    pub keys: Vec<KeyFilter>,
    /// This many rows are enough. The scan may give more.
    pub limit: Option<usize>,
}

#[derive(Debug, Clone)]
pub struct Join {
    pub kind: JoinKind,
    pub left: Rel,
    pub right: Rel,
    /// Pairs of equal keys, left then right, each pair of one type. With none, every pair of rows is a candidate.
    pub on: Vec<(Expr, Expr)>,
    /// Further conditions of a match, over both sides.
    pub residual: Vec<Expr>,
    /// NULL keys match each other.
    pub null_equal: bool,
    /// Some of the columns that `kind` offers, in any order. May be empty.
    pub output: Vec<Col>,
    /// The side to read whole before the other is touched. With `None` the join takes whichever input is ready.
    pub build: Option<Side>,
    /// It is `joinN` in rules. Zero until it is part of a plan.
    pub number: usize,
    pub estimated_rows: Option<f64>,
}

/// The side that a join preserves is always the left. Either side may be the one that is built.
#[derive(Debug, Clone, PartialEq)]
pub enum JoinKind {
    Inner,
    Left,
    Full,
    Semi,
    Anti,
    /// NOT IN over one key: of the right rows that pass `residual` for a left row, none may equal it or be NULL, and if
    /// there is any, the left key must not be NULL.
    NotIn,
    /// Every left row, with this column saying whether it has a match.
    Mark(Col),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Left,
    Right,
}

impl Side {
    pub fn other(self) -> Side {
        match self {
            Side::Left => Side::Right,
            Side::Right => Side::Left,
        }
    }
}

/// Work that is left to DataFusion as it stands: windows, UNNEST, VALUES, recursion.
#[derive(Debug, Clone)]
pub struct Opaque {
    /// Its scans of a [`Hole`] stand for `inputs`.
    pub plan: Arc<LogicalPlan>,
    pub inputs: Vec<Rel>,
    pub columns: Vec<Col>,
    /// It reads its inputs more than once, so they must be stored.
    pub rereads: bool,
}

/// Where an input of an [`Opaque`] plan goes.
#[derive(Debug)]
pub struct Hole {
    pub input: usize,
    pub schema: SchemaRef,
}

impl Hole {
    pub fn scan(input: usize, schema: &DFSchemaRef) -> LogicalPlan {
        LogicalPlan::TableScan(TableScan {
            table_name: TableReference::bare(format!("input {input}")),
            source: Arc::new(Self { input, schema: Arc::clone(schema.inner()) }),
            projection: None,
            projected_schema: Arc::clone(schema),
            filters: vec![],
            fetch: None,
            statistics_requests: <_>::default(),
        })
    }
}

impl TableSource for Hole {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }
}

#[derive(Debug, Clone)]
pub struct Request {
    pub input: Box<Rel>,
    /// It is `scanN` in rules. Zero until it is part of a plan.
    pub number: usize,
    pub estimated_rows: Option<f64>,
}

/// A read of a fragment's result.
#[derive(Debug, Clone)]
pub struct Stored {
    pub fragment: FragmentId,
    /// Each column as it is named here, and as the fragment names it.
    pub columns: Vec<(Col, Col)>,
    pub keys: Vec<KeyFilter>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FragmentId(pub usize);

impl fmt::Display for FragmentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "frag{}", self.0)
    }
}

impl FragmentId {
    /// Stands for the one value that this fragment, a scalar subquery, will give.
    pub fn placeholder(self, data_type: DataType) -> Expr {
        Expr::Placeholder(Placeholder::new_with_field(
            format!("${self}"),
            Some(Arc::new(Field::new("", data_type, true))),
        ))
    }

    pub fn of_placeholder(placeholder: &Placeholder) -> Option<Self> {
        Self::named(placeholder.id.strip_prefix('$')?)
    }

    pub fn named(name: &str) -> Option<Self> {
        name.strip_prefix("frag")?.parse().ok().map(Self)
    }
}

impl Request {
    /// The first of its tables, all of which have one source.
    pub fn table(&self) -> &Arc<Table> {
        &self.input.scans().next().expect("a request reads a table").table
    }
}

impl Scan {
    /// All columns of a table, under new names.
    pub fn whole(table: Arc<Table>, namer: &mut crate::Namer) -> Self {
        let fields = table.description.schema.fields().iter();
        let output: Vec<Col> = fields.map(|field| namer.column(field.name(), field.data_type().clone())).collect();
        let reads = output.iter().cloned().zip(0..).collect();
        Self { table, reads, output, filters: vec![], keys: vec![], limit: None }
    }

    /// The position in the table of the column that expressions call `name`.
    pub fn position(&self, name: &str) -> Option<usize> {
        self.reads.iter().find(|(column, _)| column.name() == name).map(|(_, position)| *position)
    }
}

impl Join {
    /// A join that gives every column that its kind offers.
    pub fn new(kind: JoinKind, left: Rel, right: Rel, on: Vec<(Expr, Expr)>, residual: Vec<Expr>) -> Self {
        let mut output = left.columns();
        match &kind {
            JoinKind::Inner | JoinKind::Left | JoinKind::Full => output.extend(right.columns()),
            JoinKind::Mark(mark) => output.push(mark.clone()),
            JoinKind::Semi | JoinKind::Anti | JoinKind::NotIn => {}
        }
        Self {
            kind,
            left,
            right,
            on,
            residual,
            null_equal: false,
            output,
            build: None,
            number: 0,
            estimated_rows: None,
        }
    }
}

impl Rel {
    pub fn columns(&self) -> Vec<Col> {
        let named = |pairs: &[(Col, Expr)]| pairs.iter().map(|(column, _)| column.clone()).collect::<Vec<_>>();
        match self {
            Rel::Scan(scan) => scan.output.clone(),
            Rel::Filter { input, .. }
            | Rel::Sort { input, .. }
            | Rel::Limit { input, .. }
            | Rel::Request(Request { input, .. }) => input.columns(),
            Rel::Project { columns, .. } => named(columns),
            Rel::Join(join) => join.output.clone(),
            Rel::Aggregate { groups, aggregates, .. } => [named(groups), named(aggregates)].concat(),
            Rel::Union { columns, .. } | Rel::Opaque(Opaque { columns, .. }) => columns.clone(),
            Rel::Stored(stored) => stored.columns.iter().map(|(column, _)| column.clone()).collect(),
        }
    }

    pub fn inputs(&self) -> Vec<&Rel> {
        match self {
            Rel::Scan(_) | Rel::Stored(_) => vec![],
            Rel::Filter { input, .. }
            | Rel::Project { input, .. }
            | Rel::Aggregate { input, .. }
            | Rel::Sort { input, .. }
            | Rel::Limit { input, .. }
            | Rel::Request(Request { input, .. }) => vec![input],
            Rel::Join(join) => vec![&join.left, &join.right],
            Rel::Union { inputs, .. } | Rel::Opaque(Opaque { inputs, .. }) => inputs.iter().collect(),
        }
    }

    pub fn inputs_mut(&mut self) -> Vec<&mut Rel> {
        match self {
            Rel::Scan(_) | Rel::Stored(_) => vec![],
            Rel::Filter { input, .. }
            | Rel::Project { input, .. }
            | Rel::Aggregate { input, .. }
            | Rel::Sort { input, .. }
            | Rel::Limit { input, .. }
            | Rel::Request(Request { input, .. }) => vec![input],
            Rel::Join(join) => vec![&mut join.left, &mut join.right],
            Rel::Union { inputs, .. } | Rel::Opaque(Opaque { inputs, .. }) => inputs.iter_mut().collect(),
        }
    }

    /// The expressions of this node alone.
    pub fn exprs(&self) -> Vec<&Expr> {
        match self {
            Rel::Scan(Scan { filters: predicates, .. }) | Rel::Filter { predicates, .. } => predicates.iter().collect(),
            Rel::Project { columns, .. } => columns.iter().map(|(_, expr)| expr).collect(),
            Rel::Join(join) => join.on.iter().flat_map(|(l, r)| [l, r]).chain(&join.residual).collect(),
            Rel::Aggregate { groups, aggregates, .. } => groups.iter().chain(aggregates).map(|(_, e)| e).collect(),
            Rel::Sort { order, .. } => order.iter().map(|sort| &sort.expr).collect(),
            Rel::Limit { .. } | Rel::Union { .. } | Rel::Opaque(_) | Rel::Request(_) | Rel::Stored(_) => vec![],
        }
    }

    pub fn exprs_mut(&mut self) -> Vec<&mut Expr> {
        match self {
            Rel::Scan(Scan { filters: predicates, .. }) | Rel::Filter { predicates, .. } => {
                predicates.iter_mut().collect()
            }
            Rel::Project { columns, .. } => columns.iter_mut().map(|(_, expr)| expr).collect(),
            Rel::Join(join) => join.on.iter_mut().flat_map(|(l, r)| [l, r]).chain(&mut join.residual).collect(),
            Rel::Aggregate { groups, aggregates, .. } => groups.iter_mut().chain(aggregates).map(|(_, e)| e).collect(),
            Rel::Sort { order, .. } => order.iter_mut().map(|sort| &mut sort.expr).collect(),
            Rel::Limit { .. } | Rel::Union { .. } | Rel::Opaque(_) | Rel::Request(_) | Rel::Stored(_) => vec![],
        }
    }

    /// This node and all below it, parents first.
    pub fn nodes(&self) -> impl Iterator<Item = &Rel> {
        let mut stack = vec![self];
        std::iter::from_fn(move || {
            let node = stack.pop()?;
            stack.extend(node.inputs().into_iter().rev());
            Some(node)
        })
    }

    pub fn scans(&self) -> impl Iterator<Item = &Scan> {
        self.nodes().filter_map(|node| if let Rel::Scan(scan) = node { Some(scan) } else { None })
    }

    /// What rules call this node, and the rows expected of it, if it is a request or a join that runs here.
    pub fn part(&self) -> Option<(String, f64)> {
        match self {
            Rel::Request(request) => Some((format!("scan{}", request.number), request.estimated_rows?)),
            Rel::Join(join) if join.number > 0 => Some((format!("join{}", join.number), join.estimated_rows?)),
            _ => None,
        }
    }

    /// The key filters of this node alone.
    pub fn keys(&self) -> &[KeyFilter] {
        match self {
            Rel::Scan(Scan { keys, .. }) | Rel::Stored(Stored { keys, .. }) => keys,
            _ => &[],
        }
    }

    pub fn keys_mut(&mut self) -> Option<&mut Vec<KeyFilter>> {
        match self {
            Rel::Scan(Scan { keys, .. }) | Rel::Stored(Stored { keys, .. }) => Some(keys),
            _ => None,
        }
    }

    /// Edits this node and all below it, children first.
    pub fn edit(&mut self, change: &mut impl FnMut(&mut Rel) -> Result<()>) -> Result<()> {
        self.inputs_mut().into_iter().try_for_each(|input| input.edit(change))?;
        change(self)
    }

    /// Moves the relation out, and leaves an empty one.
    pub fn take(&mut self) -> Rel {
        std::mem::replace(self, Rel::empty(vec![]))
    }

    pub fn empty(columns: Vec<Col>) -> Rel {
        Rel::Union { inputs: vec![], columns }
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, Rel::Union { inputs, .. } if inputs.is_empty())
    }

    pub fn filter(self, predicates: Vec<Expr>) -> Rel {
        match self {
            rel if predicates.is_empty() => rel,
            Rel::Filter { input, predicates: first } => Rel::Filter { input, predicates: [first, predicates].concat() },
            rel => Rel::Filter { input: Box::new(rel), predicates },
        }
    }

    /// Exactly these of its columns, in this order.
    pub fn select(self, columns: &[Col]) -> Rel {
        match self {
            rel if rel.columns() == columns => rel,
            Rel::Scan(scan) => Rel::Scan(Scan { output: columns.to_vec(), ..scan }),
            Rel::Join(join) => Rel::Join(Box::new(Join { output: columns.to_vec(), ..*join })),
            rel => {
                Rel::Project { input: Box::new(rel), columns: columns.iter().map(|c| (c.clone(), c.expr())).collect() }
            }
        }
    }
}
