//! The saved results that are in memory.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use tukwila_algebra::Digest;

use super::entry::{Entry, worth};

#[derive(Default)]
pub struct Shelf {
    /// By core and then by id, each with when it was last used.
    cores: BTreeMap<Digest, BTreeMap<Digest, (Arc<Entry>, SystemTime)>>,
    bytes: usize,
}

/// A dashboard's filter may take any number of values, and each result of a core is looked at by each query of it.
const MOST_OF_A_CORE: usize = 256;
/// About what a header takes.
const OVERHEAD: usize = 4 << 10;

impl Shelf {
    pub fn is_empty(&self) -> bool {
        self.cores.is_empty()
    }

    pub fn of_core(&self, core: Digest) -> Vec<Arc<Entry>> {
        self.cores.get(&core).into_iter().flatten().map(|(_, (entry, _))| Arc::clone(entry)).collect()
    }

    pub fn get(&self, core: Digest, id: Digest) -> Option<Arc<Entry>> {
        Some(Arc::clone(&self.cores.get(&core)?.get(&id)?.0))
    }

    /// Adds a result, or says that it has been used, and drops those of least worth until all fit in `room`.
    pub fn put(&mut self, entry: Arc<Entry>, room: usize) {
        let (core, id) = (entry.header.contents.recipe.core, entry.header.contents.id());
        self.remove(core, id);
        self.bytes += charge(&entry);
        let siblings = self.cores.entry(core).or_default();
        siblings.insert(id, (entry, SystemTime::now()));
        if siblings.len() > MOST_OF_A_CORE {
            self.evict(|own| own == core);
        }
        while self.bytes > room {
            self.evict(|_| true);
        }
    }

    pub fn remove(&mut self, core: Digest, id: Digest) {
        let Some(siblings) = self.cores.get_mut(&core) else { return };
        self.bytes -= siblings.remove(&id).map_or(0, |(entry, _)| charge(&entry));
        if siblings.is_empty() {
            self.cores.remove(&core);
        }
    }

    fn evict(&mut self, among: impl Fn(Digest) -> bool) {
        let all = self.cores.iter().filter(|(core, _)| among(**core)).flat_map(|(core, siblings)| {
            siblings
                .iter()
                .map(|(id, (entry, used))| (worth(entry.header.took, charge(entry) as u64, *used), *core, *id))
        });
        if let Some((_, core, id)) = all.min_by(|one, other| one.0.total_cmp(&other.0)) {
            self.remove(core, id);
        }
    }
}

fn charge(entry: &Entry) -> usize {
    entry.header.bytes + OVERHEAD
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tukwila_optimizer::{Contents, Recipe};

    use super::super::entry::Header;
    use super::*;

    #[test]
    fn what_saves_least_time_for_its_size_goes_first() {
        let mut shelf = Shelf::default();
        for (name, seconds, megabytes) in [("large", 4, 60), ("quick", 1, 30), ("dear", 9, 30), ("small", 1, 5)] {
            let contents = Arc::new(Contents { recipe: Recipe::table(Digest::of(name)), columns: vec![], rows: 0 });
            let (took, bytes) = (Duration::from_secs(seconds), megabytes << 20);
            let header = Arc::new(Header { contents, tables: BTreeMap::new(), took, bytes });
            shelf.put(Arc::new(Entry { header, batches: vec![] }), 100 << 20);
        }
        let kept = ["large", "quick", "dear", "small"].map(|name| shelf.of_core(Digest::of(name)).len());
        assert_eq!(kept, [1, 0, 1, 1]);
    }
}
