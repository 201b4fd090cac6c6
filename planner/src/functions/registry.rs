//! How functions and operators are declared.
//!
//! An operator is a function named by its symbol. A stored plan names a function by its
//! [signature](Function::signature), so a signature, once released, keeps its meaning.

use std::any::Any;
use std::collections::HashMap;
use std::fmt;

use arrow::array::{Array, ArrayRef, BinaryBuilder, StringBuilder};
use itertools::Itertools;
use weir_types::native::{Input, Output};
use weir_types::{Datum, Field, Result, SqlError, Type, Zone, column};

use crate::expr::width;

/// What a function takes or returns.
#[derive(Clone, Debug, PartialEq)]
pub enum Param {
    Is(Type),
    /// Any type, unrelated to the other arguments.
    Any,
    /// The one type that all `Element` and `Array` arguments share.
    Element,
    /// An array of that type.
    Array,
    /// The session's time zone, which the binder supplies. It comes first.
    Zone,
}

impl From<Type> for Param {
    fn from(ty: Type) -> Self {
        Param::Is(ty)
    }
}

/// The arguments of one call of a row-at-a-time function, without the time zone.
pub struct Args<'a> {
    pub values: &'a [Datum],
    pub types: &'a [Type],
    /// The type of the result, or `Unknown` for a set-returning function.
    pub returns: &'a Type,
    /// The session's, if the function declares [`Param::Zone`].
    pub zone: Zone,
}

/// The rows that a set-returning function gives for one call.
pub type RowIter = Box<dyn Iterator<Item = Result<Vec<Datum>>> + Send>;

/// Given the arguments' types, the types to convert them to and the result's, if the function
/// takes such arguments. NULL is `Unknown`.
pub type Typing = fn(&[Type]) -> Option<(Vec<Type>, Type)>;

type Columnar = dyn Fn(&[ArrayRef], usize) -> Result<ArrayRef> + Send + Sync;

pub enum Body {
    /// Takes arrays of `rows` values, or of one value that stands for all rows.
    Columnar(Box<Columnar>),
    Row(fn(&Args) -> Result<Datum>),
    /// With the names and types of its columns.
    Set(Vec<(&'static str, Param)>, fn(&Args) -> Result<RowIter>),
}

pub struct Function {
    pub name: &'static str,
    pub params: Vec<Param>,
    pub returns: Param,
    /// Stands in for `params`. The type that it gives is what [`Param::Element`] stands for.
    pub typing: Option<Typing>,
    /// The last parameter stands for zero or more arguments.
    pub variadic: bool,
    /// A NULL argument gives NULL, or no rows, without a call.
    pub strict: bool,
    /// The result may differ between calls with the same arguments.
    pub volatile: bool,
    pub body: Body,
}

impl Function {
    pub fn variadic(&mut self) -> &mut Self {
        self.variadic = true;
        self
    }

    /// Passes NULL arguments to a row-at-a-time function.
    pub fn takes_nulls(&mut self) -> &mut Self {
        self.strict = false;
        self
    }

    pub fn volatile(&mut self) -> &mut Self {
        self.volatile = true;
        self
    }

    pub fn typed_by(&mut self, typing: Typing) -> &mut Self {
        self.typing = Some(typing);
        self
    }

    pub fn is_zoned(&self) -> bool {
        self.params.first() == Some(&Param::Zone)
    }

    pub fn signature(&self) -> String {
        match self.typing {
            Some(_) => format!("{}(generic)", self.name),
            None => format!("{}({})", self.name, self.params.iter().join(",")),
        }
    }

    /// The columns of a set-returning function, given the type that `Element` stands for.
    pub fn set_columns(&self, element: &Type) -> Option<Vec<Field>> {
        let Body::Set(columns, _) = &self.body else { return None };
        Some(columns.iter().map(|(name, param)| Field::new(*name, param.given(element))).collect())
    }

    /// Calls a scalar function on `rows` rows.
    pub fn call(
        &self,
        args: &[ArrayRef],
        types: &[Type],
        ty: &Type,
        rows: usize,
    ) -> Result<ArrayRef> {
        let body = match &self.body {
            Body::Columnar(body) => return body(args, rows),
            Body::Row(body) => body,
            Body::Set(..) => return Err(SqlError::internal("a set where a value is due")),
        };
        let (mut out, mut bytes) = (column::Builder::new(ty), 0);
        for row in 0..rows {
            let values: Vec<_> = args.iter().map(|arg| column::get(arg, at(arg, row))).collect();
            let value = self.args(&values, types, ty).as_ref().map_or(Ok(Datum::Null), body)?;
            bytes += value.heap_size();
            width::check(bytes)?;
            out.push(&value);
        }
        Ok(out.finish())
    }

    /// Calls a set-returning function on one row.
    pub fn call_set(&self, values: &[Datum], types: &[Type]) -> Result<RowIter> {
        match (&self.body, self.args(values, types, &Type::Unknown)) {
            (Body::Set(_, body), Some(args)) => body(&args),
            (Body::Set(..), None) => Ok(Box::new(std::iter::empty())),
            _ => Err(SqlError::internal("a value where a set is due")),
        }
    }

    /// `None` if a NULL argument settles the result.
    fn args<'a>(
        &self,
        values: &'a [Datum],
        types: &'a [Type],
        returns: &'a Type,
    ) -> Option<Args<'a>> {
        if self.strict && values.iter().any(Datum::is_null) {
            return None;
        }
        let skip = usize::from(self.is_zoned());
        let zone = values[..skip].first().and_then(|name| name.as_text()?.parse().ok());
        Some(Args {
            values: &values[skip..],
            types: &types[skip..],
            returns,
            zone: zone.unwrap_or_default(),
        })
    }
}

