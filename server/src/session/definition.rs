//! `CREATE`, which commits by itself whatever transaction it is in.

use std::time::Duration;

use weir_planner::bind::{Binder, Definition, Parameters};
use weir_planner::catalog::Relation;
use weir_planner::parse::Noun;
use weir_types::{Result, SqlError, SqlState};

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
        let (definition, catalog) =
            (self.binder(&at, &Parameters::none()).authorize(definition)?, at.catalog.clone());
        drop(at);
        if !definition.replaces.is_empty() {
            self.catch_up().await?;
            self.link.wait(database.redefine(definition)).await?;
            self.transaction.ran_ddl = true;
            return Ok(());
        }
        catalog.admit(&definition.relation)?;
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
            created.remove(PROGRESS_INTERVAL).await;
            return Err(error);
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
            let remaining = database.hub.latest().map_or(Ok(None), |at| goal.remaining(&at))?;
            let message = match remaining {
                Some(records @ 1..) => {
                    format!("\"{name}\" is catching up: about {records} records to go")
                }
                _ => format!("\"{name}\" is catching up"),
            };
            self.notice(SqlState::SUCCESSFUL_COMPLETION, message);
            self.link.flush().await?;
        }
    }
}
