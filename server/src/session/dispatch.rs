//! Hands each kind of statement to the code that runs it, and sends its rows.

use weir_planner::bind::Parameters;
use weir_planner::parse::{self, Statement};
use weir_types::{Field, Result, SqlError, SqlState};

use super::cursor::{Cursor, Patience};
use super::write::Written;
use super::{PLAN_COLUMN, Portal, Session, ksql};
use crate::protocol::{Encoding, STALE_PLAN};

impl Session {
    /// Starts a portal's statement, or goes on with it.
    pub(super) async fn run(
        &mut self,
        portal: &mut Portal,
        describe: bool,
        most: Option<u64>,
    ) -> Result<Option<String>> {
        let statement = portal.statement.clone();
        self.check_not_aborted(&statement)?;
        self.check_statement(&statement)?;
        self.begin_statement();
        if portal.cursor.is_none() {
            portal.savepoints = self.savepoints.made;
        }
        if let Some(tag) = self.look_up(portal, describe, most)? {
            return Ok(Some(tag));
        }
        let parameters = &portal.parameters;
        let cursor = match (portal.cursor.take(), &*statement) {
            (Some(cursor), _) => cursor,
            (_, Statement::Rows(rows)) => self.open(rows, parameters).await?,
            (_, Statement::Write(write)) => match self.change_rows(write, parameters).await? {
                Written::Tag(tag) => return Ok(Some(tag)),
                Written::Rows(cursor) => cursor.spelled(self.settings.dialect()),
            },
            (_, Statement::Check(name)) => self.audit(name).await?.spelled(self.settings.dialect()),
            (_, Statement::Ksql(listing)) if let Some(fields) = ksql::listed_fields(listing) => {
                self.list(listing, fields).await?.spelled(self.settings.dialect())
            }
            (_, Statement::Explain(explained)) => {
                Cursor::of_lines("EXPLAIN", PLAN_COLUMN, self.explain(explained, parameters).await?)
            }
            (_, Statement::Session(parse::Session::Show(name))) => {
                let (fields, rows) = self.settings.show(name)?;
                Cursor::of_rows("SHOW", fields, rows)
            }
            (_, Statement::Session(parse::Session::Move { name, count })) => {
                return self.skip(name, *count).await.map(Some);
            }
            (_, Statement::Session(parse::Session::Fetch { name, count, timeout })) => {
                return self.fetch(name, *count, *timeout, portal, describe).await.map(Some);
            }
            (_, other) => return self.command_in_turn(other, parameters).await.map(Some),
        };
        let cursor = portal.cursor.insert(cursor);
        let encoding =
            self.encoding(cursor, portal.fields.as_deref(), &portal.formats, describe)?;
        let (sent, ended) = cursor
            .send(
                &mut self.link,
                &encoding,
                most,
                if most.is_some() { Patience::FirstRow } else { Patience::Endless },
            )
            .await
            // It may outlive the failure, and must not then seem merely to have ended.
            .inspect_err(|_| portal.spent = true)?;
        Ok(ended.then(|| cursor.tag(sent)))
    }

    pub(super) fn encoding(
        &mut self,
        cursor: &Cursor,
        promised: Option<&[Field]>,
        formats: &[i16],
        describe: bool,
    ) -> Result<Encoding> {
        if promised.is_some_and(|promised| {
            !promised
                .iter()
                .map(|field| field.ty.oid())
                .eq(cursor.fields.iter().map(|field| field.ty.oid()))
        }) {
            return Err(SqlError::new(SqlState::FEATURE_NOT_SUPPORTED, STALE_PLAN)
                .with_hint("Prepare the statement again."));
        }
        let (fields, origins) = (cursor.fields.clone(), cursor.origins.clone());
        let encoding = Encoding::rows(fields, origins, formats, self.settings.zone())?;
        if describe {
            encoding.describe(&mut self.link);
        }
        Ok(encoding)
    }

    /// Runs a statement that returns no rows.
    pub(super) async fn command(
        &mut self,
        statement: &Statement,
        parameters: &Parameters,
    ) -> Result<String> {
        match statement {
            Statement::Truncate(truncate) => self.truncate(truncate).await,
            Statement::CopyFrom { name, columns, options } => {
                self.copy_from(name, columns, options).await
            }
            Statement::CopyTo { rows, options } => {
                let mut cursor = self.open(rows, parameters).await?;
                let encoding =
                    Encoding::copy(cursor.fields.clone(), options.clone(), self.settings.zone())?;
                encoding.describe(&mut self.link);
                let (sent, _) =
                    cursor.send(&mut self.link, &encoding, None, Patience::Endless).await?;
                encoding.end_copy(&mut self.link);
                Ok(format!("COPY {sent}"))
            }
            Statement::CreateTable(create) => {
                self.create(create.noun, create.if_not_exists, |binder| binder.create_table(create))
                    .await
            }
            Statement::CreateView(create) => {
                self.create(create.noun, create.if_not_exists, |binder| binder.create_view(create))
                    .await
            }
            Statement::CreateIndex(create) => {
                self.create(parse::Noun::Index, create.if_not_exists, |binder| {
                    binder.create_index(create)
                })
                .await
            }
            Statement::Access(statement) => self.change_access(statement).await,
            Statement::CreateSchema(create) => {
                self.create(parse::Noun::Schema, create.if_not_exists, |binder| {
                    binder.create_schema(create)
                })
                .await
            }
            Statement::CreateSequence(create) => {
                self.create(parse::Noun::Sequence, create.if_not_exists, |binder| {
                    binder.create_sequence(create)
                })
                .await
            }
            Statement::Alter(alter) => self.alter(alter).await,
            Statement::AlterSource { noun, name, action } => {
                self.alter_source(*noun, name, action).await
            }
            Statement::Comment(comment) => self.comment(comment).await,
            Statement::Drop(drop) => self.drop_relations(drop).await,
            Statement::Ksql(statement) => self.ksql_command(statement, parameters).await,
            Statement::Backup => self.back_up().await,
            Statement::Flush => {
                self.catch_up().await?;
                self.link.wait(self.database.flush()).await.map(|()| "FLUSH".to_owned())
            }
            Statement::Session(statement) => {
                self.control(statement, parameters).await.map(str::to_owned)
            }
            Statement::Rows(_)
            | Statement::Write(_)
            | Statement::Explain(_)
            | Statement::Check(_) => Err(SqlError::internal("rows where none are due")),
        }
    }
}
