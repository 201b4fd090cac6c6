//! What keeps a table's constraints true while transactions and `DROP` run beside them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_types::{Result, SqlError, SqlState};

use super::{Catalog, Relation, RelationId};

/// By table, what is known of all of a transaction's new rows.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Vetted(BTreeMap<RelationId, Known>);

#[derive(Clone, Serialize, Deserialize)]
struct Known {
    /// The columns where one may have been given a NULL.
    nullable: BTreeSet<usize>,
    /// The fewest columns that any was written with. In the rest, it has what older rows have.
    width: usize,
    /// Those that they all meet.
    conditions: Vec<String>,
}

impl Known {
    fn may_be_null(&self, table: &Relation, at: usize) -> bool {
        let added = at.checked_sub(table.columns.len() - table.added.len());
        self.nullable.contains(&at)
            || (at >= self.width && added.is_none_or(|nth| table.added[nth].is_null()))
    }
}

impl Vetted {
    /// More rows have passed the constraints of this definition.
    pub fn note(&mut self, table: &Relation) {
        let width = table.columns.len();
        let known = self.0.entry(table.id).or_insert_with(|| Known {
            nullable: BTreeSet::new(),
            width,
            conditions: table.checks.iter().map(|check| check.sql.clone()).collect(),
        });
        known.nullable.extend((0..width).filter(|at| !table.not_null.contains(at)));
        known.width = known.width.min(width);
        known.conditions.retain(|sql| table.checks.iter().any(|check| check.sql == *sql));
    }

    /// The transaction has no rows for a table after all, or they are to be checked afresh.
    pub fn forget(&mut self, table: RelationId) {
        self.0.remove(&table);
    }

    /// Fails if a table now has a constraint that some of the rows have not passed.
    pub fn check(&self, catalog: &Catalog) -> Result<()> {
        for (&id, known) in &self.0 {
            let Some(table) = catalog.get(id) else { continue };
            if table.not_null.iter().any(|&at| known.may_be_null(table, at))
                || table.checks.iter().any(|check| !known.conditions.contains(&check.sql))
            {
                let name = &table.name;
                let message =
                    format!("table \"{name}\" gained a constraint during the transaction");
                return Err(SqlError::new(SqlState::SERIALIZATION_FAILURE, message)
                    .with_hint("Run the transaction again."));
            }
        }
        Ok(())
    }
}

impl Catalog {
    /// Names the table whose constraint an error is about.
    pub fn about(&self, table: &Relation, error: SqlError) -> SqlError {
        let schema = self.get(table.schema).map_or("", |schema| schema.name.as_str());
        error.with_table(schema, &table.name)
    }

    /// Refuses to drop what a table that stays has a constraint by.
    pub fn check_not_required(&self, doomed: &[Arc<Relation>]) -> Result<()> {
        let staying = |id| self.get(id).filter(|_| doomed.iter().all(|other| other.id != id));
        for part in doomed {
            let name = &part.name;
            if let Some(index) = part.index().filter(|index| index.constraint)
                && let Some(table) = staying(index.on)
            {
                let constraint = format!("constraint {name} on table {}", table.name);
                let message = format!("cannot drop index {name} because {constraint} requires it");
                return Err(SqlError::new(SqlState::DEPENDENT_OBJECTS_STILL_EXIST, message)
                    .with_hint(format!("You can drop {constraint} instead.")));
            }
        }
        Ok(())
    }
}
