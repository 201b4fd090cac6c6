//! A row or a key in Debezium's JSON.
//!
//! The wrapper's schema says how a decimal or a time is encoded. With no wrapper the column's type
//! says it, by the rules that Debezium follows for a column of that type at the origin. A value's
//! size never decides. What Debezium encodes as everyone does is left to the JSON reader.

use base64::prelude::{BASE64_STANDARD, Engine};
use jiter::Jiter;
use weir_types::record::TimeUnit;
use weir_types::{Category, Datum, Dialect, Field, Numeric, Result, Type, Zone, text};

use super::spells_placeholder;
use super::wrapper::{Encoding, UNKNOWN};
use crate::format::json::{self, malformed};
use crate::format::{Cell, Rules, blame, invalid, scalar};
use crate::schema::avro::logical::Logical;

pub struct RowReader {
    pub dialect: Dialect,
    pub unit: Option<TimeUnit>,
}

impl RowReader {
    pub fn row(&self, object: &str, encoding: &Encoding, cells: &mut [Cell]) -> Result<()> {
        json::check_depth(object.as_bytes())?;
        let (mut position, mut next) = (0, 0);
        members(object, |name, written| {
            // Columns are mostly declared in the origin's order.
            let found = match cells.get(next) {
                Some(cell) if cell.field.name == name => Some((next, true)),
                _ => json::find(name, cells.iter().map(|cell| &cell.field), self.naming()),
            };
            if let Some((at, exact)) = found
                && (exact || !cells[at].exact)
            {
                (cells[at].exact, next) = (exact, at + 1);
                self.cell(written, encoding.member(name, position), &mut cells[at])?;
            }
            position += 1;
            Ok(())
        })
    }

    pub fn cell(&self, written: &str, encoding: &Encoding, cell: &mut Cell) -> Result<()> {
        cell.unchanged = spells_placeholder(written);
        let written = if cell.unchanged { "null" } else { written };
        let value = self.value(written, encoding, &cell.field.ty);
        cell.set(value.map_err(|error| blame(&cell.field, error))?);
        Ok(())
    }

    fn value(&self, written: &str, encoding: &Encoding, ty: &Type) -> Result<Datum> {
        let (first, unknown) = (written.bytes().next(), matches!(encoding, Encoding::Unknown));
        match (encoding, first, ty) {
            _ if written == "null" => Ok(Datum::Null),
            // Connect's `decimal.format = NUMERIC` writes plain numbers.
            (Encoding::Logical(Logical::Decimal { .. }), Some(b'-' | b'0'..=b'9'), _) => {
                self.cast(self.plain(written, &Type::NUMERIC)?, &Type::NUMERIC, ty)
            }
            (Encoding::Logical(logical), ..) => self.logical(written, logical, ty),
            (_, Some(b'['), Type::Array(element)) => {
                let items = if let Encoding::Array(items) = encoding { &**items } else { &UNKNOWN };
                elements(written, |item| self.value(item, items, element)).map(Datum::Array)
            }
            (_, Some(b'{'), Type::Struct(fields)) => self.structure(written, encoding, fields),
            (_, Some(b'{' | b'['), Type::Map(keys, values)) => {
                self.map(written, encoding, keys, values)
            }
            // A document comes as a string that holds it.
            (_, Some(b'"'), Type::Json | Type::Jsonb) => {
                let document = self.plain(written, &Type::Text)?;
                text::parse(document.as_text().unwrap_or_default(), ty, Zone::default())
            }
            (_, Some(b'{'), Type::Numeric(_) | Type::Float8) if unknown => {
                self.logical(written, &Logical::VariableDecimal, ty)
            }
            (_, Some(b'"'), Type::Numeric(declared)) if unknown => {
                let string = self.plain(written, &Type::Text)?;
                decimal(string.as_text().unwrap_or_default(), *declared, self.rules(ty))
            }
            (_, Some(b'-' | b'0'..=b'9'), Type::Interval) if unknown => {
                self.logical(written, &Logical::Interval(TimeUnit::Micros), ty)
            }
            // The JSON reader counts a time of day in milliseconds alone.
            (_, Some(b'0'..=b'9'), _) if unknown && *ty.unrounded() == Type::Time => {
                match self.rules(ty).unit {
                    TimeUnit::Millis => self.plain(written, ty),
                    unit => self.logical(written, &Logical::Time(unit), ty),
                }
            }
            _ if unknown => self.plain(written, ty),
            // The schema has a mere number, and so Debezium's rule for times doesn't apply.
            _ => {
                let rules = Rules { unit: self.unit.unwrap_or_default(), ..self.rules(ty) };
                json::read_text(written, ty, rules)
            }
        }
    }

    fn plain(&self, written: &str, ty: &Type) -> Result<Datum> {
        json::read_text(written, ty, self.rules(ty))
    }

    fn logical(&self, written: &str, logical: &Logical, ty: &Type) -> Result<Datum> {
        let carrier = logical.carrier();
        // An integer column takes a date's or a time's count as it is.
        if carrier == Type::Int8 && matches!(ty, Type::Int4 | Type::Int8) {
            return self.plain(written, ty);
        }
        self.cast(logical.read(self.plain(written, &carrier)?)?, &logical.shape(), ty)
    }

    /// A value must fit a column of another type as its text would in any JSON.
    fn cast(&self, value: Datum, from: &Type, to: &Type) -> Result<Datum> {
        if from == to.unrounded() {
            return text::fit(value, to);
        }
        let shown = text::to_string(&value, from, Zone::default());
        match (from, to.category()) {
            (Type::Numeric(_), Category::Number) => scalar::from_number(&shown, to, self.rules(to)),
            _ => scalar::from_string(&shown, to, self.rules(to)),
        }
    }

