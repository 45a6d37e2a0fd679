//! The store as one attempt at a query sees it: which saved results its sources allow, and what its own would rest on.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use datafusion::arrow::array::RecordBatch;
use indexmap::IndexMap;
use itertools::Itertools;
use parking_lot::Mutex;
use tukwila_algebra::{Digest, Table, Version};
use tukwila_monitor::{Collector, Monitor, Part};
use tukwila_optimizer::{Contents, Past, Recipe};
use tukwila_wrappers::{Error, Source};

use super::Store;
use super::dormant::Shape;
use super::entry::{Basis, Entry, Header, age};
use super::flight::Lead;
use super::folder::{Folder, is_about_state};
use super::notes::Dated;
use super::recording::Held;

pub struct Visit {
    pub(super) store: Arc<Store>,
    pub(super) terms: Terms,
    pub(super) monitor: Monitor,
    tables: Vec<Known>,
    pub(super) state: Mutex<State>,
}

/// What a statement may do with the store. It always reads and takes notes.
#[derive(Debug, Clone)]
pub struct Terms {
    pub reads: bool,
    /// Also what only a `max_age` allows.
    pub reads_unproved: bool,
    pub saves: bool,
    pub folder: Option<Folder>,
    /// The most bytes of results to keep in memory.
    pub room: usize,
    /// No source was opened earlier.
    pub began: SystemTime,
}

/// A table of the query.
pub struct Known {
    pub identity: Digest,
    pub table: Arc<Table>,
    pub source: Arc<dyn Source>,
    pub collector: Collector,
    pub max_age: Option<Duration>,
    pub is_steered: bool,
    /// Its source has not been opened.
    pub is_dormant: bool,
}

#[derive(Default)]
pub(super) struct State {
    /// The results that have been looked at, by id.
    offers: IndexMap<Digest, Offer>,
    /// The usable ones, by core.
    cores: HashMap<Digest, Vec<Arc<Contents>>>,
    on_disk: Option<Vec<(Digest, Digest)>>,
    /// As they were when results were looked for.
    versions: HashMap<Digest, Result<Version, &'static str>>,
    /// What the results that were taken rest on. A table that has no version here has not been proved unchanged.
    relied: HashMap<Digest, Basis>,
    /// The longest that one of them took.
    inherited: Duration,
    pub scans: Vec<Part>,
    /// Held while other queries may be waiting for this one's answer.
    pub lead: Option<Lead>,
}

struct Offer {
    header: Arc<Header>,
    /// `None` while its rows are on disk only.
    entry: Option<Arc<Entry>>,
    /// Why it is used, or else why not.
    verdict: Result<String, String>,
    is_traced: bool,
}

/// A core may have hundreds of results, and only one is used.
const MOST_TRACED: usize = 50;

impl Visit {
    pub fn new(store: Arc<Store>, terms: Terms, monitor: Monitor, tables: Vec<Known>) -> Arc<Self> {
        Arc::new(Self { store, terms, monitor, tables, state: Mutex::default() })
    }

    pub fn tables(&self) -> &[Known] {
        &self.tables
    }

    pub(super) fn known(&self, identity: Digest) -> Option<&Known> {
        self.tables.iter().find(|known| known.identity == identity)
    }

    fn of_table(&self, table: &Table) -> Option<&Known> {
        self.tables.iter().find(|known| std::ptr::eq(&*known.table, table))
    }

