//! A join, compiled: the columns that it keeps of each side, and what its kind asks of matched and unmatched rows.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::utils::normalize_float_zero;
use datafusion::common::{Result, internal_datafusion_err, internal_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::utils::conjunction;
use datafusion::physical_expr::PhysicalExpr;
use tukwila_algebra::{Col, Join, JoinKind, Side, Sieve, compile, schema_of};

pub struct Plan {
    pub kind: JoinKind,
    pub null_equal: bool,
    pub build: Option<Side>,
    pub inputs: Sides<Input>,
    pub residual: Option<(Sieve, Layout)>,
    pub output: Layout,
    pub batch_rows: usize,
}

/// One side as the join keeps it: its payload (what the output and the residual name), then any other keys.
pub struct Input {
    exprs: Vec<Arc<dyn PhysicalExpr>>,
    pub schema: SchemaRef,
    payload: Vec<Col>,
    keys: Vec<usize>,
}

/// Where the columns of a batch come from.
pub struct Layout {
    schema: SchemaRef,
    origins: Vec<Origin>,
}

#[derive(Clone, Copy)]
pub enum Origin {
    Column(Side, usize),
    Mark,
}

impl Plan {
    pub fn new(join: &Join, session: &SessionState) -> Result<Self> {
        let columns = Sides(join.left.columns(), join.right.columns());
        let residual = conjunction(join.residual.iter().cloned());
        let named = residual.iter().flat_map(Expr::column_refs).map(|column| column.name()).collect::<Vec<_>>();
        let tested: Vec<Col> = columns.iter().flatten().filter(|c| named.contains(&c.name())).cloned().collect();
        let input = |side, keys: Vec<&Expr>| {
            let wanted = |column: &&Col| join.output.contains(column) || tested.contains(column);
            Input::new(columns[side].iter().filter(wanted).cloned().collect(), &keys, &columns[side], session)
        };
        let (left_keys, right_keys) = join.on.iter().map(|(left, right)| (left, right)).unzip();
        let inputs = Sides(input(Side::Left, left_keys)?, input(Side::Right, right_keys)?);
        if !inputs.0.key_types().eq(inputs.1.key_types()) {
            return internal_err!("the keys of a join differ in type: {:?}", join.on);
        }
        let layout = |columns: &[Col]| Layout::new(columns, &inputs, &join.kind);
        let residual = match &residual {
            Some(residual) => Some((Sieve::filter(residual, &tested, session)?, layout(&tested)?)),
            None => None,
        };
        Ok(Self {
            kind: join.kind.clone(),
            null_equal: join.null_equal,
            build: join.build,
            residual,
            output: layout(&join.output)?,
            inputs,
            batch_rows: session.config().batch_size(),
        })
    }

    /// Whether each matching pair is a row of the result.
    pub fn gives_pairs(&self) -> bool {
        matches!(self.kind, JoinKind::Inner | JoinKind::Left | JoinKind::Full)
    }

    /// Whether the result depends on which rows of `side` have a match.
    pub fn tracks(&self, side: Side) -> bool {
        match side {
            Side::Left => self.kind != JoinKind::Inner,
            Side::Right => self.kind == JoinKind::Full,
        }
    }

    /// Whether the result is empty when `side` is.
    pub fn needs(&self, side: Side) -> bool {
        !self.tracks(side.other()) || self.kind == JoinKind::Semi
    }
}

impl Input {
    fn new(payload: Vec<Col>, keys: &[&Expr], columns: &[Col], session: &SessionState) -> Result<Self> {
        let mut kept: Vec<Expr> = payload.iter().map(Col::expr).collect();
        let mut position = |key: &&Expr| {
            kept.iter().position(|expr| expr == *key).unwrap_or_else(|| {
                kept.push((*key).clone());
                kept.len() - 1
            })
        };
        let keys = keys.iter().map(&mut position).collect();
        let exprs = kept.iter().map(|expr| compile(expr, columns, session)).collect::<Result<Vec<_>>>()?;
        let arriving = schema_of(columns);
        let fields = exprs.iter().map(|expr| Ok(Field::new("", expr.data_type(&arriving)?, true)));
        let schema = Arc::new(Schema::new(fields.collect::<Result<Vec<_>>>()?));
        Ok(Self { exprs, schema, payload, keys })
    }

    /// Turns an arriving batch into one that is kept.
    pub fn admit(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let columns = self.exprs.iter().map(|expr| expr.evaluate(batch)?.into_array(batch.num_rows()));
        batch_of(&self.schema, columns.collect::<Result<_>>()?, batch.num_rows())
    }

    /// The keys among kept `columns`, such that equal values are equal bit for bit.
    pub fn keys(&self, columns: &[ArrayRef]) -> Vec<ArrayRef> {
        self.keys.iter().map(|key| normalize_float_zero(&columns[*key])).collect()
    }

    fn key_types(&self) -> impl Iterator<Item = &DataType> {
        self.keys.iter().map(|key| self.schema.field(*key).data_type())
    }

    pub fn payload_width(&self) -> usize {
        self.payload.len()
    }
}

impl Layout {
    fn new(columns: &[Col], inputs: &Sides<Input>, kind: &JoinKind) -> Result<Self> {
        let origin = |column: &Col| {
            let on = |side| inputs[side].payload.iter().position(|c| c == column).map(|at| Origin::Column(side, at));
            let mark = matches!(kind, JoinKind::Mark(mark) if mark == column).then_some(Origin::Mark);
            let origin = mark.or_else(|| on(Side::Left)).or_else(|| on(Side::Right));
            origin.ok_or_else(|| internal_datafusion_err!("neither side of a join has {column:?}"))
        };
        Ok(Self { schema: schema_of(columns), origins: columns.iter().map(origin).collect::<Result<_>>()? })
    }

    pub fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    /// A batch of `rows` rows, with each column made by `column`.
    pub fn fill(&self, rows: usize, column: impl Fn(Origin, &DataType) -> Result<ArrayRef>) -> Result<RecordBatch> {
        let fields = self.origins.iter().zip(self.schema.fields());
        let columns = fields.map(|(origin, field)| column(*origin, field.data_type()));
        batch_of(&self.schema, columns.collect::<Result<_>>()?, rows)
    }
}

/// A batch that may have no columns.
pub fn batch_of(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(Arc::clone(schema), columns, &options)?)
}

/// One value for the left side and one for the right.
#[derive(Debug, Default, Clone, Copy)]
pub struct Sides<T>(pub T, pub T);

pub const BOTH: [Side; 2] = [Side::Left, Side::Right];

impl<T> Sides<T> {
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        [&self.0, &self.1].into_iter()
    }

    /// The value of `side`, then the other.
    pub fn starting_with(self, side: Side) -> (T, T) {
        match side {
            Side::Left => (self.0, self.1),
            Side::Right => (self.1, self.0),
        }
    }
}

impl<T> Index<Side> for Sides<T> {
    type Output = T;

    fn index(&self, side: Side) -> &T {
        Sides(&self.0, &self.1).starting_with(side).0
    }
}

impl<T> IndexMut<Side> for Sides<T> {
    fn index_mut(&mut self, side: Side) -> &mut T {
        Sides(&mut self.0, &mut self.1).starting_with(side).0
    }
}
