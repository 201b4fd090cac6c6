//! ksqlDB's aggregates, each an expression over one or more of Weir's.

use weir_types::{Category, Datum, Field, Result, SqlError, SqlState, Type, Zone, text};

use crate::aggregate::{Call, Function};
use crate::bind::aggregate::{exists, guard};
use crate::bind::call::Written;
use crate::bind::coerce::check_comparable;
use crate::bind::overload::{no_overload, types_of};
use crate::bind::scope::{Role, Scope};
use crate::bind::select::Clause;
use crate::bind::{Binder, refuse, types};
use crate::expr::{Comparison, Expr, Iteration, Op, SortKey};

pub const AGGREGATES: &[&str] = &[
    "attr",
    "avg",
    "collect_list",
    "collect_set",
    "correlation",
    "count",
    "count_distinct",
    "earliest_by_offset",
    "histogram",
    "latest_by_offset",
    "max",
    "min",
    "stddev_samp",
    "stddev_sample",
    "sum",
    "sum_list",
    "topk",
    "topkdistinct",
];

/// One written aggregate, and the calls that it is made of.
struct Parts<'b, 'a> {
    binder: &'b mut Binder<'a>,
    name: &'b str,
    /// What a row must meet to be counted.
    conditions: Vec<Expr>,
    arrival: Option<Expr>,
}

fn is_number(ty: &Type) -> bool {
    ty.category() == Category::Number
}

fn zero(ty: &Type) -> Result<Expr> {
    Ok(Expr::literal(text::parse("0", ty, Zone::default())?, ty.clone()))
}

fn or_zero(value: Expr) -> Result<Expr> {
    zero(&value.ty).map(|zero| value.or_else(zero))
}

fn or_empty(value: Expr) -> Expr {
    let empty = Expr::literal(Datum::Array(Vec::new()), value.ty.clone());
    value.or_else(empty)
}

fn sorted(expr: Expr, descending: bool) -> SortKey {
    SortKey { expr: expr.keyed(), descending, nulls_first: false }
}

fn structure(members: Vec<(String, Expr)>) -> Result<Expr> {
    let member = |(name, value): (String, Expr)| (Field::new(name, value.ty.clone()), value);
    let (fields, values) = members.into_iter().map(member).unzip();
    Ok(Expr::new(Op::Struct, values, types::struct_of(fields)?))
}

/// The source's `ROWOFFSET`, if there is just one.
fn offset(scope: &Scope) -> Option<Expr> {
    let item = scope.find(None, "rowoffset").ok()?.filter(|item| item.role != Role::Hidden)?;
    matches!(item.column.ty, Type::Int4 | Type::Int8).then(|| item.column.expr())
}

impl Binder<'_> {
    /// Whether a call is of ksqlDB's aggregate, and PostgreSQL's doesn't take precedence.
    pub(in crate::bind) fn is_ksql_aggregate(&self, written: &Written) -> bool {
        let name = written.name.as_str();
        // ksqlDB has neither DISTINCT nor ORDER BY, and counts as PostgreSQL does.
        let wins = self.is_ksql() && name != "count" && !has_modifiers(written);
        AGGREGATES.contains(&name) && (wins || !exists(name))
    }

    /// `None` if only PostgreSQL's aggregate of that name may take these arguments.
    pub(in crate::bind) fn ksql_aggregate(
        &mut self,
        written: &Written,
        scope: &Scope,
    ) -> Result<Option<Expr>> {
        let name = written.name.as_str();
        refuse(&[(has_modifiers(written), format!("DISTINCT or an ordering in {name}").as_str())])?;
        let (args, filter) =
            self.in_clause(Clause::plain("an aggregate's argument"), |binder| {
                let mut args = Vec::new();
                for arg in &written.args {
                    let arg = binder.expr(arg, scope).and_then(|arg| binder.typed(arg))?;
                    args.push(binder.lenient(arg));
                }
                let filter = written.filter.map(|filter| binder.condition(filter, scope, "FILTER"));
                Ok((args, filter.transpose()?))
            })?;
        self.check_local(args.iter().chain(&filter).flat_map(Expr::columns).collect(), scope)?;
        let arrival = scope.arrival.clone().or_else(|| offset(scope));
        let mut parts = Parts { binder: self, name, conditions: Vec::from_iter(filter), arrival };
        match parts.compose(&args)? {
            None if !exists(name) => Err(no_overload(name, &types_of(&args))),
            composed => Ok(composed),
        }
    }
}

fn has_modifiers(written: &Written) -> bool {
    written.distinct || !written.order.is_empty() || !written.within_group.is_empty()
}

