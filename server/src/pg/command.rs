//! The statements that are about a connection, and never reach the engine.

use std::ops::Range;

use itertools::Itertools;
use tukwila_engine::session::words;

use super::failure::{Failure, LIMIT_EXCEEDED, NOT_SUPPORTED, Result, SYNTAX_ERROR};

const LONGEST_NAME: usize = 256;

pub enum Command {
    Empty,
    /// It asks for what holds anyway. This is its tag.
    Idle(&'static str),
    /// `wants_snapshot`: its isolation level is above `read committed`.
    Begin {
        wants_snapshot: bool,
    },
    SetTransaction {
        wants_snapshot: bool,
    },
    End {
        commits: bool,
    },
    Savepoint(String),
    Release(String),
    RollbackTo(String),
    Set {
        key: String,
        value: Option<String>,
        is_local: bool,
    },
    ResetAll,
    DiscardAll,
    /// With no name, all.
    Show(Option<String>),
    /// The ranges are bytes of the statement.
    Prepare {
        name: String,
        types: Vec<String>,
        query: Range<usize>,
    },
    Execute {
        name: String,
        arguments: Option<Range<usize>>,
    },
    Deallocate(Option<String>),
    Declare {
        name: String,
        is_binary: bool,
        is_held: bool,
        query: Range<usize>,
    },
    /// With no count, all rows.
    Fetch {
        name: String,
        count: Option<usize>,
        is_move: bool,
    },
    Close(Option<String>),
}

impl Command {
    /// `None` for a statement of the engine's.
    pub fn parse(sql: &str) -> Result<Option<Self>> {
        let mut reader = Reader { sql, at: 0 };
        let Some(first) = reader.next() else { return Ok(Some(Self::Empty)) };
        let command = reader.command(&first.to_lowercase())?;
        if command.is_some() && reader.peek().is_some() {
            return Err(reader.expected("the end of the statement"));
        }
        Ok(command)
    }
}

struct Reader<'s> {
    sql: &'s str,
    /// The byte after the last word that was taken.
    at: usize,
}

impl<'s> Reader<'s> {
    fn command(&mut self, first: &str) -> Result<Option<Command>> {
        use Command::*;
        Ok(Some(match first {
            "begin" | "start" => {
                self.any(&["work", "transaction"]);
                Begin { wants_snapshot: self.modes() }
            }
            "commit" | "end" | "rollback" | "abort" => {
                self.any(&["work", "transaction"]);
                if first == "rollback" && self.take("to") {
                    self.take("savepoint");
                    RollbackTo(self.name()?)
                } else {
                    End { commits: matches!(first, "commit" | "end") }
                }
            }
            "savepoint" => Savepoint(self.name()?),
            "release" => {
                self.take("savepoint");
                Release(self.name()?)
            }
            "set" => self.set()?,
            "reset" if self.take("all") => ResetAll,
            "reset" if self.take("role") || self.take("session authorization") => Idle("RESET"),
            "reset" => Set { key: self.setting()?, value: None, is_local: false },
            "show" if self.take("tables") => return Ok(None),
            "show" => Show(if self.take("all") { None } else { Some(self.setting()?) }),
            "discard" if self.take("all") => DiscardAll,
            "discard" if self.any(&["plans", "sequences", "temp", "temporary"]) => Idle("DISCARD"),
            "unlisten" if self.take("*") => Idle("UNLISTEN"),
            "prepare" => {
                let (name, types) = (self.name()?, self.bracketed()?.map_or("", |types| &self.sql[types]));
                Prepare { name, types: type_names(types), query: self.after("as")? }
            }
            "execute" => Execute { name: self.name()?, arguments: self.bracketed()? },
            "deallocate" => {
                self.take("prepare");
                Deallocate(self.name_or_all()?)
            }
            "declare" => {
                let (name, is_binary) = (self.name()?, self.take("binary"));
                while self.any(&["asensitive", "insensitive", "no scroll", "cursor", "without hold"]) {}
                Declare { name, is_binary, is_held: self.take("with hold"), query: self.after("for")? }
            }
            "fetch" | "move" => self.fetch(first == "move")?,
            "close" => Close(self.name_or_all()?),
            _ => return Ok(None),
        }))
    }

    fn modes(&mut self) -> bool {
        let mut wants_snapshot = false;
        loop {
            if self.any(&["repeatable read", "serializable"]) {
                wants_snapshot = true;
            } else if !self.any(&[
                ",",
                "isolation level",
                "read committed",
                "read uncommitted",
                "read only",
                "read write",
            ]) && !self.any(&["deferrable", "not deferrable"])
            {
                return wants_snapshot;
            }
        }
    }

