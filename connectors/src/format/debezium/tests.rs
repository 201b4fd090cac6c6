use weir_types::record::{Language, SchemaText};

use super::*;
use crate::schema::avro;

const MONEY: Type = Type::Numeric(Some((10, 2)));
const WRAPPED: &str = r#"{"schema":{"type":"struct","fields":[
    {"field":"after","type":"struct","fields":[
    {"field":"id","type":"int32"},
    {"field":"price","type":"bytes","name":"org.apache.kafka.connect.data.Decimal",
     "parameters":{"scale":"1","connect.decimal.precision":"6"}},
    {"field":"at","type":"int64","name":"io.debezium.time.Timestamp"},
    {"field":"ats","type":"array",
     "items":{"type":"int64","name":"io.debezium.time.NanoTimestamp"}},
    {"field":"days","type":"map","keys":{"type":"int32"},
     "values":{"type":"int32","name":"io.debezium.time.Date"}}
    ]}]},
    "payload":{"op":"u","after":{"id":1,"price":"Kg==","at":1000,"ats":[1500],"days":[[7,1]]}}}"#;

fn cell(name: &str, ty: Type) -> Cell {
    Cell::new(Field::new(name, ty))
}

fn shown(cell: &Cell) -> String {
    if cell.unchanged {
        return "unchanged".to_owned();
    }
    text::to_string(cell.get(), &cell.field.ty, Zone::default())
}

fn change(value: &str, cells: &mut [Cell], unit: Option<TimeUnit>) -> Result<Change> {
    JsonReader::default().read_value(value.as_bytes(), cells, Dialect::Postgres, unit)
}

