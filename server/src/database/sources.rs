//! Starting, resuming and retrying sources, and showing their positions to lag monitors.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use weir_dataflow::{Committed, Ledger, Remedy, Request, Resumption, Retry, Source, storage_error};
use weir_planner::catalog::{Kind, Pseudo, Relation, RelationId, Start};
use weir_storage::log::{Fetched, Offset};
use weir_storage::row::Rows;
use weir_storage::{Log, Result as Logged};
use weir_types::{Result, SqlError, column};

use super::Database;
use crate::pull::TopicCursor;

const SHOW_INTERVAL: Duration = Duration::from_secs(3);

type Place = (u32, Offset);

/// The statement that gets a stopped source going, in a sentence.
pub fn way_on(relation: &Relation, source: &Source) -> String {
    let alter = format!("ALTER {} {} RESUME", relation.noun().to_uppercase(), relation.name);
    match source.paused_at {
        Some(_) => format!("Mend the cause and run {alter}, or pass the record with {alter} SKIP."),
        None if source.lost => {
            format!("To go on without the lost records, run {alter} FROM 'earliest'.")
        }
        None => format!("Mend the cause and run {alter}."),
    }
}

/// Each partition's offset at a start.
pub(super) fn offsets(log: &dyn Log, topic: &str, start: Start) -> Logged<Vec<Offset>> {
    match start {
        Start::Earliest => Ok(log.bounds(topic)?.into_iter().map(|bounds| bounds.start).collect()),
        Start::Latest => Ok(log.bounds(topic)?.into_iter().map(|bounds| bounds.end).collect()),
        Start::At(millis) => log.offsets_at(topic, millis),
    }
}

/// Lets a held source go on, however the statement ends.
struct Hold<'a>(&'a Database, RelationId);

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        self.0.engine.submit(Request::Mend(self.1, Remedy::Release), drop);
    }
}

impl Database {
    pub async fn resume_source(
        &self,
        source: &Relation,
        from: Option<Start>,
        skip: bool,
    ) -> Result<()> {
        let resumption = match from.zip(source.topic().map(|topic| topic.name.clone())) {
            Some((start, topic)) => {
                let ask =
                    move |log: &dyn Log| Ok((log.topic_id(&topic)?, offsets(log, &topic, start)?));
                let (topic_id, positions) = self.with_log(ask).await?;
                Resumption::From { topic_id, positions }
            }
            None if skip => Resumption::Skipping,
            None => Resumption::Again,
        };
        self.submit(Request::Mend(source.id, Remedy::Resume(resumption)), None).await.map(drop)
    }

    /// Gives the kept records to those that skipped them. Returns how many errors there were
    /// before, and are after.
    pub async fn retry_errors(self: &Arc<Self>, source: &Relation) -> Result<[i64; 2]> {
        let is_table = matches!(source.kind, Kind::TopicTable(_));
        let _hold = is_table.then(|| Hold(self, source.id));
        if is_table {
            self.submit(Request::Mend(source.id, Remedy::Hold), None).await?;
        }
        let at = self.hub.latest()?;
        let ledger = Ledger::new(source.id, at.snapshot.shards);
        let count =
            |at: &Committed| ledger.totals(&at.snapshot).map(|it| it.errors).map_err(storage_error);
        let entries = ledger.entries(&at.snapshot).map_err(storage_error)?;
        let kept = || entries.iter().filter_map(|it| Some((it.place?, it.record.as_ref()?, it)));
        let dropped = || SqlError::invalid_parameter("the source has just been dropped");
        let positions = at.progress.sources.get(&source.id).ok_or_else(dropped)?.positions.clone();
        let verdicts = match is_table {
            true => Some(self.judge(source, kept().map(|it| it.0).collect(), &positions).await?),
            false => None,
        };

        let mut groups = BTreeMap::new();
        for (place @ (partition, offset), record, entry) in kept() {
            // A table's record that is no longer in its topic may have been replaced.
            let Some(obsolete) =
                verdicts.as_ref().map_or(Some(false), |all| all.get(&place).copied())
            else {
                continue;
            };
            let group = groups.entry((partition, entry.skipped_by.clone(), obsolete));
            group.or_insert_with(|| Fetched::new(partition)).push(record.message(offset));
        }
        let records: Vec<_> = groups
            .into_iter()
            .map(|((_, skipped_by, obsolete), records)| Retry { records, skipped_by, obsolete })
            .collect();
        let (schemas, schema) =
            (self.schemas.clone(), source.topic().ok_or_else(dropped)?.schema.clone());
        let fetch = move |_: &dyn Log| {
            schemas.forget_missing();
            records
                .iter()
                .try_for_each(|retry| schemas.fetch(&schema, &retry.records))
                .map(|()| records)
        };
        let (records, positions) = (self.with_log(fetch).await?, is_table.then_some(positions));
        let retry = Remedy::Retry { listed_at: at.snapshot.epoch, positions, records };
        self.submit(Request::Mend(source.id, retry), None).await?;
        let after = self.hub.current().await?;
        Ok([count(&at)?, count(&after)?])
    }

