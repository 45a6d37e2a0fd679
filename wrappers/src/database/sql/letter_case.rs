//! `lower`, `upper` and ILIKE, where the other side is ASCII.
//!
//! Databases change the case of other letters each in their own way, or not at all. That cannot show in a test against
//! ASCII, except for the few letters whose other case has ASCII in it, and those are replaced beforehand.

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{Expr, Like};

use super::literal::Family;
use super::{Scope, Term, Writer};

/// All letters beyond ASCII that have some of it in their upper or lower case.
const STRADDLING: &str = "ßİıŉſǰẖẗẘẙẚ\u{212a}ﬀﬁﬂﬃﬄﬅﬆ\u{1df95}";

/// ILIKE takes the long s and the kelvin sign for plain letters. It does not take `İ` for one, as MySQL's `lower` would.
const FOLDED: [(char, char, &str); 3] = [('ſ', 's', "s"), ('\u{212a}', 'k', "k"), ('İ', 'i', "ı")];

impl Writer<'_> {
    /// The term for `expr`, which may serve only to test whether it equals one of `others`.
    pub(super) fn tested(&self, expr: &Expr, others: &[Term], scope: Scope) -> Option<Term> {
        let Expr::ScalarFunction(ScalarFunction { func, args }) = expr else { return self.term(expr, scope) };
        let (function @ ("lower" | "upper"), [operand]) = (func.name(), &args[..]) else {
            return self.term(expr, scope);
        };
        let letters: String = others.iter().map(Term::text).collect::<Option<_>>()?;
        let changed = |letter: char| match function {
            "lower" => (letter, letter.to_lowercase().to_string()),
            _ => (letter, letter.to_uppercase().to_string()),
        };
        let shows = |(_, other): &(char, String)| other.chars().any(|char| letters.contains(char));
        letters.is_ascii().then_some(())?;
        self.in_case(function, &self.term(operand, scope)?, STRADDLING.chars().map(changed).filter(shows))
    }

    /// LIKE or ILIKE, without its NOT.
    pub(super) fn matches(&self, like: &Like, scope: Scope) -> Option<Term> {
        let term = self.term(&like.pattern, scope)?;
        let pattern = term.text()?;
        if like.case_insensitive {
            let pattern = pattern.is_ascii().then(|| pattern.to_ascii_lowercase())?;
            let replaced = FOLDED.into_iter().filter(|(_, plain, _)| pattern.contains(*plain));
            let replaced = replaced.map(|(letter, _, other)| (letter, other.to_owned()));
            return self.like(&self.in_case("lower", &self.term(&like.expr, scope)?, replaced)?, &pattern);
        }
        // A change of case can change the length, which `_` would notice.
        match pattern.contains('_') {
            true => self.like(&self.term(&like.expr, scope)?, pattern),
            false => self.like(&self.tested(&like.expr, std::slice::from_ref(&term), scope)?, pattern),
        }
    }

    fn in_case(&self, function: &str, text: &Term, replaced: impl Iterator<Item = (char, String)>) -> Option<Term> {
        let literal = |text: &str| self.dialect.literal(&DataType::Utf8View, Some(text));
        let mut sql = self.exact(text).filter(|_| text.family() == Some(Family::Text))?;
        for (letter, other) in replaced {
            sql = format!("replace({sql}, {}, {})", literal(&letter.to_string())?, literal(&other)?);
        }
        Some(Term::of(format!("{function}({sql})"), text.data_type.clone(), &[text]))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_other_letter_has_ascii_in_another_case() {
        let straddles = |letter: &char| letter.to_lowercase().chain(letter.to_uppercase()).any(|char| char.is_ascii());
        assert_eq!(('\u{80}'..=char::MAX).filter(straddles).collect::<String>(), super::STRADDLING);
    }
}
