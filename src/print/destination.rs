//! Where rows go.

use std::path::Path;

use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::failure::{Failure, Result};
use crate::terminal::{self, Stream};

pub enum Destination {
    Terminal,
    /// A pipe or a file. It is written from another thread, so that a reader that stalls does not keep a signal waiting.
    Stream(Box<dyn AsyncWrite + Unpin>),
}

impl Destination {
    pub fn stdout() -> Self {
        if Stream::Stdout.is_terminal() { Self::Terminal } else { Self::Stream(Box::new(tokio::io::stdout())) }
    }

    pub fn file(path: &Path) -> Result<Self> {
        let file = std::fs::File::create(path).map_err(Failure::opening(path))?;
        Ok(Self::Stream(Box::new(tokio::fs::File::from_std(file))))
    }

    pub fn is_terminal(&self) -> bool {
        matches!(self, Self::Terminal)
    }

    pub fn width(&self) -> Option<usize> {
        self.is_terminal().then(|| terminal::size().0)
    }

    pub fn has_colour(&self) -> bool {
        self.is_terminal() && Stream::Stdout.has_colour()
    }

    /// Writes text as it is, except that a terminal gets control characters spelled out.
    pub async fn write(&mut self, text: &str) -> Result<()> {
        self.write_styled(&if self.is_terminal() { terminal::escape(text) } else { text.into() }).await
    }

    /// Writes text whose only control characters are our own.
    pub async fn write_styled(&mut self, text: &str) -> Result<()> {
        let written = async {
            match self {
                _ if text.is_empty() => Ok(()),
                Self::Terminal => terminal::print(text),
                Self::Stream(stream) => {
                    stream.write_all(text.as_bytes()).await?;
                    stream.flush().await
                }
            }
        };
        written.await.map_err(Failure::writing)
    }
}
