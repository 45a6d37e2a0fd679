//! What one query leaves for the next: saved results, and notes on tables.
//!
//! ```text
//! optimizer ◄─ offers, sizes ─ visit ◄──► store ─┬─ shelf    results in memory
//! scheduler ─── recording ───►  (one attempt     ├─ notes    sizes, schemas, mirrors
//!                                at a query)     └─ folder   both, under `state_dir`
//! ```
//!
//! The optimizer decides whether a result has the right rows; a [`visit`] decides whether they are still current. Notes
//! only ever bear on speed. A [`dormant`] source is one that is planned over and never opened, and [`flight`]s let
//! queries that run at the same moment wait for each other's results.

mod dormant;
mod entry;
mod flight;
mod folder;
mod notes;
mod recording;
mod shelf;
mod visit;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

pub use dormant::Dormant;
use entry::Entry;
pub use entry::age;
pub use folder::{Folder, Listed, is_about_state};
pub use notes::{Analysis, ColumnFacts};
use parking_lot::Mutex;
pub use recording::Tasks;
use tokio::runtime::Handle;
use tokio_util::task::TaskTracker;
use tukwila_algebra::Digest;
pub use visit::{Known, Terms, Visit};

use self::flight::Flights;
use self::notes::Notes;
use self::shelf::Shelf;

/// All that a process remembers. Its sessions share one.
#[derive(Default)]
pub struct Store {
    shelf: Mutex<Shelf>,
    /// By the identity of the table.
    notes: Mutex<HashMap<Digest, Notes>>,
    /// The tables whose notes have changed since they were last written.
    unwritten: Mutex<HashSet<Digest>>,
    flights: Arc<Flights>,
    /// The bytes of results that are being recorded or written.
    in_transit: Arc<AtomicUsize>,
    writes: TaskTracker,
    /// What went wrong with the folder when no query was there to be told.
    troubles: Mutex<Vec<String>>,
}

/// With a thousand shards, the notes on one table take some 100 kB.
const MOST_TABLES: usize = 2000;

impl Store {
    /// Whether no query has left anything yet.
    pub fn is_empty(&self) -> bool {
        self.notes.lock().is_empty()
    }

    /// Looks at the notes on a table, which are read from `folder` the first time.
    pub fn read<T>(&self, table: Digest, folder: Option<&Folder>, look: impl FnOnce(&mut Notes) -> T) -> T {
        let mut all = self.notes.lock();
        if !all.contains_key(&table) {
            let oldest = all.iter().filter(|_| all.len() >= MOST_TABLES).min_by_key(|(_, notes)| notes.touched());
            oldest.map(|(oldest, _)| *oldest).inspect(|oldest| drop(all.remove(oldest)));
            let read = folder.map(|folder| folder.notes(table)).transpose();
            all.insert(table, read.inspect_err(|why| self.report(why)).ok().flatten().flatten().unwrap_or_default());
        }
        look(all.get_mut(&table).expect("they were just added"))
    }

    pub fn note(&self, table: Digest, folder: Option<&Folder>, change: impl FnOnce(&mut Notes)) {
        self.read(table, folder, change);
        if folder.is_some() {
            self.unwritten.lock().insert(table);
        }
    }

    /// Starts to write the notes that have changed.
    fn flush(self: &Arc<Self>, folder: Option<&Folder>) {
        let tables = std::mem::take(&mut *self.unwritten.lock());
        let Some(folder) = folder.filter(|_| !tables.is_empty()).cloned() else { return };
        self.in_background(move |store| {
            let notes = tables.into_iter().filter_map(|table| Some((table, store.notes.lock().get(&table)?.clone())));
            folder.write_notes(notes)
        });
    }

    /// Waits until all that has been saved or noted is on disk.
    pub async fn settle(self: &Arc<Self>, folder: Option<&Folder>) {
        self.flush(folder);
        self.writes.close();
        self.writes.wait().await;
    }

    fn save(self: &Arc<Self>, entry: Entry, room: usize, folder: Option<&Folder>, held: impl Send + 'static) {
        let entry = Arc::new(entry);
        self.shelf.lock().put(Arc::clone(&entry), room);
        if let Some(folder) = folder.cloned() {
            self.in_background(move |_| folder.write(&entry).inspect(|()| drop(held)));
        }
    }

    fn in_background(self: &Arc<Self>, write: impl FnOnce(&Self) -> Result<(), String> + Send + 'static) {
        let store = Arc::clone(self);
        let work = move || write(&store).unwrap_or_else(|why| store.report(&why));
        if let Ok(runtime) = Handle::try_current() {
            self.writes.spawn_blocking_on(work, &runtime);
        }
    }

    fn report(&self, trouble: &String) {
        let mut troubles = self.troubles.lock();
        if !troubles.contains(trouble) {
            troubles.push(trouble.clone());
        }
    }
}
