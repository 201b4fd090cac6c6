//! Random queries with columns of given kinds.
//!
//! Each has one right answer: wherever order matters, only rows that are equal may tie.

use super::expr::{Column, Generator, Kind, list};
use super::from::Source;
use super::tables::Relation;

pub struct Query {
    pub sql: String,
    pub columns: Vec<Column>,
    /// An estimate.
    pub rows: usize,
}

impl Query {
    pub fn named(&self, name: String) -> Relation {
        let columns = self.columns.clone();
        Relation { name, identity: columns.len(), columns, rows: self.rows }
    }

    pub fn has(&self, kind: Kind) -> bool {
        self.columns.iter().any(|column| column.kind == kind)
    }
}

impl Generator {
    /// A query for a view.
    pub fn statement(&mut self) -> Query {
        self.fuel = self.rng.usize(..=4);
        let mut kinds = self.kinds();
        if self.chance(35) {
            kinds.push("final");
        }
        self.query(&kinds, &[])
    }

    /// The first is an integer, to join on.
    pub fn kinds(&mut self) -> Vec<Kind> {
        (0..self.rng.usize(2..=4)).map(|at| if at == 0 { "int" } else { self.kind() }).collect()
    }

    pub fn columns(&mut self, kinds: &[Kind]) -> Vec<Column> {
        kinds.iter().map(|&kind| Column { sql: self.name('c'), kind }).collect()
    }

    /// It may read the columns of `outer`.
    pub fn query(&mut self, kinds: &[Kind], outer: &[Column]) -> Query {
        let comparable = !kinds.contains(&"final");
        if self.nest(12) {
            self.with(kinds, outer)
        } else if comparable && self.nest(15) {
            let (left, right) = (self.query(kinds, outer), self.query(kinds, outer));
            let operator = self.clause("set-operator", &[]);
            let sql = format!("({}) {operator} ({})", left.sql, right.sql);
            Query { sql, columns: left.columns, rows: left.rows + right.rows }
        } else if comparable && self.chance(7) {
            let (query, limit) = (self.query(kinds, outer), self.clause("limit", &[]));
            self.limited(query, &limit)
        } else if comparable && self.chance(8) {
            self.top(kinds, outer)
        } else {
            self.select(kinds, outer)
        }
    }

    /// A query of at most one row.
    pub fn scalar(&mut self, kind: Kind, outer: &[Column]) -> String {
        match self.rng.u32(..10) {
            0..6 => {
                let source = self.filtered(outer);
                let aggregate = self.form(kind, "aggregate", &source.columns, 0);
                format!("SELECT {aggregate} FROM {}", source.sql)
            }
            6..8 => {
                let keyed = self.relations[0].clone();
                let source = self.aliased(&keyed);
                let (value, key) =
                    (self.expr(kind, &source.columns, 0), self.expr("int", outer, 0));
                format!(
                    "SELECT {value} FROM {} WHERE {} = {key}",
                    source.sql, source.columns[0].sql
                )
            }
            _ => {
                let query = self.query(&[kind], outer);
                self.limited(query, "LIMIT 1").sql
            }
        }
    }

    fn with(&mut self, kinds: &[Kind], outer: &[Column]) -> Query {
        let (name, its_kinds) = (self.name('w'), self.kinds());
        let definition = self.query(&its_kinds, &[]);
        self.relations.push(definition.named(name.clone()));
        let body = self.select(kinds, outer);
        self.relations.pop();
        let hint = self.pick(&["", "", "", "MATERIALIZED "]);
        Query { sql: format!("WITH {name} AS {hint}({}) {}", definition.sql, body.sql), ..body }
    }

    fn limited(&mut self, query: Query, limit: &str) -> Query {
        let sql = if query.has("json")
            || query.sql.contains("ORDER BY")
            || has_grouping_sets(&query.sql)
        {
            let source = self.derived(&query);
            format!("SELECT * FROM {} ORDER BY {} {limit}", source.sql, self.order(&source.columns))
        } else {
            let mut columns = query.columns.clone();
            self.rng.shuffle(&mut columns);
            format!("{} ORDER BY {} {limit}", query.sql, self.order(&columns))
        };
        Query { sql, columns: query.columns, rows: query.rows.min(10) }
    }

