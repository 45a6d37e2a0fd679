//! Sorts the members of objects into columns by their keys.

use foldhash::HashMap;

use super::raw;

/// The keys that objects are expected to have, each with a position.
#[derive(Debug, Clone, Default)]
pub struct Keys {
    names: Vec<String>,
    positions: HashMap<String, usize>,
}

impl Keys {
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// The position of `name`, which is added if it is new.
    pub fn add(&mut self, name: &str) -> usize {
        self.positions.get(name).copied().unwrap_or_else(|| {
            self.positions.insert(name.to_owned(), self.names.len());
            self.names.push(name.to_owned());
            self.names.len() - 1
        })
    }

    /// Visits the position, key and value of each member of the object that `text` starts with, and gives its length.
    pub fn members<'a>(
        &self,
        text: &'a str,
        mut visit: impl FnMut(Option<usize>, &str, Option<&'a str>),
    ) -> serde_json::Result<usize> {
        let mut next = 0;
        raw::members(text, &mut |key, value| {
            // Keys mostly come in the same order, which saves hashing them.
            let expected = self.names.get(next).is_some_and(|name| *name == key);
            let position = if expected { Some(next) } else { self.positions.get(&*key).copied() };
            next = position.map_or(next, |position| position + 1);
            visit(position, &key, raw::present(value));
        })
    }
}

/// All keys of some objects, and the values that are not null under each.
#[derive(Default)]
pub struct Members<'a> {
    pub keys: Keys,
    pub values: Vec<Vec<&'a str>>,
    /// Of members, the null ones too.
    pub count: usize,
}

impl<'a> Members<'a> {
    pub fn gather(objects: &[&'a str], most_keys: usize) -> Result<Self, String> {
        let mut members = Self::default();
        for object in objects {
            let read = raw::members(object, &mut |key, value| {
                let position = members.keys.add(&key);
                members.values.resize_with(members.keys.names.len(), Vec::new);
                members.values[position].extend(raw::present(value));
                members.count += 1;
            });
            read.map_err(|error| super::cause(&error))?;
            if members.values.len() > most_keys {
                return Err(format!("the records have more than {most_keys} different keys"));
            }
        }
        Ok(members)
    }
}
