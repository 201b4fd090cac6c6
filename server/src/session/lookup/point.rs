//! Reads one row of a keyed relation straight from its bytes, as [`Layout`] has stored them.

use arrow::datatypes::DataType;
use weir_dataflow::{Layout, storage_error};
use weir_planner::bind::Lookup;
use weir_planner::stream::storage_key;
use weir_storage::row::{Rows, Value, write_escaped, write_int};
use weir_storage::{Snapshot, TableId};
use weir_types::{Datum, Interval, Numeric, Result, column};

pub struct Point {
    pub lookup: Lookup,
    table: TableId,
    /// Of the key, then of the value, each up to the last that is wanted.
    parts: [Vec<Stored>; 2],
}

struct Stored {
    position: usize,
    ty: DataType,
    wanted: bool,
    /// What a row has that ends before this column.
    older: Datum,
}

impl Point {
    pub fn new(lookup: Lookup) -> Self {
        let relation = &lookup.relation;
        let (types, key) = (relation.types(), relation.key.as_deref().unwrap_or_default());
        let key_exprs = storage_key(&types, Some(key));
        let value: Vec<_> = (0..types.len())
            .filter(|&at| key_exprs.iter().all(|expr| expr.as_column() != Some(at)))
            .collect();
        let stored = |&position: &usize| {
            let (ty, wanted) = (&types[position], lookup.positions.contains(&position));
            let added = position.checked_sub(types.len() - relation.added.len());
            // By way of an array, it becomes as wide as its column now is.
            let older = added.map(|nth| column::get(&column::build(ty, [&relation.added[nth]]), 0));
            Stored { position, ty: ty.arrow(), wanted, older: older.unwrap_or_default() }
        };
        let parts = [key, value.as_slice()].map(|part| {
            let last = part.iter().rposition(|position| lookup.positions.contains(position));
            part[..last.map_or(0, |last| last + 1)].iter().map(stored).collect()
        });
        let table = Layout::rows(relation).table;
        Self { lookup, table, parts }
    }

    /// The key that the parameters' values ask for.
    pub fn key(&self, values: &[Datum]) -> Option<Vec<u8>> {
        let mut key = Vec::with_capacity(64);
        self.lookup.key(values, |ty, value| match &value {
            // Integers of all widths are encoded alike, so one that is too wide finds nothing.
            _ if let Some(integer) = value.as_int() => write_int(integer, &mut key),
            Datum::Text(text) => write_escaped(text.as_bytes(), &mut key),
            Datum::Bytes(bytes) => write_escaped(bytes, &mut key),
            _ => key.extend_from_slice(Rows::encode(&[column::build(ty, [&value])], 1).get(0)),
        })?;
        Some(key)
    }

    /// The row, with NULL for the columns that are not wanted.
    pub fn read(&self, snapshot: &Snapshot, key: &[u8]) -> Result<Option<Vec<Datum>>> {
        let found = snapshot.get(snapshot.shards.of(key), self.table, key);
        let Some(value) = found.map_err(storage_error)? else { return Ok(None) };
        let mut row = vec![Datum::Null; self.lookup.relation.columns.len()];
        // A column that is in both is in the value as it was written, so that comes last.
        for (columns, mut bytes) in self.parts.iter().zip([key, value.as_slice()]) {
            for column in columns {
                if bytes.is_empty() {
                    row[column.position] = column.older.clone();
                    continue;
                }
                let value = Value::read(&mut bytes, &column.ty).map_err(storage_error)?;
                if column.wanted {
                    row[column.position] = datum(value);
                }
            }
        }
        Ok(Some(row))
    }
}

fn datum(value: Value<'_>) -> Datum {
    match value {
        Value::Null => Datum::Null,
        Value::Bool(value) => Datum::Bool(value),
        Value::Int16(value) => Datum::Int2(value),
        Value::Int32(value) => Datum::Int4(value),
        Value::Int64(value) => Datum::Int8(value),
        Value::Float32(value) => Datum::Float4(value),
        Value::Float64(value) => Datum::Float8(value),
        Value::Text(text) => Datum::Text(text.into_owned()),
        Value::Bytes(bytes) => Datum::Bytes(bytes.into_owned()),
        Value::Fixed(bytes) if bytes.len() == Numeric::WIDTH => Numeric::from_bytes(bytes).into(),
        Value::Fixed(bytes) => Interval::from_bytes(bytes).into(),
        Value::Nested(values) => Datum::Array(values.into_iter().map(datum).collect()),
    }
}
