//! The encoding of keys and rows: lossless, self-delimiting, and ordered as its values are.
//!
//! A row is its values one after another, each opening with a byte that tells NULL from the rest:
//!
//! | value | bytes |
//! |---|---|
//! | NULL | `FF`, or `00` where nulls sort first |
//! | boolean | `01` or `02` |
//! | integer | `80 + n` or, if negative, `7F - n`; then its `n` significant bytes |
//! | float | `01`, then its bits, flipped so as to sort |
//! | text, bytes | `01`, the bytes with `00` and `01` escaped as `01 01` and `01 02`, then `00` |
//! | fixed-width bytes | `01`, then the bytes |
//! | list | `01`, its elements, then `00` |
//! | struct | `01`, then its fields |
//!
//! A descending value has every byte inverted, and is only compared, never decoded.

mod decode;
mod encode;
mod value;

pub use decode::Decoder;
pub use encode::{Encoder, write_escaped, write_int};
pub use value::Value;

use arrow::array::ArrayRef;

const NULL_LAST: u8 = 0xFF;
const NULL_FIRST: u8 = 0x00;
const PRESENT: u8 = 0x01;
const END: u8 = 0x00;
const ESCAPE: u8 = 0x01;
const ZERO: u8 = 0x80;

/// Byte strings in one buffer.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Rows {
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Rows {
    /// Encodes `count` rows, in ascending order with nulls last.
    pub fn encode(columns: &[ArrayRef], count: usize) -> Self {
        Encoder::new(columns).rows(count)
    }

    /// With room for rows of that many bytes in all.
    pub fn with_room(bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes), ends: Vec::new() }
    }

    /// Makes room for that many more rows, of that many bytes in all.
    pub fn reserve(&mut self, rows: usize, bytes: usize) {
        self.ends.reserve(rows);
        self.bytes.reserve(bytes);
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn size(&self) -> usize {
        self.bytes.len() + self.ends.len() * size_of::<usize>()
    }

    #[inline]
    pub fn get(&self, index: usize) -> &[u8] {
        let start = if index == 0 { 0 } else { self.ends[index - 1] };
        &self.bytes[start..self.ends[index]]
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> + Clone {
        (0..self.len()).map(|index| self.get(index))
    }

    #[inline]
    pub fn push(&mut self, row: &[u8]) {
        self.push_with(|out| out.extend_from_slice(row));
    }

    /// Adds the row that `write` appends.
    #[inline]
    pub fn push_with(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        write(&mut self.bytes);
        self.ends.push(self.bytes.len());
    }

    /// Removes the last row.
    #[inline]
    pub fn pop(&mut self) {
        self.ends.pop();
        self.bytes.truncate(self.ends.last().copied().unwrap_or(0));
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.ends.clear();
    }
}

/// Sorts indexes by their keys, and those with equal keys by themselves.
///
/// A few bytes of each key are packed with its index into a number, so that comparisons touch no
/// other memory. Those that tie are then sorted by their next bytes.
pub fn sort_by_bytes<'a>(indexes: &mut [u32], key: impl Fn(u32) -> &'a [u8]) {
    /// The bytes of a key in a number. The next holds its length, and the last four its index.
    const STEP: usize = 11;
    /// So few are sorted sooner without packing.
    const FEW: usize = 8;

    let (mut packed, mut ties) = (Vec::<u128>::new(), Vec::new());
    let mut next = Some((0..indexes.len(), 0_usize));
    while let Some((range, depth)) = next.take().or_else(|| ties.pop()) {
        let (mut start, some) = (range.start, &mut indexes[range]);
        if some.len() <= FEW {
            some.sort_unstable_by_key(|&index| (&key(index)[depth..], index));
            continue;
        }
        packed.clear();
        packed.extend(some.iter().map(|&index| {
            let rest = &key(index)[depth..];
            let length = rest.len().min(STEP + 1) as u128;
            ((abbreviate(rest) >> 40) << 40) | (length << 32) | u128::from(index)
        }));
        packed.sort_unstable();
        some.iter_mut().zip(&packed).for_each(|(index, &number)| *index = number as u32);
        for tied in packed.chunk_by(|&a, &b| (a >> 32) == (b >> 32)) {
            if tied.len() > 1 && usize::from((tied[0] >> 32) as u8) > STEP {
                ties.push((start..start + tied.len(), depth + STEP));
            }
            start += tied.len();
        }
    }
}

