//! What ksqlDB calls a result column that has no alias.

use itertools::Itertools;
use sqlparser::ast::{self, BinaryOperator};
use weir_types::Dialect;

use crate::bind::expr::unnested;
use crate::bind::scope::{Item, Scope};
use crate::parse::{Name, fold};

/// Names the columns of one query, in order. The names are as Weir stores them, folded down.
pub struct Namer {
    dialect: Dialect,
    /// The sources' columns, each with its table.
    sources: Vec<(Option<String>, String)>,
    /// The names made up so far.
    given: Vec<String>,
}

impl Namer {
    pub fn new(scope: &Scope, dialect: Dialect) -> Self {
        let sources = scope.items.iter().map(|item| (item.table.clone(), item.name.clone()));
        Self { dialect, sources: sources.collect(), given: Vec::new() }
    }

    /// The name of an expression that is listed by itself.
    pub fn expression(&mut self, syntax: &ast::Expr) -> String {
        match unnested(syntax) {
            ast::Expr::Identifier(ident) => fold(ident),
            ast::Expr::CompoundIdentifier(idents) => {
                let name = Name::of(idents);
                self.column(name.parts.iter().nth_back(1).map(String::as_str), name.last())
            }
            ast::Expr::BinaryOp { op: BinaryOperator::Arrow, right, .. } => match &**right {
                ast::Expr::Identifier(field) => self.field(&fold(field)),
                _ => self.generated(),
            },
            _ => self.generated(),
        }
    }

    /// A column that is listed by itself has its table's name too if another table has its own.
    pub fn column(&self, table: Option<&str>, name: &str) -> String {
        let shared = self.tables(|column| column == name) > 1;
        self.prefixed(table.filter(|_| shared), name)
    }

    /// A column that `*` stands for has its table's name too in a join.
    pub fn starred(&self, item: &Item) -> String {
        let joined = self.tables(|_| true) > 1;
        self.prefixed(item.table.as_deref().filter(|_| joined), &item.name)
    }

    /// A struct's field: `f`, or else `f_1` and so on.
    pub fn field(&mut self, name: &str) -> String {
        self.first_free(|number| match number {
            0 => name.to_owned(),
            _ => format!("{name}_{number}"),
        })
    }

    /// The next of `ksql_col_0`, `ksql_col_1` and so on.
    pub fn generated(&mut self) -> String {
        self.first_free(|number| format!("ksql_col_{number}"))
    }

    fn first_free(&mut self, numbered: impl Fn(usize) -> String) -> String {
        let taken = || self.sources.iter().map(|source| &source.1).chain(&self.given);
        let name = (0..).map(numbered).find(|name| !taken().any(|other| other == name));
        self.given.push_mut(name.unwrap_or_default()).clone()
    }

    /// How many tables have a column whose name passes `test`.
    fn tables(&self, test: impl Fn(&str) -> bool) -> usize {
        let having = self.sources.iter().filter(|source| test(&source.1));
        having.filter_map(|source| source.0.as_ref()).unique().count()
    }

    /// The parts are joined as they are shown, since together they may be of mixed case.
    fn prefixed(&self, table: Option<&str>, name: &str) -> String {
        let shown = table.into_iter().chain([name]).map(|part| self.dialect.spell(part)).join("_");
        self.dialect.spell(&shown)
    }
}
