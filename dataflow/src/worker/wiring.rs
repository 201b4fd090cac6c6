//! Wires a relation's operators into a timely dataflow. Nothing else knows of timely's operators.
//!
//! Each relation has a dataflow of its own, whose time counts the epochs that touched it. So an
//! epoch costs nothing for the others. Only one epoch is ever in a dataflow at a time.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use arrow::array::RecordBatch;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::generic::OutputBuilder;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::dataflow::operators::vec::Map;
use timely::dataflow::operators::{Concatenate, Exchange, Inspect, Probe};
use timely::dataflow::{InputHandleVec, ProbeHandle, Scope, StreamVec};
use weir_planner::catalog::{Kind, Query, Relation, RelationId, StateTable, Topic};
use weir_planner::expr::Expr;
use weir_planner::stream::{self, Node};
use weir_storage::State;
use weir_storage::row::Rows;

use super::held::Held;
use super::materialize::Materialize;
use super::outbox::Outbox;
use super::stats::{Meter, Meters};
use crate::halt::Halt;
use crate::operator::{self, Encode, Operator, Output, Result, Time, Unchanged};
use crate::{Changes, Layout, Ledger};

type Stream<'a> = StreamVec<'a, u64, Changes>;
type Shared<T> = Rc<RefCell<T>>;

/// What a worker's dataflows share.
pub struct Context {
    pub state: RefCell<State>,
    /// Each shard's worker.
    pub owners: Vec<usize>,
    pub held: Arc<Held>,
    /// The first failure of an operator, which ends the worker.
    pub failure: RefCell<Result<()>>,
    /// The size of the largest record that a sink can write.
    pub record_limit: usize,
    /// A view stops if an operator, which can't spill, holds more than this of one epoch.
    pub most_held: usize,
}

impl Context {
    fn check_held(&self, bytes: usize, halt: &Halt) {
        if bytes > self.most_held {
            halt.set(
                "one epoch's changes took more than all of --memory; create it again with more",
            );
        }
    }
}

pub struct Input(InputHandleVec<u64, Changes>, Option<Arc<Meter>>);

impl Input {
    pub fn send(&mut self, changes: Changes) {
        if !changes.is_empty() {
            self.1.iter().for_each(|meter| meter.pass(&changes));
            self.0.send_batch(&mut vec![changes]);
        }
    }
}

/// Dropping it closes its inputs, and then timely removes it.
pub struct Dataflow {
    /// A view has one for each of its plan's scans, a table has one, and a stream has none.
    pub inputs: Vec<Input>,
    pub bad_records: Input,
    pub operators: Vec<Shared<Box<dyn Operator>>>,
    pub rows: Shared<Materialize>,
    /// A query has this in place of rows.
    pub outbox: Shared<Outbox>,
    pub errors: Shared<Ledger>,
    pub meters: Arc<Meters>,
    time: Rc<Cell<Time>>,
    probe: ProbeHandle<u64>,
}

