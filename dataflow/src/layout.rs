//! How the rows of a table or view are stored.
//!
//! ```text
//! with a key:     key columns, canonical  ->  the other columns
//! with none:      all columns             ->  copies
//! ```
//!
//! A key column whose values have several spellings is in the value too, as it was written.
//!
//! Columns that were added to a table come last, and a row ends before the run of them that have
//! the values of older rows. So a row has one encoding, however many columns there were when it was
//! written. With no key, one row's bytes can then begin another's.

mod difference;

pub use difference::{Difference, Store};

use std::ops::Bound;

use arrow::array::{ArrayRef, RecordBatch};
use weir_planner::catalog::{Relation, RelationId, StateTable};
use weir_planner::expr::Expr;
use weir_planner::plan::KeySpan;
use weir_planner::stream::storage_key;
use weir_storage::row::{Decoder, Encoder, Rows};
use weir_storage::state::Stored;
use weir_storage::{KeyRange, Result, TableId};
use weir_types::{Datum, Type, column};

use crate::{BATCH_BYTES, BATCH_ROWS, Changes};

pub fn state_table(relation: RelationId, table: StateTable) -> TableId {
    TableId(relation.0 + table.0)
}

#[derive(Clone, Debug)]
pub struct Layout {
    pub table: TableId,
    types: Vec<Type>,
    unique: bool,
    key: Vec<usize>,
    key_exprs: Vec<Expr>,
    value: Vec<usize>,
    /// For each added column, the encoded value that older rows have.
    added: Vec<Vec<u8>>,
}

impl Layout {
    pub fn rows(relation: &Relation) -> Self {
        let columns = &relation.columns[relation.columns.len() - relation.added.len()..];
        let added = columns.iter().zip(&relation.added).map(|(field, value)| {
            Rows::encode(&[column::build(&field.ty, [value])], 1).get(0).to_vec()
        });
        let table = state_table(relation.storage(), StateTable::ROWS);
        Self {
            added: added.collect(),
            ..Self::new(table, relation.types(), relation.key.as_deref())
        }
    }

    fn new(table: TableId, types: Vec<Type>, unique_key: Option<&[usize]>) -> Self {
        let key_exprs = storage_key(&types, unique_key);
        let value = (0..types.len())
            .filter(|&at| key_exprs.iter().all(|expr| expr.as_column() != Some(at)))
            .collect();
        let key = unique_key.map_or_else(|| (0..types.len()).collect(), <[_]>::to_vec);
        Self {
            table,
            types,
            unique: unique_key.is_some(),
            key,
            key_exprs,
            value,
            added: Vec::new(),
        }
    }

    pub fn is_keyed(&self) -> bool {
        self.unique
    }

    /// Each row's key, which decides its shard.
    pub fn keys(&self, rows: &RecordBatch) -> Rows {
        if !self.unique {
            return self.shortened(rows.columns(), self.types.len(), rows.num_rows());
        }
        let keys = Expr::eval_all(&self.key_exprs, rows).expect("a key is made of columns");
        Rows::encode(&keys, rows.num_rows())
    }

    /// Each row's key, and the value that goes with it if the layout is keyed.
    pub fn encode(&self, rows: &RecordBatch) -> (Rows, Rows) {
        let values: Vec<_> =
            self.value.iter().filter_map(|&at| rows.columns().get(at)).cloned().collect();
        (self.keys(rows), self.shortened(&values, self.value.len(), rows.num_rows()))
    }

    /// Encodes the part of the rows that has `width` columns and, if any, the added ones. A write
    /// that was on its way when some were added lacks those, as an older row does.
    fn shortened(&self, columns: &[ArrayRef], width: usize, count: usize) -> Rows {
        if self.added.is_empty() || width == 0 {
            return Rows::encode(columns, count);
        }
        let (first, added) = columns.split_at(width - self.added.len());
        let added: Vec<_> = added.iter().map(|column| Encoder::new([column])).collect();
        let (first, mut rows) = (Encoder::new(first), Rows::default());
        for row in 0..count {
            rows.push_with(|out| {
                first.write(row, out);
                let mut end = out.len();
                for (column, older) in added.iter().zip(&self.added) {
                    let start = out.len();
                    column.write(row, out);
                    if out[start..] != older[..] {
                        end = out.len();
                    }
                }
                out.truncate(end);
            });
        }
        rows
    }

