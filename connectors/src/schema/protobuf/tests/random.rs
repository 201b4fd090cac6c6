//! Seeded properties: generated schemas give their values back, and no input panics.

use base64::prelude::{BASE64_STANDARD, Engine};
use fastrand::Rng;
use weir_types::Field;

use super::*;

/// Each type with some literals of it.
const SCALARS: [(Type, &[&str]); 18] = [
    (Type::Bool, &["f", "t"]),
    (Type::Int2, &["0", "-32768", "32767"]),
    (Type::Int4, &["0", "-2147483648", "2147483647"]),
    (Type::Int8, &["0", "-9223372036854775808", "9223372036854775807"]),
    (Type::Float4, &["0", "-0", "NaN", "0.1"]),
    (Type::Float8, &["0", "-0", "-Infinity", "1e300"]),
    (Type::NUMERIC, &["0", "-1.280", "128", "1e-60", "-99999999999999999999999999999999999999"]),
    (Type::Numeric(Some((5, 2))), &["0", "-999.99", "2.55"]),
    (Type::Text, &["", "é\n\""]),
    (Type::Bytea, &["", "\\x00ff"]),
    (Type::Date, &["0001-01-01", "1970-01-01", "9999-12-31"]),
    (Type::Time, &["00:00", "12:34:56.000001", "24:00"]),
    (Type::Timestamp, &["0001-01-01", "1970-01-01", "1969-12-31 23:59:59.999999"]),
    (Type::Timestamptz, &["1970-01-01", "9999-12-31 23:59:59.999999"]),
    (Type::Interval, &["0", "1 mon -2 days 00:00:00.000003"]),
    (Type::Uuid, &["00000000-0000-0000-0000-0000000000ff"]),
    (Type::Json, &["null", "{\"b\": 1,  \"a\":2}"]),
    (Type::Jsonb, &["null", "[12345678901234567890.10]"]),
];

fn any_struct(rng: &mut Rng, depth: usize) -> Type {
    let count = rng.usize(0..6);
    Type::structure((0..count).map(|n| Field::new(format!("f{n}"), any_type(rng, depth))).collect())
}

fn any_item(rng: &mut Rng, depth: usize) -> Type {
    match rng.usize(0..5) {
        0 if depth > 0 => any_struct(rng, depth - 1),
        _ => rng.choice(SCALARS).unwrap().0,
    }
}

fn any_type(rng: &mut Rng, depth: usize) -> Type {
    match rng.usize(0..5) {
        0 => Type::array(any_item(rng, depth)),
        1 if depth > 0 => Type::map(any_item(rng, 0), any_type(rng, depth - 1)),
        _ => any_item(rng, depth),
    }
}

fn any_value(rng: &mut Rng, ty: &Type, nullable: bool) -> Datum {
    let count = rng.usize(0..4);
    match ty {
        _ if nullable && rng.usize(0..4) == 0 => Datum::Null,
        Type::Struct(fields) => {
            Datum::Array(fields.iter().map(|field| any_value(rng, &field.ty, true)).collect())
        }
        Type::Array(element) => {
            Datum::Array((0..count).map(|_| any_value(rng, element, false)).collect())
        }
        Type::Map(key, value) => {
            Datum::map((0..count).map(|_| (any_value(rng, key, true), any_value(rng, value, true))))
        }
        _ => {
            let (_, literals) = SCALARS.into_iter().find(|(scalar, _)| scalar == ty).unwrap();
            text::parse(rng.choice(literals).unwrap(), ty, Zone::default()).unwrap()
        }
    }
}

fn damage(rng: &mut Rng, bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..rng.usize(1..4) {
        let at = rng.usize(0..bytes.len());
        match rng.usize(0..4) {
            0 => bytes[at] = rng.u8(..),
            1 => bytes[at] ^= 1 << rng.u8(0..8),
            2 => bytes.insert(at, bytes[rng.usize(0..bytes.len())]),
            _ => bytes.truncate(at + 1),
        }
    }
    bytes
}

#[test]
fn generated_schemas_keep_types_and_values() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..60 {
        let ty = any_struct(&mut rng, 3);
        let name = rng.choice(["Row", "shop.Row", "io.confluent.google.Row"]).unwrap();
        let subject = Subject::new(&generate(&ty, name).unwrap());
        assert_eq!(subject.codec.shape(), &ty);
        for _ in 0..20 {
            let (value, mut bytes) = (any_value(&mut rng, &ty, false), Vec::new());
            subject.codec.write(&value, &mut bytes).unwrap();
            assert_eq!(subject.codec.read(&bytes).unwrap(), value, "{ty}");
            let theirs = DynamicMessage::decode(subject.descriptor(), bytes.as_slice()).unwrap();
            assert_eq!(subject.codec.read(&theirs.encode_to_vec()).unwrap(), value, "{ty}");
        }
    }
}

const BODY: &str = "sint64 a = 1; repeated fixed32 b = 2; map<string, M> c = 3;
    oneof x { E d = 4; google.protobuf.Value e = 5; } google.protobuf.Timestamp f = 6;
    google.protobuf.Duration g = 7; google.type.Date h = 8; google.type.TimeOfDay i = 9;
    confluent.type.Decimal j = 10 [(confluent.field_meta) = {params: {key: 'scale' value: '1'}}];
    enum E { A = 0; B = 1; }";
const RECORD: &str = "a: -5 b: [1, 2] c { key: 'k' value { d: B } }
    e { list_value { values { number_value: 1 } } } f { seconds: -1 nanos: 1 }
    g { seconds: -1 nanos: -1 } h { year: 2000 month: 1 day: 1 } i { hours: 1 nanos: 1 }
    j { value: 'ab' scale: -1 }";

#[test]
fn no_bytes_panic() {
    let (mut rng, subject) = (Rng::with_seed(2), Subject::of(BODY));
    let (record, mut read) = (subject.encode(RECORD), 0);
    for _ in 0..20_000 {
        let bytes = damage(&mut rng, &record);
        assert!(!read_indexes(&bytes).is_ok_and(|(indexes, _)| indexes.len() > MAX_DEPTH));
        let Ok(value) = subject.codec.read(&bytes) else { continue };
        let mut written = Vec::new();
        if subject.codec.write(&value, &mut written).is_ok() {
            assert_eq!(subject.codec.read(&written).unwrap(), value, "{bytes:?}");
            read += 1;
        }
    }
    assert!(read > 500, "{read}");
}

#[test]
fn no_schema_panics() {
    let (mut rng, subject) = (Rng::with_seed(3), Subject::of(BODY));
    let (source, record) = (format!("{IMPORTS} message M {{ {BODY} }}"), subject.encode(RECORD));
    let (descriptor, mut loaded) = (subject.file.descriptor.encode_to_vec(), 0);
    for _ in 0..400 {
        let text = if rng.bool() {
            String::from_utf8_lossy(&damage(&mut rng, source.as_bytes())).into_owned()
        } else {
            BASE64_STANDARD.encode(damage(&mut rng, &descriptor))
        };
        let codec = parse(&text, &[]).and_then(|file| file.codec(&file.indexes(None)?));
        if let Ok(codec) = codec
            && let Ok(value) = codec.read(&record)
        {
            loaded += usize::from(codec.write(&value, &mut Vec::new()).is_ok());
        }
    }
    assert!(loaded > 0);
}
