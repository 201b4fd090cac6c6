//! How a sequence counts, and which columns count by it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_types::{Result, SqlError, SqlState};

use super::{Catalog, Kind, Numbering, Relation, RelationId, Sequence};

/// How far a sequence has come.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Position {
    pub value: i64,
    /// Otherwise the value is the next to be given.
    pub taken: bool,
}

impl Position {
    pub fn before(value: i64) -> Self {
        Self { value, taken: false }
    }
}

impl Sequence {
    fn following(&self, at: Position) -> i128 {
        i128::from(at.value) + i128::from(if at.taken { self.increment } else { 0 })
    }

    pub fn is_beyond(&self, at: Position, other: Position) -> bool {
        (self.following(at) - self.following(other)).signum() == i128::from(self.increment.signum())
    }

    /// Where it is after `count` more values, or after its last.
    pub fn ahead(&self, at: Position, count: u32) -> Position {
        let value = i128::from(at.value) + i128::from(self.increment) * i128::from(count);
        Position { value: value.clamp(self.min.into(), self.max.into()) as i64, taken: true }
    }

    /// Takes the next value.
    pub fn advance(&self, name: &str, at: &mut Position) -> Result<i64> {
        let next = self.following(*at);
        if let Ok(value) = i64::try_from(next)
            && (self.min..=self.max).contains(&value)
        {
            *at = Position { value, taken: true };
            return Ok(value);
        }
        let (end, bound) =
            if next > i128::from(self.max) { ("maximum", self.max) } else { ("minimum", self.min) };
        let message = format!("nextval: reached {end} value of sequence \"{name}\" ({bound})");
        Err(SqlError::new(SqlState("2200H"), message))
    }
}

impl Relation {
    pub fn sequence(&self) -> Option<&Sequence> {
        match &self.kind {
            Kind::Sequence(sequence) => Some(sequence),
            _ => None,
        }
    }

    /// The same sequence, with other options or another position.
    pub fn with_sequence(&self, sequence: Sequence) -> Relation {
        Relation { kind: Kind::Sequence(sequence), ..self.clone() }
    }

    pub(crate) fn drop_default(&mut self, column: usize) {
        self.defaults.retain(|default| default.0 != column);
        self.draws_from.retain(|drawn| drawn.0 != column);
    }
}

fn in_use(sequence: &Relation, table: &Relation, column: usize) -> SqlError {
    let (name, column) = (&sequence.name, &table.columns[column].name);
    let message = format!("cannot drop sequence {name} because other objects depend on it");
    SqlError::new(SqlState::DEPENDENT_OBJECTS_STILL_EXIST, message)
        .with_detail(format!(
            "default value for column {column} of table {} depends on sequence {name}",
            table.name
        ))
        .with_hint("Use DROP ... CASCADE to drop the dependent objects too.")
}

impl Catalog {
    /// A table's serial and identity columns, each with its sequence. Those were made in the
    /// table's own epoch, so finding them takes no search.
    pub(crate) fn numbered_columns(
        &self,
        table: &Relation,
    ) -> Vec<(usize, &Arc<Relation>, Numbering)> {
        let later = self.relations.range(table.id..).map(|entry| entry.1);
        let companions = later.take_while(|other| other.created == table.created);
        let owned = companions.filter_map(|relation| {
            let sequence = relation.sequence().filter(|it| it.role != Numbering::Unused)?;
            let (_, column) = sequence.owned_by.filter(|owner| owner.0 == table.id)?;
            Some((column, relation, sequence.role))
        });
        owned.collect()
    }

    /// The tables that stay and have defaults from `doomed` sequences, each also without those.
    pub fn orphaned_defaults(
        &self,
        doomed: &[Arc<Relation>],
        cascade: bool,
    ) -> Result<Vec<(Arc<Relation>, Relation)>> {
        let going = |id: RelationId| doomed.iter().find(|other| other.id == id);
        let mut changes = Vec::new();
        for table in self.iter().filter(|table| going(table.id).is_none()) {
            for (column, sequence, role) in self.numbered_columns(table) {
                match role {
                    _ if going(sequence.id).is_none() => {}
                    Numbering::Identity { .. } => {
                        let message = format!(
                            "cannot drop sequence {} because column {} of table {} requires it",
                            sequence.name, table.columns[column].name, table.name
                        );
                        return Err(SqlError::new(
                            SqlState::DEPENDENT_OBJECTS_STILL_EXIST,
                            message,
                        ));
                    }
                    _ if cascade => {}
                    _ => return Err(in_use(sequence, table, column)),
                }
            }
            let mut new: Option<Relation> = None;
            for &(column, id) in &table.draws_from {
                match going(id) {
                    Some(sequence) if !cascade => return Err(in_use(sequence, table, column)),
                    Some(_) => {
                        new.get_or_insert_with(|| Relation::clone(table)).drop_default(column)
                    }
                    None => {}
                }
            }
            changes.extend(new.map(|new| (table.clone(), new)));
        }
        Ok(changes)
    }
}
