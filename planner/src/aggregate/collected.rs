//! The aggregates that are computed from all of a group's values.

use itertools::Itertools;
use weir_types::{Datum, Result, SqlError, SqlState, Type, json, text};

use super::{Call, Function, Summary};

type Row = (Vec<Datum>, i64);

pub fn finish(call: &Call, rows: &[Row]) -> Result<Datum> {
    let rows = arrange(call, rows);
    if let Some(mut summary) = Summary::new(call) {
        rows.iter().for_each(|(operands, copies)| summary.add(call, operands, *copies));
        return summary.finish(call);
    }
    if rows.is_empty() {
        return Ok(Datum::Null);
    }
    let values = || {
        rows.iter().flat_map(|&(operands, copies)| std::iter::repeat_n(operands, copies as usize))
    };
    if !matches!(
        call.function,
        Function::PercentileCont | Function::PercentileDisc | Function::Mode
    ) {
        let size = |(operands, copies): &(&[Datum], i64)| {
            let bytes: usize = operands[..call.args.len()].iter().map(Datum::heap_size).sum();
            (bytes + 8).saturating_mul(*copies as usize)
        };
        text::check_size(rows.iter().map(size).fold(0, usize::saturating_add))?;
    }
    match call.function {
        Function::StringAgg => {
            let parts = values().flat_map(|operands| [&operands[1], &operands[0]]).skip(1);
            Ok(parts.filter_map(Datum::as_text).collect::<String>().into())
        }
        Function::ArrayAgg => {
            Ok(Datum::Array(values().map(|operands| operands[0].clone()).collect()))
        }
        Function::JsonAgg => {
            Ok(format!("[{}]", values().map(|operands| or_null(&operands[0])).join(", ")).into())
        }
        Function::JsonRowAgg => {
            let mut lines = values().enumerate().map(|(index, operands)| {
                let starts_line = index > 0 && !operands[0].is_null();
                [if starts_line { "\n " } else { "" }, or_null(&operands[0])].concat()
            });
            Ok(format!("[{}]", lines.join(", ")).into())
        }
        Function::JsonObjectAgg => object(values(), &call.ty),
        Function::Mode => {
            let same = |row: &(&[Datum], i64)| row.0[0].canonical(&call.ty);
            let runs = rows.chunk_by(|a, b| same(a) == same(b));
            let longest = runs.min_by_key(|run| -run.iter().map(|row| row.1).sum::<i64>());
            Ok(longest.map_or(Datum::Null, |run| run[0].0[0].clone()))
        }
        _ => percentile(call, &rows),
    }
}

/// The rows in the call's order, and each once if it is `DISTINCT`.
fn arrange<'a>(call: &Call, rows: &'a [Row]) -> Vec<(&'a [Datum], i64)> {
    let mut rows: Vec<_> =
        rows.iter().filter(|row| row.1 > 0).map(|row| (row.0.as_slice(), row.1)).collect();
    if call.distinct {
        let key = |row: &(&[Datum], i64)| -> Vec<_> {
            row.0.iter().zip(&call.args).map(|(value, arg)| value.canonical(&arg.ty)).collect()
        };
        rows.sort();
        rows = rows.into_iter().unique_by(key).map(|(operands, _)| (operands, 1)).collect();
    }
    rows.sort_by(|a, b| call.compare(a.0, b.0));
    rows
}

fn or_null(value: &Datum) -> &str {
    value.as_text().unwrap_or("null")
}

fn object<'a>(members: impl Iterator<Item = &'a [Datum]>, ty: &Type) -> Result<Datum> {
    let mut out = String::from("{ ");
    for (index, member) in members.enumerate() {
        let unnamed = || SqlError::invalid_parameter("field name must not be null");
        out.push_str(if index > 0 { ", " } else { "" });
        json::write_string(member[0].as_text().ok_or_else(unnamed)?, &mut out);
        out.extend([" : ", or_null(&member[1])]);
    }
    out.push_str(" }");
    Ok(if *ty == Type::Jsonb { json::normalize(&out)? } else { out }.into())
}

fn percentile(call: &Call, rows: &[(&[Datum], i64)]) -> Result<Datum> {
    let count: i64 = rows.iter().map(|row| row.1).sum();
    let nth = |index: f64| {
        let mut before = 0;
        let found = rows.iter().find(|row| {
            before += row.1;
            before as f64 > index
        });
        &found.unwrap_or(&rows[rows.len() - 1]).0[0]
    };
    let at = |fraction: &Datum| {
        let Some(fraction) = fraction.as_float() else { return Ok(Datum::Null) };
        if !(0.0..=1.0).contains(&fraction) {
            let message = format!("percentile value {fraction} is not between 0 and 1");
            return Err(SqlError::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, message));
        }
        if call.function == Function::PercentileDisc {
            return Ok(nth((fraction * count as f64).ceil() - 1.0).clone());
        }
        let place = fraction * (count - 1) as f64;
        Ok(match (nth(place.floor()), nth(place.ceil())) {
            (Datum::Float8(low), Datum::Float8(high)) if place.fract() > 0.0 => {
                (low + place.fract() * (high - low)).into()
            }
            (Datum::Interval(low), Datum::Interval(high)) => {
                low.checked_add(high.checked_sub(*low)?.scale(place.fract())?)?.into()
            }
            (low, _) => low.clone(),
        })
    };
    match &rows[0].0[1] {
        Datum::Array(fractions) => {
            fractions.iter().map(at).collect::<Result<_>>().map(Datum::Array)
        }
        fraction => at(fraction),
    }
}
