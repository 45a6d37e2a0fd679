//! Completes commands, paths, keywords, functions, tables and columns.

use std::cell::RefCell;
use std::collections::HashSet;
use std::sync::mpsc;
use std::time::Duration;

use futures::StreamExt;
use itertools::Itertools;
use rustyline::Context;
use rustyline::completion::{Completer, FilenameCompleter, Pair};
use tukwila::{Parameters, Session};

use super::highlight::keywords;
use crate::shell::COMMANDS;
use crate::terminal::escape_line;

/// How long Tab waits for a source to tell its names: less than a person notices. Later answers serve the next Tab.
const PATIENCE: Duration = Duration::from_millis(100);

pub struct Completions {
    session: Session,
    /// The statements that have been run to learn names.
    asked: RefCell<HashSet<String>>,
}

impl Completer for Completions {
    type Candidate = Pair;

    fn complete(&self, text: &str, cursor: usize, _: &Context<'_>) -> rustyline::Result<(usize, Vec<Pair>)> {
        let typed = &text[..cursor];
        let before = typed.trim_end_matches(|c| is_in_name(c) || c == '\\');
        let in_quotes = typed.matches('\'').count() % 2 == 1;
        if in_quotes || [r"\i ", r"\o ", r"\save ", r"\rules load "].iter().any(|command| typed.starts_with(command)) {
            return FilenameCompleter::new().complete_path(text, cursor);
        }
        let word = &typed[before.len()..];
        let (word, names) = match before.split_whitespace().next_back() {
            _ if word.starts_with('\\') => (word, COMMANDS.iter().map(|command| command.0.to_owned()).collect()),
            Some(previous) if precedes_table(previous) => {
                self.learn(word.contains('.').then(|| "show tables".to_owned()).into_iter());
                (word, self.session.names().tables)
            }
            _ => self.in_expression(text, word),
        };
        let prefix = word.to_lowercase();
        let names = names.into_iter().filter(|name| name.to_lowercase().starts_with(&prefix));
        // A name from a source could hold anything, and the editor would send it to the terminal as it is.
        let names = names.filter(|name| escape_line(name) == name.as_str()).sorted().dedup();
        Ok((cursor - word.len(), names.map(|name| Pair { display: name.clone(), replacement: name }).collect()))
    }
}

impl Completions {
    pub fn new(session: Session) -> Self {
        Self { session, asked: RefCell::default() }
    }

    /// A statement has run, so the sources may have new names to tell.
    pub fn forget(&self) {
        self.asked.take();
    }

    /// The end of `word` that is to be completed, and the names that may stand there.
    fn in_expression<'a>(&self, text: &str, word: &'a str) -> (&'a str, Vec<String>) {
        let words = text.split(|c: char| c.is_whitespace() || "(),;".contains(c)).filter(|word| !word.is_empty());
        let tables = words.tuple_windows().filter(|(previous, _)| precedes_table(previous));
        self.learn(tables.map(|(_, table)| format!("describe {table}")));
        let names = self.session.names();
        let columns = names.columns.into_iter().map(quote);
        if let Some((_, column)) = word.rsplit_once('.') {
            return (column, columns.collect());
        }
        let shouts = word.contains(char::is_uppercase) && !word.contains(char::is_lowercase);
        let words = keywords().map(String::from).chain(names.functions).filter(|_| !word.is_empty());
        let words = words.map(|name| if shouts { name.to_uppercase() } else { name });
        (word, columns.chain(names.tables).chain(words).collect())
    }

    /// Runs the new ones among `statements` in the background, for the names that the session learns from them.
    fn learn(&self, statements: impl Iterator<Item = String>) {
        let (running, all_ended) = mpsc::channel::<()>();
        for sql in statements.filter(|sql| self.asked.borrow_mut().insert(sql.clone())) {
            if let Ok(query) = self.session.query(&sql, &Parameters::new()) {
                let running = running.clone();
                tokio::spawn(async move { (query.count().await, drop(running)) });
            }
        }
        drop(running);
        all_ended.recv_timeout(PATIENCE).ok();
    }
}

fn is_in_name(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '.'
}

fn precedes_table(word: &str) -> bool {
    ["from", "join", "describe", r"\d"].iter().any(|keyword| word.eq_ignore_ascii_case(keyword))
}

/// A bare name is folded to lower case.
fn quote(name: String) -> String {
    datafusion::common::utils::quote_identifier(&name).into_owned()
}
