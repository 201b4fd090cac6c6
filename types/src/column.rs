//! Moves values between [`Datum`]s and Arrow arrays, and arrays into batches.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryBuilder, BooleanBuilder, FixedSizeBinaryBuilder,
    Float32Builder, Float64Builder, Int16Builder, Int32Builder, Int64Builder, ListArray,
    NullBufferBuilder, RecordBatch, RecordBatchOptions, StringBuilder, StructArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{
    DataType, Field, Fields, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type, Schema,
    SchemaRef,
};

use crate::{Datum, Interval, Numeric, Type};

/// The value at `row` of an array that [`Type::arrow`] describes.
pub fn get(array: &dyn Array, row: usize) -> Datum {
    if array.is_null(row) {
        return Datum::Null;
    }
    match array.data_type() {
        DataType::Boolean => Datum::Bool(array.as_boolean().value(row)),
        DataType::Int16 => Datum::Int2(array.as_primitive::<Int16Type>().value(row)),
        DataType::Int32 => Datum::Int4(array.as_primitive::<Int32Type>().value(row)),
        DataType::Int64 => Datum::Int8(array.as_primitive::<Int64Type>().value(row)),
        DataType::Float32 => Datum::Float4(array.as_primitive::<Float32Type>().value(row)),
        DataType::Float64 => Datum::Float8(array.as_primitive::<Float64Type>().value(row)),
        DataType::Utf8 => array.as_string::<i32>().value(row).into(),
        DataType::Binary => Datum::Bytes(array.as_binary::<i32>().value(row).to_vec()),
        DataType::FixedSizeBinary(_) => match array.as_fixed_size_binary().value(row) {
            bytes if bytes.len() == Numeric::WIDTH => Numeric::from_bytes(bytes).into(),
            bytes => Interval::from_bytes(bytes).into(),
        },
        DataType::List(_) => Datum::Array(datums(&array.as_list::<i32>().value(row))),
        DataType::Struct(_) => {
            Datum::Array(array.as_struct().columns().iter().map(|field| get(field, row)).collect())
        }
        other => unreachable!("no SQL type is held as {other}"),
    }
}

pub fn datums(array: &dyn Array) -> Vec<Datum> {
    (0..array.len()).map(|row| get(array, row)).collect()
}

pub fn row(batch: &RecordBatch, row: usize) -> Vec<Datum> {
    batch.columns().iter().map(|array| get(array, row)).collect()
}

/// An array of the given values.
pub fn build<'a>(ty: &Type, values: impl IntoIterator<Item = &'a Datum>) -> ArrayRef {
    let mut builder = Builder::new(ty);
    values.into_iter().for_each(|value| builder.push(value));
    builder.finish()
}

pub fn schema(types: impl IntoIterator<Item = DataType>) -> SchemaRef {
    Arc::new(Schema::new(fields(types)))
}

/// Columns and the fields of structs are known by position, so they have no names of their own.
pub fn fields(types: impl IntoIterator<Item = DataType>) -> Fields {
    let field = |(index, ty): (usize, _)| Field::new(index.to_string(), ty, true);
    types.into_iter().enumerate().map(field).collect()
}

/// An array of `rows` structs, which may have no fields.
pub fn structs(members: Vec<ArrayRef>, nulls: Option<NullBuffer>, rows: usize) -> ArrayRef {
    let fields = fields(members.iter().map(|array| array.data_type().clone()));
    let array = StructArray::try_new_with_length(fields, members, nulls, rows);
    Arc::new(array.expect("fields of one length"))
}

/// A batch of `rows` rows, which may have no columns.
pub fn batch(columns: Vec<ArrayRef>, rows: usize) -> RecordBatch {
    let schema = schema(columns.iter().map(|array| array.data_type().clone()));
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(schema, columns, &options).expect("columns of one length")
}

/// A batch of the given rows.
pub fn batch_of_rows<R: AsRef<[Datum]>>(types: &[Type], rows: &[R]) -> RecordBatch {
    let column = |(index, ty)| build(ty, rows.iter().map(|row| &row.as_ref()[index]));
    batch(types.iter().enumerate().map(column).collect(), rows.len())
}

