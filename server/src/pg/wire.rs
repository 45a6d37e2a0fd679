//! A connection's bytes: frames in, and messages out through one buffer.

use std::io;
use std::pin::pin;

use bytes::{Buf, BufMut, BytesMut};
use futures::poll;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::failure::{Failure, LIMIT_EXCEEDED, Result};
use super::message::{Body, malformed};
use crate::core::Io;

/// Output is sent once there is this much: enough to make a system call cheap, and little enough to stay in the cache.
pub const BUFFER: usize = 128 << 10;
const READ: usize = 4 << 10;

pub struct Wire {
    stream: Box<dyn Io>,
    input: BytesMut,
    /// What is still to come of a message that was too large.
    unwanted: usize,
    pub output: Vec<u8>,
}

impl Wire {
    pub fn new(stream: Box<dyn Io>) -> Self {
        Self { stream, input: BytesMut::new(), unwanted: 0, output: vec![] }
    }

    /// The next message's type, and its body unless that is longer than `limit`. Cancel-safe once all is flushed.
    pub async fn receive(&mut self, limit: usize) -> Result<(u8, Result<Body>)> {
        loop {
            let skipped = self.unwanted.min(self.input.len());
            self.input.advance(skipped);
            self.unwanted -= skipped;
            if let [tag, a, b, c, d, ..] = self.input[..] {
                let length =
                    (u32::from_be_bytes([a, b, c, d]) as usize).checked_sub(4).ok_or_else(|| malformed().fatal())?;
                if length > limit {
                    self.unwanted = 5 + length;
                    let message = format!("the message has {length} bytes, and the limit is {limit}");
                    return Ok((tag, Err(Failure::new(LIMIT_EXCEEDED, message))));
                }
                if self.input.len() >= 5 + length {
                    self.input.advance(5);
                    return Ok((tag, Ok(Body(self.input.split_to(length).freeze()))));
                }
            }
            self.fill().await?;
        }
    }

    /// Does `work` unless the client leaves. If it takes a while, the client first gets the rows that there are.
    pub async fn during<T, E>(&mut self, work: impl Future<Output = Result<T, E>>) -> Result<T>
    where
        Failure: From<E>,
    {
        let mut work = pin!(work);
        if let std::task::Poll::Ready(outcome) = poll!(&mut work) {
            return Ok(outcome?);
        }
        self.flush().await?;
        loop {
            tokio::select! {
                biased;
                outcome = &mut work => return Ok(outcome?),
                read = self.fill(), if self.input.len() < BUFFER => read?,
            }
        }
    }

    async fn fill(&mut self) -> io::Result<()> {
        self.input.reserve(if self.unwanted > 0 { BUFFER } else { READ });
        if self.stream.read_buf(&mut self.input).await? == 0 {
            Err(io::ErrorKind::UnexpectedEof.into())
        } else {
            Ok(())
        }
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        if !self.output.is_empty() {
            self.stream.write_all(&self.output).await?;
            self.stream.flush().await?;
            self.output.clear();
            // One huge value should not be paid for as long as the connection lasts.
            self.output.shrink_to(2 * BUFFER);
        }
        Ok(())
    }

    pub fn send(&mut self, tag: u8, body: impl FnOnce(&mut Vec<u8>)) {
        let start = self.output.len() + 1;
        self.output.put_slice(&[tag, 0, 0, 0, 0]);
        body(&mut self.output);
        let length = (self.output.len() - start) as u32;
        self.output[start..start + 4].copy_from_slice(&length.to_be_bytes());
    }

    /// A message that is only its type.
    pub fn signal(&mut self, tag: u8) {
        self.send(tag, |_| {});
    }

    pub fn texts(&mut self, tag: u8, texts: &[&str]) {
        self.send(tag, |body| texts.iter().for_each(|text| put_text(body, text)));
    }

    /// `sql` is what the failure's offset is in.
    pub fn fail(&mut self, failure: &Failure, sql: &str) {
        let position = failure.offset.and_then(|offset| sql.get(..offset)).map(|before| before.chars().count() + 1);
        // By this routine's name, drivers know that they need only prepare the statement again.
        let is_stale = failure.message.contains("since the statement was prepared");
        let more = [
            (b'H', failure.hint.clone()),
            (b'P', position.map(|position| position.to_string())),
            (b'R', is_stale.then(|| "RevalidateCachedQuery".into())),
        ];
        self.report(b'E', if failure.is_fatal { "FATAL" } else { "ERROR" }, failure.code, &failure.message, &more);
    }

    pub fn warn(&mut self, message: &str) {
        self.report(b'N', "WARNING", "01000", message, &[]);
    }

    fn report(&mut self, tag: u8, severity: &str, code: &str, message: &str, more: &[(u8, Option<String>)]) {
        let more = more.iter().filter_map(|(field, text)| Some((*field, text.as_deref()?)));
        self.send(tag, |body| {
            for (field, text) in
                [(b'S', severity), (b'V', severity), (b'C', code), (b'M', message)].into_iter().chain(more)
            {
                body.push(field);
                // psql prints it as it is, and it may quote a source.
                put_text(body, &text.replace(|c: char| c.is_control() && !c.is_ascii_whitespace(), "\u{fffd}"));
            }
            body.push(0);
        });
    }

    /// Tells the client why it is cut off, if it still listens.
    pub async fn close(mut self, failure: Failure) {
        self.fail(&failure.fatal(), "");
        if self.flush().await.is_ok() {
            self.stream.shutdown().await.ok();
        }
    }
}

/// A zero byte would end it early, and put the rest in the next field.
pub fn put_text(body: &mut Vec<u8>, text: &str) {
    body.extend(text.bytes().filter(|byte| *byte != 0).chain([0]));
}