/// The first 16 bytes as a number.
#[inline]
pub(crate) fn abbreviate(key: &[u8]) -> u128 {
    if let Some(head) = key.first_chunk() {
        return u128::from_be_bytes(*head);
    }
    let digits = key.iter().fold(0_u128, |digits, &byte| (digits << 8) | u128::from(byte));
    digits.unbounded_shl(128 - 8 * key.len() as u32)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::*;
    use arrow::buffer::{NullBuffer, OffsetBuffer};
    use arrow::compute::SortOptions;
    use arrow::datatypes::{Field, Int32Type};

    use super::*;

    const COUNT: usize = 120;

    fn some<T>(rng: &mut fastrand::Rng, make: impl Fn(&mut fastrand::Rng) -> T) -> Vec<Option<T>> {
        (0..COUNT).map(|_| (rng.u8(..6) > 0).then(|| make(rng))).collect()
    }

    fn nulls(rng: &mut fastrand::Rng) -> Option<NullBuffer> {
        Some((0..COUNT).map(|_| rng.u8(..6) > 0).collect())
    }

    fn structs(rng: &mut fastrand::Rng, members: &[ArrayRef]) -> ArrayRef {
        let field = |member: &ArrayRef| Field::new("", member.data_type().clone(), true);
        let (fields, members) = (members.iter().map(field).collect(), members.to_vec());
        Arc::new(StructArray::try_new_with_length(fields, members, nulls(rng), COUNT).unwrap())
    }

    fn lists(rng: &mut fastrand::Rng, elements: ArrayRef) -> ArrayRef {
        let field = Arc::new(Field::new_list_field(elements.data_type().clone(), true));
        let offsets = OffsetBuffer::from_lengths((0..COUNT).map(|row| row % 3));
        Arc::new(ListArray::new(field, offsets, elements, nulls(rng)))
    }

    fn columns() -> Vec<ArrayRef> {
        let rng = &mut fastrand::Rng::with_seed(7);
        let mut columns = flat_columns(rng);
        let empty = structs(rng, &[]);
        let members = [columns[0].clone(), empty.clone(), columns[6].clone(), columns[9].clone()];
        let full = structs(rng, &members);
        for nested in [empty, full, columns[9].clone()] {
            columns.extend([lists(rng, nested.clone()), nested]);
        }
        columns
    }

    fn flat_columns(rng: &mut fastrand::Rng) -> Vec<ArrayRef> {
        let floats = [f64::NEG_INFINITY, -1.5, -0.0, 0.0, 1e-300, 2.0, f64::INFINITY, f64::NAN];
        let bytes = |rng: &mut fastrand::Rng| -> Vec<u8> {
            (0..rng.usize(..4)).map(|_| [0, 1, 2, 0xFF][rng.usize(..4)]).collect()
        };
        let list = |rng: &mut fastrand::Rng| -> Vec<_> {
            (0..rng.usize(..3)).map(|_| Some(rng.i32(-2..2))).collect()
        };
        let fixed = some(rng, |rng| [rng.u8(..), rng.u8(..)]).into_iter();
        vec![
            Arc::new(BooleanArray::from(some(rng, |rng| rng.bool()))),
            Arc::new(Int16Array::from(some(rng, |rng| rng.i16(..) >> rng.u8(..16)))),
            Arc::new(Int32Array::from(some(rng, |rng| rng.i32(..) >> rng.u8(..32)))),
            Arc::new(Int64Array::from(some(rng, |rng| rng.i64(..) >> rng.u8(..64)))),
            Arc::new(Float32Array::from(some(rng, |rng| floats[rng.usize(..8)] as f32))),
            Arc::new(Float64Array::from(some(rng, |rng| floats[rng.usize(..8)]))),
            Arc::new(StringArray::from(some(rng, |rng| "é\u{1}".repeat(rng.usize(..3))))),
            Arc::new(BinaryArray::from_iter(some(rng, bytes))),
            Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(fixed, 2).unwrap()),
            Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(some(rng, list))),
        ]
    }

    #[test]
    fn rows_decode_to_what_was_encoded() {
        let columns = columns();
        let mut decoder = Decoder::new(columns.iter().map(|column| column.data_type()));
        for row in Rows::encode(&columns, COUNT).iter() {
            decoder.push(row).unwrap();
        }
        assert_eq!(decoder.finish(), columns);
    }

    #[test]
    fn single_values_take_just_their_own_bytes() {
        let columns = columns();
        for (row, mut bytes) in Rows::encode(&columns, COUNT).iter().enumerate() {
            for column in &columns {
                let value = Value::read(&mut bytes, column.data_type()).unwrap();
                assert_eq!(matches!(value, Value::Null), column.is_null(row));
            }
            assert!(bytes.is_empty());
        }
    }

    #[test]
    fn bytes_sort_as_their_values_do() {
        for column in columns() {
            for (descending, nulls_first) in itertools::iproduct!([false, true], [false, true]) {
                let options = SortOptions { descending, nulls_first };
                let rows = Encoder::sorted([(&column, options)]).rows(COUNT);
                // A NULL inside a value is the greatest, wherever the column's own NULLs go.
                let inner = SortOptions { descending, nulls_first: descending };
                let values = make_comparator(&column, &column, inner).unwrap();
                let whole = make_comparator(&column, &column, options).unwrap();
                let compare = |a: usize, b: usize| {
                    if column.is_valid(a) && column.is_valid(b) {
                        values(a, b)
                    } else {
                        whole(a, b)
                    }
                };
                for (a, b) in itertools::iproduct!(0..COUNT, 0..COUNT) {
                    assert_eq!(rows.get(a).cmp(rows.get(b)), compare(a, b), "{column:?} {a} {b}");
                }
            }
        }
    }

    #[test]
    fn indexes_sort_by_their_keys_and_then_by_themselves() {
        let rng = &mut fastrand::Rng::with_seed(7);
        for count in [0, 1, 8, 9, 100, 3000] {
            // Mostly zeros, so that keys tie for long, and begin one another.
            let mut key = || -> Vec<u8> {
                (0..rng.usize(..40)).map(|_| u8::from(rng.u8(..20) == 0)).collect()
            };
            let keys: Vec<_> = (0..count).map(|_| key()).collect();
            let mut expected: Vec<u32> = (0..count).collect();
            let mut indexes = expected.clone();
            expected.sort_by_key(|&index| &keys[index as usize]);
            rng.shuffle(&mut indexes);
            sort_by_bytes(&mut indexes, |index| keys[index as usize].as_slice());
            assert_eq!(indexes, expected);
        }
    }

    #[test]
    fn fuzzed_rows_read_alike_in_both_ways_and_encode_again() {
        let columns = columns();
        let encoded = |column: &ArrayRef| Rows::encode(std::slice::from_ref(column), column.len());
        let mut samples = Vec::new();
        for column in &columns {
            samples.extend(encoded(column).iter().map(|row| (column.data_type(), row.to_vec())));
        }
        crate::fuzz::run(&samples, |&ty, bytes| {
            let decoded = |bytes: &[u8]| {
                let mut decoder = Decoder::new([ty]);
                decoder.push(bytes).ok().map(|()| encoded(&decoder.finish()[0]).get(0).to_vec())
            };
            let plain = decoded(bytes);
            assert_eq!(plain.is_some(), Value::read(&mut &*bytes, ty).is_ok());
            assert_eq!(plain.as_deref().and_then(decoded), plain);
        });
    }

    #[test]
    fn a_truncated_row_is_an_error() {
        let columns = columns();
        let rows = Rows::encode(&columns, COUNT);
        for length in 0..rows.get(0).len() {
            let mut decoder = Decoder::new(columns.iter().map(|column| column.data_type()));
            assert!(decoder.push(&rows.get(0)[..length]).is_err());
        }
    }
}
