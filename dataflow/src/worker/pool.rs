//! The worker threads, as the coordinator sees them.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, TryRecvError, bounded, unbounded};
use timely::communication::WorkerGuards;
use weir_connectors::Schemas;
use weir_planner::catalog::RelationId;
use weir_storage::journal::Sealed;
use weir_storage::{Shards, State, Store};

use super::wiring::owner;
use super::{Closed, Command, RegistryWrite, Worker};
use crate::operator::{Result, Time};

/// How many commands may wait for one worker. The coordinator blocks beyond that, and so do the
/// feeds behind it.
const QUEUE: usize = 8;

pub struct Workers {
    commands: Vec<Sender<Command>>,
    replies: Receiver<Result<Closed>>,
    /// Never joined: once one worker has failed, the others may wait for it for ever.
    threads: std::mem::ManuallyDrop<WorkerGuards<()>>,
}

impl Workers {
    pub fn start(
        count: usize,
        store: Arc<Store>,
        shards: Shards,
        schemas: Arc<Schemas>,
        cache_budget: usize,
        record_limit: usize,
    ) -> Result<Self> {
        let (commands, queues): (Vec<_>, Vec<_>) = (0..count).map(|_| bounded(QUEUE)).unzip();
        let (reply, replies) = unbounded();
        let queues = std::sync::Mutex::new(queues.into_iter().map(Some).collect::<Vec<_>>());
        let threads = timely::execute(timely::Config::process(count), move |timely| {
            let Some(queue) =
                queues.lock().ok().and_then(|mut queues| queues[timely.index()].take())
            else {
                return;
            };
            let run = || {
                let owned: Vec<_> =
                    shards.all().filter(|&shard| owner(shard, count) == timely.index()).collect();
                let state = State::open(store.clone(), shards, &owned)?;
                serve(
                    Worker::new(timely, state, schemas.clone(), cache_budget / count, record_limit),
                    &queue,
                    &reply,
                )
            };
            let outcome = catch_unwind(AssertUnwindSafe(run))
                .unwrap_or_else(|_| Err("a worker panicked".into()));
            if let Err(error) = outcome {
                let _ = reply.send(Err(error));
            }
            timely
                .installed_dataflows()
                .into_iter()
                .for_each(|dataflow| timely.drop_dataflow(dataflow));
        })?;
        Ok(Self { commands, replies, threads: std::mem::ManuallyDrop::new(threads) })
    }

    /// Sends to the worker that `lane` falls on. Commands of one lane stay in order.
    pub fn send(&self, lane: usize, command: Command) -> Result<()> {
        let worker = lane % self.commands.len();
        if self.commands[worker].send(command).is_err() {
            return Err(self
                .replies
                .try_iter()
                .find_map(Result::err)
                .unwrap_or_else(|| "a worker has stopped".into()));
        }
        self.threads.guards()[worker].thread().unpark();
        Ok(())
    }

    pub fn broadcast(&self, command: impl Fn() -> Command) -> Result<()> {
        (0..self.commands.len()).try_for_each(|worker| self.send(worker, command()))
    }

    /// Ends the epoch's input, and waits until the touched relations have taken it all in. Each
    /// time that `patience` runs out meanwhile, it calls `late`.
    pub fn settle(
        &self,
        times: BTreeMap<RelationId, Time>,
        patience: Duration,
        late: impl FnMut(),
    ) -> Result<Closed> {
        let times = Arc::new(times);
        self.ask(|| Command::Settle(times.clone()), patience, late)
    }

    pub fn report(&self, views: &[RelationId]) -> Result<Closed> {
        self.ask(|| Command::Report(views.to_vec()), Duration::MAX, || {})
    }

    /// The settled epoch's writes, with the registry's.
    pub fn seal(&self, registry: Vec<RegistryWrite>) -> Result<Vec<Sealed>> {
        let registry = Arc::new(registry);
        Ok(self.ask(|| Command::Seal(registry.clone()), Duration::MAX, || {})?.writes)
    }

    /// Gives every worker a command, and puts their replies together.
    fn ask(
        &self,
        command: impl Fn() -> Command,
        patience: Duration,
        mut late: impl FnMut(),
    ) -> Result<Closed> {
        self.broadcast(command)?;
        let (mut all, mut awaited) = (Closed::default(), self.commands.len());
        while awaited > 0 {
            match self.replies.recv_timeout(patience) {
                Err(RecvTimeoutError::Timeout) => late(),
                reply => {
                    all.absorb(reply??);
                    awaited -= 1;
                }
            }
        }
        Ok(all)
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.commands.clear();
        self.threads.guards().iter().for_each(|worker| worker.thread().unpark());
    }
}

fn serve(
    mut worker: Worker,
    queue: &Receiver<Command>,
    reply: &Sender<Result<Closed>>,
) -> Result<()> {
    loop {
        match queue.try_recv() {
            Ok(command) => {
                if let Some(closed) = worker.handle(command)? {
                    let _ = reply.send(Ok(closed));
                }
                worker.step(false)?;
            }
            Err(TryRecvError::Empty) => worker.step(true)?,
            Err(TryRecvError::Disconnected) => return Ok(()),
        }
    }
}