    pub(super) fn version(&self, state: &mut State, known: &Known) -> Result<Version, &'static str> {
        state.versions.entry(known.identity).or_insert_with(|| known.source.version(known.table.relation)).clone()
    }

    /// The tables of a result that are not proved unchanged, or why it cannot be used.
    fn judge(&self, state: &mut State, header: &Header) -> Result<Vec<Digest>, String> {
        let (givers, mut unproved) = (header.contents.recipe.givers(), vec![]);
        for (identity, Basis { name, version, as_of }) in &header.tables {
            // Old keys would not do for a giver that is read afresh, nor new keys for one that is not.
            let known = self.known(*identity).filter(|known| known.max_age.is_none() || !givers.contains(identity));
            let known = known.ok_or("it was narrowed by keys that the query lacks")?;
            let doubt = match (self.version(state, known), version) {
                (Ok(now), Some(then)) if now.confirms(then) => continue,
                (Ok(now), Some(then)) if now.contradicts(then) => format!("{name} has changed"),
                (Ok(_), _) => format!("nothing proves {name} unchanged"),
                (Err(why), _) => format!("nothing proves {name} unchanged: {why}"),
            };
            match known.max_age.filter(|_| self.terms.reads_unproved) {
                Some(most) if age(*as_of) <= most => unproved.push(*identity),
                Some(_) => return Err(format!("it is older than its max_age, and {doubt}")),
                None => return Err(doubt),
            }
        }
        Ok(unproved)
    }

    /// Looks at the results of a core, first in memory, then on disk, where another process may have left newer ones.
    fn look(&self, state: &mut State, core: Digest) -> Vec<Arc<Contents>> {
        let mut usable = BTreeMap::new();
        let offer = |state: &mut State, usable: &mut BTreeMap<_, _>, header: Arc<Header>, entry| {
            let (id, judged) = (header.contents.id(), self.judge(state, &header));
            usable.extend(judged.is_ok().then(|| (id, Arc::clone(&header.contents))));
            let verdict = Err(judged.err().unwrap_or_else(|| "it does not fit the query".into()));
            if state.offers.get(&id).is_none_or(|offer| offer.verdict.is_err()) {
                state.offers.insert(id, Offer { header, entry, verdict, is_traced: false });
            }
        };
        let shelved = self.store.shelf.lock().of_core(core);
        shelved.into_iter().for_each(|entry| offer(state, &mut usable, Arc::clone(&entry.header), Some(entry)));
        let Some(folder) = &self.terms.folder else { return usable.into_values().collect() };
        let on_disk = state.on_disk.get_or_insert_with(|| folder.results());
        let ids = on_disk.iter().filter(|(own, id)| *own == core && !usable.contains_key(id)).map(|(_, id)| *id);
        for id in ids.collect_vec() {
            match folder.header(core, id) {
                Ok(header) => header.into_iter().for_each(|header| offer(state, &mut usable, Arc::new(header), None)),
                Err(why) => self.trouble(why),
            }
        }
        usable.into_values().collect()
    }

    /// Forgets what has been looked for, so that what other queries have saved since is found.
    pub(super) fn look_again(&self) {
        let state = &mut *self.state.lock();
        (state.cores, state.on_disk, state.versions) = Default::default();
    }

    /// Takes the result in memory that has just these rows and columns, if there is one that may be used.
    pub(super) fn take_same(&self, wanted: &Contents) -> Option<Arc<Contents>> {
        let (core, id) = (wanted.recipe.core, wanted.id());
        let entry = self.store.shelf.lock().get(core, id)?;
        let header = Arc::clone(&entry.header);
        {
            let state = &mut *self.state.lock();
            state.versions.clear();
            self.judge(state, &header).ok()?;
            if state.offers.get(&id).is_none_or(|offer| offer.verdict.is_err()) {
                let (header, verdict) = (Arc::clone(&header), Err(String::new()));
                state.offers.insert(id, Offer { header, entry: Some(entry), verdict, is_traced: false });
            }
        }
        self.take(&header.contents).then(|| self.report()).map(|()| Arc::clone(&header.contents))
    }

    fn trouble(&self, why: String) {
        self.monitor.considered(vec![], None, why.clone());
        self.monitor.warn(why);
    }

    /// Of a result's tables, only those that this query reads: its user may not know of the others.
    fn names(&self, header: &Header) -> Vec<String> {
        let tables = header.contents.recipe.tables.iter().filter_map(|identity| self.known(*identity));
        tables.map(|known| known.table.name.clone()).sorted().collect()
    }

    /// The rows of a result that was taken.
    pub(super) fn taken(&self, contents: &Contents) -> Option<Arc<Entry>> {
        self.state.lock().offers.get(&contents.id()).filter(|offer| offer.verdict.is_ok())?.entry.clone()
    }

    /// Traces what has become of the results that were looked at, and says how old the unproved ones are.
    pub fn report(&self) {
        let state = &mut *self.state.lock();
        let (used, unused): (Vec<_>, Vec<_>) =
            state.offers.values_mut().filter(|offer| !offer.is_traced).partition(|offer| offer.verdict.is_ok());
        for offer in used.into_iter().chain(unused.into_iter().take(MOST_TRACED)) {
            let (Ok(reason) | Err(reason)) = offer.verdict.clone();
            let rows = offer.verdict.is_ok().then_some(offer.header.contents.rows);
            self.monitor.considered(self.names(&offer.header), rows, reason);
        }
        state.offers.values_mut().for_each(|offer| offer.is_traced = true);
        for Basis { name, as_of, .. } in state.relied.values().filter(|basis| basis.version.is_none()) {
            self.monitor.stale(name, age(*as_of));
        }
    }

    /// Notes the shapes of the tables, and traces those of which nothing can be saved. The visit lasts as long as the guard.
    pub fn begin(self: &Arc<Self>) -> impl Send + use<> {
        struct Guard(Arc<Visit>);
        impl Drop for Guard {
            fn drop(&mut self) {
                self.0.end();
            }
        }
        for known in self.tables.iter().filter(|known| !known.is_dormant) {
            self.note_shape(known, None);
            let version =
                (self.terms.saves && known.max_age.is_none()).then(|| self.version(&mut self.state.lock(), known));
            if let Some(Err(why)) = version {
                let reason = format!("nothing is saved of it: {why}, and it has no max_age");
                self.monitor.considered(vec![known.table.name.clone()], None, reason);
            }
        }
        std::mem::take(&mut *self.store.troubles.lock()).into_iter().for_each(|why| self.trouble(why));
        Guard(Arc::clone(self))
    }

    /// Notes how the sources have done.
    fn end(&self) {
        self.state.lock().lead = None;
        let far = self.tables.iter().filter(|known| known.source.link().is_some()).collect_vec();
        let parts = if far.is_empty() { vec![] } else { self.monitor.snapshot() };
        for known in far {
            self.store
                .note(known.identity, self.terms.folder.as_ref(), |notes| notes.watch(&parts, known.source.name()));
        }
        self.store.flush(self.terms.folder.as_ref());
    }

    /// With `saved`, a result of it has just been saved in that state.
    pub(super) fn note_shape(&self, known: &Known, saved: Option<&Basis>) {
        if known.is_dormant || known.collector.part().given_up_by().is_some() {
            return;
        }
        let mut shape = Shape::of(&*known.source, &known.table.description);
        self.store.note(known.identity, self.terms.folder.as_ref(), |notes| {
            let earlier = notes.shape.take().filter(|earlier| earlier.value.columns == shape.columns);
            shape.saved = earlier.and_then(|earlier| earlier.value.saved);
            if let Some(Basis { mut version, as_of, .. }) = saved.cloned() {
                // Each result has looked at the pieces that it needed.
                if let Some((now, (Some(then), _))) = version.as_mut().zip(shape.saved.take())
                    && !now.contradicts(&then)
                {
                    now.0.extend(then.0);
                }
                shape.saved = Some((version, as_of));
            }
            notes.shape = Some(Dated::now(shape));
        });
    }

    /// What a result of this query with this recipe would rest on. `None` if it could never be used.
    pub(super) fn bases(&self, recipe: &Recipe) -> Option<BTreeMap<Digest, Basis>> {
        let (givers, state) = (recipe.givers(), self.state.lock());
        let basis = |identity: &Digest| {
            let known = self.known(*identity)?;
            let (name, version) = (known.table.name.clone(), known.source.version(known.table.relation).ok());
            let basis = match state.relied.get(identity) {
                Some(unproved @ Basis { version: None, .. }) => unproved.clone(),
                Some(Basis { version: Some(then), .. }) => {
                    Basis { name, version: version.filter(|now| now.confirms(then)), as_of: self.terms.began }
                }
                None => Basis { name, version, as_of: self.terms.began },
            };
            let is_usable = match known.max_age {
                Some(_) => !givers.contains(identity),
                None => basis.version.is_some(),
            };
            is_usable.then_some((*identity, basis))
        };
        recipe.tables.union(&givers).map(basis).collect()
    }

    /// Whether no rows have been given up so far. A new start clears the labels, so the scans are asked as well.
    pub(super) fn is_whole(&self) -> bool {
        self.state.lock().scans.iter().all(|scan| scan.given_up_by().is_none()) && self.monitor.labels().is_empty()
    }

    /// Saves a result, unless the query has had a warning, which a saved result would not repeat.
    pub(super) fn save(&self, contents: Contents, batches: Vec<RecordBatch>, held: Held) {
        let is_clean = self.monitor.warnings().iter().all(|warning| is_about_state(warning));
        let Some(tables) = self.bases(&contents.recipe).filter(|_| is_clean) else { return };
        let inherited = self.state.lock().inherited;
        for (known, basis) in tables.iter().filter_map(|(identity, basis)| Some((self.known(*identity)?, basis))) {
            self.note_shape(known, Some(basis));
        }
        let header =
            Header { contents: Arc::new(contents), tables, took: self.monitor.now() + inherited, bytes: held.bytes };
        self.store.save(Entry { header: Arc::new(header), batches }, self.terms.room, self.terms.folder.as_ref(), held);
    }

    /// Asks for a new start, without the results in use, if a source has moved on from the state that they are of.
    pub(super) fn check_drift(&self, source_id: usize) -> Result<(), Error> {
        let state = self.state.lock();
        for known in self.tables.iter().filter(|known| known.table.source_id == source_id) {
            let Some(Basis { name, version: Some(then), .. }) = state.relied.get(&known.identity) else { continue };
            if known.source.version(known.table.relation).is_ok_and(|now| now.confirms(then)) {
                continue;
            }
            for (id, offer) in
                state.offers.iter().filter(|(_, offer)| offer.header.tables.contains_key(&known.identity))
            {
                let core = offer.header.contents.recipe.core;
                self.store.shelf.lock().remove(core, *id);
                self.terms.folder.iter().for_each(|folder| folder.remove(core, *id));
            }
            return Err(Error::Restart {
                name: name.clone(),
                cause: "it changed while a saved result of it was in use".into(),
            });
        }
        Ok(())
    }
}

