//! Where the sources' topics end, as the broker last said. One question is on its way at a time,
//! and a scrape goes on without an answer that is slow.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use weir_storage::{Error, Log};

use crate::database::{Bounds, Database};

const PATIENCE: Duration = Duration::from_millis(250);
/// The least time between questions.
const PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Ends {
    /// When the last question ended. It is locked until the next one does.
    asked: Arc<tokio::sync::Mutex<Option<Instant>>>,
    known: Arc<Mutex<Bounds>>,
}

impl Ends {
    /// It lacks the topics for which the last question failed.
    pub async fn recent(&self, database: &Arc<Database>) -> Bounds {
        if database.hub.latest().is_ok_and(|at| at.peers.me == 0)
            && let Ok(mut asked) = self.asked.clone().try_lock_owned()
            && asked.is_none_or(|at| at.elapsed() >= PAUSE)
        {
            let (database, known) = (database.clone(), self.known.clone());
            let catalog = database.hub.catalog();
            let topics: BTreeSet<_> =
                catalog.iter().filter_map(|source| Some(source.topic()?.name.clone())).collect();
            let asking = tokio::spawn(async move {
                let answer = database.with_log(|log| ask(log, topics)).await;
                *known.lock() = answer.unwrap_or_default();
                *asked = Some(Instant::now());
            });
            let _ = tokio::time::timeout(PATIENCE, asking).await;
        }
        self.known.lock().clone()
    }
}

fn ask(log: &dyn Log, topics: BTreeSet<String>) -> weir_storage::Result<Bounds> {
    let mut all = Bounds::new();
    for topic in topics {
        match log.bounds(&topic) {
            Err(error @ Error::Unavailable(_)) => return Err(error),
            bounds => all.extend(bounds.ok().map(|bounds| (topic, bounds))),
        }
    }
    Ok(all)
}
