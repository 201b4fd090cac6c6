//! The running state of the aggregates that don't need their values kept.
//!
//! Sums are exact, so a summary depends only on which rows are present, and not on the order in
//! which they came and went.

use serde::{Deserialize, Serialize};
use weir_types::{Datum, Interval, Numeric, Result, SqlError, Type};

use super::paired::PairedSums;
use super::ranked::{Leaders, Tally};
use super::spread::{FloatSpread, NumericSpread};
use super::sums::{FloatSum, NumericSum, integer_mean};
use super::{Call, Function};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    count: i64,
    totals: Totals,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Totals {
    Nothing,
    Integer(i128),
    Numeric(Box<NumericSum>),
    Float(Box<FloatSum>),
    /// Months, days and microseconds.
    Interval(Box<[i128; 3]>),
    NumericSpread(Box<NumericSpread>),
    FloatSpread(Box<FloatSpread>),
    /// The least or greatest so far. Like the next, and a set's tally, it can't be retracted from.
    Extreme(Box<Datum>),
    Leaders(Box<Leaders>),
    Tally(Box<Tally>),
    Paired(Box<PairedSums>),
    /// How many values have each of 64 bits set.
    Bits(Box<[i64]>),
}

impl Summary {
    /// `None` if the function needs its values. `DISTINCT` is the caller's business.
    pub fn new(call: &Call) -> Option<Self> {
        let totals = match (call.function, call.args.first().map(|arg| &arg.ty)) {
            (Function::Count, _) => Totals::Nothing,
            (Function::Sum | Function::Avg, Some(ty)) => match ty {
                Type::Numeric(_) => Totals::Numeric(Box::default()),
                Type::Float4 | Type::Float8 => Totals::Float(Box::default()),
                Type::Interval => Totals::Interval(Box::default()),
                _ => Totals::Integer(0),
            },
            (Function::Spread { .. }, Some(Type::Float8)) => Totals::FloatSpread(Box::default()),
            (Function::Spread { .. }, _) => Totals::NumericSpread(Box::default()),
            (Function::Min | Function::Max | Function::Peak, _) => Totals::Extreme(Box::default()),
            (Function::WrappingSum, _) => Totals::Integer(0),
            (Function::First { .. } | Function::Last { .. }, _) => Totals::Leaders(Box::default()),
            (Function::Set | Function::Histogram, _) => Totals::Tally(Box::default()),
            (Function::Paired(_), _) => Totals::Paired(Box::default()),
            (Function::BitAnd | Function::BitOr | Function::BitXor, _) => {
                Totals::Bits(vec![0; 64].into_boxed_slice())
            }
            _ => return None,
        };
        Some(Self { count: 0, totals })
    }

    /// That of a sum or a mean of `count` integers.
    #[inline]
    pub fn of_integers(count: i64, sum: i128) -> Self {
        Self { count, totals: Totals::Integer(sum) }
    }

    /// Whether it holds as many values as its result does.
    pub(super) fn grows(&self) -> bool {
        matches!(self.totals, Totals::Leaders(_) | Totals::Tally(_))
    }

    /// Adds `weight` copies of the operands of a row that the call takes. A count needs none.
    #[inline]
    pub fn add(&mut self, call: &Call, operands: &[Datum], weight: i64) {
        self.count += weight;
        let Some(value) = operands.first() else { return };
        match (&mut self.totals, value) {
            (Totals::Integer(sum), _) => {
                *sum += i128::from(value.as_int().unwrap_or(0)) * i128::from(weight)
            }
            (Totals::Numeric(sum), Datum::Numeric(value)) => sum.add(*value, weight),
            (Totals::Float(sum), _) => sum.add(value.as_float().unwrap_or(0.0), weight),
            (Totals::Interval(sums), Datum::Interval(value)) => {
                for (sum, part) in
                    sums.iter_mut().zip([value.months.into(), value.days.into(), value.micros])
                {
                    *sum += i128::from(part) * i128::from(weight);
                }
            }
            (Totals::NumericSpread(spread), Datum::Numeric(value)) => spread.add(*value, weight),
            (Totals::FloatSpread(spread), Datum::Float8(value)) => spread.add(*value, weight),
            (Totals::Paired(sums), Datum::Array(pair)) => {
                if let &[Datum::Float8(y), Datum::Float8(x)] = pair.as_slice() {
                    sums.add(y, x, weight);
                }
            }
            (Totals::Bits(counts), _) => {
                let value = value.as_int().unwrap_or(0);
                for (bit, count) in counts.iter_mut().enumerate() {
                    *count += ((value >> bit) & 1) * weight;
                }
            }
            (Totals::Extreme(best), _) if beats(call, value, best) => (**best).clone_from(value),
            (Totals::Leaders(leaders), _) => leaders.add(call, operands, weight),
            (Totals::Tally(tally), _) => tally.add(call, operands, weight),
            _ => {}
        }
    }

