//! Notices that the embedded log's files have been cut short, before RocksDB acts on it.
//!
//! RocksDB takes a short file for one that a crash interrupted: it opens with less, and deletes
//! the files that it then has no use for. So after each write, another file records how far they
//! had come. It is never synced, and so may be behind them, but is never ahead.
//!
//! ```text
//! sequence number | hash of the MANIFEST's name | the MANIFEST's length | checksum
//! ```

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rocksdb::{DB, Options};
use xxhash_rust::xxh3::xxh3_64;

use crate::{Error, Result};

const NAME: &str = "WITNESS";

pub struct Witness(File);

impl Witness {
    /// Changes nothing in the folder.
    pub fn check(folder: &Path, options: &Options) -> Result<()> {
        let Some([sequence, name, length]) = read(folder) else { return Ok(()) };
        let refuse = |why: &str| {
            Error::corrupt(format!("the embedded topics, of which there is no other copy, {why}"))
        };
        let unreadable = |why: String| refuse(&format!("cannot be read: {why}"));
        let now = manifest(folder).map_err(|error| unreadable(format!("MANIFEST: {error}")))?;
        if now[0] == name && now[1] < length {
            return Err(refuse("have a MANIFEST that is cut short"));
        }
        let db = DB::open_for_read_only(options, folder, false)
            .map_err(|error| unreadable(error.into_string()))?;
        if db.latest_sequence_number() < sequence {
            return Err(refuse("have lost their newest writes"));
        }
        Ok(())
    }

    pub fn open(db: &DB) -> Result<Self> {
        let witness = Self(File::create(db.path().join(NAME))?);
        witness.note(db);
        Ok(witness)
    }

    /// A failure only leaves it behind, and must not fail a write that is durable.
    pub fn note(&self, db: &DB) {
        let Ok([name, length]) = manifest(db.path()) else { return };
        let mut bytes = [db.latest_sequence_number(), name, length].map(u64::to_be_bytes).concat();
        bytes.extend(xxh3_64(&bytes).to_be_bytes());
        let _ = self.0.write_all_at(&bytes, 0);
    }
}

fn read(folder: &Path) -> Option<[u64; 3]> {
    let bytes = std::fs::read(folder.join(NAME)).ok()?;
    let &[sequence, name, length, checksum] = bytes.as_chunks::<8>().0 else { return None };
    (xxh3_64(&bytes[..24]) == u64::from_be_bytes(checksum))
        .then(|| [sequence, name, length].map(u64::from_be_bytes))
}

/// The hash of the name of RocksDB's list of files, and its length.
fn manifest(folder: &Path) -> std::io::Result<[u64; 2]> {
    let name = std::fs::read_to_string(folder.join("CURRENT"))?;
    Ok([xxh3_64(name.as_bytes()), std::fs::metadata(folder.join(name.trim_end()))?.len()])
}
