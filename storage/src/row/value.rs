//! Encoded values read one at a time, for when there is only one row and arrays would cost more
//! than they save.

use std::borrow::Cow;

use arrow::datatypes::DataType;

use super::decode::{mismatch, read_escaped, read_int};
use super::{END, NULL_LAST, PRESENT};
use crate::Result;

pub enum Value<'a> {
    Null,
    Bool(bool),
    Int16(i16),
    Int32(i32),
    Int64(i64),
    Float32(f32),
    Float64(f64),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    Fixed(&'a [u8]),
    /// A list's elements, or a struct's fields.
    Nested(Vec<Value<'a>>),
}

impl<'a> Value<'a> {
    /// Takes the value that `bytes` begins with.
    pub fn read(bytes: &mut &'a [u8], ty: &DataType) -> Result<Self> {
        Self::take(bytes, ty).ok_or_else(mismatch)
    }

    fn take(bytes: &mut &'a [u8], ty: &DataType) -> Option<Self> {
        let tag = *bytes.split_off_first()?;
        Some(match ty {
            _ if tag == NULL_LAST => Self::Null,
            DataType::Boolean => Self::Bool(tag != PRESENT),
            DataType::Int16 => Self::Int16(read_int(tag, bytes)?.try_into().ok()?),
            DataType::Int32 => Self::Int32(read_int(tag, bytes)?.try_into().ok()?),
            DataType::Int64 => Self::Int64(read_int(tag, bytes)?),
            DataType::Float32 => {
                let bits = i32::from_be_bytes(bytes.split_off(..4)?.try_into().ok()?);
                Self::Float32(f32::from_bits((bits ^ (!bits >> 31 | i32::MIN)) as u32))
            }
            DataType::Float64 => {
                let bits = i64::from_be_bytes(bytes.split_off(..8)?.try_into().ok()?);
                Self::Float64(f64::from_bits((bits ^ (!bits >> 63 | i64::MIN)) as u64))
            }
            DataType::Utf8 => Self::Text(match read_escaped(bytes)? {
                Cow::Borrowed(plain) => Cow::Borrowed(str::from_utf8(plain).ok()?),
                Cow::Owned(unescaped) => Cow::Owned(String::from_utf8(unescaped).ok()?),
            }),
            DataType::Binary => Self::Bytes(read_escaped(bytes)?),
            DataType::FixedSizeBinary(width) => Self::Fixed(bytes.split_off(..*width as usize)?),
            DataType::List(element) => {
                let mut elements = Vec::new();
                while *bytes.first()? != END {
                    elements.push(Self::take(bytes, element.data_type())?);
                }
                bytes.split_off_first();
                Self::Nested(elements)
            }
            DataType::Struct(fields) => {
                let members = fields.iter().map(|field| Self::take(bytes, field.data_type()));
                Self::Nested(members.collect::<Option<_>>()?)
            }
            _ => return None,
        })
    }
}