    /// Leaves it as if it had been given the other's rows too. It must not be one that grows.
    pub(super) fn merge(&mut self, call: &Call, other: &Self) -> Result<()> {
        self.count += other.count;
        match (&mut self.totals, &other.totals) {
            (Totals::Nothing, Totals::Nothing) => {}
            (Totals::Integer(ours), Totals::Integer(theirs)) => *ours += theirs,
            (Totals::Numeric(ours), Totals::Numeric(theirs)) => ours.merge(theirs),
            (Totals::Float(ours), Totals::Float(theirs)) => ours.merge(theirs),
            (Totals::Interval(ours), Totals::Interval(theirs)) => {
                ours.iter_mut().zip(theirs.iter()).for_each(|(sum, part)| *sum += part)
            }
            (Totals::NumericSpread(ours), Totals::NumericSpread(theirs)) => ours.merge(theirs),
            (Totals::FloatSpread(ours), Totals::FloatSpread(theirs)) => ours.merge(theirs),
            (Totals::Extreme(best), Totals::Extreme(value)) => {
                if !value.is_null() && beats(call, value, best) {
                    best.clone_from(value);
                }
            }
            (Totals::Paired(ours), Totals::Paired(theirs)) => ours.merge(theirs),
            (Totals::Bits(ours), Totals::Bits(theirs)) => {
                ours.iter_mut().zip(theirs.iter()).for_each(|(count, part)| *count += part)
            }
            _ => return Err(SqlError::internal("summaries that do not merge")),
        }
        Ok(())
    }

    pub fn finish(&self, call: &Call) -> Result<Datum> {
        let (count, mean) = (self.count, call.function == Function::Avg);
        let (sample, root) = match call.function {
            Function::Spread { sample, root } => (sample, root),
            _ => (false, false),
        };
        Ok(match &self.totals {
            Totals::Nothing => count.into(),
            Totals::Extreme(best) => (**best).clone(),
            _ if count <= 0 => Datum::Null,
            Totals::Integer(sum) if call.function == Function::WrappingSum => match call.ty {
                Type::Int2 => Datum::Int2(*sum as i16),
                Type::Int4 => Datum::Int4(*sum as i32),
                _ => Datum::Int8(*sum as i64),
            },
            Totals::Integer(sum) if mean => integer_mean(*sum, count)?.into(),
            Totals::Integer(sum) if call.ty == Type::Int8 => Datum::Int8(narrow(*sum, "bigint")?),
            Totals::Integer(sum) => Numeric::new(*sum, 0)?.into(),
            Totals::Numeric(sum) => if mean { sum.mean(count) } else { sum.total() }?.into(),
            Totals::Float(sum) if mean => sum.mean(count)?.into(),
            Totals::Float(sum) if call.ty == Type::Float8 => sum.total()?.into(),
            Totals::Float(sum) => match sum.total()? {
                total if total.is_finite() && (total as f32).is_infinite() => {
                    return Err(SqlError::out_of_range("real"));
                }
                total => (total as f32).into(),
            },
            Totals::Interval(sums) => {
                let name = "interval";
                let sum = Interval {
                    months: narrow(sums[0], name)?,
                    days: narrow(sums[1], name)?,
                    micros: narrow(sums[2], name)?,
                };
                if mean { sum.divide(count as f64)? } else { sum }.into()
            }
            Totals::NumericSpread(spread) => spread.finish(count, sample, root)?.into(),
            Totals::FloatSpread(spread) => spread.finish(count, sample, root)?.into(),

            Totals::Leaders(leaders) => leaders.finish()?,
            Totals::Tally(tally) => tally.finish(call)?,
            Totals::Paired(sums) => match call.function {
                Function::Paired(statistic) => sums.finish(statistic, count)?.into(),
                _ => Datum::Null,
            },
            Totals::Bits(counts) => bits(call, counts, count),
        })
    }
}