    /// The first rows of each group, by a window function.
    fn top(&mut self, kinds: &[Kind], outer: &[Column]) -> Query {
        let source = self.filtered(outer);
        let mut values = self.values(kinds, &source.columns);
        let function = self.pick(&["row_number", "row_number", "rank", "dense_rank"]);
        let partition = self.clause("partition", &source.columns);
        let mut by = vec![self.pick(&source.columns)];
        if function == "row_number" {
            by.extend_from_slice(&source.identity);
        }
        values.push(format!("{function}() OVER ({partition} ORDER BY {})", self.order(&by)));
        let ranked = self.project("", &values, &[kinds, &["big"][..]].concat(), &source);
        let mut source = self.derived(&ranked);
        let bound = self.pick(&["= 1", "= 1", "<= 2", "< 4", "= 2", "BETWEEN 2 AND 3", "> 1"]);
        let rank = source.columns[kinds.len()].sql.clone();
        source.sql = format!("{} WHERE {rank} {bound}", source.sql);
        let mut values: Vec<_> =
            source.columns[..kinds.len()].iter().map(|column| column.sql.clone()).collect();
        if let Some(at) = kinds.iter().position(|kind| *kind == "big") {
            values[at] = rank;
        }
        self.project("", &values, kinds, &source)
    }

    fn select(&mut self, kinds: &[Kind], outer: &[Column]) -> Query {
        let mut source = self.filtered(outer);
        let grouped = self.chance(35);
        let mut values = if grouped {
            self.group(kinds, &mut source)
        } else {
            let mut scope = source.columns.clone();
            scope.extend(self.rng.choice(outer).cloned());
            self.values(kinds, &scope)
        };
        let mut quantifier = String::new();
        let ordered = !source.identity.is_empty();
        match self.rng.u32(..100) {
            0..18 if !has_grouping_sets(&source.sql) => {
                self.windows(kinds, &mut values, &mut source)
            }
            18..26 if !kinds.contains(&"final") => quantifier.push_str("DISTINCT "),
            26..33 if ordered => {
                let on = self.pick(if grouped { &source.identity } else { &source.columns }).sql;
                quantifier = format!("DISTINCT ON ({on}) ");
                source.sql = format!("{} ORDER BY {on}, {}", source.sql, self.total_order(&source));
            }
            33..41 if ordered => {
                let (order, limit) = (self.total_order(&source), self.clause("limit", &[]));
                source.sql = format!("{} ORDER BY {order} {limit}", source.sql);
            }
            41..46 if !grouped => {
                for (value, &kind) in values.iter_mut().zip(kinds) {
                    if kind == "int" || kind == "text" {
                        *value = self.fill(kind, "set", &source.columns, 0);
                    }
                }
                source.rows *= 2;
            }
            _ => {}
        }
        self.project(&quantifier, &values, kinds, &source)
    }

    fn values(&mut self, kinds: &[Kind], scope: &[Column]) -> Vec<String> {
        let value = |kind: &Kind| {
            let depth = self.pick(&[0, 0, 1, 1, 2]);
            self.expr(kind, scope, depth)
        };
        kinds.iter().map(value).collect()
    }

    /// A `final` column, which nothing reads, is left to take its default name.
    fn project(
        &mut self,
        quantifier: &str,
        values: &[String],
        kinds: &[Kind],
        source: &Source,
    ) -> Query {
        let columns = self.columns(kinds);
        let item = |(value, column): (&String, &Column)| match column.kind {
            "final" => value.clone(),
            _ => format!("{value} AS {}", column.sql),
        };
        let items: Vec<_> = values.iter().zip(&columns).map(item).collect();
        let sql = format!("SELECT {quantifier}{} FROM {}", items.join(", "), source.sql);
        Query { sql, columns, rows: source.rows }
    }

