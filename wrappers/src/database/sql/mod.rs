//! Writes requests as SQL.
//!
//! This is an allow-list: a request is accepted only if it renders, and a piece of one renders only where the database
//! gives the value that the engine would, or an error.

mod aggregate;
mod arithmetic;
mod compare;
mod dialect;
mod expr;
mod join;
mod keys;
mod letter_case;
pub mod literal;
mod select;
mod tuples;

use std::cell::Cell;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
pub use dialect::{Dialect, Form};
use itertools::Itertools;
pub use keys::{is_listed, is_served_by_index};
use tukwila_algebra::Rel;

use self::literal::Family;
use super::driver::RemoteTable;

/// Requests that nest deeper, or have a longer UNION or chain of conditions, are left to the engine. MySQL joins at most
/// 61 tables, and SQLite unites at most 500.
const DEEPEST: usize = 60;
const LONGEST: usize = 500;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Only whether it renders counts, so keys are left out.
    Accept,
    /// For people: long lists of keys are cut short, and those still to come are named.
    Show,
    Run,
}

/// `slice` is a further condition on the one table of the request.
pub fn render(
    request: &Rel,
    dialect: &dyn Dialect,
    tables: &[RemoteTable],
    purpose: Purpose,
    slice: Option<&str>,
) -> Option<String> {
    let writer = Writer {
        dialect,
        tables,
        purpose,
        slice,
        aliases: 0.into(),
        depth: 0.into(),
        room: dialect.room_for_keys().into(),
    };
    let select = writer.select(request)?;
    let items = select.columns.iter().map(|(_, term)| match term.form {
        Form::Padded(_) | Form::Printed => dialect.bytewise(&term.sql),
        Form::Opaque => term.sql.clone(),
        _ => dialect.printable(&term.sql, &term.data_type),
    });
    Some(writer.text(&select, &items.collect_vec()))
}

struct Writer<'a> {
    dialect: &'a dyn Dialect,
    tables: &'a [RemoteTable],
    purpose: Purpose,
    slice: Option<&'a str>,
    aliases: Cell<usize>,
    depth: Cell<usize>,
    /// The bytes that are left for keys.
    room: Cell<usize>,
}

/// An expression in SQL, as an operand.
#[derive(Debug, Clone)]
struct Term {
    sql: String,
    /// The engine's type. The database's may be another of the same family.
    data_type: DataType,
    form: Form,
    nullable: bool,
    origin: Origin,
}

#[derive(Debug, Clone, PartialEq)]
enum Origin {
    Row,
    Literal(ScalarValue),
    /// Will be a literal.
    Placeholder,
}

/// The columns that an expression can name.
type Scope<'a> = &'a [(String, Term)];

impl Term {
    /// Computed from `inputs`, and NULL only if one of them is.
    fn of(sql: String, data_type: DataType, inputs: &[&Term]) -> Self {
        let form = if Family::of(&data_type) == Some(Family::Text) { Form::computed() } else { Form::Plain };
        Self { sql, data_type, form, nullable: inputs.iter().any(|input| input.nullable), origin: Origin::Row }
    }

    fn nullable(sql: String, data_type: DataType) -> Self {
        Self { nullable: true, ..Self::of(sql, data_type, &[]) }
    }

    fn family(&self) -> Option<Family> {
        Family::of(&self.data_type)
    }

    fn is_constant(&self) -> bool {
        self.origin != Origin::Row
    }

    fn literal(&self) -> Option<&ScalarValue> {
        if let Origin::Literal(value) = &self.origin { Some(value) } else { None }
    }

    fn text(&self) -> Option<&str> {
        self.literal()?.try_as_str()?
    }
}

impl Writer<'_> {
    /// The term such that comparisons and functions treat it as the engine does.
    fn exact(&self, term: &Term) -> Option<String> {
        match term.form {
            Form::Plain => Some(term.sql.clone()),
            Form::Loose | Form::Opaque => None,
            _ => Some(self.dialect.bytewise(&term.sql)),
        }
    }

    /// The same, where another operand decides how text is compared.
    fn value(&self, term: &Term) -> Option<String> {
        if term.is_constant() { Some(term.sql.clone()) } else { self.exact(term) }
    }

    /// The term such that it falls into the engine's groups.
    fn groupable(&self, term: Term) -> Option<Term> {
        match &term.form {
            form if !self.dialect.sorts(form) => None,
            form if form.has_exact_equality() => Some(term),
            _ => Some(Term::of(self.exact(&term)?, term.data_type.clone(), &[&term])),
        }
    }

    /// Runs one step of the recursion, unless it is too deep.
    fn deeper<T>(&self, step: impl FnOnce() -> Option<T>) -> Option<T> {
        let depth = self.depth.replace(self.depth.get() + 1);
        let outcome = (depth < DEEPEST).then(step).flatten();
        self.depth.set(depth);
        outcome
    }

    fn alias(&self) -> String {
        format!("t{}", self.aliases.replace(self.aliases.get() + 1) + 1)
    }
}
