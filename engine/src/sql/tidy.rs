//! Rewords a query into what DataFusion plans, and refuses the clauses that it would silently ignore.

use std::collections::{HashMap, HashSet};
use std::mem::{replace, take};
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::*;
use datafusion::sql::sqlparser::tokenizer::Span;
use tukwila_wrappers::catalog::{Format, Location};

use super::{MAX_DEPTH, Result, SqlError, Text, mask, using};

/// What the tidied query no longer says.
#[derive(Clone, Default)]
pub struct Notes {
    /// The names that the query gives to columns, as it wrote them, by the name that they have in the plan.
    pub aliases: HashMap<String, Ident>,
    /// The path or URL behind each table name that stands for one. The name itself holds no secret.
    pub files: HashMap<String, (String, Option<Format>)>,
}

pub fn tidy(query: &mut Query, text: &Text) -> Result<Notes> {
    let mut tidier = Tidier { text, notes: Notes::default(), depth: 0, levels: vec![] };
    VisitMut::visit(query, &mut tidier).break_value().map_or(Ok(tidier.notes), Err)
}

struct Tidier<'t> {
    text: &'t Text,
    notes: Notes,
    depth: usize,
    /// What each open query adds to the depth.
    levels: Vec<usize>,
}

type Flow = ControlFlow<SqlError>;

