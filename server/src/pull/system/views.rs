//! `weir.views`, `weir.operators` and `weir.graph`.

use std::collections::BTreeMap;
use std::sync::Arc;

use weir_dataflow::Committed;
use weir_planner::catalog::{Catalog, Kind, Relation, RelationId};
use weir_types::{Datum, Result};

use crate::database::{Analysis, Database, Status, Survey, graph, reveals_keys};

type Rows = Vec<Vec<Datum>>;

/// Whether `weir.views` has it.
pub fn is_listed(relation: &Relation) -> bool {
    matches!(relation.kind, Kind::MaterializedView(_) | Kind::Derived(_))
        || relation.sink().is_some()
        || relation.is_blackhole()
}

pub fn listed_name(relation: &Relation, catalog: &Catalog) -> String {
    catalog.listed_name(relation.schema, &relation.label())
}

pub async fn statuses(
    database: &Database,
    at: &Arc<Committed>,
    mut shown: Vec<Arc<Relation>>,
) -> Result<Rows> {
    shown.retain(|view| is_listed(view));
    let mut ids: Vec<_> = shown.iter().map(|view| view.id).collect();
    ids.extend(at.progress.backfills.keys());
    ids.sort_unstable();
    ids.dedup();
    let survey = Survey::everywhere(at.clone(), ids).await?;
    let describe = |view: &Arc<Relation>| -> Vec<Datum> {
        let (status, computer) = (database.status(view, at), graph::computer(view, &at.catalog));
        let remaining = matches!(status, Status::Backfilling).then(|| {
            at.progress.records_behind(computer.id) + survey.unread_rows(computer, &at.catalog)
        });
        vec![
            listed_name(view, &at.catalog).into(),
            status.to_string().into(),
            survey.rows(view).into(),
            survey.state_bytes(view).into(),
            view.sql.as_str().into(),
            survey.changes(view).into(),
            remaining.into(),
        ]
    };
    Ok(shown.iter().map(describe).collect())
}

pub async fn operators(
    database: &Database,
    at: &Arc<Committed>,
    mut shown: Vec<Arc<Relation>>,
    role: RelationId,
) -> Result<Rows> {
    shown.retain(|view| is_listed(view) || view.index().is_some());
    let ids = shown.iter().map(|view| view.id).collect();
    let survey = Survey::everywhere(at.clone(), ids).await?;
    let (grants, mut rows) = (database.hub.catalog(), Rows::new());
    for view in &shown {
        let (name, shows_keys) =
            (listed_name(view, &at.catalog), reveals_keys(&grants, role, view));
        for (id, analysis) in (0..).zip(survey.analyze(view, &at.catalog)) {
            let Analysis { step, usage, state_bytes } = analysis;
            let (hot_key, hot_share) = usage.hot_key().filter(|_| shows_keys).unzip();
            rows.push(vec![
                name.as_str().into(),
                Datum::Int4(id),
                step.parent.map(|parent| parent as i32).into(),
                step.text.into(),
                usage.rows_in.into(),
                usage.rows_out.into(),
                Datum::Float8(usage.busy.as_micros() as f64 / 1000.0),
                state_bytes.into(),
                usage.skew().into(),
                hot_key.into(),
                hot_share.into(),
            ]);
        }
    }
    Ok(rows)
}

/// An input that the reader isn't shown is left out.
pub fn edges(catalog: &Catalog, mut shown: Vec<Arc<Relation>>) -> Rows {
    shown.retain(|it| {
        !it.temporary && it.index().is_none() && (it.runs() || matches!(it.kind, Kind::View(_)))
    });
    let names: BTreeMap<_, _> = shown.iter().map(|it| (it.id, listed_name(it, catalog))).collect();
    let describe = |relation: &Arc<Relation>| -> Vec<Datum> {
        let mut inputs = match relation.kind {
            Kind::View(_) => relation.needs.clone(),
            _ => relation.inputs(),
        };
        inputs.sort_unstable();
        inputs.dedup();
        let inputs = inputs.iter().filter_map(|id| names.get(id).cloned().map(Datum::Text));
        let written = relation.sink().map(|sink| sink.topic.as_str());
        vec![
            names[&relation.id].as_str().into(),
            relation.noun().into(),
            relation.topic().map(|topic| topic.name.as_str()).or(written).into(),
            Datum::Array(inputs.collect()),
        ]
    };
    shown.iter().map(describe).collect()
}
