//! `SELECT … EMIT CHANGES`: a temporary query whose output goes to one client.
//!
//! A replay can make rows far faster than a client takes them, so the query is paused while the
//! client is behind. Its input waits in the topics meanwhile, and nothing is lost.

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::{StreamExt, stream};
use tokio::sync::watch;
use weir_dataflow::Layout;
use weir_planner::bind::Parameters;
use weir_planner::catalog::Relation;
use weir_planner::parse::Query;
use weir_types::Result;

use crate::database::{Backlog, Database, Provisional, check_formation};
use crate::pull;
use crate::push::Unread;
use crate::session::Session;
use crate::session::cursor::Cursor;

/// More than the epochs that can be under way when a pause is asked for.
const EPOCHS_UNTIL_PAUSED: usize = 8;

struct Output {
    /// Dropping it ends the query.
    _query: Provisional,
    layout: Layout,
    columns: Vec<usize>,
    backlog: Arc<Backlog>,
    unread: Unread,
    announced_idle: bool,
}

impl Session {
    pub(in crate::session) async fn push(
        &mut self,
        query: &Query,
        parameters: &Parameters,
    ) -> Result<Cursor> {
        let database = self.database.clone();
        let (mut definition, permit) = self.bind_live(parameters, |binder| binder.push(query))?;
        self.catch_up_unless_begun().await?;
        let formation = self.formation_for_plan()?;
        // It keeps no output, so it must give none before there is a subscriber.
        definition.relation.paused = true;
        let created = self.create_temporary(definition).await?;
        let relation = created.relation.clone();
        let started = self.link.wait(database.subscribe(&relation, EPOCHS_UNTIL_PAUSED)).await;
        let backlog = check_formation(&formation).and(started)?.1;
        let crowded = backlog.crowded.subscribe();
        self.link.wait(database.set_paused(std::slice::from_ref(&relation), false)).await?;
        tokio::spawn(pace(database, relation.clone(), crowded));

        let fields = relation.visible().to_vec();
        let output = Output {
            _query: created,
            layout: Layout::rows(&relation),
            columns: (0..fields.len()).collect(),
            backlog,
            unread: Unread::default(),
            announced_idle: false,
        };
        let next = |mut output: Output| async { Ok(Some((output.next().await?, output))) };
        let batches = stream::try_unfold(output, next).boxed();
        let batches = self.while_allowed(batches, move |catalog| permit.check(catalog));
        let limit = query.limit.map(|limit| limit as usize);
        Ok(Cursor::new("SELECT", fields, pull::slice(batches, 0, limit), true))
    }
}

/// A task of its own, since nothing polls the cursor while the client stalls. It ends with the
/// backlog.
async fn pace(database: Arc<Database>, query: Arc<Relation>, mut crowded: watch::Receiver<bool>) {
    while crowded.changed().await.is_ok() {
        let paused = *crowded.borrow_and_update();
        // This fails only if the query or the server is ending, and the client hears of that.
        let _ = database.set_paused(std::slice::from_ref(&query), paused).await;
    }
}

impl Output {
    /// An empty batch says that there is nothing more for now.
    async fn next(&mut self) -> Result<RecordBatch> {
        loop {
            if let Some(changes) = self.unread.decode(&self.layout, &self.columns)? {
                self.announced_idle = false;
                return Ok(changes.rows);
            }
            let popped = self.backlog.pop()?;
            match popped {
                Some((_, deltas)) => self.unread = Unread::new(deltas),
                None if self.announced_idle => self.backlog.grown.notified().await,
                None => {
                    (self.announced_idle, self.unread) = (true, Unread::default());
                    return Ok(self.layout.decoder(&self.columns).finish().rows);
                }
            }
        }
    }
}
