//! Carries wider columns up through a stream plan.
//!
//! Every operator keeps its place, its state tables and the bytes of its keys and rows. Only
//! projections are added, where the inputs of a union or a topic must be cast up.

use weir_types::{Field, Type};

use super::expr::{convert, grow, misplaced, stretch, widens};
use super::{Carried, Widener};
use crate::aggregate::{Call, Function};
use crate::bind::overload::types_of;
use crate::catalog::{Catalog, Relation};
use crate::expr::{Expansion, Expr};
use crate::plan::Events;
use crate::stream::{Node, Operator};
use crate::window::{self, Edge};

/// Of as many columns as both have.
pub(super) fn stretch_all(columns: &mut [Field], given: &[Type]) -> Carried {
    columns.iter_mut().zip(given).try_for_each(|(column, given)| stretch(&mut column.ty, given))
}

/// Casts a node's first columns up to `types`.
pub(super) fn conform(node: &mut Node, types: &[Type]) -> Carried {
    let column = |(at, ty): (usize, Type)| Expr::column(at, ty);
    let mut exprs: Vec<_> = node.types().into_iter().enumerate().map(column).collect();
    exprs.iter_mut().zip(types).try_for_each(|(expr, ty)| convert(expr, ty))?;
    if exprs.iter().any(|expr| expr.as_column().is_none()) {
        node.inputs = vec![node.clone()];
        stretch_all(&mut node.columns, &types_of(&exprs))?;
        node.operator = Operator::Project(exprs);
    }
    Ok(())
}

fn scan(source: &Relation, positions: &[usize], columns: &mut [Field]) -> Carried {
    for (&at, column) in positions.iter().zip(columns) {
        let Some(Field { name, ty }) = source.columns.get(at) else { continue };
        if !widens(&column.ty, ty) {
            return Err(format!("reads \"{name}\", and {} to {ty} is no widening", column.ty));
        }
        column.ty = ty.clone();
    }
    Ok(())
}

impl Widener {
    /// Makes a plan read its inputs as `catalog` has them.
    pub(super) fn node(&mut self, node: &mut Node, catalog: &Catalog) -> Carried {
        let Node { operator, inputs, columns, append_only, .. } = node;
        inputs.iter_mut().try_for_each(|input| self.node(input, catalog))?;
        self.retracts = !*append_only || inputs.iter().any(|input| !input.append_only);
        let sides: Vec<_> = inputs.iter().map(Node::types).collect();
        let input = sides.concat();
        match operator {
            Operator::Scan { relation, positions } => {
                let source = catalog.get(*relation).ok_or("has lost an input")?;
                return scan(source, positions, columns);
            }
            Operator::Project(exprs) => {
                self.exprs(exprs.iter_mut(), &input)?;
                return stretch_all(columns, &types_of(exprs));
            }
            Operator::Aggregate(aggregate) => {
                self.exprs(&mut aggregate.keys, &input)?;
                let mut given = types_of(&aggregate.keys);
                for (call, _) in &mut aggregate.calls {
                    self.aggregate(call, &input)?;
                    given.push(call.ty.clone());
                }
                return stretch_all(columns, &given);
            }
            Operator::Union => {
                for side in &sides {
                    columns.iter_mut().zip(side).for_each(|(column, ty)| grow(&mut column.ty, ty));
                }
                let types: Vec<_> = columns.iter().map(|column| column.ty.clone()).collect();
                return inputs.iter_mut().try_for_each(|input| conform(input, &types));
            }
            // The rest pass their inputs' columns on, and some add more.
            Operator::Values { .. } => {}
            Operator::Filter(predicate) => self.expr(predicate, &input)?,
            Operator::Exchange(keys) => self.exprs(keys, &input)?,
            Operator::Sliding { filter, keys, .. } => {
                self.exprs(keys, &input)?;
                self.expr(&mut filter.condition, &input)?;
                self.expr(&mut filter.value, &input)?;
            }
            // Keys are matched by their bytes, so the sides may differ in width.
            Operator::Join(join, _) => {
                for key in &mut join.keys {
                    self.expr(&mut key.left, &sides[0])?;
                    self.expr(&mut key.right, &sides[1])?;
                }
                self.exprs(&mut join.residual, &input)?;
            }
            Operator::Window(window, _) => {
                self.exprs(&mut window.partition, &input)?;
                self.exprs(window.order.iter_mut().map(|key| &mut key.expr), &input)?;
                for (call, column) in window.calls.iter_mut().zip(&mut columns[input.len()..]) {
                    self.window_call(call, &input)?;
                    stretch(&mut column.ty, &call.ty)?;
                }
            }
            Operator::Expand(expansion) => {
                self.expand(expansion, &input, &mut columns[input.len()..])?;
            }
            Operator::Events(events, _) => self.events(events, &sides, columns)?,
        }
        stretch_all(columns, &input)
    }

