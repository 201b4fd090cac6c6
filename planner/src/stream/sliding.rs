//! Recognizes the conditions on `now()` that a view can keep up with: those that compare a value
//! of the row with a bound that only ever rises.

use serde::{Deserialize, Serialize};
use weir_types::{Category, Datum, Result, SqlError, SqlState, Type};

use crate::expr::{Comparison, Expr, Op};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sliding {
    /// As it was written.
    pub condition: Expr,
    /// In its canonical spelling.
    pub value: Expr,
    /// Over no row; `None` for the watermark. With `lag`, it is held as an integer, and that is
    /// taken from it.
    bound: Option<Expr>,
    lag: Option<i64>,
    /// A row enters when the bound passes its value, rather than leaves.
    pub enters: bool,
    /// The bound has passed a value that equals it.
    pub inclusive: bool,
}

pub fn misplaced_clock() -> SqlError {
    SqlError::new(SqlState::FEATURE_NOT_SUPPORTED, "this use of now() is not allowed in a materialized view")
        .with_hint("A view can compare a column with now() in WHERE, as in at > now() - interval '1 hour', joined to other conditions by AND. Put other uses in the query that reads the view.")
}

impl Sliding {
    /// One for an inequality, and two for an equality.
    pub(super) fn of(condition: &Expr) -> Result<Vec<Sliding>> {
        let (Op::Compare(comparison), [a, b]) = (&condition.op, condition.args.as_slice()) else {
            return Err(misplaced_clock());
        };
        let (value, comparison, bound, lag) = [(a, *comparison, b), (b, comparison.mirrored(), a)]
            .into_iter()
            .find_map(|(other, comparison, clocked)| separate(other, comparison, clocked))
            .ok_or_else(misplaced_clock)?;
        let sides: &[_] = match comparison {
            Comparison::Gt => &[(false, true)],
            Comparison::GtEq => &[(false, false)],
            Comparison::Lt => &[(true, false)],
            Comparison::LtEq => &[(true, true)],
            Comparison::Eq => &[(false, false), (true, true)],
            Comparison::NotEq | Comparison::NotDistinct => return Err(misplaced_clock()),
        };
        let keyed = |expr: &Expr| Expr::new(Op::Canonical, vec![expr.clone()], expr.ty.base());
        let side = |&(enters, inclusive)| Sliding {
            condition: condition.clone(),
            value: keyed(value),
            bound: Some(keyed(bound)),
            lag,
            enters,
            inclusive,
        };
        Ok(sides.iter().map(side).collect())
    }

    /// Lets a row in when the watermark reaches its value.
    pub fn by_watermark(value: &Expr) -> Self {
        Self {
            condition: value.clone(),
            value: value.clone(),
            bound: None,
            lag: None,
            enters: true,
            inclusive: true,
        }
    }

    pub fn follows_watermark(&self) -> bool {
        self.bound.is_none()
    }

    /// The bound at a time, with a type that encodes as the value's does.
    pub fn bound(&self, now: i64, watermark: i64) -> Result<(Datum, Type)> {
        let Some(expr) = &self.bound else { return Ok((watermark.into(), Type::Int8)) };
        let bound = expr.at(now).constant()?;
        Ok(match bound.as_int().zip(self.lag) {
            Some((bound, lag)) => (Datum::Int8(bound.saturating_sub(lag)), Type::Int8),
            None => (bound, expr.ty.clone()),
        })
    }
}

/// `other <comparison> clocked` as a value, a comparison, a bound and its lag.
fn separate<'a>(
    other: &'a Expr,
    comparison: Comparison,
    clocked: &'a Expr,
) -> Option<(&'a Expr, Comparison, &'a Expr, Option<i64>)> {
    if other.reads_clock() {
        return None;
    }
    if rises(clocked) {
        return Some((other, comparison, clocked, None));
    }
    // An age: `limit > now() - at` says that `at > now() - limit`.
    let (Op::Call(function), [.., bound, value]) = (&clocked.op, clocked.args.as_slice()) else {
        return None;
    };
    let lag = match other.as_literal()? {
        Datum::Interval(interval) => interval.span().try_into().ok()?,
        days => days.as_int()?,
    };
    let is_age =
        function.name == "-" && bound.ty == value.ty && bound.ty.category() == Category::DateTime;
    (is_age && rises(bound) && !value.reads_clock()).then_some((
        value,
        comparison,
        bound,
        Some(lag),
    ))
}

/// Whether it depends on the clock alone, and grows with it. Where a time zone or a short month
/// makes it dip, the operator holds it at its greatest.
fn rises(expr: &Expr) -> bool {
    let varying: Vec<_> =
        (0..expr.args.len()).filter(|&at| expr.args[at].as_literal().is_none()).collect();
    let &[at] = varying.as_slice() else { return expr.op == Op::Now };
    let (first, last) = (&expr.args[0], &expr.args[expr.args.len() - 1]);
    let is_positive = |factor: &Expr| match factor.as_literal() {
        Some(Datum::Numeric(factor)) => factor.to_f64() > 0.0,
        Some(factor) => factor.as_int() > Some(0) || factor.as_float() > Some(0.0),
        None => false,
    };
    let is_epoch = |field: &Expr| {
        field
            .as_literal()
            .and_then(Datum::as_text)
            .is_some_and(|field| field.eq_ignore_ascii_case("epoch"))
    };
    let keeps_order = match &expr.op {
        Op::Cast { .. } => true,
        Op::Call(function) => {
            let operand = at - usize::from(function.is_zoned());
            match function.name {
                "+" => true,
                "-" => operand == 0 && at + 1 < expr.args.len(),
                "*" => is_positive(first) || is_positive(last),
                "/" => is_positive(last),
                "floor" | "ceil" | "round" | "trunc" | "to_timestamp" => operand == 0,
                "date_trunc" | "date_bin" | "timezone" => operand == 1,
                "extract" | "date_part" => expr.args.iter().any(is_epoch),
                _ => false,
            }
        }
        _ => false,
    };
    let is_linear = expr.ty != Type::Time
        && matches!(expr.ty.category(), Category::Number | Category::DateTime | Category::Timespan);
    keeps_order && is_linear && rises(&expr.args[at])
}
