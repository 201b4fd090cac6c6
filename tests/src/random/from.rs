//! Random `FROM` and `WHERE` clauses.

use super::expr::{Column, Generator, list};
use super::query::Query;
use super::tables::{Relation, TABLES};

/// No join is made whose estimate is more, nor one above a quarter of it in a subquery.
const MOST_ROWS: usize = 300;

pub struct Source {
    pub sql: String,
    pub columns: Vec<Column>,
    /// Rows that are equal in these are equal in all.
    pub identity: Vec<Column>,
    /// An estimate.
    pub rows: usize,
}

impl Source {
    fn join(&mut self, operator: &str, right: Source, condition: &str, rows: usize) {
        self.sql = format!("{}{operator} {}{condition}", self.sql, right.sql);
        self.columns.extend(right.columns);
        self.identity.extend(right.identity);
        self.rows = rows;
    }
}

impl Generator {
    pub fn aliased(&mut self, relation: &Relation) -> Source {
        let alias = self.name('t');
        let qualify =
            |column: &Column| Column { sql: format!("{alias}.{}", column.sql), kind: column.kind };
        let columns: Vec<_> = relation.columns.iter().map(qualify).collect();
        Source {
            sql: format!("{} AS {alias}", relation.name),
            identity: columns[..relation.identity].to_vec(),
            columns,
            rows: relation.rows,
        }
    }

    pub fn derived(&mut self, query: &Query) -> Source {
        self.aliased(&query.named(format!("({})", query.sql)))
    }

    fn table(&mut self) -> Source {
        let relation = self.relations[self.rng.usize(..TABLES.len())].clone();
        self.aliased(&relation)
    }

    fn source(&mut self, outer: &[Column]) -> Source {
        let last = self.relations[self.relations.len() - 1].clone();
        if last.name.starts_with('w') && self.chance(60) {
            self.aliased(&last)
        } else if self.nest(35) {
            let kinds = self.kinds();
            let query = self.query(&kinds, outer);
            self.derived(&query)
        } else if self.chance(20) {
            let relation = self.relations[self.rng.usize(..self.relations.len())].clone();
            self.aliased(&relation)
        } else if self.chance(3) {
            let columns = self.columns(&["int", "text"]);
            let name = format!(
                "(SELECT * FROM (VALUES (1, 'a'), (2, 'b'), (2, NULL)) AS pairs ({}))",
                list(&columns)
            );
            self.aliased(&Relation { name, columns, identity: 2, rows: 3 })
        } else {
            self.table()
        }
    }

    /// A set-returning function of a row.
    fn expansion(&mut self, scope: &[Column]) -> Source {
        let kind = self.pick(&["int", "text"]);
        let (call, kinds) = match self.rng.u32(..6) {
            0 => (self.clause("pairs", scope), vec!["text", "text"]),
            1 => (self.fill(kind, "set", scope, 0) + " WITH ORDINALITY", vec![kind, "big"]),
            _ => (self.fill(kind, "set", scope, 0), vec![kind]),
        };
        let columns = self.columns(&kinds);
        let names = list(&columns);
        let mut source =
            self.aliased(&Relation { name: call, columns, identity: kinds.len(), rows: 2 });
        source.sql = format!("{} ({names})", source.sql);
        source
    }

    /// Leaves `left` as it is if the join would be too large.
    fn join(&mut self, left: &mut Source, outer: &[Column]) {
        let most = if outer.is_empty() { MOST_ROWS } else { MOST_ROWS / 4 };
        let lateral = if self.chance(15) {
            Some(self.expansion(&left.columns))
        } else if self.nest(20) {
            let kinds = self.kinds();
            let query = self.query(&kinds, &left.columns);
            Some(self.derived(&query))
        } else {
            None
        };
        if let Some(right) = lateral {
            let (operator, on) =
                self.pick(&[(" CROSS JOIN LATERAL", ""), (" LEFT JOIN LATERAL", " ON true")]);
            let rows = left.rows * right.rows;
            if rows <= most {
                left.join(operator, right, on, rows);
            }
            return;
        }
        let right = self.source(outer);
        let kind =
            self.pick(&[" JOIN", " JOIN", " LEFT JOIN", " LEFT JOIN", " RIGHT JOIN", " FULL JOIN"]);
        // PostgreSQL has no full join without an equality.
        let operator = if kind == " FULL JOIN" || self.chance(80) {
            "="
        } else {
            self.pick(&["<", ">=", "<>", "IS NOT DISTINCT FROM"])
        };
        let link = self.link(&left.columns, operator, &right.columns).filter(|_| self.chance(95));
        let share = if link.is_some() && operator == "=" { 5 } else { 1 };
        let rows = (left.rows * right.rows / share).max(left.rows).max(right.rows);
        if rows > most {
            return;
        }
        let Some(link) = link else { return left.join(" CROSS JOIN", right, "", rows) };
        let mut on = vec![link];
        if self.chance(15) {
            let operator = self.pick(&["=", "=", "<="]);
            on.extend(self.link(&left.columns, operator, &right.columns));
        }
        if self.chance(25) {
            on.push(self.condition(&[&left.columns[..], &right.columns[..]].concat()));
        }
        let connective = if kind != " FULL JOIN" && self.chance(10) { " OR " } else { " AND " };
        left.join(kind, right, &format!(" ON {}", on.join(connective)), rows);
    }

    /// What follows `FROM`, up to the end of `WHERE`.
    pub fn filtered(&mut self, outer: &[Column]) -> Source {
        let (mut source, mut conditions) = (self.source(outer), Vec::new());
        match self.rng.u32(..20) {
            0 => {
                let (left, right) = (self.table(), self.table());
                let kind = self.pick(&[" JOIN", " LEFT JOIN", " RIGHT JOIN", " FULL JOIN"]);
                source = left;
                source.join(kind, right, " USING (k)", 40);
                // In parentheses, it is kept from subqueries, where it would mean their own k.
                source.columns.push(Column { sql: "(k)".to_owned(), kind: "int" });
            }
            1 if source.rows <= MOST_ROWS / 4 => {
                let right = self.table();
                conditions.extend(self.link(&source.columns, "=", &right.columns));
                let rows = source.rows * 3;
                source.join(",", right, "", rows);
            }
            2..8 => self.join(&mut source, outer),
            8..10 => (0..2).for_each(|_| self.join(&mut source, outer)),
            _ => {}
        }
        let mut scope = source.columns.clone();
        if !outer.is_empty() && self.chance(75) {
            let operator = self.pick(&["=", "=", "=", "=", "=", "<", ">=", "<>"]);
            conditions.extend(self.link(&scope, operator, outer));
            scope.push(self.pick(outer));
        }
        if self.chance(if self.fuel > 0 { 45 } else { 20 }) {
            conditions.push(self.condition(&scope));
        }
        if self.chance(8) {
            // The kind of condition that a key or an index serves.
            let column = self.pick(&source.columns);
            let operator = if column.kind == "json" { "=" } else { self.pick(&["=", ">", "<="]) };
            let value = self.form(column.kind, "literal", &[], 0);
            conditions.push(format!("{} {operator} {value}", column.sql));
        }
        if !conditions.is_empty() {
            source.sql = format!("{} WHERE {}", source.sql, conditions.join(" AND "));
        }
        source
    }
}
