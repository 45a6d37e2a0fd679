//! What a client sends. Whatever the bytes are, they make a message or an error.

use bytes::{Buf, Bytes};

use super::failure::{Failure, PROTOCOL_VIOLATION, Result};

pub enum Message {
    Query(String),
    Parse {
        name: String,
        sql: String,
        types: Vec<u32>,
    },
    Bind(Bind),
    Describe(Target, String),
    /// With no limit, all rows.
    Execute {
        portal: String,
        limit: Option<usize>,
    },
    Close(Target, String),
    Flush,
    Sync,
    Terminate,
}

pub struct Bind {
    pub portal: String,
    pub statement: String,
    pub formats: Formats,
    pub values: Vec<Option<Bytes>>,
    pub results: Formats,
}

pub enum Target {
    Statement,
    Portal,
}

/// Whether each value is binary. One stands for all, and with none, all are text.
#[derive(Default, Clone)]
pub struct Formats(pub Vec<bool>);

impl Formats {
    pub fn is_binary(&self, position: usize) -> bool {
        self.0.get(position).or(self.0.first()) == Some(&true)
    }

    pub fn check(&self, values: usize) -> Result {
        if self.0.len() <= 1 || self.0.len() == values {
            return Ok(());
        }
        Err(Failure::new(PROTOCOL_VIOLATION, format!("{} formats were given for {values} values", self.0.len())))
    }
}

impl Message {
    pub fn parse(tag: u8, mut body: Body) -> Result<Self> {
        Ok(match tag {
            b'Q' => Self::Query(body.text()?),
            b'P' => {
                Self::Parse { name: body.text()?, sql: body.text()?, types: body.list(|body| Ok(body.int()? as u32))? }
            }
            b'B' => Self::Bind(Bind {
                portal: body.text()?,
                statement: body.text()?,
                formats: body.formats()?,
                values: body.list(Body::value)?,
                results: body.formats()?,
            }),
            b'D' => Self::Describe(body.target()?, body.text()?),
            b'E' => Self::Execute { portal: body.text()?, limit: body.int()?.try_into().ok().filter(|rows| *rows > 0) },
            b'C' => Self::Close(body.target()?, body.text()?),
            b'H' => Self::Flush,
            b'S' => Self::Sync,
            b'X' => Self::Terminate,
            _ => return Err(unexpected(tag)),
        })
    }
}

pub fn unexpected(tag: u8) -> Failure {
    Failure::new(PROTOCOL_VIOLATION, format!("a message of the type `{}` was not expected", tag.escape_ascii())).fatal()
}

/// What is left of a message, or of a value in binary.
pub struct Body(pub Bytes);

impl Body {
    pub fn take(&mut self, length: usize) -> Result<Bytes> {
        if length > self.0.len() { Err(malformed()) } else { Ok(self.0.split_to(length)) }
    }

    pub fn short(&mut self) -> Result<u16> {
        self.0.try_get_u16().map_err(|_| malformed())
    }

    pub fn int(&mut self) -> Result<i32> {
        self.0.try_get_i32().map_err(|_| malformed())
    }

    /// Up to a zero byte.
    pub fn text(&mut self) -> Result<String> {
        let length = self.0.iter().position(|byte| *byte == 0).ok_or_else(malformed)?;
        utf8(&self.take(length + 1)?[..length]).map(str::to_owned)
    }

    /// With its length before it. `None` is NULL.
    pub fn value(&mut self) -> Result<Option<Bytes>> {
        self.int()?.try_into().ok().map(|length| self.take(length)).transpose()
    }

    fn list<T>(&mut self, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..self.short()?).map(|_| item(self)).collect()
    }

    fn formats(&mut self) -> Result<Formats> {
        self.list(|body| Some(body.short()?).filter(|code| *code <= 1).map(|code| code == 1).ok_or_else(malformed))
            .map(Formats)
    }

    fn target(&mut self) -> Result<Target> {
        match self.take(1)?[0] {
            b'S' => Ok(Target::Statement),
            b'P' => Ok(Target::Portal),
            _ => Err(malformed()),
        }
    }
}

pub fn utf8(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).map_err(|_| Failure::new("22021", "the text is not UTF-8"))
}

pub fn malformed() -> Failure {
    Failure::new(PROTOCOL_VIOLATION, "the message is malformed")
}
