//! Puts plans together, while columns are still known by id.

use std::sync::Arc;

use weir_types::{Datum, Type};

use super::{Column, Join, JoinKind, Lifetime, Op, Plan};
use crate::aggregate::{Call, Function};
use crate::expr::{self, Expansion, Expr};
use crate::window::Window;

/// Hands out column ids within one statement.
#[derive(Default)]
pub struct Ids(usize);

impl Ids {
    pub fn column(&mut self, name: impl Into<Arc<str>>, ty: Type) -> Column {
        self.0 += 1;
        Column { id: self.0, name: name.into(), ty }
    }

    /// A column for a value that the query gave no name.
    pub fn anonymous(&mut self, ty: Type) -> Column {
        self.column(format!("#{}", self.0 + 1), ty)
    }

    pub fn copy(&mut self, column: &Column) -> Column {
        self.column(column.name.clone(), column.ty.clone())
    }
}

impl Plan {
    pub(crate) fn leaf(op: Op, columns: Vec<Column>) -> Plan {
        Plan { op, inputs: Vec::new(), columns }
    }

    /// One row of no columns.
    pub(crate) fn unit() -> Plan {
        Plan::leaf(Op::Values(vec![Vec::new()]), Vec::new())
    }

    /// A node that passes this plan's columns on, and adds some.
    pub(super) fn adding(self, op: Op, added: Vec<Column>) -> Plan {
        Plan { op, columns: [self.columns.clone(), added].concat(), inputs: vec![self] }
    }

    pub(crate) fn filter(self, conjuncts: Vec<Expr>) -> Plan {
        if conjuncts.is_empty() {
            self
        } else {
            self.adding(Op::Filter(Expr::all(conjuncts)), Vec::new())
        }
    }

    pub(crate) fn project(self, outputs: impl IntoIterator<Item = (Column, Expr)>) -> Plan {
        let (columns, exprs) = outputs.into_iter().unzip();
        Plan { op: Op::Project(exprs), inputs: vec![self], columns }
    }

    /// Just the given columns, in that order.
    pub(crate) fn select(self, columns: Vec<Column>) -> Plan {
        if self.columns == columns { self } else { self.project(passed(&columns)) }
    }

    /// Adds computed columns.
    pub(crate) fn extend(self, added: Vec<(Column, Expr)>) -> Plan {
        if added.is_empty() {
            return self;
        }
        let kept = passed(&self.columns);
        self.project(kept.into_iter().chain(added))
    }

    /// The same rows under new ids, so that two copies of a plan can meet.
    pub(crate) fn renamed(self, ids: &mut Ids) -> Plan {
        let outputs: Vec<_> =
            self.columns.iter().map(|column| (ids.copy(column), column.expr())).collect();
        self.project(outputs)
    }

    /// Computes, as new columns, whatever in `exprs` could fail, and points `exprs` at those.
    pub(crate) fn precompute<'a>(
        self,
        exprs: impl IntoIterator<Item = &'a mut Expr>,
        ids: &mut Ids,
    ) -> Plan {
        let mut added: Vec<(Column, Expr)> = Vec::new();
        for expr in exprs {
            let expr = if expr.op == expr::Op::Canonical { &mut expr.args[0] } else { expr };
            expr.fold();
            if expr.as_literal().is_some() || expr.as_column().is_some_and(|id| self.has(id)) {
                continue;
            }
            *expr = match added.iter().find(|known| known.1 == *expr && !expr.is_volatile()) {
                Some(known) => known.0.expr(),
                None => added.push_mut((ids.anonymous(expr.ty.clone()), expr.clone())).0.expr(),
            };
        }
        self.extend(added)
    }

    pub(crate) fn join(self, kind: JoinKind, right: Plan, on: Vec<Expr>) -> Plan {
        let residual = (!on.is_empty()).then(|| Expr::all(on));
        self.joined(right, Join { kind, keys: Vec::new(), residual })
    }

    pub(super) fn joined(self, right: Plan, join: Join) -> Plan {
        let sides = [&self, &right].into_iter().take(if join.kind.pairs() { 2 } else { 1 });
        let columns = sides.flat_map(|side| side.columns.clone()).collect();
        Plan { op: Op::Join(join), inputs: vec![self, right], columns }
    }

    /// Groups by SQL's equality. Where equal keys can be spelled differently, the least is shown.
    pub(crate) fn aggregate(
        self,
        mut keys: Vec<(Column, Expr)>,
        mut calls: Vec<(Column, Call)>,
        ids: &mut Ids,
    ) -> Plan {
        let exprs = keys
            .iter_mut()
            .map(|key| &mut key.1)
            .chain(calls.iter_mut().flat_map(|call| call.1.exprs_mut()));
        let input = self.precompute(exprs, ids);
        for (column, key) in keys.iter_mut().filter(|key| !key.1.ty.has_one_spelling()) {
            if !matches!(key.ty, Type::Float4 | Type::Float8) {
                let hidden = ids.copy(column);
                calls.push((
                    std::mem::replace(column, hidden),
                    Call::new(Function::Min, vec![key.clone()], key.ty.clone()),
                ));
            }
            *key = key.clone().keyed();
        }
        let (mut columns, keys): (Vec<_>, _) = keys.into_iter().unzip();
        let (results, calls): (Vec<_>, _) = calls.into_iter().unzip();
        columns.extend(results);
        Plan {
            op: Op::Aggregate { keys, calls, lifetime: Lifetime::default() },
            inputs: vec![input],
            columns,
        }
    }

    pub(crate) fn distinct(self, ids: &mut Ids) -> Plan {
        let columns = self.columns.clone();
        // With no keys, an aggregate would make a row out of none.
        let constant = columns
            .is_empty()
            .then(|| (ids.anonymous(Type::Bool), Expr::literal(Datum::Bool(true), Type::Bool)));
        self.aggregate(passed(&columns).into_iter().chain(constant).collect(), Vec::new(), ids)
            .select(columns)
    }

    pub(crate) fn window(self, mut window: Window, results: Vec<Column>, ids: &mut Ids) -> Plan {
        self.precompute(window.exprs_mut(), ids).adding(Op::Window(window), results)
    }

    pub(crate) fn expand(
        self,
        mut expansion: Expansion,
        results: Vec<Column>,
        ids: &mut Ids,
    ) -> Plan {
        let args = expansion.calls.iter_mut().flat_map(|call| &mut call.args);
        self.precompute(args, ids).adding(Op::Expand(expansion), results)
    }

    pub(crate) fn union(inputs: Vec<Plan>, columns: Vec<Column>) -> Plan {
        Plan { op: Op::Union, inputs, columns }
    }

    /// The columns that a `Window` or `Expand` node adds.
    pub(super) fn added(&self) -> Vec<Column> {
        self.columns[self.inputs[0].columns.len()..].to_vec()
    }
}

/// Outputs that pass columns on unchanged.
pub(crate) fn passed(columns: &[Column]) -> Vec<(Column, Expr)> {
    columns.iter().map(|column| (column.clone(), column.expr())).collect()
}
