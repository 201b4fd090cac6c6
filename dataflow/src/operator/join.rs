//! Inner, outer, semi and anti joins.
//!
//! ```text
//! for each side:  join key | the other columns  ->  copies
//!                 join key | the other columns  ->  copies × matches
//! ```
//!
//! A batch is added to its own side and paired with the other as that stands, so each pair is
//! emitted once, by whichever row came second. It costs one scan for each distinct key.
//!
//! A side is *tracked* if its rows are emitted according to whether they have a match. That is
//! whether the other side has rows of their key, unless there is a residual condition: only then
//! is the second table kept. Being a product, its entry vanishes with the row's last copy.

use std::ops::{ControlFlow, Range};

use arrow::array::{Array, BooleanArray, RecordBatch, new_null_array};
use itertools::Itertools;
use weir_planner::catalog::StateTable;
use weir_planner::expr::Expr;
use weir_planner::plan::{self, JoinKind};
use weir_planner::stream::{JoinSide, Node};
use weir_storage::row::{Rows, sort_by_bytes};
use weir_storage::state::{Bag, Cached, Table};
use weir_storage::{State, TableId};
use weir_types::{Type, column};

use super::{Operator, Output, Result, beside, decoder};
use crate::changes::take_rows;
use crate::{BATCH_BYTES, BATCH_ROWS, Changes};

/// How many of a key's rows stay cached.
const CACHED_ROWS: usize = 64;

/// The most copies of one pair, which leaves room for sums of them in 64 bits.
const MAX_COPIES: u64 = 1 << 48;

pub struct Join {
    kind: JoinKind,
    nulls_match: Vec<bool>,
    residual: Option<Expr>,
    sides: [Side; 2],
    probe: Option<Probe>,
}

struct Side {
    types: Vec<Type>,
    /// The columns in stored order: the join key's, then the others.
    order: Vec<usize>,
    tracked: bool,
    rows: Bag,
    matches: Option<Table<i64>>,
}

/// A batch on its way through the other side's rows.
struct Probe {
    side: usize,
    changes: Changes,
    /// Each row's key.
    encoded: Rows,
    /// Each row's key and other columns, encoded as one.
    stored: Rows,
    /// The rows that can match, in the order of their keys.
    rows: Vec<u32>,
    /// Each row's summed weight of matches so far.
    matches: Vec<i64>,
    /// The keys still to pair, last first.
    keys: Vec<Key>,
    /// The last of the other side's rows that the current key has been paired with.
    after: Option<Vec<u8>>,
}

struct Key {
    /// Its part of the probe's `rows`.
    rows: Range<usize>,
    /// Whether this batch gave the key its first rows (1) or took its last (−1).
    appeared: i64,
}

/// Some of the other side's rows, and the pairs that they make with the batch.
#[derive(Default)]
struct Candidates {
    stored: Rows,
    /// For each row: its key's length, its copies, and its key's `appeared`.
    facts: Vec<(usize, i64, i64)>,
    pairs: Vec<(u32, u32)>,
}

impl Join {
    pub fn new(
        plan: &plan::Join,
        tables: &[JoinSide; 2],
        inputs: &[Node],
        table: impl Fn(StateTable) -> TableId,
        state: &State,
    ) -> Self {
        let sides = [0, 1].map(|side| {
            let types = inputs[side].types();
            let key: Vec<_> = plan
                .keys
                .iter()
                .filter_map(|key| [&key.left, &key.right][side].as_column())
                .collect();
            Side {
                order: key
                    .iter()
                    .copied()
                    .chain((0..types.len()).filter(|at| !key.contains(at)))
                    .collect(),
                types,
                tracked: plan.kind == JoinKind::Full || side == 0 && plan.kind != JoinKind::Inner,
                rows: Bag::new(
                    table(tables[side].rows),
                    state,
                    CACHED_ROWS,
                    inputs[side].key.is_some(),
                ),
                matches: tables[side].matches.map(|id| Table::new(table(id), state)),
            }
        });
        let nulls_match = plan.keys.iter().map(|key| key.nulls_match).collect();
        Self { kind: plan.kind, nulls_match, residual: plan.residual.clone(), sides, probe: None }
    }

