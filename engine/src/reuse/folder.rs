//! Saved results and notes on disk. docs/reuse.md describes the format.
//!
//! A file is written under another name and then renamed, so no reader sees a part of one, and processes need not lock
//! each other out. Checksums catch what a power cut leaves, so nothing is synced.

use std::fs::{self, DirBuilder, File, Metadata, Permissions};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use itertools::Itertools;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tukwila_algebra::Digest;

use super::entry::{Entry, Header, age, worth};
use super::notes::Notes;

#[derive(Debug, Clone)]
pub struct Folder {
    pub path: PathBuf,
    /// The most that its files may take.
    pub bytes: u64,
}

/// A saved result, as `tukwila cache list` shows it.
#[derive(Debug, Clone)]
pub struct Listed {
    pub tables: Vec<String>,
    pub rows: usize,
    pub bytes: u64,
    pub age: Duration,
    /// How long it took to compute.
    pub took: Duration,
}

/// Whether a warning is about a folder, and so casts no doubt on a query's rows.
pub fn is_about_state(warning: &str) -> bool {
    warning.starts_with(TROUBLE)
}

const TROUBLE: &str = "state_dir: ";

const MAGIC: &str = "tukwila-state";
const FORMAT: &str = "1";
const RESULTS: &str = "saved-results";
const TABLES: &str = "table-notes";
const DRAFT: &str = ".tukwila-draft-";
/// Each query lists the results.
const MOST_FILES: u64 = 4096;
/// Notes may take one part in so many of the folder.
const NOTES_PART: u64 = 16;
/// Room for the versions of a hundred thousand shards.
const LONGEST_HEAD: u64 = 16 << 20;

impl Folder {
    /// Makes the folders, for their owner alone. That fails on those of another user, who could have put rows there.
    pub fn prepare(&self) -> Result<(), String> {
        [RESULTS, TABLES].map(|name| self.path.join(name)).iter().try_for_each(|path| {
            let made = DirBuilder::new().recursive(true).mode(0o700).create(path);
            made.and_then(|()| fs::set_permissions(path, Permissions::from_mode(0o700))).map_err(cannot("use", path))
        })
    }

    /// The core and the id of each result.
    pub(super) fn results(&self) -> Vec<(Digest, Digest)> {
        let ids = |file: fs::DirEntry| {
            let name = file.file_name().into_string().ok()?;
            name.split('-')
                .map(|hex| Digest::try_from(hex.to_owned()).ok())
                .collect::<Option<Vec<_>>>()?
                .into_iter()
                .collect_tuple()
        };
        fs::read_dir(self.path.join(RESULTS)).into_iter().flatten().flatten().filter_map(ids).collect()
    }

    pub(super) fn header(&self, core: Digest, id: Digest) -> Result<Option<Header>, String> {
        let header = read::<Header>(&self.result(core, id))?.map(|(header, ..)| header);
        Ok(header.filter(|header| (header.contents.recipe.core, header.contents.id()) == (core, id)))
    }

    /// The rows that go with a header. `None` if another process has since removed or replaced them.
    pub(super) fn load(&self, header: &Arc<Header>) -> Result<Option<Entry>, String> {
        let path = self.result(header.contents.recipe.core, header.contents.id());
        let is_it = |(found, ..): &(Header, _, _)| serde_json::to_vec(found).ok() == serde_json::to_vec(header).ok();
        let Some((_, checksum, mut file)) = read::<Header>(&path)?.filter(is_it) else { return Ok(None) };
        let mut body = vec![];
        file.read_to_end(&mut body).map_err(cannot("read", &path))?;
        let batches = match &body[..] {
            body if Digest::of_bytes(body) != checksum => None,
            [] => Some(vec![]),
            body => StreamReader::try_new(body, None).and_then(Iterator::collect).ok(),
        };
        Ok(Some(Entry { header: Arc::clone(header), batches: batches.ok_or_else(|| discard(&path))? }))
    }

