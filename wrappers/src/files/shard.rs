//! From the locations in the catalog to the files that they name.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use glob::{MatchOptions, Pattern};
use parking_lot::Mutex;
use tukwila_monitor::{Attempt, Collector, Fault};

use super::s3::Bucket;
use super::transfer::{Address, LocalFile, Object, Remote, Route, is_pipe};
use crate::catalog::{FilesSpec, Format, Location, S3Spec};
use crate::{Error, Result};

/// One file of a table.
#[derive(Debug, Clone)]
pub struct Shard {
    /// Its name in messages.
    pub place: String,
    /// See [`Found::listed`].
    pub listed: usize,
    /// See [`Found::path`].
    pub path: String,
    pub object: Object,
}

/// A file that was found, and not yet touched.
pub struct Found {
    /// As the catalog or the query wrote it, with wildcards filled in.
    pub path: String,
    /// The position of its location among those of the table.
    pub listed: usize,
    /// One for each copy.
    pub addresses: Vec<Address>,
}

/// Finds the files of one table.
#[derive(Debug, Default)]
pub struct Finder {
    buckets: Mutex<HashMap<String, Arc<Bucket>>>,
}

/// As in a shell: `*` stays within a folder and passes over hidden files.
const MATCHING: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

impl Finder {
    /// One copy is asked what a glob matches. The others are taken to hold the same names below their own folders.
    pub async fn find(&self, spec: &FilesSpec, collector: &Collector) -> Result<Vec<Found>, Fault> {
        let find = |index: usize| async move {
            let locations: Vec<&Location> = spec.copies.iter().map(|copy| &copy.at[index]).collect();
            let globbed = split(locations[0]).1.is_some();
            let names = match (globbed, &locations[..]) {
                (true, _) | (_, [Location::Local { .. }]) => {
                    collector.run(|attempt| self.list(locations[attempt.copy()], &spec.s3, attempt)).await?
                }
                _ => vec![String::new()],
            };
            let found = names.into_iter().map(|name| {
                let addresses = locations.iter().map(|location| self.address(location, &name, &spec.s3));
                Ok(Found {
                    path: split(locations[0]).0 + &name,
                    listed: index,
                    addresses: addresses.collect::<Result<_, _>>()?,
                })
            });
            found.collect::<Result<Vec<_>, Fault>>()
        };
        stream::iter(0..spec.copies[0].at.len()).map(find).buffered(spec.concurrency).try_concat().await
    }

    /// What follows the fixed start of the location, for each file that it names.
    async fn list(&self, location: &Location, s3: &S3Spec, attempt: Attempt) -> Result<Vec<String>, Fault> {
        let (start, glob) = split(location);
        let (place, bad) =
            (self.address(location, glob.unwrap_or_default(), s3)?, |error| format!("bad glob: {error}"));
        let mut names: Vec<String> = match (self.address(location, "", s3)?, glob) {
            (Address::File(path), None) => {
                return LocalFile::new(&place.to_string(), &path).map(|_| vec![String::new()]);
            }
            (Address::File(folder), Some(glob)) => {
                let pattern = Path::new(&Pattern::escape(&folder.to_string_lossy())).join(glob);
                let paths =
                    glob::glob_with(&pattern.to_string_lossy(), MATCHING).map_err(|e| Fault::permanent(bad(e)))?;
                let paths: Vec<PathBuf> = paths.collect::<Result<_, _>>().map_err(Fault::permanent)?;
                let depth = folder.components().filter(|part| part.as_os_str() != ".").count();
                let name = |path: &PathBuf| path.iter().filter(|part| *part != ".").skip(depth).collect::<PathBuf>();
                paths.iter().filter(|path| !path.is_dir()).map(|path| name(path).display().to_string()).collect()
            }
            (Address::S3(bucket, _), Some(glob)) => {
                let pattern = Pattern::new(glob).map_err(|error| Fault::permanent(bad(error)))?;
                let keys = bucket.list(&start, &attempt).await?;
                let names = keys.iter().filter_map(|key| key.strip_prefix(&start));
                names.filter(|name| pattern.matches_with(name, MATCHING)).map(str::to_owned).collect()
            }
            _ => return Err(Fault::permanent(format!("{place} must be a glob, as the location that it mirrors is"))),
        };
        if names.is_empty() {
            return Err(Fault::permanent(format!("no file matches {place}")));
        }
        names.sort_unstable();
        names.dedup();
        Ok(names)
    }

