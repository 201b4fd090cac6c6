//! The built-in functions, and those that `pg_type` names, by which drivers tell types apart.
//!
//! Their oids number them in order of name, so those change when a version adds a function.

use std::sync::LazyLock;

use itertools::Itertools;
use weir_types::Type;

use super::rows::{Rows, row};
use super::types::{ANY, ANYARRAY, ANYELEMENT, CSTRING, INTERNAL, PgType, RECORD, TYPES};
use crate::bind::signatures::{self, Signature};
use crate::functions::{self, FunctionRef, Param};

const FIRST_OID: u32 = 7000;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Proc {
    name: String,
    args: Vec<u32>,
    returns: u32,
    /// Its `prokind`, and its `provolatile`.
    kind: &'static str,
    volatility: &'static str,
    is_variadic: bool,
    is_strict: bool,
    returns_set: bool,
}

/// In order.
static PROCS: LazyLock<Vec<Proc>> = LazyLock::new(|| {
    // That leaves out operators, and ksqlDB's functions, whose names have a prefix.
    let is_listed = |function: &FunctionRef| {
        function.name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    let registered = functions::all().filter(is_listed).map(Proc::registered);
    let all = registered.chain(signatures::all().into_iter().map(Proc::bound));
    all.chain(TYPES.values().flat_map(of_type)).sorted().dedup().collect()
});

fn type_of(param: &Param) -> Option<u32> {
    match param {
        Param::Is(ty) => Some(ty.oid()),
        Param::Any => Some(ANY),
        Param::Element => Some(ANYELEMENT),
        Param::Array => Some(ANYARRAY),
        Param::Zone => None,
    }
}

impl Proc {
    fn new(name: &str, args: Vec<u32>, returns: u32) -> Self {
        Self {
            name: name.to_owned(),
            args,
            returns,
            kind: "f",
            volatility: "i",
            is_variadic: false,
            is_strict: true,
            returns_set: false,
        }
    }

    fn declared(name: &str, params: &[Param], returns: &Param) -> Self {
        Self::new(
            name,
            params.iter().filter_map(type_of).collect(),
            type_of(returns).unwrap_or(ANY),
        )
    }

    fn registered(function: FunctionRef) -> Self {
        let mut proc = Self::declared(function.name, &function.params, &function.returns);
        (proc.is_variadic, proc.is_strict) = (function.variadic, function.strict);
        if function.typing.is_some() {
            (proc.args, proc.is_variadic) = (vec![ANY], true);
        }
        if let Some(columns) = function.set_columns(&Type::Unknown) {
            proc.returns_set = true;
            proc.returns = if columns.len() > 1 { RECORD } else { proc.returns };
        }
        proc.volatility = match (function.volatile, function.is_zoned()) {
            (true, _) => "v",
            (false, true) => "s",
            (false, false) => "i",
        };
        proc
    }

    fn bound(Signature { name, kind, params, returns }: Signature) -> Self {
        let volatility = if kind == "f" { "s" } else { "i" };
        Self { kind, volatility, is_strict: false, ..Self::declared(name, &params, &returns) }
    }

    fn specific_name(&self, oid: u32) -> String {
        format!("{}_{oid}", self.name)
    }
}

fn of_type(ty: &PgType) -> Vec<Proc> {
    let own = if ty.is_array() { ANYARRAY } else { ty.oid };
    let named = [
        (ty.function("in"), CSTRING, own),
        (ty.function("out"), own, CSTRING),
        (ty.function("recv"), INTERNAL, own),
        (ty.function("send"), own, Type::Bytea.oid()),
        (ty.subscript.map(str::to_owned), INTERNAL, INTERNAL),
    ];
    named.into_iter().filter_map(|(name, arg, to)| Some(Proc::new(&name?, vec![arg], to))).collect()
}

fn numbered() -> impl Iterator<Item = (u32, &'static Proc)> {
    (FIRST_OID..).zip(PROCS.iter())
}

/// Of the first overload.
pub fn proc_oid(name: &str) -> Option<u32> {
    let at = PROCS.partition_point(|proc| proc.name.as_str() < name);
    (PROCS.get(at)?.name == name).then_some(FIRST_OID + at as u32)
}

pub fn proc_name(oid: u32) -> Option<&'static str> {
    Some(PROCS.get(oid.checked_sub(FIRST_OID)? as usize)?.name.as_str())
}

pub(super) fn pg_proc(rows: &mut Rows) {
    for (oid, proc) in numbered() {
        row!(
            rows,
            oid = oid,
            proname = proc.name,
            prorows = if proc.returns_set { 1000 } else { 0 },
            provariadic = proc.args.last().filter(|_| proc.is_variadic).copied().unwrap_or(0),
            prokind = proc.kind,
            proisstrict = proc.is_strict,
            proretset = proc.returns_set,
            provolatile = proc.volatility,
            pronargs = proc.args.len(),
            prorettype = proc.returns,
            proargtypes = proc.args,
            prosrc = proc.name,
        );
    }
}

pub(super) fn pg_aggregate(rows: &mut Rows) {
    for (oid, proc) in numbered().filter(|entry| entry.1.kind == "a") {
        let is_ordered = proc.name == "mode" || proc.name.starts_with("percentile_");
        row!(
            rows,
            aggfnoid = oid,
            aggkind = if is_ordered { "o" } else { "n" },
            aggnumdirectargs = if is_ordered { proc.args.len() - 1 } else { 0 },
        );
    }
}

pub(super) fn routines(rows: &mut Rows) {
    for (oid, proc) in numbered() {
        row!(
            rows,
            specific_name = proc.specific_name(oid),
            routine_name = proc.name,
            routine_type = (proc.kind == "f").then_some("FUNCTION"),
            data_type = PgType::of(proc.returns).data_type,
            type_udt_name = PgType::of(proc.returns).name,
            is_deterministic = proc.volatility == "i",
            is_null_call = proc.is_strict,
        );
    }
}

pub(super) fn parameters(rows: &mut Rows) {
    for (oid, proc) in numbered() {
        for (at, &ty) in proc.args.iter().enumerate() {
            row!(
                rows,
                specific_name = proc.specific_name(oid),
                ordinal_position = at + 1,
                data_type = PgType::of(ty).data_type,
                udt_name = PgType::of(ty).name,
                dtd_identifier = at + 1,
            );
        }
    }
}
