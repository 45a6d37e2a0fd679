//! Reads a script line by line, and runs each statement as soon as it is whole.

use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};
use tukwila_engine::session::{is_complete, split};

use super::Shell;
use crate::arguments::Input;
use crate::failure::{Failure, Result};

impl Shell {
    /// Stops at the first error.
    pub async fn read(&mut self, input: &Input) -> Result<()> {
        match input {
            Input::Sql(sql) => self.script(None, &mut sql.as_bytes()).await,
            Input::Stdin => self.script(Some("standard input"), &mut tokio::io::stdin()).await,
            Input::File(path) => {
                let mut file = tokio::fs::File::open(path).await.map_err(Failure::opening(path))?;
                self.script(Some(&path.to_string_lossy()), &mut file).await
            }
        }
    }

    async fn script(&mut self, name: Option<&str>, reader: &mut (dyn AsyncRead + Unpin)) -> Result<()> {
        let mut reader = BufReader::new(reader);
        let (mut pending, mut first_line) = (String::new(), 1);
        loop {
            let action = format!("read {}", name.unwrap_or_default());
            let ended = reader.read_line(&mut pending).await.map_err(Failure::io(action))? == 0;
            if ended || (pending.trim_end().ends_with(';') && is_complete(&pending)) {
                for sql in split(&pending) {
                    self.statement(sql).await.map_err(|failure| match name {
                        Some(name) => failure.at(name, first_line + lines_before(sql, &pending)),
                        None => failure,
                    })?;
                }
                first_line += pending.matches('\n').count();
                pending.clear();
            }
            if ended {
                return Ok(());
            }
        }
    }
}

/// `part` is a slice of `text`.
fn lines_before(part: &str, text: &str) -> usize {
    text[..part.trim_start().as_ptr().addr() - text.as_ptr().addr()].matches('\n').count()
}
