//! `smallint`, `integer` and `bigint`. The binder widens the narrower of two operands.

use weir_types::native::{Int2, Int4, Int8};
use weir_types::{SqlError, Type};

use crate::functions::registry::Registry;

macro_rules! operators {
    ($registry:ident, $int:ident, $native:ty) => {
        let fits = |value: Option<$native>| value.ok_or_else(|| SqlError::out_of_range(Type::$int));
        let divisor = |value: $native| match value {
            0 => Err(SqlError::division_by_zero()),
            _ => Ok(value),
        };
        $registry.f2::<$int, $int, $int>("+", move |a, b| fits(a.checked_add(b)));
        $registry.f2::<$int, $int, $int>("-", move |a, b| fits(a.checked_sub(b)));
        $registry.f2::<$int, $int, $int>("*", move |a, b| fits(a.checked_mul(b)));
        $registry.f2::<$int, $int, $int>("/", move |a, b| fits(a.checked_div(divisor(b)?)));
        for name in ["%", "mod"] {
            $registry.f2::<$int, $int, $int>(name, move |a, b| Ok(a.wrapping_rem(divisor(b)?)));
        }
        $registry.f1::<$int, $int>("+", Ok);
        $registry.f1::<$int, $int>("-", move |a| fits(a.checked_neg()));
        for name in ["@", "abs"] {
            $registry.f1::<$int, $int>(name, move |a| fits(a.checked_abs()));
        }

        $registry.f2::<$int, $int, $int>("&", |a, b| Ok(a & b));
        $registry.f2::<$int, $int, $int>("|", |a, b| Ok(a | b));
        $registry.f2::<$int, $int, $int>("#", |a, b| Ok(a ^ b));
        $registry.f1::<$int, $int>("~", |a| Ok(!a));
        // As in C, a distance wraps at the type's width, and a smallint shifts as an integer.
        let wrap = |by: i32| by as u32 % <$native>::BITS.max(32);
        $registry
            .f2::<$int, Int4, $int>("<<", move |a, by| Ok((i128::from(a) << wrap(by)) as $native));
        $registry
            .f2::<$int, Int4, $int>(">>", move |a, by| Ok((i128::from(a) >> wrap(by)) as $native));
    };
}

pub(super) fn register(registry: &mut Registry) {
    operators!(registry, Int2, i16);
    operators!(registry, Int4, i32);
    operators!(registry, Int8, i64);

    for (name, body) in ["gcd", "lcm"].into_iter().zip([gcd, lcm]) {
        registry.f2::<Int4, Int4, Int4>(name, move |a, b| {
            i32::try_from(body(a.into(), b.into())).map_err(|_| SqlError::out_of_range(Type::Int4))
        });
        registry.f2::<Int8, Int8, Int8>(name, move |a, b| {
            i64::try_from(body(a, b)).map_err(|_| SqlError::out_of_range(Type::Int8))
        });
    }
}

fn gcd(a: i64, b: i64) -> u128 {
    let (mut a, mut b) = (a.unsigned_abs(), b.unsigned_abs());
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a.into()
}

fn lcm(a: i64, b: i64) -> u128 {
    (i128::from(a) * i128::from(b)).unsigned_abs().checked_div(gcd(a, b)).unwrap_or(0)
}
