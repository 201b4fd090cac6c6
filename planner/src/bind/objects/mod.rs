//! Binds what needs the catalog as a query runs: functions about objects, and their names as values.
//!
//! A `regclass` or its like is an oid, which sorts and joins as a number. It becomes a name only
//! where it turns into text: in a cast, as a function's argument, or as a column of the result.

mod describe;
mod names;
mod privileges;

use std::sync::Arc;

use weir_types::{Category, Datum, Field, Reg, Result, Type};

use self::names::Objects;
use super::host::not_maintainable;
use super::{Binder, HostFunction};
use crate::cast::{self, Context};
use crate::catalog::Catalog;
use crate::expr::{Expr, Host, Op};
use crate::functions::{self, EXPAND_ARRAY, Param, SUBSCRIPTED};
use crate::plan::Plan;

/// The functions that see the blanks which pad a `character(n)`.
const SEE_PADDING: [&str; 9] = ["~~", "!~~", "~~*", "!~~*", "~", "!~", "~*", "!~*", "octet_length"];

type Body = fn(&Objects, &[Datum]) -> Result<Datum>;

/// A function's name, the parameters of each overload, its result, and what computes that.
type Declared = (&'static str, Vec<Vec<Type>>, Type, Body);

fn oid(value: &Datum) -> u32 {
    value.as_int().unwrap_or_default() as u32
}

/// What a type, or its element, holds the oids of.
fn reg_of(ty: &Type) -> Option<Reg> {
    match ty.element().unwrap_or(ty) {
        Type::Reg(reg) => Some(*reg),
        _ => None,
    }
}

fn is_string(ty: &Type) -> bool {
    ty.element().unwrap_or(ty).category() == Category::String
}

/// `scalar`, or an array of it if `model` is an array.
fn shaped_like(model: &Type, scalar: Type) -> Type {
    if model.element().is_some() { Type::array(scalar) } else { scalar }
}

/// Converts a value, or each element of an array.
fn each(value: &Datum, convert: &impl Fn(&Datum) -> Result<Datum>) -> Result<Datum> {
    match value {
        Datum::Null => Ok(Datum::Null),
        Datum::Array(elements) => {
            let converted = elements.iter().map(|element| each(element, convert));
            converted.collect::<Result<_>>().map(Datum::Array)
        }
        scalar => convert(scalar),
    }
}

/// Whether a cast looks names up, or gives them. A type's name needs no catalog.
pub fn casts_names(from: &Type, to: &Type) -> bool {
    let reads = reg_of(to).is_some() && (*from == Type::Unknown || is_string(from));
    reads || reg_of(from).is_some_and(|reg| reg != Reg::Type) && is_string(to)
}

impl Binder<'_> {
    /// Only pulls and writes can call what this gives.
    fn over_objects(
        &self,
        name: &'static str,
        body: impl Fn(&Objects, &[Datum]) -> Result<Datum> + Send + Sync + 'static,
    ) -> Host {
        let mut path = self.first_schemas.clone();
        path.extend(Catalog::searched(&self.session.search_path(self.catalog)));
        let objects = Objects { catalog: self.catalog.clone(), path, role: self.session.role() };
        Host { name, volatile: false, body: Arc::new(move |args: &[Datum]| body(&objects, args)) }
    }

    /// The overloads of a function over the catalog, if this is the name of one.
    pub(super) fn catalog_functions(&self, name: &str) -> Option<Vec<HostFunction>> {
        let (name, overloads, returns, body) =
            describe::function(name).or_else(|| privileges::function(name))?;
        let host = self.over_objects(name, move |objects, args| {
            let given = if name == "format_type" { &args[..1] } else { args };
            if given.iter().any(Datum::is_null) { Ok(Datum::Null) } else { body(objects, args) }
        });
        let overload =
            |params| HostFunction { params, returns: returns.clone(), host: host.clone() };
        Some(overloads.into_iter().map(overload).collect())
    }

    /// A view can have only the conversions of constants, which are made at once.
    fn conversion(&self, host: Host, value: Expr, ty: Type) -> Result<Expr> {
        let name = host.name;
        let mut converted = Expr::new(Op::Host(host), vec![value], ty);
        if !self.maintained {
            return Ok(converted);
        }
        converted.args[0].fold();
        match converted.args[0].as_literal() {
            Some(_) => Ok(Expr::literal(converted.constant()?, converted.ty)),
            None => Err(not_maintainable(name)),
        }
    }

    /// A cast that [`casts_names`]. A parameter that is to be looked up is given as text.
    pub(super) fn convert_names(
        &mut self,
        expr: Expr,
        to: &Type,
        context: Context,
    ) -> Result<Option<Expr>> {
        if cast::context(&expr.ty, to).is_none_or(|needed| needed > context) {
            return Ok(None);
        }
        let Some(reg) = reg_of(to) else {
            let names = self.with_names(expr)?;
            return self.convert(names, to, context);
        };
        let is_quoted = expr.ty == Type::Unknown && expr.as_literal().is_some();
        let names = self.cast(expr, &shaped_like(to, Type::Text), Context::Explicit)?;
        let host = self.over_objects(to.short_name(), move |objects, args| {
            each(&args[0], &|name: &Datum| objects.read(reg, name.as_text().unwrap_or_default()))
        });
        let oids = self.conversion(host, names, to.clone())?;
        Ok(Some(if is_quoted { Expr::literal(oids.constant()?, oids.ty) } else { oids }))
    }

    /// Makes text of a value that stands for objects, and leaves any other as it is.
    pub(super) fn with_names(&mut self, expr: Expr) -> Result<Expr> {
        let ty = shaped_like(&expr.ty, Type::Text);
        match reg_of(&expr.ty) {
            None => Ok(expr),
            Some(Reg::Type) => self.cast(expr, &ty, Context::Explicit),
            Some(reg) => {
                let host = self.over_objects(expr.ty.short_name(), move |objects, args| {
                    each(&args[0], &|value: &Datum| Ok(objects.show(reg, oid(value)).into()))
                });
                self.conversion(host, expr, ty)
            }
        }
    }

    /// Pairs each oid in a result with its name: clients get one in binary and the other in text.
    pub(super) fn label_objects(&mut self, plan: Plan) -> Result<Plan> {
        let needs_label = |ty: &Type| reg_of(ty).filter(|&reg| reg != Reg::Type);
        if plan.columns.iter().all(|column| needs_label(&column.ty).is_none()) {
            return Ok(plan);
        }
        let pair = vec![Field::new("oid", Type::Oid), Field::new("name", Type::Text)];
        let pair = Type::structure(pair);
        self.convert_columns(plan, |binder, _, expr| {
            let Some(reg) = needs_label(&expr.ty) else { return Ok(expr) };
            let host = binder.over_objects("named", move |objects, args| {
                each(&args[0], &|value: &Datum| {
                    Ok(Datum::Array(vec![value.clone(), objects.show(reg, oid(value)).into()]))
                })
            });
            let ty = shaped_like(&expr.ty, pair.clone());
            Ok(Expr::new(Op::Host(host), vec![expr], ty))
        })
    }

    /// Gives a built-in function what its arguments' values alone don't hold: objects' names,
    /// padding, and the subscripts that a vector keeps when it is cast to an array.
    pub(super) fn spell_out(&mut self, name: &str, mut args: Vec<Expr>) -> Result<Vec<Expr>> {
        let Some(first) = args.first_mut() else { return Ok(args) };
        if SUBSCRIPTED.contains(&name)
            && matches!(first.op, Op::Cast { .. })
            && first.args[0].ty.is_vector()
            && first.args[0].ty.member() == first.ty.element()
        {
            *first = first.args.remove(0);
        }
        if let Type::Bpchar(Some(length)) = first.ty
            && SEE_PADDING.contains(&name)
        {
            let length = Expr::literal(length as i32, Type::Int4);
            *first = self.call("rpad", vec![first.clone(), length])?;
        }
        let makes_text = || match name {
            "||" => args.iter().all(|arg| arg.ty.element().is_none()),
            "array_to_string" | "array_to_json" => true,
            _ => functions::overloads(name).any(|function| function.params.contains(&Param::Any)),
        };
        if args.iter().any(|arg| reg_of(&arg.ty).is_some()) && makes_text() {
            return args.into_iter().map(|arg| self.with_names(arg)).collect();
        }
        Ok(args)
    }

    /// In a select list, each element and its number come from two sets that advance in step.
    pub(super) fn expand_array(&mut self, array: Expr) -> Result<Expr> {
        let (_, array, _) = self.overload(EXPAND_ARRAY, vec![array])?;
        let count = self.call("cardinality", array.clone())?;
        let x = self.call("unnest", array)?;
        let n = self.call("generate_series", vec![Expr::literal(1, Type::Int4), count])?;
        let fields = vec![Field::new("x", x.ty.clone()), Field::new("n", Type::Int4)];
        Ok(Expr::new(Op::Struct, vec![x, n], Type::structure(fields)))
    }

    pub(super) fn type_of(&self, value: &Expr) -> Expr {
        match value.ty.is_document() || self.is_ksql() {
            // To clients these are all jsonb, and ksqlDB has no type for types.
            true => Expr::literal(value.ty.base().to_string(), Type::Text),
            false => Expr::literal(i64::from(value.ty.oid()), Type::Reg(Reg::Type)),
        }
    }
}
