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
            (Totals::Extreme(best), _)
                if best.is_null() || (value < &**best) == (call.function == Function::Min) =>
            {
                (**best).clone_from(value);
            }
            (Totals::Leaders(leaders), _) => leaders.add(call, operands, weight),
            (Totals::Tally(tally), _) => tally.add(call, operands, weight),
            _ => {}
        }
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
