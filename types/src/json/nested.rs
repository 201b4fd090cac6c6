//! Structs, maps and arrays as JSON. Structs and maps are both objects.

use super::{Member, Node, validate, write, write_string};
use crate::{Datum, Field, Result, SqlError, Type, Zone, text};

/// Reads what [`write`] gives. A member matches a field in any case, an exact match winning;
/// unknown members are skipped and missing ones are NULL.
pub fn read(json: &str, ty: &Type, zone: Zone) -> Result<Datum> {
    validate(json).map_err(|error| match error.hint {
        None => error.with_hint(format!("A value of type {ty} is written as JSON.")),
        Some(_) => error,
    })?;
    Reader { zone, size: 0 }.value(json, ty)
}

struct Reader {
    zone: Zone,
    /// Of the values so far. `{}` is short, but stands for every field of its struct.
    size: usize,
}

impl Reader {
    fn value(&mut self, json: &str, ty: &Type) -> Result<Datum> {
        self.size += size_of::<Datum>();
        text::check_size(self.size)?;
        match (Node::parse(json)?, ty) {
            (Node::Null, _) => Ok(Datum::Null),
            (Node::Array(elements), Type::Array(ty)) => {
                let values = elements.into_iter().map(|element| self.value(element, ty));
                values.collect::<Result<_>>().map(Datum::Array)
            }
            (Node::Object(members), Type::Struct(fields)) => {
                let values = fields
                    .iter()
                    .map(|field| self.value(member(&members, field, fields), &field.ty));
                values.collect::<Result<_>>().map(Datum::Array)
            }
            (Node::Object(members), Type::Map(keys, values)) => {
                let entries = members
                    .iter()
                    .map(|(key, value)| Ok((self.key(key, keys)?, self.value(value, values)?)));
                entries.collect::<Result<Vec<_>>>().map(Datum::map)
            }
            _ if ty.is_nested() => Err(SqlError::invalid_text(ty, json)),
            (Node::String(string), _) if !matches!(ty, Type::Json | Type::Jsonb) => {
                text::parse(&string, ty, self.zone)
            }
            _ => text::parse(json, ty, self.zone),
        }
    }

    fn key(&mut self, key: &str, ty: &Type) -> Result<Datum> {
        if !ty.is_nested() {
            return text::parse(key, ty, self.zone);
        }
        validate(key)?;
        self.value(key, ty)
    }
}

fn member<'a>(members: &[Member<'a>], field: &Field, all: &[Field]) -> &'a str {
    let unclaimed = |name: &str| all.iter().all(|other| other.name != name);
    let exact = members.iter().rfind(|(name, _)| *name == field.name);
    let similar = || {
        members.iter().rfind(|(name, _)| name.eq_ignore_ascii_case(&field.name) && unclaimed(name))
    };
    exact.or_else(similar).map_or("null", |found| found.1)
}

pub fn write_struct(values: &[Datum], fields: &[Field], zone: Zone, out: &mut String) {
    out.push('{');
    for (index, (value, field)) in values.iter().zip(fields).enumerate() {
        out.push_str(if index > 0 { "," } else { "" });
        write_string(&field.name, out);
        out.push(':');
        write(value, &field.ty, zone, out);
    }
    out.push('}');
}

/// A key that is not a string in JSON is put into one.
pub fn write_map(map: &Datum, keys: &Type, values: &Type, zone: Zone, out: &mut String) {
    let mut name = String::new();
    out.push('{');
    for (index, (key, value)) in map.entries().enumerate() {
        out.push_str(if index > 0 { "," } else { "" });
        name.clear();
        write(key, keys, zone, &mut name);
        if name.starts_with('"') && !matches!(keys, Type::Json | Type::Jsonb) {
            out.push_str(&name);
        } else {
            write_string(&name, out);
        }
        out.push(':');
        write(value, values, zone, out);
    }
    out.push('}');
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reprinted(json: &str, ty: &Type) -> Result<String> {
        let zone = Zone::default();
        text::parse(json, ty, zone).map(|value| text::to_string(&value, ty, zone))
    }

    #[test]
    fn nested_values_read_back() {
        let fields = [Type::Bytea, Type::Timestamp, Type::array(Type::Float8), Type::Jsonb];
        let named = ["b", "t", "f", "j"].into_iter().zip(fields);
        let cases = [
            (
                Type::structure(named.map(|(name, ty)| Field::new(name, ty)).collect()),
                r#"{"b":"\\x00","t":"2020-01-02T03:04:05","f":[1.5,"NaN",null],"j":"x"}"#,
            ),
            (Type::structure(Vec::new()), "{}"),
            (Type::array(Type::array(Type::Text)), r#"[["a"],[],null]"#),
            (Type::map(Type::Int4, Type::Bool), r#"{"2":true,"10":null}"#),
            (Type::map(Type::array(Type::Text), Type::Int4), r#"{"[\"a\"]":1}"#),
        ];
        for (ty, json) in cases {
            assert_eq!(reprinted(json, &ty).as_deref(), Ok(json));
        }
    }

    #[test]
    fn members_are_found_by_name_and_fitted() {
        let price = Field::new("price", Type::Numeric(Some((3, 1))));
        let ty = Type::structure(vec![Field::new("id", Type::Int4), price]);
        let read = reprinted(r#"{"PRICE": "1.25", "other": 1}"#, &ty);
        assert_eq!(read.as_deref(), Ok(r#"{"id":null,"price":1.3}"#));
        for wrong in ["[1]", r#"{"id": 1.5}"#, r#"{"price": 100}"#, "(1,2)"] {
            assert!(reprinted(wrong, &ty).is_err(), "{wrong}");
        }
        let map = reprinted(r#"{"b": 1, "a": 2, "b": 3}"#, &Type::map(Type::Text, Type::Int4));
        assert_eq!(map.as_deref(), Ok(r#"{"a":2,"b":3}"#));
    }
}
