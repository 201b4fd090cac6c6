//! Binds `TUMBLE`, `HOP` and `SESSION` in `FROM`, which give each row its windows of time.
//!
//! They have no operator of their own: a tumbling window is computed from its row, hopping windows
//! are a series for each row, and sessions are found by window functions.

mod session;

use sqlparser::ast::{self, ObjectName, TableFactor};
use weir_types::time::{MICROS_PER_DAY, MICROS_PER_SECOND};
use weir_types::{Datum, Interval, Result, SqlError, SqlState, Type};

use super::call::{Written, function_name, positional};
use super::coerce::check_comparable;
use super::expr::unnested;
use super::row::members;
use super::scope::Scope;
use super::select::Clause;
use super::{Binder, blame, refuse};
use crate::expr::{Expansion, Expr, SetCall};
use crate::parse::Name;
use crate::plan::{Plan, passed};

const BOUNDS: [&str; 2] = ["window_start", "window_end"];
const MAX_WINDOWS_PER_ROW: i64 = 10_000;
const MAX_DAYS: i64 = 100_000;

#[derive(Clone, Copy)]
enum Kind {
    Tumble,
    Hop,
    Session,
}

impl Kind {
    fn of(name: &ObjectName) -> Option<Self> {
        match function_name(name).as_str() {
            "tumble" => Some(Kind::Tumble),
            "hop" => Some(Kind::Hop),
            "session" => Some(Kind::Session),
            _ => None,
        }
    }

    fn misused(self) -> SqlError {
        let usage = match self {
            Kind::Tumble => "TUMBLE(relation, time, size [, offset])",
            Kind::Hop => "HOP(relation, time, slide, size [, offset])",
            Kind::Session => "SESSION(relation, time, gap [, key ...])",
        };
        SqlError::new(SqlState::UNDEFINED_FUNCTION, "wrong arguments for a time window")
            .with_hint(format!("Write {usage}."))
    }
}

pub struct TimeWindow<'a> {
    kind: Kind,
    args: Vec<&'a ast::Expr>,
    pub alias: &'a Option<ast::TableAlias>,
}

impl<'a> TimeWindow<'a> {
    /// `None` if it is anything else in `FROM`.
    pub fn of(factor: &'a TableFactor) -> Result<Option<Self>> {
        let (name, args, alias, has_more) = match factor {
            TableFactor::Table {
                name, args: Some(list), alias, with_ordinality, sample, ..
            } => (name, &list.args, alias, *with_ordinality || sample.is_some()),
            TableFactor::Function { name, args, alias, with_ordinality, .. } => {
                (name, args, alias, *with_ordinality)
            }
            TableFactor::TableFunction { expr: ast::Expr::Function(function), alias } => {
                let Some(kind) = Kind::of(&function.name) else { return Ok(None) };
                return Ok(Some(Self { kind, args: plain_args(function)?, alias }));
            }
            _ => return Ok(None),
        };
        let Some(kind) = Kind::of(name) else { return Ok(None) };
        refuse(&[(has_more, "WITH ORDINALITY or TABLESAMPLE on a time window")])?;
        Ok(Some(Self { kind, args: positional(args)?, alias }))
    }
}

fn plain_args(function: &ast::Function) -> Result<Vec<&ast::Expr>> {
    let written = Written::new(function)?;
    written.check_plain()?;
    refuse(&[(function.over.is_some(), "OVER in FROM")])?;
    Ok(written.args)
}

/// The column in `DESCRIPTOR(column)`.
fn described(syntax: &ast::Expr) -> Option<&ast::Expr> {
    let ast::Expr::Function(function) = syntax else { return None };
    match plain_args(function).ok()?[..] {
        [column] if function_name(&function.name) == "descriptor" => Some(column),
        _ => None,
    }
}

