//! `PAUSE`, `RESUME` and `TERMINATE`, which commit by themselves as `CREATE` does.

use std::sync::Arc;

use itertools::Itertools;
use weir_planner::bind;
use weir_planner::catalog::{Catalog, Relation, RelationId};
use weir_planner::parse::Action;
use weir_types::{Result, SqlError, SqlState};

use super::query_id;
use crate::database::graph;
use crate::session::Session;

/// The query with this id or, failing that, those that write the stream or table of this name.
/// Case counts only where it has to.
pub fn queries_named(name: &str, path: &[RelationId], catalog: &Catalog) -> Vec<Arc<Relation>> {
    let queries = || catalog.iter().filter(|relation| relation.query().is_some());
    let ids: Vec<_> = queries().map(|query| (query_id(query), query)).collect();
    let mut targets = Vec::new();
    for query in queries() {
        let Some(target) = graph::target(query, catalog) else { continue };
        let schema = catalog.get(target.schema);
        targets.extend(schema.map(|schema| (format!("{}.{}", schema.name, target.name), query)));
        if catalog.on_path(path, &target.name).is_some_and(|found| found.id == target.id) {
            targets.push((target.name.clone(), query));
        }
    }
    for candidates in [ids, targets] {
        let names = || candidates.iter().map(|candidate| candidate.0.as_str());
        let meant = [name.to_owned(), name.to_ascii_lowercase()]
            .into_iter()
            .find(|spelling| names().any(|other| other == spelling.as_str()))
            .or(names().find(|other| other.eq_ignore_ascii_case(name)).map(str::to_owned));
        if let Some(meant) = meant {
            let found = candidates.iter().filter(|candidate| candidate.0 == meant);
            return found.map(|candidate| Arc::clone(candidate.1)).collect();
        }
    }
    Vec::new()
}

fn chosen(
    action: Action,
    name: Option<&str>,
    path: &[RelationId],
    catalog: &Catalog,
) -> Result<Vec<Arc<Relation>>> {
    let Some(name) = name else {
        return Ok(catalog.iter().filter(|query| query.sink().is_some()).cloned().collect());
    };
    let queries = queries_named(name, path, catalog);
    if queries.is_empty() {
        let message = format!("query \"{name}\" does not exist");
        return Err(SqlError::new(SqlState::UNDEFINED_OBJECT, message)
            .with_hint("SHOW QUERIES lists their ids."));
    }
    if action != Action::Terminate && queries.iter().any(|query| query.temporary) {
        let message = format!("\"{name}\" is a push query, which goes at its client's pace");
        return Err(
            SqlError::new(SqlState::WRONG_OBJECT_TYPE, message).with_hint("TERMINATE can end it.")
        );
    }
    Ok(queries)
}

impl Session {
    /// With no name, it is about every persistent query. Returns the command tag.
    pub(super) async fn control_queries(
        &mut self,
        action: Action,
        name: Option<&str>,
    ) -> Result<&'static str> {
        let tag = match action {
            Action::Pause => "PAUSE",
            Action::Resume => "RESUME",
            Action::Terminate => "TERMINATE",
        };
        self.transaction.check_writable(tag)?;
        let database = self.database.clone();
        let catalog = database.hub.latest()?.catalog.clone();
        let queries = chosen(action, name, &bind::Session::search_path(self, &catalog), &catalog)?;
        queries.iter().try_for_each(|query| catalog.check_owner(self.current_role(), query))?;
        self.catch_up().await?;
        self.transaction.ran_ddl = true;
        let warnings = match action {
            Action::Pause => self.link.wait_for_commit(database.pause(&queries)).await?,
            Action::Terminate => self.link.wait_for_commit(database.terminate(&queries)).await?,
            Action::Resume => {
                let goal = self.link.wait_for_commit(database.resume(&queries)).await?;
                if !self.settings.is_on("background_ddl") {
                    let names = queries.iter().map(|query| query.label()).join(", ");
                    let filled = self.fill(&names, &goal).await;
                    filled.map_err(|error| error.with_detail("RESUME itself has taken effect."))?;
                }
                Vec::new()
            }
        };
        self.warn(warnings);
        Ok(tag)
    }
}