impl Dataflow {
    pub fn build(
        worker: &mut timely::worker::Worker,
        relation: &Relation,
        last: Time,
        context: &Rc<Context>,
        halt: &Halt,
    ) -> Self {
        let (shards, probe) = (context.state.borrow().shards(), ProbeHandle::new());
        let rows = Materialize::new(Layout::rows(relation), relation.topic().is_some());
        let (rows, errors) = (
            Rc::new(RefCell::new(rows)),
            Rc::new(RefCell::new(Ledger::new(relation.storage(), shards))),
        );
        worker.dataflow(|scope| {
            let mut bad_records = InputHandleVec::new();
            let clock = bad_records.to_stream(scope);
            let ((inputs, operators), time) = (Default::default(), Rc::new(Cell::new(last)));
            let outbox = Shared::<Outbox>::default();
            let (failures, end) = (vec![clock.clone()], Meter::new(Vec::new()));
            let meters = Meters { steps: vec![end.clone()], ..Meters::default() };
            let mut wiring = Wiring {
                scope,
                view: relation.storage(),
                context,
                clock,
                failures,
                aggregates: Vec::new(),
                inputs,
                operators,
                meters,
                time,
                halt,
            };

            let stream = match &relation.kind {
                Kind::Query(Query { plan, .. }) if relation.is_blackhole() => {
                    counted(wiring.node(plan), end.clone()).probe_with(&probe);
                    None
                }
                Kind::Query(Query { plan, sink, .. }) => {
                    let (mut records, outbox) = (wiring.node(plan), outbox.clone());
                    if let Some(sink) = sink {
                        match Encode::new(sink, plan.types(), context.record_limit) {
                            Ok(encode) => {
                                records =
                                    wiring.operator(Box::new(encode), vec![records], end.clone())
                            }
                            Err(error) => halt.set(error.to_string()),
                        }
                    } else {
                        records = counted(records, end.clone());
                    }
                    let (context, halt) = (context.clone(), halt.clone());
                    records
                        .inspect(move |changes| {
                            let outbox = &mut *outbox.borrow_mut();
                            context
                                .held
                                .count(outbox, Outbox::held_bytes, |it| it.push(changes.clone()));
                            context.check_held(outbox.held_bytes(), &halt);
                        })
                        .probe_with(&probe);
                    None
                }
                Kind::Table | Kind::TopicTable(_) => {
                    let input = wiring.input(None);
                    let input = wiring.exchange_for(input, &rows.borrow().layout);
                    Some(match relation.topic().is_some_and(Topic::has_partial_rows) {
                        true => wiring.operator(
                            Box::new(Unchanged::new(relation)),
                            vec![input],
                            Meter::new(Vec::new()),
                        ),
                        false => input,
                    })
                }
                _ => relation.plan().map(|plan| wiring.node(plan)),
            };
            if let Some(stream) = stream {
                let (rows, context) = (rows.clone(), context.clone());
                stream
                    .inspect(move |changes| {
                        let _timer = end.time();
                        end.take(0, changes);
                        let apply =
                            |rows: &mut Materialize| rows.apply(changes, &context.state.borrow());
                        if let Err(failure) = context.held.count(
                            &mut *rows.borrow_mut(),
                            Materialize::held_bytes,
                            apply,
                        ) {
                            drop(context.failure.replace(Err(failure)));
                        }
                    })
                    .probe_with(&probe);
            }
            let held = context.held.clone();
            let (ledger, keeper) =
                (errors.clone(), context.owners[usize::from(errors.borrow().shard)] as u64);
            scope
                .concatenate(std::mem::take(&mut wiring.failures))
                .exchange(move |_| keeper)
                .inspect(move |errors| {
                    held.count(&mut *ledger.borrow_mut(), Ledger::held_bytes, |ledger| {
                        ledger.push(errors.clone())
                    })
                })
                .probe_with(&probe);
            let Wiring { inputs, operators, meters, time, .. } = wiring;
            Self {
                inputs,
                bad_records: Input(bad_records, None),
                operators,
                rows,
                outbox,
                errors,
                meters: Arc::new(meters),
                time,
                probe,
            }
        })
    }

    /// Says that this worker has no more input in this epoch.
    pub fn close(&mut self, time: Time) {
        self.time.set(time);
        let next = self.bad_records.0.time() + 1;
        self.inputs
            .iter_mut()
            .chain([&mut self.bad_records])
            .for_each(|input| input.0.advance_to(next));
    }

    /// After `close`: whether all the workers' input has reached the end.
    pub fn is_settled(&self) -> bool {
        !self.probe.less_than(self.bad_records.0.time())
    }
}

