//! Takes JSON apart one level at a time, leaving each part as the text that it was. No depth can overflow the stack.

use std::borrow::Cow;
use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// Visits the keys and values of the object that `text` starts with, and gives its length.
pub fn members<'a>(text: &'a str, visit: &mut dyn FnMut(Cow<'a, str>, &'a str)) -> serde_json::Result<usize> {
    let last = serde_json::Deserializer::from_str(text).deserialize_map(Members(visit))?;
    let after = last.map_or(0, |value| offset(text, value) + value.len());
    Ok(after + text[after..].bytes().take_while(|byte| *byte != b'}').count() + 1)
}

/// The items of an array.
pub fn items(text: &str) -> Option<Vec<&str>> {
    let items: Vec<&RawValue> = serde_json::from_str(text).ok()?;
    Some(items.into_iter().map(RawValue::get).collect())
}

/// The member of an object that has this key, or the item of an array that has this number.
pub fn child<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    if text.trim_start().starts_with('[') {
        return items(text)?.get(key.parse::<usize>().ok()?).copied();
    }
    let mut found = None;
    members(text, &mut |name, value| found = if name == key { Some(value) } else { found }).ok()?;
    found
}

/// The value at a JSON pointer (RFC 6901).
pub fn pointer<'a>(text: &'a str, pointer: &str) -> Option<&'a str> {
    let mut keys = pointer.split('/').skip(1).map(|key| key.replace("~1", "/").replace("~0", "~"));
    keys.try_fold(text.trim(), |text, key| child(text, &key))
}

pub fn present(value: &str) -> Option<&str> {
    (value != "null").then_some(value)
}

/// The content of a string, or any other value as it is written. `None` if an escape stands for no character.
#[inline]
pub fn content(value: &str) -> Option<Cow<'_, str>> {
    match value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(inner) if memchr::memchr(b'\\', inner.as_bytes()).is_some() => {
            serde_json::from_str(value).ok().map(Cow::Owned)
        }
        inner => Some(Cow::Borrowed(inner.unwrap_or(value))),
    }
}

/// Where `part`, which is borrowed from `text`, starts in it.
pub fn offset(text: &str, part: &str) -> usize {
    part.as_ptr().addr().saturating_sub(text.as_ptr().addr())
}

struct Members<'a, 'v>(&'v mut dyn FnMut(Cow<'a, str>, &'a str));

#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> Visitor<'a> for Members<'a, '_> {
    /// The last value.
    type Value = Option<&'a str>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<Self::Value, M::Error> {
        let mut last = None;
        while let Some((Key(key), value)) = map.next_entry::<Key, &RawValue>()? {
            self.0(key, value.get());
            last = Some(value.get());
        }
        Ok(last)
    }
}
