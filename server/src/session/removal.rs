//! `DROP`, which commits by itself whatever transaction it is in.

use std::sync::Arc;

use itertools::Itertools;
use weir_dataflow::Request;
use weir_planner::bind::Parameters;
use weir_planner::catalog::{Catalog, Relation, RelationId};
use weir_planner::parse::Drop;
use weir_types::{Result, SqlError, SqlState};

use super::Session;
use crate::database::{Removal, graph};

impl Session {
    pub(super) async fn drop_relations(&mut self, drop: &Drop) -> Result<String> {
        let tag = format!("DROP {}", drop.noun.keyword());
        self.transaction.check_writable(&tag)?;
        let at = self.database.hub.latest()?;
        let (named, missing) = self.binder(&at, &Parameters::none()).drop(drop)?;
        for relation in named.iter().filter_map(|&id| at.catalog.get(id)) {
            at.catalog.check_may_drop(self.current_role(), relation)?;
        }
        let removal = removal(&named, drop, &at.catalog)?;
        let doomed = at.catalog.to_drop(&removal.ids, true)?;
        let orphaned = at.catalog.orphaned_defaults(&doomed, drop.cascade)?;
        self.catch_up().await?;
        if !orphaned.is_empty() {
            self.link.wait_for_commit(self.database.submit(Request::Amend(orphaned), None)).await?;
        }
        for name in missing {
            let noun = drop.noun.keyword().to_lowercase();
            let message = format!("{noun} \"{name}\" does not exist, skipping");
            self.notice(SqlState::SUCCESSFUL_COMPLETION, message);
        }
        if named.is_empty() {
            return Ok(tag);
        }
        // It is seen through even if this statement is interrupted, or queries would stay paused.
        let removing = self.database.clone().remove(removal);
        let (dropped, warnings) = self.link.see_through(removing).await?;
        self.transaction.ran_ddl = true;
        for relation in dropped {
            self.transaction.writes.tables.remove(&relation.id);
            if is_dependent(&relation, &named) {
                let message = format!("drop cascades to {}", title(&relation));
                self.notice(SqlState::SUCCESSFUL_COMPLETION, message);
            }
        }
        self.warn(warnings);
        Ok(tag)
    }

    pub(super) fn warn(&mut self, warnings: Vec<SqlError>) {
        for warning in warnings {
            self.notice(SqlState::WARNING, warning.to_string());
        }
    }
}

fn title(relation: &Relation) -> String {
    format!("{} {}", relation.noun(), relation.label())
}

/// Whether a relation that would go with the `named` ones does so only by `CASCADE`.
fn is_dependent(relation: &Relation, named: &[RelationId]) -> bool {
    !relation.is_incidental() && !named.contains(&graph::made_with(relation).unwrap_or(relation.id))
}

fn removal(named: &[RelationId], drop: &Drop, catalog: &Catalog) -> Result<Removal> {
    let mut ids = named.to_vec();
    let doomed = loop {
        let doomed = catalog
            .to_drop(&ids, drop.cascade)
            .map_err(|refusal| naming_queries(refusal, named, catalog))?;
        // A stream is only a pointer to its topic, so the catalog would keep it without its query.
        let before = ids.len();
        let made = doomed.iter().filter_map(|query| graph::made_with(query));
        ids.extend(made.filter(|&id| doomed.iter().all(|relation| relation.id != id)));
        if ids.len() == before {
            break doomed;
        }
    };
    catalog.check_not_required(&doomed)?;
    let mut topics = Vec::new();
    if drop.delete_topic {
        for topic in named.iter().filter_map(|&id| graph::topic_name(catalog.get(id)?)) {
            check_unused(topic, &doomed, catalog)?;
            topics.push(topic.to_owned());
        }
    }
    let is_running =
        |query: &&Arc<Relation>| query.sink().is_some() && !graph::computer(query, catalog).paused;
    let queries = doomed.iter().filter(is_running).cloned().collect();
    Ok(Removal { ids, cascade: drop.cascade, queries, topics })
}

/// Adds the queries that are in the way to a refusal, with the streams and tables that they write.
fn naming_queries(refusal: SqlError, named: &[RelationId], catalog: &Catalog) -> SqlError {
    let doomed = catalog.to_drop(named, true).unwrap_or_default();
    let show = |query: &Arc<Relation>| match graph::target(query, catalog) {
        Some(target) => format!("{}, which writes {}", title(query), title(target)),
        None => title(query),
    };
    let queries = doomed.iter().rev().filter(|it| it.query().is_some() && is_dependent(it, named));
    let queries = queries.map(show).join("; ");
    if queries.is_empty() {
        return refusal;
    }
    SqlError::new(refusal.code, format!("{refusal}: {queries}"))
        .with_detail(refusal.detail.clone().unwrap_or_default())
        .with_hint("TERMINATE those queries, or use DROP ... CASCADE to drop the dependents too.")
}

/// Refuses to delete a topic that a relation which stays reads or writes.
fn check_unused(topic: &str, doomed: &[Arc<Relation>], catalog: &Catalog) -> Result<()> {
    let stays = |other: &&Arc<Relation>| doomed.iter().all(|relation| relation.id != other.id);
    let users = catalog.iter().filter(|other| graph::topic_name(other) == Some(topic));
    let users = users.filter(stays).map(|other| title(other)).join(", ");
    if users.is_empty() {
        return Ok(());
    }
    let message = format!("cannot delete topic \"{topic}\", as it is also used by {users}");
    Err(SqlError::new(SqlState::DEPENDENT_OBJECTS_STILL_EXIST, message)
        .with_hint("Drop those first, or leave DELETE TOPIC out."))
}
