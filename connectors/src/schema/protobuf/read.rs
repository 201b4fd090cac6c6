//! Bytes to values.
//!
//! A field may come more than once, and a message that does is merged with itself. So the first
//! pass only gathers what is on the wire into each message's slots, with NULL for what is absent.
//! The second turns the slots, in place, into values of their SQL types.

use std::mem::{replace, take};

use prost_reflect::Kind;
use prost_reflect::prost::DecodeError;
use prost_reflect::prost::encoding::{
    DecodeContext, WireType, decode_key, decode_varint, skip_field,
};
use weir_types::{Datum, Result, SqlError, SqlState, Type, Zone, json, text};

use super::known::Known;
use super::layout::{Arity, Item, Member, Message, NULL_FLAG_OFFSET, unsigned};
use super::{check_depth, invalid, not_of_shape, out_of_range, unzigzag};

/// In a repeated field's slot, it says that the field's null flag is set.
const FLAGGED: Datum = Datum::Bool(true);

pub fn read(messages: &[Message], mut bytes: &[u8]) -> Result<Datum> {
    let (mut reader, root) = (Reader { messages, size: 0 }, &messages[0]);
    let mut slots = vec![Datum::Null; root.width];
    reader.gather(root, &mut slots, &mut bytes, None, 0)?;
    reader.row(root, slots, false).map(Datum::Array)
}

struct Reader<'a> {
    messages: &'a [Message],
    /// Of the values so far. An empty message is two bytes, but has a slot for every field.
    size: usize,
}

