//! Binds `function(…) OVER (…)`.

use sqlparser::ast::{self, NamedWindowExpr, WindowFrameBound, WindowFrameUnits, WindowType};
use weir_types::{Datum, Result, SqlError, SqlState, Type, Zone, text};

use super::call::Written;
use super::coerce::check_comparable;
use super::overload::{Candidate, choose, types_of};
use super::scope::Scope;
use super::select::Clause;
use super::{Binder, aggregate, refuse};
use crate::expr::{Comparison, Expr, Op, SortKey};
use crate::functions::Param;
use crate::parse::fold;
use crate::window::{Call, Edge, Frame, Function, Window};

pub fn signature(name: &str) -> Option<(Function, Vec<Param>, Param)> {
    let (integer, element) = (|| Param::Is(Type::Int4), || Param::Element);
    Some(match name {
        "row_number" => (Function::RowNumber, vec![], Type::Int8.into()),
        "rank" => (Function::Rank, vec![], Type::Int8.into()),
        "dense_rank" => (Function::DenseRank, vec![], Type::Int8.into()),
        "percent_rank" => (Function::PercentRank, vec![], Type::Float8.into()),
        "cume_dist" => (Function::CumeDist, vec![], Type::Float8.into()),
        "ntile" => (Function::Ntile, vec![integer()], integer()),
        "lag" => (Function::Lag, vec![element(), integer(), element()], element()),
        "lead" => (Function::Lead, vec![element(), integer(), element()], element()),
        "first_value" => (Function::FirstValue, vec![element()], element()),
        "last_value" => (Function::LastValue, vec![element()], element()),
        "nth_value" => (Function::NthValue, vec![element(), integer()], element()),
        _ => return None,
    })
}

pub fn exists(name: &str) -> bool {
    signature(name).is_some()
}

fn windowing_error(message: impl Into<String>) -> SqlError {
    SqlError::new(SqlState::WINDOWING_ERROR, message)
}

/// A window with what it takes from the one that it names, which must be among `named`.
fn resolve(
    spec: &ast::WindowSpec,
    named: &[ast::NamedWindowDefinition],
) -> Result<ast::WindowSpec> {
    let Some(name) = &spec.window_name else { return Ok(spec.clone()) };
    let mut base = lookup(name, named)?;
    let overrides_order = !base.order_by.is_empty() && !spec.order_by.is_empty();
    if !spec.partition_by.is_empty() || overrides_order || base.window_frame.is_some() {
        return Err(windowing_error(format!(
            "cannot override a clause of window \"{}\"",
            fold(name)
        )));
    }
    base.order_by.extend(spec.order_by.clone());
    Ok(ast::WindowSpec { window_frame: spec.window_frame.clone(), ..base })
}

fn lookup(name: &ast::Ident, named: &[ast::NamedWindowDefinition]) -> Result<ast::WindowSpec> {
    let missing = || {
        SqlError::new(
            SqlState::UNDEFINED_OBJECT,
            format!("window \"{}\" does not exist", fold(name)),
        )
    };
    let index = named
        .iter()
        .position(|definition| fold(&definition.0) == fold(name))
        .ok_or_else(missing)?;
    match &named[index].1 {
        NamedWindowExpr::NamedWindow(other) => lookup(other, &named[..index]),
        NamedWindowExpr::WindowSpec(spec) => resolve(spec, &named[..index]),
    }
}

