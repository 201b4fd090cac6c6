//! A hash join. The right input is held in memory, and the left streams by.
//!
//! A batch of pairs ends at a size in bytes as well as in rows, so a wide row can match any number.

use std::hash::BuildHasher;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::{concat_batches, filter_record_batch, take_arrays};
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use hashbrown::{DefaultHashBuilder, HashTable};
use weir_dataflow::BATCH_ROWS;
use weir_planner::expr::Expr;
use weir_planner::expr::width::{self, BATCH_BYTES};
use weir_planner::plan::{Join, JoinKind, Plan};
use weir_storage::row::Rows;
use weir_types::{Result, Type, column};

use super::parts::{self, Parts};
use super::{Batches, Reading, Reservation};

/// What a right row costs beyond its values and its key.
const OVERHEAD: usize = 40;
/// In place of a right row's number.
const NONE: u32 = u32::MAX;

struct Keyed {
    rows: RecordBatch,
    keys: Rows,
    /// For each row, whether its key has no NULL that keeps it from matching.
    can_match: Vec<bool>,
}

type Input = BoxStream<'static, Result<Keyed>>;

pub fn run(reading: &Reading, join: Join, left: Plan, right: Plan) -> Result<Batches> {
    let (types, most) = ([left.types(), right.types()], reading.database.queries.bytes);
    let input = |side: usize, plan: Plan| -> Result<Input> {
        let keys: Vec<_> =
            join.keys.iter().map(|key| [&key.left, &key.right][side].clone()).collect();
        let nulls_match: Vec<_> = join.keys.iter().map(|key| key.nulls_match).collect();
        Ok(parts::map(reading.run(plan)?, most, move |rows| {
            let keys = Expr::eval_all(&keys, &rows)?;
            let matches =
                |row| keys.iter().zip(&nulls_match).all(|(key, nulls)| *nulls || key.is_valid(row));
            let can_match = (0..rows.num_rows()).map(matches).collect();
            Ok(Keyed { keys: Rows::encode(&keys, rows.num_rows()), can_match, rows })
        }))
    };
    let (left, right) = (input(0, left)?.fuse().boxed(), input(1, right)?);
    let memory = reading.database.queries.reserve();
    let joined = async move {
        let table = Table::of(right, &types[1], memory).await?;
        if table.keys.is_empty() && matches!(join.kind, JoinKind::Inner | JoinKind::Semi) {
            return Result::<Batches>::Ok(stream::empty().boxed());
        }
        let matched = vec![false; table.keys.len()];
        let joining = Joining { join, types, most, table, matched, left, probe: None, swept: 0 };
        let next = |mut joining: Joining| async move {
            let batch = joining.next().await?;
            Result::<_>::Ok(batch.map(|batch| (batch, joining)))
        };
        Ok(stream::try_unfold(joining, next).boxed())
    };
    Ok(stream::once(joined).try_flatten().boxed())
}

/// The right input.
struct Table {
    rows: RecordBatch,
    widths: Vec<usize>,
    keys: Rows,
    hasher: DefaultHashBuilder,
    /// The first row with each key.
    firsts: HashTable<u32>,
    /// For each row, the next with its key.
    next: Vec<u32>,
    _memory: Reservation,
}

impl Table {
    async fn of(mut input: Input, types: &[Type], memory: Reservation) -> Result<Self> {
        let (mut batches, mut keys, mut can_match) = (Vec::new(), Rows::default(), Vec::new());
        while let Some(part) = input.try_next().await? {
            // The batches are copied into one.
            let bytes = width::of_batch(&part.rows);
            memory.grow(2 * bytes + part.keys.size() + OVERHEAD * part.keys.len())?;
            part.keys.iter().for_each(|key| keys.push(key));
            can_match.extend(part.can_match);
            batches.push(part.rows);
        }
        let count = u32::try_from(keys.len()).map_err(|_| width::exceeded())?;
        let rows = concat_batches(&column::schema(types.iter().map(Type::arrow)), &batches)?;
        drop(batches);
        let (hasher, mut firsts) = (DefaultHashBuilder::default(), HashTable::<u32>::new());
        let mut next = vec![NONE; keys.len()];
        let hash = |row: &u32| hasher.hash_one(keys.get(*row as usize));
        for row in (0..count).rev().filter(|&row| can_match[row as usize]) {
            let key = keys.get(row as usize);
            match firsts.find_mut(hash(&row), |&first| keys.get(first as usize) == key) {
                Some(first) => next[row as usize] = std::mem::replace(first, row),
                None => {
                    firsts.insert_unique(hash(&row), row, hash);
                }
            }
        }
        let widths = width::of_rows(&rows);
        Ok(Self { rows, widths, keys, hasher, firsts, next, _memory: memory })
    }

    fn probe(&self, Keyed { rows, keys, can_match }: Keyed) -> Probe {
        let first = |(key, can_match): (&[u8], bool)| {
            let is_same = |&row: &u32| self.keys.get(row as usize) == key;
            let found = self.firsts.find(self.hasher.hash_one(key), is_same);
            found.copied().filter(|_| can_match).unwrap_or(NONE)
        };
        let candidates = keys.iter().zip(can_match).map(first).collect();
        let (widths, matched) = (width::of_rows(&rows), vec![false; rows.num_rows()]);
        Probe { rows, widths, candidates, matched, row: 0 }
    }
}