    /// A summary's totals are as wide for one integer type as for another.
    fn aggregate(&mut self, call: &mut Call, input: &[Type]) -> Carried {
        use Function::*;
        let before = types_of(&call.args);
        self.exprs(call.exprs_mut(), input)?;
        let after = types_of(&call.args);
        let Some((old, new)) = before.first().zip(after.first()).filter(|(old, new)| old != new)
        else {
            return Ok(());
        };
        match call.function {
            Count | Avg | Spread { .. } | Histogram => Ok(()),
            Sum => {
                // A new plan would sum bigints as numeric. ksqlDB's casts its total to `old`.
                match new {
                    Type::Int8 => self.sums = Some(Type::Int8),
                    Type::Numeric(_) if self.is_ksql => self.sums = Some(old.clone()),
                    _ => {}
                }
                Ok(())
            }
            WrappingSum => Err(format!("has a SUM that wraps around as {old}")),
            Min | Max | Peak | Mode | BitAnd | BitOr | BitXor => stretch(&mut call.ty, new),
            PercentileDisc if after[1].element().is_none() => stretch(&mut call.ty, new),
            PercentileDisc | ArrayAgg | First { .. } | Last { .. } | Set => {
                stretch(&mut call.ty, &Type::array(new.clone()))
            }
            _ => Err(misplaced(new)),
        }
    }

    fn window_call(&mut self, call: &mut window::Call, input: &[Type]) -> Carried {
        for edge in [&mut call.frame.start, &mut call.frame.end] {
            if let Edge::Value { key, bound } = edge {
                self.exprs([key, bound], input)?;
            }
        }
        if let window::Function::Aggregate(aggregate) = &mut call.function {
            self.aggregate(aggregate, input)?;
            return stretch(&mut call.ty, &aggregate.ty);
        }
        // One argument counts rows. The others are values of the result.
        let counting = usize::from(call.function != window::Function::Ntile);
        for (at, arg) in call.args.iter_mut().enumerate() {
            let before = arg.ty.clone();
            self.expr(arg, input)?;
            if at != counting {
                grow(&mut call.ty, &arg.ty);
            } else if arg.ty != before {
                return Err(misplaced(&arg.ty));
            }
        }
        Ok(())
    }

    fn expand(
        &mut self,
        expansion: &mut Expansion,
        input: &[Type],
        added: &mut [Field],
    ) -> Carried {
        let mut first = 0;
        for call in &mut expansion.calls {
            let before = types_of(&call.args);
            self.exprs(&mut call.args, input)?;
            if types_of(&call.args) != before {
                let element = self.call(&mut call.function, &mut call.args)?;
                // The operator computes nothing from its input.
                let is_cast = |arg: &&Expr| arg.as_column().is_none() && !arg.columns().is_empty();
                if let Some(arg) = call.args.iter().find(is_cast) {
                    return Err(misplaced(&arg.ty));
                }
                let fields = call.function.set_columns(&element).unwrap_or_default();
                let given: Vec<_> = fields.into_iter().map(|field| field.ty).collect();
                stretch_all(&mut added[first..first + call.width], &given)?;
            }
            first += call.width;
        }
        Ok(())
    }

    /// But for keys, their expressions are times and flags, which have no wider types.
    fn events(&mut self, events: &mut Events, sides: &[Vec<Type>], all: &mut [Field]) -> Carried {
        match events {
            Events::Changelog { key, before: true, .. } => {
                let old_row = all.len() - sides[0].len();
                stretch_all(&mut all[old_row..], &sides[0])?;
                self.exprs(key, &sides[0])
            }
            Events::Changelog { key, .. }
            | Events::Latest { key, .. }
            | Events::Sessions { key, .. } => self.exprs(key, &sides[0]),
            Events::Lookup { keys, .. } | Events::Within { keys, .. } => {
                keys.iter_mut().zip(sides).try_for_each(|(keys, side)| self.exprs(keys, side))
            }
            Events::Hold { .. } | Events::OnTime { .. } | Events::Closed { .. } => Ok(()),
        }
    }
}
