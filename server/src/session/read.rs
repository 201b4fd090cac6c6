//! Starts the statements that return rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use weir_dataflow::{Peers, read_only};
use weir_planner::bind::{self, Parameters};
use weir_planner::expr::width;
use weir_planner::parse::{Explained, Name, Rows, Subscribe};
use weir_planner::plan::{Op, Plan};
use weir_types::{Result, SqlError};

use super::cursor::Cursor;
use super::{Session, ksql};
use crate::database::check_formation;
use crate::pull::{Batches, Client, Reading};
use crate::push;

impl Session {
    pub(super) async fn open(&mut self, rows: &Rows, parameters: &Parameters) -> Result<Cursor> {
        let cursor = match rows {
            Rows::Query(query) => {
                let was_pinned = self.transaction.at.is_some();
                let reading = self.transaction.reading(&self.database)?.by(self.current_role());
                let query = self.planning(|| self.binder(&reading.at, parameters).query(query))?;
                // What follows a wait for a lock must see what the lock's last holder wrote.
                let mut scans = |node: &Plan| matches!(node.op, Op::Scan { .. });
                if !was_pinned && self.agenda.acts() && !query.plan.any(&mut scans) {
                    self.transaction.at = None;
                }
                let batches = self.pull(&reading, query.plan)?;
                let mut cursor = Cursor::new("SELECT", query.fields, batches, false);
                cursor.origins = query.origins;
                cursor
            }
            Rows::Subscribe(subscribe) => self.subscribe(subscribe, parameters).await?,
            Rows::Push(query) => self.push(query, parameters).await?,
            Rows::Print { topic, from_beginning, interval, limit } => {
                self.print(topic, *from_beginning, interval.unwrap_or(1), *limit).await?
            }
        };
        Ok(cursor.spelled(self.settings.dialect()))
    }

    /// Runs the plan of one of the connection's statements.
    pub(super) fn pull(&self, reading: &Reading, plan: Plan) -> Result<Batches> {
        let client =
            || Client { role: bind::Session::role(self), settings: self.settings.described() };
        Ok(self.database.queries.holding(reading.run_for(reading.tuned(plan), client)?))
    }

    /// Bounds the constants that are computed while a statement is bound.
    pub(super) fn planning<T>(&self, bind: impl FnOnce() -> T) -> T {
        width::within(self.database.queries.bytes / 2, bind)
    }

    /// It starts at the latest epoch, and holds no transaction's snapshot for its long life.
    async fn subscribe(
        &mut self,
        subscribe: &Subscribe,
        parameters: &Parameters,
    ) -> Result<Cursor> {
        let (mut relation, permit) =
            self.bind_live(parameters, |binder| binder.subscribed(&subscribe.to))?;
        let (mut temporary, mut formation) = (None, None);
        if relation.temporary {
            formation = Some(self.formation_for_plan()?);
            relation = temporary
                .insert(self.create_temporary(Arc::unwrap_or_clone(relation).into()).await?)
                .relation
                .clone();
        }
        let fields = push::fields(&relation);
        let subscribed =
            self.link.wait(push::subscribe(&self.database, relation, subscribe, temporary)).await;
        formation.as_deref().map_or(Ok(()), check_formation)?;
        let (batches, audience) = subscribed?;
        let batches = self.while_allowed(batches, move |catalog| permit.check(catalog));
        Ok(Cursor::new("SELECT", fields, batches, true).among(audience))
    }

    /// The formation that a statement's own plan is about to be made in. The next one drops it,
    /// which the client must hear of as a reason to try again.
    pub(super) fn formation_for_plan(&self) -> Result<Arc<Peers>> {
        if self.database.is_replica {
            return Err(read_only());
        }
        Ok(self.database.hub.latest()?.peers.clone())
    }

    /// `CHECK MATERIALIZED VIEW`, at the latest epoch.
    pub(super) async fn audit(&mut self, name: &Name) -> Result<Cursor> {
        self.catch_up().await?;
        if self.database.hub.latest()?.progress.now == 0 && !self.database.is_replica {
            self.link.wait(self.database.tick()).await?;
        }
        let at = self.database.hub.latest()?;
        let view = self.binder(&at, &Parameters::none()).materialized(name)?;
        let operators = view.plan().ok_or_else(|| SqlError::internal("a view with no plan"))?;
        // The time of an epoch isn't stored, so a replica never learns it.
        if at.progress.now == 0 && operators.slides() {
            return Err(read_only());
        }
        let plan = view.audit(operators, &at.catalog, at.progress.now)?;
        let batches =
            Reading::new(self.database.clone(), at, BTreeMap::new()).like_a_view().run(plan)?;
        Ok(Cursor::new("SELECT", view.audit_fields(), batches, false))
    }

    pub(super) async fn explain(
        &mut self,
        explained: &Explained,
        parameters: &Parameters,
    ) -> Result<Vec<String>> {
        if let Explained::Running(name) = explained {
            return self.analyze(name).await;
        }
        let at = self.transaction.peek(&self.database)?;
        let mut binder = self.binder(&at, parameters);
        match explained {
            Explained::Query(query) => {
                let reading = Reading::new(
                    self.database.clone(),
                    at.clone(),
                    self.transaction.writes.tables.clone(),
                );
                Ok(reading.explain(&reading.tuned(binder.query(query)?.plan)))
            }
            Explained::NewView(create) => {
                Ok(binder.create_view(create)?.relation.explain(&at.catalog))
            }
            Explained::View(name) | Explained::Running(name) => {
                let plans = ksql::plans_named(name, &binder, &at.catalog)?;
                Ok(plans.iter().flat_map(|plan| plan.explain(&at.catalog)).collect())
            }
            Explained::Ksql(statement) if ksql::ordinary_write(statement, &binder).is_some() => {
                Err(SqlError::unsupported("EXPLAIN of an INSERT that starts no query"))
            }
            Explained::Ksql(statement) => {
                Ok(ksql::explain_new(binder.define(statement)?, &at.catalog))
            }
            Explained::Push(query) => Ok(binder.push(query)?.relation.explain(&at.catalog)),
        }
    }
}
