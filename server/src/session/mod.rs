//! One connection's state, which the modules below act on.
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
mod description;
mod dispatch;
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

use weir_dataflow::Committed;
use weir_planner::bind::{self, Binder, Origins, Parameters};
use weir_planner::catalog::{Catalog, Relation, RelationId};
use weir_planner::expr::HostBody;
use weir_planner::parse::Statement;
use weir_types::{Dialect, Field, Result, SqlError, SqlState, Type, Zone};

use self::cursor::Cursor;
use self::lookup::Memo;
use self::savepoint::Savepoints;
use self::sequence::Drawn;
use self::transaction::Transaction;
use crate::database::{Database, Locks, Presence, Seat};
use crate::protocol::Link;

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
