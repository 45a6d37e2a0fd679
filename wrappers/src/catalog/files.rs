//! A table of files in the catalog.

use std::path::PathBuf;

use super::{Hints, Replica};
use crate::{Secret, SecretUrl};

#[derive(Debug, Clone)]
pub struct FilesSpec {
    pub name: String,
    /// Never empty. Each copy lists its shards, and all list the same number.
    pub copies: Vec<Replica<Vec<Location>>>,
    /// `None`: by the name of each file.
    pub format: Option<Format>,
    /// The most requests in flight to one host; at least 1.
    pub concurrency: usize,
    /// A promise that the copies are the same, byte for byte.
    pub identical: bool,
    pub hints: Hints,
    pub s3: S3Spec,
    pub text: crate::text::Options,
}

/// Where one file is, or several that a glob matches.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Location {
    /// `path` may be a glob. If it is relative, then to `directory`, which is no pattern.
    Local { directory: PathBuf, path: String },
    Http(SecretUrl),
    /// `key` may be a glob.
    S3 { bucket: String, key: String },
    /// Written `-` or `/dev/stdin`.
    Stdin,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// Also written `tsv`.
    Csv,
    Json,
    Ndjson,
    Parquet,
    Arrow,
    Xlsx,
}

/// The key `s3`. What it leaves out comes from the usual AWS variables.
#[derive(Debug, Clone, Default)]
pub struct S3Spec {
    pub endpoint: Option<SecretUrl>,
    pub region: Option<String>,
    pub access_key_id: Option<Secret>,
    pub secret_access_key: Option<Secret>,
    pub session_token: Option<Secret>,
    /// Requests are not signed.
    pub anonymous: bool,
    /// Credentials may be asked of the instance's metadata service.
    pub instance_credentials: bool,
}
