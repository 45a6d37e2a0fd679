//! Short statements that have been parsed, by their text. They belong to no user.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

/// A syntax tree takes up to a hundred times the room of its text.
const LONGEST: usize = 1024;
const MOST: usize = 256;

pub struct Cache<T>(Mutex<HashMap<String, Arc<T>>>);

impl<T> Cache<T> {
    pub fn get<E>(&self, sql: &str, parse: impl FnOnce() -> Result<T, E>) -> Result<Arc<T>, E> {
        if let Some(parsed) = self.0.lock().get(sql) {
            return Ok(Arc::clone(parsed));
        }
        let parsed = Arc::new(parse()?);
        if sql.len() <= LONGEST {
            let mut all = self.0.lock();
            if all.len() >= MOST {
                all.clear();
            }
            all.insert(sql.into(), Arc::clone(&parsed));
        }
        Ok(parsed)
    }
}

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}
