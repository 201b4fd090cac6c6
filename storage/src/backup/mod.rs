//! A database in one file, written and read a piece at a time.
//!
//! With embedded topics, it is the whole log at one instant. The changelog, the sources and the
//! sinks' markers are all in that, so a restored server starts as one does that has lost `state/`.
//!
//! On Kafka the topics aren't Weir's to copy. It is then all state at one epoch, and how far each
//! sink's topic had come. A restore makes that the first commit of a new database.

mod file;

use std::io::{Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use self::file::{Part, Reader, Writer};
use crate::journal::{PIECE_BYTES, Seed, marker};
use crate::log::{EmbeddedLog, Import};
use crate::{Epoch, Error, Log, Result, Shards, Snapshot};

#[derive(Debug, Serialize, Deserialize)]
pub struct Header {
    pub cluster: String,
    /// In seconds since 1970.
    pub taken: i64,
    /// On Kafka, the epoch and the number of shards.
    pub state: Option<(Epoch, u8)>,
}

/// Copies a running database, at `latest` or, with embedded topics, at whatever has followed it.
pub fn write(log: &dyn Log, cluster: &str, latest: Snapshot, out: impl Write) -> Result<()> {
    let taken = UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs() as i64);
    let state = log.embedded().is_none().then_some((latest.epoch, latest.shards.0));
    let mut file = Writer::start(out, &Header { cluster: cluster.to_owned(), taken, state })?;
    match log.embedded() {
        Some(log) => {
            drop(latest);
            write_topics(log, &mut file)?;
        }
        None => {
            write_state(&latest, &mut file)?;
            // Read last, when the sinks have had the most time to reach the epoch. What they have
            // written beyond it is of a history that the restored database won't have.
            let mut marker = marker::latest(log, cluster)?;
            marker.values_mut().for_each(|epoch| *epoch = latest.epoch.min(*epoch));
            file.push(&Part::Marker(marker))?;
        }
    }
    file.finish()
}

fn write_topics(log: &EmbeddedLog, file: &mut Writer<impl Write>) -> Result<()> {
    let (mut pairs, mut bytes) = (Vec::new(), 0);
    log.export(|key, value| {
        if bytes >= PIECE_BYTES {
            file.push(&Part::Topics(std::mem::take(&mut pairs)))?;
            bytes = 0;
        }
        bytes += key.len() + value.len();
        pairs.push((ByteBuf::from(key), ByteBuf::from(value)));
        Ok(())
    })?;
    file.push(&Part::Topics(pairs))
}

fn write_state(snapshot: &Snapshot, file: &mut Writer<impl Write>) -> Result<()> {
    for shard in snapshot.shards.all() {
        snapshot.pieces(shard, PIECE_BYTES, |piece| {
            file.push(&Part::State(shard, ByteBuf::from(piece)))
        })?;
    }
    Ok(())
}

/// Reads all of a backup, and fails unless it is whole, sound and of this version.
pub fn verify(input: impl Read) -> Result<Header> {
    let (mut file, header) = Reader::start(input)?;
    while file.part()?.is_some() {}
    Ok(header)
}

fn other_kind() -> Error {
    Error::Mismatch("the backup is of another kind of database".to_owned())
}

/// Makes an embedded log in `folder`, which must not exist. [`verify`] the backup first.
pub fn restore_topics(input: impl Read, folder: &Path) -> Result<()> {
    let (mut file, _) = Reader::start(input)?;
    let import = Import::begin(folder)?;
    while let Some(part) = file.part()? {
        let Part::Topics(pairs) = part else { return Err(other_kind()) };
        import.put(pairs.iter().map(|(key, value)| (key.as_slice(), value.as_slice())))?;
    }
    import.finish()
}

/// Makes a database with a new, random id under an unused name. [`verify`] the backup first.
pub fn restore_state(input: impl Read, log: Arc<dyn Log>, cluster: &str, id: u128) -> Result<()> {
    let (mut file, header) = Reader::start(input)?;
    let (epoch, shards) = header.state.ok_or_else(other_kind)?;
    let shards = Shards::new(shards).ok_or_else(other_kind)?;
    let mut seed = Seed::begin(log.clone(), cluster, id, (epoch, shards))?;
    while let Some(part) = file.part()? {
        match part {
            Part::State(shard, piece) => seed.push(shard, &piece)?,
            Part::Marker(marker) => marker::inherit(&*log, cluster, &marker)?,
            Part::Topics(_) | Part::End => return Err(other_kind()),
        }
    }
    seed.commit()
}
