//! Keeps a plan from running with other types than its inputs have, whatever DDL runs beside a
//! change of type.

use std::sync::Arc;

use weir_types::{Field, Result, SqlError, SqlState};

use super::{Catalog, Relation, RelationId};
use crate::stream::{Node, Operator};

fn misreads<'a>(node: &Node, find: &impl Fn(RelationId) -> Option<&'a Relation>) -> bool {
    let Operator::Scan { relation, positions } = &node.operator else {
        return node.inputs.iter().any(|input| misreads(input, find));
    };
    let columns = find(*relation).map_or(&[][..], |source| &source.columns[..]);
    let differs =
        |(&at, read): (&usize, &Field)| columns.get(at).is_some_and(|it| it.ty != read.ty);
    positions.iter().zip(&node.columns).any(differs)
}

fn overtaken() -> SqlError {
    let message = "a column's type was changed while a reader of it was being defined";
    SqlError::new(SqlState::SERIALIZATION_FAILURE, message).with_hint("Run the statement again.")
}

impl Relation {
    /// Whether its plan reads a column as another type than that has.
    pub(crate) fn misreads<'a>(&self, find: &impl Fn(RelationId) -> Option<&'a Relation>) -> bool {
        self.plan().is_some_and(|plan| misreads(plan, find))
    }

    /// Whether it lacks one of these columns, or has it with another type.
    pub fn differs_from(&self, earlier: &[Field]) -> bool {
        let types = self.columns.iter().take(earlier.len()).map(|column| &column.ty);
        types.ne(earlier.iter().map(|column| &column.ty))
    }
}

impl Catalog {
    pub(super) fn check_reads(&self, new: &Relation) -> Result<()> {
        if new.misreads(&|id| self.get(id).map(Arc::as_ref)) { Err(overtaken()) } else { Ok(()) }
    }

    /// Whether relations may take the places of others, all at once.
    pub fn check_replacements(&self, pairs: &[(Arc<Relation>, Relation)]) -> Result<()> {
        pairs.iter().try_for_each(|(old, new)| self.check_replacement(old, new))?;
        let find = |id: RelationId| match pairs.iter().find(|pair| pair.0.id == id) {
            Some((_, new)) => Some(new),
            None => self.get(id).map(Arc::as_ref),
        };
        let is_stale = match pairs.iter().any(|(old, new)| new.differs_from(&old.columns)) {
            true => self.iter().filter_map(|old| find(old.id)).any(|new| new.misreads(&find)),
            false => pairs.iter().any(|(_, new)| new.misreads(&find)),
        };
        if is_stale { Err(overtaken()) } else { Ok(()) }
    }
}
