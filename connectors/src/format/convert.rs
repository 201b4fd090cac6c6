//! A value of one type as a value of another: between a schema's fields and declared columns.
//!
//! A conversion is planned once for a pair of types. It keeps the value whole, or fails.

mod scalar;

use weir_types::{Datum, Field, Result, SqlError, SqlState, Type};

use self::scalar::Scalar;
use super::Rules;
use crate::schema::within;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    /// From a schema to columns. Fields that nobody declared are passed over.
    Reading,
    /// From columns to a schema, which must have a place for every value but NULL.
    Writing,
}

pub enum Conversion {
    Same,
    Scalar(Scalar),
    Array(Box<Conversion>),
    /// Of its entries, which are then put in order again.
    Map(Box<Conversion>),
    Struct(Members),
    /// Only NULL gets through.
    Never(SqlError),
}

/// Fills some fields from others of their names, in any case.
pub struct Members {
    pub targets: Vec<Target>,
    /// The sources that must be NULL, as no target takes them.
    pub strays: Vec<(usize, String)>,
}

pub struct Target {
    pub name: String,
    pub source: Option<(usize, Conversion)>,
}

/// A map's entry, or an array's element that could be one.
fn entry(ty: &Type) -> Option<Type> {
    match ty {
        Type::Map(key, value) => {
            let fields = [("key", key), ("value", value)];
            Some(Type::structure(fields.map(|(name, ty)| Field::new(name, Type::clone(ty))).into()))
        }
        _ => ty.member().cloned(),
    }
}

fn is_entry(ty: &Type) -> bool {
    let Type::Struct(fields) = ty else { return false };
    matches!(&fields[..], [key, value]
        if key.name.eq_ignore_ascii_case("key") && value.name.eq_ignore_ascii_case("value"))
}

impl Conversion {
    pub fn new(from: &Type, to: &Type, rules: Rules, way: Way) -> Self {
        if from == to || *from == Type::Unknown {
            return Self::Same;
        }
        let has_map = matches!(from, Type::Map(..)) || matches!(to, Type::Map(..));
        match (from, to, entry(from).zip(entry(to))) {
            (Type::Struct(from), Type::Struct(to), _) => {
                Self::Struct(Members::new(from, to, rules, way))
            }
            (.., Some((a, b))) if !has_map || is_entry(&a) && is_entry(&b) => {
                let inner = Box::new(Self::new(&a, &b, rules, way));
                if matches!(to, Type::Map(..)) { Self::Map(inner) } else { Self::Array(inner) }
            }
            _ => Scalar::new(from, to, rules).map_or_else(
                || {
                    let message = format!("type {from} cannot be converted to {to}");
                    Self::Never(SqlError::new(SqlState::DATATYPE_MISMATCH, message))
                },
                Self::Scalar,
            ),
        }
    }

    /// Fails if some part of it lets nothing but NULL through.
    pub fn check(&self) -> Result<()> {
        match self {
            Self::Same | Self::Scalar(_) => Ok(()),
            Self::Array(inner) | Self::Map(inner) => inner.check(),
            Self::Struct(members) => members.check("field"),
            Self::Never(error) => Err(error.clone()),
        }
    }

    #[inline]
    pub fn apply(&self, value: Datum) -> Result<Datum> {
        match (self, value) {
            (Self::Same, value) | (_, value @ Datum::Null) => Ok(value),
            (Self::Scalar(scalar), value) => scalar.apply(value),
            (Self::Never(error), _) => Err(error.clone()),
            (Self::Array(inner), Datum::Array(elements)) => inner.each(elements).map(Datum::Array),
            (Self::Map(inner), Datum::Array(entries)) => into_map(inner.each(entries)?),
            (Self::Struct(members), Datum::Array(values)) => {
                members.apply(values, "field").map(Datum::Array)
            }
            _ => Err(SqlError::internal("a value is not of its type")),
        }
    }

    fn each(&self, values: Vec<Datum>) -> Result<Vec<Datum>> {
        values.into_iter().map(|value| self.apply(value)).collect()
    }
}

fn into_map(entries: Vec<Datum>) -> Result<Datum> {
    let count = entries.len();
    let map = Datum::map(entries.into_iter().filter_map(|entry| match entry {
        Datum::Array(pair) => <[Datum; 2]>::try_from(pair).ok().map(|[key, value]| (key, value)),
        _ => None,
    }));
    match map.entries().count() == count {
        true => Ok(map),
        false => Err(super::invalid("a map has a null entry, or one key twice")),
    }
}

fn stray(noun: &str, name: &str) -> SqlError {
    let error = SqlError::new(SqlState::UNDEFINED_COLUMN, "the schema has no field of that name");
    within(noun, name, error)
}

impl Members {
    pub fn new(from: &[Field], to: &[Field], rules: Rules, way: Way) -> Self {
        let exact = |field: &Field| from.iter().position(|source| source.name == field.name);
        let mut sources: Vec<_> = to.iter().map(exact).collect();
        let folded: Vec<_> = from.iter().map(|source| source.name.to_lowercase()).collect();
        for (index, field) in to.iter().enumerate() {
            if sources[index].is_none() {
                let name = field.name.to_lowercase();
                let found =
                    (0..from.len()).find(|&at| folded[at] == name && !sources.contains(&Some(at)));
                sources[index] = found;
            }
        }
        let target = |(field, source): (&Field, &Option<usize>)| Target {
            name: source.filter(|_| way == Way::Writing).map_or(field, |at| &from[at]).name.clone(),
            source: source.map(|at| (at, Conversion::new(&from[at].ty, &field.ty, rules, way))),
        };
        let strays =
            (0..from.len()).filter(|&at| way == Way::Writing && !sources.contains(&Some(at)));
        Self {
            targets: to.iter().zip(&sources).map(target).collect(),
            strays: strays.map(|at| (at, from[at].name.clone())).collect(),
        }
    }

    /// `noun` is what an error calls a member.
    pub fn check(&self, noun: &str) -> Result<()> {
        for Target { name, source } in &self.targets {
            let checked = source.iter().try_for_each(|(_, conversion)| conversion.check());
            checked.map_err(|error| within(noun, name, error))?;
        }
        self.strays.first().map_or(Ok(()), |(_, name)| Err(stray(noun, name)))
    }

    pub fn apply(&self, mut values: Vec<Datum>, noun: &str) -> Result<Vec<Datum>> {
        let is_given = |at: usize| values.get(at).is_some_and(|value| !value.is_null());
        if let Some((_, name)) = self.strays.iter().find(|(at, _)| is_given(*at)) {
            return Err(stray(noun, name));
        }
        let fill = |Target { name, source }: &Target| {
            let Some((at, conversion)) = source else { return Ok(Datum::Null) };
            let value = values.get_mut(*at).map(std::mem::take).unwrap_or_default();
            conversion.apply(value).map_err(|error| within(noun, name, error))
        };
        self.targets.iter().map(fill).collect()
    }
}

/// The type with `leaf`'s answer in the place of each type that is not nested.
pub fn with_leaves(ty: &Type, leaf: &impl Fn(&Type) -> Type) -> Type {
    match ty {
        Type::Array(element) => Type::array(with_leaves(element, leaf)),
        Type::Map(key, value) => Type::map(with_leaves(key, leaf), with_leaves(value, leaf)),
        Type::Struct(fields) => Type::Struct(
            fields.iter().map(|it| Field::new(&it.name, with_leaves(&it.ty, leaf))).collect(),
        ),
        _ => leaf(ty),
    }
}