struct Wiring<'a, 'scope> {
    scope: Scope<'scope, u64>,
    view: RelationId,
    context: &'a Rc<Context>,
    /// Tells an operator with no input when an epoch ends.
    clock: Stream<'scope>,
    failures: Vec<Stream<'scope>>,
    /// The output of each so far, by its table of groups.
    aggregates: Vec<(StateTable, Stream<'scope>)>,
    inputs: Vec<Input>,
    operators: Vec<Shared<Box<dyn Operator>>>,
    meters: Meters,
    time: Rc<Cell<Time>>,
    halt: &'a Halt,
}

impl<'scope> Wiring<'_, 'scope> {
    fn input(&mut self, meter: Option<Arc<Meter>>) -> Stream<'scope> {
        self.inputs.push_mut(Input(InputHandleVec::new(), meter)).0.to_stream(self.scope)
    }

    /// For the next of the relation's [steps](Relation::steps).
    fn meter(&mut self, keys: Vec<Vec<Expr>>) -> Arc<Meter> {
        self.meters.steps.push_mut(Meter::new(keys)).clone()
    }

    fn node(&mut self, node: &Node) -> Stream<'scope> {
        let stream::Operator::Aggregate(aggregate) = &node.operator else { return self.wire(node) };
        let original = self.aggregates.iter().find(|built| Some(built.0) == aggregate.copy_of);
        if let Some((_, output)) = original.cloned() {
            // A copy's scans keep their numbers, and what they are fed goes nowhere.
            for _ in node.scans() {
                self.input(None);
            }
            return counted(output, self.meter(Vec::new()));
        }
        let output = self.wire(node);
        self.aggregates.push((aggregate.groups, output.clone()));
        output
    }

    fn wire(&mut self, node: &Node) -> Stream<'scope> {
        let meter = self.meter(node.input_keys());
        let mut inputs: Vec<_> = node.inputs.iter().map(|input| self.node(input)).collect();
        let operator =
            operator::build(node, self.view, self.time.get(), &self.context.state.borrow());
        match (operator, &node.operator) {
            (Some(operator), _) if inputs.is_empty() => {
                self.operator(operator, vec![self.clock.clone()], meter)
            }
            (Some(operator), _) => self.operator(operator, inputs, meter),
            (None, stream::Operator::Exchange(keys)) => {
                self.exchange(inputs.remove(0), keys, meter)
            }
            (None, stream::Operator::Scan { .. }) => self.input(Some(meter)),
            (None, _) => counted(self.scope.concatenate(inputs), meter),
        }
    }

    fn exchange(&self, stream: Stream<'scope>, keys: &[Expr], meter: Arc<Meter>) -> Stream<'scope> {
        let keys = keys.to_vec();
        self.exchange_by(stream, meter, move |rows| {
            let keys = Expr::eval_all(&keys, rows).expect("a key is made of columns");
            Rows::encode(&keys, rows.num_rows())
        })
    }

    /// Sends each row to the worker that stores it.
    fn exchange_for(&self, stream: Stream<'scope>, layout: &Layout) -> Stream<'scope> {
        let layout = layout.clone();
        self.exchange_by(stream, Meter::new(Vec::new()), move |rows| layout.keys(rows))
    }

    fn exchange_by(
        &self,
        stream: Stream<'scope>,
        meter: Arc<Meter>,
        keys: impl Fn(&RecordBatch) -> Rows + 'static,
    ) -> Stream<'scope> {
        let (workers, shards) = (self.scope.peers(), self.context.state.borrow().shards());
        if workers == 1 {
            return counted(stream, meter);
        }
        let (owners, sender) = (self.context.owners.clone(), meter.clone());
        let split = move |changes: Changes| {
            let _timer = sender.time();
            let mut parts = vec![Vec::new(); workers];
            for (row, key) in (0..).zip(keys(&changes.rows).iter()) {
                parts[owners[usize::from(shards.of(key))]].push(row);
            }
            let parts = (0_u64..).zip(parts).filter(|part| !part.1.is_empty());
            parts
                .map(|(worker, rows)| (worker, changes.take(rows).expect("rows of the batch")))
                .collect::<Vec<_>>()
        };
        // Rows count where they arrive, which is where skew shows.
        stream.flat_map(split).exchange(|part| part.0).map(move |(_, changes): (u64, Changes)| {
            meter.pass(&changes);
            changes
        })
    }

    fn operator(
        &mut self,
        operator: Box<dyn Operator>,
        inputs: Vec<Stream<'scope>>,
        meter: Arc<Meter>,
    ) -> Stream<'scope> {
        self.meters.operators.push(meter.clone());
        let operator = self.operators.push_mut(Rc::new(RefCell::new(operator))).clone();
        let mut builder = OperatorBuilder::new("Operator".to_owned(), self.scope);
        let mut inputs: Vec<_> =
            inputs.into_iter().map(|input| builder.new_input(input, Pipeline)).collect();
        let [(changes, stream), (failures, failed)] =
            [(); 2].map(|()| builder.new_output::<Vec<Changes>>());
        let mut outputs = [changes, failures].map(OutputBuilder::from);
        self.failures.push(failed);
        let activator = self.scope.activator_for(builder.operator_info().address);
        let (context, halt, time, mut queue) =
            (self.context.clone(), self.halt.clone(), self.time.clone(), VecDeque::new());

        builder.build(move |mut capabilities| {
            move |frontiers| {
                for (index, input) in inputs.iter_mut().enumerate() {
                    input.for_each(|_, batches| {
                        queue.extend(batches.drain(..).map(|changes| (index, changes)))
                    });
                }
                let reached = frontiers
                    .iter()
                    .filter_map(|frontier| frontier.frontier().first().copied())
                    .min();
                let ending = reached.filter(|reached| {
                    capabilities.first().is_some_and(|held| reached > held.time())
                });
                let (operator, state) = (&mut *operator.borrow_mut(), context.state.borrow());
                let turn = halt.contain(|| {
                    let turn = |operator: &mut Box<dyn Operator>| {
                        work(
                            &mut **operator,
                            &mut queue,
                            ending.map(|_| time.get()),
                            &state,
                            &meter,
                        )
                    };
                    context.held.count(operator, |operator| Operator::held_bytes(&**operator), turn)
                });
                let (mut out, unfinished) = match turn {
                    Ok(turn) => turn,
                    Err(failure) => return drop(context.failure.replace(Err(failure))),
                };
                context.check_held(operator.held_bytes(), &halt);
                meter.give(out.changes.iter().map(Changes::len).sum());
                if unfinished {
                    activator.activate();
                } else {
                    queue.clear();
                }
                let next = ending.filter(|_| !unfinished);
                let batches =
                    [std::mem::take(&mut out.changes), out.take_failures().into_iter().collect()];
                for ((output, capability), mut batches) in
                    outputs.iter_mut().zip(&mut capabilities).zip(batches)
                {
                    output.activate().session(capability).give_container(&mut batches);
                    next.inspect(|next| capability.downgrade(next));
                }
                if reached.is_none() && !unfinished {
                    capabilities.clear();
                }
            }
        });
        stream
    }
}

/// For a step that only passes rows on.
fn counted(stream: Stream<'_>, meter: Arc<Meter>) -> Stream<'_> {
    stream.inspect(move |changes| meter.pass(changes))
}

/// Takes one turn: a few batches, and then the end of the epoch if it is `ending`. Also says
/// whether work is left.
fn work(
    operator: &mut dyn Operator,
    queue: &mut VecDeque<(usize, Changes)>,
    ending: Option<Time>,
    state: &State,
    meter: &Meter,
) -> Result<(Output, bool)> {
    const STEPS_PER_TURN: usize = 16;
    let (mut out, _timer) = (Output::default(), meter.time());
    for _ in 0..STEPS_PER_TURN {
        if operator.is_busy() {
            operator.resume(state, &mut out)?;
        } else if let Some((input, changes)) = queue.pop_front() {
            meter.take(input, &changes);
            operator.apply(input, changes, state, &mut out)?;
        } else {
            if let Some(time) = ending {
                operator.end_epoch(time, state, &mut out)?;
            }
            return Ok((out, operator.is_busy()));
        }
    }
    Ok((out, true))
}
