//! Values of a schema's types, in columns of others.

use weir_types::record::TimeUnit;

use super::super::Rules;
use super::super::convert::{Conversion, Way};
use super::*;

/// The converted value's text, or the error.
fn convert(written: &str, from: &Type, to: &Type, way: Way) -> String {
    let rules = Rules { dialect: Postgres, unit: TimeUnit::Seconds };
    let value = text::parse(written, from, Zone::default()).unwrap();
    match Conversion::new(from, to, rules, way).apply(value) {
        Ok(value) => text::to_string(&value, to, Zone::default()),
        Err(error) => error.message.clone(),
    }
}

#[test]
fn a_value_is_kept_whole_or_refused() {
    let money = || Type::Numeric(Some((5, 2)));
    let cases = [
        ("7", Type::Int4, Type::Int8, "7"),
        ("70000", Type::Int8, Type::Int2, "70000 does not fit type smallint"),
        ("3", Type::Float8, Type::Int4, "3"),
        ("3.5", Type::Float8, Type::Int4, "3.5 does not fit type integer"),
        ("0.1", Type::Float8, Type::Float4, "0.1"),
        ("0.123456789012", Type::Float8, Type::Float4, "0.123456789012 does not fit type real"),
        ("19.99", money(), Type::Float8, "19.99"),
        ("1.5", Type::Float8, money(), "1.50"),
        ("1.005", Type::NUMERIC, money(), "1.005 does not fit type numeric(5,2)"),
        (
            "9007199254740993",
            Type::Int8,
            Type::Float8,
            "9007199254740993 does not fit type double precision",
        ),
        ("86401", Type::Int8, Type::Timestamp, "1970-01-02 00:00:01"),
        ("1969-12-31 23:59:59", Type::Timestamp, Type::Int8, "-1"),
        ("1970-01-02", Type::Date, Type::Timestamp, "1970-01-02 00:00:00"),
        ("2024-03-01T01:30:00+02:00", Type::Text, Type::Timestamptz, "2024-02-29 23:30:00+00"),
        ("t", Type::Bool, Type::Text, "true"),
        ("abc", Type::Text, Type::Varchar(Some(2)), "value too long for type character varying(2)"),
        ("{1,2}", Type::array(Type::Int4), Type::Jsonb, "[1, 2]"),
        ("t", Type::Bool, Type::Date, "type boolean cannot be converted to date"),
    ];
    for (written, from, to, wanted) in cases {
        assert_eq!(convert(written, &from, &to, Way::Reading), wanted, "{from} to {to}");
    }
}

#[test]
fn fields_match_in_any_case_and_none_is_lost_in_writing() {
    let of = |names: &[&str]| {
        Type::Struct(names.iter().map(|name| Field::new(*name, Type::Int4)).collect())
    };
    let (from, to) = (of(&["ID", "id", "extraField"]), of(&["id", "extrafield", "new"]));
    let rules = Rules { dialect: Postgres, unit: TimeUnit::Millis };
    let value = || list([1.into(), 2.into(), 3.into()]);
    let read = Conversion::new(&from, &to, rules, Way::Reading).apply(value());
    assert_eq!(read, Ok(list([2.into(), 3.into(), Datum::Null])));
    let written = Conversion::new(&from, &to, rules, Way::Writing).apply(value());
    assert_eq!(written.unwrap_err().message, "field \"ID\": the schema has no field of that name");
}
