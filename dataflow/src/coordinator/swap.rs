//! Gives a view or a derived table the plan and the state of a *successor*: a temporary relation
//! that has caught up beside it.
//!
//! No row is copied. The relation keeps its id, its readers and its history, and from then on names
//! the successor's state tables as its own. A swap has an epoch to itself, so both versions have had
//! the same input, and their difference is that epoch's changes.

use weir_planner::catalog::{Disparity, Fallout, Kind, Purpose, Relation, RelationId};
use weir_types::{SqlError, SqlState};

use super::{Coordinator, Outcome};
use crate::cluster::message::Order;
use crate::operator::Result;

impl Coordinator {
    pub(super) fn swap(
        &mut self,
        [id, successor]: [RelationId; 2],
        history: Option<i64>,
        writer: Option<Relation>,
    ) -> Result<Outcome> {
        let catalog = self.registry.catalog.clone();
        let (old, built) = (catalog.get(id).ok_or("it is checked")?, catalog.get(successor));
        let mut new = match self.check_swap(old, successor) {
            Ok(new) => new,
            Err(refusal) => return Ok(Err(refusal)),
        };
        // The rows of one that has stopped are not whole, so there is no difference to give.
        let has_stopped = self.halts[&id].is_set();
        let found = if has_stopped { Disparity::default() } else { self.compare(old, &new)? };
        let Fallout { amended, ended } = match catalog.fallout(old, &new, found) {
            Ok(fallout) => fallout,
            Err(refusal) => return Ok(Err(refusal)),
        };

        let epoch = self.registry.epoch;
        for relation in amended {
            self.registry.replace(Relation { rebuilt: epoch, ..relation });
        }
        for (reader, why) in ended {
            self.halts[&reader].set(why);
            self.stop_if_halted(reader);
        }
        let writes_it = |query: &Relation| {
            query.query().is_some_and(|query| query.purpose == Purpose::Makes(id))
        };
        // First, since it is to be given the difference.
        if let Some((mut writer, query)) = writer.zip(catalog.iter().find(|it| writes_it(it))) {
            writer.refer_to(id);
            (writer.id, writer.created, writer.owner) = (query.id, query.created, query.owner);
            let writer = self.registry.replace(writer);
            self.install(&writer)?;
        }

        (new.history, new.rebuilt) = (history, epoch);
        if has_stopped || found.overflows || !new.is_laid_out_as(old) {
            (new.remade, new.created) = (epoch, epoch);
        } else if old.history.is_none() {
            new.created = epoch;
        }
        if new.is_ksql() {
            let time = self.registry.progress.times.get(&successor).cloned();
            *self.registry.time(id) = time.unwrap_or_default();
        }
        self.registry.end_backfill(id);
        self.crew.broadcast(Order::Revive(id))?;
        let new = self.registry.replace(new);
        self.install(&new)?;
        self.remove(built.ok_or("it is checked")?)?;
        self.touched.insert(id);
        self.has_swapped = true;
        Ok(Ok(vec![new]))
    }

    /// All that can be told without the rows. Returns what `old` is to be.
    fn check_swap(&self, old: &Relation, successor: RelationId) -> weir_types::Result<Relation> {
        let new = self.registry.catalog.succession(old, successor)?;
        let is_behind = self.registry.progress.backfills.contains_key(&successor);
        let behind = is_behind.then_some("it has yet to catch up");
        if let Some(why) = self.halts[&successor].reason().or(behind) {
            let message = format!("the new version of \"{}\" is not ready: {why}", old.name);
            return Err(SqlError::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
                .with_hint("The old version goes on as it was."));
        }
        self.registry.catalog.fallout(old, &new, Disparity::default()).map(|_| new)
    }

    /// Has the workers find the difference, unless no one could be given any.
    fn compare(&mut self, old: &Relation, new: &Relation) -> Result<Disparity> {
        let readers = self.readers.get(&old.id).cloned().unwrap_or_default();
        if readers.is_empty() && !new.is_laid_out_as(old) {
            return Ok(Disparity::default());
        }
        // A reader that is catching up has had the rows up to some key, which are others in another
        // layout. And a derived table's topic takes every column.
        let may_pass = !new.lines_up_with(old)
            && matches!(old.kind, Kind::MaterializedView(_))
            && readers.iter().all(|reader| !self.scanning.contains(reader));
        if may_pass && self.crew.ask(Order::Digest(old.id, new.storage()))?.digest == 0 {
            return Ok(Disparity::default());
        }
        Ok(self.crew.ask(Order::Compare(old.id, new.storage()))?.disparity)
    }
}
