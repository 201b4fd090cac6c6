//! Prepared statements, which the protocol's Parse and SQL's `PREPARE` make alike.

use std::sync::Arc;

use weir_planner::bind::Parameters;
use weir_planner::parse::{self, Statement, syntax};
use weir_types::{Datum, Result, SqlError, SqlState, Type};

use super::lookup::Memo;
use super::{Portal, Prepared, Session};

impl Prepared {
    /// `None` if the statement is empty.
    pub fn portal(&self, values: Vec<Datum>, formats: Vec<i16>) -> Option<Portal> {
        let parameters = Parameters { types: self.types.clone(), values: Some(values) };
        let portal = Portal::new(self.statement.clone()?, parameters, formats)
            .described_as(self.fields.clone(), self.origins.clone());
        Some(Portal { text: self.text.clone(), memo: Some(self.memo.clone()), ..portal })
    }
}

impl Session {
    pub fn check_statement_is_free(&self, name: &str) -> Result<()> {
        match self.prepared.contains_key(name) {
            true => Err(SqlError::new(
                SqlState::DUPLICATE_PREPARED_STATEMENT,
                format!("prepared statement \"{name}\" already exists"),
            )),
            false => Ok(()),
        }
    }

    /// `types` are those declared for its first parameters.
    pub fn prepare(&self, statement: Option<Arc<Statement>>, types: Vec<Type>) -> Result<Prepared> {
        let (types, fields, origins) = match &statement {
            Some(statement) => self.planning(|| self.describe(statement, types))?,
            None => (types, None, Arc::default()),
        };
        let oids = types.iter().map(Type::oid).collect();
        Ok(Prepared {
            statement,
            types,
            oids,
            fields: fields.map(Arc::from),
            origins,
            text: Arc::default(),
            memo: Memo::default(),
        })
    }

    pub(super) fn prepare_named(
        &mut self,
        name: &str,
        types: &[syntax::DataType],
        statement: &Arc<Statement>,
    ) -> Result<()> {
        self.check_statement_is_free(name)?;
        let at = self.transaction.peek(&self.database)?;
        let types = self.binder(&at, &Parameters::none()).declared_types(types)?;
        let prepared = self.prepare(Some(statement.clone()), types)?;
        self.prepared.insert(name.to_owned(), prepared);
        Ok(())
    }

    /// Makes the portal of an `EXECUTE` one of the statement that it names.
    fn substitute(&self, portal: &mut Portal, name: &str, args: &[syntax::Expr]) -> Result<()> {
        self.check_not_aborted(&portal.statement)?;
        let Prepared { statement, types, fields, memo, .. } = self.prepared(name)?.clone();
        if args.len() != types.len() {
            let message = format!("wrong number of parameters for prepared statement \"{name}\"");
            let detail = format!("Expected {} parameters but got {}.", types.len(), args.len());
            return Err(SqlError::syntax(message).with_detail(detail));
        }
        let at = self.transaction.peek(&self.database)?;
        let values = self.binder(&at, &portal.parameters).parameter_values(args, &types)?;
        portal.statement = statement
            .filter(|statement| {
                !matches!(**statement, Statement::Session(parse::Session::Execute { .. }))
            })
            .ok_or_else(|| SqlError::unsupported("EXECUTE of an empty statement or an EXECUTE"))?;
        portal.parameters = Parameters { types, values: Some(values) };
        portal.fields = portal.fields.take().or(fields);
        portal.memo = Some(memo);
        Ok(())
    }

    /// Makes a cursor of a portal that the client has bound to a query and not yet executed.
    async fn start_bound(&mut self, name: &str) -> Result<()> {
        let is_unstarted = |portal: &mut Portal| {
            portal.cursor.is_none() && matches!(*portal.statement, Statement::Rows(_))
        };
        let place = self.portals.get_mut(name);
        let Some(mut portal) = place.and_then(|place| place.take_if(is_unstarted)) else {
            return Ok(());
        };
        let outcome = self.run(&mut portal, false, Some(0)).await;
        self.portals.insert(name.to_owned(), Some(portal));
        outcome.map(drop)
    }

    /// Runs a portal for up to `most` rows. Returns its command tag, or `None` if rows remain.
    pub async fn run_portal(
        &mut self,
        portal: &mut Portal,
        describe: bool,
        most: Option<u64>,
    ) -> Result<Option<String>> {
        if portal.spent {
            let message = "the portal has run to its end, and cannot be run again";
            return Err(SqlError::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message));
        }
        self.agenda.clear();
        let written = portal.statement.clone();
        if portal.cursor.is_none() {
            self.await_node(&written).await?;
        }
        match &*written {
            Statement::Session(parse::Session::Execute { name, args }) => {
                self.substitute(portal, name, args)?
            }
            Statement::Session(
                parse::Session::Fetch { name, .. } | parse::Session::Move { name, .. },
            ) => self.start_bound(name).await?,
            _ => {}
        }
        let tag = self.run(portal, describe, most).await?;
        portal.spent = portal.cursor.is_none();
        self.save_sequences().await?;
        self.adopt_draft().map(|()| tag)
    }
}