    /// How many rows a stored entry stands for.
    pub fn copies(&self, value: &[u8]) -> Result<i64> {
        if self.unique { Ok(1) } else { i64::decode(value) }
    }

    /// A decoder of the columns at `positions`. It stops at the last that it needs.
    pub fn decoder(&self, positions: &[usize]) -> RowDecoder {
        let source = |at: &usize| match self.value.iter().position(|column| column == at) {
            Some(index) => (1, index),
            None => (
                0,
                self.key
                    .iter()
                    .position(|column| column == at)
                    .expect("a column is in the key or the value"),
            ),
        };
        let sources: Vec<_> = positions.iter().map(source).collect();
        let parts = [0, 1].map(|part| {
            let needed =
                sources.iter().filter(|source| source.0 == part).map(|source| source.1 + 1).max();
            let columns = &[&self.key, &self.value][part][..needed.unwrap_or(0)];
            Decoder::new(&columns.iter().map(|&at| self.types[at].arrow()).collect::<Vec<_>>())
        });
        let read = positions.iter().max().map_or(0, |last| last + 1);
        let padded = (read + self.added.len()).saturating_sub(self.types.len());
        let (padding, keyed) = (self.added[..padded].to_vec(), self.unique);
        RowDecoder { parts, sources, padding, keyed, weights: Vec::new(), bytes: 0 }
    }

    pub fn all_columns(&self) -> Vec<usize> {
        (0..self.types.len()).collect()
    }

    /// Whether a span is one whole key.
    pub fn is_point(&self, span: &KeySpan) -> bool {
        span.prefix.len() == self.key.len()
    }

    pub fn key_range(&self, span: &KeySpan) -> KeyRange {
        let starting = |next: Option<&Datum>| {
            let values = span.prefix.iter().chain(next).zip(&self.key);
            let columns: Vec<_> =
                values.map(|(value, &at)| column::build(&self.types[at], [value])).collect();
            KeyRange::prefix(Rows::encode(&columns, 1).get(0))
        };
        let all = starting(None);
        let start = match &span.lower {
            Bound::Included(value) => starting(Some(value)).start,
            Bound::Excluded(value) => starting(Some(value)).end.unwrap_or(all.start),
            Bound::Unbounded => all.start,
        };
        let end = match &span.upper {
            Bound::Included(value) => starting(Some(value)).end,
            Bound::Excluded(value) => Some(starting(Some(value)).start),
            Bound::Unbounded => all.end,
        };
        KeyRange { start, end }
    }
}

pub struct RowDecoder {
    /// Of the key, then of the value.
    parts: [Decoder; 2],
    /// Each wanted column's part, and its place in that.
    sources: Vec<(usize, usize)>,
    /// What older rows have in the added columns that it reads, or reads past.
    padding: Vec<Vec<u8>>,
    keyed: bool,
    weights: Vec<i64>,
    bytes: usize,
}

impl RowDecoder {
    pub fn push(&mut self, key: &[u8], value: &[u8], weight: i64) -> Result<()> {
        self.weights.push(weight);
        self.bytes += key.len() + value.len();
        if !self.keyed {
            return self.parts[0].push_padded(key, &self.padding);
        }
        self.parts[0].push(key)?;
        self.parts[1].push_padded(value, &self.padding)
    }

    pub fn is_full(&self) -> bool {
        self.weights.len() >= BATCH_ROWS || self.bytes >= BATCH_BYTES
    }

    /// Takes the rows so far.
    pub fn finish(&mut self) -> Changes {
        self.bytes = 0;
        let parts = self.parts.each_mut().map(Decoder::finish);
        let columns =
            self.sources.iter().map(|&(part, index)| parts[part][index].clone()).collect();
        Changes {
            rows: column::batch(columns, self.weights.len()),
            weights: std::mem::take(&mut self.weights),
        }
    }
}
