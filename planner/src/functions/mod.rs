//! The built-in scalar and set-returning functions, and the operators other than comparisons.

mod array;
mod catalog;
mod json;
mod ksql;
mod math;
mod pattern;
mod recent;
mod registry;
mod string;
mod time;

pub use catalog::{EXPAND_ARRAY, SUBSCRIPTED, identifier, split_name};
pub use registry::{Param, RowIter, at};

use std::fmt;
use std::ops::Deref;
use std::sync::LazyLock;

use itertools::Itertools;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use weir_types::native::Bool;

use self::registry::{Body, Function, Registry};

static REGISTRY: LazyLock<Registry> = LazyLock::new(|| {
    let mut registry = Registry::default();
    let families = [
        array::register,
        catalog::register,
        json::register,
        ksql::register,
        math::register,
        pattern::register,
        string::register,
        time::register,
    ];
    families.iter().for_each(|register| register(&mut registry));
    // For the tests of what a bug would cost.
    if cfg!(debug_assertions) {
        registry.f1::<Bool, Bool>("weir_panic", |is_due| {
            assert!(!is_due, "a panic was asked for");
            Ok(false)
        });
    }
    registry
});

/// One overload of a built-in function. It is stored as its signature.
#[derive(Clone, Copy)]
pub struct FunctionRef(&'static Function);

pub fn overloads(name: &str) -> impl Iterator<Item = FunctionRef> + use<> {
    REGISTRY.named(name).iter().map(FunctionRef)
}

pub fn all() -> impl Iterator<Item = FunctionRef> {
    REGISTRY.functions().map(FunctionRef)
}

/// The registered functions that users call by ksqlDB's names, in order, each with whether it is a
/// table function.
pub fn ksql_functions() -> Vec<(&'static str, bool)> {
    let listed = REGISTRY.functions().filter_map(|function| {
        let name = function.name.strip_prefix("ksql.")?;
        (!ksql::OPERATORS.contains(&name)).then_some((name, matches!(function.body, Body::Set(..))))
    });
    listed.sorted().dedup().collect()
}

impl Deref for FunctionRef {
    type Target = Function;

    fn deref(&self) -> &Function {
        self.0
    }
}

impl PartialEq for FunctionRef {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl fmt::Debug for FunctionRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.signature())
    }
}

impl Serialize for FunctionRef {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.signature().serialize(to)
    }
}

impl<'a> Deserialize<'a> for FunctionRef {
    fn deserialize<D: Deserializer<'a>>(from: D) -> Result<Self, D::Error> {
        let signature = String::deserialize(from)?;
        let name = signature.split('(').next().unwrap_or_default();
        let unknown = || serde::de::Error::custom(format!("unknown function {signature}"));
        overloads(name).find(|function| function.signature() == signature).ok_or_else(unknown)
    }
}
