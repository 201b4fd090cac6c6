//! What `weir.errors` lists for one relation: its newest errors, and a count of them all.
//!
//! ```text
//! in the shard of the relation's id:  0                  ->  the totals
//!                                     1 | an error's hash  ->  its entry
//! ```
//!
//! An epoch with errors costs one `multi_get`, and a scan of the entries when they pass their
//! bound. A bad record's entry keeps the record, and the relations that have skipped it, so that a
//! retry gives it to each of them once.

use std::ops::ControlFlow;

use arrow::array::AsArray;
use arrow::datatypes::{Int32Type, Int64Type};
use hashbrown::HashMap;
use serde::{Deserialize, Serialize};
use weir_planner::catalog::{RelationId, StateTable};
use weir_storage::log::{Message, Offset};
use weir_storage::state::Change;
use weir_storage::{KeyRange, Result, Shard, Shards, Snapshot, State, TableId};
use weir_types::{Datum, Type, column};
use xxhash_rust::xxh3::xxh3_128;

use crate::{Changes, state_table};

const MOST_ENTRIES: usize = 10_000;
const MOST_BYTES: usize = 16 << 20;
/// A larger record is listed, but not kept.
const LARGEST_KEPT: usize = 2 << 20;

const TOTALS: &[u8] = &[0];
const ENTRY: u8 = 1;

/// An error on its way to the ledger: its partition, position, message, payload and [`Note`]. Its
/// weight is what it adds to the count.
pub const ERROR_TYPES: [Type; 5] = [Type::Int4, Type::Int8, Type::Text, Type::Text, Type::Bytea];

/// What happened to a record. A row that fails in a plan has none.
#[derive(Serialize, Deserialize)]
pub enum Note {
    Skipped {
        record: Option<KeptRecord>,
        by: Vec<RelationId>,
    },
    /// It has been retried, and these no longer lack it.
    Taken {
        by: Vec<RelationId>,
    },
}

impl Note {
    pub fn row(
        &self,
        (partition, offset): (u32, Offset),
        error: Datum,
        payload: Datum,
    ) -> Result<[Datum; 5]> {
        let note = Datum::Bytes(postcard::to_stdvec(self)?);
        Ok([Datum::Int4(partition as i32), offset.into(), error, payload, note])
    }
}

#[derive(Serialize, Deserialize)]
pub struct KeptRecord {
    timestamp: i64,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    headers: Vec<u8>,
}

impl KeptRecord {
    pub fn of(Message { timestamp, key, value, headers, .. }: Message) -> Option<Self> {
        let size = key.iter().chain(&value).map(|part| part.len()).sum::<usize>() + headers.len();
        (size <= LARGEST_KEPT).then(|| Self {
            timestamp,
            key: key.map(<[u8]>::to_vec),
            value: value.map(<[u8]>::to_vec),
            headers: headers.to_vec(),
        })
    }

