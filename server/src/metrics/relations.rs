//! The metrics of each source and view.
//!
//! A node counts its own shards and workers, and only the coordinator gives what all know alike.
//! So the sum over a cluster's nodes is the database's.

use std::collections::HashSet;
use std::sync::Arc;

use weir_dataflow::{Committed, Ledger, storage_error};
use weir_planner::catalog::{Kind, Relation};
use weir_types::Result;

use super::page::Page;
use crate::database::{Bounds, Database, Status, Survey, graph};
use crate::pull::{is_listed, listed_name};

struct Scrape<'a> {
    page: &'a mut Page,
    at: &'a Committed,
    survey: Survey,
}

pub fn report(
    page: &mut Page,
    database: &Database,
    at: &Committed,
    ends: &Bounds,
    named: bool,
) -> Result<()> {
    // A subscription's own view would leave a new series behind each time.
    let relations: Vec<_> = at.catalog.iter().filter(|it| it.runs() && !it.temporary).collect();
    let ids: Vec<_> = relations.iter().map(|relation| relation.id).collect();
    let mut scrape = Scrape { page, at, survey: Survey::here(&at.peers, &at.snapshot, &ids)? };
    let mut names = HashSet::new();
    for relation in relations {
        // A query's id can be another relation's name, and no two series may have the same labels.
        let name = Some(listed_name(relation, &at.catalog))
            .filter(|name| named && names.insert(name.clone()))
            .unwrap_or_else(|| relation.id.oid().to_string());
        scrape.state(relation, &name)?;
        if is_listed(relation) || relation.index().is_some() {
            scrape.view(database, relation, &name);
        }
        if at.peers.me == 0 {
            scrape.source(relation, &name, ends);
        }
    }
    Ok(())
}

impl Scrape<'_> {
    fn state(&mut self, relation: &Relation, name: &str) -> Result<()> {
        let (Self { page, at, survey }, labels) = (self, [("name", name)]);
        if !matches!(relation.kind, Kind::Stream(_) | Kind::Query(_)) {
            page.gauge("weir_relation_rows", "The rows of a table, view or index.")
                .add(&labels, survey.rows(relation) as f64);
        }
        page.gauge("weir_relation_state_bytes", "Rows and operators' state, before compression.")
            .add(&labels, survey.state_bytes(relation) as f64);
        let ledger = Ledger::new(relation.storage(), at.snapshot.shards);
        if at.peers.roster.owners[usize::from(ledger.shard)] == at.peers.me {
            let totals = ledger.totals(&at.snapshot).map_err(storage_error)?;
            page.gauge("weir_relation_errors", "Bad records, late records and rows that fail.")
                .add(&labels, totals.errors as f64);
        }
        Ok(())
    }

    fn view(&mut self, database: &Database, view: &Arc<Relation>, name: &str) {
        let (Self { page, at, survey }, labels) = (self, [("name", name)]);
        page.counter("weir_view_changes_total", "Rows added or retracted, or records put out.")
            .add(&labels, survey.changes(view) as f64);
        page.counter("weir_view_busy_seconds_total", "The workers' time in a view's operators.")
            .add(&labels, survey.usage(view).iter().map(|step| step.busy.as_secs_f64()).sum());
        let (status, coordinates) = (database.status(view, at), at.peers.me == 0);
        if matches!(status, Status::Backfilling) {
            let computer = graph::computer(view, &at.catalog);
            let records = if coordinates { at.progress.records_behind(computer.id) } else { 0 };
            page.gauge("weir_view_backfill_records", "About how much a new view has yet to read.")
                .add(&labels, (records + survey.unread_rows(computer, &at.catalog)) as f64);
        }
        let status = match status {
            Status::Running(_) if database.hub.stuck(view.id).is_some() => "stuck",
            Status::Running(_) => "running",
            Status::Backfilling => "backfilling",
            Status::Paused => "paused",
            Status::Terminated => "terminated",
            Status::Stopped(_) => "stopped",
        };
        if coordinates {
            page.gauge("weir_view_status", "1 for the status of a view, query or sink.")
                .add(&[("name", name), ("status", status)], 1.0);
        }
    }

    fn source(&mut self, relation: &Relation, name: &str, ends: &Bounds) {
        let Self { page, at, .. } = self;
        let Some((source, topic)) = at.progress.sources.get(&relation.id).zip(relation.topic())
        else {
            return;
        };
        let status = match source.stopped {
            Some(_) => "stopped",
            None if at.progress.stalls.contains_key(&relation.id) => "stalled",
            None => "running",
        };
        page.gauge("weir_source_status", "1 for the status of a source.")
            .add(&[("name", name), ("status", status)], 1.0);
        let bounds = ends.get(&topic.name).map(Vec::as_slice).unwrap_or_default();
        for partition in 0..source.positions.len().max(bounds.len()) {
            let (position, number) = (source.position(partition as u32), partition.to_string());
            let labels = [("name", name), ("partition", number.as_str())];
            page.gauge("weir_source_position", "The next offset to read.")
                .add(&labels, position as f64);
            if let Some(bounds) = bounds.get(partition) {
                page.gauge("weir_source_lag", "The offsets from there to the partition's end.")
                    .add(&labels, (bounds.end - position).max(0) as f64);
            }
        }
    }
}
