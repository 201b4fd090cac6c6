//! Whose privileges a connection has, and the statements that change roles and grants.
//!
//! The binder checks what a statement needs of relations. What is checked here is what it needs
//! of topics, and that a statement which never ends keeps the right to go on.

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::watch;
use weir_dataflow::Request;
use weir_planner::bind::{AccessChange, Binder, Parameters, Permit};
use weir_planner::catalog::{Catalog, Kind, Relation, RelationId};
use weir_planner::parse::{self, Access, Ksql, Listed, Rows, Statement};
use weir_types::{Result, SqlError, SqlState};

use super::Session;
use crate::database::Database;
use crate::database::Held;
use crate::pull::Batches;
use crate::scram;

/// What a superuser is needed for, in `PRINT`.
pub const PRINTING: &str = "print a topic";

fn check_exists(login: RelationId, catalog: &Catalog) -> Result<()> {
    let message = "terminating connection because its role has been dropped";
    catalog.role(login).map(drop).ok_or_else(|| SqlError::new(SqlState::ADMIN_SHUTDOWN, message))
}

/// The role that a value of the setting `role` stands for. It is checked wherever it is used, so
/// neither how the setting was made nor how long ago matters.
pub fn assumed(login: RelationId, name: &str, catalog: &Catalog) -> Result<RelationId> {
    if name == "none" {
        return Ok(login);
    }
    let refusal = match catalog.role_named(name) {
        Some(role) if catalog.check_member(login, role.id).is_ok() => return Ok(role.id),
        Some(_) => SqlError::new(
            SqlState::INSUFFICIENT_PRIVILEGE,
            format!("permission denied to set role \"{name}\""),
        ),
        None => SqlError::invalid_parameter(format!("role \"{name}\" does not exist")),
    };
    Err(refusal.with_hint("RESET ROLE returns to the role that logged in."))
}

fn founder_verifier(founder: &Relation) -> Option<&str> {
    match &founder.kind {
        Kind::Role(role) => role.verifier.as_deref(),
        _ => None,
    }
}

async fn commit(database: &Database, change: AccessChange) -> Result<()> {
    let AccessChange { amended, created, dropped, .. } = change;
    if !amended.is_empty() {
        database.submit(Request::Amend(amended.into_values().collect()), None).await?;
    }
    if let Some(role) = created {
        let (relation, (companions, bounds)) = (Box::new(role), Default::default());
        let create =
            Request::Create { relation, companions, from_end: false, topic_id: None, bounds };
        database.submit(create, None).await?;
    }
    if !dropped.is_empty() {
        database.submit(Request::Drop { ids: dropped, cascade: false }, None).await?;
    }
    Ok(())
}

impl Session {
    fn acting_role(&self, catalog: &Catalog) -> Result<RelationId> {
        assumed(self.seat.role, &self.settings.get("role")?.1, catalog)
    }

    /// If the role that it has set is no longer its to use, one that has nothing.
    pub(super) fn current_role(&self) -> RelationId {
        self.acting_role(&self.database.hub.catalog()).unwrap_or(RelationId::NEW)
    }

    /// Runs before every statement. It has no catch-all, so a new kind must be given its place.
    pub(super) fn check_statement(&self, statement: &Statement) -> Result<()> {
        use parse::Session::{Declare, Set};
        let catalog = self.database.hub.catalog();
        check_exists(self.seat.role, &catalog)?;
        let on_topics = match statement {
            Statement::Rows(rows)
            | Statement::CopyTo { rows, .. }
            | Statement::Session(Declare { rows, .. }) => {
                matches!(rows, Rows::Print { .. }).then_some(PRINTING)
            }
            Statement::Session(Set { name, value: Some(value), .. }) if name == "role" => {
                return assumed(self.seat.role, value, &catalog).map(drop);
            }
            Statement::Session(_) => return Ok(()),
            Statement::Ksql(Ksql::List { what: Listed::Topics { .. }, .. }) => Some("list topics"),
            Statement::Drop(removal) => removal.delete_topic.then_some("delete a topic"),
            Statement::Backup => Some("take a backup"),
            // Anyone may wait for the views to be current.
            Statement::Flush => None,
            // These are checked against the relations that their names turn out to mean.
            Statement::Write(_)
            | Statement::Truncate(_)
            | Statement::CopyFrom { .. }
            | Statement::CreateTable(_)
            | Statement::CreateView(_)
            | Statement::CreateIndex(_)
            | Statement::CreateSchema(_)
            | Statement::CreateSequence(_)
            | Statement::Alter(_)
            | Statement::AlterSource { .. }
            | Statement::Comment(_)
            | Statement::Check(_)
            | Statement::Explain(_)
            | Statement::Ksql(_)
            | Statement::Access(_) => None,
        };
        let role = self.acting_role(&catalog)?;
        on_topics.map_or(Ok(()), |action| catalog.check_superuser(role, action))
    }

