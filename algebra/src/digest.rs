//! Names for things that must be recognized in a later query, or by another process.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};

/// A BLAKE3 hash. Equal digests are taken as proof of equal things.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Digest([u8; 32]);

impl Digest {
    /// The `Hash` of `value` must cover all of it, as a derived one does.
    pub fn of(value: impl Hash) -> Self {
        let mut hasher = Blake(blake3::Hasher::new());
        value.hash(&mut hasher);
        Self(hasher.0.finalize().into())
    }

    pub fn of_bytes(bytes: &[u8]) -> Self {
        Self(blake3::hash(bytes).into())
    }
}

struct Blake(blake3::Hasher);

impl Hasher for Blake {
    fn write(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    fn finish(&self) -> u64 {
        u64::from_le_bytes(*self.0.finalize().as_bytes().first_chunk().expect("a hash has 32 bytes"))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&blake3::Hash::from(self.0).to_hex())
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.to_string()[..8])
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        digest.to_string()
    }
}

impl TryFrom<String> for Digest {
    type Error = blake3::HexError;

    fn try_from(hex: String) -> Result<Self, Self::Error> {
        blake3::Hash::from_hex(hex).map(|hash| Self(hash.into()))
    }
}

/// Proof of what a table held: a digest for each of its numbered pieces that has been looked at. A piece that a query
/// never touched, such as a shard that its filter rules out, has no bearing on its rows.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version(pub BTreeMap<usize, Digest>);

impl Version {
    /// For a table that is all of a piece.
    pub fn whole(proof: impl Hash) -> Self {
        Self([(0, Digest::of(proof))].into())
    }

    /// Whether every piece of `earlier` is known to be unchanged.
    pub fn confirms(&self, earlier: &Self) -> bool {
        earlier.0.iter().all(|(piece, proof)| self.0.get(piece) == Some(proof))
    }

    /// Whether some piece is known to have changed.
    pub fn contradicts(&self, earlier: &Self) -> bool {
        earlier.0.iter().any(|(piece, proof)| self.0.get(piece).is_some_and(|own| own != proof))
    }
}
