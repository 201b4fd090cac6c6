//! One connection's state, and what its statements do.
//!
//! Everything that a statement waits for goes through [`Link::wait`], so it can be interrupted.

mod access;
mod alteration;
mod analysis;
mod backup;
mod constraint;
mod control;
mod cursor;
mod definition;
mod formation;
mod functions;
mod idle;
mod ksql;
mod lookup;
mod prepared;
mod read;
mod removal;
mod retype;
mod savepoint;
mod sequence;
mod settings;
mod sizes;
mod source;
mod transaction;
mod truncate;
mod unique;
mod write;

pub use access::assumed;
pub use functions::Agenda;
pub use settings::Settings;

use std::collections::HashMap;
use std::sync::Arc;
use weir_planner::catalog::{Catalog, Relation, RelationId};
use weir_planner::expr::HostBody;

use weir_dataflow::Committed;
use weir_planner::bind::{self, Binder, Origins, Parameters};
use weir_planner::parse::{self, Explained, Rows, Statement};
use weir_types::{Dialect, Field, Result, SqlError, SqlState, Type, Zone};

use self::cursor::{Cursor, Patience};
use self::lookup::Memo;
use self::savepoint::Savepoints;
use self::sequence::Drawn;
use self::transaction::Transaction;
use self::write::Written;
use crate::database::{Database, Locks, Presence, Seat};
use crate::protocol::{Encoding, Link, STALE_PLAN};
use crate::push;

pub struct Session {
    database: Arc<Database>,
    seat: Seat,
    pub link: Link,
    agenda: Arc<Agenda>,
    drawn: Arc<parking_lot::Mutex<Drawn>>,
    pub presence: Presence,
    pub settings: Settings,
    transaction: Transaction,
    savepoints: Savepoints,
    pub prepared: HashMap<String, Prepared>,
    templates: HashMap<String, Memo>,
    /// Cursors too. `None` for an empty statement, or while the portal is running.
    pub portals: HashMap<String, Option<Portal>>,
}

#[derive(Clone)]
pub struct Prepared {
    /// `None` if it is empty.
    pub statement: Option<Arc<Statement>>,
    pub types: Vec<Type>,
    /// The types as the client knows them.
    pub oids: Vec<u32>,
    pub fields: Option<Arc<[Field]>>,
    pub origins: Origins,
    /// As `pg_stat_activity` shows it.
    pub text: Arc<str>,
    memo: Memo,
}

/// A statement with its parameters' values and, once it has started, its remaining rows.
pub struct Portal {
    statement: Arc<Statement>,
    parameters: Parameters,
    pub formats: Vec<i16>,
    /// Its prepared statement's.
    pub text: Arc<str>,
    /// That statement's too, until the portal starts.
    memo: Option<Memo>,
    /// The columns that the client has been told to expect.
    fields: Option<Arc<[Field]>>,
    origins: Origins,
    cursor: Option<Cursor>,
    /// Its statement has run, and has no rows to go on with.
    spent: bool,
    /// It is a `BINARY` cursor.
    binary: bool,
    /// It outlives its transaction.
    hold: bool,
    /// How many savepoints the connection had made when its rows were opened.
    savepoints: u64,
}

impl Portal {
    pub fn new(statement: Arc<Statement>, parameters: Parameters, formats: Vec<i16>) -> Self {
        let (fields, origins, cursor, spent, binary, hold, savepoints) = Default::default();
        Self {
            statement,
            parameters,
            formats,
            text: Arc::default(),
            memo: None,
            fields,
            origins,
            cursor,
            spent,
            binary,
            hold,
            savepoints,
        }
    }

    pub fn described_as(self, fields: Option<Arc<[Field]>>, origins: Origins) -> Self {
        Self { fields, origins, ..self }
    }
}

impl bind::Session for Session {
    fn dialect(&self) -> Dialect {
        self.settings.dialect()
    }

    fn zone(&self) -> Zone {
        self.settings.zone()
    }

    fn role(&self) -> RelationId {
        self.current_role()
    }

    fn latest_catalog(&self) -> Option<Arc<Catalog>> {
        Some(self.database.hub.catalog())
    }

