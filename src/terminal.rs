//! Writing for people: colour where it is wanted, and other people's text kept from steering the terminal.

use std::borrow::Cow;
use std::cell::Cell;
use std::env;
use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use crossterm::cursor::MoveUp;
use crossterm::style::{StyledContent, Stylize};
use crossterm::terminal::Clear;
use crossterm::terminal::ClearType::FromCursorDown;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

#[derive(Clone, Copy)]
pub enum Stream {
    Stdout,
    Stderr,
}

impl Stream {
    pub fn is_terminal(self) -> bool {
        match self {
            Self::Stdout => io::stdout().is_terminal(),
            Self::Stderr => io::stderr().is_terminal(),
        }
    }

    /// Whether it understands escape sequences.
    pub fn is_screen(self) -> bool {
        self.is_terminal() && env::var_os("TERM").is_none_or(|kind| kind != "dumb")
    }

    pub fn has_colour(self) -> bool {
        self.is_screen() && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
    }

    pub fn paint(self, styled: StyledContent<impl Display>) -> String {
        if self.has_colour() { styled.to_string() } else { styled.content().to_string() }
    }
}

/// Columns and lines.
pub fn size() -> (usize, usize) {
    let known = crossterm::terminal::window_size().ok().filter(|size| size.columns > 0 && size.rows > 0);
    known.map_or((80, 24), |size| (size.columns.into(), size.rows.into()))
}

/// What lies at the cursor.
#[derive(Clone, Copy, PartialEq)]
enum Cursor {
    Blank,
    /// The end of a line that is not finished.
    Text,
    /// The start of a status, which anything else that is printed replaces.
    Status,
}

thread_local!(static CURSOR: Cell<Cursor> = const { Cell::new(Cursor::Blank) });

/// Shows lines below the cursor until something else is printed.
pub fn show_status(lines: &[String]) {
    if CURSOR.get() != Cursor::Text {
        let (width, height) = size();
        let lines = &lines[..lines.len().min(height - 1)];
        let line = |line: &String| Stream::Stderr.paint(cut(&escape_line(line), width - 1).dim()) + "\n";
        let (text, back) = (lines.iter().map(line).collect::<String>(), MoveUp(lines.len() as u16));
        io::stderr().write_all(format!("\r{}{text}{back}", Clear(FromCursorDown)).as_bytes()).ok();
        CURSOR.set(Cursor::Status);
    }
}

pub fn clear_status() {
    if CURSOR.get() == Cursor::Status {
        write!(io::stderr(), "\r{}", Clear(FromCursorDown)).ok();
        CURSOR.set(Cursor::Blank);
    }
}

/// Prints to standard output, which is a terminal.
pub fn print(text: &str) -> io::Result<()> {
    clear_status();
    CURSOR.set(if text.ends_with('\n') { Cursor::Blank } else { Cursor::Text });
    io::stdout().write_all(text.as_bytes())?;
    io::stdout().flush()
}

/// Prints a line to standard error. Unlike `eprintln`, it does not panic if nobody is listening.
pub fn tell(line: impl Display) {
    clear_status();
    let line = if CURSOR.replace(Cursor::Blank) == Cursor::Text { format!("\n{line}") } else { line.to_string() };
    io::stderr().write_all((line + "\n").as_bytes()).ok();
}

pub fn note(text: &str) {
    tell(Stream::Stderr.paint(escape(text).dim()));
}

pub fn warn(text: &str) {
    tell(format_args!("{} {}", Stream::Stderr.paint("warning:".yellow().bold()), escape(text)));
}

/// Spells out control characters, but for line breaks and tabs.
pub fn escape(text: &str) -> Cow<'_, str> {
    spell_out(text, |c| is_control(c) && !matches!(c, '\n' | '\t'))
}

/// Spells out all control characters.
pub fn escape_line(text: &str) -> Cow<'_, str> {
    spell_out(text, is_control)
}

/// Includes the characters that change the direction of text, which could make one cell pass for another.
fn is_control(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn spell_out(text: &str, unwanted: fn(char) -> bool) -> Cow<'_, str> {
    if !text.contains(unwanted) {
        return text.into();
    }
    let mut spelled = String::new();
    text.chars().for_each(|c| if unwanted(c) { spelled.extend(c.escape_default()) } else { spelled.push(c) });
    spelled.into()
}

/// Cuts a line that is wider than `width` columns, and marks the cut.
pub fn cut(line: &str, width: usize) -> Cow<'_, str> {
    if line.width() <= width {
        return line.into();
    }
    let mut used = 0;
    let fits = |c: &char| {
        used += c.width().unwrap_or(0);
        used < width
    };
    line.chars().take_while(fits).chain(['…']).collect()
}

/// Such as `8 ms` or `1.25 s`.
pub fn time(time: Duration) -> String {
    if time.as_secs() == 0 { format!("{} ms", time.as_millis()) } else { format!("{:.2} s", time.as_secs_f64()) }
}

/// Such as `1 row` or `12,000 rows`.
pub fn count(number: usize, noun: &str) -> String {
    let mut digits = number.to_string();
    for position in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(position, ',');
    }
    format!("{digits} {noun}{}", if number == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_are_grouped() {
        let counts = [1, 999, 1000, 123_456, 1_234_567].map(|number| count(number, "row"));
        assert_eq!(counts, ["1 row", "999 rows", "1,000 rows", "123,456 rows", "1,234,567 rows"]);
    }

    #[test]
    fn a_cut_counts_columns_not_characters() {
        assert_eq!([cut("日本語", 6), cut("日本語", 5), cut("日本語", 4)], ["日本語", "日本…", "日…"]);
    }
}
