//! Keeps values of the environment out of messages, plans and traces, where they stand in text that is otherwise shown:
//! the path of a URL, the SQL of a view. Like the environment, the list belongs to the process.

use std::borrow::Cow;
use std::collections::BTreeSet;

use parking_lot::RwLock;

/// In lower case, since SQL folds a word that is not quoted.
static CONCEALED: RwLock<BTreeSet<String>> = RwLock::new(BTreeSet::new());

/// What is shorter, such as a year, is no secret and would turn up in other places by chance.
const SHORTEST_SECRET: usize = 5;

/// From now on, [`redact`] stars out this value.
pub fn conceal(value: &str) {
    if value.len() >= SHORTEST_SECRET {
        CONCEALED.write().insert(value.to_ascii_lowercase());
    }
}

/// Stars out the concealed values, byte for byte, so that offsets stay as they are.
pub fn redact(text: &str) -> Cow<'_, str> {
    let concealed = CONCEALED.read();
    if concealed.is_empty() {
        return text.into();
    }
    let (lower, mut bytes) = (text.to_ascii_lowercase(), text.as_bytes().to_vec());
    for (at, value) in concealed.iter().flat_map(|value| lower.match_indices(value)) {
        bytes[at..at + value.len()].iter_mut().filter(|byte| **byte != b'\n').for_each(|byte| *byte = b'*');
    }
    String::from_utf8(bytes).expect("whole characters were replaced").into()
}
