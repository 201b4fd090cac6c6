//! Fuzzes the readers of blocks, their entries and the manifest. None may panic.
//!
//! A checksum is added after the damage, which would otherwise never get past it.

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::block::{Block, Kind, Payload, Tip};
use super::manifest::Manifest;
use super::{Checkpoint, Claimant};
use crate::log::EmbeddedLog;
use crate::run::{Entry, RunBuilder, Write, entries};
use crate::{FORMAT_VERSION, Log, Result, Shards, TableId};

enum Sample {
    Block,
    Entries,
    /// The manifest's record at this offset.
    Record(usize),
}

fn read_block(body: &[u8]) -> Result<()> {
    assert!(Block::decode(body).is_err());
    let bytes = [&[FORMAT_VERSION][..], &xxh3_64(body).to_be_bytes(), body].concat();
    let mut piece = Vec::new();
    Block::decode(&bytes)?.append_payload_to(&mut piece)?;
    read_entries(&piece)
}

fn read_entries(bytes: &[u8]) -> Result<()> {
    let (read, mut builder) = (entries(bytes).collect::<Result<Vec<_>>>()?, RunBuilder::default());
    read.iter().for_each(|&entry| builder.push(entry));
    let run = builder.finish();
    assert!(run.len() == read.len() && run.iter().is_sorted_by_key(|it| (it.table, it.key)));
    assert!(read.iter().all(|entry| run.get(entry.table, entry.key).is_some()));
    Ok(())
}

fn read_manifest(log: Arc<dyn Log>, bodies: &[&[u8]]) -> Result<()> {
    let mut manifest = Manifest::new(log, String::new());
    for (offset, &body) in (0..).zip(bodies) {
        manifest.apply(offset, &[body, &xxh3_64(body).to_be_bytes()].concat())?;
    }
    if let Some(checkpoint) = manifest.checkpoint() {
        assert_eq!(&Checkpoint::decode(&checkpoint.encode()?)?, checkpoint);
    }
    Ok(())
}

/// A claim, a commit and another claim, without their checksums.
fn manifest_records(log: &Arc<dyn Log>) -> Result<Vec<Vec<u8>>> {
    let topics = super::Topics::of("fuzz");
    let shards = super::mirror::ensure_topics(&**log, &topics, Shards::new(2), None)?;
    let mut manifest = Manifest::new(log.clone(), topics.manifest.clone());
    let us = Claimant { id: 7, name: "us".to_owned() };
    manifest.claim(&us, shards)?;
    manifest.commit(&us, Checkpoint::empty(us.id, shards).advanced(0))?;
    manifest.claim(&us, shards)?;
    let fetched = log.reader(&topics.manifest, &[(0, 0)])?.poll(std::time::Duration::ZERO)?;
    let values = fetched.iter().flat_map(|batch| batch.iter()).filter_map(|record| record.value);
    Ok(values.map(|value| value[..value.len() - 8].to_vec()).collect())
}

#[test]
fn fuzzed_blocks_are_read_or_refused() {
    let folder = tempfile::tempdir().unwrap();
    let log: Arc<dyn Log> = Arc::new(EmbeddedLog::open(folder.path()).unwrap());
    let records = manifest_records(&log).unwrap();
    assert_eq!(records.len(), 3);
    let mut samples: Vec<_> = (0..).map(Sample::Record).zip(records.clone()).collect();
    let (mut piece, mut tip) = (Vec::new(), Tip::default());
    let writes = [Write::Put(b"value"), Write::Delete, Write::Put(&[7; 200]), Write::Drop];
    for (at, write) in writes.into_iter().enumerate() {
        Entry { table: TableId(100 * at as u32), key: &[1; 24][..7 * at], write }
            .encode(&mut piece);
        for payload in Payload::of(&piece) {
            let block = payload.stamp(0, (Kind::Delta, 3, 9), &mut tip).unwrap().value.unwrap();
            read_block(&block[9..]).unwrap();
            samples.push((Sample::Block, block[9..].to_vec()));
        }
        samples.push((Sample::Entries, piece.clone()));
    }
    crate::fuzz::run(&samples, |sample, bytes| {
        let _ = match *sample {
            Sample::Block => read_block(bytes),
            Sample::Entries => read_entries(bytes),
            Sample::Record(offset) => {
                let mut bodies: Vec<_> = records.iter().map(Vec::as_slice).collect();
                bodies[offset] = bytes;
                read_manifest(log.clone(), &bodies)
            }
        };
    });
}