    /// Says that a result has been used.
    pub(super) fn touch(&self, core: Digest, id: Digest) {
        File::open(self.result(core, id)).and_then(|file| file.set_modified(SystemTime::now())).ok();
    }

    pub(super) fn remove(&self, core: Digest, id: Digest) {
        fs::remove_file(self.result(core, id)).ok();
    }

    pub(super) fn write(&self, Entry { header, batches }: &Entry) -> Result<(), String> {
        let (path, room) = (self.result(header.contents.recipe.core, header.contents.id()), self.bytes / NOTES_PART);
        let mut body = vec![];
        if let Some(first) = batches.first() {
            let written = StreamWriter::try_new(&mut body, &first.schema()).and_then(|mut writer| {
                batches.iter().try_for_each(|batch| writer.write(batch))?;
                writer.finish()
            });
            written.map_err(io::Error::other).map_err(cannot("write", &path))?;
        }
        if body.len() as u64 <= self.bytes - room {
            self.put(&path, header, &body)?;
        }
        trim(&self.path.join(RESULTS), self.bytes - room, |path, file| {
            let took = read::<Header>(path).ok().flatten().map(|(header, ..)| header.took);
            worth(took.unwrap_or_default(), file.len(), modified(file))
        });
        Ok(())
    }

    pub(super) fn notes(&self, table: Digest) -> Result<Option<Notes>, String> {
        Ok(read(&self.path.join(TABLES).join(table.to_string()))?.map(|(notes, ..)| notes))
    }

    pub(super) fn write_notes(&self, notes: impl Iterator<Item = (Digest, Notes)>) -> Result<(), String> {
        let folder = self.path.join(TABLES);
        notes.into_iter().try_for_each(|(table, notes)| self.put(&folder.join(table.to_string()), &notes, &[]))?;
        trim(&folder, self.bytes / NOTES_PART, |_, file| -age(modified(file)).as_secs_f64());
        Ok(())
    }

    /// Every result, newest first, and what is wrong with the files that cannot be read.
    pub fn list(&self) -> (Vec<Listed>, Vec<String>) {
        let listed = self.results().into_iter().filter_map(|(core, id)| {
            let bytes = self.result(core, id).metadata().ok()?.len();
            Some(self.header(core, id).transpose()?.map(|Header { contents, tables, took, .. }| Listed {
                tables: tables.values().map(|table| table.name.clone()).sorted().collect(),
                rows: contents.rows,
                bytes,
                age: tables.values().map(|table| age(table.as_of)).max().unwrap_or_default(),
                took,
            }))
        });
        let (mut listed, troubles): (Vec<Listed>, _) = listed.partition_result();
        listed.sort_by_key(|result| result.age);
        (listed, troubles)
    }

    /// Removes all results and notes, and returns how many results there were.
    pub fn clear(&self) -> Result<usize, String> {
        let count = self.results().len();
        for (path, _) in [RESULTS, TABLES].into_iter().flat_map(|name| files(&self.path.join(name))) {
            let removed = fs::remove_file(&path);
            removed.or_else(|error| if path.exists() { Err(cannot("remove", &path)(error)) } else { Ok(()) })?;
        }
        Ok(count)
    }

    fn result(&self, core: Digest, id: Digest) -> PathBuf {
        self.path.join(RESULTS).join(format!("{core}-{id}"))
    }

    fn put(&self, path: &Path, head: &impl Serialize, body: &[u8]) -> Result<(), String> {
        self.prepare()?;
        let write = || -> io::Result<()> {
            let head = serde_json::to_vec(head)?;
            let folder = path.parent().unwrap_or(&self.path);
            let mut draft = tempfile::Builder::new().prefix(DRAFT).tempfile_in(folder)?;
            // The lock ends with the process, which tells the draft of one that was killed from one in progress.
            draft.as_file().lock()?;
            let line = format!("{MAGIC} {FORMAT} {} {}\n", Digest::of_bytes(&head), Digest::of_bytes(body));
            [line.as_bytes(), &head, b"\n", body].iter().try_for_each(|part| draft.write_all(part))?;
            draft.persist(path).map(drop).map_err(|refusal| refusal.error)
        };
        // Another process may have cleared the folder meanwhile.
        write()
            .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
            .map_err(cannot("write", path))
    }
}