    /// Reads a table's topic again. For each listed record that is now good, tells whether a later
    /// one has replaced it.
    async fn judge(
        self: &Arc<Self>,
        table: &Relation,
        listed: BTreeSet<Place>,
        ends: &[Offset],
    ) -> Result<HashMap<Place, bool>> {
        let topic = table.topic().map(|topic| topic.name.clone()).unwrap_or_default();
        self.schemas.forget_missing();
        let retained = self.with_log(move |log| offsets(log, &topic, Start::Earliest)).await?;
        let start = |(partition, (&end, retained)): (u32, (&Offset, Offset))| {
            let first = listed.range((partition, 0)..(partition + 1, 0)).next();
            first.map_or(end, |first| first.1).max(retained)
        };
        let starts = (0..).zip(ends.iter().zip(retained)).map(start).collect();
        let pseudo = [Pseudo::Partition, Pseudo::Offset, Pseudo::Deleted].map(Pseudo::position);
        let columns = [&pseudo, table.key.as_deref().unwrap_or_default()].concat();
        let mut cursor = TopicCursor::new(self.clone(), table, &columns, Some(starts))?;

        let (mut verdicts, mut latest) = (HashMap::new(), HashMap::new());
        while let Some(rows) = cursor.next(ends).await? {
            let keys = Rows::encode(&rows.columns()[pseudo.len()..], rows.num_rows());
            for (row, key) in keys.iter().enumerate() {
                let [partition, offset] =
                    [0, 1].map(|at| column::get(rows.column(at), row).as_int().unwrap_or_default());
                verdicts.extend(latest.remove(key).map(|replaced| (replaced, true)));
                if let Some(&place) = listed.get(&(partition as u32, offset)) {
                    verdicts.insert(place, false);
                    latest.insert(key.to_vec(), place);
                }
            }
        }
        Ok(verdicts)
    }

    /// Commits each source's positions to a consumer group of its own, while this node coordinates.
    pub async fn show_positions(self: Arc<Self>, cluster: String) {
        if self.embedded || self.is_replica {
            return;
        }
        let mut shown = BTreeMap::new();
        loop {
            tokio::time::sleep(SHOW_INTERVAL).await;
            let at = self.hub.latest().ok().filter(|at| at.peers.me == 0);
            let Some((catalog, sources)) =
                at.map(|at| (at.catalog.clone(), at.progress.sources.clone()))
            else {
                shown.clear();
                continue;
            };
            shown.retain(|id, _| sources.contains_key(id));
            for (id, Source { positions, .. }) in sources {
                let Some((source, topic)) = catalog.get(id).and_then(|it| Some((it, it.topic()?)))
                else {
                    continue;
                };
                let group =
                    format!("weir-{cluster}-{}", catalog.listed_name(source.schema, &source.name));
                let new = (group, topic.name.clone(), positions);
                if shown.get(&id) == Some(&new) {
                    continue;
                }
                let (group, topic, positions) = shown.entry(id).insert_entry(new).get().clone();
                match self.with_log(move |log| log.show_positions(&group, &topic, &positions)).await
                {
                    Err(error) if error.code == weir_types::SqlState::CONNECTION_FAILURE => {
                        drop(shown.remove(&id))
                    }
                    Err(error) => {
                        tracing::debug!(%error, "cannot commit a source's positions to its group")
                    }
                    Ok(()) => {}
                }
            }
        }
    }
}
