//! Values to bytes.
//!
//! Fields go in the order of their numbers, and a map's entries in that of their keys, so equal
//! record keys are equal bytes.

use prost_reflect::Kind;
use prost_reflect::prost::encoding::{WireType, encode_key, encode_varint};
use weir_types::json::{self, Node};
use weir_types::{Datum, Result, SqlError, SqlState, Type, Zone, text};

use super::known::Known;
use super::layout::{Arity, Item, Labels, Member, Message, NULL_FLAG_OFFSET};
use super::{check_depth, invalid, not_of_shape, out_of_range, zigzag};

pub fn write(messages: &[Message], value: &Datum, out: &mut Vec<u8>) -> Result<()> {
    let fields = value.as_array().ok_or_else(not_of_shape)?;
    Writer { messages }.row(&messages[0], fields, 0, out)
}

struct Writer<'a> {
    messages: &'a [Message],
}

impl Writer<'_> {
    fn row(
        &self,
        message: &Message,
        fields: &[Datum],
        depth: usize,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        check_depth(depth)?;
        let mut chosen: Vec<&Member> = Vec::new();
        for (member, value) in message.members.iter().zip(fields) {
            if member.oneof.is_some() && !value.is_null() {
                if let Some(other) = chosen.iter().find(|other| other.oneof == member.oneof) {
                    let (a, b) = (&other.name, &member.name);
                    let message =
                        format!("fields \"{a}\" and \"{b}\" of one oneof both have a value");
                    return Err(SqlError::new(SqlState::CHECK_VIOLATION, message));
                }
                chosen.push(member);
            }
            self.field(member, value, depth, out).map_err(|error| member.blame(error))?;
        }
        Ok(())
    }

    fn field(&self, member: &Member, value: &Datum, depth: usize, out: &mut Vec<u8>) -> Result<()> {
        let items = value.as_array().unwrap_or_default();
        match (member.arity, value) {
            (_, Datum::Null) if member.has_null_flag => {
                encode_key(member.number + NULL_FLAG_OFFSET, WireType::Varint, out);
                encode_varint(1, out);
                Ok(())
            }
            (Arity::Required, Datum::Null) if member.default.is_null() => {
                Err(SqlError::new(SqlState::NOT_NULL_VIOLATION, "is required, and NULL"))
            }
            (Arity::Required, Datum::Null) => self.keyed(member, &member.default, depth, out),
            (Arity::Entry, _) => self.keyed(member, value, depth, out),
            (_, Datum::Null) => Ok(()),
            (Arity::Optional | Arity::Required | Arity::Plain, _) => {
                self.keyed(member, value, depth, out)
            }
            (Arity::Packed, _) if !items.is_empty() => {
                encode_key(member.number, WireType::LengthDelimited, out);
                delimit(out, |out| {
                    items.iter().try_for_each(|item| self.item(member, item, depth, out))
                })
            }
            _ => items.iter().try_for_each(|item| self.keyed(member, item, depth, out)),
        }
    }

    fn keyed(&self, member: &Member, value: &Datum, depth: usize, out: &mut Vec<u8>) -> Result<()> {
        let start = out.len();
        encode_key(member.number, member.wire, out);
        let body = out.len();
        self.item(member, value, depth, out)?;
        // Zeros are how every scalar's default is encoded, and nothing else is.
        if member.arity == Arity::Plain && out[body..].iter().all(|&byte| byte == 0) {
            out.truncate(start);
        }
        Ok(())
    }

    fn item(&self, member: &Member, value: &Datum, depth: usize, out: &mut Vec<u8>) -> Result<()> {
        let known = match member.item {
            Item::Message(at) => self.messages[at].known,
            _ => None,
        };
        let converted;
        let value = match (&member.refined, value) {
            (_, Datum::Null) if known == Some(Known::Value) => {
                converted = Datum::from("null");
                &converted
            }
            (_, Datum::Null) => {
                let message = "has a NULL, which a repeated field or a map cannot hold";
                return Err(SqlError::new(SqlState::NOT_NULL_VIOLATION, message));
            }
            (Some(ty @ (Type::Uuid | Type::Interval)), _) => {
                converted = Datum::Text(text::to_string(value, ty, Zone::default()));
                &converted
            }
            _ => value,
        };
        let message = match &member.item {
            Item::Scalar(kind) => return scalar(kind, value, out),
            Item::Enum(labels) => return scalar(&Kind::Int32, &number(labels, value)?, out),
            Item::Message(at) => &self.messages[*at],
        };
        let opened;
        let row = match (known, value) {
            (Some(known), _) => {
                opened = Datum::Array(known.fields(value)?);
                &opened
            }
            (None, Datum::Text(json)) => {
                check_members(json, &message.row)?;
                opened = json::read(json, &message.row, Zone::default())?;
                &opened
            }
            _ => value,
        };
        let fields = row.as_array().ok_or_else(|| invalid("must be a JSON object"))?;
        if member.wire != WireType::StartGroup {
            return delimit(out, |out| self.row(message, fields, depth + 1, out));
        }
        self.row(message, fields, depth + 1, out)?;
        encode_key(member.number, WireType::EndGroup, out);
        Ok(())
    }
}