    /// How many times a tracked row is in the output by itself.
    fn alone(&self, matched: bool) -> i64 {
        i64::from(matched == (self.kind == JoinKind::Semi))
    }

    /// Emits rows of one side, with NULLs for the other if the join has its columns.
    fn emit_alone(
        &self,
        side: usize,
        rows: &RecordBatch,
        weights: impl Iterator<Item = i64>,
        out: &mut Output,
    ) -> Result<()> {
        let (indexes, weights): (Vec<_>, Vec<_>) =
            (0..).zip(weights).filter(|change| change.1 != 0).unzip();
        let mut rows = take_rows(rows, indexes)?;
        if self.kind.pairs() {
            let nulls = self.sides[1 - side]
                .types
                .iter()
                .map(|ty| new_null_array(&ty.arrow(), weights.len()));
            rows = in_order(side, &rows, &column::batch(nulls.collect(), weights.len()));
        }
        out.push(Changes { rows, weights });
        Ok(())
    }

    fn candidates(&mut self, probe: &mut Probe, state: &State) -> Result<Candidates> {
        let (other, mut found) = (&mut self.sides[1 - probe.side], Candidates::default());
        let pairs_matter = self.kind.pairs() || self.residual.is_some();
        while let Some(key) = probe.keys.last() {
            let rows = &probe.rows[key.rows.clone()];
            let bytes = probe.encoded.get(rows[0] as usize);
            if !(pairs_matter || other.tracked && key.appeared != 0) {
                let matches = i64::from(!other.tracked && !other.rows.is_empty(state, bytes)?);
                rows.iter().for_each(|&row| probe.matches[row as usize] = matches);
                probe.keys.pop();
                continue;
            }
            let after = probe.after.take();
            let flow = other.rows.scan(state, bytes, after.as_deref(), |item, copies| {
                if pairs_matter {
                    let candidate = found.facts.len() as u32;
                    found.pairs.extend(rows.iter().map(|&row| (row, candidate)));
                }
                found.stored.push_with(|out| {
                    out.extend_from_slice(bytes);
                    out.extend_from_slice(item);
                });
                found.facts.push((bytes.len(), copies, key.appeared));
                let has_room = found.pairs.len().max(found.facts.len()) < BATCH_ROWS
                    && found.stored.size() < BATCH_BYTES;
                Ok(if has_room { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
            })?;
            if flow.is_break() {
                probe.after = Some(found.stored.get(found.facts.len() - 1)[bytes.len()..].to_vec());
                break;
            }
            probe.keys.pop();
        }
        Ok(found)
    }

    /// Emits the pairs that meet the residual, and returns those.
    fn pair(
        &self,
        probe: &Probe,
        others: &RecordBatch,
        found: &Candidates,
        some: &[(u32, u32)],
        out: &mut Output,
    ) -> Result<Vec<(u32, u32)>> {
        let (own, other): (Vec<_>, Vec<_>) = some.iter().copied().unzip();
        let weight = |&(own, other): &(u32, u32)| {
            let product =
                probe.changes.weights[own as usize].checked_mul(found.facts[other as usize].1);
            product
                .filter(|copies| copies.unsigned_abs() <= MAX_COPIES)
                .ok_or("a join gives too many copies of one row")
        };
        let rows =
            in_order(probe.side, &take_rows(&probe.changes.rows, own)?, &take_rows(others, other)?);
        let mut pairs = Changes { rows, weights: some.iter().map(weight).try_collect()? };
        let mut passes = vec![self.residual.is_none(); pairs.len()];
        if let Some(residual) = &self.residual {
            let types = [&self.sides[0].types[..], &self.sides[1].types].concat();
            for (start, passed) in out.isolate(&pairs, &types, |pairs| residual.test(&pairs.rows)) {
                passed.values().set_indices().for_each(|row| passes[start + row] = true);
            }
            pairs = pairs.filter(&BooleanArray::from(passes.clone()))?;
        }
        if self.kind.pairs() {
            out.push(pairs);
        }
        Ok(some.iter().zip(passes).filter_map(|(pair, passed)| passed.then_some(*pair)).collect())
    }

    /// For each candidate, whether it had a match before the batch, and whether it has one now.
    fn transitions(
        &mut self,
        probe: &Probe,
        found: &Candidates,
        state: &State,
    ) -> Result<Vec<(bool, bool)>> {
        let Some(table) = &mut self.sides[1 - probe.side].matches else {
            return Ok(found
                .facts
                .iter()
                .map(|&(_, _, appeared)| (appeared < 0, appeared > 0))
                .collect());
        };
        let mut gained = vec![0; found.facts.len()];
        found.pairs.iter().for_each(|&(own, other)| {
            gained[other as usize] += probe.changes.weights[own as usize]
        });
        let changed: Vec<_> = (0..gained.len()).filter(|&row| gained[row] != 0).collect();
        let shard =
            |at: usize, stored: &[u8]| state.shards().of(&stored[..found.facts[changed[at]].0]);
        let slots = table.load(state, changed.iter().map(|&row| found.stored.get(row)), shard)?;
        let mut transitions = vec![(false, false); gained.len()];
        for (row, slot) in changed.into_iter().zip(slots) {
            let change = found.facts[row].1 * gained[row];
            let before = table.add(slot, change);
            transitions[row] = (before != 0, before + change != 0);
        }
        Ok(transitions)
    }

    /// Emits the batch's own rows, now that their matches are known.
    fn finish(&mut self, probe: &Probe, state: &State, out: &mut Output) -> Result<()> {
        let Probe { side, changes, encoded, stored, matches, .. } = probe;
        let Side { matches: table, tracked, .. } = &mut self.sides[*side];
        if let Some(table) = table {
            let matched: Vec<_> = (0..changes.len()).filter(|&row| matches[row] != 0).collect();
            let slots =
                table.load(state, matched.iter().map(|&row| stored.get(row)), |at, _| {
                    state.shards().of(encoded.get(matched[at]))
                })?;
            for (row, slot) in matched.into_iter().zip(slots) {
                table.add(slot, changes.weights[row] * matches[row]);
            }
        }
        if *tracked {
            let weights = changes
                .weights
                .iter()
                .zip(matches)
                .map(|(weight, matches)| weight * self.alone(*matches != 0));
            self.emit_alone(*side, &changes.rows, weights, out)?;
        }
        Ok(())
    }
}

impl Side {
    fn decode(&self, stored: &Rows) -> Result<RecordBatch> {
        let mut rows = decoder(self.order.iter().map(|&at| &self.types[at]));
        stored.iter().try_for_each(|row| rows.push(row))?;
        let columns = rows.finish();
        let column = |at| {
            self.order.iter().position(|&stored| stored == at).map(|index| columns[index].clone())
        };
        Ok(column::batch((0..self.types.len()).filter_map(column).collect(), stored.len()))
    }
}

/// The left side's columns and then the right's, given those of `side` and of the other.
fn in_order(side: usize, own: &RecordBatch, other: &RecordBatch) -> RecordBatch {
    if side == 0 { beside(own, other) } else { beside(other, own) }
}

impl Operator for Join {
    fn apply(
        &mut self,
        side: usize,
        changes: Changes,
        state: &State,
        _: &mut Output,
    ) -> Result<()> {
        let flips_matter = self.sides[1 - side].tracked && self.residual.is_none();
        let order = &self.sides[side].order;
        let columns: Vec<_> = order.iter().map(|&at| changes.rows.column(at).clone()).collect();
        let key_columns = &columns[..self.nulls_match.len()];
        let (encoded, stored) =
            (Rows::encode(key_columns, changes.len()), Rows::encode(&columns, changes.len()));

        // A row with a NULL key will never match, so it isn't kept.
        let mut rows: Vec<u32> = (0..changes.len() as u32).collect();
        for (column, _) in key_columns.iter().zip(&self.nulls_match).filter(|key| !*key.1) {
            if let Some(nulls) = column.nulls() {
                rows.retain(|&row| nulls.is_valid(row as usize));
            }
        }
        let key_of = |row: u32| encoded.get(row as usize);
        sort_by_bytes(&mut rows, key_of);
        let (mut keys, mut start) = (Vec::new(), 0);
        let by_key: Vec<_> = rows.chunk_by(|&a, &b| key_of(a) == key_of(b)).collect();
        self.sides.iter().for_each(|it| it.rows.warm(by_key.iter().map(|same| key_of(same[0]))));
        let own = &mut self.sides[side];
        for same in by_key {
            let key = key_of(same[0]);
            let was_empty = flips_matter && own.rows.is_empty(state, key)?;
            let item = |row: usize| (&stored.get(row)[key.len()..], changes.weights[row]);
            own.rows.add_all(state, key, same.iter().map(|&row| item(row as usize)));
            let is_empty = flips_matter && own.rows.is_empty(state, key)?;
            let appeared = i64::from(was_empty) - i64::from(is_empty);
            keys.push(Key { rows: start..start + same.len(), appeared });
            start += same.len();
        }
        keys.reverse();
        self.probe = Some(Probe {
            side,
            matches: vec![0; changes.len()],
            changes,
            encoded,
            stored,
            rows,
            keys,
            after: None,
        });
        Ok(())
    }

    fn is_busy(&self) -> bool {
        self.probe.is_some()
    }

    fn resume(&mut self, state: &State, out: &mut Output) -> Result<()> {
        let Some(mut probe) = self.probe.take() else { return Ok(()) };
        let (mut found, other) = (self.candidates(&mut probe, state)?, 1 - probe.side);
        let others = self.sides[other].decode(&found.stored)?;
        let width = |&(own, other): &(u32, u32)| {
            probe.stored.get(own as usize).len() + found.stored.get(other as usize).len()
        };
        let per_batch = BATCH_BYTES / found.pairs.iter().map(width).fold(1, usize::max);
        let batches = found
            .pairs
            .chunks(per_batch.max(1))
            .map(|some| self.pair(&probe, &others, &found, some, out));
        found.pairs = batches.flatten_ok().try_collect()?;
        for &(own, other) in &found.pairs {
            let matches = &mut probe.matches[own as usize];
            // With no residual, any stored row is a match, even one whose retraction came early.
            *matches =
                if self.residual.is_some() { *matches + found.facts[other as usize].1 } else { 1 };
        }
        if self.sides[other].tracked {
            let transitions =
                self.transitions(&probe, &found, state)?.into_iter().zip(&found.facts);
            let weights = transitions
                .map(|((before, after), facts)| facts.1 * (self.alone(after) - self.alone(before)));
            self.emit_alone(other, &others, weights, out)?;
        }
        if probe.keys.is_empty() {
            return self.finish(&probe, state, out);
        }
        self.probe = Some(probe);
        Ok(())
    }

    fn held_bytes(&self) -> usize {
        let matches = |side: &Side| side.matches.as_ref().map_or(0, |table| table.held_bytes());
        self.sides.iter().map(|side| side.rows.held_bytes() + matches(side)).sum()
    }

    fn caches(&mut self) -> Vec<&mut dyn Cached> {
        let mut caches: Vec<&mut dyn Cached> = Vec::new();
        for Side { rows, matches, .. } in &mut self.sides {
            caches.push(rows);
            caches.extend(matches.as_mut().map(|table| table as &mut dyn Cached));
        }
        caches
    }
}
