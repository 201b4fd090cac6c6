//! The statements, as they were written.

use std::sync::Arc;
use std::time::Duration;

use sqlparser::ast;
use sqlparser::tokenizer::Location;
use weir_types::SqlError;

use super::words::Options;
use super::{
    Access, Alter, Column, Comment, Constraint, CopyOptions, CreateSchema, CreateSequence, Ksql,
    Query, Truncate,
};

#[derive(Clone, Debug)]
pub enum Statement {
    Rows(Rows),
    /// `INSERT`, `UPDATE` or `DELETE`, or a `WITH` query whose body is one.
    Write(Box<ast::Statement>),
    Truncate(Truncate),
    CreateTable(CreateTable),
    CreateView(CreateView),
    CreateIndex(CreateIndex),
    CreateSchema(CreateSchema),
    CreateSequence(CreateSequence),
    Alter(Alter),
    /// About how a stream or table reads its topic.
    AlterSource {
        noun: Noun,
        name: Name,
        action: SourceAction,
    },
    Comment(Comment),
    Drop(Drop),
    /// About roles, privileges or an owner.
    Access(Access),
    /// `CHECK MATERIALIZED VIEW`.
    Check(Name),
    CopyFrom {
        name: Name,
        columns: Vec<ast::Ident>,
        options: CopyOptions,
    },
    CopyTo {
        rows: Rows,
        options: CopyOptions,
    },
    Explain(Explained),
    Flush,
    /// `BACKUP TO STDOUT`.
    Backup,
    Ksql(Ksql),
    Session(Session),
}

#[derive(Clone, Debug)]
pub enum SourceAction {
    RetryErrors,
    Resume { from: Option<String>, skip: bool },
    Set(Options),
}

#[derive(Clone, Debug)]
pub enum Rows {
    Query(Box<ast::Query>),
    Subscribe(Subscribe),
    /// A `SELECT` with `EMIT`.
    Push(Box<Query>),
    Print {
        topic: String,
        from_beginning: bool,
        /// Every so many records, at least 1.
        interval: Option<u64>,
        limit: Option<u64>,
    },
}

#[derive(Clone, Debug)]
pub struct Subscribe {
    pub to: Subscribed,
    pub snapshot: bool,
    pub progress: bool,
    pub after: Option<u64>,
    pub limit: Option<u64>,
}

#[derive(Clone, Debug)]
pub enum Subscribed {
    Relation(Name),
    /// With its text.
    Query(Box<ast::Query>, String),
}

#[derive(Clone, Debug)]
pub enum Explained {
    Query(Box<ast::Query>),
    NewView(CreateView),
    View(Name),
    /// With `ANALYZE`.
    Running(Name),
    /// A `CreateAs` or an `InsertInto`.
    Ksql(Box<Ksql>),
    Push(Box<Query>),
}

/// The word after `CREATE` or `DROP`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Noun {
    Table,
    Stream,
    /// A stream or, with a primary key, a table on a topic.
    Source,
    Sink,
    Type,
    MaterializedView,
    View,
    Index,
    Sequence,
    Schema,
}

impl Noun {
    pub fn keyword(self) -> &'static str {
        match self {
            Noun::Table => "TABLE",
            Noun::Stream => "STREAM",
            Noun::Source => "SOURCE",
            Noun::Sink => "SINK",
            Noun::Type => "TYPE",
            Noun::MaterializedView => "MATERIALIZED VIEW",
            Noun::View => "VIEW",
            Noun::Index => "INDEX",
            Noun::Sequence => "SEQUENCE",
            Noun::Schema => "SCHEMA",
        }
    }
}

#[derive(Clone, Debug)]
pub struct CreateTable {
    pub noun: Noun,
    pub or_replace: bool,
    /// `CREATE SOURCE STREAM` or `CREATE SOURCE TABLE`.
    pub read_only: bool,
    pub if_not_exists: bool,
    pub name: Name,
    pub columns: Vec<Column>,
    pub constraints: Vec<Constraint>,
    pub(crate) options: Options,
    pub sql: String,
}

#[derive(Clone, Debug)]
pub struct CreateView {
    pub noun: Noun,
    pub or_replace: bool,
    pub if_not_exists: bool,
    pub name: Name,
    pub columns: Vec<ast::Ident>,
    /// In microseconds.
    pub history: Option<i64>,
    pub query: Box<ast::Query>,
    pub query_sql: String,
    pub sql: String,
}

#[derive(Clone, Debug)]
pub struct CreateIndex {
    pub unique: bool,
    pub if_not_exists: bool,
    pub name: Option<Name>,
    pub on: Name,
    pub columns: Vec<Name>,
    pub sql: String,
}

#[derive(Clone, Debug)]
pub struct Drop {
    pub noun: Noun,
    pub if_exists: bool,
    pub names: Vec<Name>,
    pub cascade: bool,
    pub delete_topic: bool,
}

/// A statement about the connection, which reads and writes no data of its own.
#[derive(Clone, Debug)]
pub enum Session {
    Begin {
        read_only: Option<bool>,
    },
    SetTransaction {
        read_only: Option<bool>,
    },
    Commit,
    Rollback,
    Savepoint(String),
    RollbackTo(String),
    Release(String),
    /// With no value, back to the default.
    Set {
        name: String,
        value: Option<String>,
        local: bool,
    },
    /// With no name, all settings.
    Reset(Option<String>),
    Show(String),
    Declare {
        name: String,
        hold: bool,
        binary: bool,
        rows: Rows,
    },
    /// With no count, all rows.
    Fetch {
        name: String,
        count: Option<u64>,
        timeout: Option<Duration>,
    },
    /// With no count, past all rows.
    Move {
        name: String,
        count: Option<u64>,
    },
    /// With no name, all cursors.
    Close(Option<String>),
    Prepare {
        name: String,
        types: Vec<ast::DataType>,
        statement: Arc<Statement>,
    },
    Execute {
        name: String,
        args: Vec<ast::Expr>,
    },
    /// `ANALYZE` or `VACUUM`.
    Maintain {
        tag: &'static str,
        names: Vec<Name>,
    },
    /// One that undoes or adjusts what Weir never has, such as `UNLISTEN`. This is its tag.
    Moot(&'static str),
    DiscardSequences,
    /// With no name, all prepared statements.
    Deallocate(Option<String>),
    DiscardAll,
}

/// A possibly qualified name, folded as PostgreSQL folds it.
#[derive(Clone, Debug)]
pub struct Name {
    pub parts: Vec<String>,
    location: Location,
}

pub(crate) fn fold(ident: &ast::Ident) -> String {
    if ident.quote_style.is_some() { ident.value.clone() } else { ident.value.to_ascii_lowercase() }
}

impl Name {
    pub(crate) fn of<'a>(idents: impl IntoIterator<Item = &'a ast::Ident>) -> Self {
        let mut idents = idents.into_iter().peekable();
        let location = idents.peek().map_or(Location::empty(), |first| first.span.start);
        Self { parts: idents.map(fold).collect(), location }
    }

    pub(crate) fn of_object(name: &ast::ObjectName) -> Self {
        Self::of(name.0.iter().filter_map(ast::ObjectNamePart::as_ident))
    }

    pub fn last(&self) -> &str {
        self.parts.last().map_or("", String::as_str)
    }

    /// Points an error at this name.
    pub fn blame(&self, error: SqlError) -> SqlError {
        error.at(self.location.line, self.location.column)
    }
}

impl std::fmt::Display for Name {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.parts.join("."))
    }
}
