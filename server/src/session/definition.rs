//! `CREATE`, which commits by itself whatever transaction it is in.

use std::sync::Arc;
use std::time::Duration;

use weir_dataflow::Committed;
use weir_planner::bind::{Binder, Definition, Parameters};
use weir_planner::catalog::{Catalog, Relation};
use weir_planner::parse::Noun;
use weir_types::record::Origin;
use weir_types::{Dialect, Field, Result, SqlError, SqlState};

use super::alteration::present;
use super::{DUPLICATES, Session};
use crate::database::{Goal, Groundwork, Provisional, graph};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

impl Session {
    pub(super) async fn create(
        &mut self,
        noun: Noun,
        if_not_exists: bool,
        bind: impl FnOnce(&mut Binder) -> Result<Definition>,
    ) -> Result<String> {
        let tag = format!("CREATE {}", noun.keyword());
        match self.define(&tag, bind).await {
            // A constraint's name being taken doesn't mean that its table is there.
            Err(error)
                if if_not_exists
                    && DUPLICATES.contains(&error.code)
                    && error.constraint.is_none() =>
            {
                self.notice(error.code, format!("{error}, skipping"))
            }
            outcome => outcome?,
        }
        Ok(tag)
    }

    pub(super) async fn define(
        &mut self,
        verb: &str,
        bind: impl FnOnce(&mut Binder) -> Result<Definition>,
    ) -> Result<()> {
        self.transaction.check_writable(verb)?;
        let (database, at) = (self.database.clone(), self.database.hub.latest()?);
        let definition = bind(&mut self.binder(&at, &Parameters::none()))?;
        let (mut definition, mut catalog) =
            (self.binder(&at, &Parameters::none()).authorize(definition)?, at.catalog.clone());
        drop(at);
        if definition.unfinished.is_some() {
            (definition, catalog) = self.infer_columns(definition, &catalog).await?;
        }
        if definition.replaces.is_empty() {
            catalog.admit(&definition.relation)?;
        }
        self.link.wait(database.settle_schemas(&mut definition)).await?;
        if !definition.replaces.is_empty() {
            self.catch_up().await?;
            match definition.relation.temporary {
                true => self.rebuild(definition, &catalog).await?,
                false => self.link.wait_for_commit(database.redefine(definition)).await?,
            }
            self.transaction.ran_ddl = true;
            return Ok(());
        }
        let groundwork = self.link.wait(database.prepare(&definition, &catalog)).await?;
        self.catch_up().await?;
        if let Some(index) = definition.relation.index().filter(|index| index.unique) {
            let table = present(&database, index.on)?;
            self.check_unwritten(&table)?;
        }
        // Before as well as after, so that a crash in between can't leave a false index behind.
        self.check_unique(&definition.relation).await?;
        let is_unique = definition.relation.index().is_some_and(|index| index.unique);
        let fill = is_unique || !self.settings.is_on("background_ddl");
        let created = self.commit_relation(definition, groundwork, fill).await?;
        let relation = created.relation.clone();
        if is_unique && let Err(error) = self.check_unique(&relation).await {
            created.remove(PROGRESS_INTERVAL).await;
            return Err(error);
        }
        created.keep();
        self.transaction.ran_ddl = true;
        self.announce(&relation)
    }

    /// Builds a successor beside the relation that it replaces, and swaps the two. Until then it is
    /// temporary, so whatever cuts the statement short removes it.
    async fn rebuild(&mut self, mut definition: Definition, catalog: &Catalog) -> Result<()> {
        let (database, old) = (self.database.clone(), definition.replaces[0].clone());
        let history = definition.relation.history.take();
        let writer = definition.companions.pop().map(Box::new);
        let is_table = writer.is_some();
        definition.relation.name.push_str(" (replacement)");
        let groundwork = self.link.wait(database.prepare(&definition, catalog)).await?;
        let built = self.commit_relation(definition, groundwork, true).await?;
        let swapped =
            self.link.wait_for_commit(database.swap(&old, &built.relation, history, writer)).await;
        if let Err(error) = swapped {
            built.remove(PROGRESS_INTERVAL).await;
            return Err(error);
        }
        built.keep();
        if is_table {
            let message = format!("table \"{}\" has been rebuilt from its sources", old.name);
            self.notice(SqlState::SUCCESSFUL_COMPLETION, message);
        }
        Ok(())
    }

