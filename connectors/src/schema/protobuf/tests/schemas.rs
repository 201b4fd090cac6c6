//! Loading schemas, finding their messages, and generating them.

use base64::prelude::{BASE64_STANDARD, Engine};
use prost_reflect::prost_types::FileDescriptorProto;
use weir_types::Field;

use super::*;

const ORDER: &str = r#"syntax = "proto3"; package shop; import "shop/item.proto";
    message Order { repeated Item items = 1; }"#;
const ITEM: &str = r#"syntax = "proto3"; package shop; import "google/type/money.proto";
    message Item { google.type.Money price = 1; }"#;

fn shape(text: &str, references: &[(&str, &str)]) -> Result<String> {
    Ok(parse(text, references)?.codec(&[0])?.shape().to_string())
}

#[test]
fn texts_are_source_or_descriptors_in_base64() {
    let wanted =
        "STRUCT<items STRUCT<price STRUCT<currency_code text, units bigint, nanos integer>>[]>";
    let file = parse(ORDER, &[("shop/item.proto", ITEM)]).unwrap();
    assert_eq!(file.codec(&[0]).unwrap().shape().to_string(), wanted);

    let item = file.descriptor.dependencies().next().unwrap();
    let [order, item] =
        [&file.descriptor, &item].map(|file| BASE64_STANDARD.encode(file.encode_to_vec()));
    assert_eq!(shape(&order, &[("shop/item.proto", &item)]).unwrap(), wanted);

    let edition = FileDescriptorProto { syntax: Some("editions".into()), ..Default::default() };
    let refused = shape(&BASE64_STANDARD.encode(edition.encode_to_vec()), &[]).unwrap_err();
    assert_eq!(refused.message, "invalid Protobuf schema: its syntax is \"editions\"");
}

#[test]
fn imports_never_come_from_files() {
    // Tests run in the crate's folder, which has this file.
    let refused = shape("import 'Cargo.toml'; message M {}", &[]).unwrap_err();
    assert_eq!(refused.message, "invalid Protobuf schema: import \"Cargo.toml\" is not found");
    let circle = shape("import 'a'; message M {}", &[("a", "import 'b';"), ("b", "import 'a';")]);
    assert_eq!(circle.unwrap_err().message, "invalid Protobuf schema: \"a\" imports itself");
}

#[test]
fn a_well_known_name_alone_means_nothing() {
    let own = "syntax = 'proto3'; package google.protobuf;
        message M { Timestamp at = 1; } message Timestamp { string text = 1; }";
    assert_eq!(shape(own, &[]).unwrap(), "STRUCT<at STRUCT<text text>>");
}

#[test]
fn custom_options_and_services_are_passed_over() {
    let deep = format!("{}{}", "a {".repeat(20_000), "}".repeat(20_000));
    let text = format!(
        "syntax = 'proto3'; option (x) = {{ {deep} }}; service S {{ rpc Get (M) returns (N); }}
        message M {{ int32 a = 1 [(rules).min = 1, deprecated = true]; reserved 2; }}"
    );
    assert_eq!(shape(&text, &[]).unwrap(), "STRUCT<a integer>");
}

#[test]
fn vast_schemas_are_refused() {
    let chain = |count: usize, fields: &str| {
        let link = |n: usize| {
            format!("message M{n} {{ {} }}", fields.replace('T', &format!("optional M{}", n + 1)))
        };
        format!("{} message M{count} {{}}", (0..count).map(link).join(" "))
    };
    for text in [chain(40, "T a = 1; T b = 2;"), chain(100, "T a = 1;"), " ".repeat(3 << 20)] {
        assert_eq!(shape(&text, &[]).unwrap_err().code, SqlState::PROGRAM_LIMIT_EXCEEDED);
    }
    let long_name = format!("message {} {{}}", "M".repeat(600));
    for text in ["message M {".repeat(1000) + &"}".repeat(1000), long_name] {
        assert_eq!(shape(&text, &[]).unwrap_err().code, SqlState::INVALID_PARAMETER_VALUE);
    }
}

