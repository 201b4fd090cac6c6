//! Binds a call of an aggregate function.

use sqlparser::ast;
use weir_types::{Result, SqlError, SqlState, Type};

use super::call::Written;
use super::coerce::check_comparable;
use super::overload::{Candidate, choose, types_of};
use super::row::is_row;
use super::scope::Scope;
use super::select::Clause;
use super::types::array_of;
use super::{Binder, refuse};
use crate::aggregate::{Call, Function, Statistic};
use crate::cast::Context;
use crate::expr::{Expr, Op, SortKey};
use crate::functions::Param;

pub fn function(name: &str) -> Option<Function> {
    Some(match name {
        "count" | "regr_count" => Function::Count,
        "sum" => Function::Sum,
        "avg" => Function::Avg,
        "min" | "bool_and" | "every" => Function::Min,
        "max" | "bool_or" => Function::Max,
        "stddev" | "stddev_samp" => Function::Spread { sample: true, root: true },
        "stddev_pop" => Function::Spread { sample: false, root: true },
        "variance" | "var_samp" => Function::Spread { sample: true, root: false },
        "var_pop" => Function::Spread { sample: false, root: false },
        "string_agg" => Function::StringAgg,
        "array_agg" => Function::ArrayAgg,
        "json_agg" | "jsonb_agg" => Function::JsonAgg,
        "json_object_agg" | "jsonb_object_agg" => Function::JsonObjectAgg,
        "percentile_cont" => Function::PercentileCont,
        "percentile_disc" => Function::PercentileDisc,
        "mode" => Function::Mode,
        "bit_and" => Function::BitAnd,
        "bit_or" => Function::BitOr,
        "bit_xor" => Function::BitXor,
        _ => Function::Paired(Statistic::named(name)?),
    })
}

pub fn exists(name: &str) -> bool {
    function(name).is_some()
}

/// Each overload's parameters and result.
pub fn overloads(name: &str, function: Function) -> Vec<(Vec<Param>, Param)> {
    use Type::{
        Bool, Date, Float4, Float8, Int2, Int4, Int8, Interval, Json, Jsonb, Text, Time, Timestamp,
        Timestamptz,
    };
    const NUMERIC: Type = Type::NUMERIC;
    let unary = |pairs: &[(Type, Type)]| {
        pairs
            .iter()
            .map(|(arg, result)| (vec![arg.clone().into()], result.clone().into()))
            .collect()
    };
    let json = if name.starts_with("jsonb") { Jsonb } else { Json }.into();
    let exact = [Int2, Int4, Int8, NUMERIC].map(|ty| (ty, NUMERIC));
    let fractions = || Param::Is(Type::array(Float8));
    match function {
        Function::Paired(_) => vec![(vec![Float8.into(), Float8.into()], Float8.into())],
        Function::BitAnd | Function::BitOr | Function::BitXor => {
            unary(&[(Int2, Int2), (Int4, Int4), (Int8, Int8)])
        }
        Function::Count if name != "count" => {
            vec![(vec![Float8.into(), Float8.into()], Int8.into())]
        }
        Function::Count => vec![(vec![Param::Any], Int8.into())],
        Function::Sum => unary(&[
            (Int2, Int8),
            (Int4, Int8),
            (Int8, NUMERIC),
            (NUMERIC, NUMERIC),
            (Float4, Float4),
            (Float8, Float8),
            (Interval, Interval),
        ]),
        Function::Avg => unary(&[&exact[..], &[(Float8, Float8), (Interval, Interval)]].concat()),
        Function::Spread { .. } => unary(&[&exact[..], &[(Float8, Float8)]].concat()),
        Function::Min | Function::Max if name.len() > 3 => unary(&[(Bool, Bool)]),
        Function::Min | Function::Max => {
            let ordered = [
                Int2,
                Int4,
                Int8,
                NUMERIC,
                Float4,
                Float8,
                Text,
                Type::Oid,
                Date,
                Time,
                Timestamp,
                Timestamptz,
                Interval,
            ];
            [unary(&ordered.map(|ty| (ty.clone(), ty))), vec![(vec![Param::Array], Param::Array)]]
                .concat()
        }
        Function::StringAgg => vec![(vec![Text.into(), Text.into()], Text.into())],
        Function::ArrayAgg => vec![(vec![Param::Element], Param::Array)],
        Function::JsonAgg | Function::JsonRowAgg => vec![(vec![Param::Any], json)],
        Function::JsonObjectAgg => vec![(vec![Param::Any, Param::Any], json)],
        Function::PercentileCont => [Float8, Interval]
            .into_iter()
            .flat_map(|ty| {
                [
                    (vec![ty.clone().into(), Float8.into()], ty.clone().into()),
                    (vec![ty.clone().into(), fractions()], Type::array(ty).into()),
                ]
            })
            .collect(),
        Function::PercentileDisc => vec![
            (vec![Param::Element, Float8.into()], Param::Element),
            (vec![Param::Element, fractions()], Param::Array),
        ],
        Function::Mode => vec![(vec![Param::Element], Param::Element)],
        // These have no name in PostgreSQL.
        Function::WrappingSum
        | Function::Peak
        | Function::First { .. }
        | Function::Last { .. }
        | Function::Set
        | Function::Histogram => Vec::new(),
    }
}

