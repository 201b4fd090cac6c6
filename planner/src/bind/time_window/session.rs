//! Finds `SESSION`'s windows with window functions.
//!
//! In a view, those revisit all that a key has whenever it changes. So they are given slices of
//! time in place of rows. A slice is as long as the gap, which puts all its rows in one session,
//! and each row is then joined to its slice.

use weir_types::{Result, Type};

use super::interval;
use crate::aggregate;
use crate::bind::Binder;
use crate::expr::{Comparison, Expr, Op, SortKey};
use crate::plan::{self, JoinKind, Plan};
use crate::window::{Call, Edge, Frame, Function, Window};

/// The greatest value from the start of a partition to `end`.
fn greatest(value: Expr, end: Edge) -> Call {
    let ty = value.ty.clone();
    let max = aggregate::Call::new(aggregate::Function::Max, vec![value], ty.clone());
    let frame = Frame { start: Edge::Unbounded, end };
    Call { function: Function::Aggregate(max), args: Vec::new(), frame, ty }
}

/// Whether a second copy of the plan gives the same rows, and costs little.
fn can_repeat(rows: &mut Plan) -> bool {
    let mut volatile = false;
    rows.for_each_expr(&mut |expr| volatile |= expr.is_volatile());
    let is_plain = |step: &Plan| {
        matches!(step.op, plan::Op::Scan { .. } | plan::Op::Filter(_) | plan::Op::Project(_))
    };
    !volatile && !rows.any(&mut |step| !is_plain(step)) && rows.outer_columns().is_empty()
}

impl Binder<'_> {
    /// The rows, and the start and end of each one's session.
    pub(super) fn sessions(
        &mut self,
        mut rows: Plan,
        time: Expr,
        gap: i64,
        mut keys: Vec<Expr>,
    ) -> Result<(Plan, Expr, Expr)> {
        if !self.maintained || !can_repeat(&mut rows) {
            return self.link_spans(rows, [time.clone(), time], gap, &keys);
        }
        let origin = Expr::literal(0_i64, time.ty.clone());
        keys.push(self.call("date_bin", vec![interval(gap), time.clone(), origin])?);
        let rows = rows.precompute(&mut keys, &mut self.ids);

        let groups: Vec<_> =
            keys.iter().map(|key| (self.ids.anonymous(key.ty.clone()), key.clone())).collect();
        let grouped: Vec<_> = groups.iter().map(|group| group.0.expr()).collect();
        let ends = [aggregate::Function::Min, aggregate::Function::Max].map(|function| {
            let call = aggregate::Call::new(function, vec![time.clone()], time.ty.clone());
            (self.ids.anonymous(time.ty.clone()), call)
        });
        let span = ends.each_ref().map(|end| end.0.expr());
        let slices = rows.clone().aggregate(groups, ends.into(), &mut self.ids);
        let (slices, start, end) =
            self.link_spans(slices, span, gap, &grouped[..keys.len() - 1])?;

        let same = |(key, other): (Expr, Expr)| key.compare(Comparison::NotDistinct, other);
        let on = keys.into_iter().zip(grouped).map(same).collect();
        Ok((rows.join(JoinKind::Inner, slices, on), start, end))
    }

    /// Each row spans some time. It opens a session unless the one before it ends within the gap.
    fn link_spans(
        &mut self,
        plan: Plan,
        [first, last]: [Expr; 2],
        gap: i64,
        keys: &[Expr],
    ) -> Result<(Plan, Expr, Expr)> {
        let (ty, null) = (first.ty.clone(), Expr::null(first.ty.clone()));
        let mut partition: Vec<_> = keys.iter().cloned().map(Expr::keyed).collect();
        let order = [SortKey { expr: first.clone(), descending: false, nulls_first: false }];
        let lag = Call {
            function: Function::Lag,
            args: vec![last.clone(), Expr::literal(1, Type::Int4), null.clone()],
            frame: Frame { start: Edge::Unbounded, end: Edge::Unbounded },
            ty: ty.clone(),
        };
        let (plan, previous) = self.over(plan, lag, &partition, &order);
        let deadline = self.call("+", vec![previous, interval(gap)])?;
        let continues = first.clone().compare(Comparison::LtEq, deadline);
        let opening = Expr::new(Op::Case, vec![continues, null, first], ty);
        let (plan, start) = self.over(plan, greatest(opening, Edge::Groups(0)), &partition, &order);
        partition.push(start.clone());
        let (plan, last) = self.over(plan, greatest(last, Edge::Unbounded), &partition, &[]);
        Ok((plan, start, self.call("+", vec![last, interval(gap)])?))
    }

    fn over(
        &mut self,
        plan: Plan,
        call: Call,
        partition: &[Expr],
        order: &[SortKey],
    ) -> (Plan, Expr) {
        let column = self.ids.anonymous(call.ty.clone());
        let (result, partition, order) = (column.expr(), partition.to_vec(), order.to_vec());
        let window = Window { partition, order, calls: vec![call], ..Window::default() };
        (plan.window(window, vec![column], &mut self.ids), result)
    }
}
