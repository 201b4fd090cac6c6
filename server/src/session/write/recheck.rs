//! Outside `BEGIN`, writes that a new constraint has overtaken are held to it rather than refused.
//! They can't be run again, as the client has been told their outcome by the time they commit.
//!
//! Those that have lost their keys with a formation take them again, and go ahead if they find the
//! rows there as they left them.

use itertools::Itertools;
use weir_dataflow::{Committed, Layout, storage_error};
use weir_planner::catalog::Relation;
use weir_types::Result;

use super::claim::contested;
use crate::database::{LockDeadline, reformed};
use crate::pull::Uncommitted;
use crate::session::Session;
use crate::session::alteration::present;
use crate::session::transaction::Writes;
use crate::session::unique::Entries;

impl Session {
    /// Checks a transaction's net writes against their tables' latest constraints.
    pub(in crate::session) async fn recheck(&mut self, writes: &mut Writes) -> Result<()> {
        self.link.wait(self.database.tick()).await?;
        let deadline = LockDeadline::after(self.settings.lock_timeout());
        let office = self.database.hub.office()?;
        let mut lost = None;
        if writes.held.predates(&office) {
            lost = Some(std::mem::take(&mut writes.held).count());
            writes.unique.clear();
        }
        for (id, rows) in writes.tables.clone() {
            let table = present(&self.database, id)?;
            self.check_new_rows(&table, &rows)?;
            writes.vetted.forget(id);
            writes.vetted.note(&table);

            let mut unique = self.unique_entries(&table, &rows).await?;
            unique.retain(|entries| !writes.unique.contains_key(&entries.index.id));
            let taking = writes.held.wait_for(&office, contested(&table, &rows, &unique));
            self.link.wait(deadline.bound(taking)).await?;
            let latest = self.database.hub.latest()?;
            if lost.is_some() && !still_apply(&table, &rows, &latest)? {
                return Err(reformed());
            }
            for entries in unique {
                // With `ON CONFLICT`, a value that has been taken meanwhile would be no violation.
                let checked = entries.check(None, &latest, self.settings.zone());
                checked.map_err(|error| if lost.is_some() { reformed() } else { error })?;
                let Entries { index, gains } = entries;
                writes.unique.insert(index.id, gains);
            }
        }
        // Nothing tells what the rows were that it held and left as they were.
        if lost.is_some_and(|lost| writes.held.count() < lost) { Err(reformed()) } else { Ok(()) }
    }

    fn check_new_rows(&self, table: &Relation, rows: &Uncommitted) -> Result<()> {
        let layout = Layout::rows(table);
        let mut decoder = layout.decoder(&layout.all_columns());
        for ((key, value), _) in rows.iter().filter(|change| *change.1 > 0) {
            decoder.push(key, value, 1).map_err(storage_error)?;
            if decoder.is_full() {
                self.check_rows(table, &decoder.finish().rows)?;
            }
        }
        self.check_rows(table, &decoder.finish().rows)
    }
}

/// Whether the rows that are to go are all there, and no other has the key of one that is to come.
fn still_apply(table: &Relation, rows: &Uncommitted, latest: &Committed) -> Result<bool> {
    let (layout, snapshot) = (Layout::rows(table), &latest.snapshot);
    let changes = rows.iter().map(|((key, value), &weight)| (key, value, weight)).collect_vec();
    for changes in changes.chunk_by(|a, b| a.0 == b.0) {
        let (key, removal) = (changes[0].0, changes.iter().find(|change| change.2 < 0));
        let stored =
            || snapshot.get(snapshot.shards.of(key), layout.table, key).map_err(storage_error);
        let applies = match removal {
            _ if layout.is_keyed() => stored()?.as_ref() == removal.map(|change| change.1),
            Some(&(_, _, weight)) => {
                let copies = stored()?.map_or(Ok(0), |value| layout.copies(&value));
                copies.map_err(storage_error)? + weight >= 0
            }
            None => true,
        };
        if !applies {
            return Ok(false);
        }
    }
    Ok(true)
}
