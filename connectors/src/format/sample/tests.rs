//! What is inferred from a sample, and that the sample then decodes.

use fastrand::Rng;
use itertools::Itertools;

use super::*;
use crate::format::Cell;

fn columns(records: &[&str], dialect: Dialect) -> Result<Vec<Field>> {
    infer(&records.iter().map(|record| record.as_bytes()).collect_vec(), dialect)
}

fn shown(records: &[&str], dialect: Dialect) -> String {
    let columns = columns(records, dialect).unwrap();
    columns.iter().map(|field| format!("{} {}", field.name, field.ty)).join(", ")
}

#[test]
fn a_type_holds_every_value_that_was_seen() {
    let cases: [(&[&str], &str); 21] = [
        (&["1", "null", r#""2""#], "bigint"),
        (&["1", "2.50"], "numeric"),
        (&["1", "18446744073709551615"], "numeric"),
        (&["0.5", "1.0E-5"], "double precision"),
        (&["0.5", "NaN"], "double precision"),
        (&["1e3", "9007199254740993"], "numeric"),
        (&["1e300", "9007199254740993"], "text"),
        (&[r#""1""#, r#""2""#], "text"),
        (&["1", r#""007""#], "text"),
        (&["true", r#""false""#], "boolean"),
        (&["true", "1"], "text"),
        (&["null"], "text"),
        (&[r#""2024-03-01""#], "date"),
        (&[r#""2024-03-01""#, r#""2024-03-01 12:00:00.5""#], "timestamp without time zone"),
        (&[r#""2024-03-01T12:00""#, r#""20240301T120000Z""#], "timestamp with time zone"),
        (&[r#""2024-03-01""#, r#""2024-13-01""#], "text"),
        (&["[]", "[[1], null]"], "bigint[][]"),
        (&[r#"{"A": 1}"#, r#"{"b": [], "a": 0.5}"#], "STRUCT<a numeric, b text[]>"),
        (&["{}"], "jsonb"),
        (&["[1]", "1"], "jsonb"),
        (&["[1]", "NaN"], "text"),
    ];
    for (values, wanted) in cases {
        let records = values.iter().map(|value| format!("{{\"v\": {value}}}")).collect_vec();
        let records = records.iter().map(String::as_str).collect_vec();
        assert_eq!(shown(&records, Dialect::Postgres), format!("v {wanted}"), "{values:?}");
    }
}

#[test]
fn columns_come_in_the_order_first_seen_and_bad_records_are_passed_over() {
    let records = ["oops", r#"{"userId": 1}"#, "[]", r#"{"x": 1,"#, r#"{"b": 0.5, "USERID": 2}"#];
    assert_eq!(shown(&records, Dialect::Postgres), "userid bigint, b numeric");
    assert_eq!(shown(&records, Dialect::Ksqldb), "userid bigint, b double precision");
    let error = columns(&["oops", "{}"], Dialect::Postgres).unwrap_err();
    assert!(error.detail.as_ref().unwrap().contains("invalid JSON"));
}

#[test]
fn spellings_that_meet_in_one_record_are_columns_of_their_own() {
    let records = [r#"{"e": "trade", "E": 1}"#];
    assert_eq!(shown(&records, Dialect::Postgres), "e text, E bigint");
    assert_eq!(shown(&records, Dialect::Ksqldb), "E text, e bigint");
}

#[test]
fn an_object_that_is_keyed_by_data_is_jsonb() {
    let records = (0..=MAX_FIELDS).map(|id| format!("{{\"v\": {{\"{id}\": 1}}}}")).collect_vec();
    let records = records.iter().map(String::as_str).collect_vec();
    assert_eq!(shown(&records, Dialect::Postgres), "v jsonb");
}

/// Scalars in groups that tend to share a type.
const SCALARS: [&[&str]; 4] = [
    &["1", "-0", "2.50", "\"3\"", "9007199254740993", "1e-70", "1e999", "NaN", "1E2", "\" 4\""],
    &["true", "false", "\"true\""],
    &["\"2024-03-01\"", "\"2024-03-01 12:00\"", "\"2024-03-01T12:00:00\\u002B01:00\""],
    &["\"\"", "\"é\\\"\"", "\"2024-02-30\"", "\"[1]\"", "1"],
];

/// Values made from one `shape` mostly look alike.
fn value(rng: &mut Rng, shape: u64, depth: usize) -> String {
    let mut form = Rng::with_seed(if rng.u8(..20) == 0 { rng.u64(..) } else { shape });
    match form.usize(..if depth < 3 { 6 } else { 4 }) {
        _ if rng.u8(..10) == 0 => "null".to_owned(),
        4 => {
            let (length, element) = (rng.usize(..3), form.u64(..));
            format!("[{}]", (0..length).map(|_| value(rng, element, depth + 1)).join(", "))
        }
        5 => object(rng, form.u64(..), depth + 1),
        group => SCALARS[group][rng.usize(..SCALARS[group].len())].to_owned(),
    }
}

fn object(rng: &mut Rng, shape: u64, depth: usize) -> String {
    let names = [["a", "A"], ["userId", "USERID"], ["é", "É"], ["b c", "b c"]];
    let length = rng.usize(1..4);
    let member = |_| {
        let at = rng.usize(..names.len());
        let name = names[at][rng.usize(..2)];
        format!("\"{name}\": {}", value(rng, shape.wrapping_add(at as u64), depth))
    };
    format!("{{{}}}", (0..length).map(member).join(", "))
}

#[test]
fn every_sampled_record_decodes() {
    let rng = &mut Rng::with_seed(6);
    for _ in 0..1000 {
        let (shape, length) = (rng.u64(..), rng.usize(1..6));
        let records = (0..length).map(|_| object(rng, shape, 0)).collect_vec();
        let records = records.iter().map(String::as_str).collect_vec();
        for dialect in [Dialect::Postgres, Dialect::Ksqldb] {
            let columns = columns(&records, dialect).unwrap();
            assert!(columns.iter().map(|field| &field.name).all_unique(), "{columns:?}");
            let cell = |field: &Field| {
                Cell::new(Field::new(dialect.spell(&field.name), field.ty.spelled(dialect)))
            };
            for record in &records {
                let mut cells = columns.iter().map(cell).collect_vec();
                let rules = Rules { dialect, unit: TimeUnit::default() };
                let read = json::ObjectReader::default().read(record.as_bytes(), &mut cells, rules);
                assert_eq!(read, Ok(()), "{record} as {columns:?}");
            }
        }
    }
}
