//! Colours SQL as it is typed.

use crossterm::style::{ContentStyle, Stylize};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Location, Token, Tokenizer, Whitespace};

/// The parser knows a thousand keywords, among them `name` and `id`. These are the ones that people type as such.
const KEYWORDS: &str = "all analyze and any as asc attach between bigint boolean by case cast copy create cross date \
    decimal desc describe distinct double drop else end except exists explain false filter first following from full \
    group having ilike in inner integer intersect interval is join last lateral left like limit not null nulls offset \
    on or order outer over partition preceding qualify recursive replace right rows rule select set show table tables \
    temp text then timestamp timestamptz to true unbounded union using values view when where window with";

pub fn keywords() -> impl Iterator<Item = &'static str> {
    KEYWORDS.split(' ')
}

pub fn highlight(text: &str) -> String {
    let mut tokens = vec![];
    // The text is unfinished most of the time. What follows the last whole token is a string or a comment still open.
    Tokenizer::new(&GenericDialect, text).tokenize_with_location_into_buf(&mut tokens).ok();
    let (mut out, mut rest, mut at) = (String::new(), text, Location::new(1, 1));
    for token in tokens {
        let is_past = |c| {
            let is_past = at >= token.span.end;
            if !is_past {
                at = if c == '\n' { Location::new(at.line + 1, 1) } else { Location::new(at.line, at.column + 1) };
            }
            is_past
        };
        let piece;
        (piece, rest) = rest.split_at(rest.find(is_past).unwrap_or(rest.len()));
        out += &style(&token.token).apply(piece).to_string();
    }
    if rest.is_empty() { out } else { out + &rest.dark_green().to_string() }
}

fn style(token: &Token) -> ContentStyle {
    let plain = ContentStyle::new();
    match token {
        Token::Word(word) if word.quote_style.is_none() && keywords().any(|k| k.eq_ignore_ascii_case(&word.value)) => {
            plain.dark_cyan().bold()
        }
        Token::SingleQuotedString(_) | Token::DollarQuotedString(_) | Token::EscapedStringLiteral(_) => {
            plain.dark_green()
        }
        Token::Number(..) | Token::Placeholder(_) => plain.dark_yellow(),
        Token::Whitespace(Whitespace::SingleLineComment { .. } | Whitespace::MultiLineComment(_)) => plain.dim(),
        _ => plain,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn colour_is_all_that_changes() {
        for text in ["select 'é''' != \"x\"\r\n-- ü\nfrom t", "select /* open", "select 'open", "/*!50 x */ 1", r"\d t"]
        {
            let coloured = highlight(text);
            let mut pieces = coloured.split('\u{1b}');
            let first = pieces.next().unwrap().to_owned();
            assert_eq!(pieces.fold(first, |plain, piece| plain + piece.split_once('m').unwrap().1), text);
        }
    }
}
