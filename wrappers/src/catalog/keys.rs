//! Reads TOML key by key. A section knows which keys it was asked for, so whatever is left over is unknown there.
//!
//! No message quotes a value that could be a secret, which is why this is not left to serde.

use std::cell::RefCell;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use itertools::Itertools;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use toml::Spanned;
use toml::de::{DeTable, DeValue};
use tukwila_monitor::conceal;
use url::Url;

use super::nearest;
use super::save::Edit;
use crate::Secret;

pub(super) type Result<T> = std::result::Result<T, Mistake>;

#[derive(Debug)]
pub(super) struct Mistake {
    pub offset: usize,
    pub message: String,
    pub help: Option<String>,
}

impl Mistake {
    pub fn offering<'a>(self, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        Self { help: nearest(name, known).map(|near| format!("did you mean `{near}`?")), ..self }
    }
}

/// What a catalog's text is read against.
pub(super) struct Context<'t> {
    pub directory: &'t Path,
    pub environment: &'t dyn Fn(&str) -> Option<String>,
    /// What a copy of the text must say instead.
    pub edits: RefCell<Vec<Edit>>,
}

/// A section or an inline table.
pub(super) struct Keys<'t> {
    pub whole: Value<'t>,
    table: &'t DeTable<'t>,
    asked: Vec<&'static str>,
}

impl<'t> Keys<'t> {
    pub fn has(&self, key: &str) -> bool {
        self.table.contains_key(key)
    }

    pub fn value(&mut self, key: &'static str) -> Option<Value<'t>> {
        self.asked.push(key);
        self.table.get(key).map(|value| self.whole.child(key, value))
    }

    pub fn get<T>(&mut self, key: &'static str, read: impl FnOnce(&Value<'t>) -> Result<T>) -> Result<Option<T>> {
        self.value(key).as_ref().map(read).transpose()
    }

    pub fn or_default<T: Default>(
        &mut self,
        key: &'static str,
        read: impl FnOnce(&Value<'t>) -> Result<T>,
    ) -> Result<T> {
        self.get(key, read).map(Option::unwrap_or_default)
    }

    pub fn required<T>(&mut self, key: &'static str, read: impl FnOnce(&Value<'t>) -> Result<T>) -> Result<T> {
        self.get(key, read)?.ok_or_else(|| self.lacks(&[key]))
    }

    /// One of `wanted` is needed. If a key looks like a misspelling of one, that is the mistake.
    pub fn lacks(&self, wanted: &[&str]) -> Mistake {
        let misspelt = self.unasked().find(|(key, _)| nearest(key, wanted.iter().copied()).is_some());
        match misspelt {
            Some((key, offset)) => self.unknown(key, offset, wanted),
            None => self.whole.mistake(format!("needs the key `{}`", wanted.join("` or `"))),
        }
    }

    pub fn finish(self) -> Result<()> {
        self.unasked().next().map_or(Ok(()), |(key, offset)| Err(self.unknown(key, offset, &self.asked)))
    }

    fn unasked(&self) -> impl Iterator<Item = (&str, usize)> {
        let keys = self.table.keys().map(|key| (key.get_ref().as_ref(), key.span().start));
        keys.filter(|(key, _)| !self.asked.contains(key)).sorted_by_key(|(_, offset)| *offset)
    }

    fn unknown(&self, key: &str, offset: usize, known: &[&str]) -> Mistake {
        let section = if self.whole.path.is_empty() { String::new() } else { format!(" in [{}]", self.whole.path) };
        let message = format!("unknown key `{}`{section}", key.escape_debug());
        let mut mistake = Mistake { offset, message, help: None }.offering(key, known.iter().copied());
        mistake.help.get_or_insert_with(|| format!("the keys here are {}", known.iter().unique().join(", ")));
        mistake
    }
}

#[derive(Clone)]
pub(super) struct Value<'t> {
    pub context: &'t Context<'t>,
    /// Such as `tables.ups.url`.
    pub path: String,
    value: &'t Spanned<DeValue<'t>>,
}

impl<'t> Value<'t> {
    pub fn root(value: &'t Spanned<DeValue<'t>>, context: &'t Context<'t>) -> Self {
        Self { context, path: String::new(), value }
    }

