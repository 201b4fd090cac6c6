//! What calls keep outside their group.
//!
//! ```text
//! group key | value  ->  copies
//! ```
//!
//! `DISTINCT` calls of the same columns share the first one's table, in which each has its own
//! number of copies, since their filters may differ.

use std::ops::ControlFlow;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::SortOptions;
use weir_planner::aggregate::{Accumulator, Call, Function};
use weir_planner::catalog::StateTable;
use weir_planner::expr::Expr;
use weir_planner::stream::Method;
use weir_storage::row::{Encoder, Rows};
use weir_storage::state::{Bag, Cached, Slot, Stored, Table};
use weir_storage::{KeyRange, State, TableId};
use weir_types::column;

use super::group::{CallState, Group, Intake, Part, Words, spilled_bytes};
use crate::operator::{Result, decoder};
use crate::{BATCH_ROWS, Changes};

/// How many of a group's values stay cached, to take over when the extreme is deleted.
const RUNNERS_UP: usize = 8;

/// Changes, with each row's encoded group key and the slot of that group, which exists.
pub struct Grouped {
    pub changes: Changes,
    pub keys: Rows,
    pub slots: Vec<Slot>,
}

/// Calls are named by their indexes.
pub enum Values {
    Nothing(usize),
    Distinct(Distinct),
    Extreme(usize, Bag),
    All(usize, Bag),
}

impl Values {
    /// Between them, they feed every call but `count(*)`.
    pub fn of(
        calls: &[(Call, Method)],
        append_only: bool,
        table: impl Fn(StateTable) -> TableId,
        state: &State,
    ) -> Vec<Values> {
        let columns = |index: usize| -> Option<Vec<usize>> {
            calls[index].0.operands().map(Expr::as_column).collect()
        };
        let bag = |id: StateTable, depth: usize| Bag::new(table(id), state, depth, false);
        let (mut all, mut distincts) = (Vec::new(), Vec::<Distinct>::new());
        for (index, (_, method)) in calls.iter().enumerate() {
            match *method {
                Method::Rows => {}
                Method::Summary => all.push(Values::Nothing(index)),
                Method::Extreme(id) => all.push(Values::Extreme(index, bag(id, RUNNERS_UP))),
                Method::Recompute(id) => all.push(Values::All(index, bag(id, BATCH_ROWS))),
                Method::Distinct(id) => {
                    let own = columns(index);
                    let is_alike =
                        |known: &Distinct| own.is_some() && own == columns(known.calls[0]);
                    if let Some(at) = distincts.iter().position(is_alike) {
                        distincts[at].calls.push(index);
                        continue;
                    }
                    let (id, copies) = (table(id), Table::new(table(id), state));
                    distincts.push(Distinct { calls: vec![index], id, copies, append_only });
                }
            }
        }
        all.extend(distincts.into_iter().map(Values::Distinct));
        all
    }

    /// Gives its calls the rows that they take.
    pub fn feed(
        &mut self,
        parts: &[Part],
        batch: &Grouped,
        groups: &mut Table<Group>,
        state: &State,
    ) -> Result<()> {
        let Grouped { changes, keys, .. } = batch;
        match self {
            Values::Nothing(index) => {
                let intake = parts[*index].intake(&changes.rows)?;
                for row in intake.takes.set_indices() {
                    intake.add(batch.group(groups, row), row, changes.weights[row]);
                }
            }
            Values::Distinct(distinct) => distinct.feed(parts, batch, groups, state)?,
            Values::Extreme(index, bag) | Values::All(index, bag) => {
                let intake = parts[*index].intake(&changes.rows)?;
                let descending = parts[*index].call.function == Function::Max;
                let order = SortOptions { descending, nulls_first: false };
                let items = Encoder::sorted(intake.operands.iter().map(|operand| (operand, order)))
                    .rows(changes.len());
                for row in intake.takes.set_indices() {
                    bag.add(state, keys.get(row), items.get(row), changes.weights[row]);
                }
            }
        }
        Ok(())
    }

    /// Brings a result that comes from kept values up to date in these groups.
    pub fn recompute(
        &mut self,
        parts: &[Part],
        slots: &[Slot],
        groups: &mut Table<Group>,
        state: &State,
    ) -> Result<()> {
        let keys = slots.iter().map(|&slot| groups.key(slot));
        let (index, results) = match self {
            Values::Nothing(_) | Values::Distinct(_) => return Ok(()),
            Values::Extreme(index, bag) => {
                (*index, extremes(&parts[*index].call, bag, keys, state)?)
            }
            Values::All(index, bag) => {
                let results = keys.map(|key| from_all_values(&parts[*index].call, bag, key, state));
                (*index, results.collect::<Result<Vec<_>>>()?)
            }
        };
        for (&slot, result) in slots.iter().zip(results) {
            parts[index].set(groups.change(slot).as_mut().expect("a changed group"), result);
        }
        Ok(())
    }

    /// Of a group that this epoch hasn't otherwise changed.
    pub fn forget(&mut self, group: &[u8], state: &State) -> Result<()> {
        let (shard, mut found) = (state.shards().of(group), Vec::new());
        let mut note = |item: &[u8], copies| {
            found.push((item.to_vec(), copies));
            Ok(ControlFlow::Continue(()))
        };
        match self {
            Values::Nothing(_) => {}
            Values::Distinct(Distinct { id, copies: table, .. }) => {
                let _ = state.scan(shard, *id, &KeyRange::prefix(group), |key, _| note(key, 0))?;
                let slots =
                    table.load(state, found.iter().map(|entry| &entry.0[..]), |_, _| shard)?;
                slots.into_iter().for_each(|slot| *table.change(slot) = None);
            }
            Values::Extreme(_, bag) | Values::All(_, bag) => {
                let _ = bag.scan(state, group, None, note)?;
                found.iter().for_each(|(item, copies)| bag.add(state, group, item, -copies));
            }
        }
        Ok(())
    }

