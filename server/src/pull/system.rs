//! The views of schema `weir`.

pub mod postgres;

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use weir_dataflow::{Committed, Layout, state_table, storage_error};
use weir_planner::catalog::{Kind, Relation, StateTable, SystemView};
use weir_planner::expr::Expr;
use weir_types::{Datum, Result, Type, column};

use super::{Batches, Reading, Scan, map};
use crate::database::{Database, graph};

/// How long `weir.sources` waits for the broker before it shows lag as NULL.
const LAG_TIMEOUT: Duration = Duration::from_secs(2);

pub fn scan(
    reading: &Reading,
    view: SystemView,
    types: Vec<Type>,
    positions: Vec<usize>,
) -> Batches {
    let Reading { database, at, .. } = reading.clone();
    let shown = revealed(reading, view);
    let all = match view {
        SystemView::Postgres(oid) => return postgres::scan(reading, oid, positions),
        SystemView::Errors => {
            stream::iter(shown).flat_map(move |relation| errors(&relation, &at)).boxed()
        }
        _ => stream::once(async move {
            let rows = match view {
                SystemView::Sources => sources(&database, &at, &shown).await,
                SystemView::Views => shown
                    .iter()
                    .filter(|view| is_listed(view))
                    .map(|view| describe(view, &database, &at))
                    .collect::<Result<_>>()?,
                _ => vec![vec![
                    database.address.to_string().into(),
                    "coordinator".into(),
                    Datum::Int4(at.snapshot.shards.count() as i32),
                ]],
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
        Some(relation) if view == SystemView::Errors => now.reveals_errors(role, relation),
        Some(relation) => now.reveals(role, relation),
        None => now.is_superuser(role),
    };
    reading.at.catalog.iter().filter(is_shown).cloned().collect()
}

fn errors(relation: &Relation, at: &Committed) -> Batches {
    let (layout, topic) =
        (Layout::errors(relation), relation.topic().map(|topic| topic.name.as_str()));
    let object = graph::target(relation, &at.catalog).map_or(relation, |target| &**target);
    let object = at.catalog.listed_name(object.schema, &object.name);
    let labels = [Expr::literal(object.as_str(), Type::Text), Expr::literal(topic, Type::Text)];
    let columns = layout.all_columns();
    map(Scan::new(at.snapshot.clone(), layout, &columns, None, None).rows(), move |batch| {
        Ok(column::batch(
            [&Expr::eval_all(&labels, &batch)?, batch.columns()].concat(),
            batch.num_rows(),
        ))
    })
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
        let status =
            source.stopped.as_ref().map_or("running".to_owned(), |why| format!("stopped: {why}"));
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

fn is_listed(relation: &Relation) -> bool {
    matches!(relation.kind, Kind::MaterializedView(_) | Kind::Derived(_))
        || relation.sink().is_some()
}

fn describe(view: &Arc<Relation>, database: &Database, at: &Committed) -> Result<Vec<Datum>> {
    let size = |table| at.snapshot.size(state_table(view.id, table)).map_err(storage_error);
    let bytes =
        (0..view.tables).map(|table| Ok(size(StateTable(table))?.bytes)).sum::<Result<i64>>()?;
    Ok(vec![
        at.catalog.listed_name(view.schema, &view.label()).into(),
        database.status(view, at).to_string().into(),
        size(StateTable::ROWS)?.rows.into(),
        bytes.into(),
        view.sql.as_str().into(),
    ])
}
