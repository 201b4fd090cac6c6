//! The columns that an expression can name.

use itertools::Itertools;
use weir_types::{Result, SqlError, SqlState};

use super::{schema_in, suggest};
use crate::expr::Expr;
use crate::parse::Name;
use crate::plan::Column;

#[derive(Clone, Default)]
pub struct Scope<'a> {
    pub items: Vec<Item>,
    /// For each table that has a key: that key's ids, and all its columns, which the key settles.
    pub keys: Vec<(Vec<usize>, Vec<Column>)>,
    /// The tables in `FROM`, each with its schema if it is a relation with no alias.
    pub schemas: Vec<(String, Option<String>)>,
    /// A bigint that grows as rows arrive, for the aggregates that go by that.
    pub arrival: Option<Expr>,
    pub outer: Option<&'a Scope<'a>>,
}

#[derive(Clone)]
pub struct Item {
    pub table: Option<String>,
    pub name: String,
    pub column: Column,
    /// `USING` has merged it with another, so only its table's name reaches it.
    pub merged: bool,
    pub role: Role,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Column,
    /// A pseudo-column: `*` leaves it out, and any other column of its name comes first.
    Hidden,
    /// A function's only column, for which its table's name stands too.
    Scalar,
    /// No name reaches it. It is NULL where an outer join has padded its table.
    Presence,
}

fn missing_table(table: &str) -> SqlError {
    let message = format!("missing FROM-clause entry for table \"{table}\"");
    SqlError::new(SqlState::UNDEFINED_TABLE, message)
}

impl<'a> Scope<'a> {
    pub fn within(outer: Option<&'a Scope<'a>>) -> Self {
        Self { outer, ..Self::default() }
    }

    pub fn add(&mut self, table: Option<&str>, columns: &[Column]) {
        let item = |column: &Column| Item {
            table: table.map(str::to_owned),
            name: column.name.to_string(),
            column: column.clone(),
            merged: false,
            role: Role::Column,
        };
        self.items.extend(columns.iter().map(item));
    }

    pub fn add_hidden(&mut self, table: Option<&str>, columns: &[Column]) {
        let first = self.items.len();
        self.add(table, columns);
        self.items[first..].iter_mut().for_each(|item| item.role = Role::Hidden);
    }

    /// Adds the columns of the next table in `FROM`.
    pub fn append(&mut self, mut other: Scope) -> Result<()> {
        let twice = |table: &str| {
            let message = format!("table name \"{table}\" specified more than once");
            SqlError::new(SqlState::DUPLICATE_ALIAS, message)
        };
        let pairs = self.schemas.iter().cartesian_product(&other.schemas);
        let namesakes: Vec<_> =
            pairs.filter(|(a, b)| a.0 == b.0).map(|(a, b)| (a.clone(), b.1.clone())).collect();
        for ((table, ours), theirs) in namesakes {
            let Some((ours, theirs)) = ours.zip(theirs).filter(|(a, b)| a != b) else {
                return Err(twice(table.as_str()));
            };
            self.qualify(&ours, &table);
            other.qualify(&theirs, &table);
        }
        let mut tables = other.items.iter().filter_map(|item| item.table.as_deref());
        if let Some(table) = tables.find(|table| self.has_table(table)) {
            return Err(twice(table));
        }
        self.schemas.extend(other.schemas);
        self.items.extend(other.items);
        self.keys.extend(other.keys);
        Ok(())
    }

    /// Relations of different schemas may have one name, and then each goes by `schema.table`.
    fn qualify(&mut self, schema: &str, table: &str) {
        for item in self.items.iter_mut().filter(|item| item.table.as_deref() == Some(table)) {
            item.table = Some(format!("{schema}.{table}"));
        }
    }

    fn has_table(&self, table: &str) -> bool {
        self.items.iter().any(|item| item.table.as_deref() == Some(table))
    }