    /// Binds an unfinished source again, with the columns that its topic has, and shows them.
    async fn infer_columns(
        &mut self,
        mut definition: Definition,
        catalog: &Catalog,
    ) -> Result<(Definition, Arc<Catalog>)> {
        let source =
            definition.unfinished.take().ok_or_else(|| SqlError::internal("nothing to infer"))?;
        if !source.create.or_replace {
            catalog.admit(&definition.relation)?;
        }
        let inferring = self.database.infer(&source.topic, &source.schema, &source.sides);
        let (key, value) = self.link.wait(inferring).await?;
        let at = self.database.hub.latest()?;
        let definition = {
            let mut binder = self.binder(&at, &Parameters::none());
            let definition = binder.finish_source(&source, key, value)?;
            binder.authorize(definition)?
        };
        let (relation, dialect) = (&definition.relation, source.schema.dialect);
        if relation.columns.len() > source.create.columns.len() {
            let key = relation.topic().map(|topic| topic.schema.positions(&Origin::Key));
            let mark = if relation.key.is_some() { " PRIMARY KEY" } else { " KEY" };
            let show = |(at, Field { name, ty }): (usize, &Field)| {
                let ty = if dialect == Dialect::Ksqldb { ty.ksql_name() } else { ty.to_string() };
                let is_key = key.as_ref().is_some_and(|key| key.contains(&at));
                format!("{} {ty}{}", dialect.spell(name), if is_key { mark } else { "" })
            };
            let columns: Vec<_> = relation.columns.iter().enumerate().map(show).collect();
            let message = format!("inferred the columns ({})", columns.join(", "));
            self.notice(SqlState::SUCCESSFUL_COMPLETION, message);
        }
        Ok((definition, at.catalog.clone()))
    }

    /// Tells the client what it doesn't know of the relation that it has made.
    fn announce(&mut self, relation: &Relation) -> Result<()> {
        let (catalog, name) = (self.database.hub.catalog(), relation.label());
        let Some(relation) = catalog.get(relation.id) else {
            let message = format!("\"{name}\" was dropped while it was being created");
            return Err(SqlError::new(SqlState::UNDEFINED_TABLE, message));
        };
        let query = graph::writers(relation.id, &catalog).next().unwrap_or(relation);
        if graph::target(query, &catalog).is_some() {
            let message = format!("created query with ID {}", query.label());
            self.notice(SqlState::SUCCESSFUL_COMPLETION, message);
        }
        Ok(())
    }

    /// Makes a plan for one statement. Unless it starts paused, waits until it has caught up.
    pub(super) async fn create_temporary(
        &mut self,
        mut definition: Definition,
    ) -> Result<Provisional> {
        definition.relation.owner = self.current_role();
        let (catalog, fill) =
            (self.database.hub.latest()?.catalog.clone(), !definition.relation.paused);
        let groundwork = self.link.wait(self.database.prepare(&definition, &catalog)).await?;
        self.commit_relation(definition, groundwork, fill).await
    }

    async fn commit_relation(
        &mut self,
        definition: Definition,
        groundwork: Groundwork,
        fill: bool,
    ) -> Result<Provisional> {
        // Once submitted it will commit, so it is seen through even if this statement is
        // interrupted, and is then taken back.
        let creating = tokio::spawn(self.database.clone().create(definition, groundwork));
        let (created, goal) =
            self.link.wait(async { creating.await.map_err(SqlError::internal)? }).await?;
        if fill && let Err(error) = self.fill(&created.relation.label(), &goal).await {
            // A source that has paused must stay, or its bad record could never be passed.
            let has_paused = |at: Arc<Committed>| {
                at.progress
                    .sources
                    .get(&created.relation.id)
                    .is_some_and(|source| source.paused_at.is_some())
            };
            if !self.database.hub.latest().is_ok_and(has_paused) {
                created.remove(PROGRESS_INTERVAL).await;
                return Err(error);
            }
            self.notice(
                SqlState::WARNING,
                format!("{error}. {}", error.hint.as_deref().unwrap_or_default()),
            );
        }
        Ok(created)
    }

    /// Waits for a relation to catch up, telling the client how far it is.
    pub(super) async fn fill(&mut self, name: &str, goal: &Goal) -> Result<()> {
        let database = self.database.clone();
        let mut settling = std::pin::pin!(database.settle_at_last(goal));
        loop {
            let settled = async {
                tokio::time::timeout(PROGRESS_INTERVAL, settling.as_mut()).await.ok().transpose()
            };
            if self.link.wait(settled).await?.is_some() {
                return Ok(());
            }
            let now = database.hub.latest().ok();
            let remaining = now.as_ref().map_or(Ok(None), |at| goal.remaining(at))?;
            let message = match remaining {
                _ if let Some(why) = now.as_ref().and_then(|at| goal.stall(at)) => {
                    format!("\"{name}\" is waiting: {why}")
                }
                Some(records @ 1..) => {
                    format!("\"{name}\" is catching up: about {records} records to go")
                }
                _ => format!("\"{name}\" is catching up"),
            };
            drop(now);
            self.notice(SqlState::SUCCESSFUL_COMPLETION, message);
            self.link.flush().await?;
        }
    }
}
