//! Copies all of an embedded log out, and into a new one.

use std::path::Path;

use rocksdb::{ReadOptions, WriteBatch};

use super::{EmbeddedLog, IMPORTING};
use crate::Result;

impl EmbeddedLog {
    /// Visits every key and value as they are at one instant, which is as a crash would leave them.
    pub(crate) fn export(&self, mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
        let mut options = ReadOptions::default();
        options.fill_cache(false);
        let mut cursor = self.db.raw_iterator_opt(options);
        cursor.seek_to_first();
        while let Some((key, value)) = cursor.item() {
            visit(key, value)?;
            cursor.next();
        }
        Ok(cursor.status()?)
    }
}

/// A new log, which no server will open until it is finished.
pub struct Import(EmbeddedLog);

impl Import {
    /// Fails if `folder` exists.
    pub fn begin(folder: &Path) -> Result<Self> {
        std::fs::create_dir(folder)?;
        let (log, mut batch) = (EmbeddedLog::open(folder)?, WriteBatch::default());
        batch.put([IMPORTING], b"");
        log.write(batch)?;
        Ok(Self(log))
    }

    pub fn put<'a>(&self, pairs: impl Iterator<Item = (&'a [u8], &'a [u8])>) -> Result<()> {
        let mut batch = WriteBatch::default();
        pairs.for_each(|(key, value)| batch.put(key, value));
        Ok(self.0.db.write(batch)?)
    }

    pub fn finish(self) -> Result<()> {
        self.0.db.flush()?;
        let mut batch = WriteBatch::default();
        batch.delete([IMPORTING]);
        self.0.write(batch)
    }
}
