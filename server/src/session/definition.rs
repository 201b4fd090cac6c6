//! `CREATE` and `DROP`, which commit by themselves whatever transaction they are in.

use std::time::Duration;

use weir_dataflow::Request;
use weir_planner::bind::{Binder, Definition, Parameters};
use weir_planner::parse::{Drop, Noun};
use weir_types::{Result, SqlError, SqlState};

use super::Session;
use crate::database::Goal;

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
        match self.create_and_fill(bind).await {
            Err(error) if if_not_exists && error.code == SqlState::DUPLICATE_TABLE => {
                self.notice(error.code, format!("{error}, skipping"))
            }
            outcome => outcome?,
        }
        Ok(tag)
    }

    async fn create_and_fill(
        &mut self,
        bind: impl FnOnce(&mut Binder) -> Result<Definition>,
    ) -> Result<()> {
        let (database, at) = (self.database.clone(), self.database.hub.latest()?);
        let (definition, catalog) =
            (bind(&mut self.binder(&at, &Parameters::none()))?, at.catalog.clone());
        drop(at);
        let name = definition.relation.name.clone();
        catalog.check_name_is_free(&name)?;
        let topics = self.link.wait(database.prepare(&definition, &catalog)).await?;
        self.catch_up().await?;

        // Once submitted it will commit, so a statement that is interrupted must see it through
        // and then take it back.
        let submitter = database.clone();
        let mut creating = tokio::spawn(async move { submitter.create(definition, topics).await });
        let remove = |id| Request::Drop { ids: vec![id], cascade: true };
        let (id, goal) = match self.link.wait(async { Ok((&mut creating).await) }).await {
            Ok(created) => created.map_err(SqlError::internal)??,
            Err(interruption) => {
                tokio::spawn(async move {
                    if let Ok(Ok((id, _))) = creating.await {
                        let _ = database.submit(remove(id), None).await;
                    }
                });
                return Err(interruption);
            }
        };
        if !self.settings.is_on("background_ddl")
            && let Err(error) = self.fill(&name, &goal).await
        {
            // If the log is down, the removal commits when it is back.
            let _ =
                tokio::time::timeout(PROGRESS_INTERVAL, database.submit(remove(id), None)).await;
            return Err(error);
        }
        self.transaction.ran_ddl = true;
        match database.hub.latest()?.catalog.get(id) {
            Some(_) => Ok(()),
            None => Err(SqlError::new(
                SqlState::UNDEFINED_TABLE,
                format!("\"{name}\" was dropped while it was being created"),
            )),
        }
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
            if !ids.contains(&relation.id) {
                self.notice(
                    SqlState::SUCCESSFUL_COMPLETION,
                    format!("drop cascades to {} {}", relation.noun(), relation.name),
                );
            }
        }
        Ok(tag)
    }
}
