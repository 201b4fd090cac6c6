//! Fills in the columns that a table's record leaves as they were, as Debezium's do for large values.
//!
//! Its input has one more column than the table: the positions to fill in, or NULL. It keeps no
//! state of its own, and reads the table's rows from before this epoch.

use arrow::array::{ArrayRef, AsArray};
use hashbrown::HashMap;
use weir_planner::catalog::Relation;
use weir_storage::State;
use weir_types::{Datum, Field, Type, column};

use super::{Operator, Output, Result, Time};
use crate::{Changes, Layout};

pub struct Unchanged {
    layout: Layout,
    columns: Vec<Field>,
    not_null: Vec<usize>,
    /// The encoded value of each key that this epoch has written, or `None` if it was deleted.
    written: HashMap<Vec<u8>, Option<Vec<u8>>>,
}

impl Unchanged {
    pub fn new(table: &Relation) -> Self {
        let (columns, not_null) = (table.columns.clone(), table.not_null.clone());
        Self { layout: Layout::rows(table), columns, not_null, written: HashMap::new() }
    }

    /// The input's last column, from the rows and positions to fill in.
    pub fn marks(cells: &[(usize, usize)], rows: usize) -> Result<ArrayRef> {
        let mut positions = vec![Vec::new(); rows];
        cells.iter().for_each(|&(row, position)| positions[row].push(position));
        let mark = |positions: &Vec<usize>| match positions.is_empty() {
            true => Ok(Datum::Null),
            false => postcard::to_stdvec(positions).map(Datum::Bytes),
        };
        let marks = positions.iter().map(mark).collect::<postcard::Result<Vec<_>>>()?;
        Ok(column::build(&Type::Bytea, &marks))
    }

    fn remember(&mut self, changes: Changes, out: &mut Output) {
        let (keys, values) = self.layout.encode(&changes.rows);
        for ((key, value), &weight) in keys.iter().zip(values.iter()).zip(&changes.weights) {
            self.written.insert(key.to_vec(), (weight > 0).then(|| value.to_vec()));
        }
        out.push(changes);
    }

    fn earlier(&self, key: &[u8], state: &State) -> Result<Option<Vec<Datum>>> {
        let mut decoder = self.layout.decoder(&self.layout.all_columns());
        match self.written.get(key) {
            Some(value) => value.iter().try_for_each(|value| decoder.push(key, value, 1))?,
            None => {
                let place = [(state.shards().of(key), key)].into_iter();
                state.get_many(self.layout.table, place, |_, value| decoder.push(key, value, 1))?
            }
        }
        let found = decoder.finish();
        Ok((!found.is_empty()).then(|| column::row(&found.rows, 0)))
    }

    fn fill(
        &mut self,
        one: Changes,
        positions: &[usize],
        state: &State,
        out: &mut Output,
    ) -> Result<()> {
        let types: Vec<_> = self.columns.iter().map(|column| column.ty.clone()).collect();
        let mut row = column::row(&one.rows, 0);
        match self.earlier(self.layout.keys(&one.rows).get(0), state)? {
            Some(earlier) => positions.iter().for_each(|&at| row[at].clone_from(&earlier[at])),
            None => {
                let required = positions.iter().find(|at| self.not_null.contains(at));
                let name = &self.columns[*required.unwrap_or(&positions[0])].name;
                let outcome = if required.is_some() { "the row is left out" } else { "it is NULL" };
                let message = format!(
                    "column \"{name}\" is unchanged, but its key has no earlier row: {outcome}"
                );
                out.fail(&message, &row, &types, 1);
                if required.is_some() {
                    return Ok(());
                }
            }
        }
        self.remember(Changes { rows: column::batch_of_rows(&types, &[row]), ..one }, out);
        Ok(())
    }
}

impl Operator for Unchanged {
    fn apply(&mut self, _: usize, changes: Changes, state: &State, out: &mut Output) -> Result<()> {
        let marks = changes.rows.column(self.columns.len()).as_binary::<i32>();
        let (rows, mut start) = (changes.project(0..self.columns.len()), 0);
        for (row, mark) in marks.iter().enumerate().filter_map(|(row, mark)| Some((row, mark?))) {
            self.remember(rows.slice(start, row - start), out);
            self.fill(rows.slice(row, 1), &postcard::from_bytes::<Vec<usize>>(mark)?, state, out)?;
            start = row + 1;
        }
        self.remember(rows.slice(start, rows.len() - start), out);
        Ok(())
    }

    fn held_bytes(&self) -> usize {
        self.written.len() * 256
    }

    fn end_epoch(&mut self, _: Time, _: &State, _: &mut Output) -> Result<()> {
        self.written = HashMap::new();
        Ok(())
    }
}