    /// What `*` or `table.*` stands for.
    pub fn visible(&self, table: Option<&str>) -> impl Iterator<Item = &Item> {
        self.reachable(table).filter(|item| item.role != Role::Hidden)
    }

    fn reachable(&self, table: Option<&str>) -> impl Iterator<Item = &Item> {
        self.items.iter().filter(move |item| {
            item.role != Role::Presence
                && if table.is_some() { item.table.as_deref() == table } else { !item.merged }
        })
    }

    /// The column of one of this query's tables that has a role.
    pub fn playing(&self, table: &str, role: Role) -> Option<&Column> {
        let plays = |item: &&Item| item.role == role && item.table.as_deref() == Some(table);
        self.items.iter().find(plays).map(|item| &item.column)
    }

    /// Whether a bare name reaches a column, of this query or an outer one.
    pub fn has_column(&self, name: &str) -> bool {
        self.levels().any(|scope| scope.visible(None).any(|item| item.name == name))
    }

    /// A column of this query alone.
    pub fn find(&self, table: Option<&str>, name: &str) -> Result<Option<&Item>> {
        let hidden = self.visible(table).all(|item| item.name != name);
        let mut found = self
            .reachable(table)
            .filter(|item| item.name == name && (item.role == Role::Hidden) == hidden);
        match (found.next(), found.next()) {
            (Some(_), Some(_)) => Err(SqlError::new(
                SqlState::AMBIGUOUS_COLUMN,
                format!("column reference \"{name}\" is ambiguous"),
            )),
            (found, _) => Ok(found),
        }
    }

    fn levels(&self) -> impl Iterator<Item = &Scope<'a>> {
        std::iter::successors(Some(self), |scope| scope.outer)
    }

    /// The innermost query that has this table.
    pub fn of_table(&self, table: &str) -> Result<&Scope<'a>> {
        self.levels().find(|scope| scope.has_table(table)).ok_or_else(|| missing_table(table))
    }

    /// As `of_table`, for a name that may have a schema. Also gives what the table goes by.
    pub fn of_qualified(&self, name: &[String]) -> Result<(&Scope<'a>, String)> {
        let (schema, table) = (schema_in(name)?, name.last().map_or("", String::as_str));
        for scope in self.levels() {
            let known = || scope.schemas.iter().filter(|known| known.0 == table);
            let count = known().count();
            match schema {
                Some(_) if count > 0 && known().all(|known| known.1.as_deref() != schema) => {}
                Some(schema) if count > 1 => return Ok((scope, format!("{schema}.{table}"))),
                None if count > 1 => {
                    let message = format!("table reference \"{table}\" is ambiguous");
                    return Err(SqlError::new(SqlState("42P09"), message));
                }
                _ if scope.has_table(table) => return Ok((scope, table.to_owned())),
                _ => {}
            }
        }
        Err(missing_table(table))
    }

    pub fn resolve(&self, name: &Name) -> Result<Column> {
        let (first, label) = match name.parts.as_slice() {
            [] | [_] => (self, None),
            [table @ .., _] => self.of_qualified(table).map(|found| (found.0, Some(found.1)))?,
        };
        let table = label.as_deref();
        for scope in first.levels().take(if table.is_some() { 1 } else { usize::MAX }) {
            if let Some(item) = scope.find(table, name.last())? {
                return Ok(item.column.clone());
            }
        }
        if table.is_none()
            && let Ok(scope) = self.of_table(name.last())
        {
            return scope.playing(name.last(), Role::Scalar).cloned().ok_or_else(|| {
                SqlError::unsupported(format!("the whole row \"{name}\" as a value"))
                    .with_hint(format!("Name its columns, or use to_jsonb({name})."))
            });
        }
        let shown = if table.is_some() { name.to_string() } else { format!("\"{name}\"") };
        let error =
            SqlError::new(SqlState::UNDEFINED_COLUMN, format!("column {shown} does not exist"));
        Err(suggest(
            error,
            "column",
            name.last(),
            first.visible(table).map(|item| item.name.as_str()),
        ))
    }
}
