//! Turns a relational plan into operators, choosing each from what is known of its input, and
//! puts an exchange wherever rows aren't yet where their state is.

use weir_types::{Result, SqlError, SqlState};

use super::{Aggregate, JoinSide, Method, Node, Operator, storage_key};
use crate::aggregate::{Call, Function};
use crate::catalog::{Kind, StateTable};
use crate::expr::Expr;
use crate::plan::{Join, JoinKind, Op, Plan};

/// A view's operators, and how many state tables the view then has.
pub fn lower(plan: Plan) -> Result<(Node, u32)> {
    let mut lowering = Lowering { tables: StateTable::RESERVED };
    let root = lowering.lower(plan)?;
    let key = storage_key(&root.node.types(), root.node.key.as_deref());
    Ok((root.exchanged(key).node, lowering.tables))
}

/// A node, and the columns by whose shard its rows are spread over the workers.
struct Placed {
    node: Node,
    by: Option<Vec<usize>>,
}

fn plain_columns(exprs: &[Expr]) -> Option<Vec<usize>> {
    exprs.iter().map(Expr::as_column).collect()
}

impl Placed {
    fn exchanged(self, keys: Vec<Expr>) -> Placed {
        let by = plain_columns(&keys);
        if by.is_some() && by == self.by {
            return self;
        }
        let Node { columns, key, append_only, .. } = &self.node;
        let (columns, key, append_only) = (columns.clone(), key.clone(), *append_only);
        Placed {
            node: Node {
                operator: Operator::Exchange(keys),
                inputs: vec![self.node],
                columns,
                key,
                append_only,
            },
            by,
        }
    }
}

/// Where some input columns are in an output whose columns come from `sources`, if all are.
fn follow(columns: &Option<Vec<usize>>, sources: &[Option<usize>]) -> Option<Vec<usize>> {
    columns
        .as_ref()?
        .iter()
        .map(|&column| sources.iter().position(|&source| source == Some(column)))
        .collect()
}

struct Lowering {
    tables: u32,
}

impl Lowering {
    fn table(&mut self) -> StateTable {
        self.tables += 1;
        StateTable(self.tables - 1)
    }