    fn total_order(&mut self, source: &Source) -> String {
        let mut by = vec![self.pick(&source.columns)];
        by.extend_from_slice(&source.identity);
        self.order(&by)
    }

    /// Turns `source` into its groups, and returns the values to select.
    fn group(&mut self, kinds: &[Kind], source: &mut Source) -> Vec<String> {
        let input = std::mem::take(&mut source.columns);
        let (sets, mut keys) = (self.chance(20), Vec::<Column>::new());
        for at in 0..self.pick(&[0_usize, 1, 1, 1, 2, 2]) {
            let mut key = self.pick(&input);
            let kind = kinds.get(at).copied().filter(|kind| *kind != "final").unwrap_or(key.kind);
            // PostgreSQL before 18 confuses expressions that overlap in grouping sets.
            let (fuel, depth) = (std::mem::take(&mut self.fuel), usize::from(!sets));
            let wanted = Column { sql: self.expr(kind, &input, depth), kind };
            self.fuel = fuel;
            let varies = input.iter().any(|column| wanted.sql.contains(&column.sql));
            if input.contains(&wanted) || (varies && !sets) {
                key = wanted;
            }
            if !keys.contains(&key) {
                keys.push(key);
            }
        }
        let mut scope = keys.clone();
        scope.push(Column { sql: "count(*)".to_owned(), kind: "big" });
        let mut values = Vec::new();
        for (at, &kind) in kinds.iter().enumerate() {
            if let Some(key) = keys.get(at).filter(|key| key.kind == kind) {
                values.push(key.sql.clone());
                continue;
            }
            let depth = self.rng.usize(..2);
            let aggregate = self.form(kind, "aggregate", &input, depth);
            if kind != "final" {
                scope.push(Column { sql: aggregate.clone(), kind });
            }
            let combined = at > 0 && self.chance(20);
            values.push(if combined { self.form(kind, "", &scope, 0) } else { aggregate });
        }
        let by = list(&keys);
        (source.identity, source.rows) =
            (Vec::new(), source.rows.min(6_usize.pow(keys.len() as u32)));
        if sets && !keys.is_empty() {
            let listed = format!("GROUPING SETS (({by}), ({}), ())", keys[keys.len() - 1].sql);
            let sets = self.pick(&[format!("ROLLUP ({by})"), format!("CUBE ({by})"), listed]);
            source.sql = format!("{} GROUP BY {sets}", source.sql);
            source.rows *= 2;
            if kinds[0] == "int" && self.chance(30) {
                values[0] = format!("grouping({by})");
            }
        } else if !keys.is_empty() {
            source.sql = format!("{} GROUP BY {by}", source.sql);
            source.identity = keys;
        }
        if self.chance(25) {
            source.sql = format!("{} HAVING {}", source.sql, self.condition(&scope));
        }
        source.columns = scope;
        values
    }

    /// Functions that tell equal rows apart share one window, so that they agree on which is which.
    fn windows(&mut self, kinds: &[Kind], values: &mut [String], source: &mut Source) {
        let sequence = !source.identity.is_empty() && self.chance(55);
        let role = if sequence { "sequence" } else { "window" };
        for (at, (value, &kind)) in values.iter_mut().zip(kinds).enumerate() {
            if at + 1 == kinds.len() || (at > 0 && self.chance(50)) {
                *value = self.form(kind, role, &source.columns, 0);
            }
        }
        if sequence {
            let (partition, frame) =
                (self.clause("partition", &source.columns), self.clause("frame", &[]));
            let order = self.total_order(source);
            source.sql =
                format!("{} WINDOW w AS ({partition} ORDER BY {order} {frame})", source.sql);
        }
    }
}

/// PostgreSQL 15 can wrongly skip a sort, for `ORDER BY` or a window, of grouping sets whose key a
/// condition fixes.
fn has_grouping_sets(sql: &str) -> bool {
    ["ROLLUP", "CUBE", "GROUPING SETS"].iter().any(|words| sql.contains(words))
}
