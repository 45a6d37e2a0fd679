//! Columns whose names are unique in a query, so that a rewrite never has to rename or requalify one.

use std::borrow::Borrow;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::common::Column;
use datafusion::logical_expr::Expr;

/// A column named `label#number`. Expressions refer to it by that name, unqualified. It is always nullable.
#[derive(Clone, Eq)]
pub struct Col(FieldRef);

impl Col {
    /// A column that another process has named.
    pub fn of_field(field: FieldRef) -> Self {
        Self(field)
    }

    pub fn name(&self) -> &str {
        self.0.name()
    }

    /// What the user called it.
    pub fn label(&self) -> &str {
        self.name().rsplit_once('#').map_or(self.name(), |(label, _)| label)
    }

    pub fn data_type(&self) -> &DataType {
        self.0.data_type()
    }

    pub fn expr(&self) -> Expr {
        Expr::Column(Column::new_unqualified(self.name()))
    }

    /// Whether `expr` is just this column.
    pub fn is(&self, expr: &Expr) -> bool {
        matches!(expr, Expr::Column(column) if column.name == self.name())
    }
}

impl PartialEq for Col {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Hash for Col {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name().hash(state);
    }
}

impl Borrow<str> for Col {
    fn borrow(&self) -> &str {
        self.name()
    }
}

impl fmt::Debug for Col {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// The schema of batches that hold these columns.
pub fn schema_of(columns: &[Col]) -> SchemaRef {
    Arc::new(Schema::new(columns.iter().map(|column| Arc::clone(&column.0)).collect::<Vec<_>>()))
}

/// Hands out the columns of one query.
#[derive(Debug, Default)]
pub struct Namer(usize);

impl Namer {
    /// For columns that are added to a finished plan: no query has so many that it comes to these names.
    pub fn beyond_plans() -> Self {
        Self(usize::MAX / 2)
    }

    pub fn column(&mut self, label: &str, data_type: DataType) -> Col {
        self.0 += 1;
        Col(Arc::new(Field::new(format!("{label}#{}", self.0), data_type, true)))
    }

    /// A new column with the label and the type of `column`.
    pub fn like(&mut self, column: &Col) -> Col {
        self.column(column.label(), column.data_type().clone())
    }
}
