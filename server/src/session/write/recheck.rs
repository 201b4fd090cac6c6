//! Outside `BEGIN`, writes that a new constraint has overtaken are held to it rather than refused.
//! They can't be run again, as the client has been told their outcome by the time they commit.

use weir_dataflow::{Layout, storage_error};
use weir_planner::catalog::Relation;
use weir_types::Result;

use super::contested;
use crate::database::LockDeadline;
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
        for (id, rows) in writes.tables.clone() {
            let table = present(&self.database, id)?;
            self.check_new_rows(&table, &rows)?;
            writes.vetted.forget(id);
            writes.vetted.note(&table);

            let mut unique = self.unique_entries(&table, &rows).await?;
            unique.retain(|entries| !writes.unique.contains_key(&entries.index.id));
            loop {
                let taken = writes.held.try_more(contested(&table, &rows, &unique));
                match taken.map(|new| writes.held.absorb(new)) {
                    Ok(()) => break,
                    Err(blocked) => self.link.wait(deadline.bound(blocked.wait())).await?,
                }
            }
            let latest = self.database.hub.latest()?;
            for entries in unique {
                entries.check(None, &latest, self.settings.zone())?;
                let Entries { index, gains } = entries;
                writes.unique.insert(index.id, gains);
            }
        }
        Ok(())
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
