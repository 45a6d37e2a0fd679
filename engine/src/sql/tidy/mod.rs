//! Rewords a query into what DataFusion plans, and refuses the clauses that it would silently ignore.

mod chains;
mod columns;
mod grouping;
mod rows;
mod shorthand;
mod windows;

use std::collections::HashMap;
use std::mem::take;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::*;
use datafusion::sql::sqlparser::tokenizer::Span;
use tukwila_wrappers::catalog::{Format, Location};

pub use self::chains::{is_too_deep, too_deep, too_large};
use self::windows::Windows;
use super::syntax::{folded, number, size, string, table_alias};
use super::{MAX_DEPTH, MAX_SIZE, Result, SqlError, Text, first_free, mask};

/// The error names what is not supported.
type Reworded<T = ()> = std::result::Result<T, &'static str>;

/// A path, glob or URL, and its format if the query states one.
pub type File = (String, Option<Format>);

/// What the tidied query no longer says.
#[derive(Clone, Default)]
pub struct Notes {
    /// The names that the query gives to columns, as it wrote them, by the name that they have in the plan.
    pub aliases: HashMap<String, String>,
    /// The path or URL behind each table name that stands for one. The name itself holds no secret.
    pub files: HashMap<String, File>,
}

pub fn tidy(query: &mut Query, text: &Text) -> Result<Notes> {
    let mut tidier =
        Tidier { text, notes: Notes::default(), depth: 0, levels: vec![], calls: 0, windows: vec![], size: 0 };
    VisitMut::visit(query, &mut tidier).break_value().map_or(Ok(tidier.notes), Err)
}

struct Tidier<'t> {
    text: &'t Text,
    notes: Notes,
    depth: usize,
    /// What each open query adds to the depth.
    levels: Vec<usize>,
    /// Of table functions.
    calls: usize,
    /// Of each open query and SELECT.
    windows: Vec<Windows>,
    /// The expressions that rewording has made. Some of it copies what it rewords, at each level.
    size: usize,
}

type Flow = ControlFlow<SqlError>;

