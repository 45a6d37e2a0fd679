//! Finds where the statements of a script end. It knows only quotes and comments, so it copes with any mistake.

/// The statements of a script, without their semicolons. Those that hold only comments are left out.
pub fn split(script: &str) -> Vec<&str> {
    let (mut statements, mut current) = (vec![], None);
    for (piece, range) in pieces(script) {
        match piece {
            Piece::Blank => {}
            Piece::Code => current.get_or_insert(range.clone()).end = range.end,
            Piece::Semicolon => statements.extend(current.take()),
        }
    }
    statements.into_iter().chain(current).map(|range| &script[range]).collect()
}

/// Whether `input` ends with a semicolon that is outside any quote or comment.
pub fn is_complete(input: &str) -> bool {
    pieces(input).map(|(piece, _)| piece).filter(|piece| *piece != Piece::Blank).last() == Some(Piece::Semicolon)
}

/// The words of a statement, each with its offset, without the need for it to be SQL.
pub fn words(statement: &str) -> impl Iterator<Item = (usize, &str)> {
    pieces(statement).filter(|(piece, _)| *piece == Piece::Code).map(|(_, range)| (range.start, &statement[range]))
}

#[derive(PartialEq)]
enum Piece {
    /// A word, a quotation or one other character. So is a comment with no end, for the parser to complain of.
    Code,
    Blank,
    Semicolon,
}

fn pieces(script: &str) -> impl Iterator<Item = (Piece, std::ops::Range<usize>)> {
    let mut start = 0;
    std::iter::from_fn(move || {
        let rest = &script[start..];
        let (piece, length) = first_piece(rest, rest.chars().next()?);
        let range = start..start + length.unwrap_or(rest.len());
        start = range.end;
        Some((piece, range))
    })
}

/// With no length, the piece takes all the rest.
fn first_piece(text: &str, first: char) -> (Piece, Option<usize>) {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    match first {
        ';' => (Piece::Semicolon, Some(1)),
        '-' if text.starts_with("--") => (Piece::Blank, text.find(['\n', '\r'])),
        '/' if text.starts_with("/*") => comment(text).map_or((Piece::Code, None), |end| (Piece::Blank, Some(end))),
        // A doubled quote reads as two quotations in a row, which is just as good here.
        '\'' | '"' => (Piece::Code, text[1..].find(first).map(|end| end + 2)),
        'e' | 'E' if text[1..].starts_with('\'') => (Piece::Code, escaped(text)),
        '$' => match text[1..].find(|c| !is_word(c)).map(|end| end + 1) {
            Some(end) if text[end..].starts_with('$') => {
                let (tag, body) = text.split_at(end + 1);
                (Piece::Code, body.find(tag).map(|end| end + 2 * tag.len()))
            }
            end => (Piece::Code, end),
        },
        _ if is_word(first) => (Piece::Code, text.find(|c| !is_word(c) && c != '$')),
        _ if first.is_whitespace() || first == '\u{feff}' => (Piece::Blank, Some(first.len_utf8())),
        _ => (Piece::Code, Some(first.len_utf8())),
    }
}

/// The length of a comment, which may hold others.
fn comment(text: &str) -> Option<usize> {
    let (mut depth, mut at) = (0, 0);
    loop {
        let (change, step) = match text.as_bytes().get(at..at + 2)? {
            b"/*" => (1, 2),
            b"*/" => (-1, 2),
            _ => (0, 1),
        };
        (depth, at) = (depth + change, at + step);
        if depth == 0 {
            return Some(at);
        }
    }
}

/// The length of an `E'…'` string.
fn escaped(text: &str) -> Option<usize> {
    let mut at = 2;
    loop {
        match text.as_bytes().get(at..)? {
            [b'\\', ..] | [b'\'', b'\'', ..] => at += 2,
            [b'\'', ..] => return Some(at + 1),
            _ => at += 1,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn semicolons_in_quotes_and_comments_end_nothing() {
        for statement in [
            "select 'it''s; so'",
            r#"select "a;""b""#,
            r"select e'a''\';', 'é\'",
            "select $x$ ; $$ $x$, $1, a$b$",
            "select /* ; /* ; */ ; */ 1 -- ;\n + 2",
        ] {
            assert_eq!(split(&format!("\u{feff}-- é\n{statement} ;; {statement}\r\n/**/")), [statement; 2]);
            assert!(is_complete(&format!("{statement}; -- done")) && !is_complete(statement));
        }
    }

    #[test]
    fn what_is_left_open_takes_the_rest() {
        for script in ["select ';", "select /* ;", "select $$;", "select e'\\';", "select \";"] {
            assert_eq!(split(script), [script]);
            assert!(!is_complete(script));
        }
    }

    /// Each statement is parsed, or gets a mistake that can be shown.
    #[test]
    fn fuzz_scripts() {
        use crate::sql::{Parameters, Statement, Text};

        let samples = [
            "select 'it''s; so', \"a;b\", e'\\';' /* ; /* ; */ */; -- ;\nselect $x$;$x$, $1;",
            "from 't.csv' select a, rank() over (w order by b) group by rollup(1, (a, b)) window w as (); show all",
            "select (a, b) not in (from u), a similar to 'x%' escape '#' from t natural full join u fetch first 2 rows only",
            "copy (select to_char(d, 'FMDD \"x\" Mon')) to 'o/${day}.csv' (format csv); attach 'pg://u:p@h/d?k=v' as s",
            "create or replace view v as with recursive r(n) as (values (1)) from r; set timeout = 3s; describe s.t",
        ];
        let words = [
            "'", "\"", ";", "$", "$$", "$1", "e'", "U&'", "\\", "--", "/*", "*/", "\n", "\r", "(", ")", ",", ".", "é",
            "1", " ",
        ];
        for input in tukwila_mutate::inputs(500, &samples, &words) {
            let script = input.text();
            for statement in split(&script) {
                assert_eq!(split(statement), [statement]);
                if let Err(mistake) = Statement::parse(Text { sql: statement.into(), view: None }, &Parameters::new()) {
                    miette::NarratableReportHandler::new().render_report(&mut String::new(), &mistake).unwrap();
                }
            }
        }
    }
}
