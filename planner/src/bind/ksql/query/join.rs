//! Joins streams and tables, and works out what the result is keyed by.

use crate::bind::scope::Role;
use sqlparser::ast::{self, BinaryOperator};
use weir_types::record::Windowed;
use weir_types::{Result, SqlError};

use super::source::Reading;
use super::{Bounds, Flow, Key, greatest, never, wrong_kind};
use crate::bind::operator::chain;
use crate::bind::scope::{Item, Scope};
use crate::bind::select::Clause;
use crate::bind::{Binder, blame};
use crate::expr::{Comparison, Expr};
use crate::parse::{Join, JoinKind, Within};
use crate::plan::{self, Events, Stamp};

/// An equality between an expression of each side, the left's first.
struct Equality {
    written: [Expr; 2],
    /// The same, in one type.
    compared: [Expr; 2],
}

struct Condition {
    equalities: Vec<Equality>,
    /// The starts, and perhaps the ends, of the two sides' windows.
    bounds: Vec<[Expr; 2]>,
    others: Vec<Expr>,
}

impl Condition {
    fn pairs(&self) -> impl Iterator<Item = &[Expr; 2]> {
        self.equalities.iter().map(|equality| &equality.compared).chain(&self.bounds)
    }

    /// Whether each row of the other side has at most one match in this table.
    fn covers(&self, side: usize, table: &Flow) -> bool {
        let is_compared = |key: &Key| {
            self.equalities.iter().any(|equality| key.spellings.contains(&equality.written[side]))
        };
        !table.key.is_empty() && table.key.iter().all(is_compared)
    }
}

/// A value that both sides have, from whichever is sure to be there.
fn either(kind: JoinKind, left: Expr, right: Expr) -> Expr {
    match kind {
        JoinKind::Inner | JoinKind::Left => left,
        JoinKind::Right => right,
        JoinKind::Full => left.or_else(right),
    }
}

/// What must be equal for two windows to be the same, as their records' keys would be.
fn window_pairs(left: &Option<Bounds>, right: &Option<Bounds>) -> Result<Vec<[Expr; 2]>> {
    let is_session = |window: &Bounds| window.kind == Windowed::Session;
    match (left, right) {
        (None, None) => Ok(Vec::new()),
        (Some(left), Some(right)) if is_session(left) == is_session(right) => {
            let ends = is_session(left).then(|| [left.end.clone(), right.end.clone()]);
            Ok([[left.start.clone(), right.start.clone()]].into_iter().chain(ends).collect())
        }
        (Some(_), Some(_)) => {
            Err(wrong_kind("session windows can't be joined to tumbling or hopping ones"))
        }
        _ => Err(wrong_kind("a windowed source can't be joined to one that has no windows")
            .with_hint("A window is a part of the key, so both sides need one.")),
    }
}

fn check_sides(join: &Join, left: &Flow, right: &Flow) -> Result<()> {
    let keeps_right = matches!(join.kind, JoinKind::Right | JoinKind::Full);
    Err(match (left.is_table, right.is_table, join.within) {
        (true, false, _) => wrong_kind("a table can't be joined to a stream on its right")
            .with_hint("Put the stream first."),
        (false, false, None) => SqlError::syntax("a join of two streams needs WITHIN")
            .with_hint("Say how far apart two events may be, with WITHIN 1 HOUR before ON."),
        (_, true, Some(_)) => SqlError::syntax("WITHIN is only for a join of two streams")
            .with_hint("Leave it out: a table's row holds until it changes."),
        (false, true, _) if keeps_right => {
            SqlError::unsupported("a RIGHT or FULL join of a stream to a table")
                .with_hint("Only the stream's events make output. Use an INNER or LEFT join.")
        }
        _ => return Ok(()),
    })
}

/// The key of a join of tables, unless they are joined key to key and so keep that.
fn table_key(kind: JoinKind, on: &Condition, left: &Flow, right: &Flow) -> Option<Vec<Key>> {
    let unique = [on.covers(0, left), on.covers(1, right)];
    let count = on.equalities.len();
    // Otherwise a full join could leave the rows of one key unmatched, one on each side.
    let always_match = on.others.is_empty()
        && on.equalities.iter().all(|it| left.key.iter().any(|key| key.value == it.written[0]));
    let key_to_key = unique == [true, true] && left.key.len() == count && right.key.len() == count;
    match (kind, unique) {
        _ if key_to_key && (kind != JoinKind::Full || always_match) => None,
        (JoinKind::Inner | JoinKind::Left, [_, true]) => Some(left.key.clone()),
        (JoinKind::Inner | JoinKind::Right, [true, _]) => Some(right.key.clone()),
        _ if left.key.is_empty() || right.key.is_empty() => Some(Vec::new()),
        _ => Some([&left.key[..], &right.key[..]].concat()),
    }
}

