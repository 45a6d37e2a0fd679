//! What the catalog says about saved results, and what tells one table's from another's.

use std::time::Duration;

use tukwila_algebra::Digest;

use super::keys::{Keys, Result, Value};
use super::{Location, SourceKind, SourceSpec};

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Keeping {
    /// The whole entry, with its variables filled in, and so with the credentials that it is read with.
    pub entry: Digest,
    /// A saved result this young may be used unchecked.
    pub max_age: Option<Duration>,
    /// How often a server reads a table or a view anew.
    pub refresh: Option<Duration>,
}

impl Keeping {
    /// `keys` are those of `value`, if that is a section.
    pub(super) fn read(value: &Value, keys: Option<&mut Keys>, is_source: bool) -> Result<Self> {
        let positive = |value: &Value| {
            Some(value.duration()?).filter(|time| !time.is_zero()).ok_or_else(|| value.expected("more than 0s"))
        };
        let (mut max_age, mut refresh) = (None, None);
        if let Some(keys) = keys {
            max_age = keys.get("max_age", Value::duration)?.filter(|age| !age.is_zero());
            refresh = if is_source { None } else { keys.get("refresh", positive)? };
        }
        Ok(Self { entry: Digest::of((written(value), value.context.directory)), max_age, refresh })
    }
}

fn written(value: &Value) -> Digest {
    let items = value.items();
    match (value.entries(), &items[..]) {
        (Ok(entries), _) => Digest::of(entries.iter().map(|(key, value)| (key, written(value))).collect::<Vec<_>>()),
        (_, [only]) if only.span() == value.span() => Digest::of((value.literal().ok(), value.scalar().ok())),
        _ => Digest::of(items.iter().map(written).collect::<Vec<_>>()),
    }
}

impl SourceSpec {
    /// All that decides what it reads and as whom, and that an entry may leave unsaid. `None` for standard input.
    pub fn surroundings(&self) -> Option<Digest> {
        let variables = |prefixes: &[&str]| {
            let is_read =
                |name: &std::ffi::OsString| prefixes.iter().any(|start| name.to_string_lossy().starts_with(start));
            std::env::vars_os().filter(|(name, _)| is_read(name)).collect::<std::collections::BTreeMap<_, _>>()
        };
        Some(match &self.kind {
            SourceKind::Database(_) => Digest::of(variables(&["PG", "MYSQL_", "USER"])),
            SourceKind::Api(_) => Digest::of(()),
            SourceKind::Files(files) => {
                let place = |location: &Location| {
                    Some(match location {
                        Location::Local { directory, path } => {
                            Digest::of(std::path::absolute(directory.join(path)).ok()?)
                        }
                        Location::Http(url) => Digest::of(url),
                        Location::S3 { .. } => Digest::of((location, variables(&["AWS_"]))),
                        Location::Stdin => return None,
                    })
                };
                let places: Option<Vec<_>> = files.copies[0].at.iter().map(place).collect();
                Digest::of((places?, format!("{:?}", files.format)))
            }
        })
    }
}
