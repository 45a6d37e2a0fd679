//! Reads a script line by line, and runs what is whole at each backslash command and whenever the input pauses.

use std::path::Path;

use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};
use tukwila::{is_complete, split};

use super::Shell;
use crate::arguments::Input;
use crate::failure::{Failure, Result};

/// Scripts that include one another deeper than this are taken to be going round in a circle.
const DEEPEST: usize = 16;

/// The script whose last statement is the last of all, and so need leave nothing in memory for another.
#[derive(Clone, Copy)]
pub struct LastInput {
    depth: usize,
    /// Looking ahead in it cannot block.
    is_at_hand: bool,
}

impl Shell {
    /// Stops at the first error. `is_last` says that no other input follows.
    pub async fn read(&mut self, input: &Input, is_last: bool) -> Result<()> {
        let is_file = |path: &Path| path.metadata().is_ok_and(|found| found.is_file());
        self.depth = 0;
        self.last_input = is_last.then(|| match input {
            Input::Sql(_) => LastInput { depth: 0, is_at_hand: true },
            Input::Stdin => LastInput { depth: 0, is_at_hand: is_file("/dev/stdin".as_ref()) },
            Input::File(path) => LastInput { depth: 1, is_at_hand: is_file(path) },
        });
        match input {
            Input::Sql(sql) => self.script(None, &mut sql.as_bytes()).await,
            Input::Stdin => self.script(Some("standard input"), &mut tokio::io::stdin()).await,
            Input::File(path) => self.include(path).await,
        }
    }

    pub(super) async fn include(&mut self, path: &Path) -> Result<()> {
        if self.depth == DEEPEST {
            return Err(Failure::Usage(format!("scripts include one another more than {DEEPEST} deep")));
        }
        let mut file = tokio::fs::File::open(path).await.map_err(Failure::opening(path))?;
        self.depth += 1;
        Box::pin(self.script(Some(&path.to_string_lossy()), &mut file)).await?;
        self.depth -= 1;
        Ok(())
    }

    async fn script(&mut self, name: Option<&str>, reader: &mut (dyn AsyncRead + Unpin)) -> Result<()> {
        let place = |failure: Failure, line| failure.at(name, line);
        let (mut reader, mut pending) = (BufReader::new(reader), String::new());
        let mut first_line = 1;
        for number in 1.. {
            let mut line = String::new();
            let read = reader.read_line(&mut line).await;
            let ended = read.map_err(|cause| place(Failure::io("read the script")(cause), number))? == 0;
            let is_command = line.trim_start().starts_with('\\') && is_whole(&pending);
            if !is_command {
                pending.push_str(&line);
            }
            // Looking at the text after every line would take quadratic time once a quote is left open.
            let paused = reader.buffer().is_empty();
            if ended || is_command || (paused && is_complete(&pending)) {
                let is_end = match self.last_input.filter(|last| last.depth == self.depth && !is_command) {
                    Some(last) => ended || last.is_at_hand && reader.fill_buf().await.is_ok_and(<[u8]>::is_empty),
                    None => false,
                };
                let statements = split(&pending);
                for (at, sql) in statements.iter().enumerate() {
                    if is_end && at + 1 == statements.len() {
                        self.session.expect_no_more();
                    }
                    let outcome = self.statement(sql).await;
                    outcome.map_err(|failure| place(failure, first_line + lines_before(sql, &pending)))?;
                }
                (pending, first_line) = (String::new(), number + 1);
            }
            if is_command {
                self.command(line.trim()).await.map_err(|failure| place(failure, number))?;
            } else if ended {
                break;
            }
        }
        Ok(())
    }
}

/// Whether `text` leaves no statement unfinished.
pub fn is_whole(text: &str) -> bool {
    is_complete(text) || split(text).is_empty()
}

/// `part` is a slice of `text`.
fn lines_before(part: &str, text: &str) -> usize {
    text[..part.trim_start().as_ptr().addr() - text.as_ptr().addr()].matches('\n').count()
}