    fn lower(&mut self, plan: Plan) -> Result<Placed> {
        let columns: Vec<_> = plan.columns.iter().map(|column| column.field()).collect();
        let mut inputs: Vec<_> =
            plan.inputs.into_iter().map(|input| self.lower(input)).collect::<Result<_>>()?;
        let mut append_only = inputs.iter().all(|input| input.node.append_only);
        let inherited = |input: &Placed| (input.node.key.clone(), input.by.clone());

        let (operator, (key, by)) = match plan.op {
            Op::Scan { relation, positions, .. } => {
                if let Kind::System(_) = relation.kind {
                    return Err(unmaintainable(format!("system view weir.{}", relation.name)));
                }
                append_only = matches!(relation.kind, Kind::Stream(_))
                    || relation.plan().is_some_and(|plan| plan.append_only);
                let sources: Vec<_> = positions.iter().copied().map(Some).collect();
                let stored_by = relation
                    .key
                    .as_ref()
                    .and_then(|key| plain_columns(&storage_key(&relation.types(), Some(key))));
                (
                    Operator::Scan { relation: relation.id, positions },
                    (follow(&relation.key, &sources), follow(&stored_by, &sources)),
                )
            }
            Op::Values(rows) => {
                let rows: Vec<_> = rows
                    .iter()
                    .map(|row| row.iter().map(Expr::constant).collect())
                    .collect::<Result<_>>()?;
                let key = (rows.len() <= 1).then(Vec::new);
                (Operator::Values { rows, emitted: self.table() }, (key, Some(Vec::new())))
            }
            Op::Filter(predicate) => (Operator::Filter(predicate), inherited(&inputs[0])),
            Op::Project(exprs) => {
                let sources: Vec<_> = exprs.iter().map(|expr| expr.uncast().as_column()).collect();
                (
                    Operator::Project(exprs),
                    (follow(&inputs[0].node.key, &sources), follow(&inputs[0].by, &sources)),
                )
            }
            Op::Union => (Operator::Union, (None, None)),
            Op::Expand(expansion) => (Operator::Expand(expansion), (None, inputs[0].by.clone())),
            Op::Aggregate { keys, calls } => {
                let calls: Vec<_> = calls
                    .iter()
                    .map(|call| (call.clone(), self.method(call, append_only)))
                    .collect();
                append_only &= calls.is_empty();
                inputs = vec![inputs.remove(0).exchanged(keys.clone())];
                let key: Vec<_> = (0..keys.len()).collect();
                (
                    Operator::Aggregate(Aggregate { keys, calls, groups: self.table() }),
                    (Some(key.clone()), Some(key)),
                )
            }
            // A view's rows have no order.
            Op::Window(window) if window.is_sort() => return Ok(inputs.remove(0)),
            Op::Window(window) => {
                append_only = false;
                inputs = vec![inputs.remove(0).exchanged(window.partition.clone())];
                let (key, by) = inherited(&inputs[0]);
                let key = by.clone().filter(|_| window.limit == Some(1)).or(key);
                (Operator::Window(window, self.table()), (key, by))
            }
            Op::Join(join) => {
                append_only &= matches!(join.kind, JoinKind::Inner | JoinKind::Semi);
                let (left, right) =
                    join.keys.iter().map(|key| (key.left.clone(), key.right.clone())).unzip();
                inputs = inputs
                    .into_iter()
                    .zip([left, right])
                    .map(|(input, keys)| input.exchanged(keys))
                    .collect();
                let properties = (
                    join_key(&join, &inputs[0], &inputs[1]),
                    inputs[0].by.clone().filter(|_| join.kind != JoinKind::Full),
                );
                let sides =
                    [join.kind != JoinKind::Inner, join.kind == JoinKind::Full].map(|tracked| {
                        JoinSide {
                            rows: self.table(),
                            matches: (tracked && join.residual.is_some()).then(|| self.table()),
                        }
                    });
                (Operator::Join(join, sides), properties)
            }
            Op::Recursive { .. } | Op::Previous { .. } => {
                return Err(unmaintainable("WITH RECURSIVE".to_owned()));
            }
        };
        let inputs = inputs.into_iter().map(|input| input.node).collect();
        Ok(Placed { node: Node { operator, inputs, columns, key, append_only }, by })
    }

    fn method(&mut self, call: &Call, append_only: bool) -> Method {
        let exact = || call.function == Function::Count || call.args[0].ty.has_one_spelling();
        match call.function {
            Function::Count if call.args.is_empty() && call.filter.is_none() => Method::Rows,
            Function::Min | Function::Max if append_only => Method::Summary,
            Function::Min | Function::Max => Method::Extreme(self.table()),
            _ if call.needs_values(append_only) || call.distinct && !exact() => {
                Method::Recompute(self.table())
            }
            _ if call.distinct => Method::Distinct(self.table()),
            _ => Method::Summary,
        }
    }
}

/// The unique key of a join's output. Each input is spread by its join key.
fn join_key(join: &Join, left: &Placed, right: &Placed) -> Option<Vec<usize>> {
    let matches_once = |side: &Placed| match (&side.node.key, &side.by) {
        (Some(key), Some(by)) => key.iter().all(|column| by.contains(column)),
        _ => false,
    };
    let right_key = || {
        Some(
            right
                .node
                .key
                .as_ref()?
                .iter()
                .map(|column| column + left.node.columns.len())
                .collect::<Vec<_>>(),
        )
    };
    match join.kind {
        // A padded row of each side could have NULL in every key column.
        JoinKind::Full => None,
        kind if !kind.pairs() || matches_once(right) => left.node.key.clone(),
        JoinKind::Inner if matches_once(left) => right_key(),
        _ => Some([left.node.key.clone()?, right_key()?].concat()),
    }
}

fn unmaintainable(what: String) -> SqlError {
    SqlError::new(
        SqlState::FEATURE_NOT_SUPPORTED,
        format!("{what} is not allowed in a materialized view"),
    )
    .with_hint("Use it in a SELECT instead.")
}