impl Reader<'_> {
    fn spend(&mut self, bytes: usize) -> Result<()> {
        self.size += bytes;
        text::check_size(self.size).map_err(|error| {
            let limit = text::MAX_VALUE_BYTES >> 20;
            SqlError::new(error.code, format!("the record's values take over {limit} MiB"))
        })
    }

    /// Reads to the end of `bytes`, or to the end of the group that has this number.
    fn gather(
        &mut self,
        message: &Message,
        slots: &mut [Datum],
        bytes: &mut &[u8],
        group: Option<u32>,
        depth: usize,
    ) -> Result<()> {
        check_depth(depth)?;
        while !bytes.is_empty() {
            let (number, wire) = decode_key(bytes).map_err(malformed)?;
            if wire == WireType::EndGroup && group == Some(number) {
                return Ok(());
            }
            if let Some(at) = message.position(number) {
                let member = &message.members[at];
                // A oneof's slot has the position of its last member, which the next displaces.
                if let Some(oneof) = member.oneof
                    && let Datum::Int8(last) = replace(&mut slots[oneof], Datum::Int8(at as i64))
                    && last as usize != at
                {
                    slots[last as usize] = Datum::Null;
                }
                let gathered = self.gather_field(member, &mut slots[at], wire, bytes, depth);
                gathered.map_err(|error| member.blame(error))?;
            } else if wire == WireType::Varint
                && let Some(at) = message.position(number.wrapping_sub(NULL_FLAG_OFFSET))
                && message.members[at].has_null_flag
            {
                if varint(bytes)? != 0 && slots[at].is_null() {
                    slots[at] = FLAGGED;
                }
            } else {
                skip_field(wire, number, bytes, DecodeContext::default()).map_err(malformed)?;
            }
        }
        if group.is_some() { Err(cut_short()) } else { Ok(()) }
    }

    fn gather_field(
        &mut self,
        member: &Member,
        slot: &mut Datum,
        wire: WireType,
        bytes: &mut &[u8],
        depth: usize,
    ) -> Result<()> {
        let is_list = member.arity.is_repeated();
        let packable = !matches!(member.wire, WireType::LengthDelimited | WireType::StartGroup);
        let packed = is_list && packable && wire == WireType::LengthDelimited;
        if wire != member.wire && !packed {
            let wanted = member.wire as u8;
            return Err(invalid(format!("has wire type {}, not {wanted}", wire as u8)));
        }
        if !is_list {
            *slot = self.gather_item(member, take(slot), bytes, depth)?;
            return Ok(());
        }
        let mut items = into_vec(take(slot));
        if packed {
            let mut run = delimited(bytes)?;
            while !run.is_empty() {
                self.spend(size_of::<Datum>())?;
                items.push(self.gather_item(member, Datum::Null, &mut run, depth)?);
            }
        } else {
            self.spend(size_of::<Datum>())?;
            items.push(self.gather_item(member, Datum::Null, bytes, depth)?);
        }
        *slot = Datum::Array(items);
        Ok(())
    }

    fn gather_item(
        &mut self,
        member: &Member,
        earlier: Datum,
        bytes: &mut &[u8],
        depth: usize,
    ) -> Result<Datum> {
        let messages = self.messages;
        let message = match &member.item {
            Item::Message(at) => &messages[*at],
            Item::Enum(_) => return scalar(&Kind::Int32, bytes),
            Item::Scalar(kind) => {
                let value = scalar(kind, bytes)?;
                return self.spend(value.heap_size()).map(|()| value);
            }
        };
        let mut slots = match earlier {
            Datum::Array(slots) => slots,
            _ => {
                self.spend(message.width * size_of::<Datum>())?;
                vec![Datum::Null; message.width]
            }
        };
        if member.wire == WireType::StartGroup {
            self.gather(message, &mut slots, bytes, Some(member.number), depth + 1)?;
        } else {
            self.gather(message, &mut slots, &mut delimited(bytes)?, None, depth + 1)?;
        }
        Ok(Datum::Array(slots))
    }

    /// `in_json` is whether the message is, or is in, a `jsonb` value.
    fn row(
        &mut self,
        message: &Message,
        mut slots: Vec<Datum>,
        in_json: bool,
    ) -> Result<Vec<Datum>> {
        slots.truncate(message.members.len());
        for (slot, member) in slots.iter_mut().zip(&message.members) {
            if in_json {
                self.spend(member.name.len())?;
            }
            *slot = self.field(member, take(slot), in_json).map_err(|error| member.blame(error))?;
        }
        Ok(slots)
    }

    fn field(&mut self, member: &Member, slot: Datum, in_json: bool) -> Result<Datum> {
        if !member.arity.is_repeated() {
            return match slot {
                Datum::Null if member.arity == Arity::Required => {
                    Err(SqlError::new(SqlState::NOT_NULL_VIOLATION, "is required, and missing"))
                }
                Datum::Null if member.default.is_null() => Ok(Datum::Null),
                Datum::Null => self.item(member, member.default.clone(), in_json),
                gathered => self.item(member, gathered, in_json),
            };
        }
        if slot == FLAGGED {
            return Ok(Datum::Null);
        }
        let mut items = into_vec(slot);
        for item in &mut items {
            *item = self.item(member, take(item), in_json)?;
        }
        if member.arity != Arity::Map {
            return Ok(Datum::Array(items));
        }
        let entries = items.into_iter().flat_map(|entry| <[Datum; 2]>::try_from(into_vec(entry)));
        Ok(Datum::map(entries.map(|[key, value]| (key, value))))
    }

    fn item(&mut self, member: &Member, gathered: Datum, in_json: bool) -> Result<Datum> {
        let messages = self.messages;
        let value = match (&member.item, gathered) {
            (Item::Message(at), Datum::Array(slots)) => {
                self.message(&messages[*at], slots, member.cyclic, in_json)?
            }
            (Item::Enum(labels), Datum::Int4(number)) => {
                let name = labels.names.get(&number).cloned().unwrap_or_else(|| number.to_string());
                self.spend(name.len())?;
                Datum::Text(name)
            }
            (_, scalar) => scalar,
        };
        let Some(ty) = &member.refined else { return Ok(value) };
        let refined = refine(value, ty)?;
        self.spend(refined.heap_size()).map(|()| refined)
    }

    fn message(
        &mut self,
        message: &Message,
        slots: Vec<Datum>,
        cyclic: bool,
        in_json: bool,
    ) -> Result<Datum> {
        let is_json = cyclic || message.known.is_some_and(Known::is_json);
        let fields = self.row(message, slots, in_json || is_json)?;
        let value = match message.known {
            Some(known) => known.value(fields, &message.row)?,
            None if cyclic => {
                let mut out = String::new();
                json::write(&Datum::Array(fields), &message.row, Zone::default(), &mut out);
                Datum::Text(out)
            }
            None => Datum::Array(fields),
        };
        if !is_json || in_json {
            return Ok(value);
        }
        // Only the outermost JSON value is normalized, since that takes in all of the others.
        let written = value.as_text().ok_or_else(not_of_shape)?;
        let normal = json::normalize(written)?;
        self.spend(normal.len()).map(|()| Datum::Text(normal))
    }
}

