//! What the fuzz targets call, to reach the readers of stored bytes. None may panic on any input.
//!
//! Each adds the version and the checksum, which a fuzzer would never guess.

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::Checkpoint;
use super::block::Block;
use super::manifest::Manifest;
use crate::run::{RunBuilder, entries};
use crate::{FORMAT_VERSION, Log, Result};

pub fn block(body: &[u8]) -> Result<()> {
    let _ = Block::decode(body);
    let bytes = [&[FORMAT_VERSION][..], &xxh3_64(body).to_be_bytes(), body].concat();
    let mut piece = Vec::new();
    Block::decode(&bytes)?.append_payload_to(&mut piece)?;
    run(&piece)
}

pub fn run(bytes: &[u8]) -> Result<()> {
    let (read, mut builder) = (entries(bytes).collect::<Result<Vec<_>>>()?, RunBuilder::default());
    read.iter().for_each(|&entry| builder.push(entry));
    let run = builder.finish();
    assert!(run.len() == read.len() && run.iter().is_sorted_by_key(|it| (it.table, it.key)));
    assert!(read.iter().all(|entry| run.get(entry.table, entry.key).is_some()));
    Ok(())
}

/// Each record follows one byte that gives its length. The log is never used.
pub fn manifest(log: Arc<dyn Log>, mut records: &[u8]) -> Result<()> {
    let (mut manifest, mut offset) = (Manifest::new(log, String::new()), 0);
    while let Some((&length, rest)) = records.split_first() {
        let (body, rest) = rest.split_at(rest.len().min(length.into()));
        let body = [&[FORMAT_VERSION][..], body].concat();
        manifest.apply(offset, &[&body[..], &xxh3_64(&body).to_be_bytes()].concat())?;
        (records, offset) = (rest, offset + 1);
    }
    if let Some(checkpoint) = manifest.checkpoint() {
        assert_eq!(&Checkpoint::decode(&checkpoint.encode()?)?, checkpoint);
    }
    Ok(())
}
