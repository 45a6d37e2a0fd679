//! What an editor asks about a place in a text: which words fit there, and what the word there means. Both work from
//! tokens alone, since a rule that is being typed does not parse.

use std::ops::Range;

use crate::syntax::{self, Syntax, Token};
use crate::{Name, Names, Overflow, Policy, Role, Term};

/// A word that fits at a place: one of the language's, or else a name or variable.
#[derive(Debug, PartialEq)]
pub struct Completion {
    pub word: String,
    pub term: Option<&'static Term>,
}

/// What may be written at the byte `offset`, and the span of the unfinished word that it would replace.
pub fn complete(text: &str, offset: usize, names: Option<&Names>) -> (Range<usize>, Vec<Completion>) {
    let mut tokens = syntax::tokens(&text[..offset]);
    let typed = tokens.pop_if(|last| last.span().end == offset && is_wordlike(last));
    let span = typed.map_or(offset..offset, |token| token.span());
    if typed.is_some_and(|token| token.kind == Syntax::remark) {
        return (span, vec![]);
    }
    let place = Place::after(tokens);
    let terms = place.terms().into_iter().map(|term| Completion { word: term.word().to_owned(), term: Some(term) });
    let mut others = vec![];
    if place.wants_part() {
        others.extend(place.variables().filter(|_| place.clause != Some(Syntax::when)).map(str::to_owned));
        others.extend(names.into_iter().flat_map(Names::keys).map(|name| Name(name).to_string()));
    }
    (span, others.into_iter().map(|word| Completion { word, term: None }).chain(terms).collect())
}

/// The word of the language at the byte `offset`, with its span.
pub fn explain(text: &str, offset: usize) -> Option<(Range<usize>, &'static Term)> {
    let mut tokens = syntax::tokens(text);
    let at =
        tokens.iter().position(|token| is_wordlike(token) && (token.start..=token.span().end).contains(&offset))?;
    let token = tokens[at];
    tokens.truncate(at);
    let fitting = Place::after(tokens).terms().into_iter().find(|term| term.word().eq_ignore_ascii_case(token.text));
    Some((token.span(), fitting.or_else(|| Term::find(Role::Keyword, token.text))?))
}

fn is_wordlike(token: &Token) -> bool {
    token.text.starts_with(|c: char| c.is_alphanumeric() || matches!(c, '_' | '"' | '#'))
}

/// Where in a rule the next token falls.
struct Place<'a> {
    /// The tokens of the rule so far.
    before: Vec<Token<'a>>,
    clause: Option<Syntax>,
    /// In a call, the parameter as the glossary names it.
    parameter: Option<&'static str>,
}

impl<'a> Place<'a> {
    fn after(mut tokens: Vec<Token<'a>>) -> Self {
        tokens.retain(|token| token.kind != Syntax::remark);
        let before = syntax::runs(&tokens).last().unwrap_or_default().to_vec();
        let (mut clause, mut calls) = (None, vec![]);
        for (at, token) in before.iter().enumerate() {
            match token.kind {
                Syntax::rule_ | Syntax::when | Syntax::if_ | Syntax::then => {
                    (clause, calls) = (Some(token.kind), vec![])
                }
                Syntax::semicolon => clause = None,
                Syntax::open => calls.push((before[at.saturating_sub(1)], 0)),
                Syntax::close => drop(calls.pop()),
                Syntax::comma => calls.last_mut().into_iter().for_each(|(_, argument)| *argument += 1),
                _ => {}
            }
        }
        let parameter = calls.last().filter(|(word, _)| word.kind == Syntax::word).map(|(word, argument)| {
            let roles = [Role::Event, Role::Value, Role::Action, Role::Target];
            let term = roles.into_iter().find_map(|role| Term::find(role, word.text));
            term.and_then(|term| term.usage.split(['(', ',', ')']).nth(argument + 1)).map_or("x", str::trim)
        });
        Self { before, clause, parameter }
    }

    /// Whether something has just been completed, so that a keyword or an operator comes next.
    fn follows_value(&self) -> bool {
        let last = self.before.last().map(|token| token.kind);
        matches!(last, Some(Syntax::word | Syntax::text | Syntax::quantity | Syntax::close))
    }

    fn wants_part(&self) -> bool {
        matches!(self.parameter, Some("x" | "join" | "collector")) && !self.follows_value()
    }

    fn variables(&self) -> impl Iterator<Item = &'a str> {
        let bindings = self.before.windows(2).filter(|pair| pair.iter().all(|token| token.kind == Syntax::word));
        let bindings = bindings.filter(|pair| Term::find(Role::Kind, pair[0].text).is_some());
        bindings.map(|pair| pair[1].text).collect::<std::collections::BTreeSet<_>>().into_iter()
    }

    fn terms(&self) -> Vec<&'static Term> {
        let some = |role, words: &[&str]| words.iter().filter_map(|word| Term::find(role, word)).collect::<Vec<_>>();
        let keywords = |words: &[&str]| some(Role::Keyword, words);
        let all = |role| Term::all(role).collect::<Vec<_>>();
        match (self.clause, self.parameter, self.follows_value()) {
            (_, Some("policy"), false) => some(Role::Constant, Policy::WORDS),
            (_, Some("method"), false) => some(Role::Constant, Overflow::WORDS),
            (Some(Syntax::when), ..) if self.wants_part() => [all(Role::Kind), some(Role::Target, &["query"])].concat(),
            _ if self.wants_part() => all(Role::Target),
            (_, Some(_), _) | (Some(Syntax::rule_), _, false) => vec![],
            (Some(Syntax::rule_), _, true) => keywords(&["priority", "when"]),
            (Some(Syntax::when), _, false) => all(Role::Event),
            (Some(Syntax::when), _, true) => keywords(&["or", "if", "then"]),
            (Some(Syntax::if_), _, false) => {
                let constants = Term::all(Role::Constant).filter(|term| Overflow::from_word(term.word()).is_none());
                Term::all(Role::Value).chain(constants).chain(keywords(&["not"])).collect()
            }
            (Some(Syntax::if_), _, true) => keywords(&["and", "or", "then"]),
            (Some(Syntax::then), _, false) => all(Role::Action),
            _ => keywords(&["rule", "when"]),
        }
    }
}