/// Builds an array of one type from values of that type.
pub enum Builder {
    Bool(BooleanBuilder),
    Int2(Int16Builder),
    Int4(Int32Builder),
    Int8(Int64Builder),
    Float4(Float32Builder),
    Float8(Float64Builder),
    Text(StringBuilder),
    Bytes(BinaryBuilder),
    Fixed(FixedSizeBinaryBuilder),
    Array { elements: Box<Builder>, lengths: Vec<usize>, nulls: NullBufferBuilder },
    Struct { members: Vec<Builder>, nulls: NullBufferBuilder },
}

impl Builder {
    pub fn new(ty: &Type) -> Self {
        Self::of(&ty.arrow())
    }

    fn of(ty: &DataType) -> Self {
        match ty {
            DataType::Boolean => Self::Bool(BooleanBuilder::with_capacity(0)),
            DataType::Int16 => Self::Int2(Int16Builder::with_capacity(0)),
            DataType::Int32 => Self::Int4(Int32Builder::with_capacity(0)),
            DataType::Int64 => Self::Int8(Int64Builder::with_capacity(0)),
            DataType::Float32 => Self::Float4(Float32Builder::with_capacity(0)),
            DataType::Float64 => Self::Float8(Float64Builder::with_capacity(0)),
            DataType::Binary => Self::Bytes(BinaryBuilder::with_capacity(0, 0)),
            DataType::FixedSizeBinary(width) => {
                Self::Fixed(FixedSizeBinaryBuilder::with_capacity(0, *width))
            }
            DataType::List(element) => Self::Array {
                elements: Box::new(Self::of(element.data_type())),
                lengths: Vec::new(),
                nulls: NullBufferBuilder::new(0),
            },
            DataType::Struct(fields) => Self::Struct {
                members: fields.iter().map(|field| Self::of(field.data_type())).collect(),
                nulls: NullBufferBuilder::new(0),
            },
            _ => Self::Text(StringBuilder::with_capacity(0, 0)),
        }
    }

    pub fn push(&mut self, value: &Datum) {
        const WIDTH: &str = "a value as wide as its type";
        match (self, value) {
            (builder, Datum::Null) => builder.push_null(),
            (Self::Bool(builder), Datum::Bool(value)) => builder.append_value(*value),
            (Self::Int2(builder), Datum::Int2(value)) => builder.append_value(*value),
            (Self::Int4(builder), Datum::Int4(value)) => builder.append_value(*value),
            (Self::Int8(builder), Datum::Int8(value)) => builder.append_value(*value),
            // An aggregate may have stored these before their column was widened.
            (Self::Int4(builder), Datum::Int2(value)) => builder.append_value((*value).into()),
            (Self::Int8(builder), Datum::Int2(value)) => builder.append_value((*value).into()),
            (Self::Int8(builder), Datum::Int4(value)) => builder.append_value((*value).into()),
            (Self::Float4(builder), Datum::Float4(value)) => builder.append_value(*value),
            (Self::Float8(builder), Datum::Float8(value)) => builder.append_value(*value),
            (Self::Text(builder), Datum::Text(value)) => builder.append_value(value),
            (Self::Bytes(builder), Datum::Bytes(value)) => builder.append_value(value),
            (Self::Fixed(builder), Datum::Numeric(value)) => {
                builder.append_value(value.to_bytes()).expect(WIDTH);
            }
            (Self::Fixed(builder), Datum::Interval(value)) => {
                builder.append_value(value.to_bytes()).expect(WIDTH);
            }
            (Self::Array { elements, lengths, nulls }, Datum::Array(values)) => {
                values.iter().for_each(|value| elements.push(value));
                lengths.push(values.len());
                nulls.append_non_null();
            }
            (Self::Struct { members, nulls }, Datum::Array(values)) => {
                members.iter_mut().zip(values).for_each(|(member, value)| member.push(value));
                nulls.append_non_null();
            }
            (_, value) => unreachable!("{value:?} is not of its column's type"),
        }
    }

