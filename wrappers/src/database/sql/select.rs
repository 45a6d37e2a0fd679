//! Relations as SELECT statements. Operators share one SELECT where its clauses allow, and nest where they do not.

use datafusion::logical_expr::{Expr, SortExpr};
use itertools::Itertools;
use tukwila_algebra::{Col, Rel, Scan};

use super::{Form, LONGEST, Origin, Scope, Term, Writer};

#[derive(Debug, Clone, Default)]
pub struct Select {
    /// By the names of the relation's columns.
    pub columns: Vec<(String, Term)>,
    pub from: String,
    /// `from` is a join, and needs parentheses within another.
    pub joined: bool,
    pub conditions: Vec<String>,
    pub groups: Vec<String>,
    order: Vec<Order>,
    skip: usize,
    fetch: Option<usize>,
    pub stage: Stage,
}

/// How much of a SELECT is taken.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// FROM and WHERE; the columns are those of its tables.
    #[default]
    Rows,
    /// The columns are expressions, which would be copied into every use.
    Computed,
    Limited,
    Grouped,
}

#[derive(Debug, Clone)]
struct Order {
    term: Term,
    ascending: bool,
    nulls_first: bool,
}

impl Writer<'_> {
    pub(super) fn select(&self, rel: &Rel) -> Option<Select> {
        self.deeper(|| self.operator(rel))
    }

    fn operator(&self, rel: &Rel) -> Option<Select> {
        match rel {
            Rel::Scan(scan) => self.scan(scan),
            Rel::Filter { input, predicates } => {
                let mut select = self.up_to(Stage::Computed, self.select(input)?);
                select.conditions.extend(self.conditions(predicates, &select.columns)?);
                Some(select)
            }
            Rel::Project { input, columns } => {
                let computes = columns.iter().any(|(_, expr)| !matches!(expr, Expr::Column(_)));
                let mut select = self.up_to(if computes { Stage::Rows } else { Stage::Limited }, self.select(input)?);
                let named = |(column, expr): &(Col, Expr)| Some(name(column, self.term(expr, &select.columns)?));
                select.columns = columns.iter().map(named).collect::<Option<_>>()?;
                select.stage = if computes { Stage::Computed } else { select.stage };
                Some(select)
            }
            Rel::Join(join) => self.join(join),
            Rel::Aggregate { input, groups, aggregates } => self.aggregate(input, groups, aggregates),
            Rel::Sort { input, order, fetch } => Some(self.limit(self.sort(input, order)?, 0, *fetch)),
            Rel::Limit { input, skip, fetch } => Some(self.limit(self.select(input)?, *skip, *fetch)),
            Rel::Union { inputs, columns } => self.union(inputs, columns),
            Rel::Request(request) => self.select(&request.input),
            Rel::Opaque(_) | Rel::Stored(_) => None,
        }
    }

    /// The statement, with these items in its select list.
    pub(super) fn text(&self, select: &Select, items: &[String]) -> String {
        let mut sql =
            format!("SELECT {} FROM {}", if items.is_empty() { "1".into() } else { items.join(", ") }, select.from);
        let order = select.order.iter().map(|Order { term, ascending, nulls_first }| {
            self.dialect.order(&term.sql, *ascending, term.nullable.then_some(*nulls_first))
        });
        let clauses = [
            (" WHERE ", select.conditions.join(" AND ")),
            (" GROUP BY ", select.groups.join(", ")),
            (" ORDER BY ", order.collect_vec().join(", ")),
        ];
        for (keyword, clause) in clauses.iter().filter(|(_, clause)| !clause.is_empty()) {
            sql.extend([*keyword, clause]);
        }
        let count = |rows: usize| i64::try_from(rows).unwrap_or(i64::MAX);
        match (select.fetch, select.skip) {
            (None, 0) => sql,
            (Some(fetch), 0) => format!("{sql} LIMIT {}", count(fetch)),
            (fetch, skip) => {
                let fetch = count(fetch.unwrap_or(usize::MAX)).min(i64::MAX - count(skip));
                format!("{sql} LIMIT {fetch} OFFSET {}", count(skip))
            }
        }
    }

    /// The input of an operator that heeds no order, with no more than FROM and WHERE taken.
    pub(super) fn rows(&self, rel: &Rel) -> Option<Select> {
        Some(Select { order: vec![], ..self.up_to(Stage::Rows, self.select(rel)?) })
    }

    /// Makes `select` the table of a new one, which has the same columns and order.
    pub(super) fn nest(&self, mut select: Select) -> Select {
        let (alias, mut items) = (self.alias(), vec![]);
        let mut export = |term: &Term| {
            items.push(format!("{} AS c{}", term.sql, items.len() + 1));
            Term { sql: format!("{alias}.c{}", items.len()), origin: Origin::Row, ..term.clone() }
        };
        let columns = select.columns.iter().map(|(name, term)| (name.clone(), export(term))).collect();
        let order = select.order.iter().map(|order| Order { term: export(&order.term), ..*order }).collect();
        if select.stage != Stage::Limited {
            select.order.clear();
        }
        Select { columns, order, from: format!("({}) {alias}", self.text(&select, &items)), ..Select::default() }
    }

    pub(super) fn conditions(&self, predicates: &[Expr], scope: Scope) -> Option<Vec<String>> {
        predicates.iter().map(|predicate| self.exact(&self.term(predicate, scope)?)).collect()
    }

    fn up_to(&self, stage: Stage, select: Select) -> Select {
        if select.stage > stage { self.nest(select) } else { select }
    }

    fn scan(&self, scan: &Scan) -> Option<Select> {
        let (table, alias) = (self.tables.get(scan.table.relation)?, self.alias());
        let read = |(column, position): &(Col, usize)| {
            let remote = table.columns.get(*position)?;
            let sql = format!("{alias}.{}", self.dialect.quote(&remote.name));
            let term = Term::of(sql, column.data_type().clone(), &[]);
            Some(name(column, Term { form: remote.form.clone(), nullable: remote.nullable, ..term }))
        };
        let scope: Vec<_> = scan.reads.iter().map(read).collect::<Option<_>>()?;
        let mut conditions = self.conditions(&scan.filters, &scope)?;
        conditions.extend(scan.keys.iter().filter_map(|keys| self.keys(keys, scan, &scope)));
        conditions.extend(self.tuples(scan, &scope));
        conditions.extend(self.slice.map(str::to_owned));
        let from = format!("{} {alias}", table.name);
        let select = Select { columns: pick(&scope, &scan.output)?, from, conditions, ..Select::default() };
        // Keys may let strangers through, which must not use up the limit.
        Some(self.limit(select, 0, scan.limit.filter(|_| scan.keys.is_empty())))
    }

    fn sort(&self, input: &Rel, order: &[SortExpr]) -> Option<Select> {
        let mut select = self.up_to(Stage::Computed, self.select(input)?);
        select.order.clear();
        for sort in order {
            let term = self.term(&sort.expr, &select.columns)?;
            let sql = match term.form {
                // A number there would name a column.
                _ if term.is_constant() => continue,
                Form::Uuid => term.sql.clone(),
                _ => self.exact(&term).filter(|_| self.dialect.sorts(&term.form))?,
            };
            select.order.push(Order { term: Term { sql, ..term }, ascending: sort.asc, nulls_first: sort.nulls_first });
        }
        Some(select)
    }

    fn limit(&self, select: Select, skip: usize, fetch: Option<usize>) -> Select {
        match (skip, fetch) {
            (0, None) => select,
            _ => Select { skip, fetch, stage: Stage::Limited, ..self.up_to(Stage::Computed, select) },
        }
    }

    fn union(&self, inputs: &[Rel], columns: &[Col]) -> Option<Select> {
        let members = inputs.iter().map(|input| {
            let select = Select { order: vec![], ..self.up_to(Stage::Computed, self.select(input)?) };
            let item =
                |(at, (_, term)): (usize, &(String, Term))| Some(format!("{} AS c{}", self.exact(term)?, at + 1));
            Some(self.text(&select, &select.columns.iter().enumerate().map(item).collect::<Option<Vec<_>>>()?))
        });
        let members = members.collect::<Option<Vec<_>>>().filter(|members| (1..LONGEST).contains(&members.len()))?;
        let alias = self.alias();
        let columns = columns.iter().enumerate().map(|(at, column)| {
            name(column, Term::nullable(format!("{alias}.c{}", at + 1), column.data_type().clone()))
        });
        let from = format!("({}) {alias}", members.join(" UNION ALL "));
        Some(Select { columns: columns.collect(), from, ..Select::default() })
    }
}

pub fn name(column: &Col, term: Term) -> (String, Term) {
    (column.name().to_owned(), Term { data_type: column.data_type().clone(), ..term })
}

pub fn pick(scope: Scope, columns: &[Col]) -> Option<Vec<(String, Term)>> {
    columns.iter().map(|column| scope.iter().find(|(name, _)| name == column.name()).cloned()).collect()
}
