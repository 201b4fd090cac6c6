//! Schemas as people and Kafka Connect write them, and as Weir generates them.

use fastrand::Rng;
use itertools::Itertools;
use weir_types::record::Language;
use weir_types::{Dialect, Field};

use super::*;

/// Texts have `'` for `"`.
fn typed(text: &str, references: &[(&str, &str)]) -> Result<Type> {
    let json = |text: &str| text.replace('\'', "\"");
    let references = references.iter().map(|&(name, text)| (name.into(), json(text))).collect();
    shape(&SchemaText { language: Language::JsonSchema, text: json(text), references })
}

#[track_caller]
fn check(cases: &[(&str, &str)]) {
    for (text, wanted) in cases {
        assert_eq!(typed(text, &[]).unwrap().to_string(), *wanted, "{text}");
    }
}

#[test]
fn scalars_follow_types_formats_and_enums() {
    check(&[
        ("{'type':['null','integer'],'maximum':18446744073709551615}", "bigint"),
        ("{'type':['integer','number']}", "double precision"),
        ("{'type':['integer','string']}", "jsonb"),
        ("{'type':'string','format':'date-time'}", "timestamp with time zone"),
        ("{'type':'string','format':'date'}", "date"),
        ("{'type':'string','format':'uuid'}", "uuid"),
        ("{'type':'string','format':'email','pattern':'[^\\u0000]'}", "text"),
        ("{'type':'string','contentEncoding':'base64'}", "bytea"),
        ("{'enum':['a','b',null]}", "text"),
        ("{'enum':[1,'a']}", "jsonb"),
        ("{'const':true}", "boolean"),
        ("true", "jsonb"),
    ]);
}

#[test]
fn objects_are_structs_or_maps_and_otherwise_jsonb() {
    check(&[
        ("{'properties':{'z':{'type':'boolean'},'id':{}}}", "STRUCT<z boolean, id jsonb>"),
        ("{'type':'object','additionalProperties':{'type':'string'}}", "MAP<text, text>"),
        ("{'type':'object'}", "jsonb"),
        ("{'type':'object','patternProperties':{'^a':{'type':'string'}}}", "jsonb"),
        ("{'properties':{'a':{}},'additionalProperties':{'type':'string'}}", "STRUCT<a jsonb>"),
        ("{'items':{'properties':{'a':{}},'additionalProperties':{'type':'string'}}}", "jsonb[]"),
        ("{'type':'array','items':{'type':'string'}}", "text[]"),
        ("{'type':'array','items':[{'type':'string'}]}", "jsonb"),
        ("{'type':'array','prefixItems':[{}],'items':{'type':'string'}}", "jsonb"),
    ]);
}

#[test]
fn schemas_combine() {
    check(&[
        ("{'anyOf':[{'type':'null'},{'type':'string'}]}", "text"),
        ("{'oneOf':[{'type':'boolean'},{'type':'string'}]}", "jsonb"),
        ("{'allOf':[{'type':'string'},{'type':'string','format':'date'}]}", "date"),
        ("{'allOf':[{'type':'integer'},{'type':'number'}]}", "bigint"),
        (
            "{'allOf':[{'properties':{'a':{}}}],'properties':{'b':{},'a':{'type':'string'}},
              'oneOf':[{'required':['a']},{'required':['b']}]}",
            "STRUCT<a text, b jsonb>",
        ),
        (
            "{'oneOf':[{'properties':{'kind':{'const':'a'},'n':{'type':'integer'}}},
              {'properties':{'kind':{'const':'b'},'n':{'type':'string'},'x':{'const':1}}}]}",
            "STRUCT<kind text, n jsonb, x bigint>",
        ),
    ]);
}

#[test]
fn connects_annotations_give_types_and_order() {
    check(&[(
        "{'type':'object','properties':{
          'at':{'connect.index':2,'oneOf':[{'type':'null'},{'type':'integer','connect.type':'int64',
            'title':'org.apache.kafka.connect.data.Timestamp','connect.version':1}]},
          'id':{'type':'integer','connect.index':0,'connect.type':'int16'},
          'price':{'type':'number','connect.index':1,'connect.type':'bytes',
            'title':'org.apache.kafka.connect.data.Decimal',
            'connect.parameters':{'scale':'2','connect.decimal.precision':'4'}}}}",
        "STRUCT<id smallint, price numeric(4,2), at timestamp without time zone>",
    )]);
}

#[test]
fn refs_point_within_and_at_references() {
    check(&[
        ("{'$ref':'#/$defs/a~1b%20c','$defs':{'a/b c':{'type':'string'}}}", "text"),
        ("{'$ref':'#/x/1','x':[{},{'type':'string'}]}", "text"),
        ("{'$ref':'#s','$defs':{'a':{'$anchor':'s','type':'string'}}}", "text"),
        ("{'id':'urn:a','$ref':'#s','definitions':{'a':{'id':'#s','type':'string'}}}", "text"),
        ("{'$id':'http://h/a/b','$ref':'../c','$defs':{'c':{'$id':'/c','type':'string'}}}", "text"),
    ]);
    let references = [
        ("types/id.json", "{'$ref':'#/definitions/id','definitions':{'id':{'type':'integer'}}}"),
        ("types/user.json", "{'properties':{'id':{'$ref':'./id.json'}}}"),
    ];
    let text = "{'$id':'https://example.com/order','properties':{'by':{'$ref':'types/user.json'},
        'n':{'$ref':'types/id.json#/definitions/id'}}}";
    let ty = typed(text, &references).unwrap();
    assert_eq!(ty.to_string(), "STRUCT<by STRUCT<id bigint>, n bigint>");
    let missing = typed(text, &[]).unwrap_err();
    assert_eq!(missing.message, "invalid JSON Schema: $ref \"types/user.json\" is not found");
}