fn later(left: Stamp, right: Stamp) -> Stamp {
    Stamp {
        time: greatest(left.time, right.time),
        clock: greatest(left.clock, right.clock),
        arrival: greatest(left.arrival, right.arrival),
    }
}

impl Binder<'_> {
    pub(super) fn join_flow(&mut self, left: Flow, join: &Join, reading: Reading) -> Result<Flow> {
        let at_source = |error| join.source.name.blame(error);
        let reading = Reading { looked_up: !left.is_table, ..reading };
        let (left, right) = (left.valued(), self.source_flow(&join.source, reading)?.valued());
        check_sides(join, &left, &right).map_err(at_source)?;
        let bounds = window_pairs(&left.window, &right.window).map_err(at_source)?;
        let mut scope = left.scope.clone();
        scope.append(right.scope.clone()).map_err(at_source)?;
        let mut on = Condition { equalities: Vec::new(), bounds, others: Vec::new() };
        self.in_clause(Clause::plain("JOIN conditions"), |binder| {
            let mut conjuncts = chain(&join.on, &BinaryOperator::And).into_iter();
            conjuncts.try_for_each(|it| binder.join_conjunct(it, [&left, &right], &scope, &mut on))
        })?;
        if on.equalities.is_empty() {
            let error = SqlError::unsupported("a join with no equality between its two sides")
                .with_hint("CREATE MATERIALIZED VIEW can join on any condition.");
            return Err(blame(error, &join.on));
        }
        if !left.is_table && join.kind != JoinKind::Inner && !on.others.is_empty() {
            let error = SqlError::unsupported("an outer join of a stream on more than equalities")
                .with_hint("Filter the source in a query of its own, or the result with WHERE.");
            return Err(blame(error, &join.on));
        }

        let own = if left.is_table { table_key(join.kind, &on, &left, &right) } else { None };
        let key = own.unwrap_or_else(|| {
            on.equalities.iter().map(|it| self.join_key(join.kind, it, &left)).collect()
        });
        let window = left.window.clone().zip(right.window.clone()).map(|(left, right)| Bounds {
            start: either(join.kind, left.start, right.start),
            end: either(join.kind, left.end, right.end),
            ..left
        });
        let (is_table, stamps) = (left.is_table, [left.stamp.clone(), right.stamp.clone()]);
        let mut stamp = match right.is_table && !is_table {
            true => left.stamp,
            false => later(left.stamp, right.stamp),
        };
        let plan = match is_table {
            true => self.join_tables(join.kind, [left.plan, right.plan], on),
            false => self.join_stream(join, [left.plan, right.plan], stamps, on),
        };
        let plan = plan.precompute(stamp.exprs_mut(), &mut self.ids).within_limits()?;
        let arrives = left.scope.arrival.is_some() && (!is_table || right.scope.arrival.is_some());
        scope.arrival = arrives.then(|| stamp.arrival.clone());
        Ok(self.name_join_key(Flow {
            plan,
            scope,
            is_table,
            key,
            source_keys: [left.source_keys, right.source_keys].concat(),
            window,
            order: [stamp.clock.clone(), stamp.arrival.clone()],
            stamp,
            deleted: never(),
        }))
    }

    fn join_conjunct(
        &mut self,
        syntax: &ast::Expr,
        [left, right]: [&Flow; 2],
        scope: &Scope,
        on: &mut Condition,
    ) -> Result<()> {
        if let ast::Expr::BinaryOp { left: a, op: BinaryOperator::Eq, right: b } = syntax {
            let (a, b) = (self.expr(a, scope)?, self.expr(b, scope)?);
            let of = |side: &Flow, it: &Expr| !it.columns().is_empty() && side.plan.covers(it);
            let mut orders = [[a.clone(), b.clone()], [b, a]].into_iter();
            if let Some(written) = orders.find(|[a, b]| of(left, a) && of(right, b)) {
                let test = self
                    .compare(Comparison::Eq, written[0].clone(), written[1].clone())
                    .map_err(|error| blame(error, syntax))?;
                let compared = [0, 1].map(|side| self.lenient(test.args[side].clone()));
                on.equalities.push(Equality { written, compared });
                return Ok(());
            }
        }
        let condition = self.condition(syntax, scope, "JOIN/ON")?;
        on.others.extend(self.lenient_conditions(vec![condition]));
        Ok(())
    }

    /// The key column that an equality makes. Any plain column in it is a name for that.
    fn join_key(&self, kind: JoinKind, equality: &Equality, left: &Flow) -> Key {
        let Equality { written: [a, b], compared } = equality;
        let earlier = left.key.iter().find(|key| key.spellings.contains(a));
        let value = match (kind, earlier) {
            (JoinKind::Full, _) if a.ty != b.ty => compared[0].clone().or_else(compared[1].clone()),
            // `a` may be from the padded side of an earlier join, and a table's key can't be NULL.
            (JoinKind::Left, Some(earlier)) if left.is_table => earlier.value.clone(),
            _ => either(kind, self.lenient(a.clone()), self.lenient(b.clone())),
        };
        let mut spellings = earlier.map_or_else(|| vec![a.clone()], |key| key.spellings.clone());
        spellings.push(b.clone());
        spellings.retain(|it| kind != JoinKind::Full && it.as_column().is_some());
        Key { value, spellings }
    }

    /// Makes a column, `rowkey`, for each part of the key that no source's column can name.
    fn name_join_key(&mut self, mut flow: Flow) -> Flow {
        let in_key = |item: &Item| flow.key.iter().any(|key| key.spellings == [item.column.expr()]);
        flow.scope.items.retain(|item| item.table.is_some() || in_key(item));
        let reachable = |it: &Expr| flow.scope.items.iter().any(|item| item.column.expr() == *it);
        flow.key.iter_mut().for_each(|key| key.spellings.retain(reachable));
        let mut added = Vec::new();
        for key in flow.key.iter_mut().filter(|key| key.spellings.is_empty()) {
            let mut names = (0..).map(|number| match number {
                0 => "rowkey".to_owned(),
                _ => format!("rowkey_{number}"),
            });
            let is_free = |name: &String| flow.scope.items.iter().all(|item| item.name != *name);
            let name = names.find(is_free).unwrap_or_default();
            let column = self.ids.column(name.as_str(), key.value.ty.clone());
            let value = std::mem::replace(key, Key::of(column.expr())).value;
            let item = Item {
                table: None,
                name,
                column: column.clone(),
                merged: false,
                role: Role::Column,
            };
            flow.scope.items.insert(added.len(), item);
            added.push((column, value));
        }
        flow.plan = flow.plan.extend(added);
        flow
    }

    fn join_tables(
        &self,
        kind: JoinKind,
        [left, right]: [plan::Plan; 2],
        on: Condition,
    ) -> plan::Plan {
        let equal = |[a, b]: &[Expr; 2]| a.clone().compare(Comparison::Eq, b.clone());
        let on = on.pairs().map(equal).chain(on.others.iter().cloned()).collect();
        match kind {
            JoinKind::Inner => left.join(plan::JoinKind::Inner, right, on),
            JoinKind::Left => left.join(plan::JoinKind::Left, right, on),
            JoinKind::Right => right.join(plan::JoinKind::Left, left, on),
            JoinKind::Full => left.join(plan::JoinKind::Full, right, on),
        }
    }

    fn join_stream(
        &mut self,
        join: &Join,
        [left, right]: [plan::Plan; 2],
        stamps: [Stamp; 2],
        on: Condition,
    ) -> plan::Plan {
        let keys: [Vec<Expr>; 2] =
            [0, 1].map(|side| on.pairs().map(|pair| pair[side].clone().keyed()).collect());
        let outer = [JoinKind::Left, JoinKind::Right]
            .map(|side| join.kind == side || join.kind == JoinKind::Full);
        let events = match join.within {
            Some(Within { before, after, grace }) => {
                Events::Within { outer, keys, stamps, before, after, grace }
            }
            None => Events::Lookup { outer: outer[0], keys, stamps },
        };
        left.join_events(right, events, &mut self.ids).filter(on.others)
    }
}
