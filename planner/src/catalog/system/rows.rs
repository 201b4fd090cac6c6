//! Collects a system relation's rows, computing only the columns that the scan reads.

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use weir_types::column::{self, Builder};
use weir_types::{Datum, Interval};

use super::definition::Definition;
use crate::catalog::RelationId;

/// Adds a row: `row!(rows, column = value, …)`. The other columns have their defaults. A value
/// is evaluated only if its column is read.
macro_rules! row {
    ($rows:ident, $($column:ident = $value:expr),+ $(,)?) => {
        $rows.push(&[$(stringify!($column)),+], |column| match column {
            $(stringify!($column) => Some($crate::catalog::system::rows::Value::datum(&$value)),)+
            _ => None,
        })
    };
}
pub(super) use row;

pub(super) struct Rows {
    definition: &'static Definition,
    /// The position of each column that is read, how it is held, and its values.
    read: Vec<(usize, DataType, Builder)>,
    count: usize,
}

impl Rows {
    pub fn new(definition: &'static Definition, positions: &[usize]) -> Self {
        let start = |&at: &usize| {
            let ty = &definition.relation.columns[at].ty;
            (at, ty.arrow(), Builder::new(ty))
        };
        Self { definition, read: positions.iter().map(start).collect(), count: 0 }
    }

    pub fn reads(&self, name: &str) -> bool {
        self.read.iter().any(|read| self.definition.relation.columns[read.0].name == name)
    }

    pub fn push(&mut self, named: &[&str], value: impl Fn(&str) -> Option<Datum>) {
        let Definition { relation, defaults } = self.definition;
        let exists = |name: &&str| relation.columns.iter().any(|column| column.name == *name);
        debug_assert!(self.count > 0 || named.iter().all(exists), "{} {named:?}", relation.name);
        for (at, held, values) in &mut self.read {
            match value(&relation.columns[*at].name) {
                Some(value) => values.push(&fit(value, held)),
                None => values.push(&defaults[*at]),
            }
        }
        self.count += 1;
    }

    pub fn finish(mut self) -> RecordBatch {
        column::batch(self.read.iter_mut().map(|read| read.2.finish()).collect(), self.count)
    }
}

/// Converts an integer to its column's type. As text, a boolean is the standard's `YES` or `NO`.
pub(super) fn fit(value: Datum, held: &DataType) -> Datum {
    match (value, held) {
        (Datum::Int8(number), DataType::Int16) => Datum::Int2(number as i16),
        (Datum::Int8(number), DataType::Int32) => Datum::Int4(number as i32),
        (Datum::Int8(number), DataType::Float32) => Datum::Float4(number as f32),
        (Datum::Int8(number), DataType::Utf8) => number.to_string().into(),
        (Datum::Bool(yes), DataType::Utf8) => Datum::from(if yes { "YES" } else { "NO" }),
        (Datum::Array(elements), DataType::List(element)) => Datum::Array(
            elements.into_iter().map(|value| fit(value, element.data_type())).collect(),
        ),
        (value, _) => value,
    }
}

pub(super) trait Value {
    fn datum(&self) -> Datum;
}

macro_rules! values {
    ($($ty:ty: $value:ident => $datum:expr;)+) => {$(
        impl Value for $ty {
            fn datum(&self) -> Datum {
                let $value = self;
                $datum
            }
        }
    )+};
}

values! {
    bool: value => Datum::Bool(*value);
    i16: value => Datum::Int8(i64::from(*value));
    i32: value => Datum::Int8(i64::from(*value));
    i64: value => Datum::Int8(*value);
    u32: value => Datum::Int8(i64::from(*value));
    usize: value => Datum::Int8(*value as i64);
    str: value => Datum::Text(value.to_owned());
    String: value => Datum::Text(value.clone());
    Interval: value => Datum::Interval(*value);
    RelationId: id => id.oid().datum();
}

impl<T: Value + ?Sized> Value for &T {
    fn datum(&self) -> Datum {
        T::datum(self)
    }
}

impl<T: Value> Value for Option<T> {
    fn datum(&self) -> Datum {
        self.as_ref().map_or(Datum::Null, T::datum)
    }
}

impl<T: Value> Value for Vec<T> {
    fn datum(&self) -> Datum {
        Datum::Array(self.iter().map(T::datum).collect())
    }
}
