//! Records come from prost-reflect's own encoder, by way of Protobuf's text format.

mod random;
mod schemas;

use prost_reflect::DynamicMessage;
use prost_reflect::prost::Message;
use weir_types::record::Language;
use weir_types::{Zone, text};

use super::*;

const IMPORTS: &str = r#"syntax = "proto3";
    import "confluent/meta.proto";
    import "confluent/type/decimal.proto";
    import "google/protobuf/duration.proto";
    import "google/protobuf/struct.proto";
    import "google/protobuf/timestamp.proto";
    import "google/protobuf/wrappers.proto";
    import "google/type/date.proto";
    import "google/type/timeofday.proto";"#;

fn parse(text: &str, references: &[(&str, &str)]) -> Result<File> {
    let references = references.iter().map(|&(name, text)| (name.into(), text.into())).collect();
    File::parse(&SchemaText { language: Language::Protobuf, text: text.into(), references })
}

/// A schema's first message.
struct Subject {
    file: File,
    codec: Arc<dyn Codec>,
}

impl Subject {
    fn new(text: &str) -> Self {
        let file = parse(text, &[]).unwrap();
        Self { codec: file.codec(&[0]).unwrap(), file }
    }

    /// The proto3 message `M`, with this body.
    fn of(body: &str) -> Self {
        Self::new(&format!("{IMPORTS} message M {{ {body} }}"))
    }

    fn descriptor(&self) -> MessageDescriptor {
        self.file.message(&[0]).unwrap()
    }

    fn encode(&self, message: &str) -> Vec<u8> {
        DynamicMessage::parse_text_format(self.descriptor(), message).unwrap().encode_to_vec()
    }

    fn show(&self, bytes: &[u8]) -> Result<String> {
        let value = self.codec.read(bytes)?;
        Ok(text::to_string(&value, self.codec.shape(), Zone::default()))
    }

    fn refusal(&self, message: &str) -> String {
        self.show(&self.encode(message)).unwrap_err().to_string()
    }

    fn write(&self, json: &str) -> Result<Vec<u8>> {
        let (value, mut out) =
            (text::parse(json, self.codec.shape(), Zone::default())?, Vec::new());
        self.codec.write(&value, &mut out).map(|()| out)
    }

    /// The message reads as this JSON, which is written as the same message.
    #[track_caller]
    fn check(&self, message: &str, json: &str) {
        let bytes = self.encode(message);
        assert_eq!(self.show(&bytes).unwrap(), json);
        let decode = |bytes: &[u8]| DynamicMessage::decode(self.descriptor(), bytes).unwrap();
        assert_eq!(decode(&self.write(json).unwrap()), decode(&bytes));
    }
}