impl Param {
    /// The type that this stands for, once the shared element type is known.
    pub fn given(&self, element: &Type) -> Type {
        match self {
            Param::Is(ty) => ty.clone(),
            Param::Any | Param::Element => element.clone(),
            Param::Array => Type::array(element.clone()),
            Param::Zone => Type::Text,
        }
    }
}

impl fmt::Display for Param {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Param::Is(ty @ Type::Array(_)) => write!(f, "{}[]", ty.short_name()),
            Param::Is(ty) => f.write_str(ty.short_name()),
            Param::Any => f.write_str("any"),
            Param::Element => f.write_str("anyelement"),
            Param::Array => f.write_str("anyarray"),
            Param::Zone => f.write_str("zone"),
        }
    }
}

/// Where `row` is in an array that may hold one value for all rows.
#[inline]
pub fn at(array: &dyn Array, row: usize) -> usize {
    if array.len() == 1 { 0 } else { row }
}

/// What a builder of text or of bytes holds so far.
#[inline]
fn bytes_in(builder: &dyn Any) -> usize {
    let text = builder.downcast_ref::<StringBuilder>().map(StringBuilder::values_slice);
    let bytes = || builder.downcast_ref::<BinaryBuilder>().map(BinaryBuilder::values_slice);
    text.or_else(bytes).map_or(0, <[u8]>::len)
}

#[derive(Default)]
pub struct Registry {
    by_name: HashMap<&'static str, Vec<Function>>,
}

/// Declares a strict function over [`weir_types::native`] markers, the result's last:
/// `registry.f2::<Text, Int4, Text>("left", |text, count| ...)`.
macro_rules! typed {
    ($method:ident: $($marker:ident $array:ident $index:tt),+) => {
        pub fn $method<$($marker: Input,)+ R: Output>(
            &mut self,
            name: &'static str,
            body: impl for<'a> Fn($($marker::Value<'a>),+) -> Result<R::Value> + Send + Sync + 'static,
        ) -> &mut Function {
            let varies = width::varies(&R::ty().arrow());
            let columnar = move |args: &[ArrayRef], rows: usize| {
                $(let $array = Operand::<$marker>::of(&args[$index])?;)+
                let mut out = R::builder(rows);
                for row in 0..rows {
                    match ($($array.get(row),)+) {
                        ($(Some($array),)+) => R::push(&mut out, Some(body($($array),+)?)),
                        _ => R::push(&mut out, None),
                    }
                    if varies {
                        width::check(bytes_in(&out))?;
                    }
                }
                Ok(R::finish(out))
            };
            let params = [$($marker::parameter().map_or(Param::Zone, Param::Is)),+];
            self.add(name, &params, R::ty().into(), Body::Columnar(Box::new(columnar)))
        }
    };
}

