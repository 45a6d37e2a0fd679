//! A column that a query can name but that `*` leaves out.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    self, ExceptSelectItem, Ident, SelectItem, SelectItemQualifiedWildcardKind, TableFactor, VisitMut, VisitorMut,
};
use datafusion::sql::sqlparser::tokenizer::Span;

use super::syntax::folded;
use super::{Reference, Select};

impl Select {
    /// Whether it may name this column. It need be offered only then.
    pub fn mentions(&self, column: &str) -> bool {
        self.text.sql.to_ascii_lowercase().contains(column)
    }

    /// The same query, with `column` of these tables left out of every `*`.
    pub fn hiding(&self, column: &str, tables: &[&Reference]) -> Self {
        let mut select = self.clone();
        let ControlFlow::Continue(()) = select.query.visit(&mut Hider { column, tables });
        select
    }
}

struct Hider<'h> {
    column: &'h str,
    tables: &'h [&'h Reference],
}

impl VisitorMut for Hider<'_> {
    type Break = !;

    fn pre_visit_select(&mut self, select: &mut ast::Select) -> ControlFlow<Self::Break> {
        let factors =
            select.from.iter().flat_map(|from| from.joins.iter().map(|join| &join.relation).chain([&from.relation]));
        let reference = |factor: &TableFactor| {
            let TableFactor::Table { name, .. } = factor else { return None };
            let span = Span::union_iter(name.0.iter().filter_map(|part| part.as_ident()).map(|part| part.span));
            self.tables.iter().find(|table| table.span == span)
        };
        let qualifiers: Vec<_> = factors.filter_map(reference).map(|table| &table.qualifier).collect();
        for item in &mut select.projection {
            let options = match item {
                SelectItem::Wildcard(options) if !qualifiers.is_empty() => options,
                SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), options)
                    if name
                        .0
                        .last()
                        .and_then(|part| part.as_ident())
                        .is_some_and(|name| qualifiers.contains(&&folded(name))) =>
                {
                    options
                }
                _ => continue,
            };
            let column = Ident::new(self.column);
            match &mut options.opt_except {
                Some(except) => except.additional_elements.push(column),
                none => *none = Some(ExceptSelectItem { first_element: column, additional_elements: vec![] }),
            }
        }
        ControlFlow::Continue(())
    }
}