/// A file's head, the checksum of its body, and the file at the start of that. `None` if there is no such file.
fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<(T, Digest, BufReader<File>)>, String> {
    let mut file = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        file => BufReader::new(file.map_err(cannot("read", path))?),
    };
    let mut line = || {
        let mut line = vec![];
        (&mut file).take(LONGEST_HEAD).read_until(b'\n', &mut line).map_err(cannot("read", path))?;
        line.pop();
        Ok::<_, String>(line)
    };
    let first = line()?;
    let first = String::from_utf8_lossy(&first);
    let checksums = match first.split(' ').collect_vec()[..] {
        [MAGIC, FORMAT, head, body] => [head, body].map(|hex| Digest::try_from(hex.to_owned()).ok()),
        [MAGIC, format, ..] if format != FORMAT && format.parse::<u32>().is_ok() => {
            return Err(format!("{TROUBLE}{} is in the unknown format {format}, and is ignored", path.display()));
        }
        _ => [None; 2],
    };
    let head = Some(line()?).filter(|head| Some(Digest::of_bytes(head)) == checksums[0]);
    let (head, body) =
        head.and_then(|head| serde_json::from_slice(&head).ok()).zip(checksums[1]).ok_or_else(|| discard(path))?;
    Ok(Some((head, body, file)))
}

/// Removes abandoned drafts, and then the files of least worth until the rest fit in `room`.
fn trim(folder: &Path, room: u64, worth: impl Fn(&Path, &Metadata) -> f64) {
    let (drafts, files): (Vec<_>, Vec<_>) = files(folder).partition(|(path, _)| is_draft(path));
    // One that is still empty may be about to be locked.
    let is_left = |file: &Metadata| file.len() > 0 || age(modified(file)) > Duration::from_secs(60);
    for (path, _) in drafts.iter().filter(|(_, file)| is_left(file)) {
        if File::open(path).is_ok_and(|draft| draft.try_lock().is_ok()) {
            fs::remove_file(path).ok();
        }
    }
    let charge = |file: &Metadata| file.len().max(room / MOST_FILES);
    let mut total: u64 = files.iter().map(|(_, file)| charge(file)).sum();
    if total > room {
        let ranked = files.iter().map(|(path, file)| (worth(path, file), path, file));
        for (_, path, file) in ranked.sorted_by(|one, other| one.0.total_cmp(&other.0)) {
            // A little more than is needed, so that the next write need not rank them all again.
            if total > room - room / 16 {
                fs::remove_file(path).ok();
                total -= charge(file);
            }
        }
    }
}

/// Only those that are ours by their names: `state_dir` may be a folder that holds other things.
fn files(folder: &Path) -> impl Iterator<Item = (PathBuf, Metadata)> + use<> {
    let is_digests = |name: &str| name.split('-').all(|hex| Digest::try_from(hex.to_owned()).is_ok());
    let all = fs::read_dir(folder).into_iter().flatten().flatten();
    let ours = all.filter(move |file| is_draft(&file.path()) || file.file_name().to_str().is_some_and(is_digests));
    ours.filter_map(|file| Some((file.path(), file.metadata().ok()?)))
}

fn is_draft(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(DRAFT.as_bytes()))
}

fn modified(file: &Metadata) -> SystemTime {
    file.modified().unwrap_or(SystemTime::UNIX_EPOCH)
}

fn discard(path: &Path) -> String {
    fs::remove_file(path).ok();
    format!("{TROUBLE}{} is damaged, and was removed", path.display())
}

fn cannot(verb: &str, path: &Path) -> impl Fn(io::Error) -> String {
    move |error| format!("{TROUBLE}cannot {verb} {}: {error}", path.display())
}
