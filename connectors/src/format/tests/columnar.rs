//! Batches give the records that their rows do.

use weir_storage::log::RecordRef;

use super::*;
use crate::format::ColumnEncoder;

fn assert_same(schema: &RecordSchema, rows: &[Vec<Datum>]) {
    let types: Vec<_> = schema.columns.iter().map(|column| column.ty.clone()).collect();
    // A slice, so that the arrays don't begin where their buffers do.
    let batch = column::batch_of_rows(&types, &[rows, rows].concat()).slice(rows.len(), rows.len());
    let mut seen = 0;
    let outcome = ColumnEncoder::new(schema).unwrap().encode(&batch, |row, record| {
        assert_eq!(record, RecordRef::from(&encode(schema, &rows[row])), "{schema:?}");
        seen += 1;
        Ok::<_, ()>(())
    });
    assert_eq!((outcome, seen), (Ok(()), rows.len()));
}

#[test]
fn every_type_is_written_as_it_is_row_by_row() {
    let more = [(Type::Int4, Datum::Int4(i32::MIN)), (Type::Varchar(None), Datum::from(""))];
    for (ty, value) in samples().into_iter().chain(more) {
        for mut schema in [layouts(Postgres, &ty), layouts(Ksqldb, &ty)].concat() {
            if schema.origins[0] == Origin::Key {
                schema.value_format = Format::Json;
            }
            match schema.key_format {
                Format::Delimited(_) => assert!(ColumnEncoder::new(&schema).is_none()),
                _ => assert_same(&schema, &[vec![value.clone()], vec![Datum::Null]]),
            }
        }
    }
}

#[test]
fn keys_times_and_deletions_are_written_as_they_are_row_by_row() {
    let columns = [
        ("a", Type::Text, Origin::Key),
        ("n", Type::Int8, Origin::Value),
        ("b", Type::Int4, Origin::Key),
        ("say \"so\"", Type::Text, Origin::Value),
        ("at", Type::Int8, Origin::Time),
        ("gone", Type::Bool, Origin::Deleted),
    ];
    let rng = &mut fastrand::Rng::with_seed(5);
    let mut row = || {
        let values = [
            Datum::from("k\\é"),
            Datum::Int8(rng.i64(..)),
            Datum::Int4(rng.i32(..)),
            Datum::from("v"),
            Datum::Int8(rng.i64(-2..3)),
            Datum::Bool(rng.bool()),
        ];
        values.map(|value| if rng.u8(..3) == 0 { Datum::Null } else { value }).to_vec()
    };
    let rows: Vec<_> = (0..200).map(|_| row()).collect();
    for dialect in [Postgres, Ksqldb] {
        let schema = RecordSchema { key_format: Format::Json, ..stream(dialect, &columns) };
        assert_same(&schema, &rows);
    }
}