    fn child(&self, key: &str, value: &'t Spanned<DeValue<'t>>) -> Self {
        let key = key.escape_debug();
        let path = if self.path.is_empty() { key.to_string() } else { format!("{}.{key}", self.path) };
        Self { context: self.context, path, value }
    }

    pub fn span(&self) -> Range<usize> {
        self.value.span()
    }

    /// `complaint` continues a sentence that starts with the value's key.
    pub fn mistake(&self, complaint: impl AsRef<str>) -> Mistake {
        Mistake { offset: self.span().start, message: format!("`{}` {}", self.path, complaint.as_ref()), help: None }
    }

    pub fn expected(&self, what: &str) -> Mistake {
        self.mistake(format!("must be {what}"))
    }

    pub fn is_section(&self) -> bool {
        self.value.get_ref().is_table()
    }

    pub fn keys(&self) -> Result<Keys<'t>> {
        let table = self.value.get_ref().as_table().ok_or_else(|| self.expected("a table of keys"))?;
        Ok(Keys { whole: self.clone(), table, asked: vec![] })
    }

    /// A section, of which `read` must ask for every key.
    pub fn section<T>(&self, read: impl FnOnce(&mut Keys<'t>) -> Result<T>) -> Result<T> {
        let mut keys = self.keys()?;
        let section = read(&mut keys)?;
        keys.finish().map(|()| section)
    }

    /// A section whose keys the user chooses, in the order of the file.
    pub fn entries(&self) -> Result<Vec<(String, Value<'t>)>> {
        let entries = self.keys()?.table.iter().sorted_by_key(|(key, _)| key.span().start);
        Ok(entries.map(|(key, value)| (key.get_ref().to_string(), self.child(key.get_ref(), value))).collect())
    }

    pub fn map<T>(&self, read: impl Fn(&str, &Value<'t>) -> Result<T>) -> Result<Vec<(String, T)>> {
        self.entries()?.into_iter().map(|(key, value)| read(&key, &value).map(|item| (key, item))).collect()
    }

    /// The items of a list. Anything else is a list of itself.
    pub fn items(&self) -> Vec<Value<'t>> {
        match self.value.get_ref().as_array() {
            Some(items) => items.iter().map(|value| Self { value, ..self.clone() }).collect(),
            None => vec![self.clone()],
        }
    }

    pub fn list<T>(&self, read: impl Fn(&Value<'t>) -> Result<T>) -> Result<Vec<T>> {
        self.items().iter().map(read).collect()
    }

    /// The string as it is written.
    pub fn literal(&self) -> Result<&'t str> {
        self.value.get_ref().as_str().ok_or_else(|| self.expected("a string"))
    }

    /// The string with each `${NAME}` replaced from the environment. `$${` stands for `${`.
    ///
    /// What goes into the path of an HTTP URL may be a token, and is concealed from messages.
    pub fn text(&self) -> Result<String> {
        self.expand(|text, start| {
            let Some(rest) = ["http://", "https://"].iter().find_map(|scheme| text.strip_prefix(scheme)) else {
                return;
            };
            let path = rest.find('/').map_or(text.len(), |slash| text.len() - rest.len() + slash);
            if !text[..start].contains('?') {
                conceal_in_path(&text[start.max(path)..]);
            }
        })
    }

    /// As `text`, for a path below an HTTP URL.
    pub fn url_path(&self) -> Result<String> {
        self.expand(|text, start| conceal_in_path(&text[start..]))
    }

    /// As `text`, for SQL, which plans and messages quote.
    pub fn sql(&self) -> Result<String> {
        self.expand(|text, start| {
            let value = text[start..].trim_matches('\'');
            [value, &value.replace("''", "'")].into_iter().for_each(conceal);
        })
    }

    /// `expanded` is given the text up to the end of each value, and the value's start.
    fn expand(&self, expanded: impl Fn(&str, usize)) -> Result<String> {
        /// What would end the password of a URL early.
        const DELIMITERS: &AsciiSet = &CONTROLS.add(b'/').add(b'?').add(b'#').add(b'@').add(b'\\');
        let mut rest = self.literal()?;
        let mut text = String::new();
        while let Some((before, after)) = rest.split_once("${") {
            text += before;
            if before.ends_with('$') {
                text.push('{');
                rest = after;
                continue;
            }
            let is_name = |name: &str| !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
            let (name, after) = (after.split_once('}').filter(|(name, _)| is_name(name)))
                .ok_or_else(|| self.mistake("has a `${` that starts no `${NAME}`; write `$${` to mean it"))?;
            let value = (self.context.environment)(name)
                .ok_or_else(|| self.mistake(format!("needs the environment variable {name}, which is not set")))?;
            let in_password = after.starts_with('@') && text.split_once("://").is_some_and(|(_, at)| !at.contains('/'));
            let start = text.len();
            if in_password {
                text.extend(utf8_percent_encode(&value, DELIMITERS));
            } else {
                text += &value;
            }
            expanded(&text, start);
            rest = after;
        }
        Ok(text + rest)
    }

    pub fn texts(&self) -> Result<Vec<String>> {
        self.list(Value::text)
    }

    /// A string, number or boolean, as text.
    pub fn scalar(&self) -> Result<String> {
        match self.value.get_ref() {
            DeValue::Integer(_) => Ok(self.integer::<i64>("a smaller number")?.to_string()),
            DeValue::Float(number) => Ok(number.to_string()),
            DeValue::Boolean(flag) => Ok(flag.to_string()),
            _ => self.text(),
        }
    }

    pub fn json(&self) -> Result<serde_json::Value> {
        Ok(match self.value.get_ref() {
            DeValue::Table(_) => self.map(|_, value| value.json())?.into_iter().collect(),
            DeValue::Array(_) => self.list(Value::json)?.into(),
            DeValue::String(_) => self.text()?.into(),
            _ => self.scalar()?.parse().map_err(|_| self.expected("a value that JSON has"))?,
        })
    }

    pub fn secret(&self) -> Result<Secret> {
        let secret = Secret::new(self.text()?);
        Edit::secret(self);
        Ok(secret)
    }

    /// A string that `parse` understands.
    pub fn parsed<T>(&self, what: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<T> {
        self.literal().map_err(|_| self.expected(what))?;
        parse(&self.text()?).ok_or_else(|| self.expected(what))
    }

    pub fn choice<T: Clone>(&self, choices: &[(&str, T)]) -> Result<T> {
        let what = format!("one of {}", choices.iter().map(|(name, _)| name).join(", "));
        let find = |text: &str| choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
        self.parsed(&what, |text| find(text).map(|(_, choice)| choice.clone()))
    }

    pub fn character(&self) -> Result<char> {
        self.parsed("one character", |text| text.chars().exactly_one().ok())
    }

    pub fn duration(&self) -> Result<Duration> {
        self.parsed("a duration such as \"2s\"", |text| humantime::parse_duration(text).ok())
    }

    pub fn flag(&self) -> Result<bool> {
        self.value.get_ref().as_bool().ok_or_else(|| self.expected("true or false"))
    }

    fn integer<T: TryFrom<i64>>(&self, what: &str) -> Result<T> {
        let written = self.value.get_ref().as_integer();
        let number = written.and_then(|number| i64::from_str_radix(number.as_str(), number.radix()).ok());
        number.and_then(|number| number.try_into().ok()).ok_or_else(|| self.expected(what))
    }

    pub fn natural<T: TryFrom<i64>>(&self) -> Result<T> {
        self.integer("a whole number, 0 or more")
    }

    pub fn within(&self, least: usize, most: usize) -> Result<usize> {
        let what = format!("a whole number from {least} to {most}");
        self.integer(&what).ok().filter(|number| (least..=most).contains(number)).ok_or_else(|| self.expected(&what))
    }

    pub fn count(&self) -> Result<usize> {
        self.within(1, 1_000_000_000)
    }

    /// A number from 0 to `most`.
    pub fn number(&self, most: f64) -> Result<f64> {
        let number = self.scalar().ok().and_then(|text| text.parse().ok());
        let what = if most == f64::MAX { "a number, 0 or more".into() } else { format!("a number from 0 to {most}") };
        number.filter(|number| (0.0..=most).contains(number)).ok_or_else(|| self.expected(&what))
    }
}

/// Conceals a piece of a path, as a URL spells it.
fn conceal_in_path(piece: &str) {
    let mut url = Url::parse("http://host").expect("it is a URL");
    url.set_path(piece.split('?').next().unwrap_or_default());
    conceal(url.path().trim_matches('/'));
}
