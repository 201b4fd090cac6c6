//! Turns a relational plan into operators, choosing each from what is known of its input, and
//! puts an exchange wherever rows aren't yet where their state is.

use itertools::Itertools;
use weir_types::{Result, SqlError, SqlState};

use super::{Aggregate, JoinSide, Method, Node, Operator, Sliding, misplaced_clock, storage_key};
use crate::aggregate::{Call, Function};
use crate::catalog::{Kind, StateTable};
use crate::expr::Expr;
use crate::plan::{Join, JoinKind, Lifetime, Op, Plan};

/// A view's operators, and how many state tables the view then has. Its rows are stored by `key`
/// or else by whichever key the operators give them.
pub fn lower(plan: Plan, key: Option<Vec<usize>>) -> Result<(Node, u32)> {
    let mut lowering = Lowering { tables: StateTable::RESERVED };
    let mut root = lowering.lower(plan)?;
    root.node.key = key.or(root.node.key);
    let key = storage_key(&root.node.types(), root.node.key.as_deref());
    Ok((root.exchanged(key).node.with_copies_marked(), lowering.tables))
}

/// As `lower`, for a plan that keeps no rows. Those of a `push` query come together on one worker.
pub fn lower_records(plan: Plan, push: bool) -> Result<(Node, u32)> {
    let mut lowering = Lowering { tables: StateTable::RESERVED };
    let root = lowering.lower(plan)?;
    let root = if push { root.exchanged(Vec::new()) } else { root };
    Ok((root.node.with_copies_marked(), lowering.tables))
}

/// A node, and the columns by whose shard its rows are spread over the workers.
pub(super) struct Placed {
    pub node: Node,
    pub by: Option<Vec<usize>>,
}

pub(super) fn plain_columns(exprs: &[Expr]) -> Option<Vec<usize>> {
    exprs.iter().map(Expr::as_column).collect()
}

impl Placed {
    pub(super) fn exchanged(self, keys: Vec<Expr>) -> Placed {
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

    /// Filters by the other conditions first, so that fewer rows wait for the clock.
    fn slide(&mut self, input: Plan, predicate: Expr) -> Result<Placed> {
        let (clocked, plain): (Vec<_>, _) =
            predicate.conjuncts().into_iter().partition(Expr::reads_clock);
        let mut filters: Vec<_> = clocked.iter().map(Sliding::of).flatten_ok().try_collect()?;
        filters.sort_by_key(|filter| !filter.enters);
        let mut placed = self.lower(input.filter(plain))?;
        for filter in filters {
            let types = placed.node.types();
            let keys = match &placed.by {
                Some(by) => by.iter().map(|&at| Expr::column(at, types[at].clone())).collect(),
                None => storage_key(&types, placed.node.key.as_deref()),
            };
            let Placed { node, by } = placed.exchanged(keys.clone());
            let (columns, key, append_only) =
                (node.columns.clone(), node.key.clone(), node.append_only && filter.enters);
            let operator = Operator::Sliding {
                filter: Box::new(filter),
                keys,
                rows: self.table(),
                passed: self.table(),
            };
            placed = Placed {
                node: Node { operator, inputs: vec![node], columns, key, append_only },
                by,
            };
        }
        Ok(placed)
    }

    fn lower(&mut self, mut plan: Plan) -> Result<Placed> {
        if plan.op.exprs_mut().iter().any(|expr| expr.reads_clock()) {
            let Op::Filter(predicate) = plan.op else { return Err(misplaced_clock()) };
            return self.slide(plan.inputs.remove(0), predicate);
        }
        let host = |expr: &Expr| matches!(expr.op, crate::expr::Op::Host(_));
        if plan.op.exprs_mut().iter().any(|expr| expr.any(&mut &host)) {
            return Err(unmaintainable("a function of the catalog or the connection".to_owned()));
        }
        let columns: Vec<_> = plan.columns.iter().map(|column| column.field()).collect();
        let mut inputs: Vec<_> =
            plan.inputs.into_iter().map(|input| self.lower(input)).collect::<Result<_>>()?;
        let mut append_only = inputs.iter().all(|input| input.node.append_only);
        if !append_only && plan.op.exprs_mut().iter().any(|expr| expr.is_volatile()) {
            return Err(SqlError::unsupported("a volatile function of rows that can change")
                .with_hint("Call it on the stream, before any aggregate."));
        }
        let inherited = |input: &Placed| (input.node.key.clone(), input.by.clone());

        let (operator, (key, by)) = match plan.op {
            Op::Scan { relation, positions, .. } => {
                if let Kind::System(_) = relation.kind {
                    return Err(unmaintainable(format!("system view {}", relation.name)));
                }
                let records = relation.gives_records(&positions);
                append_only = records || relation.plan().is_some_and(|plan| plan.append_only);
                let key = relation.key.clone().filter(|_| !records);
                let sources: Vec<_> = positions.iter().copied().map(Some).collect();
                let stored_by = key
                    .as_ref()
                    .and_then(|key| plain_columns(&storage_key(&relation.types(), Some(key))));
                (
                    Operator::Scan { relation: relation.id, positions },
                    (follow(&key, &sources), follow(&stored_by, &sources)),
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
            Op::Events(mut events) => {
                events.separate(inputs[0].node.columns.len());
                inputs = events.place(inputs);
                let (key, by, appends) = events.properties(&inputs[0]);
                let first = StateTable(self.tables);
                (append_only, self.tables) = (appends, self.tables + events.tables());
                (Operator::Events(events, first), (key, by))
            }
            Op::Aggregate { keys, calls, lifetime } => {
                let expiries = matches!(lifetime, Lifetime::Until { .. }).then(|| self.table());
                let calls: Vec<_> = calls
                    .iter()
                    .map(|call| (call.clone(), self.method(call, append_only)))
                    .collect();
                append_only &= calls.is_empty() && expiries.is_none();
                inputs = vec![inputs.remove(0).exchanged(keys.clone())];
                let key: Vec<_> = (0..keys.len()).collect();
                (
                    Operator::Aggregate(Aggregate {
                        keys,
                        calls,
                        groups: self.table(),
                        lifetime,
                        expiries,
                        copy_of: None,
                    }),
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