impl Binder<'_> {
    pub(super) fn window_call(
        &mut self,
        written: &Written,
        over: &WindowType,
        scope: &Scope,
    ) -> Result<Expr> {
        let clause = self.collected.clause;
        if !clause.windows {
            return Err(windowing_error(format!(
                "window functions are not allowed in {}",
                clause.name
            )));
        }
        let spec = match over {
            WindowType::WindowSpec(spec) => resolve(spec, &self.collected.named_windows)?,
            WindowType::NamedWindow(name) => lookup(name, &self.collected.named_windows)?,
        };
        let inner = Clause { aggregates: clause.aggregates, ..Clause::plain("a window function") };
        let (mut window, call) = self.in_clause(inner, |binder| {
            let mut window =
                Window { order: binder.sort_keys(&spec.order_by, scope)?, ..Window::default() };
            for expr in binder.exprs(&spec.partition_by, scope)? {
                check_comparable(&expr.ty, false)?;
                window.partition.push(binder.typed(expr)?.keyed());
            }
            let frame = binder.frame(spec.window_frame.as_ref(), &window.order)?;
            Ok((window, binder.window_function(written, frame, scope)?))
        })?;

        let windows = &mut self.collected.windows;
        let same = windows.iter().position(|(other, _)| {
            (&other.partition, &other.order) == (&window.partition, &window.order)
        });
        let (window, columns) = match same {
            Some(index) => &mut windows[index],
            None => windows.push_mut((std::mem::take(&mut window), Vec::new())),
        };
        let index = window.calls.iter().position(|known| *known == call).unwrap_or_else(|| {
            columns.push(self.ids.column(written.name.as_str(), call.ty.clone()));
            window.calls.push(call);
            columns.len() - 1
        });
        Ok(columns[index].expr())
    }

    fn window_function(&mut self, written: &Written, frame: Frame, scope: &Scope) -> Result<Call> {
        if aggregate::exists(&written.name) {
            let ordered = !written.order.is_empty() || !written.within_group.is_empty();
            refuse(&[
                (written.distinct, "DISTINCT in a window function"),
                (ordered, "ORDER BY in a window function's arguments"),
            ])?;
            let call = self.aggregate(written, scope)?;
            return Ok(Call {
                ty: call.ty.clone(),
                function: Function::Aggregate(call),
                args: Vec::new(),
                frame,
            });
        }
        written.check_plain()?;
        let (function, params, returns) = signature(&written.name).ok_or_else(|| {
            let message = format!(
                "OVER specified, but {} is not a window function nor an aggregate function",
                written.name
            );
            SqlError::new(SqlState::WRONG_OBJECT_TYPE, message)
        })?;
        let mut args = self.exprs(written.args.iter().copied(), scope)?;
        if matches!(function, Function::Lag | Function::Lead) && !args.is_empty() {
            args.extend(
                [Expr::literal(1, Type::Int4), Expr::null(Type::Unknown)]
                    .into_iter()
                    .skip(args.len() - 1),
            );
        }
        let types = types_of(&args);
        let chosen = choose(
            &written.name,
            Candidate::new((), &params, false, &types).into_iter().collect(),
            &types,
        )?;
        Ok(Call {
            function,
            args: self.coerce_all(args, &chosen.types)?,
            frame,
            ty: returns.given(&chosen.element),
        })
    }

    fn frame(&mut self, written: Option<&ast::WindowFrame>, order: &[SortKey]) -> Result<Frame> {
        let Some(ast::WindowFrame { units, start_bound: start, end_bound }) = written else {
            return Ok(Frame { start: Edge::Unbounded, end: Edge::Groups(0) });
        };
        let end = end_bound.as_ref().unwrap_or(&WindowFrameBound::CurrentRow);
        let side = |bound: &WindowFrameBound| match bound {
            WindowFrameBound::Preceding(distance) => u8::from(distance.is_some()),
            WindowFrameBound::CurrentRow => 2,
            WindowFrameBound::Following(distance) => 3 + u8::from(distance.is_none()),
        };
        if side(start) > side(end) || side(start) == 4 || side(end) == 0 {
            return Err(windowing_error("a frame cannot start after its end"));
        }
        Ok(Frame { start: self.edge(start, *units, order)?, end: self.edge(end, *units, order)? })
    }

    fn edge(
        &mut self,
        bound: &WindowFrameBound,
        units: WindowFrameUnits,
        order: &[SortKey],
    ) -> Result<Edge> {
        let (distance, preceding) = match bound {
            WindowFrameBound::CurrentRow if units == WindowFrameUnits::Rows => {
                return Ok(Edge::Rows(0));
            }
            WindowFrameBound::CurrentRow => return Ok(Edge::Groups(0)),
            WindowFrameBound::Preceding(Some(distance)) => (distance, true),
            WindowFrameBound::Following(Some(distance)) => (distance, false),
            _ => return Ok(Edge::Unbounded),
        };
        let invalid =
            || SqlError::new(SqlState("22013"), "a frame's offset must not be null or negative");
        if units != WindowFrameUnits::Range {
            let count =
                self.count(distance, "a frame")?.filter(|count| *count >= 0).ok_or_else(invalid)?;
            let by = if preceding { -count } else { count };
            return Ok(if units == WindowFrameUnits::Rows {
                Edge::Rows(by)
            } else {
                Edge::Groups(by)
            });
        }
        let [sorted] = order else {
            return Err(windowing_error(
                "RANGE with an offset requires exactly one ORDER BY column",
            ));
        };
        let key = if sorted.expr.op == Op::Canonical { &sorted.expr.args[0] } else { &sorted.expr }
            .clone();
        let mut distance = self.expr(distance, &Scope::default())?;
        if distance.ty == Type::Unknown {
            let ty = if key.ty.category() == weir_types::Category::Number {
                key.ty.base()
            } else {
                Type::Interval
            };
            distance = self.coerce(distance, &ty)?;
        }
        let zero =
            Expr::literal(text::parse("0", &distance.ty, Zone::default())?, distance.ty.clone());
        let valid = self.compare(Comparison::GtEq, distance.clone(), zero)?;
        if self.parameters.values.is_some() && valid.constant()? != Datum::Bool(true) {
            return Err(invalid());
        }
        let bound = self.call(
            if preceding == sorted.descending { "+" } else { "-" },
            vec![key.clone(), distance],
        )?;
        let mut both = self.compare(Comparison::Eq, key, bound)?.args.into_iter().map(Expr::keyed);
        Ok(Edge::Value {
            key: both.next().expect("two operands"),
            bound: both.next().expect("two operands"),
        })
    }
}