/// Makes an operand be computed, and so be able to fail, only for the rows that `filter` passes.
pub fn guard(operand: &mut Expr, filter: &Expr) {
    if operand.op == Op::Canonical {
        guard(&mut operand.args[0], filter);
    } else if !operand.args.is_empty() {
        let ty = operand.ty.clone();
        *operand =
            Expr::new(Op::Case, vec![filter.clone(), operand.clone(), Expr::null(ty.clone())], ty);
    }
}

/// Two floats as the one value that a summary takes, which is NULL if either is.
fn pair(args: Vec<Expr>) -> Expr {
    let ty = Type::array(Type::Float8);
    let missing = Expr::boolean(Op::Or, args.iter().cloned().map(Expr::is_null).collect());
    let both = Expr::new(Op::Array, args, ty.clone());
    Expr::new(Op::Case, vec![missing, Expr::null(ty.clone()), both], ty)
}

impl Binder<'_> {
    /// Notes an aggregate of the innermost query.
    pub(super) fn collect_aggregate(&mut self, written: &Written, scope: &Scope) -> Result<Expr> {
        let Clause { name: clause, aggregates, .. } = self.collected.clause;
        if !aggregates {
            return Err(SqlError::new(
                SqlState::GROUPING_ERROR,
                format!("aggregate functions are not allowed in {clause}"),
            ));
        }
        if self.is_ksql_aggregate(written)
            && let Some(value) = self.ksql_aggregate(written, scope)?
        {
            return Ok(value);
        }
        let mut call = self.in_clause(Clause::plain("an aggregate's argument"), |binder| {
            binder.aggregate(written, scope)
        })?;
        self.check_local(call.exprs_mut().flat_map(|expr| expr.columns()).collect(), scope)?;
        Ok(self.note_aggregate(&written.name, call))
    }

    pub(super) fn check_local(&self, read: Vec<usize>, scope: &Scope) -> Result<()> {
        let is_local = |id: &usize| {
            scope.items.iter().any(|item| item.column.id == *id)
                || self.subqueries.iter().any(|sub| sub.gives(*id))
        };
        refuse(&[(
            !read.is_empty() && !read.iter().any(is_local),
            "an aggregate of an outer query's columns alone",
        )])
    }

    /// The column that stands for a call.
    pub(super) fn note_aggregate(&mut self, name: &str, call: Call) -> Expr {
        let known = self
            .collected
            .aggregates
            .iter()
            .find(|known| known.1 == call)
            .map(|known| known.0.expr());
        known.unwrap_or_else(|| {
            let column = self.ids.column(name, call.ty.clone());
            self.collected.aggregates.push_mut((column, call)).0.expr()
        })
    }

    pub(super) fn aggregate(&mut self, written: &Written, scope: &Scope) -> Result<Call> {
        let name = written.name.as_str();
        let function = match written.args[..] {
            [arg] if name == "json_agg" && is_row(arg, scope) => Function::JsonRowAgg,
            _ => function(name).ok_or_else(|| SqlError::internal("not an aggregate"))?,
        };
        let ordered_set = matches!(
            function,
            Function::PercentileCont | Function::PercentileDisc | Function::Mode
        );
        if ordered_set != (written.within_group.len() == 1)
            || ordered_set && (written.distinct || !written.order.is_empty())
        {
            let message = if ordered_set {
                "needs WITHIN GROUP with one sort key"
            } else {
                "takes no WITHIN GROUP"
            };
            return Err(SqlError::new(
                SqlState::WRONG_OBJECT_TYPE,
                format!("aggregate {name} {message}"),
            ));
        }
        let sorted = written.within_group.iter().map(|key| &key.expr);
        let counted_row = self.counted_row(written, scope)?;
        let counts_rows = counted_row.is_some() || written.args.is_empty() && name == "count";
        let mut args = match counted_row {
            Some(operands) => operands,
            None => self.arguments(name, sorted.chain(written.args.iter().copied()), scope)?,
        };
        let mut ty = Type::Int8;
        if !counts_rows {
            let types = types_of(&args);
            let candidates = overloads(name, function)
                .into_iter()
                .filter_map(|(params, returns)| Candidate::new(returns, &params, false, &types));
            let chosen = choose(name, candidates.collect(), &types)?;
            ty = if chosen.which == Param::Array {
                array_of(chosen.element)?
            } else {
                chosen.which.given(&chosen.element)
            };
            // A length or scale stays, as it tells that a value has one spelling.
            let fit = |(arg, ty): (Expr, &Type)| {
                if arg.ty.base() == *ty { Ok(arg) } else { self.coerce(arg, ty) }
            };
            args = args.into_iter().zip(&chosen.types).map(fit).collect::<Result<_>>()?;
        }
        refuse(&[(
            ordered_set
                && args[1..].iter().any(|arg| !arg.columns().is_empty() || arg.is_volatile()),
            "a fraction that is not constant",
        )])?;

        let mut order =
            self.sort_keys(if ordered_set { written.within_group } else { written.order }, scope)?;
        if written.distinct {
            // Each binding of a subquery is another, although they are written alike.
            for (key, syntax) in order.iter_mut().zip(written.order) {
                if let Some(at) = written.args.iter().position(|arg| **arg == syntax.expr) {
                    *key = self.sort_key(args[at].clone(), syntax)?;
                }
            }
            args.iter().try_for_each(|arg| check_comparable(&arg.ty, false))?;
            let is_arg = |key: &SortKey| {
                args.iter()
                    .any(|arg| key.expr.uncast() == arg.uncast() || key.expr == arg.clone().keyed())
            };
            if !order.iter().all(is_arg) {
                let message = "in an aggregate with DISTINCT, ORDER BY expressions must appear in argument list";
                return Err(SqlError::new(SqlState::INVALID_COLUMN_REFERENCE, message));
            }
        }
        let extreme = matches!(function, Function::Min | Function::Max);
        if extreme {
            check_comparable(&ty, true)?;
        }
        let needs_order = !extreme
            && !matches!(
                function,
                Function::Count
                    | Function::Sum
                    | Function::Avg
                    | Function::Spread { .. }
                    | Function::Paired(_)
                    | Function::BitAnd
                    | Function::BitOr
                    | Function::BitXor
            );
        let filter =
            written.filter.map(|filter| self.condition(filter, scope, "FILTER")).transpose()?;
        if matches!(function, Function::Paired(_)) || name == "regr_count" {
            args = vec![pair(args)];
        }
        let args = args.into_iter().map(|arg| self.lenient(arg)).collect();
        let mut args = self.adapt(function, args, &ty, written.distinct)?;
        if let Some(filter) = &filter {
            args.iter_mut()
                .chain(order.iter_mut().map(|key| &mut key.expr))
                .for_each(|operand| guard(operand, filter));
        }
        Ok(Call {
            function,
            args,
            distinct: written.distinct && !extreme,
            filter,
            order: if needs_order { order } else { Vec::new() },
            ty,
        })
    }

    /// Converts arguments to what the function's implementation takes.
    fn adapt(
        &mut self,
        function: Function,
        mut args: Vec<Expr>,
        ty: &Type,
        distinct: bool,
    ) -> Result<Vec<Expr>> {
        let to_json = if *ty == Type::Jsonb { "to_jsonb" } else { "to_json" };
        Ok(match function {
            Function::Count if distinct => args.into_iter().map(Expr::keyed).collect(),
            Function::Spread { .. } if args[0].ty.base() != *ty => {
                vec![self.coerce(args.remove(0), ty)?]
            }
            Function::JsonAgg => vec![self.call(to_json, args)?],
            Function::JsonObjectAgg => vec![
                self.cast(args.remove(0), &Type::Text, Context::Explicit)?,
                self.call(to_json, args)?,
            ],
            _ => args,
        })
    }

    pub(super) fn sort_keys(
        &mut self,
        keys: &[ast::OrderByExpr],
        scope: &Scope,
    ) -> Result<Vec<SortKey>> {
        keys.iter()
            .map(|key| self.expr(&key.expr, scope).and_then(|expr| self.sort_key(expr, key)))
            .collect()
    }

    pub(super) fn sort_key(&mut self, expr: Expr, written: &ast::OrderByExpr) -> Result<SortKey> {
        check_comparable(&expr.ty, true)?;
        let descending = written.options.asc == Some(false);
        Ok(SortKey {
            expr: self.typed(expr)?.keyed(),
            descending,
            nulls_first: written.options.nulls_first.unwrap_or(descending),
        })
    }
}
