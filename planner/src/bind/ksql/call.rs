//! Chooses between PostgreSQL's and ksqlDB's meaning of a function, an operator or a cast.

use std::collections::HashSet;
use std::sync::LazyLock;

use sqlparser::ast;
use weir_types::{Category, Result, SqlState, Type};

use super::coerce::{as_string, quoted};
use crate::bind::Binder;
use crate::bind::call::Written;
use crate::bind::row::is_row;
use crate::bind::scope::Scope;
use crate::cast::Context;
use crate::expr::{Expr, KSQL_OPERATORS, Op};
use crate::functions;
use crate::parse::fold;

/// ksqlDB's scalar functions that are bound here, rather than found in the registry.
pub const SPECIAL_FUNCTIONS: &[&str] = &[
    "as_value",
    "coalesce",
    "filter",
    "greatest",
    "ifnull",
    "least",
    "nullif",
    "reduce",
    "transform",
];

static REGISTERED: LazyLock<HashSet<&str>> =
    LazyLock::new(|| functions::ksql_functions().into_iter().map(|function| function.0).collect());

/// The functions whose first argument is one of the units, as a bare word.
const TAKE_A_UNIT: [&str; 6] =
    ["dateadd", "datesub", "timeadd", "timesub", "timestampadd", "timestampsub"];
const UNITS: [&str; 5] = ["millisecond", "second", "minute", "hour", "day"];

fn bare_unit(written: &Written) -> Option<Expr> {
    let ast::Expr::Identifier(word) = written.args.first()? else { return None };
    if word.quote_style.is_some() || !TAKE_A_UNIT.contains(&written.name.as_str()) {
        return None;
    }
    let unit = fold(word);
    let known = UNITS.contains(&unit.strip_suffix('s').unwrap_or(&unit));
    known.then(|| Expr::literal(unit, Type::Text))
}

fn is_unmatched(outcome: &Result<Expr>) -> bool {
    outcome.as_ref().is_err_and(|error| error.code == SqlState::UNDEFINED_FUNCTION)
}

/// Refuses a constant pattern that Java can run and Weir can't, which would give NULL for each row.
fn check_pattern(call: Expr) -> Result<Expr> {
    let mut probe = call.clone();
    for arg in &mut probe.args {
        arg.fold();
        if arg.as_literal().is_none() {
            *arg = if arg.ty == Type::Int4 {
                Expr::literal(0, Type::Int4)
            } else {
                Expr::literal("", Type::Text)
            };
        }
    }
    let is_ksql = matches!(&call.op, Op::Call(function) if function.name.starts_with("ksql."));
    match is_ksql.then(|| probe.constant()) {
        Some(Err(error)) if error.code == SqlState::FEATURE_NOT_SUPPORTED => Err(error),
        _ => Ok(call),
    }
}

impl Binder<'_> {
    /// A call with no aggregate or window clause, some of whose arguments may not be values.
    pub(in crate::bind) fn scalar_call(
        &mut self,
        written: &Written,
        scope: &Scope,
    ) -> Result<Expr> {
        if let Some(iteration) = super::lambda::iteration(&written.name) {
            return self.iterate(iteration, &written.args, scope);
        }
        let mut args = Vec::from_iter(bare_unit(written));
        let name = match written.args[..] {
            [arg] if written.name == "row_to_json" && is_row(arg, scope) => "to_json",
            _ => written.name.as_str(),
        };
        args.extend(self.arguments(name, written.args[args.len()..].iter().copied(), scope)?);
        self.plain_call(name, args)
    }

    /// Calls a function by a name that a user wrote.
    pub(in crate::bind) fn written_call(&mut self, name: &str, args: Vec<Expr>) -> Result<Expr> {
        match name {
            // PostgreSQL has no such function: Weir's own is there for `array[from:to]`.
            "slice" => self.ksql_call("ksql.slice", args),
            _ if REGISTERED.contains(name) && name.starts_with("regexp_") => {
                self.either(name, &format!("ksql.{name}"), args).and_then(check_pattern)
            }
            _ if REGISTERED.contains(name) => self.either(name, &format!("ksql.{name}"), args),
            _ => self.call(name, args),
        }
    }

    /// Calls a function that has a syntax of its own, by PostgreSQL's name for it.
    pub(in crate::bind) fn keyword_function(
        &mut self,
        name: &str,
        args: Vec<Expr>,
    ) -> Result<Expr> {
        match name {
            "btrim" if self.is_ksql() => self.either(name, "ksql.trim", args),
            _ => self.written_call(name, args),
        }
    }

    pub(in crate::bind) fn written_operator(
        &mut self,
        symbol: &str,
        mut args: Vec<Expr>,
    ) -> Result<Expr> {
        let name = match (symbol, args.as_slice()) {
            _ if !self.is_ksql() => None,
            ("+", [operand]) if operand.ty.category() == Category::Number => {
                return Ok(args.remove(0));
            }
            ("-", [_]) => Some("ksql.negate"),
            ("||", _) => Some("ksql.concat"),
            _ => KSQL_OPERATORS.iter().find(|known| known.1 == symbol).map(|known| known.0),
        };
        match name {
            Some(name) => self.either(symbol, name, args),
            None => self.call(symbol, args),
        }
    }

    /// The dialect's own function if it takes these arguments, and otherwise the other's.
    fn either(&mut self, postgres: &str, ksql: &str, args: Vec<Expr>) -> Result<Expr> {
        let first = self.is_ksql();
        let mut attempt = |is_ksql: bool, args: Vec<Expr>| match is_ksql {
            true => self.ksql_call(ksql, args),
            false => self.call(postgres, args),
        };
        let own = attempt(first, args.clone());
        if !is_unmatched(&own) {
            return own;
        }
        let other = attempt(!first, args);
        if is_unmatched(&other) { own } else { other }
    }

    /// Calls a `ksql.` function. In ksqlDB's dialect, a quoted literal is a string to it.
    pub(super) fn ksql_call(&mut self, name: &str, args: Vec<Expr>) -> Result<Expr> {
        let mut typed = Vec::new();
        for arg in args {
            typed.push(match arg.ty {
                Type::Varchar(_) | Type::Bpchar(_) | Type::Name | Type::Char => {
                    self.coerce(arg, &Type::Text)?
                }
                Type::Rounded(..) => {
                    let ty = arg.ty.base();
                    self.coerce(arg, &ty)?
                }
                _ if self.is_ksql() => as_string(arg),
                _ => arg,
            });
        }
        self.call(name, typed)
    }

    /// `None` if ksqlDB has no such cast.
    pub(super) fn ksql_cast(&mut self, value: &Expr, to: &Type) -> Option<Expr> {
        let args = vec![as_string(value.clone()), Expr::null(to.clone())];
        self.ksql_call("ksql.cast", args).ok().filter(|cast| cast.ty == *to)
    }

    pub(in crate::bind) fn written_cast(&mut self, value: Expr, to: &Type) -> Result<Expr> {
        if self.is_ksql()
            && (value.ty != Type::Unknown || quoted(&value).is_some())
            && let Some(cast) = self.ksql_cast(&value, to)
        {
            return Ok(cast);
        }
        if to.is_document()
            && let Some(converted) = self.conform(value.clone(), to, Context::Explicit)?
        {
            return Ok(converted);
        }
        self.cast(value, to, Context::Explicit)
    }
}