    /// Binds a statement that follows the latest epoch, and notes what it reads.
    pub(super) fn bind_live<T>(
        &self,
        parameters: &Parameters,
        bind: impl FnOnce(&mut Binder) -> Result<T>,
    ) -> Result<(T, Permit)> {
        let at = self.database.hub.latest()?;
        let mut binder = self.binder(&at, parameters);
        let bound = bind(&mut binder)?;
        Ok((bound, binder.permit()))
    }

    /// Ends an endless result as soon as `check` fails, or the connection loses its role.
    pub(super) fn while_allowed(
        &self,
        batches: Batches,
        check: impl Fn(&Catalog) -> Result<()> + Send + 'static,
    ) -> Batches {
        let (login, role) = (self.seat.role, self.current_role());
        let check = Box::new(move |catalog: &Catalog| {
            check_exists(login, catalog)?;
            catalog.check_member(login, role)?;
            check(catalog)
        });
        let mut catalogs = self.database.hub.catalogs();
        catalogs.mark_changed();
        stream::try_unfold(Guard { batches, catalogs, check }, Guard::next).boxed()
    }

    /// Like all DDL, it commits by itself whatever transaction it is in.
    pub(super) async fn change_access(&mut self, statement: &Access) -> Result<String> {
        let (tag, database) = (statement.tag(), self.database.clone());
        self.transaction.check_writable(&tag)?;
        self.catch_up().await?;
        loop {
            let office = database.hub.office()?;
            let turn = self.link.wait(Held::turn(&office, "access")).await?;
            let mut change = self
                .binder(&*database.hub.latest()?, &Parameters::none())
                .change_access(statement, scram::encrypt)?;
            self.check_founder(&mut change)?;
            let (notices, target) = (std::mem::take(&mut change.notices), database.clone());
            // The turn lasts until the change has committed, even if this statement is interrupted.
            let committing = async move {
                let _turn = turn;
                commit(&target, change).await
            };
            match self.link.see_through(committing).await {
                // Some other DDL has got to one of its objects first.
                Err(error) if error.code == SqlState::SERIALIZATION_FAILURE => {
                    self.link.wait(database.tick()).await?
                }
                outcome => {
                    outcome?;
                    self.transaction.ran_ddl = true;
                    for message in notices {
                        self.notice(SqlState::SUCCESSFUL_COMPLETION, message);
                    }
                    return Ok(tag);
                }
            }
        }
    }

    fn check_founder(&self, change: &mut AccessChange) -> Result<()> {
        let founder = change.amended.get(&RelationId::FOUNDER);
        let Some((_, new)) =
            founder.filter(|(old, new)| founder_verifier(old) != founder_verifier(new))
        else {
            return Ok(());
        };
        if self.database.logins.is_overridden() {
            let message = "the server was started with a password, which holds until it stops";
            change.notices.push(message.to_owned());
        } else if founder_verifier(new).is_none() && !self.database.address.ip().is_loopback() {
            let message = "role \"weir\" needs a password while the server listens beyond loopback";
            return Err(SqlError::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message));
        }
        Ok(())
    }
}

type Check = Box<dyn Fn(&Catalog) -> Result<()> + Send>;

struct Guard {
    batches: Batches,
    catalogs: watch::Receiver<Arc<Catalog>>,
    check: Check,
}

impl Guard {
    /// An epoch's catalog is published before its changes, so a batch that is checked after it has
    /// come can't be from after a `REVOKE`.
    async fn next(mut self) -> Result<Option<(RecordBatch, Self)>> {
        loop {
            let next = tokio::select! {
                next = self.batches.try_next() => Some(next),
                Ok(()) = self.catalogs.changed() => None,
            };
            if next.is_none() || self.catalogs.has_changed().unwrap_or(true) {
                let catalog = self.catalogs.borrow_and_update().clone();
                (self.check)(&catalog)?;
            }
            if let Some(next) = next {
                return Ok(next?.map(|batch| (batch, self)));
            }
        }
    }
}
