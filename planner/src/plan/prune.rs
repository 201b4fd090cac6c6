//! Drops the columns that nothing reads, so that they are never decoded, exchanged or stored.

use std::collections::BTreeSet;

use super::{Column, Events, Op, Plan};
use crate::expr::Expr;

type Needed = BTreeSet<usize>;

/// `plan` with only the needed columns, in the order that it had them.
pub fn prune(plan: Plan, needed: &Needed) -> Plan {
    let plan = narrow(plan, needed);
    let kept = plan.columns.iter().filter(|column| needed.contains(&column.id)).cloned().collect();
    merge(plan.select(kept))
}

/// `plan` with at least the needed columns.
fn narrow(Plan { mut op, mut inputs, mut columns }: Plan, needed: &Needed) -> Plan {
    let mut keep: Vec<_> = columns.iter().map(|column| needed.contains(&column.id)).collect();
    match &mut op {
        Op::Scan { positions, .. } => retain(positions, &keep),
        Op::Values(rows) => rows.iter_mut().for_each(|row| retain(row, &keep)),
        Op::Project(exprs) => {
            keep.iter_mut().zip(exprs.iter()).for_each(|(kept, expr)| *kept |= expr.has_effect());
            retain(exprs, &keep)
        }
        Op::Aggregate { keys, calls, .. } => {
            keep[..keys.len()].fill(true);
            retain(calls, &keep[keys.len()..]);
        }
        Op::Window(window) => retain(&mut window.calls, &keep[inputs[0].columns.len()..]),
        Op::Union | Op::Filter(_) | Op::Join(_) | Op::Events(_) => {}
        Op::Expand(_) | Op::Recursive { .. } | Op::Previous { .. } => keep.fill(true),
    }
    let reads = op.reads();
    let with_reads = || needed.union(&reads).copied().collect();
    let passed_on = inputs.first().map_or(0, |input| input.columns.len());
    match op {
        Op::Filter(_) | Op::Window(_) | Op::Expand(_) => {
            let mut added = columns.split_off(passed_on);
            retain(&mut added, &keep[passed_on..]);
            // A filter keeps nothing, so columns that merely pass through it cost little.
            let trim = if matches!(op, Op::Filter(_)) { narrow } else { prune };
            trim(inputs.remove(0), &with_reads()).adding(op, added)
        }
        Op::Events(events) => {
            let added = columns.split_off(inputs.iter().map(|input| input.columns.len()).sum());
            // Whether a row has changed depends on all of it.
            let whole = matches!(*events, Events::Changelog { .. });
            let trim = |input: Plan| {
                let kept = if whole {
                    input.columns.iter().map(|column| column.id).collect()
                } else {
                    with_reads()
                };
                prune(input, &kept)
            };
            Plan::over(inputs.into_iter().map(trim).collect(), *events, added)
        }
        Op::Join(join) => {
            let mut side = || prune(inputs.remove(0), &with_reads());
            side().joined(side(), join)
        }
        Op::Union | Op::Recursive { .. } => {
            let branch = |input: Plan| {
                let mut lined_up = input.columns.clone();
                retain(&mut lined_up, &keep);
                prune(input, &lined_up.iter().map(|column| column.id).collect())
            };
            let inputs = inputs.into_iter().map(branch).collect();
            retain(&mut columns, &keep);
            Plan { op, inputs, columns }
        }
        _ => {
            retain(&mut columns, &keep);
            let trim = if matches!(op, Op::Project(_)) { narrow } else { prune };
            merge(Plan {
                op,
                inputs: inputs.into_iter().map(|input| trim(input, &reads)).collect(),
                columns,
            })
        }
    }
}

fn retain<T>(items: &mut Vec<T>, keep: &[bool]) {
    let mut keep = keep.iter();
    items.retain(|_| keep.next() == Some(&true));
}

/// Makes one projection of two where that computes nothing twice, and none of one that only
/// passes its input on.
fn merge(mut plan: Plan) -> Plan {
    let Op::Project(exprs) = &mut plan.op else { return plan };
    let input = &mut plan.inputs[0];
    if let Op::Project(sources) = &input.op {
        let uses: Vec<_> = exprs.iter().flat_map(Expr::columns).collect();
        let inlines = |(column, source): (&Column, &Expr)| {
            let readers = || uses.iter().filter(|&&id| id == column.id).count();
            source.args.is_empty() && !source.is_volatile()
                || (usize::from(source.has_effect())..=1).contains(&readers())
        };
        if input.columns.iter().zip(sources).all(inlines) {
            let source = |id| {
                Some(sources[input.columns.iter().position(|column| column.id == id)?].clone())
            };
            exprs.iter_mut().for_each(|expr| expr.replace(&mut |expr| source(expr.as_column()?)));
            *input = input.inputs.remove(0);
        }
    }
    let unchanged = plan.columns == input.columns
        && exprs.iter().zip(&plan.columns).all(|(expr, column)| *expr == column.expr());
    if unchanged { plan.inputs.remove(0) } else { plan }
}
