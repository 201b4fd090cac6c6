//! The views of schema `weir`.

pub mod postgres;
pub mod views;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use weir_dataflow::{Changes, Committed, Ledger, NodeInfo, storage_error};
use weir_planner::catalog::{Relation, SystemView};
use weir_types::{Datum, Result, Type, column};

use super::scan::repeated;
use super::{Batches, Reading, map};
use crate::database::{Database, graph, way_on};

/// How long a system view waits for the broker before it shows lag as NULL.
const LAG_TIMEOUT: Duration = Duration::from_secs(2);

pub fn scan(
    reading: &Reading,
    view: SystemView,
    types: Vec<Type>,
    positions: Vec<usize>,
) -> Batches {
    let Reading { database, at, role, .. } = reading.clone();
    let shown = revealed(reading, view);
    let all = match view {
        SystemView::Postgres(oid) => return postgres::scan(reading, oid, positions),
        SystemView::Errors => {
            let mut shown = shown.into_iter().filter(|relation| relation.runs());
            repeated(move || {
                shown.next().map(|relation| errors(&relation, &types, &at)).transpose()
            })
        }
        _ => stream::once(async move {
            let rows = match view {
                SystemView::Sources => sources(&database, &at, &shown).await,
                SystemView::ErrorCounts => error_counts(&shown, &at)?,
                SystemView::Views => views::statuses(&database, &at, shown).await?,
                SystemView::Operators => views::operators(&database, &at, shown, role).await?,
                SystemView::Graph => views::edges(&at.catalog, shown),
                _ => nodes(&database, &at).await?,
            };
            Ok(column::batch_of_rows(&types, &rows))
        })
        .boxed(),
    };
    map(all, move |batch| {
        Ok(column::batch(
            positions.iter().map(|&at| batch.column(at).clone()).collect(),
            batch.num_rows(),
        ))
    })
}

/// The epoch's relations that the reader may see in a view, by its privileges as they are now.
fn revealed(reading: &Reading, view: SystemView) -> Vec<Arc<Relation>> {
    let (now, role) = (reading.database.hub.catalog(), reading.role);
    let is_shown = |relation: &&Arc<Relation>| match now.get(relation.id) {
        Some(relation) if matches!(view, SystemView::Errors | SystemView::ErrorCounts) => {
            now.reveals_errors(role, relation)
        }
        Some(relation) => now.reveals(role, relation),
        None => now.is_superuser(role),
    };
    reading.at.catalog.iter().filter(is_shown).cloned().collect()
}

/// What a relation's errors are listed under.
fn object(relation: &Relation, at: &Committed) -> String {
    let object = graph::target(relation, &at.catalog).map_or(relation, |target| &**target);
    at.catalog.listed_name(object.schema, &object.name)
}

fn errors(relation: &Relation, types: &[Type], at: &Committed) -> Result<Changes> {
    let entries = Ledger::new(relation.storage(), at.snapshot.shards).entries(&at.snapshot);
    let (object, topic) = (object(relation, at), relation.topic().map(|topic| topic.name.as_str()));
    let (mut rows, mut weights) = (Vec::new(), Vec::new());
    for entry in entries.map_err(storage_error)? {
        let (partition, offset) = entry.place.unzip();
        let partition = partition.map_or(Datum::Null, |partition| Datum::Int4(partition as i32));
        let (object, error) = (object.as_str().into(), entry.error.into());
        rows.push([object, topic.into(), partition, offset.into(), error, entry.payload.into()]);
        weights.push(entry.copies);
    }
    Ok(Changes { rows: column::batch_of_rows(types, &rows), weights })
}

async fn nodes(database: &Arc<Database>, at: &Committed) -> Result<Vec<Vec<Datum>>> {
    let count = |shards: usize| Datum::Int4(shards as i32);
    let Some(nodes) = database.clone().nodes().await? else {
        let (role, lag) = match database.is_replica {
            true => match tokio::time::timeout(LAG_TIMEOUT, database.clone().lag()).await {
                Ok(Ok(lag)) => ("replica", Datum::Int8(lag as i64)),
                _ => ("replica", Datum::Null),
            },
            false => ("coordinator", Datum::Int8(0)),
        };
        let (address, shards) = (database.address.to_string(), count(at.snapshot.shards.count()));
        return Ok(vec![vec![address.into(), role.into(), shards, count(0), lag, Datum::Null]]);
    };
    let row = |NodeInfo { address, peer, role, shards, standbys, lag }: NodeInfo| {
        let lag = Datum::Int8(lag as i64);
        vec![address.into(), role.into(), count(shards), count(standbys), lag, peer.into()]
    };
    Ok(nodes.into_iter().map(row).collect())
}

fn error_counts(shown: &[Arc<Relation>], at: &Committed) -> Result<Vec<Vec<Datum>>> {
    let mut counts = BTreeMap::<_, [i64; 2]>::new();
    for relation in shown.iter().filter(|relation| relation.runs()) {
        let totals = Ledger::new(relation.storage(), at.snapshot.shards).totals(&at.snapshot);
        let totals = totals.map_err(storage_error)?;
        if totals.errors != 0 || totals.listed != 0 {
            let [errors, listed] = counts.entry(object(relation, at)).or_default();
            (*errors, *listed) = (*errors + totals.errors, *listed + totals.listed);
        }
    }
    let row = |(object, [errors, listed]): (String, [i64; 2])| {
        vec![object.into(), errors.into(), listed.into()]
    };
    Ok(counts.into_iter().map(row).collect())
}

async fn sources(
    database: &Arc<Database>,
    at: &Committed,
    shown: &[Arc<Relation>],
) -> Vec<Vec<Datum>> {
    let sources: Vec<_> =
        shown.iter().filter_map(|relation| Some((relation, relation.topic()?))).collect();
    let ask = |relation: &Arc<Relation>| {
        let relation = relation.clone();
        async move {
            tokio::time::timeout(LAG_TIMEOUT, database.bounds(&[relation]))
                .await
                .ok()?
                .ok()?
                .into_values()
                .next()
        }
    };
    let bounds =
        futures::future::join_all(sources.iter().map(|source| ask(source.0)).collect::<Vec<_>>())
            .await;
    let mut rows = Vec::new();
    for ((relation, topic), bounds) in sources.into_iter().zip(bounds) {
        let (source, bounds) = (&at.progress.sources[&relation.id], bounds.unwrap_or_default());
        let status = match (&source.stopped, at.progress.stalls.get(&relation.id)) {
            (Some(why), _) => format!("stopped: {why}. {}", way_on(relation, source)),
            (None, Some(why)) => format!("stalled: {why}"),
            (None, None) => "running".to_owned(),
        };
        for partition in 0..source.positions.len().max(bounds.len()) {
            let position = source.position(partition as u32);
            let lag = bounds.get(partition).map(|bounds| (bounds.end - position).max(0));
            let (name, topic) = (
                at.catalog.listed_name(relation.schema, &relation.name).into(),
                topic.name.as_str().into(),
            );
            rows.push(vec![
                name,
                topic,
                Datum::Int4(partition as i32),
                position.into(),
                lag.into(),
                status.as_str().into(),
            ]);
        }
    }
    rows
}
