//! `CREATE` and `DROP`, which commit by themselves whatever transaction they are in.

use std::time::Duration;

use weir_dataflow::Request;
use weir_planner::bind::{Binder, Definition, Parameters};
use weir_planner::parse::{Drop, Noun};
use weir_types::{Result, SqlError, SqlState};

use super::Session;
use crate::database::{Bounds, Goal, Provisional};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

impl Session {
    pub(super) async fn create(
        &mut self,
        noun: Noun,
        if_not_exists: bool,
        bind: impl FnOnce(&mut Binder) -> Result<Definition>,
    ) -> Result<String> {
        let tag = format!("CREATE {}", noun.keyword());
        self.transaction.check_writable(&tag)?;
        match self.define(bind).await {
            Err(error) if if_not_exists && error.code == SqlState::DUPLICATE_TABLE => {
                self.notice(error.code, format!("{error}, skipping"))
            }
            outcome => outcome?,
        }
        Ok(tag)
    }

    async fn define(&mut self, bind: impl FnOnce(&mut Binder) -> Result<Definition>) -> Result<()> {
        let (database, at) = (self.database.clone(), self.database.hub.latest()?);
        let (definition, catalog) =
            (bind(&mut self.binder(&at, &Parameters::none()))?, at.catalog.clone());
        drop(at);
        if definition.replaces {
            self.catch_up().await?;
            self.link
                .wait(database.submit(Request::Replace(Box::new(definition.relation)), None))
                .await?;
            self.transaction.ran_ddl = true;
            return Ok(());
        }
        catalog.check_name_is_free(&definition.relation.name)?;
        let topics = self.link.wait(database.prepare(&definition, &catalog)).await?;
        self.catch_up().await?;
        // Before as well as after, so that a crash in between can't leave a false index behind.
        self.check_unique(&definition.relation).await?;
        let is_unique = definition.relation.index().is_some_and(|index| index.unique);
        let created = self
            .commit_relation(
                definition,
                topics,
                is_unique || !self.settings.is_on("background_ddl"),
            )
            .await?;
        let relation = created.relation.clone();
        if let Err(error) = self.check_unique(&relation).await {
            created.remove(PROGRESS_INTERVAL).await;
            return Err(error);
        }
        created.keep();
        self.transaction.ran_ddl = true;
        match database.hub.latest()?.catalog.get(relation.id) {
            Some(_) => Ok(()),
            None => Err(SqlError::new(
                SqlState::UNDEFINED_TABLE,
                format!("\"{}\" was dropped while it was being created", relation.name),
            )),
        }
    }

    /// Makes a view for one statement, and waits until it has caught up.
    pub(super) async fn create_temporary(&mut self, definition: Definition) -> Result<Provisional> {
        let catalog = self.database.hub.latest()?.catalog.clone();
        let topics = self.link.wait(self.database.prepare(&definition, &catalog)).await?;
        self.commit_relation(definition, topics, true).await
    }

    async fn commit_relation(
        &mut self,
        definition: Definition,
        topics: (Option<u128>, Bounds),
        fill: bool,
    ) -> Result<Provisional> {
        // Once submitted it will commit, so it is seen through even if this statement is
        // interrupted, and is then taken back.
        let creating = tokio::spawn(self.database.clone().create(definition, topics));
        let (created, goal) =
            self.link.wait(async { creating.await.map_err(SqlError::internal)? }).await?;
        if fill && let Err(error) = self.fill(&created.relation.name, &goal).await {
            created.remove(PROGRESS_INTERVAL).await;
            return Err(error);
        }
        Ok(created)
    }

    /// Waits for a new relation to catch up, telling the client how far it is.
    async fn fill(&mut self, name: &str, goal: &Goal) -> Result<()> {
        loop {
            let reached = async {
                tokio::time::timeout(PROGRESS_INTERVAL, self.database.reach(goal))
                    .await
                    .ok()
                    .transpose()
            };
            if self.link.wait(reached).await?.is_some() {
                return Ok(());
            }
            let message = match goal.remaining(&*self.database.hub.latest()?)? {
                Some(records @ 1..) => {
                    format!("\"{name}\" is catching up: about {records} records to go")
                }
                _ => format!("\"{name}\" is catching up"),
            };
            self.notice(SqlState::SUCCESSFUL_COMPLETION, message);
            self.link.flush().await?;
        }
    }

    pub(super) async fn drop_relations(&mut self, drop: &Drop) -> Result<String> {
        let tag = format!("DROP {}", drop.noun.keyword());
        self.transaction.check_writable(&tag)?;
        let at = self.database.hub.latest()?;
        let (ids, missing) = self.binder(&at, &Parameters::none()).drop(drop)?;
        at.catalog.to_drop(&ids, drop.cascade)?;
        self.catch_up().await?;
        for name in missing {
            self.notice(
                SqlState::SUCCESSFUL_COMPLETION,
                format!(
                    "{} \"{name}\" does not exist, skipping",
                    drop.noun.keyword().to_lowercase()
                ),
            );
        }
        if ids.is_empty() {
            return Ok(tag);
        }
        let dropped = self
            .link
            .wait(
                self.database
                    .submit(Request::Drop { ids: ids.clone(), cascade: drop.cascade }, None),
            )
            .await?;
        self.transaction.ran_ddl = true;
        for relation in dropped {
            self.transaction.writes.tables.remove(&relation.id);
            if !ids.contains(&relation.id) && !relation.is_incidental() {
                self.notice(
                    SqlState::SUCCESSFUL_COMPLETION,
                    format!("drop cascades to {} {}", relation.noun(), relation.name),
                );
            }
        }
        Ok(tag)
    }
}
