//! The tables, and random writes to them. Values are few, so that rows match and tie.

use super::expr::{Column, Generator, Kind, list};

/// About as many rows as a table has.
pub const ROWS: usize = 14;

pub struct Table {
    pub name: &'static str,
    /// How many leading columns are the primary key.
    key: usize,
    columns: &'static [(&'static str, &'static str, Kind)],
}

pub const TABLES: [Table; 3] = [
    Table {
        name: "items",
        key: 1,
        columns: &[
            ("id", "int", "int"),
            ("k", "int", "int"),
            ("stock", "bigint", "big"),
            ("price", "numeric(8, 2)", "money"),
            ("weight", "float8", "float"),
            ("title", "text", "text"),
            ("sold", "bool", "bool"),
            ("added", "date", "date"),
            ("sizes", "int[]", "ints"),
        ],
    },
    Table {
        name: "events",
        key: 2,
        columns: &[
            ("k", "int", "int"),
            ("seq", "smallint", "int"),
            ("n", "smallint", "int"),
            ("fee", "numeric(8, 2)", "money"),
            ("amount", "numeric", "decimal"),
            ("tag", "varchar(8)", "text"),
            ("seen", "timestamp", "stamp"),
            ("took", "interval", "span"),
            ("doc", "jsonb", "json"),
        ],
    },
    Table {
        name: "marks",
        key: 0,
        columns: &[
            ("k", "int", "int"),
            ("who", "text", "text"),
            ("score", "numeric", "decimal"),
            ("ratio", "float8", "float"),
        ],
    },
];

/// Something that `FROM` can name.
#[derive(Clone)]
pub struct Relation {
    pub name: String,
    pub columns: Vec<Column>,
    /// Rows that are equal in so many leading columns are equal in all.
    pub identity: usize,
    /// An estimate.
    pub rows: usize,
}

pub fn relations() -> Vec<Relation> {
    let relation = |table: &Table| Relation {
        name: table.name.to_owned(),
        columns: table.scope(),
        identity: if table.key == 0 { table.columns.len() } else { table.key },
        rows: ROWS,
    };
    TABLES.iter().map(relation).collect()
}

impl Table {
    fn scope(&self) -> Vec<Column> {
        self.columns.iter().map(|&(name, _, kind)| Column { sql: name.to_owned(), kind }).collect()
    }

    pub fn create(&self) -> String {
        let mut parts: Vec<_> =
            self.columns.iter().map(|(name, sql_type, _)| format!("{name} {sql_type}")).collect();
        if self.key > 0 {
            parts.push(format!("PRIMARY KEY ({})", list(&self.scope()[..self.key])));
        }
        format!("CREATE TABLE {} ({})", self.name, parts.join(", "))
    }
}

impl Generator {
    pub fn index(&mut self, name: &str, columns: &[Column]) -> String {
        let mut columns: Vec<_> =
            columns.iter().filter(|column| column.kind != "json").cloned().collect();
        self.rng.shuffle(&mut columns);
        columns.truncate(self.rng.usize(1..=2));
        format!("CREATE INDEX ON {name} ({})", list(&columns))
    }

    fn value(&mut self, table: &Table, at: usize) -> String {
        if at < table.key {
            self.rng.usize(..if table.key == 1 { 20 } else { 5 }).to_string()
        } else if self.chance(15) {
            "NULL".to_owned()
        } else {
            self.form(table.columns[at].2, "literal", &[], 0)
        }
    }

    /// It may repeat a key.
    pub fn insert(&mut self, table: &Table) -> String {
        let values: Vec<_> = (0..table.columns.len()).map(|at| self.value(table, at)).collect();
        let copies = if table.key == 0 && self.chance(25) { 2 } else { 1 };
        let rows = vec![format!("({})", values.join(", ")); copies];
        format!("INSERT INTO {} VALUES {}", table.name, rows.join(", "))
    }

    /// An update or a delete. It may repeat a key, but only whatever the order of the rows.
    pub fn change(&mut self, table: &Table) -> String {
        self.fuel = 0;
        let (name, scope) = (table.name, table.scope());
        let at = self.rng.usize(..scope.len());
        let (column, value) = (&scope[at].sql, self.value(table, at));
        let few = format!("{} = {}", scope[0].sql, self.rng.usize(..5));
        let some = self.condition(&scope);
        match self.rng.u32(..20) {
            0 => format!("DELETE FROM {name} WHERE {some}"),
            1..4 => format!("DELETE FROM {name} WHERE {few}"),
            4..7 => format!("DELETE FROM {name} WHERE {column} = {value}"),
            7..10 => format!("UPDATE {name} SET {column} = {value} WHERE {some} AND k % 2 = 0"),
            10..12 if table.key < 2 => format!("UPDATE {name} SET k = (k + 1) % 5 WHERE {some}"),
            _ => format!("UPDATE {name} SET {column} = {value} WHERE {few}"),
        }
    }
}