/// An argument's value in each row. One that stands for all rows is decoded once.
pub enum Operand<'a, T: Input> {
    Constant(Option<T::Value<'a>>),
    Column(&'a T::Array),
}

impl<'a, T: Input> Operand<'a, T> {
    pub fn of(array: &'a ArrayRef) -> Result<Self> {
        let wrong = || SqlError::internal(format!("an argument held as {}", array.data_type()));
        let column = Self::Column(array.as_any().downcast_ref().ok_or_else(wrong)?);
        Ok(if array.len() == 1 { Self::Constant(column.get(0)) } else { column })
    }

    #[inline]
    pub fn get(&self, row: usize) -> Option<T::Value<'a>> {
        match *self {
            Self::Constant(value) => value,
            Self::Column(array) if array.is_valid(row) => Some(T::get(array, row)),
            Self::Column(_) => None,
        }
    }
}

impl Registry {
    typed!(f1: A a 0);
    typed!(f2: A a 0, B b 1);
    typed!(f3: A a 0, B b 1, C c 2);
    typed!(f4: A a 0, B b 1, C c 2, D d 3);

    /// Declares a strict function over whole arrays, which can reuse work from row to row.
    pub fn columnar(
        &mut self,
        name: &'static str,
        params: &[Param],
        returns: Type,
        body: fn(&[ArrayRef], usize) -> Result<ArrayRef>,
    ) -> &mut Function {
        self.add(name, params, returns.into(), Body::Columnar(Box::new(body)))
    }

    /// Declares a function over datums: slower, but of any types and any number of arguments.
    pub fn row(
        &mut self,
        name: &'static str,
        params: &[Param],
        returns: impl Into<Param>,
        body: fn(&Args) -> Result<Datum>,
    ) -> &mut Function {
        self.add(name, params, returns.into(), Body::Row(body))
    }

    /// Declares a function over datums whose types [`Param`] can't express. A name has at most one,
    /// which is tried before its other overloads.
    pub fn generic(
        &mut self,
        name: &'static str,
        typing: Typing,
        body: fn(&Args) -> Result<Datum>,
    ) -> &mut Function {
        self.add(name, &[], Param::Element, Body::Row(body)).typed_by(typing)
    }

    /// Declares a set-returning function. A lone column named as the function is takes the
    /// function's alias in `FROM`.
    pub fn set(
        &mut self,
        name: &'static str,
        params: &[Param],
        columns: &[(&'static str, Param)],
        body: fn(&Args) -> Result<RowIter>,
    ) -> &mut Function {
        self.add(name, params, columns[0].1.clone(), Body::Set(columns.to_vec(), body))
    }

    fn add(
        &mut self,
        name: &'static str,
        params: &[Param],
        returns: Param,
        body: Body,
    ) -> &mut Function {
        let params = params.to_vec();
        let function = Function {
            name,
            params,
            returns,
            typing: None,
            variadic: false,
            strict: true,
            volatile: false,
            body,
        };
        self.by_name.entry(name).or_default().push_mut(function)
    }

    pub fn functions(&self) -> impl Iterator<Item = &Function> {
        self.by_name.values().flatten()
    }

    pub fn named(&self, name: &str) -> &[Function] {
        self.by_name.get(name).map_or(&[], Vec::as_slice)
    }
}
