//! Writes a large epoch as RocksDB's files, some shards to a thread.

use std::path::PathBuf;

use super::Sealed;
use super::threads::side_by_side;
use crate::store::SortedFile;
use crate::{Result, Store};

/// The most in one file, whose filter is built in memory.
const FILE_ENTRIES: usize = 1 << 20;

/// The finished files, and the last, which is left open for the position.
type Files<'a> = (Vec<PathBuf>, SortedFile<'a>);

/// `writes` are in the order of their shards, so no two files overlap.
pub fn write<'a>(store: &'a Store, writes: &[&Sealed], threads: usize) -> Result<Files<'a>> {
    let mut parts = writes.chunks(writes.len().div_ceil(threads).max(1)).enumerate();
    let last = parts.next_back().unwrap_or_default();
    let finished = |part| -> Result<_> {
        let (mut full, file) = write_part(store, part)?;
        full.push(file.finish()?);
        Ok(full)
    };
    let (others, (own, file)) =
        side_by_side(parts.map(|part| move || finished(part)), || write_part(store, last))?;
    Ok(([others.concat(), own].concat(), file))
}

fn write_part<'a>(store: &'a Store, (part, writes): (usize, &[&Sealed])) -> Result<Files<'a>> {
    let start = |number: usize| store.sorted_file(&format!("epoch-{part}-{number}.sst"));
    let (mut file, mut full, mut count) = (start(0)?, Vec::new(), 0);
    for sealed in writes {
        sealed.each_entry(|entry| {
            if count == FILE_ENTRIES {
                let next = start(full.len() + 1)?;
                full.push(std::mem::replace(&mut file, next).finish()?);
                count = 0;
            }
            count += 1;
            file.push(sealed.shard, entry)
        })?;
    }
    Ok((full, file))
}

#[cfg(test)]
mod tests {
    use std::ops::ControlFlow;

    use super::*;
    use crate::run::{Entry, RunBuilder, Write};
    use crate::{KeyRange, TableId};

    #[test]
    fn any_number_of_threads_stores_every_shard() {
        let (folder, table) = (tempfile::tempdir().unwrap(), TableId(9));
        let store = Store::open(folder.path(), 8 << 20).unwrap();
        for threads in 1..=6_u8 {
            let seal = |shard| {
                let mut run = RunBuilder::default();
                run.push(Entry { table, key: &[threads], write: Write::Put(&[shard]) });
                Sealed::new(shard, run.finish())
            };
            let writes: Vec<_> = (0..5).map(seal).collect();
            let (full, last) = write(&store, &Vec::from_iter(&writes), threads.into()).unwrap();
            assert!(full.len() < threads.into() && full.is_empty() == (threads == 1));
            last.ingest(full, &[threads]).unwrap();

            assert_eq!(store.position().unwrap(), Some(vec![threads]));
            for shard in 0..5 {
                let mut found = Vec::new();
                let _ = store.scan(shard, table, &KeyRange::all(), |key, value| {
                    found.push((key[0], value[0]));
                    Ok(ControlFlow::Continue(()))
                });
                assert_eq!(found, Vec::from_iter((1..=threads).map(|key| (key, shard))));
            }
        }
    }
}
