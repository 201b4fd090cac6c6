//! Arrow arrays to encoded rows.

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, FixedSizeBinaryArray, ListArray};
use arrow::buffer::NullBuffer;
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type};

use super::{END, ESCAPE, NULL_FIRST, NULL_LAST, PRESENT, Rows, ZERO};

const ASCENDING: SortOptions = SortOptions { descending: false, nulls_first: false };

pub struct Encoder<'a> {
    columns: Vec<Column<'a>>,
}

impl<'a> Encoder<'a> {
    pub fn new(columns: impl IntoIterator<Item = &'a ArrayRef>) -> Self {
        Self::sorted(columns.into_iter().map(|column| (column, ASCENDING)))
    }

    pub fn sorted(columns: impl IntoIterator<Item = (&'a ArrayRef, SortOptions)>) -> Self {
        let columns = columns.into_iter().map(|(array, order)| Column::new(array, order).plain());
        Self { columns: columns.collect() }
    }

    #[inline]
    pub fn write(&self, row: usize, out: &mut Vec<u8>) {
        self.columns.iter().for_each(|column| column.write(row, out));
    }

    pub fn rows(&self, count: usize) -> Rows {
        let bytes = Vec::with_capacity(self.columns.iter().map(|column| column.room(count)).sum());
        let mut rows = Rows { bytes, ends: Vec::with_capacity(count) };
        (0..count).for_each(|row| rows.push_with(|out| self.write(row, out)));
        rows
    }
}

struct Column<'a> {
    values: Values<'a>,
    nulls: Option<&'a NullBuffer>,
    order: SortOptions,
}