impl Parts<'_, '_> {
    /// `None` if the aggregate takes no such arguments.
    fn compose(&mut self, args: &[Expr]) -> Result<Option<Expr>> {
        let Some((first, rest)) = args.split_first() else { return Ok(None) };
        let (value, ty) = (first.clone(), &first.ty);
        Ok(Some(match (self.name, rest) {
            ("sum", []) if is_number(ty) => self.sum(value)?,
            ("sum_list", []) if ty.element().is_some_and(is_number) => self.sum_list(value)?,
            ("avg", []) if is_number(ty) => self.of_doubles(Function::Avg, value)?,
            ("stddev_samp" | "stddev_sample", []) if is_number(ty) => {
                let root = self.name == "stddev_sample";
                self.of_doubles(Function::Spread { sample: true, root }, value)?
            }
            ("correlation", [other]) if is_number(ty) && is_number(&other.ty) => {
                self.correlation(value, other.clone())?
            }
            ("min" | "max", []) => {
                check_comparable(ty, true)?;
                let function = if self.name == "min" { Function::Min } else { Function::Max };
                self.of(function, value)
            }
            ("count_distinct", []) => {
                check_comparable(ty, false)?;
                let count = Call::new(Function::Count, vec![value.keyed()], Type::Int8);
                self.note(Call { distinct: true, ..count })
            }
            ("attr", []) => self.only_value(value)?,
            ("histogram", []) if ty.category() == Category::String => {
                let ty = Type::map(Type::Text, Type::Int8);
                or_empty(self.note(Call::new(Function::Histogram, vec![value], ty)))
            }
            ("collect_list", []) => {
                let order = sorted(self.arrival.clone().unwrap_or_else(|| value.clone()), false);
                self.array(Function::ArrayAgg, value, vec![order])?
            }
            ("collect_set", []) => {
                check_comparable(ty, false)?;
                let order = self.by_arrival();
                self.array(Function::Set, value.keyed(), order)?
            }
            ("topk", [others @ .., most]) => self.top(value, others, most)?,
            ("topkdistinct", [most]) => self.top(value.keyed(), &[], most)?,
            ("earliest_by_offset" | "latest_by_offset", _) => return self.by_offset(value, rest),
            _ => return Ok(None),
        }))
    }

    fn note(&mut self, mut call: Call) -> Expr {
        if !self.conditions.is_empty() {
            let filter = Expr::all(self.conditions.clone());
            call.exprs_mut().for_each(|operand| guard(operand, &filter));
            call.filter = Some(filter);
        }
        self.binder.note_aggregate(self.name, call)
    }

    /// A call whose result has its argument's type.
    fn of(&mut self, function: Function, value: Expr) -> Expr {
        let ty = value.ty.clone();
        self.note(Call::new(function, vec![value], ty))
    }

    fn of_doubles(&mut self, function: Function, value: Expr) -> Result<Expr> {
        let value = self.binder.coerce(value, &Type::Float8)?;
        or_zero(self.of(function, value))
    }

    fn array(&mut self, function: Function, value: Expr, order: Vec<SortKey>) -> Result<Expr> {
        let ty = types::bounded(Type::array(value.ty.clone()))?;
        Ok(or_empty(self.note(Call { order, ..Call::new(function, vec![value], ty) })))
    }

    fn count(&mut self, args: Vec<Expr>) -> Expr {
        self.note(Call::new(Function::Count, args, Type::Int8))
    }

    fn by_arrival(&self) -> Vec<SortKey> {
        self.arrival.iter().map(|arrival| sorted(arrival.clone(), false)).collect()
    }

    fn skip_nulls(&mut self, value: &Expr) {
        self.conditions.push(value.clone().is_null().negated());
    }

    fn sum(&mut self, value: Expr) -> Result<Expr> {
        let ty = value.ty.clone();
        or_zero(match ty {
            Type::Int2 | Type::Int4 | Type::Int8 => self.of(Function::WrappingSum, value),
            _ => {
                let sum = self.note(Call::new(Function::Sum, vec![value], ty.base()));
                self.binder.coerce(sum, &ty)?
            }
        })
    }

    fn sum_list(&mut self, list: Expr) -> Result<Expr> {
        let ty = list.ty.element().map_or(Type::Float8, Type::base);
        let list = self.binder.coerce(list, &Type::array(ty.clone()))?;
        let terms = vec![Expr::column(0, ty.clone()), or_zero(Expr::column(1, ty.clone()))?];
        let step = self.binder.call("ksql.add", terms)?;
        let step = self.binder.require(step, &ty, self.name)?;
        let args = vec![list, zero(&ty)?];
        self.sum(Expr::new(Op::Lambda(Iteration::Reduce, vec![step]), args, ty))
    }

    /// Pearson's coefficient, which is NaN until both values have varied.
    fn correlation(&mut self, x: Expr, y: Expr) -> Result<Expr> {
        let (x, y) = (self.binder.coerce(x, &Type::Float8)?, self.binder.coerce(y, &Type::Float8)?);
        self.skip_nulls(&x);
        self.skip_nulls(&y);
        let covariance = self.comoment(&x, &y)?;
        let variances = vec![self.comoment(&x, &x)?, self.comoment(&y, &y)?];
        let product = self.binder.call("ksql.multiply", variances)?;
        let deviations = self.binder.call("ksql.sqrt", vec![product])?;
        self.binder.call("ksql.divide", vec![covariance, deviations])
    }

