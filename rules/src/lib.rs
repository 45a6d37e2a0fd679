//! The rule language: grammar, checker, formatter and evaluator. No DataFusion, no I/O, no clock.
//!
//! ```
//! let text = "when closed(frag1) if card(frag1) > 2 * est_card(frag1) then replan";
//! let rules = tukwila_rules::parse("example", text)?;
//! assert_eq!(rules[0].to_string(), text);
//! # Ok::<(), tukwila_rules::Mistakes>(())
//! ```

mod assist;
mod ast;
mod check;
mod evaluate;
mod format;
mod glossary;
mod lint;
mod mistake;
mod print;
mod set;
mod syntax;
mod words;
mod world;

pub use assist::{Completion, complete, explain};
pub use ast::{Action, Event, Expr, Rule, Subject, Target, Trigger, Value};
pub use check::{Entry, MAX_BYTES, Names};
pub use evaluate::{Fate, Quiet, Reaction, Reading, Step};
pub use format::format;
pub use glossary::{GLOSSARY, Role, Term};
pub use mistake::{Mistake, Mistakes};
pub use print::Name;
pub use set::{Origin, RuleSet};
pub use syntax::MAX_NESTING;
pub use words::{Arithmetic, Comparison, Kind, Measure, Overflow, Policy, State};
pub use world::{PartId, World};

/// Parses and type-checks the rules in `text`. `origin` names the file in messages.
pub fn parse(origin: &str, text: &str) -> Result<Vec<Rule>, Mistakes> {
    parse_with(origin, text, None)
}

/// As [`parse`], and with `names` refuses any other name.
pub fn parse_with(origin: &str, text: &str, names: Option<&Names>) -> Result<Vec<Rule>, Mistakes> {
    match check::check(text, names) {
        (rules, mistakes) if mistakes.is_empty() => Ok(rules.into_iter().map(|(rule, _)| rule).collect()),
        (_, mistakes) => Err(Mistakes::new(origin, text, &mistakes)),
    }
}

/// All that an author should hear about `text`, mistakes and warnings, in the order of the text.
pub fn review(text: &str, names: Option<&Names>) -> Vec<Mistake> {
    let (rules, mut mistakes) = check::check(text, names);
    mistakes.extend(lint::lint(text, &rules));
    mistakes.sort_by_key(|mistake| mistake.span.start);
    mistakes
}