enum Values<'a> {
    Bool(&'a BooleanArray),
    Int16(&'a [i16]),
    Int32(&'a [i32]),
    Int64(&'a [i64]),
    Float32(&'a [f32]),
    Float64(&'a [f64]),
    /// Text or bytes: where each value starts, and all of them.
    Bytes(&'a [i32], &'a [u8]),
    /// The same, with nothing to escape.
    Plain(&'a [i32], &'a [u8]),
    Fixed(&'a FixedSizeBinaryArray),
    List(&'a ListArray, Box<Column<'a>>),
    Struct(Vec<Column<'a>>),
}

impl<'a> Column<'a> {
    fn new(array: &'a ArrayRef, order: SortOptions) -> Self {
        let values = match array.data_type() {
            DataType::Boolean => Values::Bool(array.as_boolean()),
            DataType::Int16 => Values::Int16(array.as_primitive::<Int16Type>().values()),
            DataType::Int32 => Values::Int32(array.as_primitive::<Int32Type>().values()),
            DataType::Int64 => Values::Int64(array.as_primitive::<Int64Type>().values()),
            DataType::Float32 => Values::Float32(array.as_primitive::<Float32Type>().values()),
            DataType::Float64 => Values::Float64(array.as_primitive::<Float64Type>().values()),
            DataType::Utf8 => {
                let text = array.as_string::<i32>();
                Values::Bytes(text.value_offsets(), text.value_data())
            }
            DataType::Binary => {
                let bytes = array.as_binary::<i32>();
                Values::Bytes(bytes.value_offsets(), bytes.value_data())
            }
            DataType::FixedSizeBinary(_) => Values::Fixed(array.as_fixed_size_binary()),
            DataType::List(_) => {
                let list = array.as_list::<i32>();
                Values::List(list, Box::new(Column::new(list.values(), ASCENDING)))
            }
            DataType::Struct(_) => {
                let members = array.as_struct().columns().iter();
                Values::Struct(members.map(|member| Column::new(member, ASCENDING)).collect())
            }
            other => unreachable!("{other} has no row encoding"),
        };
        Self { values, nulls: array.nulls(), order }
    }

    /// Looks for what must be escaped once, rather than in each value.
    fn plain(mut self) -> Self {
        if let Values::Bytes(offsets, data) = self.values
            && memchr::memchr2(END, ESCAPE, between(offsets, data, 0, offsets.len() - 1)).is_none()
        {
            self.values = Values::Plain(offsets, data);
        }
        self
    }

    /// About the most that its first `count` values take.
    fn room(&self, count: usize) -> usize {
        match self.values {
            Values::Bytes(offsets, data) | Values::Plain(offsets, data) => {
                between(offsets, data, 0, count).len() + 2 * count
            }
            Values::Fixed(values) => count * (1 + values.value_length() as usize),
            _ => count * 9,
        }
    }

    /// Small enough to be part of its caller, so that a NULL or a bigint costs no call.
    #[inline(always)]
    fn write(&self, row: usize, out: &mut Vec<u8>) {
        if self.nulls.is_some_and(|nulls| nulls.is_null(row)) {
            return out.push(if self.order.nulls_first { NULL_FIRST } else { NULL_LAST });
        }
        match self.values {
            Values::Int64(values) if !self.order.descending => write_int(values[row], out),
            _ => self.write_present(row, out),
        }
    }

    fn write_present(&self, row: usize, out: &mut Vec<u8>) {
        let start = out.len();
        match &self.values {
            Values::Bool(values) => out.push(PRESENT + u8::from(values.value(row))),
            Values::Int16(values) => write_int(values[row].into(), out),
            Values::Int32(values) => write_int(values[row].into(), out),
            Values::Int64(values) => write_int(values[row], out),
            Values::Float32(values) => {
                let bits = values[row].to_bits() as i32;
                write_fixed(&(bits ^ (bits >> 31 | i32::MIN)).to_be_bytes(), out);
            }
            Values::Float64(values) => {
                let bits = values[row].to_bits() as i64;
                write_fixed(&(bits ^ (bits >> 63 | i64::MIN)).to_be_bytes(), out);
            }
            Values::Bytes(offsets, data) => {
                write_escaped(between(offsets, data, row, row + 1), out)
            }
            Values::Plain(offsets, data) => {
                write_fixed(between(offsets, data, row, row + 1), out);
                out.push(END);
            }
            Values::Fixed(values) => write_fixed(values.value(row), out),
            Values::List(list, elements) => {
                out.push(PRESENT);
                let offsets = list.value_offsets();
                (offsets[row]..offsets[row + 1]).for_each(|at| elements.write(at as usize, out));
                out.push(END);
            }
            Values::Struct(members) => {
                out.push(PRESENT);
                members.iter().for_each(|member| member.write(row, out));
            }
        }
        if self.order.descending {
            out[start..].iter_mut().for_each(|byte| *byte = !*byte);
        }
    }
}

/// Appends an integer of any width.
#[inline]
pub fn write_int(value: i64, out: &mut Vec<u8>) {
    let magnitude = if value < 0 { !value } else { value };
    let length = 8 - (magnitude.leading_zeros() / 8) as u8;
    out.push(if value < 0 { ZERO - 1 - length } else { ZERO + length });
    // All eight bytes are one store, where a varying number of them would be a call.
    let end = out.len() + usize::from(length);
    out.extend_from_slice(&value.unbounded_shl(64 - 8 * u32::from(length)).to_be_bytes());
    out.truncate(end);
}

/// The bytes of the values from row `start` up to row `end`.
#[inline]
fn between<'a>(offsets: &[i32], data: &'a [u8], start: usize, end: usize) -> &'a [u8] {
    &data[offsets[start] as usize..offsets[end] as usize]
}

#[inline]
fn write_fixed(bytes: &[u8], out: &mut Vec<u8>) {
    out.push(PRESENT);
    out.extend_from_slice(bytes);
}

/// Appends text or bytes.
#[inline]
pub fn write_escaped(mut bytes: &[u8], out: &mut Vec<u8>) {
    out.push(PRESENT);
    while let Some(at) = memchr::memchr2(END, ESCAPE, bytes) {
        out.extend_from_slice(&bytes[..at]);
        out.extend_from_slice(&[ESCAPE, bytes[at] + 1]);
        bytes = &bytes[at + 1..];
    }
    out.extend_from_slice(bytes);
    out.push(END);
}
