//! The formatter. It moves only the blanks between tokens and lowers keywords, so comments and spellings stay.
//!
//! Each clause starts a line; an unnamed rule that fits keeps to one. Blank lines between rules shrink to one.

use crate::syntax::{self, Cutter, Syntax, Token};
use crate::{GLOSSARY, Mistakes};

const WIDTH: usize = 100;

/// Formats a text whose rules are sound.
pub fn format(origin: &str, text: &str) -> Result<String, Mistakes> {
    crate::parse(origin, text)?;
    let tokens = syntax::tokens(text);
    let mut page = Page::default();
    let (mut cutter, mut before, mut start) = (Cutter::default(), None, 0);
    for (at, token) in tokens.iter().enumerate().filter(|(_, token)| token.kind != Syntax::remark) {
        if before.replace(token.kind).is_some_and(|before| cutter.cuts(before, token.kind)) {
            page.rule(text, &tokens[start..at]);
            start = at;
        }
    }
    page.rule(text, &tokens[start..]);
    page.end_line();
    Ok(if text.contains("\r\n") { page.text.replace('\n', "\r\n") } else { page.text })
}

#[derive(Default)]
struct Page {
    text: String,
    line: String,
    /// Where the token written last ended in the source.
    read: usize,
}

impl Page {
    /// Writes one rule and the comments around it.
    fn rule(&mut self, source: &str, tokens: &[Token]) {
        let is_code = |token: &Token| !matches!(token.kind, Syntax::remark | Syntax::semicolon);
        let first = tokens.iter().position(is_code).unwrap_or(tokens.len());
        let end = tokens.iter().rposition(is_code).map_or(first, |last| last + 1);
        let pieces = spelt(tokens[first..end].iter().copied().filter(is_code).collect());
        let one_line = tokens.get(first).is_some_and(|token| token.kind == Syntax::when)
            && !tokens[first..end].iter().any(|token| token.kind == Syntax::remark)
            && pieces.iter().map(|piece| piece.text.chars().count()).sum::<usize>() <= WIDTH;
        let mut pieces = pieces.into_iter();
        for (at, token) in tokens.iter().enumerate() {
            let newlines = source[self.read..token.start].matches('\n').count();
            self.read = token.span().end;
            let inside = first < at && at < end;
            if token.kind == Syntax::remark && newlines > 0 || at == first {
                self.end_line();
                if newlines > 1 && !inside && !self.text.is_empty() {
                    self.text.push('\n');
                }
            }
            if token.kind == Syntax::remark {
                self.line += if self.line.is_empty() { "" } else { "  " };
                self.line += token.text.trim_end();
                self.end_line();
            } else if let Some(piece) = is_code(token).then(|| pieces.next()).flatten() {
                let is_clause = matches!(token.kind, Syntax::rule_ | Syntax::when | Syntax::if_ | Syntax::then);
                if !one_line && (is_clause || piece.run > 0 && self.line.chars().count() + piece.run > WIDTH) {
                    self.end_line();
                }
                if self.line.is_empty() {
                    self.line = format!("{}{}", if is_clause { "" } else { "  " }, piece.text.trim_start());
                } else {
                    self.line += &piece.text;
                }
            }
        }
    }

    fn end_line(&mut self) {
        if !self.line.is_empty() {
            self.text += &std::mem::take(&mut self.line);
            self.text.push('\n');
        }
    }
}

/// A token as it is written, with the blank before it.
struct Piece {
    text: String,
    /// If a line may break before it: the characters up to the next such place. Otherwise 0.
    run: usize,
}

fn spelt(code: Vec<Token>) -> Vec<Piece> {
    use Syntax::*;
    let mut pieces: Vec<Piece> = vec![];
    let (mut calls, mut last_break, mut after_sign) = (0, 0, false);
    for (at, current) in code.iter().enumerate() {
        let before = at.checked_sub(1).map(|at| code[at].kind);
        let after = code.get(at + 1).map(|next| next.kind);
        let opens_call = current.kind == open && before == Some(word);
        let tight =
            after_sign || opens_call || matches!(current.kind, close | comma) || matches!(before, None | Some(open));
        // In a header, `priority` is the only word that a sign can follow.
        let follows_value = matches!(before, Some(word | quantity | close)) && !(code[0].kind == rule_ && at == 3);
        after_sign = current.kind == adder && !follows_value;
        // A word is a name or a variable in a header and as a bare argument; anywhere else it is the language's.
        let is_name = before == Some(rule_) || calls > 0 && !matches!(after, Some(open | word));
        let lower = current.text.to_lowercase();
        let spelling = match current.text {
            "==" => "=",
            "!=" => "<>",
            _ if !is_name && GLOSSARY.iter().any(|term| term.word() == lower) => &lower,
            other => other,
        };
        if calls == 0 && (matches!(current.kind, and | or | when | if_ | then) || before == Some(comma)) {
            last_break = at;
        }
        calls = calls + usize::from(opens_call) - usize::from(current.kind == close && calls > 0);
        let written = format!("{}{spelling}", if tight { "" } else { " " });
        let width = written.chars().count();
        pieces.push(Piece { text: written, run: 0 });
        pieces[last_break].run += width;
    }
    pieces
}