    /// `n * sum(a * b) - sum(a) * sum(b)`.
    fn comoment(&mut self, a: &Expr, b: &Expr) -> Result<Expr> {
        let count = self.count(Vec::new());
        let product = self.binder.call("ksql.multiply", vec![a.clone(), b.clone()])?;
        let together = vec![self.binder.coerce(count, &Type::Float8)?, self.sum(product)?];
        let apart = vec![self.sum(a.clone())?, self.sum(b.clone())?];
        let together = self.binder.call("ksql.multiply", together)?;
        let apart = self.binder.call("ksql.multiply", apart)?;
        self.binder.call("ksql.subtract", vec![together, apart])
    }

    /// The value that all the rows have, or NULL if they differ.
    fn only_value(&mut self, value: Expr) -> Result<Expr> {
        check_comparable(&value.ty, false)?;
        let (least, ty) = (self.of(Function::Min, value.clone()), value.ty.clone());
        let equal = least.clone().compare(Comparison::Eq, self.of(Function::Max, value.clone()));
        let no_nulls = self.count(vec![value]).compare(Comparison::Eq, self.count(Vec::new()));
        let args = vec![Expr::all(vec![equal, no_nulls]), least, Expr::null(ty.clone())];
        Ok(Expr::new(Op::Case, args, ty))
    }

    /// Of rows that tie, the earlier comes first.
    fn top(&mut self, value: Expr, others: &[Expr], most: &Expr) -> Result<Expr> {
        check_comparable(&value.ty, true)?;
        let distinct = self.name == "topkdistinct";
        let function = Function::First { most: self.size(most)?, distinct };
        self.skip_nulls(&value);
        let mut order = vec![sorted(value.clone(), true)];
        if others.is_empty() {
            return self.array(function, value, order);
        }
        order.extend(self.by_arrival());
        // These names are in lower case even in ksqlDB's dialect.
        let others =
            others.iter().enumerate().map(|(at, other)| (format!("col{at}"), other.clone()));
        let members = [("sort_col".to_owned(), value)].into_iter().chain(others);
        let members = members.map(|(name, value)| (self.binder.dialect.spell(&name), value));
        let row = structure(members.collect())?;
        self.array(function, row, order)
    }

    fn by_offset(&mut self, value: Expr, options: &[Expr]) -> Result<Option<Expr>> {
        let (most, skips_nulls) = match options {
            [] => (None, None),
            [flag] if flag.ty == Type::Bool => (None, Some(flag)),
            [most] => (Some(most), None),
            [most, flag] if flag.ty == Type::Bool => (Some(most), Some(flag)),
            _ => return Ok(None),
        };
        let arrival = self.arrival.clone().ok_or_else(|| {
            let message = format!("{} needs rows that have an order of arrival", self.name);
            SqlError::new(SqlState::FEATURE_NOT_SUPPORTED, message)
                .with_hint("Use it on one stream, or on rows with a bigint column named rowoffset.")
        })?;
        if skips_nulls.map(|flag| self.constant(flag)).transpose()? != Some(Datum::Bool(false)) {
            self.skip_nulls(&value);
        }
        let latest = self.name == "latest_by_offset";
        let Some(most) = most else {
            let ty = value.ty.clone();
            let row =
                structure(vec![("arrival".to_owned(), arrival), ("value".to_owned(), value)])?;
            let chosen = self.of(if latest { Function::Max } else { Function::Min }, row);
            return Ok(Some(Expr::new(Op::Field(1), vec![chosen], ty)));
        };
        let most = self.size(most)?;
        let function = if latest {
            Function::Last { most }
        } else {
            Function::First { most, distinct: false }
        };
        self.array(function, value, vec![sorted(arrival, false)]).map(Some)
    }

    fn constant(&self, option: &Expr) -> Result<Datum> {
        let varies = option.is_volatile()
            || option.any(&mut |part| matches!(part.op, Op::Column(_) | Op::Parameter(_)));
        refuse(&[(varies, format!("an option of {} that is not constant", self.name).as_str())])?;
        option.constant()
    }

    /// How many values a result is to hold.
    fn size(&self, option: &Expr) -> Result<usize> {
        let integer = matches!(option.ty, Type::Int2 | Type::Int4 | Type::Int8);
        let size = self.constant(option)?.as_int().filter(|&size| integer && size > 0);
        size.and_then(|size| usize::try_from(size).ok()).ok_or_else(|| {
            SqlError::invalid_parameter(format!("{} needs a positive number of values", self.name))
        })
    }
}
