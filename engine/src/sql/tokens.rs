//! What is done to a statement's tokens before they are parsed.

use std::collections::BTreeSet;

use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Span, Token, TokenWithSpan};

use super::{Parameters, Result, Text};

/// A word after a dot is a name. So is `user`, which is common in JSON and means nothing here.
pub fn demote_keywords(tokens: &mut [TokenWithSpan]) {
    let mut after_dot = false;
    for TokenWithSpan { token, .. } in tokens {
        if let Token::Word(word) = token
            && (after_dot || word.keyword == Keyword::USER)
        {
            word.keyword = Keyword::NoKeyword;
        }
        after_dot = *token == Token::Period;
    }
}

/// Turns the marks `?`, which many drivers write, into `$1`, `$2` and so on.
pub fn number_marks(tokens: &mut [TokenWithSpan], text: &Text) -> Result<()> {
    let is_mark = |token: &Token| matches!(token, Token::Placeholder(name) if name == "?");
    let has_others = tokens.iter().any(|each| matches!(each.token, Token::Placeholder(_)) && !is_mark(&each.token));
    for (mark, number) in tokens.iter_mut().filter(|each| is_mark(&each.token)).zip(1..) {
        if has_others {
            return Err(text.mistake(mark.span, "a statement cannot have both `?` and `$` parameters"));
        }
        mark.token = Token::Placeholder(format!("${number}"));
    }
    Ok(())
}

/// Makes each text parameter a string token, which no value can break out of, and numbers the others.
pub fn bind(tokens: &mut [TokenWithSpan], parameters: &Parameters, text: &Text) -> Result<Vec<ScalarValue>> {
    let mut values = vec![];
    for TokenWithSpan { token, span } in tokens {
        let Token::Placeholder(name) = token else { continue };
        let value = parameter(name.strip_prefix('$').unwrap_or(name), parameters, text, *span)?;
        *token = match value.try_as_str() {
            Some(Some(text)) => Token::SingleQuotedString(text.into()),
            _ => {
                values.push(value.clone());
                Token::Placeholder(format!("${}", values.len()))
            }
        };
    }
    Ok(values)
}

pub fn parameter<'p>(name: &str, parameters: &'p Parameters, text: &Text, span: Span) -> Result<&'p ScalarValue> {
    parameters.get(name).ok_or_else(|| {
        let mistake = text.mistake(span, format!("the parameter ${name} has no value")).missing();
        mistake.offering(name, parameters.keys().map(String::as_str))
    })
}

/// Puts `SELECT *` before each FROM that starts a query with no SELECT. The parser would stop after its tables.
pub fn select_all(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    /// What has been seen within a pair of brackets.
    enum Seen {
        Nothing,
        /// A query's body is still to come.
        Prelude,
        From(usize),
        Other,
    }
    let (mut levels, mut starts) = (vec![Seen::Prelude], BTreeSet::new());
    for (position, TokenWithSpan { token, .. }) in tokens.iter().enumerate() {
        let keyword = if let Token::Word(word) = token { word.keyword } else { Keyword::NoKeyword };
        let Some(seen) = levels.last_mut() else { break };
        match (keyword, &*seen) {
            (Keyword::FROM, Seen::Nothing | Seen::Prelude) => {
                starts.insert(position);
                *seen = Seen::From(position);
            }
            (Keyword::SELECT, Seen::From(start)) => {
                starts.remove(start);
                *seen = Seen::Other;
            }
            (Keyword::WITH, Seen::Nothing) | (Keyword::UNION | Keyword::INTERSECT | Keyword::EXCEPT, _) => {
                *seen = Seen::Prelude
            }
            (Keyword::SELECT, _) | (_, Seen::Nothing) => *seen = Seen::Other,
            _ => {}
        }
        match token {
            Token::LParen => levels.push(Seen::Nothing),
            Token::RParen => drop(levels.pop()),
            _ => {}
        }
    }
    let spelled = tokens.into_iter().enumerate().flat_map(|(position, from)| {
        let words = starts.contains(&position).then(|| [Token::make_keyword("SELECT"), Token::Mul]);
        let span = from.span;
        words.into_iter().flatten().map(move |token| TokenWithSpan { token, span }).chain([from])
    });
    spelled.collect()
}