    fn set(&mut self) -> Result<Command> {
        if self.any(&["session characteristics as transaction", "transaction"]) {
            return Ok(Command::SetTransaction { wants_snapshot: self.modes() });
        }
        if self.take("session authorization default") {
            return Ok(Command::Idle("SET"));
        }
        let (is_local, key) = (!self.take("session") && self.take("local"), self.setting()?);
        self.any(&["=", "to"]);
        if self.take("default") || key == "timezone" && self.take("local") {
            return Ok(Command::Set { key, value: None, is_local });
        }
        let value: String = std::iter::from_fn(|| self.next()).map(unquoted).collect();
        Ok(Command::Set { key, value: Some(value), is_local })
    }

    fn fetch(&mut self, is_move: bool) -> Result<Command> {
        if self.any(&["backward", "prior", "first", "last", "absolute", "relative", "-"]) {
            return Err(Failure::new(NOT_SUPPORTED, "a cursor only goes forward"));
        }
        self.any(&["next", "forward"]);
        let count = match self.peek().and_then(|(_, word)| word.parse().ok()) {
            Some(0) => return Err(Failure::new(NOT_SUPPORTED, "a cursor only goes forward")),
            Some(count) => self.next().map(|_| count),
            None => (!self.take("all")).then_some(1),
        };
        self.any(&["from", "in"]);
        Ok(Command::Fetch { name: self.name()?, count, is_move })
    }

    fn setting(&mut self) -> Result<String> {
        let spelled = [
            ("time zone", "timezone"),
            ("transaction isolation level", "transaction_isolation"),
            ("names", "client_encoding"),
            ("schema", "search_path"),
        ];
        spelled.into_iter().find(|(words, _)| self.take(words)).map_or_else(|| self.name(), |(_, key)| Ok(key.into()))
    }

    fn name_or_all(&mut self) -> Result<Option<String>> {
        (!self.take("all")).then(|| self.name()).transpose()
    }

    fn name(&mut self) -> Result<String> {
        match self.peek().map(|(_, word)| word) {
            Some(word) if word.len() > LONGEST_NAME => {
                Err(Failure::new(LIMIT_EXCEEDED, format!("a name has at most {LONGEST_NAME} bytes")))
            }
            Some(word) if word.starts_with('"') => Ok(self.next().map(unquoted).unwrap_or_default()),
            Some(word) if word.starts_with(|c: char| c.is_alphabetic() || c == '_') => {
                Ok(self.next().unwrap_or_default().to_ascii_lowercase())
            }
            _ => Err(self.expected("a name")),
        }
    }

    /// What is within the brackets, if they come next.
    fn bracketed(&mut self) -> Result<Option<Range<usize>>> {
        if !self.take("(") {
            return Ok(None);
        }
        let (start, mut depth) = (self.at, 1);
        while depth > 0 {
            let word = self.next().ok_or_else(|| self.expected("`)`"))?;
            depth += i32::from(word == "(") - i32::from(word == ")");
        }
        Ok(Some(start..self.at - 1))
    }

    /// All that follows a word, which must come next.
    fn after(&mut self, word: &str) -> Result<Range<usize>> {
        if !self.take(word) {
            return Err(self.expected(&word.to_uppercase()));
        }
        Ok(std::mem::replace(&mut self.at, self.sql.len())..self.sql.len())
    }

    fn any(&mut self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.take(phrase))
    }

    /// Passes these words if they all come next.
    fn take(&mut self, phrase: &str) -> bool {
        let start = self.at;
        let is_next = phrase.split(' ').all(|word| self.next().is_some_and(|next| next.eq_ignore_ascii_case(word)));
        if !is_next {
            self.at = start;
        }
        is_next
    }

    fn next(&mut self) -> Option<&'s str> {
        let (start, word) = self.peek()?;
        self.at = start + word.len();
        Some(word)
    }

    /// A doubled quote does not end a word.
    fn peek(&self) -> Option<(usize, &'s str)> {
        let mut words = words(&self.sql[self.at..]);
        let (start, first) = words.next()?;
        let mut end = start + first.len();
        if first.starts_with(['"', '\'']) {
            while let Some((_, more)) =
                words.next().filter(|(at, more)| *at == end && more.as_bytes()[0] == first.as_bytes()[0])
            {
                end += more.len();
            }
        }
        Some((self.at + start, &self.sql[self.at + start..self.at + end]))
    }

    fn expected(&self, what: &str) -> Failure {
        let offset = self.peek().map_or(self.sql.len(), |(offset, _)| offset);
        Failure { offset: Some(offset), ..Failure::new(SYNTAX_ERROR, format!("syntax error: expected {what}")) }
    }
}

fn unquoted(word: &str) -> String {
    let within = |quote: &str| Some(word.strip_prefix(quote)?.strip_suffix(quote)?.replace(&quote.repeat(2), quote));
    within("'").or_else(|| within("\"")).unwrap_or_else(|| word.into())
}

/// Those in `integer, numeric(10, 2)`, without their modifiers.
fn type_names(list: &str) -> Vec<String> {
    let bare = list.split(['(', ')']).step_by(2).collect::<String>();
    bare.split(',').map(|name| name.split_whitespace().join(" ")).filter(|name| !name.is_empty()).collect()
}
