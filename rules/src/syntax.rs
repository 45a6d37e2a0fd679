//! From text to parse trees. A file is first cut into rules by its tokens, so one mistake does not hide the next.

use std::ops::Range;

use pest::Parser;
use pest::error::{ErrorVariant, InputLocation};

use crate::Mistake;

pub(crate) use grammar::Rule as Syntax;
pub(crate) type Node<'a> = pest::iterators::Pair<'a, Syntax>;

mod grammar {
    #[derive(pest_derive::Parser)]
    #[grammar = "grammar.pest"]
    pub struct Grammar;
}

/// How deep parentheses and operators may nest: far past any real rule, and far within a thread's stack.
pub const MAX_NESTING: usize = 64;

pub(crate) const KEYWORDS: &[&str] = &["rule", "priority", "when", "if", "then", "and", "or", "not"];

#[derive(Debug, Clone, Copy)]
pub(crate) struct Token<'a> {
    pub kind: Syntax,
    pub text: &'a str,
    pub start: usize,
}

impl Token<'_> {
    pub fn span(&self) -> Range<usize> {
        self.start..self.start + self.text.len()
    }
}

pub(crate) fn tokens(text: &str) -> Vec<Token<'_>> {
    let nodes = grammar::Grammar::parse(Syntax::tokens, text).into_iter().flatten().flat_map(Node::into_inner);
    nodes.map(|node| Token { kind: node.as_rule(), text: node.as_str(), start: node.as_span().start() }).collect()
}

/// Cuts tokens, without their comments, into the runs that should each be one rule.
pub(crate) fn runs<'a, 'b>(tokens: &'a [Token<'b>]) -> impl Iterator<Item = &'a [Token<'b>]> {
    let mut cutter = Cutter::default();
    tokens.chunk_by(move |before, token| !cutter.cuts(before.kind, token.kind))
}

/// Finds where one rule ends and the next begins.
#[derive(Default)]
pub(crate) struct Cutter {
    in_header: bool,
}

impl Cutter {
    pub fn cuts(&mut self, before: Syntax, next: Syntax) -> bool {
        self.in_header = before == Syntax::rule_ || self.in_header && !matches!(before, Syntax::when | Syntax::then);
        before == Syntax::semicolon || next == Syntax::rule_ || next == Syntax::when && !self.in_header
    }
}

/// Parses the run of tokens that lies at `span`. The tree's spans count from there.
pub(crate) fn tree<'a>(text: &'a str, span: Range<usize>, run: &[Token]) -> Result<Node<'a>, Mistake> {
    let mut depth = 0usize;
    for token in run {
        match token.kind {
            Syntax::open if depth == MAX_NESTING => return Err(Mistake::too_deep(token.span())),
            Syntax::open => depth += 1,
            Syntax::close => depth = depth.saturating_sub(1),
            Syntax::unclosed => return Err(Mistake::new(token.span(), "this text has no closing `\"`")),
            _ => {}
        }
    }
    let mut nodes = grammar::Grammar::parse(Syntax::rule, &text[span.clone()]).map_err(|error| {
        let (InputLocation::Pos(at) | InputLocation::Span((at, _))) = error.location;
        match error.variant {
            ErrorVariant::ParsingError { positives, .. } => unexpected(run, span.start + at, &positives),
            ErrorVariant::CustomError { message } => Mistake::new(span.clone(), message),
        }
    })?;
    nodes.next().ok_or_else(|| Mistake::new(span, "expected a rule"))
}

fn unexpected(run: &[Token], at: usize, expected: &[Syntax]) -> Mistake {
    let found = run.iter().find(|token| token.span().end > at);
    let mut wanted: Vec<_> = expected.iter().flat_map(|syntax| wanted(*syntax)).collect();
    wanted.sort_by_key(|(order, _)| *order);
    wanted.dedup();
    let wanted: Vec<_> = wanted.into_iter().map(|(_, words)| words).collect();
    let wanted = match run.iter().rfind(|token| token.start < at).map(|token| token.kind) {
        Some(Syntax::when) => "an event".to_owned(),
        Some(Syntax::then) => "an action".to_owned(),
        _ => crate::mistake::either(&wanted),
    };
    let Some(found) = found else {
        let last = run.last().map_or(at..at, Token::span);
        return Mistake::new(last, format!("the rule ends too soon: expected {wanted} after this"));
    };
    let mistake = Mistake::new(found.span(), format!("expected {wanted}"));
    match found.text {
        "'" => mistake.help("write text in double quotes"),
        "&" | "|" | "!" => mistake.help("the operators are `and`, `or` and `not`"),
        word if found.kind == Syntax::word => mistake.nearest(word, KEYWORDS.iter().copied()),
        _ => mistake,
    }
}

/// What to call an expected piece of the grammar, and where to list it.
fn wanted(syntax: Syntax) -> Option<(u8, &'static str)> {
    use Syntax::*;
    Some(match syntax {
        rule | header | rule_ | when => (0, "`when`"),
        priority => (1, "`priority`"),
        rank => (2, "a whole number"),
        any | all | negation | comparison | sum | product | factor | not | minus | quantity => (5, "a value"),
        call | binding | word | text => (6, "a name"),
        comparator | adder | multiplier | and => (7, "an operator"),
        comma => (8, "`,`"),
        close => (9, "`)`"),
        or => (10, "`or`"),
        if_ => (11, "`if`"),
        then => (12, "`then`"),
        end => (13, "the next rule"),
        _ => return None,
    })
}