fn refine(value: Datum, ty: &Type) -> Result<Datum> {
    match (value, ty) {
        (Datum::Int4(number), _) => {
            number.try_into().map(Datum::Int2).map_err(|_| SqlError::out_of_range(ty))
        }
        (Datum::Numeric(number), Type::Numeric(Some((precision, scale)))) => {
            let fitted = number.fit(*precision, *scale).ok().filter(|fitted| *fitted == number);
            let misfit = || out_of_range(format!("{number} does not fit its schema's {ty}"));
            fitted.map(Datum::Numeric).ok_or_else(misfit)
        }
        (Datum::Text(written), _) => text::parse(&written, ty, Zone::default()),
        (value, _) => Ok(value),
    }
}

/// A varint that is too wide for its field is refused, where other readers keep its low bits.
fn scalar(kind: &Kind, bytes: &mut &[u8]) -> Result<Datum> {
    let too_wide = |number: i64| out_of_range(format!("{number} does not fit in 32 bits"));
    let narrow = |number: i64| number.try_into().map(Datum::Int4).map_err(|_| too_wide(number));
    Ok(match kind {
        Kind::Bool => Datum::Bool(varint(bytes)? != 0),
        Kind::Int32 => narrow(varint(bytes)? as i64)?,
        Kind::Sint32 => narrow(unzigzag(varint(bytes)?))?,
        Kind::Int64 => Datum::Int8(varint(bytes)? as i64),
        Kind::Sint64 => Datum::Int8(unzigzag(varint(bytes)?)),
        Kind::Uint32 => match varint(bytes)? as i64 {
            number @ 0..=0xffff_ffff => Datum::Int8(number),
            number => return Err(too_wide(number)),
        },
        Kind::Uint64 => unsigned(varint(bytes)?),
        Kind::Fixed32 => Datum::Int8(u32::from_le_bytes(fixed(bytes)?).into()),
        Kind::Fixed64 => unsigned(u64::from_le_bytes(fixed(bytes)?)),
        Kind::Sfixed32 => Datum::Int4(i32::from_le_bytes(fixed(bytes)?)),
        Kind::Sfixed64 => Datum::Int8(i64::from_le_bytes(fixed(bytes)?)),
        Kind::Float => Datum::Float4(f32::from_le_bytes(fixed(bytes)?)),
        Kind::Double => Datum::Float8(f64::from_le_bytes(fixed(bytes)?)),
        Kind::String => text::from_utf8(delimited(bytes)?)?.into(),
        Kind::Bytes => Datum::Bytes(delimited(bytes)?.to_vec()),
        Kind::Message(_) | Kind::Enum(_) => return Err(not_of_shape()),
    })
}

fn varint(bytes: &mut &[u8]) -> Result<u64> {
    decode_varint(bytes).map_err(malformed)
}

fn fixed<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N]> {
    let (head, rest) = bytes.split_first_chunk().ok_or_else(cut_short)?;
    *bytes = rest;
    Ok(*head)
}

fn delimited<'a>(bytes: &mut &'a [u8]) -> Result<&'a [u8]> {
    let length = usize::try_from(varint(bytes)?).map_err(|_| cut_short())?;
    bytes.split_off(..length).ok_or_else(cut_short)
}

/// What a slot has gathered, which is nothing if it is absent.
fn into_vec(slot: Datum) -> Vec<Datum> {
    match slot {
        Datum::Array(items) => items,
        _ => Vec::new(),
    }
}

fn cut_short() -> SqlError {
    invalid("the Protobuf message is cut short")
}

fn malformed(error: DecodeError) -> SqlError {
    invalid(error.to_string())
}
