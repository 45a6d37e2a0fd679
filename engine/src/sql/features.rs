//! What a query's text shows before any table is known.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{self, SelectItem, Visit, Visitor};

use super::Select;

impl Select {
    /// Whether it may read columns that it does not name.
    pub fn has_wildcard(&self) -> bool {
        self.features().wildcard
    }

    /// Whether it has an ORDER BY, at any depth.
    pub fn sorts(&self) -> bool {
        self.features().order
    }

    fn features(&self) -> Features {
        let mut features = Features::default();
        let ControlFlow::Continue(()) = self.query.visit(&mut features);
        features
    }
}

#[derive(Default)]
struct Features {
    wildcard: bool,
    order: bool,
}

impl Visitor for Features {
    type Break = !;

    fn pre_visit_query(&mut self, query: &ast::Query) -> ControlFlow<Self::Break> {
        self.order |= query.order_by.is_some();
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &ast::Select) -> ControlFlow<Self::Break> {
        let is_wildcard = |item| matches!(item, &SelectItem::Wildcard(_) | &SelectItem::QualifiedWildcard(..));
        self.wildcard |= select.projection.iter().any(is_wildcard);
        ControlFlow::Continue(())
    }
}
