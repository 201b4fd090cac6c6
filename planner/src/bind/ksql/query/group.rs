//! Aggregates a flow into a table, by its keys and perhaps by windows.

use itertools::Itertools;
use sqlparser::ast::{self, Value};
use weir_types::record::Windowed;
use weir_types::{Result, SqlError, SqlState, Type};

use super::{BOUNDS, Bounds, Flow, Key, bigint, greatest, wrong_kind};
use crate::aggregate::{Call, Function};
use crate::bind::ksql::Namer;
use crate::bind::scope::Scope;
use crate::bind::select::{Clause, Collected, Output, output_reference};
use crate::bind::{Binder, blame, refuse};
use crate::expr::{Comparison, Expansion, Expr, Op, SetCall};
use crate::parse::{Emit, Query, Shape, Window, fold};
use crate::plan::{Column, Events, Lifetime, Plan, Stamp, passed};

const DAY: i64 = 86_400_000;

/// A `WINDOW` clause with its defaults filled in.
struct Windowing {
    shape: Shape,
    grace: i64,
    retention: i64,
    /// `EMIT FINAL`.
    sealed: bool,
    start: Column,
    end: Column,
}

/// What an aggregate is made of.
struct Groups {
    keys: Vec<(Column, Expr)>,
    calls: Vec<(Column, Call)>,
}

impl Windowing {
    fn new(
        Window { shape, retention, grace }: Window,
        sealed: bool,
        [start, end]: [Column; 2],
    ) -> Self {
        let (length, beyond) = match shape {
            Shape::Tumbling { size } | Shape::Hopping { size, .. } => (size, 0),
            // A session is open until time has passed its gap and grace, not just reached them.
            Shape::Session { gap } => (gap, 1),
        };
        let retention = retention.unwrap_or(DAY);
        let grace = grace.unwrap_or(if sealed { 0 } else { (retention.min(DAY) - length).max(0) });
        Self { shape, grace, retention: retention.max(length + grace + beyond), sealed, start, end }
    }

    fn bounds(&self) -> Bounds {
        let kind = match self.shape {
            Shape::Tumbling { size } | Shape::Hopping { size, .. } => Windowed::Fixed { size },
            Shape::Session { .. } => Windowed::Session,
        };
        Bounds {
            kind,
            start: self.start.expr(),
            end: self.end.expr(),
            retention: Some(self.retention),
        }
    }

    /// How long after its end a window closes.
    fn delay(&self) -> i64 {
        match self.shape {
            Shape::Session { gap } => gap + self.grace + 1,
            _ => self.grace,
        }
    }
}

pub(super) fn grouping_error(message: impl Into<String>) -> SqlError {
    SqlError::new(SqlState::GROUPING_ERROR, message)
}