/// A relation's name or a subquery as an item of `FROM`, and the name that it goes by.
fn as_factor(syntax: &ast::Expr) -> Option<(TableFactor, String)> {
    let name = match unnested(syntax) {
        ast::Expr::Identifier(name) => ObjectName::from(name.clone()),
        ast::Expr::CompoundIdentifier(parts) => ObjectName::from(parts.clone()),
        ast::Expr::Subquery(query) => {
            let subquery = query.clone();
            let factor =
                TableFactor::Derived { lateral: false, subquery, alias: None, sample: None };
            return Some((factor, String::new()));
        }
        _ => return None,
    };
    let label = Name::of_object(&name).last().to_owned();
    let factor = TableFactor::Table {
        name,
        alias: None,
        args: None,
        with_hints: Vec::new(),
        version: None,
        with_ordinality: false,
        partitions: Vec::new(),
        json_path: None,
        sample: None,
        index_hints: Vec::new(),
    };
    Some((factor, label))
}

/// With no days, so that adding it doesn't depend on the time zone.
fn interval(micros: i64) -> Expr {
    Expr::literal(Interval { months: 0, days: 0, micros }, Type::Interval)
}

impl Binder<'_> {
    /// The rows with their windows, and the name that they go by.
    pub(super) fn time_window(
        &mut self,
        call: &TimeWindow,
        outer: Option<&Scope>,
    ) -> Result<(Plan, String)> {
        let misused = || call.kind.misused();
        let (&relation, args) = call.args.split_first().ok_or_else(misused)?;
        // In Flink's spelling, a session's keys come before its time.
        let (keys, args) =
            args.split_at(args.iter().position(|arg| described(arg).is_some()).unwrap_or(0));
        let (&time, args) = args.split_first().ok_or_else(misused)?;

        let (factor, name) = as_factor(relation).ok_or_else(misused)?;
        let (plan, scope) = self.factor(&factor, outer, outer)?;
        // Windows of windows replace the bounds that they are made from.
        let mut outputs = passed(&plan.columns);
        outputs.retain(|output| !BOUNDS.contains(&&*output.0.name));

        let time = described(time).unwrap_or(time);
        let (plan, value) = self.column_of(plan, time, &scope)?;
        let plan = plan.filter(vec![value.clone().is_null().negated()]);
        let value = self.timestamp_of(value).map_err(|error| blame(error, time))?;
        let column = self.ids.anonymous(value.ty.clone());
        let time = column.expr();
        let mut plan = plan.extend(vec![(column, value)]);

        let (plan, start, end) = match (call.kind, keys, args) {
            (Kind::Tumble, [], [size, offset @ ..]) if offset.len() <= 1 => {
                let (size, origin) = (self.length(size)?, self.origin(offset, &time.ty)?);
                let start = self.call("date_bin", vec![interval(size), time, origin])?;
                let end = self.call("+", vec![start.clone(), interval(size)])?;
                (plan, start, end)
            }
            (Kind::Hop, [], [slide, size, offset @ ..]) if offset.len() <= 1 => {
                let (slide, size) = (self.length(slide)?, self.length(size)?);
                let origin = self.origin(offset, &time.ty)?;
                self.hops(plan, time, slide, size, origin)?
            }
            (Kind::Session, _, [gap, more_keys @ ..]) => {
                let (gap, mut partition) = (self.length(gap)?, Vec::new());
                for syntax in keys.iter().chain(more_keys).copied().flat_map(members) {
                    let (extended, key) = self.column_of(plan, syntax, &scope)?;
                    check_comparable(&key.ty, false).map_err(|error| blame(error, syntax))?;
                    partition.push(key);
                    plan = extended;
                }
                self.sessions(plan, time, gap, partition)?
            }
            _ => return Err(misused()),
        };
        for (bound, value) in BOUNDS.into_iter().zip([start, end]) {
            outputs.push((self.ids.column(bound, value.ty.clone()), value));
        }
        Ok((plan.project(outputs), name))
    }

    /// An argument that is computed from each row, as a column.
    fn column_of(&mut self, plan: Plan, syntax: &ast::Expr, scope: &Scope) -> Result<(Plan, Expr)> {
        let clause = Clause::plain("a time window");
        let value = self.in_clause(clause, |binder| binder.expr(syntax, scope))?;
        let mut value = self.typed(value)?;
        let plan = self.attach(plan, value.columns())?.precompute([&mut value], &mut self.ids);
        Ok((plan, value))
    }

    fn timestamp_of(&mut self, time: Expr) -> Result<Expr> {
        match time.ty.clone() {
            Type::Timestamp | Type::Timestamptz => Ok(time),
            Type::Rounded(moment, _) if *moment != Type::Time => self.coerce(time, &moment),
            Type::Date => self.coerce(time, &Type::Timestamp),
            Type::Int8 => self.call("timestamp_of_millis", vec![time]),
            other => {
                let message = format!("the time of a window cannot be of type {other}");
                Err(SqlError::new(SqlState::DATATYPE_MISMATCH, message)
                    .with_hint("Use a timestamp, a date, or a bigint of milliseconds since 1970."))
            }
        }
    }

    /// A constant interval in microseconds. A second stands in while parameters have no values.
    fn duration(&mut self, syntax: &ast::Expr) -> Result<i64> {
        let clause = Clause::plain("a time window");
        let value = self.in_clause(clause, |binder| binder.expr(syntax, &Scope::default()))?;
        let value = self.require(value, &Type::Interval, clause.name)?;
        let varies = !value.columns().is_empty() || value.is_volatile();
        refuse(&[(varies, "a time window whose duration is not constant")])?;
        if self.parameters.values.is_none() {
            return Ok(MICROS_PER_SECOND);
        }
        let error = match value.constant()? {
            Datum::Interval(duration) if duration.months != 0 => {
                SqlError::unsupported("a time window of months or years")
                    .with_hint("Group by date_trunc('month', ...) instead.")
            }
            Datum::Interval(duration)
                if duration.span().abs() <= i128::from(MAX_DAYS * MICROS_PER_DAY) =>
            {
                return Ok(duration.span() as i64);
            }
            _ => SqlError::invalid_parameter(format!(
                "a time window's duration must not be null or over {MAX_DAYS} days"
            )),
        };
        Err(blame(error, syntax))
    }

    fn length(&mut self, syntax: &ast::Expr) -> Result<i64> {
        let micros = self.duration(syntax)?;
        if micros <= 0 {
            let message = "a time window's size, slide and gap must be greater than zero";
            return Err(blame(SqlError::invalid_parameter(message), syntax));
        }
        Ok(micros)
    }

    /// When one of the windows starts: the Unix epoch, moved by the offset if there is one.
    fn origin(&mut self, offset: &[&ast::Expr], ty: &Type) -> Result<Expr> {
        let micros = match offset {
            [offset] => self.duration(offset)?,
            _ => 0,
        };
        Ok(Expr::literal(micros, ty.clone()))
    }

    fn hops(
        &mut self,
        plan: Plan,
        time: Expr,
        slide: i64,
        size: i64,
        origin: Expr,
    ) -> Result<(Plan, Expr, Expr)> {
        if size > slide.saturating_mul(MAX_WINDOWS_PER_ROW) {
            let message = format!("HOP would put a row in over {MAX_WINDOWS_PER_ROW} windows");
            return Err(SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message)
                .with_hint("Use a longer slide or a smaller size."));
        }
        let column = self.ids.anonymous(time.ty.clone());
        // The windows that hold a row start after its time less the size, up to its time.
        let earlier = self.call("+", vec![time.clone(), interval(slide - size)])?;
        let first = self.call("date_bin", vec![interval(slide), earlier, origin.clone()])?;
        // Rather than the time itself, so that rows with the same windows can be merged.
        let last = self.call("date_bin", vec![interval(slide), time, origin])?;
        let (function, args, _) =
            self.overload("generate_series", vec![first, last, interval(slide)])?;
        let starts =
            Expansion { calls: vec![SetCall { function, args, width: 1 }], ordinality: false };
        let (start, end) = (column.expr(), self.call("+", vec![column.expr(), interval(size)])?);
        Ok((plan.expand(starts, vec![column], &mut self.ids), start, end))
    }
}