impl VisitorMut for Tidier<'_> {
    type Break = SqlError;

    fn pre_visit_query(&mut self, query: &mut Query) -> Flow {
        let height = balance_unions(&mut query.body, 0);
        self.levels.push(height);
        self.descend(height)?;
        self.refuse(!query.locks.is_empty() || query.for_clause.is_some(), "FOR")?;
        if let Some(Fetch { with_ties, percent, quantity }) = query.fetch.take() {
            self.refuse(with_ties || percent, "FETCH with PERCENT or WITH TIES")?;
            let offset = match query.limit_clause.take() {
                Some(LimitClause::LimitOffset { limit: None, offset, .. }) => offset,
                other => self.refuse(other.is_some(), "FETCH together with LIMIT").map_continue(|()| None)?,
            };
            query.limit_clause =
                Some(LimitClause::LimitOffset { limit: quantity.or(Some(number(1))), offset, limit_by: vec![] });
        }
        if let Some(LimitClause::LimitOffset { limit, offset, .. }) = &mut query.limit_clause {
            for count in limit.iter_mut().chain(offset.iter_mut().map(|offset| &mut offset.value)) {
                if let Some(parsed) = string(count).and_then(|text| text.trim().parse().ok()) {
                    *count = number(parsed);
                }
            }
        }
        self.order_by_all(query)?;
        using::spell_out(query).map_or_else(|what| self.refuse(true, what), Flow::Continue)
    }

    fn post_visit_query(&mut self, _: &mut Query) -> Flow {
        self.depth -= self.levels.pop().unwrap_or(0);
        Flow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> Flow {
        self.refuse(select.into.is_some(), "SELECT INTO")?;
        self.refuse(select.exclude.is_some(), "EXCLUDE anywhere but after `*`")?;
        if select.flavor == SelectFlavor::FromFirstNoSelect {
            select.projection.push(SelectItem::Wildcard(Default::default()));
        }
        self.name_columns(&mut select.projection);
        Flow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> Flow {
        use TableFactor::{Derived, Function, Table};
        self.refuse(matches!(factor, Table { sample: Some(_), .. } | Derived { sample: Some(_), .. }), "TABLESAMPLE")?;
        let ordinality = matches!(factor, Table { with_ordinality: true, .. } | Function { with_ordinality: true, .. });
        self.refuse(ordinality, "WITH ORDINALITY")?;
        let Table { name, alias, args, with_hints, .. } = factor else { return Flow::Continue(()) };
        self.refuse(!with_hints.is_empty(), "a table hint")?;
        let [ObjectNamePart::Identifier(ident)] = &mut name.0[..] else { return Flow::Continue(()) };
        let file = match args {
            None if ident.quote_style == Some('\'') => (take(&mut ident.value), None),
            None => return Flow::Continue(()),
            Some(args) => {
                ident.value.make_ascii_lowercase();
                let format = match ident.value.trim_end_matches("_auto") {
                    "read_csv" => Format::Csv,
                    "read_json" | "read_ndjson" => Format::Json,
                    "read_parquet" => Format::Parquet,
                    "read_xlsx" => Format::Xlsx,
                    _ => return Flow::Continue(()),
                };
                let path = match &args.args[..] {
                    [FunctionArg::Unnamed(FunctionArgExpr::Expr(path))] => string(path),
                    _ => None,
                };
                let Some(path) = path else {
                    let mistake =
                        self.text.mistake(ident.span, format!("{ident} takes one path or URL and nothing else"));
                    return Flow::Break(mistake.help("options and lists of files go in the catalog"));
                };
                (path.to_owned(), Some(format))
            }
        };
        let shown = match Location::parse(&file.0, "".as_ref()) {
            Ok(Location::Http(url)) => url.to_string(),
            _ => mask(&file.0),
        };
        let stem =
            shown.split('?').next().and_then(|path| path.rsplit('/').next()?.split('.').next()).unwrap_or_default();
        let stem = Ident::new(stem);
        alias.get_or_insert(TableAlias { explicit: true, name: stem, columns: vec![], at: None });
        let mut key = shown.clone();
        for n in 2.. {
            if self.notes.files.get(&key).is_none_or(|known| *known == file) {
                break;
            }
            key = format!("{shown} ({n})");
        }
        self.notes.files.insert(key.clone(), file);
        (*ident, *args) = (Ident::with_quote_and_span('\'', ident.span, key), None);
        Flow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> Flow {
        self.descend(1)?;
        match expr {
            Expr::BinaryOp { op: BinaryOperator::And | BinaryOperator::Or, .. } => balance_logic(expr),
            Expr::AtTimeZone { timestamp, time_zone } => {
                *expr = call("timezone", [take_expr(time_zone), take_expr(timestamp)])
            }
            // As a decimal it would have a negative scale, which little else understands.
            Expr::Value(ValueWithSpan { value: Value::Number(digits, _), .. }) if digits.contains(['e', 'E']) => {
                let value = Value::SingleQuotedString(take(digits)).with_empty_span();
                *expr = Expr::TypedString(TypedString { data_type: DataType::Float8, value, uses_odbc_syntax: false });
            }
            _ => {}
        }
        Flow::Continue(())
    }

    fn post_visit_expr(&mut self, _: &mut Expr) -> Flow {
        self.depth -= 1;
        Flow::Continue(())
    }
}

impl Tidier<'_> {
    fn refuse(&self, present: bool, what: &str) -> Flow {
        if present {
            Flow::Break(self.text.mistake(Span::empty(), format!("{what} is not supported")))
        } else {
            Flow::Continue(())
        }
    }

    fn descend(&mut self, levels: usize) -> Flow {
        self.depth += levels;
        if self.depth > MAX_DEPTH { Flow::Break(too_deep(self.text)) } else { Flow::Continue(()) }
    }

    /// Names an expression by its text, and a repeated name `name:1`, since DataFusion wants all names to differ.
    fn name_columns(&mut self, items: &mut [SelectItem]) {
        let has_all =
            items.iter().any(|item| matches!(item, SelectItem::Wildcard(options) if options.opt_exclude.is_none()));
        let mut seen = HashSet::new();
        for item in items {
            let (expr, written, is_column) = match item {
                SelectItem::ExprWithAlias { expr, alias } => (expr, alias.clone(), false),
                SelectItem::UnnamedExpr(expr) => {
                    let column = column_name(expr).cloned();
                    let is_column = column.is_some();
                    let name = column.unwrap_or_else(|| Ident::with_quote('"', mask(&expr.to_string())));
                    (expr, name, is_column)
                }
                _ => continue,
            };
            let mut name = folded(&written);
            if !seen.insert(name.clone()) || is_column && has_all {
                name = format!("{name}:{}", seen.len());
                seen.insert(name.clone());
            } else if is_column {
                continue;
            }
            self.notes.aliases.entry(name.clone()).or_insert(written);
            *item = SelectItem::ExprWithAlias { expr: take_expr(expr), alias: Ident::with_quote('"', name) };
        }
    }

    /// By position, which unlike DataFusion's own way works for expressions and for unions.
    fn order_by_all(&self, query: &mut Query) -> Flow {
        let Some(OrderBy { kind, .. }) = &mut query.order_by else { return Flow::Continue(()) };
        let OrderByKind::All(options) = *kind else { return Flow::Continue(()) };
        let mut first = &*query.body;
        while let SetExpr::SetOperation { left, .. } = first {
            first = left;
        }
        let is_named =
            |item: &SelectItem| matches!(item, SelectItem::UnnamedExpr(_) | SelectItem::ExprWithAlias { .. });
        match first {
            SetExpr::Select(select) if !select.projection.is_empty() && select.projection.iter().all(is_named) => {
                let by = |position| OrderByExpr { expr: number(position), options, with_fill: None };
                *kind = OrderByKind::Expressions((1..=select.projection.len()).map(by).collect());
                Flow::Continue(())
            }
            _ => self.refuse(!matches!(*query.body, SetExpr::Select(_)), "ORDER BY ALL with no list of columns"),
        }
    }
}

pub fn too_deep(text: &Text) -> SqlError {
    let message = format!("the query is more than {MAX_DEPTH} levels deep");
    text.mistake(Span::empty(), message)
        .help("each operator of a chain, each join, and each subquery, CTE and view counts")
}

pub fn is_too_deep(expr: &Expr) -> bool {
    struct Depth(usize);
    impl Visitor for Depth {
        type Break = ();
        fn pre_visit_expr(&mut self, _: &Expr) -> ControlFlow<()> {
            self.0 += 1;
            if self.0 > MAX_DEPTH { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        }
        fn post_visit_expr(&mut self, _: &Expr) -> ControlFlow<()> {
            self.0 -= 1;
            ControlFlow::Continue(())
        }
    }
    Visit::visit(expr, &mut Depth(0)).is_break()
}

/// Makes a long chain of AND, or of OR, into a tree whose depth is logarithmic. The terms keep their order.
fn balance_logic(expr: &mut Expr) {
    let Expr::BinaryOp { op, .. } = expr else { return };
    let op = op.clone();
    let lefts = std::iter::successors(Some(&*expr), |link| match link {
        Expr::BinaryOp { left, op: same, .. } if *same == op => Some(left),
        _ => None,
    });
    if lefts.take(32).count() < 32 {
        return;
    }
    let (mut terms, mut rest) = (vec![], take_expr(expr));
    loop {
        match rest {
            Expr::BinaryOp { left, op: same, right } if same == op => (terms.push(*right), rest = *left).1,
            first => break terms.push(first),
        }
    }
    let join = |left, right| Expr::BinaryOp { left: Box::new(left), op: op.clone(), right: Box::new(right) };
    *expr = itertools::Itertools::tree_reduce(terms.into_iter().rev(), join).expect("a chain has terms");
}

/// Does the same for UNION ALL, and returns the height of the result, or one that is too much.
fn balance_unions(body: &mut Box<SetExpr>, above: usize) -> usize {
    const UNION: SetOperator = SetOperator::Union;
    const ALL: SetQuantifier = SetQuantifier::All;
    if above > MAX_DEPTH || !matches!(**body, SetExpr::SetOperation { .. }) {
        return 1;
    }
    let hole = SetExpr::Table(Box::new(Table { table_name: None, schema_name: None }));
    let (mut terms, mut rest) = (vec![], replace(body, Box::new(hole)));
    while let SetExpr::SetOperation { op: UNION, set_quantifier: ALL, .. } = *rest {
        let SetExpr::SetOperation { left, right, .. } = *rest else { unreachable!() };
        terms.push(right);
        rest = left;
    }
    terms.push(rest);
    let measured = terms.into_iter().rev().map(|mut term| match &mut *term {
        SetExpr::SetOperation { left, right, .. } => {
            (1 + balance_unions(left, above + 1).max(balance_unions(right, above + 1)), term)
        }
        _ => (1, term),
    });
    let join = |(a, left): (usize, _), (b, right)| {
        (1 + a.max(b), Box::new(SetExpr::SetOperation { left, op: UNION, set_quantifier: ALL, right }))
    };
    // A recursive CTE's last term must stay the right side of the topmost union, so short chains are left as they are.
    let measured: Vec<_> = measured.collect();
    let whole = if measured.len() < 8 {
        measured.into_iter().reduce(join)
    } else {
        itertools::Itertools::tree_reduce(measured.into_iter(), join)
    };
    let (height, whole) = whole.expect("a chain has terms");
    *body = whole;
    height
}

/// The last word of a column reference.
pub fn column_name(expr: &mut Expr) -> Option<&mut Ident> {
    match expr {
        Expr::Identifier(name) => Some(name),
        Expr::CompoundIdentifier(names) => names.last_mut(),
        Expr::Nested(inner) => column_name(inner),
        _ => None,
    }
}

/// As DataFusion reads a name.
pub fn folded(name: &Ident) -> String {
    if name.quote_style.is_some() { name.value.clone() } else { name.value.to_ascii_lowercase() }
}

pub fn call(name: &str, arguments: impl IntoIterator<Item = Expr>) -> Expr {
    let args = arguments.into_iter().map(|argument| FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))).collect();
    Expr::Function(Function {
        name: Ident::new(name).into(),
        args: FunctionArguments::List(FunctionArgumentList { duplicate_treatment: None, args, clauses: vec![] }),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        filter: None,
        null_treatment: None,
        over: None,
        within_group: vec![],
    })
}

fn string(expr: &Expr) -> Option<&str> {
    if let Expr::Value(ValueWithSpan { value: Value::SingleQuotedString(text), .. }) = expr { Some(text) } else { None }
}

fn number(value: usize) -> Expr {
    Expr::value(Value::Number(value.to_string(), false))
}

pub fn take_expr(expr: &mut Expr) -> Expr {
    replace(expr, Expr::value(Value::Null))
}