/// Writes something, with its length before it.
fn delimit(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
    let start = out.len();
    write(out)?;
    let end = out.len();
    encode_varint((end - start) as u64, out);
    let prefix = out.len() - end;
    out[start..].rotate_right(prefix);
    Ok(())
}

/// Refuses JSON with a member that its type has no field for, which would be lost.
fn check_members(json: &str, ty: &Type) -> Result<()> {
    if !ty.is_nested() {
        return Ok(());
    }
    match (Node::parse(json)?, ty) {
        (Node::Array(elements), Type::Array(ty)) => {
            elements.into_iter().try_for_each(|element| check_members(element, ty))
        }
        (Node::Object(members), Type::Map(_, ty)) => {
            members.into_iter().try_for_each(|(_, value)| check_members(value, ty))
        }
        (Node::Object(members), Type::Struct(fields)) => {
            members.into_iter().try_for_each(|(name, value)| {
                match fields.iter().find(|field| field.name == name) {
                    Some(field) => check_members(value, &field.ty),
                    None => Err(invalid(format!("its message has no field \"{name}\""))),
                }
            })
        }
        _ => Ok(()),
    }
}

/// An enum's number, from its name or its digits. A default is a number already.
fn number(labels: &Labels, value: &Datum) -> Result<Datum> {
    let Datum::Text(name) = value else { return Ok(value.clone()) };
    let named = labels.descriptor.get_value_by_name(name).map(|value| value.number());
    named.or_else(|| name.parse().ok()).map(Datum::Int4).ok_or_else(|| {
        let message = format!("\"{name}\" is no value of enum {}", labels.descriptor.full_name());
        SqlError::new(SqlState::INVALID_TEXT_REPRESENTATION, message)
    })
}

fn scalar(kind: &Kind, value: &Datum, out: &mut Vec<u8>) -> Result<()> {
    match (kind, value) {
        (Kind::Bool, Datum::Bool(value)) => out.push(u8::from(*value)),
        (Kind::Float, Datum::Float4(value)) => out.extend(value.to_le_bytes()),
        (Kind::Double, Datum::Float8(value)) => out.extend(value.to_le_bytes()),
        (Kind::String, Datum::Text(value)) => counted(value.as_bytes(), out),
        (Kind::Bytes, Datum::Bytes(value)) => counted(value, out),
        (Kind::Int32, _) => encode_varint(i64::from(whole::<i32>(value, kind)?) as u64, out),
        (Kind::Int64, _) => encode_varint(whole::<i64>(value, kind)? as u64, out),
        (Kind::Sint32, _) => encode_varint(zigzag(whole::<i32>(value, kind)?.into()), out),
        (Kind::Sint64, _) => encode_varint(zigzag(whole(value, kind)?), out),
        (Kind::Uint32, _) => encode_varint(whole::<u32>(value, kind)?.into(), out),
        (Kind::Uint64, _) => encode_varint(whole(value, kind)?, out),
        (Kind::Fixed32, _) => out.extend(whole::<u32>(value, kind)?.to_le_bytes()),
        (Kind::Fixed64, _) => out.extend(whole::<u64>(value, kind)?.to_le_bytes()),
        (Kind::Sfixed32, _) => out.extend(whole::<i32>(value, kind)?.to_le_bytes()),
        (Kind::Sfixed64, _) => out.extend(whole::<i64>(value, kind)?.to_le_bytes()),
        _ => return Err(not_of_shape()),
    }
    Ok(())
}

fn counted(bytes: &[u8], out: &mut Vec<u8>) {
    encode_varint(bytes.len() as u64, out);
    out.extend_from_slice(bytes);
}

fn whole<T: TryFrom<i128>>(value: &Datum, kind: &Kind) -> Result<T> {
    let number = match value {
        Datum::Numeric(number) if number.scale() == 0 => number.mantissa(),
        _ => value.as_int().ok_or_else(not_of_shape)?.into(),
    };
    T::try_from(number).map_err(|_| out_of_range(format!("{number} is out of range for {kind:?}")))
}
