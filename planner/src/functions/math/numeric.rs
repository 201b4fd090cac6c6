//! The `numeric` overloads. [`weir_types::Numeric`] does the arithmetic.

use weir_types::native::{Int4, Int8, Numeric};
use weir_types::{Result, SqlError, SqlState};

use super::width_bucket;
use crate::functions::registry::Registry;

type Value = weir_types::Numeric;

pub(super) fn register(registry: &mut Registry) {
    registry.f2::<Numeric, Numeric, Numeric>("+", Value::checked_add);
    registry.f2::<Numeric, Numeric, Numeric>("-", Value::checked_sub);
    registry.f2::<Numeric, Numeric, Numeric>("*", Value::checked_mul);
    registry.f2::<Numeric, Numeric, Numeric>("/", Value::checked_div);
    for name in ["%", "mod"] {
        registry.f2::<Numeric, Numeric, Numeric>(name, Value::checked_rem);
    }
    registry.f2::<Numeric, Numeric, Numeric>("div", Value::whole_quotient);
    registry.f2::<Numeric, Numeric, Numeric>("gcd", Value::gcd);
    registry.f2::<Numeric, Numeric, Numeric>("lcm", Value::lcm);
    registry.f1::<Numeric, Numeric>("+", Ok);
    registry.f1::<Numeric, Numeric>("-", |x| Ok(-x));
    for name in ["@", "abs"] {
        registry.f1::<Numeric, Numeric>(name, |x| Ok(x.abs()));
    }
    registry.f1::<Numeric, Numeric>("sign", |x| Value::new(x.mantissa().signum(), 0));

    for name in ["ceil", "ceiling"] {
        registry.f1::<Numeric, Numeric>(name, Value::ceil);
    }
    registry.f1::<Numeric, Numeric>("floor", Value::floor);
    registry.f1::<Numeric, Numeric>("round", |x| x.round(0));
    registry.f1::<Numeric, Numeric>("trunc", |x| x.trunc(0));
    registry.f2::<Numeric, Int4, Numeric>("round", Value::round);
    registry.f2::<Numeric, Int4, Numeric>("trunc", Value::trunc);
    registry.f1::<Numeric, Int4>("scale", |x| Ok(i32::from(x.scale())));
    registry.f1::<Numeric, Int4>("min_scale", |x| Ok(i32::from(x.trim_scale().scale())));
    registry.f1::<Numeric, Numeric>("trim_scale", |x| Ok(x.trim_scale()));

    for name in ["^", "pow", "power"] {
        registry.f2::<Numeric, Numeric, Numeric>(name, Value::pow);
    }
    registry.f1::<Numeric, Numeric>("sqrt", Value::sqrt);
    registry.f1::<Numeric, Numeric>("exp", Value::exp);
    registry.f1::<Numeric, Numeric>("ln", Value::ln);
    for name in ["log", "log10"] {
        registry.f1::<Numeric, Numeric>(name, |x| x.log(Value::from(10i64)));
    }
    registry.f2::<Numeric, Numeric, Numeric>("log", |base, x| x.log(base));
    registry.f1::<Int8, Numeric>("factorial", factorial);

    registry.f4::<Numeric, Numeric, Numeric, Int4, Int4>("width_bucket", bucket);
}

fn factorial(n: i64) -> Result<Value> {
    if n < 0 {
        let message = "factorial of a negative number is undefined";
        return Err(SqlError::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, message));
    }
    (2..=n).map(Value::from).try_fold(Value::from(1i64), Value::checked_mul)
}

fn bucket(value: Value, from: Value, to: Value, count: i32) -> Result<i32> {
    let within = || Ok(value.interpolate(from, to, count)?.mantissa() as i64 + 1);
    width_bucket(value, (from, to), count, within)
}
