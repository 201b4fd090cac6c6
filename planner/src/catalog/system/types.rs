//! Types, with their collations and the operator classes by which they are indexed.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use weir_types::{Category, Type};

use super::proc_oid;
use super::rows::{Rows, row};

pub(super) const HEAP: u32 = 2;
pub(super) const BTREE: u32 = 403;

const UNKNOWN: u32 = 705;
pub(super) const RECORD: u32 = 2249;
pub(super) const CSTRING: u32 = 2275;
pub(super) const ANY: u32 = 2276;
pub(super) const ANYARRAY: u32 = 2277;
pub(super) const INTERNAL: u32 = 2281;
pub(super) const ANYELEMENT: u32 = 2283;

/// The types that only functions have: oid, name, length, and whether there is a binary form.
const PSEUDO_TYPES: [(u32, &str, i16, bool); 8] = [
    (UNKNOWN, "unknown", -2, true),
    (RECORD, "record", -1, true),
    (CSTRING, "cstring", -2, true),
    (ANY, "any", 4, false),
    (ANYARRAY, "anyarray", -1, true),
    (2278, "void", 4, true),
    (INTERNAL, "internal", 8, false),
    (ANYELEMENT, "anyelement", 4, false),
];

const COLLATIONS: [(u32, &str); 3] = [(100, "default"), (950, "C"), (951, "POSIX")];

#[derive(Default)]
pub(super) struct PgType {
    pub oid: u32,
    pub name: String,
    /// What `information_schema` calls it.
    pub data_type: String,
    pub length: i16,
    pub category: &'static str,
    pub alignment: &'static str,
    pub storage: &'static str,
    pub collation: u32,
    pub element: u32,
    array: u32,
    is_preferred: bool,
    is_pseudo: bool,
    is_text_only: bool,
    /// How the names of its input and output functions start.
    stem: String,
    pub subscript: Option<&'static str>,
}

pub(super) static TYPES: LazyLock<BTreeMap<u32, PgType>> = LazyLock::new(|| {
    let real = Type::all().flat_map(|ty| {
        let scalar = scalar(&ty);
        [array_of(&scalar), scalar]
    });
    real.chain(PSEUDO_TYPES.map(pseudo)).map(|ty| (ty.oid, ty)).collect()
});

fn scalar(ty: &Type) -> PgType {
    use Type::*;
    let name = ty.short_name();
    let (element, subscript) = match ty {
        Name => (Char.oid(), Some("raw_array_subscript_handler")),
        Int2Vector => (Int2.oid(), Some("array_subscript_handler")),
        OidVector => (Oid.oid(), Some("array_subscript_handler")),
        Jsonb => (0, Some("jsonb_subscript_handler")),
        _ => (0, None),
    };
    let category = match (ty, ty.category()) {
        (Char, _) => "Z",
        (_, Category::Array) => "A",
        (_, Category::Number) => "N",
        (_, Category::String) => "S",
        (_, Category::Boolean) => "B",
        (_, Category::DateTime) => "D",
        (_, Category::Timespan) => "T",
        _ => "U",
    };
    let has_underscore = "DT".contains(category) || matches!(ty, Numeric(_) | Uuid | Json | Jsonb);
    PgType {
        oid: ty.oid(),
        name: name.to_owned(),
        data_type: if category == "A" { "ARRAY".to_owned() } else { ty.to_string() },
        length: ty.length(),
        category,
        alignment: match (ty, ty.length()) {
            (Name | Uuid, _) | (_, 1) => "c",
            (_, 2) => "s",
            (_, 8 | 16) => "d",
            _ => "i",
        },
        storage: match ty {
            Numeric(_) => "m",
            _ if ty.length() > 0 || category == "A" => "p",
            _ => "x",
        },
        collation: match ty {
            Text | Varchar(_) | Bpchar(_) => COLLATIONS[0].0,
            Name => COLLATIONS[1].0,
            _ => 0,
        },
        element,
        array: ty.array_oid(),
        is_preferred: matches!(ty, Bool | Text | Oid | Float8 | Timestamptz | Interval),
        stem: if has_underscore { format!("{name}_") } else { name.to_owned() },
        subscript,
        ..PgType::default()
    }
}

fn array_of(element: &PgType) -> PgType {
    PgType {
        oid: element.array,
        name: format!("_{}", element.name),
        data_type: "ARRAY".to_owned(),
        length: -1,
        category: "A",
        alignment: if element.alignment == "d" { "d" } else { "i" },
        storage: "x",
        collation: element.collation,
        element: element.oid,
        stem: "array_".to_owned(),
        subscript: Some("array_subscript_handler"),
        ..PgType::default()
    }
}

