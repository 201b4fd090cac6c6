//! Random typed expressions, made by filling the holes in the lines of `grammar.txt`.

use std::collections::HashMap;
use std::sync::LazyLock;

use fastrand::Rng;

use super::tables::{self, Relation};

/// A type, with a promise about its values that `grammar.txt` states.
pub type Kind = &'static str;

/// Those that Weir can't sort come last.
const KINDS: [Kind; 13] = [
    "int", "big", "money", "decimal", "float", "text", "bool", "date", "stamp", "span", "ints",
    "json", "final",
];

/// The lines for each kind or clause, and role.
static GRAMMAR: LazyLock<HashMap<(&str, &str), Vec<&str>>> = LazyLock::new(|| {
    let (mut grammar, mut heading) = (HashMap::<_, Vec<_>>::new(), "");
    let lines = include_str!("grammar.txt").lines();
    for line in lines.filter(|line| !line.is_empty() && !line.starts_with('#')) {
        if line.starts_with('[') {
            heading = line.trim_matches(['[', ']']);
            continue;
        }
        let (names, role) = heading.split_once(": ").unwrap_or((heading, ""));
        for name in names.split(' ') {
            grammar.entry((name, role)).or_default().push(line);
        }
    }
    grammar
});

/// Anything that an expression may read: a column, a group's key or an aggregate.
#[derive(Clone, PartialEq)]
pub struct Column {
    pub sql: String,
    pub kind: Kind,
}

pub struct Generator {
    pub rng: Rng,
    /// The tables, views and `WITH` queries that a query may read.
    pub relations: Vec<Relation>,
    /// How many more queries may be nested in this one.
    pub fuel: usize,
    names: usize,
}

impl Generator {
    pub fn new(rng: Rng) -> Self {
        Self { rng, relations: tables::relations(), fuel: 0, names: 0 }
    }

    pub fn chance(&mut self, percent: u32) -> bool {
        self.rng.u32(..100) < percent
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    /// Whether to nest a query here.
    pub fn nest(&mut self, percent: u32) -> bool {
        let nest = self.fuel > 0 && self.chance(percent);
        self.fuel -= usize::from(nest);
        nest
    }

    /// A name that nothing else has.
    pub fn name(&mut self, prefix: char) -> String {
        self.names += 1;
        format!("{prefix}{}", self.names)
    }

    /// Any kind but `final`, and the everyday ones more often.
    pub fn kind(&mut self) -> Kind {
        if self.chance(45) {
            self.pick(&["int", "big", "big", "text", "money"])
        } else {
            self.pick(&KINDS[..12])
        }
    }

    pub fn expr(&mut self, kind: Kind, scope: &[Column], depth: usize) -> String {
        if kind == "final" {
            return self.form(kind, "", scope, depth);
        }
        if depth > 0 && self.nest(12) {
            return self.form(kind, "subquery", scope, 0);
        }
        if depth > 0 && self.chance(50) {
            return self.form(kind, "", scope, depth - 1);
        }
        let columns: Vec<_> = scope.iter().filter(|column| column.kind == kind).collect();
        if self.chance(15) || (columns.is_empty() && kind == "int") {
            self.form(kind, "literal", &[], 0)
        } else if columns.is_empty() {
            self.form(kind, "stand-in", scope, 0)
        } else {
            self.pick(&columns).sql.clone()
        }
    }

    /// One of a kind's lines for a role, in parentheses.
    pub fn form(
        &mut self,
        kind: Kind,
        role: &'static str,
        scope: &[Column],
        depth: usize,
    ) -> String {
        format!("({})", self.fill(kind, role, scope, depth))
    }

    pub fn clause(&mut self, name: &'static str, scope: &[Column]) -> String {
        self.fill(name, "", scope, 0)
    }

    pub fn fill(
        &mut self,
        name: Kind,
        role: &'static str,
        scope: &[Column],
        depth: usize,
    ) -> String {
        let line = self.pick(&GRAMMAR[&(name, role)]);
        let ordered = scope.iter().map(|column| column.kind).filter(|kind| *kind != "json");
        let some_kind = self.pick(&ordered.chain(["int"]).collect::<Vec<_>>());
        let resolve = |word: &'static str| match word {
            "same" => name,
            "T" => some_kind,
            _ => word,
        };
        // A subquery or a FILTER may read the columns around it, but not their aggregates.
        let is_column = |column: &&Column| column.sql.contains('.') && !column.sql.contains('(');
        let outer: Vec<_> = scope.iter().filter(is_column).cloned().collect();
        let (mut sql, mut first) = (String::new(), None::<String>);
        for (at, part) in line.split('`').enumerate() {
            let text = if at.is_multiple_of(2) {
                part.to_owned()
            } else if part.contains(';') {
                self.pick(&part.split(';').collect::<Vec<_>>()).to_owned()
            } else if part == "again" {
                first.clone().unwrap()
            } else if let Some(kinds) = part.strip_prefix("query ") {
                self.query(&kinds.split(' ').map(resolve).collect::<Vec<_>>(), &outer).sql
            } else if let Some(kind) = part.strip_prefix("scalar ") {
                self.scalar(resolve(kind), &outer)
            } else if KINDS.contains(&resolve(part)) {
                let expr = self.expr(resolve(part), scope, depth);
                first.get_or_insert_with(|| expr.clone());
                expr
            } else {
                self.clause(part, if part == "filter" { &outer } else { scope })
            };
            sql.push_str(&text);
        }
        sql
    }

    pub fn condition(&mut self, scope: &[Column]) -> String {
        if self.nest(45) {
            self.form("bool", "subquery", scope, 0)
        } else {
            let depth = self.rng.usize(..2);
            self.form("bool", "", scope, depth)
        }
    }

    /// Compares a column of each side, as a join or a correlated subquery does.
    pub fn link(&mut self, left: &[Column], operator: &str, right: &[Column]) -> Option<String> {
        let number = |kind: Kind| KINDS[..5].contains(&kind);
        let (by_int, mixed) = (self.chance(60), self.chance(20));
        let fits = |(a, b): &(&Column, &Column)| {
            (a.kind == b.kind && a.kind != "json") || (mixed && number(a.kind) && number(b.kind))
        };
        let pairs = left.iter().flat_map(|a| right.iter().map(move |b| (a, b)));
        let mut pairs: Vec<_> = pairs.filter(fits).collect();
        if by_int && pairs.iter().any(|(a, _)| a.kind == "int") {
            pairs.retain(|(a, _)| a.kind == "int");
        }
        self.rng.choice(pairs).map(|(a, b)| format!("{} {operator} {}", a.sql, b.sql))
    }

    /// The items of an `ORDER BY` in which only rows that are equal in `columns` tie.
    pub fn order(&mut self, columns: &[Column]) -> String {
        let item = |column: &Column| {
            let cast = if column.kind == "json" && self.chance(90) { "::text" } else { "" };
            format!("{}{cast}{}", column.sql, self.clause("direction", &[]))
        };
        columns.iter().map(item).collect::<Vec<_>>().join(", ")
    }
}

pub fn list(columns: &[Column]) -> String {
    columns.iter().map(|column| column.sql.as_str()).collect::<Vec<_>>().join(", ")
}