impl VisitorMut for Tidier<'_> {
    type Break = SqlError;

    fn pre_visit_query(&mut self, query: &mut Query) -> Flow {
        let height = chains::balance_unions(&mut query.body, 0);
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
        // Its ORDER BY may use the windows of its SELECT.
        let windows = self.refusing(query.body.as_select().map(Windows::of).transpose())?;
        self.windows.push(windows.unwrap_or_default());
        self.refusing(columns::order_by_position(query))
    }

    fn post_visit_query(&mut self, _: &mut Query) -> Flow {
        self.windows.pop();
        self.depth -= self.levels.pop().unwrap_or(0);
        Flow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> Flow {
        self.refuse(select.into.is_some(), "SELECT INTO")?;
        self.refuse(select.exclude.is_some(), "EXCLUDE anywhere but after `*`")?;
        columns::name(&mut select.projection, &mut self.notes.aliases);
        select.selection.iter_mut().for_each(rows::simplify);
        let windows = self.refusing(Windows::of(select))?;
        self.windows.push(windows);
        select.named_window.clear();
        if let Some(Distinct::On(keys)) = &mut select.distinct {
            keys.iter_mut().for_each(|key| *key = grouping::listed(key, &select.projection).clone());
        }
        self.refusing(grouping::spell_out(select))
    }

    fn post_visit_select(&mut self, _: &mut Select) -> Flow {
        self.windows.pop();
        Flow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> Flow {
        use TableFactor::{Derived, Table};
        self.refuse(matches!(factor, Table { sample: Some(_), .. } | Derived { sample: Some(_), .. }), "TABLESAMPLE")?;
        let Table { name, alias, args, with_hints, .. } = factor else { return Flow::Continue(()) };
        self.refuse(!with_hints.is_empty(), "a table hint")?;
        let [ObjectNamePart::Identifier(name)] = &mut name.0[..] else { return Flow::Continue(()) };
        let file = match args {
            None if name.quote_style == Some('\'') => (take(&mut name.value), None),
            None => return Flow::Continue(()),
            Some(arguments) => match self.table_function(name, alias, &arguments.args)? {
                Some(file) => file,
                None => return Flow::Continue(()),
            },
        };
        (name.value, name.quote_style, *args) = (self.note_file(file), Some('\''), None);
        let stem = name.value.split('?').next().and_then(|path| path.rsplit('/').next()?.split('.').next());
        alias.get_or_insert(table_alias(Ident::new(stem.unwrap_or_default())));
        Flow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> Flow {
        self.descend(1)?;
        if let Expr::BinaryOp { op: BinaryOperator::And | BinaryOperator::Or, .. } = expr {
            chains::balance_logic(expr);
        }
        if let Expr::Function(Function { over: Some(window), .. }) = expr {
            let spelled = self.windows.last().map(|windows| windows.spell_out(window).map(drop));
            self.refusing(spelled.transpose())?;
            self.size += size(expr);
        }
        self.refusing(shorthand::spell_out(expr))?;
        if let Some(spelled) = self.refusing(rows::spelled_out(expr))? {
            *expr = spelled;
            self.size += size(expr);
        }
        if self.size > MAX_SIZE { Flow::Break(too_large(self.text)) } else { Flow::Continue(()) }
    }

    fn post_visit_expr(&mut self, _: &mut Expr) -> Flow {
        self.depth -= 1;
        Flow::Continue(())
    }
}

impl Tidier<'_> {
    fn refuse(&self, present: bool, what: &'static str) -> Flow {
        self.refusing(if present { Err(what) } else { Ok(()) })
    }

    fn refusing<T>(&self, outcome: Reworded<T>) -> ControlFlow<SqlError, T> {
        let refusal = |what| ControlFlow::Break(self.text.mistake(Span::empty(), format!("{what} is not supported")));
        outcome.map_or_else(refusal, ControlFlow::Continue)
    }

    /// The file that a function such as `read_csv` names.
    fn table_function(
        &mut self,
        name: &mut Ident,
        alias: &mut Option<TableAlias>,
        arguments: &[FunctionArg],
    ) -> ControlFlow<SqlError, Option<File>> {
        let format = match folded(name).trim_end_matches("_auto") {
            "read_csv" => Format::Csv,
            "read_json" | "read_ndjson" => Format::Json,
            "read_parquet" => Format::Parquet,
            "read_xlsx" => Format::Xlsx,
            _ => {
                // DataFusion takes two scans of one name for the same, whatever the arguments were.
                alias.get_or_insert(table_alias(name.clone()));
                self.calls += 1;
                *name = Ident::with_span(name.span, format!("{}#{}", folded(name), self.calls));
                return ControlFlow::Continue(None);
            }
        };
        if let [FunctionArg::Unnamed(FunctionArgExpr::Expr(path))] = arguments
            && let Some(path) = string(path)
        {
            return ControlFlow::Continue(Some((path.into(), Some(format))));
        }
        let mistake = self.text.mistake(name.span, format!("{name} takes one path or URL and nothing else"));
        ControlFlow::Break(mistake.help("options and lists of files go in the catalog"))
    }

    /// The name that stands for a file.
    fn note_file(&mut self, file: File) -> String {
        let shown = match Location::parse(&file.0, "".as_ref()) {
            Ok(Location::Http(url)) => url.to_string(),
            _ => mask(&file.0),
        };
        let name = first_free(&shown, |name| self.notes.files.get(name).is_none_or(|known| *known == file));
        self.notes.files.insert(name.clone(), file);
        name
    }

    fn descend(&mut self, levels: usize) -> Flow {
        self.depth += levels;
        if self.depth > MAX_DEPTH { Flow::Break(too_deep(self.text)) } else { Flow::Continue(()) }
    }
}