#[test]
fn recursion_is_jsonb_below_the_record() {
    check(&[
        ("{'$ref':'#'}", "jsonb"),
        ("{'properties':{'kids':{'items':{'$ref':'#'}}}}", "STRUCT<kids jsonb>"),
        (
            "{'$ref':'#/n','n':{'properties':{'v':{'type':'string'},'next':{'$ref':'#/n'}}}}",
            "STRUCT<v text, next jsonb>",
        ),
        (
            "{'properties':{'a':{'$ref':'#/n'},'b':{'$ref':'#/n','properties':{'x':{}}}},
              'n':{'properties':{'next':{'$ref':'#/n'}}}}",
            "STRUCT<a jsonb, b jsonb>",
        ),
    ]);
}

#[test]
fn vast_schemas_are_refused() {
    let chain = |count: usize, body: &str| {
        let link = |n: usize| {
            format!("'d{n}':{}", body.replace('T', &format!("{{'$ref':'#/d{}'}}", n + 1)))
        };
        format!("{{'$ref':'#/d0',{},'d{count}':{{}}}}", (0..count).map(link).join(","))
    };
    let cases = [
        chain(40, "{'properties':{'a':T,'b':T}}"),
        chain(40, "{'allOf':[T,T]}"),
        chain(1000, "T"),
        " ".repeat(3 << 20),
    ];
    for text in cases {
        assert_eq!(typed(&text, &[]).unwrap_err().code, SqlState::PROGRAM_LIMIT_EXCEEDED);
    }
    let deep = typed(&chain(100, "{'properties':{'a':T}}"), &[]).unwrap();
    assert_eq!(deep.to_string().matches("STRUCT").count(), MAX_DEPTH);
    for text in ["[".repeat(1000) + &"]".repeat(1000), "{'type':".to_owned(), "1".to_owned()] {
        assert_eq!(typed(&text, &[]).unwrap_err().code, SqlState::INVALID_PARAMETER_VALUE);
    }
}

fn any_type(rng: &mut Rng, depth: usize) -> Type {
    use Type::*;
    let numbers = [Int2, Int4, Int8, Float4, Float8, Numeric(None), Numeric(Some((9, 3)))];
    match rng.usize(if depth > 0 { 0..5 } else { 3..5 }) {
        0 => Type::array(any_type(rng, depth - 1)),
        1 => Type::map(Text, any_type(rng, depth - 1)),
        2 => {
            let names = ["z", "id", "$ref", "a b"][..rng.usize(1..=4)].iter();
            let fields = names.map(|&name| Field::new(name, any_type(rng, depth - 1)));
            Type::structure(fields.chain([Field::new("doc", Jsonb)]).collect())
        }
        3 => rng.choice(numbers).unwrap(),
        _ => rng.choice([Bool, Text, Bytea, Date, Time, Timestamp, Uuid]).unwrap(),
    }
}

#[test]
fn generated_schemas_give_their_types_back() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..500 {
        let ty = any_type(&mut rng, 4);
        let dialect = if rng.bool() { Dialect::Postgres } else { Dialect::Ksqldb };
        assert_eq!(typed(&generate(&ty, "row", dialect).unwrap(), &[]).unwrap(), ty);
    }
}

#[test]
fn a_generated_timestamp_is_an_integer_only_if_it_is_written_as_one() {
    let is_integer = |ty: Type, dialect| generate(&ty, "", dialect).unwrap().contains("integer");
    assert!(is_integer(Type::Timestamp, Dialect::Ksqldb));
    assert!(is_integer(Type::Timestamp.rounded(Some(3)), Dialect::Postgres));
    assert!(!is_integer(Type::Timestamp, Dialect::Postgres));
}

fn any_schema(rng: &mut Rng, depth: usize) -> String {
    let leaves = ["'#'", "'#/items'", "'#/allOf/0'", "'../é#%ff'", "'object'", "'array'", "1e999"];
    let keywords = "$ref $id type enum items allOf oneOf properties additionalProperties";
    let count = rng.usize(0..4);
    match rng.usize(if depth > 0 { 0..5 } else { 0..1 }) {
        0 => rng.choice(leaves).unwrap().to_owned(),
        1 => format!("[{}]", (0..count).map(|_| any_schema(rng, depth - 1)).join(",")),
        _ => {
            let keywords: Vec<_> = keywords.split(' ').collect();
            let mut members = (0..count).map(|_| {
                let keyword = keywords[rng.usize(0..keywords.len())];
                format!("'{keyword}':{}", any_schema(rng, depth - 1))
            });
            format!("{{{}}}", members.join(","))
        }
    }
}

#[test]
fn no_schema_panics() {
    let mut rng = Rng::with_seed(2);
    let typed = (0..5000).filter(|_| typed(&any_schema(&mut rng, 5), &[]).is_ok()).count();
    assert!((1000..5000).contains(&typed), "{typed}");
}
