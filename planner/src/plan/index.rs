//! Chooses, in a finished plan, which key each scan reads by: its relation's own or an index's.
//!
//! An index has all the columns but those added since, so its scan simply replaces the relation's.
//! The best key is the one of which the filter fixes most; and if a key gives the rows in the order
//! of an `ORDER BY … LIMIT`, nothing is sorted and reading stops at the limit.

use std::ops::Bound;
use std::sync::Arc;

use super::{Column, KeySpan, Op, Plan, access};
use crate::catalog::{Kind, Relation};
use crate::expr::{self, Expr, SortKey};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Forward,
    Backward,
}

/// A relation's usable indexes; `None` if it must be read as planned.
type Indexes<'a> = &'a dyn Fn(&Relation) -> Option<Vec<Arc<Relation>>>;

impl Plan {
    pub fn use_indexes(&mut self, indexes: Indexes) {
        self.choose(Vec::new(), indexes);
    }

    /// Returns whether the rows now come in `order`, which is over this node's columns.
    fn choose(&mut self, mut order: Vec<SortKey>, indexes: Indexes) -> bool {
        match &mut self.op {
            Op::Window(window)
                if window.limit.is_some()
                    && window.partition.is_empty()
                    && window.calls.is_empty() =>
            {
                if self.inputs[0].choose(window.order.clone(), indexes) {
                    window.order.clear();
                }
                false
            }
            Op::Project(exprs) => {
                order.iter_mut().for_each(|key| {
                    key.expr.replace(&mut |expr| Some(exprs[expr.as_column()?].clone()))
                });
                self.inputs[0].choose(order, indexes)
            }
            Op::Filter(predicate) if matches!(self.inputs[0].op, Op::Scan { .. }) => {
                self.inputs[0].choose_key(&predicate.clone().conjuncts(), &order, indexes)
            }
            Op::Scan { .. } => !order.is_empty() && self.choose_key(&[], &order, indexes),
            _ => {
                self.inputs.iter_mut().for_each(|input| input.use_indexes(indexes));
                false
            }
        }
    }

    fn choose_key(&mut self, conditions: &[Expr], order: &[SortKey], indexes: Indexes) -> bool {
        let Op::Scan { relation, positions, .. } = &self.op else { return false };
        let own_key = relation.key.clone().unwrap_or_default();
        let is_point =
            |spans: &Vec<KeySpan>| spans.iter().all(|span| span.prefix.len() == own_key.len());
        if matches!(&self.op, Op::Scan { spans: Some(spans), .. } if is_point(spans))
            || relation.gives_records(positions)
            || matches!(relation.kind, Kind::System(_))
        {
            return false;
        }
        let Some(mut indexes) = indexes(relation) else { return false };
        indexes.retain(|stored| {
            let leading = stored.index().map_or(0, |index| index.columns.len());
            positions.iter().all(|position| position + leading < stored.columns.len())
        });
        let scan_of = |stored: &Arc<Relation>| {
            let leading = stored.index().map_or(&[][..], |index| &index.columns);
            // As the filter and the order know them: by their place in the scan's output.
            let read = |position: &usize| {
                let id = positions.iter().position(|read| read == position)?;
                Some(Column { id, ..self.columns[id].clone() })
            };
            let key: Vec<_> = leading.iter().chain(&own_key).map_while(read).collect();
            let spans = access::spans(&key.iter().collect::<Vec<_>>(), conditions);
            let first = spans.iter().flatten().next();
            let fixed = first.map_or(0, |span| span.prefix.len());
            let bounded = first.is_some_and(|span| {
                (&span.lower, &span.upper) != (&Bound::Unbounded, &Bound::Unbounded)
            });
            let has_nulls = |column: &Column| {
                !(relation.not_null.contains(&positions[column.id])
                    || bounded && column.id == key[fixed].id)
            };
            let sorted = direction(&key, fixed, order, has_nulls)
                .filter(|_| spans.as_ref().is_none_or(|spans| spans.len() == 1));
            let positions = positions.iter().map(|position| position + leading.len()).collect();
            (
                (fixed, bounded, sorted.is_some()),
                Op::Scan { relation: stored.clone(), positions, spans, sorted },
            )
        };
        // Of equals the last wins, and that is the relation itself.
        let best = indexes.iter().chain([relation]).map(scan_of).max_by_key(|scan| scan.0);
        let Some(((.., is_sorted), scan)) = best.filter(|scan| scan.0 != (0, false, false)) else {
            return false;
        };
        self.op = scan;
        is_sorted
    }
}

/// Which way to read a key, whose first `fixed` columns have one value each, to get `order`.
fn direction(
    key: &[Column],
    fixed: usize,
    order: &[SortKey],
    has_nulls: impl Fn(&Column) -> bool,
) -> Option<Direction> {
    let (mut free, mut descending) = (key[fixed..].iter(), None);
    for sort in order {
        let expr =
            if sort.expr.op == expr::Op::Canonical { &sort.expr.args[0] } else { &sort.expr };
        let id = expr.uncast().as_column()?;
        if key[..fixed].iter().any(|column| column.id == id) {
            continue;
        }
        let column = free.next().filter(|column| column.id == id)?;
        // Keys are stored with NULL last.
        if *descending.get_or_insert(sort.descending) != sort.descending
            || sort.nulls_first != sort.descending && has_nulls(column)
        {
            return None;
        }
    }
    descending.map(|descending| if descending { Direction::Backward } else { Direction::Forward })
}