#[test]
fn scalars_keep_their_extremes() {
    let m = Subject::of(
        "int32 a = 1; sint32 b = 2; sfixed32 c = 3; uint32 d = 4; fixed32 e = 5; int64 f = 6;
        sint64 g = 7; sfixed64 h = 8; uint64 i = 9; fixed64 j = 10; float k = 11; double l = 12;
        bool m = 13; string n = 14; bytes o = 15;",
    );
    assert_eq!(
        m.codec.shape().to_string(),
        "STRUCT<a integer, b integer, c integer, d bigint, e bigint, f bigint, g bigint, h bigint, \
         i numeric(20,0), j numeric(20,0), k real, l double precision, m boolean, n text, o bytea>"
    );
    m.check(
        r#"a: -1 b: -2147483648 c: -3 d: 4294967295 e: 4294967295 f: -6 g: -9223372036854775807
        h: -8 i: 18446744073709551615 j: 18446744073709551615 k: 0.5 l: -2.25 m: true n: "é"
        o: "\000\377""#,
        concat!(
            r#"{"a":-1,"b":-2147483648,"c":-3,"d":4294967295,"e":4294967295,"f":-6,"#,
            r#""g":-9223372036854775807,"h":-8,"i":18446744073709551615,"#,
            r#""j":18446744073709551615,"k":0.5,"l":-2.25,"m":true,"n":"é","o":"\\x00ff"}"#
        ),
    );
    let negative = m.write(r#"{"i":-1}"#).unwrap_err();
    assert_eq!(negative.message, "field \"i\": -1 is out of range for uint64");
}

#[test]
fn only_fields_with_presence_are_null() {
    let m = Subject::of(
        "int32 a = 1; optional int32 b = 2; Inner c = 3; oneof x { int32 d = 4; string e = 5; }
        repeated int32 f = 6; message Inner { string s = 1; }",
    );
    m.check("", r#"{"a":0,"b":null,"c":null,"d":null,"e":null,"f":[]}"#);
    m.check("b: 0 c {} d: 0", r#"{"a":0,"b":0,"c":{"s":""},"d":0,"e":null,"f":[]}"#);
    assert!(m.write("{}").unwrap().is_empty());
    let both = m.write(r#"{"d":1,"e":""}"#).unwrap_err();
    assert_eq!(both.message, "fields \"d\" and \"e\" of one oneof both have a value");
    assert_eq!(m.write(r#"{"f":[1,null]}"#).unwrap_err().code, SqlState::NOT_NULL_VIOLATION);
}

#[test]
fn records_that_are_joined_end_to_end_merge() {
    let m = Subject::of(
        "int32 a = 1; Inner b = 2; oneof x { int32 c = 3; string d = 4; } repeated int32 e = 5;
        message Inner { int32 p = 1; int32 q = 2; }",
    );
    let parts = [m.encode("a: 1 b { p: 1 } c: 1 e: 1"), m.encode("a: 2 b { q: 2 } d: 'x' e: 2")];
    // Then an element that isn't packed, and a field that the schema lacks.
    let bytes = [parts.concat(), vec![5 << 3, 3, 9 << 3, 1]].concat();
    let merged = r#"{"a":2,"b":{"p":1,"q":2},"c":null,"d":"x","e":[1,2,3]}"#;
    assert_eq!(m.show(&bytes).unwrap(), merged);
}

#[test]
fn proto2_has_required_fields_defaults_and_groups() {
    let m = Subject::new(
        "message M { required int32 a = 1; required string b = 2 [default = 'x'];
        optional int32 c = 3 [default = 7]; repeated group G = 4 { optional int32 n = 1; }
        repeated int32 d = 5 [packed = true]; repeated int32 e = 6; }",
    );
    let bytes = b"\x08\x00\x12\x01x\x23\x08\x01\x24\x2a\x02\x01\x02\x30\x03";
    let shown = r#"{"a":0,"b":"x","c":null,"g":[{"n":1}],"d":[1,2],"e":[3]}"#;
    assert_eq!(m.show(bytes).unwrap(), shown);
    assert_eq!(m.write(r#"{"a":0,"g":[{"n":1}],"d":[1,2],"e":[3]}"#).unwrap(), bytes);
    assert_eq!(m.refusal("b: 'x'"), "field \"a\": is required, and missing");
    assert_eq!(m.write("{}").unwrap_err().message, "field \"a\": is required, and NULL");
    assert!(m.show(&bytes[..8]).is_err(), "the group has no end");
}

#[test]
fn enums_are_names_or_else_numbers() {
    let m = Subject::of(
        "E a = 1; repeated E b = 2;
        enum E { option allow_alias = true; NONE = 0; ON = 1; RUNNING = 1; }",
    );
    m.check("b: [RUNNING, 7, -1]", r#"{"a":"NONE","b":["ON","7","-1"]}"#);
    let unknown = m.write(r#"{"a":"OFF"}"#).unwrap_err();
    assert_eq!(unknown.message, "field \"a\": \"OFF\" is no value of enum M.E");
}

#[test]
fn maps_are_protobufs_or_connects() {
    let m = Subject::of(
        "map<sint32, string> a = 1; repeated ConnectDefault2Entry b = 2; repeated OwnEntry c = 3;
        message ConnectDefault2Entry { string key = 1; int32 value = 2; }
        message OwnEntry { string key = 1; int32 value = 2; }",
    );
    m.check(
        "a { key: 2 value: 'x' } a { key: -1 } b { key: 'k' value: 1 } c {} c {}",
        r#"{"a":{"-1":"","2":"x"},"b":{"k":1},"c":[{"key":"","value":0},{"key":"","value":0}]}"#,
    );
    assert_eq!(m.write(r#"{"a":{"1":null}}"#).unwrap_err().code, SqlState::NOT_NULL_VIOLATION);
}

#[test]
fn times_are_sql_times() {
    let m = Subject::of(
        "google.protobuf.Timestamp a = 1; google.protobuf.Duration b = 2; google.type.Date c = 3;
        google.type.TimeOfDay d = 4; google.protobuf.Int32Value e = 5;",
    );
    m.check("", r#"{"a":null,"b":null,"c":null,"d":null,"e":null}"#);
    m.check(
        "a { seconds: -1 nanos: 250000 } b { seconds: -90 nanos: -500000000 }
        c { year: 2024 month: 2 day: 29 } d { hours: 23 seconds: 1 nanos: 1000 } e {}",
        concat!(
            r#"{"a":"1969-12-31T23:59:59.00025+00:00","b":"-00:01:30.5","c":"2024-02-29","#,
            r#""d":"23:00:01.000001","e":0}"#
        ),
    );
    assert!(m.show(&m.encode("a { nanos: 1500 }")).unwrap().contains("00:00:00.000002"));
    assert_eq!(m.refusal("c { month: 2 day: 1 }"), "field \"c\": 0000-02-01 is not a date");
    assert_eq!(m.refusal("d { hours: 24 minutes: 1 }"), "field \"d\": 24:01:00 is not a time");
    assert_eq!(m.refusal("a { seconds: 9000000000000000 }"), "field \"a\": timestamp out of range");
    assert!(m.refusal("a { nanos: -1 }").contains("not a fraction"));
    for wrong in [r#"{"a":"10000-01-01"}"#, r#"{"b":"1 month"}"#, r#"{"c":"0001-01-01 BC"}"#] {
        assert_eq!(m.write(wrong).unwrap_err().code, SqlState::DATETIME_FIELD_OVERFLOW);
    }
}

#[test]
fn decimals_are_exact_or_refused() {
    let m = Subject::of(
        r#"confluent.type.Decimal a = 1; confluent.type.Decimal b = 2 [(confluent.field_meta) = {
          params: [{ key: "precision", value: "4" }, { value: "2", key: "scale" }] }];"#,
    );
    assert_eq!(m.codec.shape().to_string(), "STRUCT<a numeric, b numeric(4,2)>");
    m.check(
        r#"a { value: "\377\006" precision: 3 scale: 2 }
        b { value: "\007\317" precision: 4 scale: 2 }"#,
        r#"{"a":-2.50,"b":19.99}"#,
    );
    let scaled = m.encode(r#"a { value: "\000\200" scale: -2 } b { value: "\001" }"#);
    assert_eq!(m.show(&scaled).unwrap(), r#"{"a":12800,"b":1.00}"#);
    assert!(m.refusal(r#"b { value: "\001" scale: 3 }"#).contains("does not fit"));
    for scale in [61, -38, i32::MAX, i32::MIN] {
        let refusal = m.refusal(&format!(r#"a {{ value: "\001" scale: {scale} }}"#));
        assert!(refusal.contains("more digits"), "{scale}");
    }
    assert!(m.refusal(&format!("a {{ value: '{}' }}", "x".repeat(16))).contains("more digits"));
}

#[test]
fn structs_and_values_are_jsonb() {
    let m = Subject::of("google.protobuf.Struct a = 1; repeated google.protobuf.Value b = 2;");
    assert_eq!(m.codec.shape().to_string(), "STRUCT<a jsonb, b jsonb[]>");
    m.check(
        "a { fields { key: 'long' value { list_value { values { bool_value: false } } } }
             fields { key: 'n' value { number_value: 0.1 } } }
         b { null_value: NULL_VALUE } b { string_value: '' } b { struct_value {} }",
        r#"{"a":{"n": 0.1, "long": [false]},"b":[null,"",{}]}"#,
    );
    assert!(m.write(r#"{"a":[1]}"#).unwrap_err().message.contains("must be a JSON object"));
    assert!(m.write(r#"{"b":[9007199254740993]}"#).unwrap_err().message.contains("does not fit"));
}

#[test]
fn recursion_becomes_jsonb() {
    let m = Subject::of(
        "Tree a = 1; map<string, M> b = 2; message Tree { int32 n = 1; repeated Tree kids = 2; }",
    );
    let shape = "STRUCT<a STRUCT<n integer, kids jsonb[]>, b MAP<text, jsonb>>";
    assert_eq!(m.codec.shape().to_string(), shape);
    m.check(
        "a { kids { n: 1 kids { n: 2 } } } b { key: 'k' value { a { n: 3 } } }",
        concat!(
            r#"{"a":{"n":0,"kids":[{"n": 1, "kids": [{"n": 2, "kids": []}]}]},"#,
            r#""b":{"k":{"a": {"n": 3, "kids": []}, "b": {}}}}"#
        ),
    );
    let stray = m.write(r#"{"b":{"k":{"a":{"m":1}}}}"#).unwrap_err();
    assert!(stray.message.ends_with("has no field \"m\""), "{stray}");
}

#[test]
fn depth_and_size_are_bounded() {
    let m = Subject::of("M next = 1;");
    let nested = |levels: usize| {
        (1..levels).fold(Vec::new(), |inner: Vec<u8>, _| {
            let mut outer = vec![(1 << 3) | 2];
            encode_varint(inner.len() as u64, &mut outer);
            [outer, inner].concat()
        })
    };
    let deepest = m.show(&nested(MAX_DEPTH)).unwrap();
    assert_eq!(m.write(&deepest).unwrap(), nested(MAX_DEPTH));
    assert_eq!(m.show(&nested(MAX_DEPTH + 1)).unwrap_err().code, SqlState::PROGRAM_LIMIT_EXCEEDED);
    let deeper = m.write(&format!(r#"{{"next":{deepest}}}"#));
    assert_eq!(deeper.unwrap_err().code, SqlState::PROGRAM_LIMIT_EXCEEDED);
    assert!(m.show(&[(2 << 3) | 3].repeat(100_000)).is_err(), "unknown groups, never closed");

    let fields = (1..=1000).map(|n| format!("int32 f{n} = {n};")).join(" ");
    let wide = Subject::of(&format!("repeated Wide all = 1; message Wide {{ {fields} }}"));
    let empties = wide.show(&[(1 << 3) | 2, 0].repeat(100_000)).unwrap_err();
    assert_eq!(empties.code, SqlState::PROGRAM_LIMIT_EXCEEDED);
}

#[test]
fn what_a_field_cannot_hold_is_refused() {
    let m = Subject::of("int32 a = 1; string b = 2; uint32 c = 3;");
    let cases: [(&[u8], &str); 6] = [
        (b"\x08\x80\x80\x80\x80\x10", "field \"a\": 4294967296 does not fit in 32 bits"),
        (b"\x18\x80\x80\x80\x80\x10", "field \"c\": 4294967296 does not fit in 32 bits"),
        (b"\x0a\x00", "field \"a\": has wire type 2, not 0"),
        (b"\x12\x05ab", "field \"b\": the Protobuf message is cut short"),
        (b"\x12\x01\xff", "field \"b\": invalid byte sequence for encoding \"UTF8\": 0xff"),
        (b"\x12\x01\x00", "field \"b\": invalid byte sequence for encoding \"UTF8\": 0x00"),
    ];
    for (bytes, message) in cases {
        assert_eq!(m.show(bytes).unwrap_err().message, message);
    }
}