    fn search_path(&self, catalog: &Catalog) -> Vec<RelationId> {
        catalog.search_path(self.settings.search_path(), bind::Session::role(self))
    }

    fn functions(&self, name: &str) -> Vec<bind::HostFunction> {
        let mut functions = self.connection_functions(name);
        functions.extend(self.size_functions(name));
        functions
    }

    fn next_value(&self, sequence: &Relation) -> HostBody {
        self.column_values(sequence)
    }

    fn now(&self) -> i64 {
        self.transaction.began()
    }

    fn user(&self) -> &str {
        &self.settings.user
    }

    fn setting(&self, name: &str) -> Result<String> {
        Ok(self.settings.get(name)?.1)
    }
}

fn text_column(name: &str) -> Vec<Field> {
    vec![Field::new(name, Type::Text)]
}

/// Columns, and the fields of the structs in them, named as a dialect shows them.
fn spelled(fields: &[Field], dialect: Dialect) -> Vec<Field> {
    let spell = |field: &Field| Field::new(dialect.spell(&field.name), field.ty.spelled(dialect));
    fields.iter().map(spell).collect()
}

const PLAN_COLUMN: &str = "QUERY PLAN";

/// The errors that `IF NOT EXISTS` passes over: for a relation, a type and a schema.
const DUPLICATES: [SqlState; 3] = [SqlState::DUPLICATE_TABLE, SqlState("42710"), SqlState("42P06")];

impl Session {
    pub fn new(
        database: Arc<Database>,
        mut link: Link,
        mut settings: Settings,
        seat: Seat,
    ) -> Self {
        let catalog = database.hub.catalog();
        let is_superuser =
            catalog.role_named(&settings.user).is_some_and(|role| catalog.is_superuser(role.id));
        settings.fix_switch("is_superuser", is_superuser);
        settings.fix_switch("in_hot_standby", database.is_replica);
        settings.fix("max_connections", &database.logins.most.to_string());
        let agenda = Arc::new(Agenda::new(Locks::new(database.hub.clone())));
        (link.agenda, link.memory) = (Some(agenda.clone()), Some(database.queries.reserve()));
        let presence = database.backends.enter(
            link.pid,
            seat.role,
            link.peer,
            link.canceller.clone(),
            link.terminator.clone(),
        );
        let transaction = Transaction::new(&database);
        Self {
            database,
            seat,
            link,
            agenda,
            drawn: Arc::default(),
            presence,
            settings,
            transaction,
            savepoints: Savepoints::default(),
            prepared: HashMap::new(),
            templates: HashMap::new(),
            portals: HashMap::new(),
        }
    }

    fn binder<'a>(&'a self, at: &'a Committed, parameters: &Parameters) -> Binder<'a> {
        Binder::new(&at.catalog, self, parameters.clone())
    }

    pub fn prepared(&self, name: &str) -> Result<&Prepared> {
        let missing = || {
            SqlError::new(
                SqlState::INVALID_SQL_STATEMENT_NAME,
                format!("prepared statement \"{name}\" does not exist"),
            )
        };
        self.prepared.get(name).ok_or_else(missing)
    }

    pub fn portal(&self, name: &str) -> Result<&Option<Portal>> {
        self.portals.get(name).ok_or_else(|| {
            SqlError::new(
                SqlState::INVALID_CURSOR_NAME,
                format!("cursor \"{name}\" does not exist"),
            )
        })
    }

    pub fn check_portal_is_free(&self, name: &str) -> Result<()> {
        match self.portals.contains_key(name) {
            true => Err(SqlError::new(
                SqlState::DUPLICATE_CURSOR,
                format!("cursor \"{name}\" already exists"),
            )),
            false => Ok(()),
        }
    }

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

    /// Starts a portal's statement, or goes on with it.
    async fn run(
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

    fn encoding(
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
    async fn command(&mut self, statement: &Statement, parameters: &Parameters) -> Result<String> {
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

    fn notice(&mut self, code: SqlState, message: String) {
        let severity = if code.0.starts_with("00") || DUPLICATES.contains(&code) {
            "NOTICE"
        } else {
            "WARNING"
        };
        if self.settings.wants(severity) {
            self.link.report(&SqlError::new(code, message), severity, None);
        }
    }
}
