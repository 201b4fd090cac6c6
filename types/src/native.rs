//! A marker for each SQL type, tying it to the Rust values that a function takes and returns.
//!
//! A function written over markers compiles to a plain loop over Arrow buffers.

use std::marker::PhantomData;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BinaryArray, BinaryBuilder, BooleanArray, BooleanBuilder,
    FixedSizeBinaryArray, FixedSizeBinaryBuilder, Float32Array, Float32Builder, Float64Array,
    Float64Builder, Int16Array, Int16Builder, Int32Array, Int32Builder, Int64Array, Int64Builder,
    StringArray, StringBuilder,
};

use crate::Type;

/// A type that a function can take.
pub trait Input: 'static {
    type Array: Array + 'static;
    type Value<'a>: Copy;

    /// `None` for the session's time zone, which the binder supplies and users don't write.
    fn parameter() -> Option<Type>;
    fn get(array: &Self::Array, row: usize) -> Self::Value<'_>;
}

/// A type that a function can return.
pub trait Output: 'static {
    type Builder;
    type Value;

    fn ty() -> Type;
    fn builder(rows: usize) -> Self::Builder;
    fn push(builder: &mut Self::Builder, value: Option<Self::Value>);
    fn finish(builder: Self::Builder) -> ArrayRef;
}

macro_rules! marker {
    ($name:ident, $ty:expr, $array:ty, $builder:ty, $taken:ty, $given:ty,
     $new:expr, $get:expr, $push:expr) => {
        pub struct $name;

        impl Input for $name {
            type Array = $array;
            type Value<'a> = $taken;

            fn parameter() -> Option<Type> {
                Some($ty)
            }

            #[inline]
            fn get(array: &$array, row: usize) -> Self::Value<'_> {
                $get(array.value(row))
            }
        }

        impl Output for $name {
            type Builder = $builder;
            type Value = $given;

            fn ty() -> Type {
                $ty
            }

            fn builder(rows: usize) -> $builder {
                $new(rows)
            }

            #[inline]
            fn push(builder: &mut $builder, value: Option<$given>) {
                $push(builder, value)
            }

            fn finish(mut builder: $builder) -> ArrayRef {
                Arc::new(builder.finish())
            }
        }
    };
}

macro_rules! primitive {
    ($($name:ident: $array:ty, $builder:ty, $value:ty;)*) => {$(
        marker!($name, Type::$name, $array, $builder, $value, $value,
            <$builder>::with_capacity, std::convert::identity, <$builder>::append_option);
    )*};
}

macro_rules! varying {
    ($($name:ident: $array:ty, $builder:ty, $taken:ty, $given:ty;)*) => {$(
        marker!($name, Type::$name, $array, $builder, $taken, $given,
            |rows| <$builder>::with_capacity(rows, 0), std::convert::identity,
            <$builder>::append_option);
    )*};
}

macro_rules! fixed {
    ($($name:ident: $ty:expr;)*) => {$(
        marker!($name, $ty, FixedSizeBinaryArray, FixedSizeBinaryBuilder, crate::$name, crate::$name,
            |rows| FixedSizeBinaryBuilder::with_capacity(rows, crate::$name::WIDTH as i32),
            crate::$name::from_bytes,
            |builder: &mut FixedSizeBinaryBuilder, value: Option<crate::$name>| match value {
                Some(value) => builder.append_value(value.to_bytes()).expect("the type's width"),
                None => builder.append_null(),
            });
    )*};
}

primitive! {
    Bool: BooleanArray, BooleanBuilder, bool;
    Int2: Int16Array, Int16Builder, i16;
    Int4: Int32Array, Int32Builder, i32;
    Int8: Int64Array, Int64Builder, i64;
    Float4: Float32Array, Float32Builder, f32;
    Float8: Float64Array, Float64Builder, f64;
    Date: Int32Array, Int32Builder, i32;
    Time: Int64Array, Int64Builder, i64;
    Timestamp: Int64Array, Int64Builder, i64;
    Timestamptz: Int64Array, Int64Builder, i64;
}

varying! {
    Text: StringArray, StringBuilder, &'a str, String;
    Json: StringArray, StringBuilder, &'a str, String;
    Jsonb: StringArray, StringBuilder, &'a str, String;
    Bytea: BinaryArray, BinaryBuilder, &'a [u8], Vec<u8>;
    Uuid: BinaryArray, BinaryBuilder, &'a [u8], Vec<u8>;
}

fixed! {
    Numeric: Type::NUMERIC;
    Interval: Type::Interval;
}

/// The session's time zone. It is stored in a plan, by name, as a constant argument.
pub struct SessionZone;

impl Input for SessionZone {
    type Array = StringArray;
    type Value<'a> = crate::Zone;

    fn parameter() -> Option<Type> {
        None
    }

    fn get(array: &StringArray, row: usize) -> crate::Zone {
        array.value(row).parse().unwrap_or_default()
    }
}

/// A result that may be NULL although no argument is.
pub struct Nullable<T>(PhantomData<T>);

impl<T: Output> Output for Nullable<T> {
    type Builder = T::Builder;
    type Value = Option<T::Value>;

    fn ty() -> Type {
        T::ty()
    }

    fn builder(rows: usize) -> T::Builder {
        T::builder(rows)
    }

    fn push(builder: &mut T::Builder, value: Option<Self::Value>) {
        T::push(builder, value.flatten());
    }

    fn finish(builder: T::Builder) -> ArrayRef {
        T::finish(builder)
    }
}