impl Binder<'_> {
    pub(super) fn grouped_flow(
        &mut self,
        mut flow: Flow,
        query: &Query,
    ) -> Result<(Flow, Vec<Output>)> {
        let mut scope = flow.scope.clone();
        let windowing = query.window.map(|window| {
            let bounds = BOUNDS.map(|name| self.ids.column(name, Type::Int8));
            scope.items.retain(|item| !BOUNDS.contains(&item.name.as_str()));
            let only_source = query.from.alias.as_deref().unwrap_or(query.from.name.last());
            scope.add_hidden(query.joins.is_empty().then_some(only_source), &bounds);
            Windowing::new(window, query.emit == Some(Emit::Final), bounds)
        });
        if windowing.is_some() && flow.is_table {
            return Err(query.from.name.blame(
                wrong_kind("a table can't be windowed")
                    .with_hint("Window its changes, with TO_STREAM."),
            ));
        }
        let mut namer = Namer::new(&scope, self.dialect);
        let mut outputs = self.listed_outputs(&query.select, &scope, &mut namer)?;
        let mut written = Vec::new();
        for syntax in &query.group_by {
            let key = self.flow_group_key(syntax, &outputs, &flow)?;
            self.add_key(&mut written, key, "GROUP BY").map_err(|error| blame(error, syntax))?;
        }
        let mut having =
            self.in_clause(Clause { aggregates: true, ..Clause::plain("HAVING") }, |binder| {
                query.having.as_ref().map(|it| binder.condition(it, &scope, "HAVING")).transpose()
            })?;
        let Collected { aggregates: mut calls, groupings, sets, .. } =
            std::mem::take(&mut self.collected);
        refuse(&[
            (!sets.is_empty(), "a table function beside GROUP BY"),
            (!groupings.is_empty(), "GROUPING in a persistent or push query"),
        ])?;
        if !calls.iter_mut().flat_map(|call| call.1.exprs_mut()).all(|arg| flow.plan.covers(arg)) {
            return Err(grouping_error("an aggregate can't take its own window's bounds"));
        }

        let inputs = flow.plan.columns.clone();
        let (plan, keys) =
            self.present_keys(flow.plan, &written, &flow.stamp, windowing.is_some())?;
        let groups = Groups { keys, calls };
        (flow.plan, flow.stamp.time) = match &windowing {
            Some(windowing) => self.windowed_groups(plan, groups, &flow.stamp, windowing)?,
            // ksqlDB keeps a group whose rows have all gone.
            None if flow.is_table => {
                self.timed_groups(plan, groups, &flow.stamp, Lifetime::Forever)
            }
            None => self.timed_groups(plan, groups, &flow.stamp, Lifetime::WhileItHasRows),
        };
        // These have the canonical values, so that a group's record key never changes.
        let keys: Vec<_> = flow.plan.columns[..written.len()].iter().map(Column::expr).collect();
        for later in outputs.iter_mut().map(|output| &mut output.1).chain(&mut having) {
            later.replace(&mut |part| {
                Some(keys[written.iter().position(|key| key == part)?].clone())
            });
            check_grouped(later, &inputs, &scope)?;
        }
        flow.plan = self.restrict(flow.plan, having.map_or(Vec::new(), Expr::conjuncts))?;
        let (key, window) =
            (keys.into_iter().map(Key::of).collect(), windowing.as_ref().map(Windowing::bounds));
        Ok((Flow { is_table: true, key, window, ..flow }, outputs))
    }

    /// An expression of the input or else an output, by its name or, as PostgreSQL has it, number.
    fn flow_group_key(
        &mut self,
        syntax: &ast::Expr,
        outputs: &[Output],
        flow: &Flow,
    ) -> Result<Expr> {
        let may_be_output = match syntax {
            ast::Expr::Identifier(name) => flow.scope.find(None, &fold(name))?.is_none(),
            ast::Expr::Value(literal) => {
                !self.is_ksql() && matches!(literal.value, Value::Number(..))
            }
            _ => false,
        };
        if may_be_output && let Some(at) = output_reference(syntax, outputs, "GROUP BY")? {
            if !flow.plan.covers(&outputs[at].1) {
                let message = "GROUP BY takes no aggregate, table function or window bound";
                return Err(blame(grouping_error(message), syntax));
            }
            return Ok(outputs[at].1.clone());
        }
        self.in_clause(Clause::plain("GROUP BY"), |binder| binder.expr(syntax, &flow.scope))
    }

    /// Computes the keys, and drops and lists each row that belongs to no group.
    fn present_keys(
        &mut self,
        plan: Plan,
        written: &[Expr],
        stamp: &Stamp,
        windowed: bool,
    ) -> Result<(Plan, Vec<(Column, Expr)>)> {
        let present =
            |key: &Expr| (key.clone().is_null().negated(), "a GROUP BY expression is null");
        let timely = windowed.then(|| {
            (
                stamp.time.clone().compare(Comparison::GtEq, bigint(0)),
                "no window holds a time before 1970",
            )
        });
        let mut conditions = Vec::new();
        for (test, message) in written.iter().map(present).chain(timely) {
            let args = vec![test.clone(), Expr::literal(message, Type::Text)];
            // The call goes row by row, so only the rows that fail reach it.
            conditions.push(Expr::boolean(Op::Or, vec![test, self.call("ksql.require", args)?]));
        }
        let mut values = written.to_vec();
        let plan = plan.filter(conditions).precompute(&mut values, &mut self.ids);
        let named = |value: Expr| match plan.columns.iter().find(|column| column.expr() == value) {
            Some(column) => (self.ids.copy(column), value),
            None => (self.ids.anonymous(value.ty.clone()), value),
        };
        let keys = values.into_iter().map(named).collect();
        Ok((plan, keys))
    }

    /// The groups, and the greatest time that each has seen.
    fn timed_groups(
        &mut self,
        plan: Plan,
        mut groups: Groups,
        stamp: &Stamp,
        lifetime: Lifetime,
    ) -> (Plan, Expr) {
        let mut time = stamp.time.clone();
        if time.as_literal().is_none() {
            let peak = Call::new(Function::Peak, vec![time], Type::Int8);
            time = groups.calls.push_mut((self.ids.column("rowtime", Type::Int8), peak)).0.expr();
        }
        (plan.aggregate(groups.keys, groups.calls, &mut self.ids).keeping_groups(lifetime), time)
    }

    fn windowed_groups(
        &mut self,
        plan: Plan,
        mut groups: Groups,
        stamp: &Stamp,
        windowing: &Windowing,
    ) -> Result<(Plan, Expr)> {
        let &Windowing { grace, retention, sealed, .. } = windowing;
        let (start, end) = (&windowing.start, &windowing.end);
        let closes = self.call("+", vec![end.expr(), bigint(windowing.delay())])?;
        let (plan, time) = match windowing.shape {
            Shape::Tumbling { size: size @ advance } | Shape::Hopping { size, advance } => {
                let last = self.call("+", vec![start.expr(), bigint(size)])?;
                let plan = self.window_starts(plan, &stamp.time, start, size, advance)?;
                // Until it expires, a window that isn't final takes a slow partition's events.
                let slack = if sealed { 0 } else { retention - grace };
                let on_time =
                    Events::OnTime { closes: closes.clone(), clock: stamp.clock.clone(), slack };
                let plan = plan.extend(vec![(end.clone(), last)]).events(
                    on_time,
                    Vec::new(),
                    &mut self.ids,
                );
                groups.keys.extend(passed(&[start.clone(), end.clone()]));
                let lifetime = Lifetime::Until { key: groups.keys.len() - 1, after: retention };
                self.timed_groups(plan, groups, stamp, lifetime)
            }
            Shape::Session { gap } => {
                let key = groups.keys.iter().map(|key| key.1.clone().keyed()).collect();
                let sessions =
                    Events::Sessions { key, stamp: stamp.clone(), gap, grace, retention, sealed };
                let session = vec![self.ids.column("session", Type::Int8)];
                groups.keys.extend(passed(&session));
                for (bound, function) in [(start, Function::Min), (end, Function::Max)] {
                    groups.calls.push((
                        bound.clone(),
                        Call::new(function, vec![stamp.time.clone()], Type::Int8),
                    ));
                }
                let plan = plan.events(sessions, session, &mut self.ids);
                (plan.aggregate(groups.keys, groups.calls, &mut self.ids), end.expr())
            }
        };
        Ok(match sealed {
            true => (plan.events(Events::Closed { closes }, Vec::new(), &mut self.ids), time),
            false => (plan, time),
        })
    }

    /// Gives each event once for each window that holds it, with that window's start.
    fn window_starts(
        &mut self,
        plan: Plan,
        time: &Expr,
        start: &Column,
        size: i64,
        advance: i64,
    ) -> Result<Plan> {
        let earliest = match size - advance {
            0 => time.clone(),
            overlap => greatest(self.call("-", vec![time.clone(), bigint(overlap)])?, bigint(0)),
        };
        let steps = self.call("/", vec![earliest, bigint(advance)])?;
        let first = self.call("*", vec![steps, bigint(advance)])?;
        if size == advance {
            return Ok(plan.extend(vec![(start.clone(), first)]));
        }
        let (function, args, _) =
            self.overload("generate_series", vec![first, time.clone(), bigint(advance)])?;
        let expansion =
            Expansion { calls: vec![SetCall { function, args, width: 1 }], ordinality: false };
        Ok(plan.expand(expansion, vec![start.clone()], &mut self.ids))
    }
}

fn check_grouped(expr: &Expr, inputs: &[Column], scope: &Scope) -> Result<()> {
    let read = expr.columns();
    let is_loose = |column: &Column| read.contains(&column.id) && inputs.contains(column);
    let Some(item) = scope.items.iter().find(|item| is_loose(&item.column)) else { return Ok(()) };
    let name = item.table.iter().chain([&item.name]).join(".");
    Err(grouping_error(format!(
        "column \"{name}\" must appear in the GROUP BY clause or be used in an aggregate function"
    )))
}
