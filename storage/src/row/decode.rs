//! Encoded rows to Arrow arrays.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryBuilder, BooleanBuilder, FixedSizeBinaryBuilder, Float32Builder,
    Float64Builder, Int16Builder, Int32Builder, Int64Builder, ListArray, NullBufferBuilder,
    StringBuilder, StructArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, FieldRef, Fields};

use super::{END, ESCAPE, NULL_LAST, PRESENT, ZERO};
use crate::{Error, Result};

pub struct Decoder {
    columns: Vec<Column>,
}

impl Decoder {
    pub fn new<'a>(types: impl IntoIterator<Item = &'a DataType>) -> Self {
        Self { columns: types.into_iter().map(Column::new).collect() }
    }

    /// Adds the row that `bytes` begins with. After an error the decoder is of no further use.
    #[inline]
    pub fn push(&mut self, mut bytes: &[u8]) -> Result<()> {
        self.columns.iter_mut().try_for_each(|column| column.read(&mut bytes)).ok_or_else(mismatch)
    }

    /// As `push`, for a row that may be older than its last columns. `padding` has the encoded
    /// values that the very last of those then have, and any before them are NULL.
    #[inline]
    pub fn push_padded<'a>(&mut self, mut bytes: &'a [u8], padding: &'a [Vec<u8>]) -> Result<()> {
        let unpadded = self.columns.len() - padding.len();
        let read = self.columns.iter_mut().enumerate().try_for_each(|(at, column)| {
            if bytes.is_empty() {
                bytes =
                    if at < unpadded { &[NULL_LAST] } else { padding[at - unpadded].as_slice() };
            }
            column.read(&mut bytes)
        });
        read.ok_or_else(mismatch)
    }

    /// Takes the rows so far.
    pub fn finish(&mut self) -> Vec<ArrayRef> {
        self.columns.iter_mut().map(Column::finish).collect()
    }
}

pub(super) fn mismatch() -> Error {
    Error::corrupt("a row does not match its columns")
}

enum Column {
    Bool(BooleanBuilder),
    Int16(Int16Builder),
    Int32(Int32Builder),
    Int64(Int64Builder),
    Float32(Float32Builder),
    Float64(Float64Builder),
    Text(StringBuilder),
    Bytes(BinaryBuilder),
    Fixed(FixedSizeBinaryBuilder, usize),
    List { field: FieldRef, elements: Box<Column>, lengths: Vec<usize>, nulls: NullBufferBuilder },
    Struct { fields: Fields, members: Vec<Column>, nulls: NullBufferBuilder },
}

impl Column {
    fn new(ty: &DataType) -> Self {
        match ty {
            DataType::Boolean => Self::Bool(BooleanBuilder::with_capacity(0)),
            DataType::Int16 => Self::Int16(Int16Builder::with_capacity(0)),
            DataType::Int32 => Self::Int32(Int32Builder::with_capacity(0)),
            DataType::Int64 => Self::Int64(Int64Builder::with_capacity(0)),
            DataType::Float32 => Self::Float32(Float32Builder::with_capacity(0)),
            DataType::Float64 => Self::Float64(Float64Builder::with_capacity(0)),
            DataType::Utf8 => Self::Text(StringBuilder::with_capacity(0, 0)),
            DataType::Binary => Self::Bytes(BinaryBuilder::with_capacity(0, 0)),
            DataType::FixedSizeBinary(width) => {
                Self::Fixed(FixedSizeBinaryBuilder::with_capacity(0, *width), *width as usize)
            }
            DataType::List(field) => Self::List {
                field: field.clone(),
                elements: Box::new(Self::new(field.data_type())),
                lengths: Vec::new(),
                nulls: NullBufferBuilder::new(0),
            },
            DataType::Struct(fields) => Self::Struct {
                fields: fields.clone(),
                members: fields.iter().map(|field| Self::new(field.data_type())).collect(),
                nulls: NullBufferBuilder::new(0),
            },
            other => unreachable!("{other} has no row encoding"),
        }
    }