    pub fn held_bytes(&self) -> usize {
        match self {
            Values::Nothing(_) => 0,
            Values::Distinct(distinct) => distinct.copies.held_bytes(),
            Values::Extreme(_, bag) | Values::All(_, bag) => bag.held_bytes(),
        }
    }

    pub fn cache(&mut self) -> Option<&mut dyn Cached> {
        match self {
            Values::Nothing(_) => None,
            Values::Distinct(distinct) => Some(&mut distinct.copies as &mut dyn Cached),
            Values::Extreme(_, bag) | Values::All(_, bag) => Some(bag as &mut dyn Cached),
        }
    }
}

impl Grouped {
    #[inline]
    fn group<'a>(&self, groups: &'a mut Table<Group>, row: usize) -> &'a mut Group {
        groups.change(self.slots[row]).as_mut().expect("a changed group")
    }
}

pub struct Distinct {
    calls: Vec<usize>,
    id: TableId,
    copies: Table<Copies>,
    /// No value will leave, so its further copies are not counted, and cost no write.
    append_only: bool,
}

/// Of one value, for each call.
struct Copies(Words);

impl Stored for Copies {
    fn encode(&self, out: &mut Vec<u8>) -> weir_storage::Result<()> {
        postcard::to_io(&self.0, out)?;
        Ok(())
    }

    fn decode(bytes: &[u8]) -> weir_storage::Result<Self> {
        Ok(Self(postcard::from_bytes(bytes)?))
    }

    fn heap_size(&self, _: usize) -> usize {
        spilled_bytes(&self.0)
    }
}

impl Distinct {
    /// Gives each call the values whose first copy arrives, and takes back those whose last leaves.
    fn feed(
        &mut self,
        parts: &[Part],
        batch: &Grouped,
        groups: &mut Table<Group>,
        state: &State,
    ) -> Result<()> {
        let Grouped { changes, keys, .. } = batch;
        let intakes = self.calls.iter().map(|&index| parts[index].intake(&changes.rows));
        let intakes: Vec<Intake> = intakes.collect::<Result<_>>()?;
        let first = intakes[0].takes.clone();
        let taken = intakes[1..].iter().fold(first, |taken, intake| &taken | &intake.takes);
        let rows: Vec<usize> = taken.set_indices().collect();
        let (encoder, mut entries) = (Encoder::new(&intakes[0].operands), Rows::default());
        for &row in &rows {
            entries.push_with(|out| {
                out.extend_from_slice(keys.get(row));
                encoder.write(row, out);
            });
        }
        let shard = |at: usize, _: &[u8]| state.shards().of(keys.get(rows[at]));
        let slots = self.copies.load(state, entries.iter(), shard)?;
        for (&row, slot) in rows.iter().zip(slots) {
            for (at, intake) in intakes.iter().enumerate() {
                let before = self.copies.get(slot).map_or(0, |copies| copies.0[at]);
                if (self.append_only && before > 0) || !intake.takes.value(row) {
                    continue;
                }
                let (after, entry) = (before + changes.weights[row], self.copies.change(slot));
                entry.get_or_insert_with(|| Copies(Words::from_elem(0, intakes.len()))).0[at] =
                    after;
                entry.take_if(|copies| copies.0.iter().all(|&count| count == 0));
                if (before > 0) != (after > 0) {
                    intake.add(batch.group(groups, row), row, if after > 0 { 1 } else { -1 });
                }
            }
        }
        Ok(())
    }
}

/// Each group's first value. Those of `max` are stored inverted, so that it is the greatest.
fn extremes<'a>(
    call: &Call,
    bag: &mut Bag,
    keys: impl Iterator<Item = &'a [u8]>,
    state: &State,
) -> Result<Vec<CallState>> {
    let (mut firsts, mut found) = (decoder([&call.args[0].ty]), Vec::new());
    let flip = if call.function == Function::Max { 0xFF } else { 0 };
    for key in keys {
        let first = |item: &[u8], _| {
            firsts
                .push(&item.iter().map(|byte| byte ^ flip).collect::<Vec<_>>())
                .map(ControlFlow::Break)
        };
        found.push(bag.scan(state, key, None, first)?.is_break());
    }
    let firsts: ArrayRef = firsts.finish().remove(0);
    let mut firsts = column::datums(&firsts).into_iter();
    Ok(found
        .into_iter()
        .map(|found| CallState::Value(found.then(|| firsts.next()).flatten().into()))
        .collect())
}

fn from_all_values(call: &Call, bag: &mut Bag, key: &[u8], state: &State) -> Result<CallState> {
    let (mut items, mut copies) = (decoder(call.operands().map(|operand| &operand.ty)), Vec::new());
    let _ = bag.scan(state, key, None, |item, count| {
        copies.push(count);
        items.push(item).map(ControlFlow::Continue)
    })?;
    let (rows, mut accumulator): (RecordBatch, _) =
        (column::batch(items.finish(), copies.len()), Accumulator::new(call));
    for (row, copies) in copies.into_iter().enumerate() {
        accumulator.add(call, &column::row(&rows, row), copies);
    }
    Ok(accumulator
        .finish(call)
        .map_or_else(|error| CallState::Failed(error.to_string()), CallState::Value))
}
