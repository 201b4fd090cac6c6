//! A value to Avro's binary encoding.

use weir_types::{Datum, Result, SqlError, SqlState, Zone, json, text};

use super::logical::Logical;
use super::{Avro, Kind, Member, Node, Union, blame, deeper};
use crate::schema::shortest;

pub(super) fn write(avro: &Avro, value: &Datum, out: &mut Vec<u8>) -> Result<()> {
    Writer { avro, out, steps: 0 }.value(&avro.root, value, 0)
}

struct Writer<'a> {
    avro: &'a Avro,
    out: &'a mut Vec<u8>,
    /// Defaults within defaults can make a vast record of a small value.
    steps: usize,
}

impl Writer<'_> {
    fn value(&mut self, node: &Node, value: &Datum, depth: usize) -> Result<()> {
        self.steps += 1;
        text::check_size(self.steps.max(self.out.len()))?;
        match (&node.kind, value) {
            (Kind::Union(union), _) => self.union(union, value, depth)?,
            (Kind::Null, Datum::Null) => {}
            (_, Datum::Null) => return Err(null()),
            (Kind::Boolean, Datum::Bool(flag)) => self.out.push(u8::from(*flag)),
            (Kind::Int, Datum::Int4(int)) => long((*int).into(), self.out),
            (Kind::Int, Datum::Int8(int)) if i32::try_from(*int).is_ok() => long(*int, self.out),
            (Kind::Long, Datum::Int8(int)) => long(*int, self.out),
            (Kind::Float, Datum::Float4(float)) => self.out.extend(float.to_le_bytes()),
            (Kind::Double, Datum::Float8(float)) => self.out.extend(float.to_le_bytes()),
            (Kind::Bytes, Datum::Bytes(given)) => bytes(given, self.out),
            (Kind::String, Datum::Text(given)) => bytes(given.as_bytes(), self.out),
            (Kind::Fixed(size), Datum::Bytes(given)) if given.len() == *size => {
                self.out.extend_from_slice(given);
            }
            (Kind::Fixed(size), Datum::Bytes(given)) => {
                return Err(misfit(format!(
                    "has {} bytes, and the schema has {size}",
                    given.len()
                )));
            }
            (Kind::BigDecimal, Datum::Numeric(number)) => {
                let mut inner = Vec::new();
                bytes(shortest(&number.mantissa().to_be_bytes()), &mut inner);
                long(number.scale().into(), &mut inner);
                bytes(&inner, self.out);
            }
            (Kind::Enum(symbols), Datum::Text(given)) => {
                let unknown = || misfit(format!("\"{given}\" is not a symbol of the enum"));
                let at = symbols.iter().position(|symbol| symbol == given).ok_or_else(unknown)?;
                long(at as i64, self.out);
            }
            (Kind::Array(items) | Kind::Entries(items), Datum::Array(elements)) => {
                let depth = deeper(depth)?;
                self.open(elements.len());
                elements.iter().try_for_each(|element| self.value(items, element, depth))?;
                self.out.push(0);
            }
            (Kind::Map(values), Datum::Array(entries)) => {
                let depth = deeper(depth)?;
                self.open(entries.len());
                for (key, value) in value.entries() {
                    bytes(key.as_text().ok_or_else(null)?.as_bytes(), self.out);
                    self.value(values, value, depth)?;
                }
                self.out.push(0);
            }
            (Kind::Record(members), Datum::Array(values)) if members.len() == values.len() => {
                let depth = deeper(depth)?;
                for (member, value) in members.iter().zip(values) {
                    self.member(member, value, depth).map_err(|error| blame(member, error))?;
                }
            }
            (Kind::Logical(logical, carrier), _) => {
                let mut carried = logical.write(value)?;
                if let (Logical::Decimal { .. }, Kind::Fixed(size), Datum::Bytes(whole)) =
                    (logical, &carrier.kind, &mut carried)
                {
                    let sign = if whole[0] < 0x80 { 0 } else { 0xff };
                    let padding = vec![sign; size.saturating_sub(whole.len())];
                    *whole = [&padding[..], &whole[..]].concat();
                }
                self.value(carrier, &carried, depth)?;
            }
            (Kind::Recursive(at), Datum::Text(document)) => {
                let avro = self.avro;
                let node = &avro.named[*at];
                self.value(node, &json::read(document, &node.shape, Zone::default())?, depth)?;
            }
            _ => return Err(misfit("does not fit the schema's type")),
        }
        Ok(())
    }

    fn member(&mut self, member: &Member, value: &Datum, depth: usize) -> Result<()> {
        let nullable = matches!(member.node.kind, Kind::Union(Union { null: Some(_), .. }));
        match &member.default {
            Some(default) if value.is_null() && !nullable => {
                self.value(&member.node, default, depth)
            }
            _ => self.value(&member.node, value, depth),
        }
    }

    fn union(&mut self, union: &Union, value: &Datum, depth: usize) -> Result<()> {
        let fields = match value {
            Datum::Array(fields) if union.branches.len() > 1 => &fields[..],
            _ => std::slice::from_ref(value),
        };
        let mut set = fields.iter().enumerate().filter(|(_, field)| !field.is_null());
        match (set.next(), set.next()) {
            (None, _) => long(union.null.ok_or_else(null)? as i64, self.out),
            (Some((at, field)), None) if at < union.branches.len() => {
                let after_null = union.null.is_some_and(|null| null <= at);
                long(at as i64 + i64::from(after_null), self.out);
                self.value(&union.branches[at], field, depth)?;
            }
            _ => return Err(misfit("must set just one branch of its union")),
        }
        Ok(())
    }

    /// Starts the one block of an array or a map, unless that is empty.
    fn open(&mut self, count: usize) {
        if count > 0 {
            long(count as i64, self.out);
        }
    }
}

fn long(value: i64, out: &mut Vec<u8>) {
    let mut bits = ((value << 1) ^ (value >> 63)) as u64;
    while bits >= 0x80 {
        out.push(bits as u8 | 0x80);
        bits >>= 7;
    }
    out.push(bits as u8);
}

fn bytes(given: &[u8], out: &mut Vec<u8>) {
    long(given.len() as i64, out);
    out.extend_from_slice(given);
}

fn null() -> SqlError {
    SqlError::new(SqlState::NOT_NULL_VIOLATION, "has a null where the Avro schema allows none")
}

fn misfit(message: impl Into<String>) -> SqlError {
    SqlError::new(SqlState::DATATYPE_MISMATCH, message)
}