fn pseudo((oid, name, length, is_binary): (u32, &str, i16, bool)) -> PgType {
    PgType {
        oid,
        name: name.to_owned(),
        data_type: if oid == ANY { format!("\"{name}\"") } else { name.to_owned() },
        length,
        category: if oid == UNKNOWN { "X" } else { "P" },
        alignment: match length {
            -2 => "c",
            4 => "i",
            _ => "d",
        },
        storage: if length == -1 { "x" } else { "p" },
        is_pseudo: true,
        is_text_only: !is_binary,
        stem: if oid == UNKNOWN { name.to_owned() } else { format!("{name}_") },
        ..PgType::default()
    }
}

impl PgType {
    pub fn of(oid: u32) -> &'static PgType {
        TYPES.get(&oid).unwrap_or_else(|| &TYPES[&UNKNOWN])
    }

    pub fn is_by_value(&self) -> bool {
        (1..=8).contains(&self.length)
    }

    pub fn is_array(&self) -> bool {
        self.name.starts_with('_')
    }

    /// The name of its function for `in`, `out`, `recv` or `send`.
    pub fn function(&self, verb: &str) -> Option<String> {
        (!self.is_text_only || matches!(verb, "in" | "out")).then(|| format!("{}{verb}", self.stem))
    }

    /// The type whose operator class it uses.
    fn indexed_as(&self) -> u32 {
        match Type::from_oid(self.oid) {
            Some(Type::Array(_) | Type::Int2Vector) => ANYARRAY,
            Some(Type::Varchar(_)) => Type::Text.oid(),
            Some(Type::Reg(_)) => Type::Oid.oid(),
            _ => self.oid,
        }
    }
}

/// The oid of a type's operator class, and of that class's family.
pub(super) fn operator_class(ty: &PgType) -> u32 {
    10_000 + ty.indexed_as()
}

/// Each with its name.
fn indexed_types() -> impl Iterator<Item = (&'static PgType, String)> {
    TYPES.values().filter_map(|ty| match ty.oid {
        ANYARRAY => Some((ty, "array_ops".to_owned())),
        oid if ty.is_pseudo || oid == Type::Json.oid() || oid != ty.indexed_as() => None,
        _ => Some((ty, format!("{}_ops", ty.name))),
    })
}

fn regproc(name: Option<impl AsRef<str>>) -> u32 {
    name.and_then(|name| proc_oid(name.as_ref())).unwrap_or(0)
}

pub(super) fn pg_type(rows: &mut Rows) {
    for ty in TYPES.values() {
        row!(
            rows,
            oid = ty.oid,
            typname = ty.name,
            typlen = ty.length,
            typbyval = ty.is_by_value(),
            typtype = if ty.is_pseudo { "p" } else { "b" },
            typcategory = ty.category,
            typispreferred = ty.is_preferred,
            typdelim = ",",
            typsubscript = regproc(ty.subscript),
            typelem = ty.element,
            typarray = ty.array,
            typinput = regproc(ty.function("in")),
            typoutput = regproc(ty.function("out")),
            typreceive = regproc(ty.function("recv")),
            typsend = regproc(ty.function("send")),
            typalign = ty.alignment,
            typstorage = ty.storage,
            typcollation = ty.collation,
        );
    }
}

pub(super) fn pg_am(rows: &mut Rows) {
    row!(rows, oid = HEAP, amname = "heap", amtype = "t");
    row!(rows, oid = BTREE, amname = "btree", amtype = "i");
}

pub(super) fn pg_opclass(rows: &mut Rows) {
    for (ty, name) in indexed_types() {
        let oid = operator_class(ty);
        row!(rows, oid = oid, opcname = name, opcfamily = oid, opcintype = ty.oid);
    }
}

pub(super) fn pg_opfamily(rows: &mut Rows) {
    for (ty, name) in indexed_types() {
        row!(rows, oid = operator_class(ty), opfname = name);
    }
}

pub(super) fn pg_collation(rows: &mut Rows) {
    for (oid, name) in COLLATIONS {
        let locale = (name != "default").then_some(name);
        row!(
            rows,
            oid = oid,
            collname = name,
            collprovider = if locale.is_some() { "c" } else { "d" },
            collcollate = locale,
            collctype = locale,
        );
    }
}

pub(super) fn collations(rows: &mut Rows) {
    for (_, name) in COLLATIONS {
        row!(rows, collation_name = name);
    }
}