    #[inline]
    fn read(&mut self, bytes: &mut &[u8]) -> Option<()> {
        let tag = *bytes.split_off_first()?;
        if tag == NULL_LAST {
            self.push_null();
            return Some(());
        }
        match self {
            Self::Bool(out) => out.append_value(tag != PRESENT),
            Self::Int16(out) => out.append_value(read_int(tag, bytes)?.try_into().ok()?),
            Self::Int32(out) => out.append_value(read_int(tag, bytes)?.try_into().ok()?),
            Self::Int64(out) => out.append_value(read_int(tag, bytes)?),
            Self::Float32(out) => {
                let bits = i32::from_be_bytes(bytes.split_off(..4)?.try_into().ok()?);
                out.append_value(f32::from_bits((bits ^ (!bits >> 31 | i32::MIN)) as u32));
            }
            Self::Float64(out) => {
                let bits = i64::from_be_bytes(bytes.split_off(..8)?.try_into().ok()?);
                out.append_value(f64::from_bits((bits ^ (!bits >> 63 | i64::MIN)) as u64));
            }
            Self::Text(out) => out.append_value(str::from_utf8(&read_escaped(bytes)?).ok()?),
            Self::Bytes(out) => out.append_value(read_escaped(bytes)?),
            Self::Fixed(out, width) => out.append_value(bytes.split_off(..*width)?).ok()?,
            Self::List { elements, lengths, nulls, .. } => {
                let mut length = 0;
                while *bytes.first()? != END {
                    elements.read(bytes)?;
                    length += 1;
                }
                bytes.split_off_first();
                lengths.push(length);
                nulls.append_non_null();
            }
            Self::Struct { members, nulls, .. } => {
                members.iter_mut().try_for_each(|member| member.read(bytes))?;
                nulls.append_non_null();
            }
        }
        Some(())
    }

    fn push_null(&mut self) {
        match self {
            Self::Bool(out) => out.append_null(),
            Self::Int16(out) => out.append_null(),
            Self::Int32(out) => out.append_null(),
            Self::Int64(out) => out.append_null(),
            Self::Float32(out) => out.append_null(),
            Self::Float64(out) => out.append_null(),
            Self::Text(out) => out.append_null(),
            Self::Bytes(out) => out.append_null(),
            Self::Fixed(out, _) => out.append_null(),
            Self::List { lengths, nulls, .. } => {
                lengths.push(0);
                nulls.append_null();
            }
            Self::Struct { members, nulls, .. } => {
                members.iter_mut().for_each(Self::push_null);
                nulls.append_null();
            }
        }
    }

    fn finish(&mut self) -> ArrayRef {
        match self {
            Self::Bool(out) => Arc::new(out.finish()),
            Self::Int16(out) => Arc::new(out.finish()),
            Self::Int32(out) => Arc::new(out.finish()),
            Self::Int64(out) => Arc::new(out.finish()),
            Self::Float32(out) => Arc::new(out.finish()),
            Self::Float64(out) => Arc::new(out.finish()),
            Self::Text(out) => Arc::new(out.finish()),
            Self::Bytes(out) => Arc::new(out.finish()),
            Self::Fixed(out, _) => Arc::new(out.finish()),
            Self::List { field, elements, lengths, nulls } => {
                let offsets = OffsetBuffer::from_lengths(lengths.drain(..));
                Arc::new(ListArray::new(field.clone(), offsets, elements.finish(), nulls.finish()))
            }
            Self::Struct { fields, members, nulls } => {
                let (rows, members) = (nulls.len(), members.iter_mut().map(Self::finish).collect());
                let array =
                    StructArray::try_new_with_length(fields.clone(), members, nulls.finish(), rows);
                Arc::new(array.expect("fields of one length"))
            }
        }
    }
}

#[inline]
pub(super) fn read_int(tag: u8, bytes: &mut &[u8]) -> Option<i64> {
    let (length, sign) = if tag >= ZERO { (tag - ZERO, 0) } else { (ZERO - 1 - tag, -1) };
    let digits = bytes.split_off(..usize::from(length))?;
    Some(digits.iter().fold(sign, |value, &byte| value << 8 | i64::from(byte)))
}

#[inline]
pub(super) fn read_escaped<'a>(bytes: &mut &'a [u8]) -> Option<Cow<'a, [u8]>> {
    let mut unescaped = Vec::new();
    loop {
        let plain = bytes.split_off(..memchr::memchr2(END, ESCAPE, bytes)?)?;
        let ended = *bytes.split_off_first()? == END;
        if ended && unescaped.is_empty() {
            return Some(Cow::Borrowed(plain));
        }
        unescaped.extend_from_slice(plain);
        if ended {
            return Some(Cow::Owned(unescaped));
        }
        unescaped.push(bytes.split_off_first()?.wrapping_sub(1));
    }
}
