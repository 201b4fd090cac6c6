//! One node's worker threads.

use std::net::TcpStream;
use std::sync::Arc;
use std::thread::Thread;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, TryRecvError, bounded, select_biased, unbounded};
use parking_lot::Mutex;
use timely::communication::allocator::ProcessBuilder;
use timely::communication::allocator::zero_copy::initialize::initialize_networking_from_sockets;
use timely::communication::{AllocatorBuilder, Hooks};

use super::{Closed, Command, Held, Worker};
use crate::Peers;
use crate::host::Host;
use crate::operator::Result;

/// How many commands may wait for one worker. The coordinator blocks beyond that, and so do the
/// feeds behind it.
const QUEUE: usize = 8;

pub struct Workers {
    commands: Vec<Sender<Command>>,
    replies: Receiver<Result<Closed>>,
    threads: Vec<Thread>,
    pub held: Arc<Held>,
    peers: Arc<Peers>,
}

impl Workers {
    /// They run until the formation is cut. `sockets` lead to its other nodes.
    pub fn start(
        host: &Arc<Host>,
        peers: &Arc<Peers>,
        sockets: Vec<Option<TcpStream>>,
    ) -> Result<Self> {
        let (count, hooks) = (peers.roster.workers(host.config.workers).0, Hooks::default());
        let local =
            ProcessBuilder::new_typed_vector(count, hooks.refill.clone(), hooks.spill.clone());
        let (builders, network): (Vec<_>, Box<dyn std::any::Any + Send>) = match sockets.len() {
            1 => (local.into_iter().map(AllocatorBuilder::Process).collect(), Box::new(())),
            _ => {
                let (builders, guard) =
                    initialize_networking_from_sockets(local, sockets, peers.me, count, hooks)?;
                (builders.into_iter().map(AllocatorBuilder::Tcp).collect(), Box::new(guard))
            }
        };
        let (commands, queues): (Vec<_>, Vec<_>) = (0..count).map(|_| bounded(QUEUE)).unzip();
        let (queues, (reply, replies)) =
            (Mutex::new(queues.into_iter().map(Some).collect::<Vec<_>>()), unbounded());
        let held = peers.stats.held.clone();
        let (own_host, own_peers, own_held) = (host.clone(), peers.clone(), held.clone());
        let guards =
            timely::execute::execute_from(builders, network, Default::default(), move |timely| {
                let Some(queue) = queues.lock()[timely.index() % count].take() else { return };
                let run = || {
                    serve(
                        Worker::new(timely, own_host.clone(), own_peers.clone(), own_held.clone())?,
                        &queue,
                        &reply,
                    )
                };
                if let Err(error) = crate::contain("worker", run) {
                    let _ = reply.send(Err(error));
                }
                timely
                    .installed_dataflows()
                    .into_iter()
                    .for_each(|dataflow| timely.drop_dataflow(dataflow));
            })?;
        let threads = guards.guards().iter().map(|worker| worker.thread().clone()).collect();
        // Joining panics if they have, as they do when a connection ends.
        crate::spawn("reaper", move || drop(crate::contain("reaper", || Ok(guards.join()))))?;
        Ok(Self { commands, replies, threads, held, peers: peers.clone() })
    }

    /// Once the formation has been cut, lets the workers see that.
    pub fn abort(&self) {
        self.threads.iter().for_each(Thread::unpark);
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
        self.threads[worker].unpark();
        Ok(())
    }

    pub fn broadcast(&self, command: impl Fn() -> Command) -> Result<()> {
        (0..self.commands.len()).try_for_each(|worker| self.send(worker, command()))
    }

    /// Gives every worker a command, and puts their replies together. Each time that `patience`
    /// runs out meanwhile, it calls `late`.
    pub fn ask(
        &self,
        command: impl Fn() -> Command,
        patience: Duration,
        mut late: impl FnMut(),
    ) -> Result<Closed> {
        self.broadcast(command)?;
        let (mut all, mut awaited) = (Closed::default(), self.commands.len());
        while awaited > 0 {
            select_biased! {
                recv(self.replies) -> reply => {
                    all.absorb(reply??);
                    awaited -= 1;
                }
                recv(self.peers.broken) -> _ => self.peers.check()?,
                default(patience) => late(),
            }
        }
        Ok(all)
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
