//! A seeded mutation fuzzer, for tests of code that links DataFusion, of which an instrumented build takes too long.
//!
//! A test gets a fixed number of inputs. With `FUZZ_SECONDS` it gets them for that long, and `FUZZ_SEED` picks others:
//!
//! ```sh
//! FUZZ_SECONDS=600 FUZZ_SEED=7 cargo test --workspace fuzz -- --nocapture
//! ```

use std::ops::Deref;
use std::time::{Duration, Instant};

use rand::prelude::*;

/// Each is one of `samples` with a few changes, some of which put in one of `words`.
pub fn inputs(count: usize, samples: &[impl AsRef<[u8]>], words: &[&str]) -> impl Iterator<Item = Input> {
    let setting = |name| std::env::var(name).ok().map(|value| value.parse::<u64>().expect("a whole number"));
    let end = setting("FUZZ_SECONDS").map(|seconds| Instant::now() + Duration::from_secs(seconds));
    let mut random = StdRng::seed_from_u64(setting("FUZZ_SEED").unwrap_or(0));
    let samples: Vec<_> = samples.iter().map(|sample| sample.as_ref().to_vec()).collect();
    (0..).map_while(move |made| {
        if end.map_or(made >= count, |end| Instant::now() >= end) {
            println!("{made} inputs");
            return None;
        }
        let mut bytes = samples.choose(&mut random)?.clone();
        for _ in 0..1 << random.random_range(0..4) {
            change(&mut bytes, &samples, words, &mut random);
        }
        Some(Input(bytes))
    })
}

/// It is printed if the test panics while it is in use.
pub struct Input(Vec<u8>);

impl Input {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.0).into_owned()
    }
}

impl Deref for Input {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Input {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("the input was b\"{}\"", self.0.escape_ascii());
        }
    }
}

/// With no words the format is taken to be binary, and its offsets are kept.
fn change(bytes: &mut Vec<u8>, samples: &[Vec<u8>], words: &[&str], random: &mut StdRng) {
    const EDGES: [u8; 8] = [0, 1, 0x0f, 0x20, 0x7f, 0x80, 0xfe, 0xff];
    let span = |length: usize, random: &mut StdRng| {
        let (start, most) = (random.random_range(0..=length), 1 << random.random_range(0..6));
        start..length.min(start + random.random_range(1..=most))
    };
    let here = span(bytes.len(), random);
    let first = here.start..here.end.min(here.start + 1);
    let (replaced, new) = match random.random_range(0..if words.is_empty() { 4 } else { 11 }) {
        0 => (first.clone(), bytes[first].iter().map(|byte| byte ^ 1 << random.random_range(0..8)).collect()),
        1 => (first.clone(), vec![random.random(); first.len()]),
        2 => (first.clone(), vec![EDGES[random.random_range(0..EDGES.len())]; first.len()]),
        3 => {
            let few = here.start..here.end.min(here.start + 5);
            (few.clone(), vec![EDGES[random.random_range(0..EDGES.len())]; few.len()])
        }
        4 => (here, vec![]),
        5 => (here.clone(), bytes[here].repeat(1 << random.random_range(1..7))),
        6 => {
            let other = &samples[random.random_range(0..samples.len())];
            (here, other[span(other.len(), random)].to_vec())
        }
        kind => {
            let word = words[random.random_range(0..words.len())];
            (if kind == 7 { here } else { here.start..here.start }, word.into())
        }
    };
    bytes.splice(replaced, new);
}