    fn structure(&self, object: &str, encoding: &Encoding, fields: &[Field]) -> Result<Datum> {
        let (mut values, mut exacts) = (vec![Datum::Null; fields.len()], vec![false; fields.len()]);
        members(object, |name, written| {
            if let Some((at, exact)) = json::find(name, fields.iter(), self.naming())
                && (exact || !exacts[at])
            {
                exacts[at] = exact;
                values[at] = self.value(written, encoding.member(name, at), &fields[at].ty)?;
            }
            Ok(())
        })?;
        Ok(Datum::Array(values))
    }

    /// Connect writes a map as an object if its keys are strings, and as an array of pairs if not.
    fn map(&self, written: &str, encoding: &Encoding, keys: &Type, values: &Type) -> Result<Datum> {
        let (of_keys, of_values) = match encoding {
            Encoding::Map(keys, values) => (&**keys, &**values),
            _ => (&UNKNOWN, &UNKNOWN),
        };
        let (mut entries, mut size) = (Vec::new(), 0);
        let mut add = |key: Datum, value: &str| {
            if key.is_null() {
                return Err(invalid("a map's key is null"));
            }
            let value = self.value(value, of_values, values)?;
            size += 2 * size_of::<Datum>() + key.heap_size() + value.heap_size();
            entries.push((key, value));
            text::check_size(size)
        };
        if written.starts_with('{') {
            members(written, |key, value| {
                add(scalar::from_plain(key, keys, self.rules(keys))?, value)
            })?;
        } else {
            each(written, |pair| {
                let mut parts = Vec::new();
                each(pair, |part| {
                    parts.push(part);
                    Ok(())
                })?;
                let [key, value] = parts[..] else {
                    return Err(invalid("a map's entry is not a pair"));
                };
                add(self.value(key, of_keys, keys)?, value)
            })?;
        }
        Ok(Datum::map(entries))
    }

    fn naming(&self) -> Rules {
        Rules { dialect: self.dialect, unit: TimeUnit::default() }
    }

    /// ksqlDB has no such format, so values are read as strictly in both dialects.
    fn rules(&self, ty: &Type) -> Rules {
        let usual = match ty {
            Type::Rounded(_, 0..=3) => TimeUnit::Millis,
            _ => TimeUnit::Micros,
        };
        Rules { dialect: Dialect::Postgres, unit: self.unit.unwrap_or(usual) }
    }
}

/// A string in a decimal column, with no schema to say if it is base64 or the number's digits.
///
/// `"1234"` can be both. Debezium's digits always show the scale, so where that is above zero they
/// have a point, which base64 never has. A column with no declared scale is never sent as base64.
fn decimal(written: &str, declared: Option<(u8, u8)>, rules: Rules) -> Result<Datum> {
    let digits = || scalar::from_string(written, &Type::Numeric(declared), rules);
    let Ok(bytes) = BASE64_STANDARD.decode(written) else { return digits() };
    let Some((precision, scale)) = declared else {
        return match written.parse::<Numeric>() {
            Ok(_) => digits(),
            Err(_) => Err(invalid(format!(
                "\"{written}\" may be a decimal in base64, which needs the origin's scale: declare \
                 the column as NUMERIC(precision, scale)"
            ))),
        };
    };
    let logical = Logical::Decimal { precision: Some(precision.into()), scale: scale.into() };
    let all_digits = written.bytes().all(|byte| byte.is_ascii_digit());
    match logical.read(Datum::Bytes(bytes)) {
        decoded if scale > 0 || !all_digits => decoded,
        Ok(_) if digits().is_ok() => Err(invalid(format!(
            "\"{written}\" is a decimal both as digits and as base64: have Connect send schemas \
             or, if these are digits, declare the column as NUMERIC with no precision"
        ))),
        decoded => decoded.or_else(|_| digits()),
    }
}

/// Visits each member of an object, with its value as it is written.
pub fn members<'a>(
    object: &'a str,
    mut visit: impl FnMut(&str, &'a str) -> Result<()>,
) -> Result<()> {
    let (mut json, mut name) = (json::open(object.as_bytes()), String::new());
    let mut next = json.next_object().map_err(malformed)?;
    while let Some(member) = next {
        member.clone_into(&mut name);
        visit(&name, skip(&mut json, object)?)?;
        next = json.next_key().map_err(malformed)?;
    }
    json.finish().map_err(malformed)
}

/// Visits each element of an array, as it is written.
fn each<'a>(array: &'a str, mut visit: impl FnMut(&'a str) -> Result<()>) -> Result<()> {
    let mut json = json::open(array.as_bytes());
    let mut next = json.next_array().map_err(malformed)?;
    while next.is_some() {
        visit(skip(&mut json, array)?)?;
        next = json.array_step().map_err(malformed)?;
    }
    json.finish().map_err(malformed)
}

fn elements(array: &str, read: impl Fn(&str) -> Result<Datum>) -> Result<Vec<Datum>> {
    let (mut values, mut size) = (Vec::new(), 0);
    each(array, |written| {
        let value = read(written)?;
        size += size_of::<Datum>() + value.heap_size();
        values.push(value);
        text::check_size(size)
    })?;
    Ok(values)
}

fn skip<'a>(json: &mut Jiter, whole: &'a str) -> Result<&'a str> {
    let peek = json.peek().map_err(malformed)?;
    let start = json.current_index();
    json.known_skip(peek).map_err(malformed)?;
    Ok(&whole[start..json.current_index()])
}