    pub fn message(&self, offset: Offset) -> Message<'_> {
        let Self { timestamp, key, value, headers } = self;
        Message {
            offset,
            timestamp: *timestamp,
            key: key.as_deref(),
            value: value.as_deref(),
            headers,
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Entry {
    /// Grows with each error. It comes first, so that it can be read alone.
    order: u64,
    pub copies: i64,
    pub place: Option<(u32, Offset)>,
    pub error: String,
    pub payload: Option<String>,
    pub record: Option<KeptRecord>,
    /// Each by its storage, since a rebuilt view has what its successor read.
    pub skipped_by: Vec<RelationId>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Totals {
    /// The errors that still stand, listed or not.
    pub errors: i64,
    /// The copies of all entries.
    pub listed: i64,
    entries: usize,
    bytes: usize,
    order: u64,
}

/// An entry that changes in this epoch.
#[derive(Default)]
struct Touched {
    /// The length and the copies of what is stored.
    old: Option<(usize, i64)>,
    entry: Entry,
}

pub struct Ledger {
    table: TableId,
    pub shard: Shard,
    pending: Vec<Changes>,
    held_bytes: usize,
}

impl Ledger {
    /// A view's is that of its [storage](weir_planner::catalog::Relation::storage).
    pub fn new(relation: RelationId, shards: Shards) -> Self {
        let (table, shard) =
            (state_table(relation, StateTable::ERRORS), relation.0 as usize % shards.count());
        Self { table, shard: shard as Shard, pending: Vec::new(), held_bytes: 0 }
    }

    pub fn totals(&self, at: &Snapshot) -> Result<Totals> {
        let stored = at.get(self.shard, self.table, TOTALS)?;
        Ok(stored.map_or(Ok(Totals::default()), |bytes| postcard::from_bytes(&bytes))?)
    }

    /// In the order of their places, and then of their text.
    pub fn entries(&self, at: &Snapshot) -> Result<Vec<Entry>> {
        let mut entries = Vec::<Entry>::new();
        let _ = at.scan(self.shard, self.table, &KeyRange::prefix(&[ENTRY]), |_, value| {
            entries.push(postcard::from_bytes(value)?);
            Ok(ControlFlow::Continue(()))
        })?;
        entries
            .sort_by(|a, b| (a.place, &a.error, &a.payload).cmp(&(b.place, &b.error, &b.payload)));
        Ok(entries)
    }

    pub(crate) fn push(&mut self, errors: Changes) {
        self.held_bytes += 2 * errors.rows.get_array_memory_size();
        self.pending.push(errors);
    }

    pub(crate) fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    /// Writes the epoch's errors.
    pub(crate) fn finish(&mut self, state: &mut State) -> Result<()> {
        if self.pending.is_empty() {
            return Ok(());
        }
        let pending = std::mem::take(&mut self.pending);
        self.held_bytes = 0;
        let errors =
            || pending.iter().flat_map(|batch| (0..batch.len()).map(move |at| (batch, at)));
        let hashes: Vec<_> =
            errors().map(|(batch, row)| hash(batch, row)).collect::<Result<_>>()?;
        let (mut totals, old_totals) = self.load_totals(state)?;
        let mut touched = self.load(&hashes, totals.entries, state)?;

        for ((batch, row), hash) in errors().zip(hashes) {
            (totals.errors, totals.order) = (totals.errors + batch.weights[row], totals.order + 1);
            let entry = &mut touched.entry(hash).or_default().entry;
            let mended =
                entry.apply(column::row(&batch.rows, row), batch.weights[row], totals.order)?;
            totals.errors -= i64::from(mended);
        }
        let mut writes = Vec::new();
        for (hash, Touched { old, entry }) in touched {
            let new = (entry.copies > 0).then(|| postcard::to_stdvec(&entry)).transpose()?;
            totals.replace(old, new.as_ref().map(|new| (new.len(), entry.copies)));
            writes.push(Write { hash, order: entry.order, copies: entry.copies, old, new });
        }
        if totals.entries > MOST_ENTRIES || totals.bytes > MOST_BYTES {
            self.forget_oldest(&mut writes, &mut totals, state)?;
        }
        let mut write = |key: &[u8], old_length: Option<usize>, new: Option<&[u8]>| {
            let rows = i64::from(new.is_some()) - i64::from(old_length.is_some());
            state.write(self.shard, self.table, Change { key, old_length, new, rows });
        };
        for Write { hash, old, new, .. } in writes {
            write(&key(hash), old.map(|old| old.0), new.as_deref());
        }
        let totals =
            (totals.errors != 0 || totals.entries > 0).then(|| postcard::to_stdvec(&totals));
        write(TOTALS, old_totals, totals.transpose()?.as_deref());
        Ok(())
    }

    fn load_totals(&self, state: &State) -> Result<(Totals, Option<usize>)> {
        let mut found = Default::default();
        state.get_many(self.table, [(self.shard, TOTALS)].into_iter(), |_, bytes| {
            found = (postcard::from_bytes(bytes)?, Some(bytes.len()));
            Ok(())
        })?;
        Ok(found)
    }

    fn load(
        &self,
        hashes: &[u128],
        stored: usize,
        state: &State,
    ) -> Result<HashMap<u128, Touched>> {
        let mut wanted = if stored > 0 { hashes.to_vec() } else { Vec::new() };
        wanted.sort_unstable();
        wanted.dedup();
        let (keys, mut found) =
            (wanted.iter().copied().map(key).collect::<Vec<_>>(), HashMap::new());
        state.get_many(
            self.table,
            keys.iter().map(|key| (self.shard, &key[..])),
            |at, bytes| {
                let entry: Entry = postcard::from_bytes(bytes)?;
                found.insert(wanted[at], Touched { old: Some((bytes.len(), entry.copies)), entry });
                Ok(())
            },
        )?;
        Ok(found)
    }

    /// Goes a tenth below the bounds, so that a trickle of errors doesn't scan in every epoch.
    fn forget_oldest(
        &self,
        writes: &mut Vec<Write>,
        totals: &mut Totals,
        state: &State,
    ) -> Result<()> {
        let changed: hashbrown::HashSet<_> = writes.iter().map(|write| key(write.hash)).collect();
        let _ = state.scan(self.shard, self.table, &KeyRange::prefix(&[ENTRY]), |key, value| {
            if let Some(hash) = key.last_chunk().filter(|_| !changed.contains(key)) {
                let (((order, copies), _), hash) =
                    (postcard::take_from_bytes(value)?, u128::from_be_bytes(*hash));
                let (old, new) = (Some((value.len(), copies)), Some(value.to_vec()));
                writes.push(Write { hash, order, copies, old, new });
            }
            Ok(ControlFlow::Continue(()))
        })?;
        writes.sort_unstable_by_key(|write| write.order);
        for write in &mut *writes {
            if totals.entries <= MOST_ENTRIES / 10 * 9 && totals.bytes <= MOST_BYTES / 10 * 9 {
                break;
            }
            totals.replace(write.new.take().map(|new| (new.len(), write.copies)), None);
        }
        writes.retain(|write| write.new.is_none() || changed.contains(&key(write.hash)));
        Ok(())
    }
}

struct Write {
    hash: u128,
    order: u64,
    copies: i64,
    old: Option<(usize, i64)>,
    new: Option<Vec<u8>>,
}

impl Totals {
    /// Each entry is given by its length and its copies.
    fn replace(&mut self, old: Option<(usize, i64)>, new: Option<(usize, i64)>) {
        let [old, new] =
            [old, new].map(|it| it.map_or((0, 0, 0), |(bytes, copies)| (1, bytes, copies)));
        self.entries = self.entries + new.0 - old.0;
        self.bytes = self.bytes + new.1 - old.1;
        self.listed += new.2 - old.2;
    }
}

impl Entry {
    /// Tells whether a record has just been taken by the last that lacked it.
    fn apply(&mut self, row: Vec<Datum>, weight: i64, order: u64) -> Result<bool> {
        match &row[4] {
            Datum::Bytes(note) => match postcard::from_bytes(note)? {
                Note::Taken { by } => {
                    self.skipped_by.retain(|id| !by.contains(id));
                    return Ok(self.skipped_by.is_empty() && std::mem::take(&mut self.copies) > 0);
                }
                Note::Skipped { record, by } => {
                    self.skipped_by.extend(by);
                    self.skipped_by.sort_unstable();
                    self.skipped_by.dedup();
                    (self.record, self.copies) = (record, 1);
                }
            },
            _ => self.copies += weight,
        }
        if weight > 0 || self.order == 0 {
            self.order = order;
        }
        self.place = row[0].as_int().map(|partition| partition as u32).zip(row[1].as_int());
        self.error = row[2].as_text().unwrap_or_default().to_owned();
        self.payload = row[3].as_text().map(str::to_owned);
        Ok(false)
    }
}

/// A record is known by its place, and a row by its text.
fn hash(errors: &Changes, row: usize) -> Result<u128> {
    let [partitions, offsets, messages, payloads, _] = errors.rows.columns() else {
        unreachable!("an error has five columns")
    };
    let identity = match partitions.is_valid(row) {
        true => postcard::to_stdvec(&(
            true,
            partitions.as_primitive::<Int32Type>().value(row),
            offsets.as_primitive::<Int64Type>().value(row),
        )),
        false => postcard::to_stdvec(&(
            false,
            [messages, payloads].map(|texts| texts.as_string::<i32>().value(row)),
        )),
    };
    Ok(xxh3_128(&identity?))
}

fn key(hash: u128) -> Vec<u8> {
    [&[ENTRY][..], &hash.to_be_bytes()].concat()
}
