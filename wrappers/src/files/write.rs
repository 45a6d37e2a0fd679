//! Writes a file whole or not at all.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use object_store::ObjectStore;
use tempfile::NamedTempFile;
use tokio::io::AsyncWriteExt;
use tukwila_monitor::Fault;

use super::s3::{self, Bucket};
use crate::Result;
use crate::catalog::{Location, S3Spec};

/// A file being written. It takes the place of the old one in [`Destination::commit`]; if it is dropped before, nothing
/// is left of it.
#[derive(Debug)]
pub struct Destination {
    draft: BufWriter<NamedTempFile>,
    target: Target,
}

#[derive(Debug)]
enum Target {
    Local(PathBuf),
    S3(Bucket, object_store::path::Path),
}

impl Destination {
    pub fn create(location: &Location, s3: &S3Spec) -> Result<Self> {
        let (draft, target) = match location {
            Location::Local { directory, path } => {
                let path = directory.join(path);
                let path = path.canonicalize().unwrap_or(path);
                (draft_beside(&path).map_err(|error| unwritable(&path, &error))?, Target::Local(path))
            }
            Location::S3 { bucket, key } => {
                let draft = NamedTempFile::with_prefix("tukwila-").map_err(Fault::permanent)?;
                (draft, Target::S3(Bucket::new(bucket, s3)?, s3::path(key)?))
            }
            Location::Http(_) | Location::Stdin => {
                return Err(Fault::permanent("only a local path or an s3:// URL can be written").into());
            }
        };
        Ok(Self { draft: BufWriter::new(draft), target })
    }

    pub async fn commit(self) -> Result<()> {
        let draft = self.draft.into_inner().map_err(io::Error::from);
        match self.target {
            Target::Local(path) => {
                let replace =
                    |draft: NamedTempFile| draft.as_file().sync_all().and_then(|()| Ok(draft.persist(&path)?));
                draft.and_then(replace).map_err(|error| unwritable(&path, &error))?;
            }
            Target::S3(bucket, key) => {
                let draft = draft.map_err(Fault::permanent)?;
                let mut file = tokio::fs::File::from_std(draft.reopen().map_err(Fault::permanent)?);
                let store: Arc<dyn ObjectStore> = bucket.store.clone();
                let mut upload = object_store::buffered::BufWriter::new(store, key);
                if let Err(error) = tokio::io::copy(&mut file, &mut upload).await {
                    upload.abort().await.ok();
                    return Err(bucket.fault(&error).into());
                }
                upload.shutdown().await.map_err(|error| bucket.fault(&error))?;
            }
        }
        Ok(())
    }
}

impl Write for Destination {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.draft.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.draft.flush()
    }
}

/// A hidden file in the same folder, so that a rename can put it in place, with the permissions of the old file.
fn draft_beside(path: &Path) -> io::Result<NamedTempFile> {
    let old = path.metadata().ok();
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        return Err(io::Error::other("it is not a regular file"));
    }
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let draft = tempfile::Builder::new().prefix(".tukwila-").make_in(folder, |path| File::create_new(path))?;
    if let Some(old) = old {
        draft.as_file().set_permissions(old.permissions())?;
    }
    Ok(draft)
}

fn unwritable(path: &Path, error: &io::Error) -> Fault {
    Fault::permanent(format!("cannot write {}: {error}", path.display()))
}
