//! Binds `ON CONFLICT`.

use std::collections::BTreeSet;
use std::sync::Arc;

use sqlparser::ast::{self, ConflictTarget, OnConflictAction};
use weir_types::{Result, SqlError, SqlState};

use super::positions;
use crate::bind::Binder;
use crate::bind::scope::Scope;
use crate::catalog::Relation;
use crate::expr::Expr;
use crate::parse::Name;
use crate::plan::Plan;

#[derive(Clone, Debug)]
pub enum OnConflict {
    /// A row that meets another in any of these is left out.
    Nothing(Vec<Arbiter>),
    /// The plan is [given](Plan::GIVEN) the row that is there beside the proposed one. If the first
    /// is to be replaced, it gives the new row and then the pair's number.
    Update(Arbiter, Box<Plan>),
}

/// Columns in which no two rows of a table agree.
#[derive(Clone, Debug)]
pub struct Arbiter {
    pub columns: Vec<usize>,
    /// `None` for the primary key.
    pub index: Option<Arc<Relation>>,
}

impl Binder<'_> {
    pub(super) fn on_conflict(
        &mut self,
        insert: &ast::Insert,
        table: &Relation,
    ) -> Result<Option<OnConflict>> {
        let clause = match &insert.on {
            None => return Ok(None),
            Some(ast::OnInsert::OnConflict(clause)) => clause,
            Some(_) => {
                let error = SqlError::unsupported("ON DUPLICATE KEY UPDATE");
                return Err(error.with_hint("Use ON CONFLICT."));
            }
        };
        if table.topic().is_some() {
            return Err(SqlError::unsupported("ON CONFLICT on a topic").with_hint(
                "INSERT always appends a record, which in a table replaces its key's row.",
            ));
        }
        let mut arbiters = self.arbiters(clause.conflict_target.as_ref(), table)?;
        let OnConflictAction::DoUpdate(update) = &clause.action else {
            return Ok(Some(OnConflict::Nothing(arbiters)));
        };
        if clause.conflict_target.is_none() {
            let message =
                "ON CONFLICT DO UPDATE requires inference specification or constraint name";
            return Err(
                SqlError::syntax(message).with_hint("For example, ON CONFLICT (column_name).")
            );
        }
        let (old, proposed) = (self.new_columns(table), self.new_columns(table));
        let (mut scope, mut excluded) = (self.insert_scope(insert, table, &old), Scope::default());
        excluded.add(Some("excluded"), &proposed);
        scope.append(excluded)?;
        let new = self.updated_row(&update.assignments, table, &old, &scope)?;
        let (pairs, number) = self.given_rows([old, proposed].concat());
        let plan = self.where_clause(pairs, update.selection.as_ref(), &scope)?;
        let plan = self.attach(plan, new.iter().flat_map(Expr::columns).collect::<Vec<_>>())?;
        let outputs = self.new_columns(table).into_iter().zip(new);
        let plan = plan.project(outputs.chain([(number.clone(), number.expr())]));
        // They all have the same columns, so any one finds the row.
        Ok(Some(OnConflict::Update(arbiters.remove(0), Box::new(plan.finish(&mut self.ids)))))
    }

    /// With a target there is at least one, and the primary key comes first.
    fn arbiters(&self, target: Option<&ConflictTarget>, table: &Relation) -> Result<Vec<Arbiter>> {
        // Each with its name as a constraint.
        let key = table
            .primary_key()
            .map(|(name, key)| (Some(name), Arbiter { columns: key.to_vec(), index: None }));
        let unique = self.catalog.indexes(table.id).filter(|index| index.1.unique);
        let all = key.into_iter().chain(unique.map(|(relation, index)| {
            let arbiter = Arbiter { columns: index.columns.clone(), index: Some(relation.clone()) };
            (index.constraint.then(|| relation.name.clone()), arbiter)
        }));
        let (found, missing): (Vec<_>, _) = match target {
            None => return Ok(all.map(|it| it.1).collect()),
            Some(ConflictTarget::Columns(names)) => {
                let wanted = positions(table, names.iter().map(|name| Name::of([name])))?;
                let wanted: BTreeSet<&usize> = wanted.iter().collect();
                let fits =
                    |arbiter: &Arbiter| arbiter.columns.iter().collect::<BTreeSet<_>>() == wanted;
                let message = "there is no unique or exclusion constraint matching the ON CONFLICT specification";
                let missing = SqlError::new(SqlState::INVALID_COLUMN_REFERENCE, message);
                (all.map(|it| it.1).filter(fits).collect(), missing)
            }
            Some(ConflictTarget::OnConstraint(name)) => {
                let name = Name::of_object(name).to_string();
                let message =
                    format!("constraint \"{name}\" for table \"{}\" does not exist", table.name);
                let named = all.filter(|it| it.0.as_ref() == Some(&name)).map(|it| it.1);
                (named.collect(), SqlError::new(SqlState::UNDEFINED_OBJECT, message))
            }
        };
        if found.is_empty() { Err(missing) } else { Ok(found) }
    }
}
