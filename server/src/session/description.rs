//! What a statement takes and gives, found without running it.

use std::sync::Arc;

use weir_planner::bind::{Binder, Origins, Parameters};
use weir_planner::parse::{self, Explained, Rows, Statement};
use weir_types::{Field, Result, Type};

use super::{PLAN_COLUMN, Portal, Session, formation, ksql, spelled, text_column};
use crate::push;

impl Session {
    /// A portal's columns. Those of a `FETCH` are its cursor's, whatever that is by now.
    pub fn columns_of(&self, portal: &Portal) -> (Option<Arc<[Field]>>, Origins) {
        let source = match &*portal.statement {
            Statement::Session(parse::Session::Fetch { name, .. }) => {
                self.portals.get(name).and_then(Option::as_ref)
            }
            _ => Some(portal),
        };
        source.map(|source| (source.fields.clone(), source.origins.clone())).unwrap_or_default()
    }

    fn cursor_fields(&self, name: &str) -> Option<Arc<[Field]>> {
        self.portals.get(name)?.as_ref()?.fields.clone()
    }

    /// A statement's parameter types, given those declared, and its result's columns.
    pub fn describe(
        &self,
        statement: &Statement,
        types: Vec<Type>,
    ) -> Result<(Vec<Type>, Option<Vec<Field>>, Origins)> {
        self.check_not_aborted(statement)?;
        let catalog = match formation::is_local(statement) {
            true => self.database.hub.catalog(),
            false => self.transaction.peek(&self.database)?.catalog.clone(),
        };
        let mut binder = Binder::new(&catalog, self, Parameters { types, values: None });
        let mut columns = |rows: &Rows| match rows {
            Rows::Query(query) => binder.query(query).map(|query| query.fields),
            Rows::Subscribe(subscribe) => {
                binder.subscribed(&subscribe.to).map(|relation| push::fields(&relation))
            }
            Rows::Push(query) => binder.push(query).map(|push| push.relation.visible().to_vec()),
            Rows::Print { .. } => Ok(ksql::printed_fields()),
        };
        let shown = |fields: Vec<Field>| spelled(&fields, self.settings.dialect());
        let mut origins = Origins::default();
        let fields = match statement {
            Statement::Rows(Rows::Query(query)) => {
                let query = binder.query(query)?;
                origins = query.origins;
                Some(shown(query.fields))
            }
            Statement::Rows(rows) => Some(shown(columns(rows)?)),
            Statement::CopyTo { rows, .. }
            | Statement::Session(parse::Session::Declare { rows, .. }) => {
                columns(rows).map(|_| None)?
            }
            Statement::Write(write) => binder.write(write)?.returning.map(|query| {
                origins = query.origins;
                shown(query.fields)
            }),
            Statement::Explain(Explained::Query(query)) => {
                binder.query(query).map(|_| Some(text_column(PLAN_COLUMN)))?
            }
            Statement::Explain(Explained::Push(query)) => {
                binder.push(query).map(|_| Some(text_column(PLAN_COLUMN)))?
            }
            Statement::Ksql(statement) => {
                if let Some(write) = ksql::ordinary_write(statement, &binder) {
                    binder.write(write)?;
                }
                ksql::listed_fields(statement).map(shown)
            }
            Statement::Explain(_) => Some(text_column(PLAN_COLUMN)),
            Statement::Check(name) => Some(shown(binder.materialized(name)?.audit_fields())),
            Statement::Session(parse::Session::Show(name)) => Some(self.settings.show(name)?.0),
            Statement::Session(parse::Session::Execute { name, .. }) => {
                let prepared = self.prepared(name)?;
                origins = prepared.origins.clone();
                prepared.fields.as_deref().map(<[Field]>::to_vec)
            }
            Statement::Session(parse::Session::Fetch { name, .. }) => {
                self.cursor_fields(name).map(|fields| fields.to_vec())
            }
            _ => None,
        };
        Ok((binder.parameter_types(), fields, origins))
    }
}
