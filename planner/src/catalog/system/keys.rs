//! Indexes and constraints, in both `pg_catalog` and `information_schema`.

use std::ops::ControlFlow;

use itertools::Itertools;
use sqlparser::ast;
use weir_types::Field;

use super::Reader;
use super::rows::{Rows, row};
use super::types::{PgType, operator_class};
use crate::catalog::{Kind, Relation};
use crate::parse::{fold, parse_expr};

/// An index, or a table's primary key.
pub(super) struct PgIndex<'a> {
    pub oid: u32,
    pub name: String,
    pub table: &'a Relation,
    pub columns: &'a [usize],
    unique: bool,
    /// The `contype` of the constraint that it enforces.
    constraint: Option<&'static str>,
}

impl PgIndex<'_> {
    pub fn fields(&self) -> impl Iterator<Item = &Field> {
        self.columns.iter().map(|&at| &self.table.columns[at])
    }
}

struct Constraint<'a> {
    oid: u32,
    name: String,
    table: &'a Relation,
    columns: Vec<usize>,
    /// Its `contype`.
    kind: &'static str,
    index: Option<u32>,
    check: Option<&'a str>,
}

fn numbers(columns: &[usize]) -> Vec<usize> {
    columns.iter().map(|at| at + 1).collect()
}

/// The positions of the columns that a check names, in the order that it first does.
fn checked_columns(table: &Relation, sql: &str) -> Vec<usize> {
    let Ok(check) = parse_expr(sql, table.dialect) else { return Vec::new() };
    let mut names = Vec::new();
    let _ = ast::visit_expressions(&check, |expr| {
        match expr {
            ast::Expr::Identifier(name) => names.push(fold(name)),
            ast::Expr::CompoundIdentifier(parts) => names.extend(parts.last().map(fold)),
            _ => {}
        }
        ControlFlow::<()>::Continue(())
    });
    let position = |name: &String| table.columns.iter().position(|column| column.name == *name);
    names.iter().filter_map(position).unique().collect()
}