impl Past for Visit {
    fn identity(&self, table: &Table) -> Option<Digest> {
        self.of_table(table).map(|known| known.identity)
    }

    fn is_steered(&self, table: &Table) -> bool {
        self.of_table(table).is_some_and(|known| known.is_steered)
    }

    fn rows(&self, recipe: &Recipe) -> Option<f64> {
        let rows = self.store.read(*recipe.tables.first()?, self.terms.folder.as_ref(), |notes| notes.rows(recipe));
        rows.map(|rows| rows as f64)
    }

    fn has_results(&self) -> bool {
        let on_disk = |folder: &Folder| !self.state.lock().on_disk.get_or_insert_with(|| folder.results()).is_empty();
        let is_shelved = !self.store.shelf.lock().is_empty();
        self.terms.reads && !self.tables.is_empty() && (is_shelved || self.terms.folder.as_ref().is_some_and(on_disk))
    }

    fn offers(&self, core: Digest) -> Vec<Arc<Contents>> {
        let state = &mut *self.state.lock();
        if !state.cores.contains_key(&core) {
            let usable = self.look(state, core);
            state.cores.insert(core, usable);
        }
        state.cores[&core].clone()
    }

    fn pass_over(&self, offer: &Contents, reason: &str) {
        if let Some(Offer { verdict: Err(why), .. }) = self.state.lock().offers.get_mut(&offer.id()) {
            *why = reason.into();
        }
    }