    fn push_null(&mut self) {
        match self {
            Self::Bool(builder) => builder.append_null(),
            Self::Int2(builder) => builder.append_null(),
            Self::Int4(builder) => builder.append_null(),
            Self::Int8(builder) => builder.append_null(),
            Self::Float4(builder) => builder.append_null(),
            Self::Float8(builder) => builder.append_null(),
            Self::Text(builder) => builder.append_null(),
            Self::Bytes(builder) => builder.append_null(),
            Self::Fixed(builder) => builder.append_null(),
            Self::Array { lengths, nulls, .. } => {
                lengths.push(0);
                nulls.append_null();
            }
            Self::Struct { members, nulls } => {
                members.iter_mut().for_each(Self::push_null);
                nulls.append_null();
            }
        }
    }

    pub fn finish(&mut self) -> ArrayRef {
        match self {
            Self::Bool(builder) => Arc::new(builder.finish()),
            Self::Int2(builder) => Arc::new(builder.finish()),
            Self::Int4(builder) => Arc::new(builder.finish()),
            Self::Int8(builder) => Arc::new(builder.finish()),
            Self::Float4(builder) => Arc::new(builder.finish()),
            Self::Float8(builder) => Arc::new(builder.finish()),
            Self::Text(builder) => Arc::new(builder.finish()),
            Self::Bytes(builder) => Arc::new(builder.finish()),
            Self::Fixed(builder) => Arc::new(builder.finish()),
            Self::Array { elements, lengths, nulls } => {
                let values = elements.finish();
                let field = Arc::new(Field::new_list_field(values.data_type().clone(), true));
                let offsets = OffsetBuffer::from_lengths(lengths.drain(..));
                Arc::new(ListArray::new(field, offsets, values, nulls.finish()))
            }
            Self::Struct { members, nulls } => {
                let rows = nulls.len();
                structs(members.iter_mut().map(Self::finish).collect(), nulls.finish(), rows)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{BooleanArray, UInt32Array, make_comparator};
    use arrow::compute::kernels::zip::zip;
    use arrow::compute::{SortOptions, concat, filter, take};
    use arrow::ipc::reader::StreamReader;
    use arrow::ipc::writer::StreamWriter;

    use super::*;

    #[test]
    fn nested_values_pass_through_arrow() {
        let (empty, nothing) = (Type::structure(Vec::new()), Datum::Array(Vec::new()));
        let pair = vec![crate::Field::new("a", Type::Int4), crate::Field::new("b", empty.clone())];
        let lists = Datum::Array(vec![nothing.clone(), Datum::Null]);
        let cases = [
            (empty.clone(), nothing.clone()),
            (Type::structure(pair), Datum::Array(vec![Datum::Int4(1), nothing])),
            (Type::array(Type::array(empty.clone())), lists.clone()),
            (Type::map(Type::Text, Type::array(empty)), Datum::map([("k".into(), lists)])),
        ];
        for (ty, value) in cases {
            let rows = [Datum::Null, value.clone(), value, Datum::Null];
            let whole = build(&ty, &rows);
            assert_eq!(*whole.data_type(), ty.arrow());
            let (array, other) = (whole.slice(1, 3), whole.slice(0, 3));
            let picked = |picks: &[usize]| -> Vec<Datum> {
                picks.iter().map(|&row| rows[row].clone()).collect()
            };
            let mask = BooleanArray::from(vec![false, true, true]);
            assert_eq!(datums(&filter(&array, &mask).unwrap()), picked(&[2, 3]));
            assert_eq!(datums(&zip(&mask, &array, &other).unwrap()), picked(&[0, 2, 3]));
            let indices = UInt32Array::from(vec![Some(2), None, Some(0)]);
            assert_eq!(datums(&take(&array, &indices, None).unwrap()), picked(&[3, 0, 1]));
            let joined = concat(&[array.as_ref(), other.as_ref()]).unwrap();
            assert_eq!(datums(&joined), picked(&[1, 2, 3, 0, 1, 2]));
            let order = make_comparator(&array, &other, SortOptions::default()).unwrap();
            assert!(order(0, 1).is_eq() && order(0, 0).is_ne());

            let sent = batch(vec![array], 3);
            let mut writer = StreamWriter::try_new(Vec::new(), &sent.schema()).unwrap();
            writer.write(&sent).unwrap();
            let bytes = writer.into_inner().unwrap();
            let read = StreamReader::try_new(&bytes[..], None).unwrap().next().unwrap().unwrap();
            assert_eq!(datums(read.column(0)), picked(&[1, 2, 3]));
        }
    }
}