impl Reader<'_> {
    pub(super) fn indexes(&self) -> impl Iterator<Item = PgIndex<'_>> {
        self.catalog.iter().filter(|relation| !relation.temporary).filter_map(|relation| {
            let (relation, oid) = (&**relation, relation.id.oid());
            let Some(index) = relation.index() else {
                let (name, columns) = relation.primary_key()?;
                let (oid, table, constraint) = (oid + 1, relation, Some("p"));
                return Some(PgIndex { oid, name, table, columns, unique: true, constraint });
            };
            Some(PgIndex {
                oid,
                name: relation.name.clone(),
                table: self.catalog.get(index.on)?,
                columns: &index.columns,
                unique: index.unique,
                constraint: index.constraint.then_some("u"),
            })
        })
    }

    fn keys(&self) -> impl Iterator<Item = Constraint<'_>> {
        self.indexes().filter_map(|index| {
            let kind = index.constraint?;
            Some(Constraint {
                // Two after the oid of the relation that it is part of.
                oid: index.oid + if kind == "p" { 1 } else { 2 },
                name: index.name,
                table: index.table,
                columns: index.columns.to_vec(),
                kind,
                index: Some(index.oid),
                check: None,
            })
        })
    }

    fn checks(&self) -> impl Iterator<Item = Constraint<'_>> {
        self.classes("r").flat_map(|(table, _)| {
            let first = table.id.oid().wrapping_mul(64).wrapping_add(0x4000_0000);
            table.checks.iter().zip(0_u32..).map(move |(check, number)| Constraint {
                oid: first.wrapping_add(number),
                name: check.name.clone(),
                table,
                columns: checked_columns(table, &check.sql),
                kind: "c",
                index: None,
                check: Some(check.sql.as_str()),
            })
        })
    }

    /// The SQL standard counts `NOT NULL` as a check. Each comes with a name, and its column.
    fn not_nulls(&self) -> impl Iterator<Item = (&Relation, String, &Field)> {
        let tables = self.classes("r").filter(|class| !matches!(class.0.kind, Kind::System(_)));
        tables.flat_map(|(table, _)| {
            let columns = table.visible().iter().enumerate();
            columns.filter(move |column| table.not_null.contains(&column.0)).map(
                move |(at, column)| {
                    let (schema, oid) = (table.schema.oid(), table.id.oid());
                    (table, format!("{schema}_{oid}_{}_not_null", at + 1), column)
                },
            )
        })
    }

    pub(super) fn pg_index(&self, rows: &mut Rows) {
        for index in self.indexes() {
            let types = || index.fields().map(|column| PgType::of(column.ty.oid()));
            row!(
                rows,
                indexrelid = index.oid,
                indrelid = index.table.id,
                indnatts = index.columns.len(),
                indnkeyatts = index.columns.len(),
                indisunique = index.unique,
                indisprimary = index.constraint == Some("p"),
                indkey = numbers(index.columns),
                indcollation = types().map(|ty| ty.collation).collect_vec(),
                indclass = types().map(operator_class).collect_vec(),
                indoption = vec![0; index.columns.len()],
            );
        }
    }

    pub(super) fn pg_indexes(&self, rows: &mut Rows) {
        for index in self.indexes() {
            row!(
                rows,
                schemaname = self.name(index.table.schema),
                tablename = index.table.name,
                indexname = index.name,
                indexdef = self.catalog.index_definition(index.oid),
            );
        }
    }

    pub(super) fn pg_stat_indexes(&self, rows: &mut Rows) {
        for index in self.indexes() {
            row!(
                rows,
                relid = index.table.id,
                indexrelid = index.oid,
                schemaname = self.name(index.table.schema),
                relname = index.table.name,
                indexrelname = index.name,
            );
        }
    }

    pub(super) fn pg_constraint(&self, rows: &mut Rows) {
        for constraint in self.keys().chain(self.checks()) {
            row!(
                rows,
                oid = constraint.oid,
                conname = constraint.name,
                connamespace = constraint.table.schema,
                contype = constraint.kind,
                conrelid = constraint.table.id,
                conindid = constraint.index.unwrap_or(0),
                connoinherit = constraint.index.is_some(),
                conkey = Some(numbers(&constraint.columns)).filter(|key| !key.is_empty()),
                conbin = constraint.check.map(|sql| format!("({sql})")),
            );
        }
    }

    pub(super) fn table_constraints(&self, rows: &mut Rows) {
        let declared = self.keys().chain(self.checks()).map(|it| (it.table, it.name, it.kind));
        let all = declared.chain(self.not_nulls().map(|(table, name, _)| (table, name, "c")));
        // As in PostgreSQL, SELECT is not enough.
        for (table, name, kind) in all.filter(|constraint| self.holds(constraint.0, "awdD")) {
            row!(
                rows,
                constraint_schema = self.name(table.schema),
                constraint_name = name,
                table_schema = self.name(table.schema),
                table_name = table.name,
                constraint_type = match kind {
                    "p" => "PRIMARY KEY",
                    "u" => "UNIQUE",
                    _ => "CHECK",
                },
                nulls_distinct = (kind == "u").then_some(true),
            );
        }
    }

    pub(super) fn check_constraints(&self, rows: &mut Rows) {
        let declared = self.checks().filter_map(|check| {
            let definition = self.catalog.constraint_definition(check.oid)?;
            Some((check.table, check.name, definition.strip_prefix("CHECK ")?.to_owned()))
        });
        let implied = self
            .not_nulls()
            .map(|(table, name, column)| (table, name, format!("{} IS NOT NULL", column.name)));
        for (table, name, clause) in declared.chain(implied).filter(|check| self.owns(check.0)) {
            let schema = self.name(table.schema);
            row!(rows, constraint_schema = schema, constraint_name = name, check_clause = clause);
        }
    }

    pub(super) fn key_column_usage(&self, rows: &mut Rows) {
        for key in self.keys().filter(|key| self.holds(key.table, "arw")) {
            for (place, &at) in key.columns.iter().enumerate() {
                row!(
                    rows,
                    constraint_schema = self.name(key.table.schema),
                    constraint_name = key.name,
                    table_schema = self.name(key.table.schema),
                    table_name = key.table.name,
                    column_name = key.table.columns[at].name,
                    ordinal_position = place + 1,
                );
            }
        }
    }

    pub(super) fn constraint_column_usage(&self, rows: &mut Rows) {
        for constraint in self.keys().chain(self.checks()).filter(|it| self.owns(it.table)) {
            for &at in &constraint.columns {
                row!(
                    rows,
                    table_schema = self.name(constraint.table.schema),
                    table_name = constraint.table.name,
                    column_name = constraint.table.columns[at].name,
                    constraint_schema = self.name(constraint.table.schema),
                    constraint_name = constraint.name,
                );
            }
        }
    }

    pub(super) fn constraint_table_usage(&self, rows: &mut Rows) {
        for key in self.keys().filter(|key| self.owns(key.table)) {
            row!(
                rows,
                table_schema = self.name(key.table.schema),
                table_name = key.table.name,
                constraint_schema = self.name(key.table.schema),
                constraint_name = key.name,
            );
        }
    }
}
