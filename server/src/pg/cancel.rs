//! A client cancels its query from a second connection, with a key that the first was given.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use subtle::ConstantTimeEq;

use crate::core::Activity;

/// By what clients take for the id of a process.
#[derive(Default)]
pub struct Keys(Mutex<HashMap<i32, Arc<Key>>>);

pub struct Key {
    pub process: i32,
    pub secret: i32,
    /// What its connection is working on.
    pub target: Mutex<Weak<Activity>>,
}

impl Keys {
    pub fn issue(&self) -> Arc<Key> {
        let mut keys = self.0.lock();
        loop {
            let process = rand::random_range(1..i32::MAX);
            if !keys.contains_key(&process) {
                let key = Key { process, secret: rand::random(), target: Mutex::default() };
                return Arc::clone(keys.entry(process).or_insert(key.into()));
            }
        }
    }

    pub fn withdraw(&self, key: &Key) {
        self.0.lock().remove(&key.process);
    }

    pub fn cancel(&self, process: i32, secret: i32) {
        let key = self.0.lock().get(&process).filter(|key| key.secret.ct_eq(&secret).into()).cloned();
        if let Some(activity) = key.and_then(|key| key.target.lock().upgrade()) {
            activity.cancel();
        }
    }
}