#[test]
fn a_syntax_error_has_its_place() {
    let refused = shape("syntax = 'proto3';\nmessage M { int32 a = ; }", &[]).unwrap_err();
    assert!(refused.message.starts_with("invalid Protobuf schema: <schema>:2:"), "{refused}");
}

#[test]
fn messages_are_found_by_name_and_by_indexes() {
    let text =
        "package p; message A {} message B { message C {} message D { optional bool d = 1; } }";
    let file = parse(text, &[]).unwrap();
    assert_eq!(file.indexes(None).unwrap(), [0]);
    assert_eq!(file.indexes(Some("B")).unwrap(), [1]);
    assert_eq!(file.indexes(Some("p.B.D")).unwrap(), [1, 1]);
    assert_eq!(file.indexes(Some("E")).unwrap_err().hint.as_deref(), Some("It declares p.A, p.B."));
    assert_eq!(file.codec(&[1, 1]).unwrap().shape().to_string(), "STRUCT<d boolean>");
    assert!(file.codec(&[2]).is_err() && file.codec(&[0, 0]).is_err() && file.codec(&[]).is_err());

    let cases: [(&[usize], &[u8]); 3] =
        [(&[0], &[0]), (&[1], &[2, 2]), (&[0, 64], &[4, 0, 128, 1])];
    for (indexes, bytes) in cases {
        let mut written = Vec::new();
        write_indexes(indexes, &mut written);
        assert_eq!(written, bytes);
        written.push(9);
        assert_eq!(read_indexes(&written).unwrap(), (indexes.to_vec(), &[9u8][..]));
    }
    assert_eq!(read_indexes(&[2, 0]).unwrap().0, [0]);
    let malformed: [&[u8]; 4] = [&[], &[1], &[4, 0], &[0xfe, 0xff, 0xff, 0x7f]];
    assert!(malformed.into_iter().all(|bytes| read_indexes(bytes).is_err()));
}

#[test]
fn a_generated_schema_has_ksqldbs_layout() {
    let row = Type::structure(vec![
        Field::new("ID", Type::Int8),
        Field::new("AT", Type::Timestamptz),
        Field::new("COUNTS", Type::map(Type::Text, Type::Int4)),
    ]);
    let wanted = r#"syntax = "proto3";
import "google/protobuf/timestamp.proto";

message ConnectDefault1 {
  optional int64 ID = 1;
  google.protobuf.Timestamp AT = 2;
  repeated ConnectDefault2Entry COUNTS = 3;
  bool COUNTS_is_null = 20003;
  message ConnectDefault2Entry {
    optional string key = 1;
    optional int32 value = 2;
  }
}
"#;
    assert_eq!(generate(&row, "ConnectDefault1").unwrap(), wanted);

    let bytes = Subject::new(wanted).write(r#"{"ID":1,"COUNTS":{"a":2}}"#).unwrap();
    let plain = Subject::of("int64 id = 1; map<string, int32> counts = 3;");
    assert_eq!(plain.show(&bytes).unwrap(), r#"{"id":1,"counts":{"a":2}}"#);
}

#[test]
fn what_cannot_be_generated_is_refused_with_a_hint() {
    let field = |name: &str, ty: Type| Field::new(name, ty);
    let cases = [
        vec![field("two words", Type::Int4)],
        vec![field("a", Type::array(Type::array(Type::Int4)))],
        vec![field("a", Type::OidVector)],
        vec![field("a", Type::array(Type::Int4)), field("a_is_null", Type::Bool)],
    ];
    for fields in cases {
        assert!(generate(&Type::structure(fields), "M").unwrap_err().hint.is_some());
    }
    assert!(generate(&Type::structure(Vec::new()), "my-topic").is_err());
}