/// Whether a value takes the place of the least or greatest so far.
#[inline]
fn beats(call: &Call, value: &Datum, best: &Datum) -> bool {
    best.is_null() || (value < best) == (call.function == Function::Min)
}

fn bits(call: &Call, counts: &[i64], rows: i64) -> Datum {
    let is_set = |count: i64| match call.function {
        Function::BitAnd => count == rows,
        Function::BitOr => count > 0,
        _ => count % 2 != 0,
    };
    let value =
        counts.iter().rev().fold(0_i64, |value, &count| (value << 1) | i64::from(is_set(count)));
    match call.ty {
        Type::Int2 => Datum::Int2(value as i16),
        Type::Int4 => Datum::Int4(value as i32),
        _ => Datum::Int8(value),
    }
}

fn narrow<T: TryFrom<i128>>(sum: i128, ty: &str) -> Result<T> {
    sum.try_into().map_err(|_| SqlError::out_of_range(ty))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::aggregate::Statistic;
    use crate::expr::Expr;

    fn value(ty: &Type, rng: &mut fastrand::Rng) -> Datum {
        match ty {
            Type::Int8 => Datum::Int8(rng.i64(-1000..1000)),
            Type::Float8 if rng.u8(..30) == 0 => Datum::Float8(f64::INFINITY),
            Type::Float8 => Datum::Float8((rng.f64() - 0.5) * 10_f64.powi(rng.i32(-20..20))),
            Type::Interval => {
                Interval { months: rng.i32(-9..9), days: rng.i32(-9..9), micros: rng.i64(0..999) }
                    .into()
            }
            Type::Array(_) => {
                Datum::Array(vec![value(&Type::Float8, rng), value(&Type::Float8, rng)])
            }
            _ => Numeric::new(rng.i128(-1000..1000), rng.u8(..4)).unwrap().into(),
        }
    }

    #[test]
    fn merged_parts_give_what_the_whole_does() {
        use Function::{Avg, BitAnd, BitXor, Count, Max, Min, Paired, Spread, Sum};
        let (spread, numeric) = (Spread { sample: true, root: false }, Type::NUMERIC);
        let cases = [
            (Type::Int8, vec![Count, Sum, Avg, Min, Max, BitAnd, BitXor]),
            (Type::Float8, vec![Sum, Avg, Min, spread]),
            (numeric, vec![Sum, Avg, Max, spread]),
            (Type::Interval, vec![Sum, Avg]),
            (
                Type::array(Type::Float8),
                vec![Paired(Statistic::Corr), Paired(Statistic::Intercept)],
            ),
        ];
        let mut rng = fastrand::Rng::with_seed(1);
        for (ty, functions) in cases {
            for &function in functions.iter().cycle().take(300) {
                let call = Call::new(function, vec![Expr::column(0, ty.clone())], ty.clone());
                assert!(call.merges());
                let empty = Summary::new(&call).unwrap();
                let (mut whole, mut merged) = (empty.clone(), empty.clone());
                for _ in 0..3 {
                    let mut part = empty.clone();
                    for _ in 0..rng.u8(..4) {
                        let (operands, copies) = ([value(&ty, &mut rng)], rng.i64(1..4));
                        whole.add(&call, &operands, copies);
                        part.add(&call, &operands, copies);
                    }
                    merged.merge(&call, &part).unwrap();
                }
                assert_eq!(merged.finish(&call), whole.finish(&call), "{function:?} of {ty}");
            }
        }
    }
}
