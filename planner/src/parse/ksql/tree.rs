//! ksqlDB's statements, as they were written. Every duration is in milliseconds.

use sqlparser::ast;

use crate::parse::{Constraint, Identity, Name, Options};

#[derive(Clone, Debug)]
pub enum Ksql {
    CreateAs {
        table: bool,
        or_replace: bool,
        if_not_exists: bool,
        name: Name,
        options: Options,
        query: Box<Query>,
        sql: String,
    },
    InsertInto {
        name: Name,
        options: Options,
        query: Box<Query>,
        sql: String,
        /// PostgreSQL's reading of the same text, if it has one.
        once: Option<Box<ast::Statement>>,
    },
    CreateSink {
        if_not_exists: bool,
        name: Name,
        from: Name,
        options: Options,
        sql: String,
    },
    CreateType {
        if_not_exists: bool,
        name: Name,
        ty: ast::DataType,
        sql: String,
    },
    /// With no query, all of them. An unquoted id is folded up.
    Control {
        action: Action,
        query: Option<String>,
    },
    /// The name is in lower case. With no value, `UNDEFINE`.
    Define(String, Option<String>),
    List {
        what: Listed,
        extended: bool,
    },
    Describe {
        name: Name,
        extended: bool,
    },
    /// The name is in lower case.
    DescribeFunction(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Pause,
    Resume,
    Terminate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listed {
    Streams,
    Tables,
    Topics { all: bool },
    Queries,
    Types,
    Functions,
    Properties,
    Variables,
    Sinks,
}

#[derive(Clone, Debug)]
pub struct Column {
    pub definition: ast::ColumnDef,
    pub role: Role,
    /// The text of its `DEFAULT`. Not every tree prints as text that parses to it again.
    pub default: Option<String>,
    /// Its `UNIQUE` and `CHECK`, which are not among the definition's options.
    pub constraints: Vec<Constraint>,
    pub identity: Option<Identity>,
}

/// Where in a record a column is. `PRIMARY KEY` is an option of the definition instead.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Role {
    Value,
    Key,
    Headers,
    Header(String),
}

/// A persistent or push query.
#[derive(Clone, Debug)]
pub struct Query {
    pub select: Vec<ast::SelectItem>,
    pub from: Source,
    pub joins: Vec<Join>,
    pub window: Option<Window>,
    pub filter: Option<ast::Expr>,
    pub group_by: Vec<ast::Expr>,
    pub partition_by: Vec<ast::Expr>,
    pub having: Option<ast::Expr>,
    pub emit: Option<Emit>,
    pub limit: Option<u64>,
    pub sql: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Emit {
    Changes,
    Final,
}

#[derive(Clone, Debug)]
pub struct Source {
    pub name: Name,
    pub alias: Option<String>,
    /// `TO_STREAM(name)`: a table's changes, read as events.
    pub as_stream: bool,
}

#[derive(Clone, Debug)]
pub struct Join {
    pub kind: JoinKind,
    pub source: Source,
    pub within: Option<Within>,
    pub on: ast::Expr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JoinKind {
    Inner,
    Left,
    Right,
    Full,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Within {
    pub before: i64,
    pub after: i64,
    pub grace: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub shape: Shape,
    pub retention: Option<i64>,
    pub grace: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Tumbling { size: i64 },
    Hopping { size: i64, advance: i64 },
    Session { gap: i64 },
}