fn read_in(unit: Option<TimeUnit>, written: &str, ty: &Type) -> Result<String> {
    let mut cells = [cell("v", ty.clone())];
    change(&format!(r#"{{"after": {{"v": {written}}}, "op": "c"}}"#), &mut cells, unit)?;
    Ok(shown(&cells[0]))
}

fn read(written: &str, ty: &Type) -> Result<String> {
    read_in(None, written, ty)
}

fn wrapped_cells() -> [Cell; 4] {
    [
        cell("price", MONEY),
        cell("at", Type::Timestamp),
        cell("ats", Type::array(Type::Timestamp)),
        cell("days", Type::map(Type::Int4, Type::Date)),
    ]
}

#[test]
fn with_no_wrapper_the_column_decides() {
    let whole = Type::Numeric(Some((10, 0)));
    for (written, ty, expected) in [
        (r#""B88=""#, MONEY, "19.99"),
        (r#""/wY=""#, MONEY, "-2.50"),
        (r#""1234""#, MONEY, "-26588.24"),
        (r#""12.30""#, MONEY, "12.30"),
        ("12.3", MONEY, "12.30"),
        (r#"{"scale": 1, "value": "Kg=="}"#, Type::NUMERIC, "4.2"),
        (r#"{"scale": -2, "value": "Kg=="}"#, Type::NUMERIC, "4200"),
        (r#""1234""#, Type::NUMERIC, "1234"),
        (r#""1234""#, Type::Numeric(Some((4, 0))), "1234"),
        (r#""123""#, whole.clone(), "123"),
        (r#""Kg==""#, whole, "42"),
        ("1000", Type::Timestamp, "1970-01-01 00:00:00.001"),
        ("1000", Type::Timestamp.rounded(Some(3)), "1970-01-01 00:00:01"),
        ("1000", Type::Time.rounded(Some(0)), "00:00:01"),
        ("[1000]", Type::array(Type::Time), "{00:00:00.001}"),
        (r#""2025-03-01T06:30:00.000250Z""#, Type::Timestamptz, "2025-03-01 06:30:00.00025+00"),
        ("1500000", Type::Interval, "00:00:01.5"),
        (r#""P1Y2M3DT4H5M6.78S""#, Type::Interval, "1 year 2 mons 3 days 04:05:06.78"),
        (r#""{\"a\":1}""#, Type::Jsonb, r#"{"a": 1}"#),
        (r#"{"a":1}"#, Type::Jsonb, r#"{"a": 1}"#),
    ] {
        assert_eq!(read(written, &ty).as_deref(), Ok(expected), "{written} as {ty}");
    }
    assert!(read(r#"{"scale": 3, "value": "Kg=="}"#, &MONEY).is_err(), "0.042 is not rounded");
    let in_millis = read_in(Some(TimeUnit::Millis), "1000.25", &Type::Timestamp);
    assert_eq!(in_millis.as_deref(), Ok("1970-01-01 00:00:01.00025"));
}

#[test]
fn a_decimal_that_could_be_misread_is_refused() {
    let refusal = |written, ty| read(written, &ty).unwrap_err().message.clone();
    assert!(refusal(r#""1234""#, Type::Numeric(Some((10, 0)))).contains("both as digits and"));
    assert!(refusal(r#""B88=""#, Type::NUMERIC).contains("NUMERIC(precision, scale)"));
    assert!(refusal(r#""""#, MONEY).contains("no bytes"));
}

#[test]
fn the_wrapper_outranks_the_column_and_the_option() {
    let mut cells = wrapped_cells();
    assert_eq!(change(WRAPPED, &mut cells, Some(TimeUnit::Seconds)), Ok(Change::Upsert));
    assert_eq!(
        cells.each_ref().map(shown),
        [
            "4.20",
            "1970-01-01 00:00:01",
            r#"{"1970-01-01 00:00:00.000002"}"#,
            r#"{"7":"1970-01-02"}"#
        ]
    );
}

#[test]
fn keys_are_objects_or_bare_with_or_without_a_wrapper() {
    let mut reader = JsonReader::default();
    for key in [
        r#"{"ID": 7}"#,
        "7",
        r#"{"schema": {"type": "int32"}, "payload": 7}"#,
        r#"{"payload": {"id": 7}, "schema": null}"#,
        r#"{"schema": "public", "payload": 1, "id": 7}"#,
    ] {
        let mut cells = [cell("id", Type::Int4)];
        reader.read_key(key.as_bytes(), &mut cells, Dialect::Postgres, None).unwrap();
        assert_eq!(shown(&cells[0]), "7", "{key}");
    }
}

#[test]
fn only_changes_to_a_row_are_applied() {
    let apply = |value| change(value, &mut [cell("v", Type::Int4)], None);
    for delete in [r#"{"before":{"v":"x"},"op":"d"}"#, r#"{"schema":null,"payload":null}"#] {
        assert_eq!(apply(delete), Ok(Change::Delete));
    }
    for (value, cause) in [
        (r#"{"op":"t"}"#, "truncated"),
        (r#"{"op":"m"}"#, "is not c, r, u or d"),
        (r#"{"v":1}"#, "no \"op\""),
        (r#"{"op":"u","after":null}"#, "no row"),
        ("", "invalid JSON"),
    ] {
        assert!(apply(value).unwrap_err().message.contains(cause), "{value}");
    }
}

#[test]
fn the_placeholder_is_known_in_each_form() {
    let base64 = "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==";
    for (written, ty) in [
        (format!(r#""{PLACEHOLDER}""#), Type::Varchar(Some(3))),
        (format!(r#""{PLACEHOLDER}""#), Type::Jsonb),
        (format!(r#""{{\"{PLACEHOLDER}\":\"{PLACEHOLDER}\"}}""#), Type::Jsonb),
        (format!(r#""{base64}""#), Type::Bytea),
        (format!(r#"[ "{PLACEHOLDER}" ]"#), Type::array(Type::Text)),
        (format!("{:?}", PLACEHOLDER.as_bytes()), Type::array(Type::Date)),
        (r#"["b68a35a7-17ad-35b3-af2a-ae46edb4545a"]"#.to_owned(), Type::array(Type::Uuid)),
    ] {
        assert_eq!(read(&written, &ty).as_deref(), Ok("unchanged"), "{written}");
    }
    assert_eq!(read(&format!(r#"" {PLACEHOLDER}""#), &Type::Text), Ok(format!(" {PLACEHOLDER}")));

    let numbers: Vec<_> = PLACEHOLDER.bytes().map(|byte| Datum::Int8(byte.into())).collect();
    let map = Datum::map([(PLACEHOLDER.into(), PLACEHOLDER.into())]);
    let uuids = vec![Datum::Bytes(PLACEHOLDER_UUID.to_vec())];
    for value in [Datum::Bytes(PLACEHOLDER.into()), numbers.into(), uuids.into(), map] {
        assert!(is_placeholder(&value), "{value:?}");
    }
    for value in [Datum::Null, "".into(), Datum::Array(Vec::new()), vec![Datum::Int4(95)].into()] {
        assert!(!is_placeholder(&value), "{value:?}");
    }
}

#[test]
fn an_avro_envelope_gives_its_row_whatever_before_holds() {
    let text = r#"{"type":"record","name":"Envelope","namespace":"shop.t","fields":[
        {"name":"before","type":["null",{"type":"record","name":"Value","fields":[
            {"name":"doc","type":{"type":"string","connect.name":"io.debezium.data.Json"}}]}]},
        {"name":"after","type":["null","Value"]},
        {"name":"op","type":"string"}]}"#;
    let schema = SchemaText { language: Language::Avro, text: text.into(), references: Vec::new() };
    let codec = avro::codec(&schema).unwrap();
    let row = |bytes: &[u8]| after(codec.read(bytes)?, codec.shape());
    assert_eq!(row_shape(codec.shape()).unwrap().to_string(), "STRUCT<doc json>");
    assert_eq!(row(b"\x02\x00\x00\x02d"), Ok(None));
    assert_eq!(row(b"\x00\x02\x04{}\x02r"), Ok(Some(vec![Datum::from("{}")].into())));
    assert!(row(b"\x00\x02\x00\x02c").is_err() && row(b"\x00\x00\x02t").is_err());
    let update = row(&[&b"\x00\x02\x38"[..], PLACEHOLDER.as_bytes(), &b"\x02u"[..]].concat());
    assert!(is_placeholder(&update.unwrap().unwrap().as_array().unwrap()[0]));
}

#[test]
fn columns_are_inferred_from_the_wrapper_or_else_from_the_values() {
    let inferred = |key: &str, value: &str| {
        let records = [(key.as_bytes(), value.as_bytes()), (key.as_bytes(), &b""[..])];
        let (key, row) = infer(&records, Dialect::Postgres)?;
        Result::<_>::Ok(format!("{} {}", Type::structure(key), Type::structure(row)))
    };
    let key = r#"{"schema":{"type":"struct","fields":[{"field":"id","type":"int32"}]},
        "payload":{"id":1}}"#;
    assert_eq!(
        inferred(key, WRAPPED).unwrap(),
        "STRUCT<id integer> STRUCT<price numeric(6,1), at timestamp without time zone, \
         ats timestamp without time zone[], days MAP<integer, date>>"
    );
    let bare = inferred(r#"{"id":"a"}"#, r#"{"op":"c","after":{"id":"a","ok":true}}"#);
    assert_eq!(bare.as_deref(), Ok("STRUCT<id text> STRUCT<ok boolean>"));
    assert!(inferred("", r#"{"id":1}"#).is_err());
}

#[test]
fn any_decimal_reads_back_from_base64_and_from_digits() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..5000 {
        let (whole, scale) = (rng.i64(..) >> rng.u32(0..64), rng.u8(1..10));
        let (ty, bytes) = (Type::Numeric(Some((20, scale))), whole.to_be_bytes());
        let digits = weir_types::Numeric::new(whole.into(), scale).unwrap().to_string();
        for written in [&BASE64_STANDARD.encode(crate::schema::shortest(&bytes)), &digits] {
            assert_eq!(read(&format!("\"{written}\""), &ty).as_ref(), Ok(&digits), "{written}");
        }
    }
}

#[test]
fn no_bytes_panic() {
    let (mut rng, mut reader, mut good) = (fastrand::Rng::with_seed(2), JsonReader::default(), 0);
    let payload = &WRAPPED[WRAPPED.find(r#"{"op""#).unwrap()..WRAPPED.len() - 1];
    for _ in 0..5000 {
        let mut bytes = (if rng.bool() { WRAPPED } else { payload }).as_bytes().to_vec();
        for _ in 0..rng.usize(1..4) {
            let (at, pool) = (rng.usize(..bytes.len()), b"{}[]\",:-9e. \\\xc3\xa9");
            match rng.u8(..3) {
                0 => _ = bytes.remove(at),
                1 => bytes.insert(at, pool[rng.usize(..pool.len())]),
                _ => bytes[at] = pool[rng.usize(..pool.len())],
            }
        }
        let key = reader.read_key(&bytes, &mut wrapped_cells()[..1], Dialect::Ksqldb, None);
        let value = reader.read_value(&bytes, &mut wrapped_cells(), Dialect::Postgres, None);
        good += usize::from(key.is_ok() && value.is_ok());
    }
    assert!(good > 50, "{good}");
}