    fn address(&self, location: &Location, name: &str, s3: &S3Spec) -> Result<Address, Fault> {
        let path = split(location).0 + name;
        Ok(match location {
            Location::Local { directory, .. } => match directory.join(path) {
                path if is_pipe(&path) => Address::Pipe(Some(path)),
                path => Address::File(path),
            },
            Location::Stdin => Address::Pipe(None),
            Location::Http(url) => Address::Http(url.clone()),
            Location::S3 { bucket, .. } => {
                let mut buckets = self.buckets.lock();
                if !buckets.contains_key(bucket) {
                    buckets.insert(bucket.clone(), Arc::new(Bucket::new(bucket, s3)?));
                }
                Address::S3(Arc::clone(&buckets[bucket]), path)
            }
        })
    }
}

/// A location's path up to the folder that holds its first wildcard, and the glob below that.
fn split(location: &Location) -> (String, Option<&str>) {
    let path = match location {
        Location::Local { path, .. } | Location::S3 { key: path, .. } => path,
        Location::Http(url) => return (url.expose().path().to_owned(), None),
        Location::Stdin => return (String::new(), None),
    };
    let exists = || matches!(location, Location::Local { directory, path } if directory.join(path).exists());
    let Some(wildcard) = path.find(['*', '?', '[']).filter(|_| !exists()) else { return (path.clone(), None) };
    let (start, glob) = path.split_at(path[..wildcard].rfind('/').map_or(0, |slash| slash + 1));
    (start.to_owned(), Some(glob))
}

pub fn is_glob(location: &Location) -> bool {
    split(location).1.is_some()
}

impl Found {
    pub fn shard(self, route: &Arc<Route>) -> Result<Shard> {
        let place = self.addresses[0].to_string();
        let object = match &self.addresses[..] {
            [Address::File(path)] => Object::Local(Arc::new(LocalFile::new(&place, path)?)),
            _ => Object::Remote(Arc::new(Remote::new(self.addresses, Arc::clone(route)))),
        };
        Ok(Shard { place, path: self.path, listed: self.listed, object })
    }

    /// By the end of its name, before any `.gz` or `.zst`.
    pub fn format(&self) -> Result<Format> {
        let name = self.path.to_ascii_lowercase();
        let name = [".gz", ".gzip", ".zst", ".zstd"].iter().find_map(|end| name.strip_suffix(end)).unwrap_or(&name);
        Ok(match name.rsplit_once('.').map(|(_, extension)| extension) {
            Some("parquet" | "parq" | "pq") => Format::Parquet,
            Some("csv" | "tsv" | "tab" | "psv" | "txt") => Format::Csv,
            Some("json" | "ndjson" | "jsonl") => Format::Json,
            Some("arrow" | "arrows" | "feather" | "ipc") => Format::Arrow,
            Some("xlsx") => Format::Xlsx,
            _ if matches!(self.addresses[0], Address::Pipe(_)) => Format::Csv,
            _ => {
                let cause = "its name does not tell its format: in a catalog, set `format` to csv, json, ndjson, \
                             parquet, arrow or xlsx";
                return Err(Error::Data { place: self.addresses[0].to_string(), cause: cause.to_owned() });
            }
        })
    }
}

impl Shard {
    pub fn unreadable(&self, cause: impl ToString) -> Error {
        Error::Data { place: self.place.clone(), cause: cause.to_string() }
    }
}
