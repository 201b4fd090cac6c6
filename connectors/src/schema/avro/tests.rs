use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value;
use apache_avro::writer::datum::GenericDatumWriter;
use apache_avro::{Decimal, Schema};
use fastrand::Rng;
use weir_types::record::Language;
use weir_types::{Field, Interval, Numeric, Zone, text};

use super::*;

const LIST: &str = r#"{"type":"record","name":"List","fields":[
    {"name":"n","type":"int"},{"name":"next","type":["null","List"]}]}"#;

fn parsed(text: &str) -> Result<Arc<dyn Codec>> {
    codec(&SchemaText { language: Language::Avro, text: text.to_owned(), references: Vec::new() })
}

fn shown(codec: &dyn Codec, bytes: &[u8]) -> String {
    text::to_string(&codec.read(bytes).unwrap(), codec.shape(), Zone::default())
}

fn written(codec: &dyn Codec, value: &Datum) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    codec.write(value, &mut bytes).map(|()| bytes)
}

fn by_library(schema: &Schema, value: Value) -> Vec<u8> {
    GenericDatumWriter::builder(schema).build().unwrap().write_value_to_vec(value).unwrap()
}

#[test]
fn what_the_library_writes_is_read_and_written_alike() {
    let logical = |carrier, name| format!(r#"{{"type":"{carrier}","logicalType":"{name}"}}"#);
    let connect =
        |carrier, name| format!(r#"{{"type":"{carrier}","connect.name":"io.debezium.{name}"}}"#);
    let fixed = |size, rest| format!(r#"{{"type":"fixed","name":"F","size":{size},{rest}}}"#);
    let branch = |at, value| Value::Union(at, Box::new(value));
    let record = |fields: [(&str, Value); 2]| {
        Value::Record(fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
    };
    let last = record([("n", Value::Int(2)), ("next", branch(0, Value::Null))]);
    let variable = r#"{"type":"record","name":"VariableScaleDecimal","namespace":"io.debezium.data",
        "fields":[{"name":"scale","type":"int"},{"name":"value","type":"bytes"}]}"#;
    let month = [1, 0, 0, 0, 2, 0, 0, 0, 3, 0, 0, 0];
    let cases: Vec<(String, Value, &str)> = vec![
        (r#""long""#.into(), Value::Long(i64::MIN), "-9223372036854775808"),
        (
            logical("long", "timestamp-micros"),
            Value::TimestampMicros(1740830400000250),
            "2025-03-01 12:00:00.00025+00",
        ),
        (
            logical("long", "timestamp-millis"),
            Value::TimestampMillis(-1),
            "1969-12-31 23:59:59.999+00",
        ),
        (
            logical("long", "local-timestamp-nanos"),
            Value::LocalTimestampNanos(2000),
            "1970-01-01 00:00:00.000002",
        ),
        (logical("int", "time-millis"), Value::TimeMillis(1500), "00:00:01.5"),
        (logical("string", "date"), Value::String("as is".into()), "as is"),
        (logical("bytes", "big-decimal"), Value::BigDecimal("-4.20".parse().unwrap()), "-4.20"),
        (
            format!(r#"[{},"null"]"#, logical("int", "date")),
            branch(0, Value::Date(1)),
            "1970-01-02",
        ),
        (
            r#"["int","null","string"]"#.into(),
            branch(2, Value::String("a".into())),
            r#"{"int":null,"string":"a"}"#,
        ),
        (
            r#"{"type":"enum","name":"E","symbols":["A","B"]}"#.into(),
            Value::Enum(1, "B".into()),
            "B",
        ),
        (
            fixed(4, r#""logicalType":"decimal","precision":6,"scale":2"#),
            Value::Decimal(Decimal::new([0xff, 0x06]).unwrap()),
            "-2.50",
        ),
        (
            fixed(12, r#""logicalType":"duration""#),
            Value::Duration(month.into()),
            "1 mon 2 days 00:00:00.003",
        ),
        (connect("long", "time.MicroTimestamp"), Value::Long(1), "1970-01-01 00:00:00.000001"),
        (connect("int", "time.Time"), Value::Int(1), "00:00:00.001"),
        (connect("long", "time.MicroDuration"), Value::Long(-1), "-00:00:00.000001"),
        (
            connect("string", "time.ZonedTimestamp"),
            Value::String("2025-03-01T06:30:00Z".into()),
            "2025-03-01 06:30:00+00",
        ),
        (
            variable.into(),
            record([("scale", Value::Int(1)), ("value", Value::Bytes(vec![42]))]),
            "4.2",
        ),
        (
            LIST.into(),
            record([("n", Value::Int(1)), ("next", branch(1, last))]),
            r#"{"n":1,"next":{"n": 2, "next": null}}"#,
        ),
    ];
    for (schema, value, expected) in cases {
        let (codec, bytes) =
            (parsed(&schema).unwrap(), by_library(&Schema::parse_str(&schema).unwrap(), value));
        assert_eq!(shown(&*codec, &bytes), expected, "{schema}");
        assert_eq!(written(&*codec, &codec.read(&bytes).unwrap()), Ok(bytes), "{schema}");
    }
}

#[test]
fn blocks_may_be_several_and_give_their_size() {
    let codec = parsed(r#"{"type":"array","items":"int"}"#).unwrap();
    assert_eq!(shown(&*codec, &[3, 4, 2, 4, 2, 6, 0]), "{1,2,3}");
}

#[test]
fn a_wide_decimal_loses_only_zeros() {
    let wide = arrow::datatypes::i256::from_i128(10).checked_pow(45).unwrap().to_be_bytes();
    assert_eq!(logical::decimal(&wide, 30), Ok(Numeric::from(10i64.pow(15))));
    assert!(logical::decimal(&wide, 2).is_err() && logical::decimal(&[1], 61).is_err());
}

#[test]
fn names_are_found_in_references_and_namespaces() {
    let money =
        r#"{"type":"fixed","name":"shop.Money","size":1,"logicalType":"decimal","precision":2}"#;
    let text = r#"{"type":"record","name":"Order","namespace":"shop","fields":[
        {"name":"a","type":"Money"},{"name":"b","type":["shop.Money","long"]}]}"#;
    let references = vec![("shop.Money".to_owned(), money.to_owned())];
    let codec = codec(&SchemaText { language: Language::Avro, text: text.into(), references });
    assert_eq!(
        codec.unwrap().shape().to_string(),
        "STRUCT<a numeric(2,0), b STRUCT<Money numeric(2,0), long bigint>>"
    );
    assert!(parsed(text).is_err_and(|error| error.message.contains("\"Money\" is not defined")));
}

#[test]
fn a_default_stands_in_only_where_null_cannot() {
    let codec = parsed(
        r#"{"type":"record","name":"R","fields":[{"name":"a","type":["int","null"],"default":5},
        {"name":"b","type":"int","default":6},{"name":"c","type":"int","default":null}]}"#,
    )
    .unwrap();
    let row = |last: Datum| written(&*codec, &Datum::Array(vec![Datum::Null, Datum::Null, last]));
    assert_eq!(shown(&*codec, &row(Datum::Int4(7)).unwrap()), r#"{"a":null,"b":6,"c":7}"#);
    assert!(row(Datum::Null).unwrap_err().message.starts_with("field \"c\": has a null"));
}

#[test]
fn limits_are_kept() {
    let limited = |error: SqlError| error.code == SqlState::PROGRAM_LIMIT_EXCEEDED;
    let list = |length: usize| [[0u8, 2].repeat(length - 1), vec![0, 0]].concat();
    assert!(parsed(LIST).unwrap().read(&list(MAX_DEPTH)).is_ok());
    assert!(parsed(LIST).unwrap().read(&list(100_000)).is_err_and(limited));
    let nulls = parsed(r#"{"type":"array","items":"null"}"#).unwrap();
    assert!(nulls.read(&[0xfe, 0xff, 0xff, 0xff, 0xff, 0x7f, 0]).is_err_and(limited));
    let doubled =
        (1..30).fold(r#"{"type":"fixed","name":"R0","size":0}"#.to_owned(), |inner, n| {
            let fields =
                format!(r#"{{"name":"a","type":{inner}}},{{"name":"b","type":"R{}"}}"#, n - 1);
            format!(r#"{{"type":"record","name":"R{n}","fields":[{fields}]}}"#)
        });
    assert!(parsed(&doubled).is_err_and(limited));
    for wrong in [&[][..], &[2, 2], &[0x80, 0x80, 0x80, 0x80, 0x10], &[0xff; 11]] {
        assert!(parsed(r#""int""#).unwrap().read(wrong).is_err(), "{wrong:?}");
    }
}

#[test]
fn a_generated_schema_is_laid_out_as_ksqldbs() {
    let row = |name: &str| Type::structure(vec![Field::new(name, Type::Int4)]);
    let schema: serde_json::Value =
        generate(&row("ID"), "a.b.Row", false).unwrap().parse().unwrap();
    let fields = serde_json::json!([{"name": "ID", "type": ["null", "int"], "default": null}]);
    assert_eq!(
        schema,
        serde_json::json!({"type": "record", "name": "Row", "namespace": "a.b", "fields": fields})
    );
    assert_eq!(generate(&Type::Text, "Key", true).as_deref(), Ok(r#""string""#));
    assert!(generate(&row("?column?"), "Row", false).is_err());
}

fn any_type(rng: &mut Rng, depth: usize) -> Type {
    use Type::{Bool, Bytea, Date, Float4, Float8, Int2, Int4, Int8, Json, Text, Time, Uuid};
    let numbers = [Int2, Int4, Int8, Float4, Float8, Type::NUMERIC, Type::Numeric(Some((20, 3)))];
    let times = [Date, Time, Type::Timestamp, Type::Timestamptz, Type::Interval];
    let scalars = [&numbers[..], &times[..], &[Bool, Bytea, Json, Text, Uuid][..]].concat();
    match rng.u8(..8) {
        0 if depth > 0 => Type::array(any_type(rng, depth - 1)),
        1 if depth > 0 => Type::map(if rng.bool() { Text } else { Int4 }, any_type(rng, depth - 1)),
        2 if depth > 0 => any_struct(rng, depth - 1),
        _ => scalars[rng.usize(..scalars.len())].clone(),
    }
}

fn any_struct(rng: &mut Rng, depth: usize) -> Type {
    let fields = (0..rng.usize(1..6)).map(|at| Field::new(format!("f{at}"), any_type(rng, depth)));
    Type::structure(fields.collect())
}

fn any_value(rng: &mut Rng, ty: &Type) -> Datum {
    let nullable =
        |rng: &mut Rng, ty: &Type| if rng.u8(..5) == 0 { Datum::Null } else { any_value(rng, ty) };
    let (long, count) = (rng.i64(..) >> rng.u32(..64), rng.usize(..4));
    match ty {
        Type::Bool => rng.bool().into(),
        Type::Int2 => (long as i16).into(),
        Type::Int4 => (long as i32).into(),
        Type::Int8 => long.into(),
        Type::Float4 => (long as f32 / 7.0).into(),
        Type::Float8 => (long as f64 / 7.0).into(),
        Type::Numeric(None) => Numeric::new(long.into(), rng.u8(..30)).unwrap().into(),
        Type::Numeric(_) => Numeric::new(long.into(), 3).unwrap().into(),
        Type::Date => Datum::Int4((long % 100_000) as i32),
        Type::Time => long.rem_euclid(86_400_000_000).into(),
        Type::Timestamp | Type::Timestamptz => (long >> 8).into(),
        Type::Interval => {
            Interval { months: rng.i32(-99..99), days: rng.i32(-99..99), micros: long >> 16 }.into()
        }
        Type::Bytea => Datum::Bytes((0..count).map(|_| rng.u8(..)).collect()),
        Type::Uuid => Datum::Bytes(rng.u128(..).to_be_bytes().to_vec()),
        Type::Json => format!("[ {long}]").into(),
        Type::Array(element) => Datum::Array((0..count).map(|_| nullable(rng, element)).collect()),
        Type::Map(keys, values) => {
            Datum::map((0..count).map(|_| (any_value(rng, keys), nullable(rng, values))))
        }
        Type::Struct(fields) => {
            Datum::Array(fields.iter().map(|field| nullable(rng, &field.ty)).collect())
        }
        _ => (0..count).map(|_| rng.char('\u{1}'..)).collect::<String>().into(),
    }
}

#[test]
fn any_row_comes_back_through_the_library_and_no_bytes_panic() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..300 {
        let shape = any_struct(&mut rng, 3);
        let text = generate(&shape, "test.Row", false).unwrap();
        let (codec, schema) = (parsed(&text).unwrap(), Schema::parse_str(&text).unwrap());
        let library = GenericDatumReader::builder(&schema).build().unwrap();
        assert_eq!(*codec.shape(), shape);
        for _ in 0..10 {
            let row = any_value(&mut rng, &shape);
            let mut bytes = written(&*codec, &row).unwrap();
            let again = by_library(&schema, library.read_value(&mut &bytes[..]).unwrap());
            assert_eq!(codec.read(&again), Ok(row), "{text}");
            for _ in 0..10 {
                let at = rng.usize(..bytes.len());
                bytes[at] = rng.u8(..);
                if let Ok(value) = codec.read(&bytes) {
                    assert_eq!(codec.read(&written(&*codec, &value).unwrap()), Ok(value), "{text}");
                }
            }
        }
    }
}
