//! Whole files that had to be saved on this machine.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

/// One temporary file for all shards of a table. It has no name, so nothing is left however the process ends.
#[derive(Debug, Default, Clone)]
pub struct Spool(Arc<Mutex<Option<File>>>);

/// One file's pieces in a spool.
#[derive(Debug)]
pub struct Saved {
    spool: Spool,
    /// Where each lies in the file, and where it starts in the spool.
    pieces: Vec<(Range<u64>, u64)>,
}

impl Spool {
    fn with<T>(&self, work: impl FnOnce(&mut File) -> io::Result<T>) -> io::Result<T> {
        match &mut *self.0.lock() {
            Some(file) => work(file),
            none => work(none.insert(tempfile::tempfile()?)),
        }
    }
}

impl Saved {
    pub fn new(spool: &Spool) -> Self {
        Self { spool: spool.clone(), pieces: vec![] }
    }

    pub fn length(&self) -> u64 {
        self.pieces.last().map_or(0, |(range, _)| range.end)
    }

    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let at =
            self.spool.with(|file| file.seek(SeekFrom::End(0)).and_then(|at| file.write_all(bytes).map(|()| at)))?;
        let range = self.length()..self.length() + bytes.len() as u64;
        match self.pieces.last_mut() {
            Some((last, start)) if *start + (last.end - last.start) == at => last.end = range.end,
            _ => self.pieces.push((range, at)),
        }
        Ok(())
    }

    pub fn read(&self, range: Range<u64>) -> io::Result<Bytes> {
        let mut bytes = Vec::with_capacity((range.end - range.start) as usize);
        let pieces = &self.pieces[self.pieces.partition_point(|(piece, _)| piece.end <= range.start)..];
        for (piece, at) in pieces.iter().take_while(|(piece, _)| piece.start < range.end) {
            let (start, end) = (piece.start.max(range.start), piece.end.min(range.end));
            self.spool.with(|file| {
                file.seek(SeekFrom::Start(at + start - piece.start))?;
                file.take(end - start).read_to_end(&mut bytes)
            })?;
        }
        Ok(bytes.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_that_arrive_together_are_kept_apart() {
        let spool = Spool::default();
        let mut files = [Saved::new(&spool), Saved::new(&spool)];
        for (file, piece) in [(0, "ab"), (0, "c"), (1, "XY"), (0, "def"), (1, "Z"), (0, "g")] {
            files[file].append(piece.as_bytes()).unwrap();
        }
        assert_eq!(files[1].read(0..3).unwrap(), "XYZ");
        for (start, end) in (0..=7).flat_map(|end| (0..=end).map(move |start| (start, end))) {
            assert_eq!(files[0].read(start as u64..end as u64).unwrap(), "abcdefg"[start..end]);
        }
    }
}