    fn take(&self, offer: &Contents) -> bool {
        let (id, state) = (offer.id(), &mut *self.state.lock());
        let (header, entry) = (Arc::clone(&state.offers[&id].header), state.offers[&id].entry.clone());
        let loaded = entry
            .map(|entry| Ok(Some(entry)))
            .or_else(|| self.terms.folder.as_ref().map(|folder| folder.load(&header).map(|entry| entry.map(Arc::new))));
        let loaded = loaded.and_then(|loaded| loaded.inspect_err(|why| self.monitor.warn(why.clone())).transpose());
        let loaded = loaded.unwrap_or_else(|| Err("another process has removed it".into()));
        let (entry, unproved) = match loaded.and_then(|entry| Ok((entry, self.judge(state, &header)?))) {
            Ok(usable) => usable,
            Err(why) => {
                state.offers[&id].verdict = Err(why);
                state.cores.values_mut().for_each(|usable| usable.retain(|other| other.id() != id));
                return false;
            }
        };
        for (identity, basis) in &header.tables {
            let relied =
                state.relied.entry(*identity).or_insert_with(|| Basis { as_of: self.terms.began, ..basis.clone() });
            if unproved.contains(identity) {
                (relied.version, relied.as_of) = (None, relied.as_of.min(basis.as_of));
            } else if let Some((all, more)) = relied.version.as_mut().zip(basis.version.as_ref()) {
                all.0.extend(&more.0);
            }
        }
        state.inherited = state.inherited.max(header.took);
        self.store.shelf.lock().put(Arc::clone(&entry), self.terms.room);
        self.terms.folder.iter().for_each(|folder| folder.touch(offer.recipe.core, id));
        let reason = if unproved.is_empty() { "its sources are proved unchanged" } else { "it is within its max_age" };
        state.offers[&id] = Offer { header, entry: Some(entry), verdict: Ok(reason.into()), is_traced: false };
        true
    }
}

impl fmt::Debug for Visit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Visit")
    }
}
