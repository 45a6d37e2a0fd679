//! PostgreSQL's grammar, with DuckDB's conveniences: `FROM` first, `EXCLUDE`, `GROUP BY ALL`, trailing commas, lambdas.

use std::any::TypeId;
use std::cell::Cell;

use datafusion::sql::sqlparser::ast::Expr;
use datafusion::sql::sqlparser::dialect::{Dialect, PostgreSqlDialect, Precedence};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

const POSTGRES: PostgreSqlDialect = PostgreSqlDialect {};

#[derive(Debug)]
pub struct Tukwila {
    /// How many more expressions may be started. The parser backtracks, which on some inputs would take forever.
    fuel: Cell<usize>,
}

impl Tukwila {
    pub fn for_text(text: &str) -> Self {
        Self { fuel: Cell::new(10_000 + 4 * text.len()) }
    }
}

macro_rules! supports {
    ($($feature:ident)*) => { $(fn $feature(&self) -> bool { true })* };
}

impl Dialect for Tukwila {
    supports! {
        allow_extract_custom allow_extract_single_quotes support_map_literal_syntax supports_array_typedef_with_brackets
        supports_bitwise_shift_operators supports_comma_separated_trim supports_dictionary_syntax
        supports_empty_projections
        supports_filter_during_aggregation supports_from_first_select supports_group_by_expr supports_lambda_functions
        supports_nested_comments supports_notnull_operator supports_numeric_literal_underscores supports_order_by_all
        supports_projection_trailing_commas supports_select_wildcard_exclude supports_select_wildcard_replace
        supports_string_escape_constant supports_unicode_string_literal supports_window_clause_named_window_reference
        supports_window_function_null_treatment_arg
    }

    fn dialect(&self) -> TypeId {
        POSTGRES.dialect()
    }

    fn is_delimited_identifier_start(&self, ch: char) -> bool {
        ch == '"'
    }

    fn is_identifier_start(&self, ch: char) -> bool {
        ch.is_alphabetic() || ch == '_'
    }

    fn is_identifier_part(&self, ch: char) -> bool {
        ch.is_alphanumeric() || ch == '_' || ch == '$'
    }

    fn is_reserved_for_identifier(&self, keyword: Keyword) -> bool {
        POSTGRES.is_reserved_for_identifier(keyword)
    }

    fn prec_value(&self, precedence: Precedence) -> u8 {
        POSTGRES.prec_value(precedence)
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        POSTGRES.get_next_precedence(parser)
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        self.fuel.set(self.fuel.get().saturating_sub(1));
        if self.fuel.get() == 0 {
            return Some(Err(ParserError::RecursionLimitExceeded));
        }
        // Left to itself, the parser takes the JSON member in `x -> 'key'` for a lambda, as `x -> 2 * x` is.
        use Token::*;
        let [name, arrow, key, next] = parser.peek_tokens_ref().map(|token| &token.token);
        let is_member = matches!((name, arrow, key), (Word(_), Arrow, SingleQuotedString(_) | Number(..)))
            && !matches!(next, Plus | Minus | Mul | Div | Mod | StringConcat | Lt | LtEq | Gt | GtEq);
        is_member.then(|| parser.parse_identifier().map(Expr::Identifier))
    }

    /// Left to itself, the parser reads `a IS DISTINCT FROM b AND c` as `a IS DISTINCT FROM (b AND c)`.
    fn parse_infix(&self, parser: &mut Parser, left: &Expr, precedence: u8) -> Option<Result<Expr, ParserError>> {
        use Keyword::{DISTINCT, FROM, IS, NOT};
        // The left side must be cloned, which for a chain too deep to be accepted would be quadratic.
        let distinct = parser.parse_keywords(&[IS, DISTINCT, FROM]);
        if !distinct && !parser.parse_keywords(&[IS, NOT, DISTINCT, FROM]) {
            return None;
        }
        if super::tidy::is_too_deep(left) {
            return Some(Err(ParserError::RecursionLimitExceeded));
        }
        let compare = if distinct { Expr::IsDistinctFrom } else { Expr::IsNotDistinctFrom };
        Some(parser.parse_subexpr(precedence).map(|right| compare(left.clone().into(), right.into())))
    }
}