/// A batch of the left input, part of the way through.
struct Probe {
    rows: RecordBatch,
    widths: Vec<usize>,
    /// For each row, the next right row to pair it with.
    candidates: Vec<u32>,
    matched: Vec<bool>,
    row: usize,
}

struct Joining {
    join: Join,
    types: [Vec<Type>; 2],
    /// What the residual condition may make of one pair.
    most: usize,
    table: Table,
    /// For each right row.
    matched: Vec<bool>,
    left: Input,
    probe: Option<Probe>,
    /// How many right rows a full join has been through, once the left input has ended.
    swept: usize,
}

impl Joining {
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            let batch = match self.probe.take() {
                Some(mut probe) if probe.row < probe.matched.len() => {
                    let pairs = self.pair(&mut probe)?;
                    // One batch's pairs may be without number, and the query must stay cancellable.
                    if probe.row < probe.matched.len() {
                        tokio::task::yield_now().await;
                    }
                    self.probe = Some(probe);
                    pairs
                }
                Some(probe) => self.lone_left(&probe)?,
                None => match self.left.try_next().await? {
                    Some(keyed) => {
                        self.probe = Some(self.table.probe(keyed));
                        None
                    }
                    None => return self.lone_right(),
                },
            };
            if let Some(batch) = batch.filter(|batch| batch.num_rows() > 0) {
                return Ok(Some(batch));
            }
        }
    }

    /// Tries the next pairs, and gives those that match, if the join gives pairs.
    fn pair(&mut self, probe: &mut Probe) -> Result<Option<RecordBatch>> {
        let (gives_pairs, residual) = (self.join.kind.pairs(), self.join.residual.as_ref());
        let (mut lefts, mut rights, mut bytes) = (Vec::new(), Vec::new(), 0);
        while probe.row < probe.matched.len() && lefts.len() < BATCH_ROWS && bytes < BATCH_BYTES {
            let (row, other) = (probe.row, probe.candidates[probe.row]);
            if other == NONE || (!gives_pairs && probe.matched[row]) {
                probe.row += 1;
            } else if !gives_pairs && residual.is_none() {
                probe.matched[row] = true;
            } else {
                lefts.push(row as u32);
                rights.push(other);
                bytes += probe.widths[row] + self.table.widths[other as usize];
                probe.candidates[row] = self.table.next[other as usize];
            }
        }
        if lefts.is_empty() {
            return Ok(None);
        }
        let columns = [taken(&probe.rows, &lefts)?, taken(&self.table.rows, &rights)?].concat();
        let (pairs, mut passed) = (column::batch(columns, lefts.len()), Vec::new());
        if let Some(residual) = residual {
            let mut parts = Parts::new(lefts.len(), self.most);
            while let Some(tested) =
                parts.step(|start, length| residual.test(&pairs.slice(start, length)))?
            {
                passed.extend(tested.values().iter());
            }
        }
        passed.resize(lefts.len(), true);
        for at in (0..lefts.len()).filter(|&at| passed[at]) {
            probe.matched[lefts[at] as usize] = true;
            self.matched[rights[at] as usize] = true;
        }
        if !gives_pairs {
            return Ok(None);
        }
        Ok(Some(filter_record_batch(&pairs, &BooleanArray::from(passed))?))
    }

    /// The left rows that come out with no right row, once all their pairs have been tried.
    fn lone_left(&self, probe: &Probe) -> Result<Option<RecordBatch>> {
        let kind = self.join.kind;
        if kind == JoinKind::Inner {
            return Ok(None);
        }
        let is_given = |&matched: &bool| matched == (kind == JoinKind::Semi);
        let given: Vec<bool> = probe.matched.iter().map(is_given).collect();
        let rows = filter_record_batch(&probe.rows, &BooleanArray::from(given))?;
        if !kind.pairs() {
            return Ok(Some(rows));
        }
        let columns = [rows.columns().to_vec(), nulls(&self.types[1], rows.num_rows())].concat();
        Ok(Some(column::batch(columns, rows.num_rows())))
    }

    fn lone_right(&mut self) -> Result<Option<RecordBatch>> {
        let end = if self.join.kind == JoinKind::Full { self.matched.len() } else { 0 };
        let (mut rights, mut bytes) = (Vec::new(), 0);
        while self.swept < end && rights.len() < BATCH_ROWS && bytes < BATCH_BYTES {
            if !self.matched[self.swept] {
                rights.push(self.swept as u32);
                bytes += self.table.widths[self.swept];
            }
            self.swept += 1;
        }
        if rights.is_empty() {
            return Ok(None);
        }
        let columns = [nulls(&self.types[0], rights.len()), taken(&self.table.rows, &rights)?];
        Ok(Some(column::batch(columns.concat(), rights.len())))
    }
}

fn taken(batch: &RecordBatch, rows: &[u32]) -> Result<Vec<ArrayRef>> {
    Ok(take_arrays(batch.columns(), &UInt32Array::from(rows.to_vec()), None)?)
}

fn nulls(types: &[Type], rows: usize) -> Vec<ArrayRef> {
    types.iter().map(|ty| new_null_array(&ty.arrow(), rows)).collect()
}
