//! Takes the keys that a statement writes, and settles its conflicts with other transactions.

use itertools::Itertools;

use weir_dataflow::{Committed, Layout, storage_error};
use weir_planner::catalog::Relation;
use weir_types::{Result, SqlError, SqlState, Zone};

use super::Staged;
use crate::database::{Key, LockDeadline};
use crate::pull::Uncommitted;
use crate::session::Session;
use crate::session::transaction::Mode;
use crate::session::unique::{self, Entries};

/// What another transaction has done with a key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Conflict {
    /// Since this one's epoch.
    Written,
    Held,
}

impl Session {
    /// Takes the keys that `rows` write, and checks that each is left with at most one row.
    pub(super) fn claim(
        &mut self,
        table: &Relation,
        rows: &Uncommitted,
        unique: &[Entries],
        yields: bool,
    ) -> Result<Result<(), Conflict>> {
        let (layout, at) = (Layout::rows(table), self.transaction.reading(&self.database)?.at);
        let (office, keys) = (self.database.hub.office_of(&at)?, contested(table, rows, unique));
        let Some(new) = self.transaction.writes.held.try_more(&office, keys)? else {
            return Ok(Err(Conflict::Held));
        };
        let stored = |at: &Committed, key: &[u8]| {
            at.snapshot.get(at.snapshot.shards.of(key), layout.table, key).map_err(storage_error)
        };
        let latest = self.database.hub.latest()?;
        let changed = |key| Ok(stored(&latest, key)? != stored(&at, key)?);
        let keys = new.keys(table.id).filter(|_| latest.snapshot.epoch != at.snapshot.epoch);
        let mut outrun = false;
        for entries in unique.iter().filter(|_| yields) {
            outrun |= entries.were_taken(&at, &latest)?;
        }
        if keys
            .map(changed)
            .find(|changed: &Result<_>| *changed != Ok(false))
            .transpose()?
            .is_some()
            || outrun
        {
            // With the keys held, the statement's next run can't lose to the same writer.
            self.transaction.writes.held.absorb(new);
            return Ok(Err(Conflict::Written));
        }
        let own = self.transaction.writes.tables.get(&table.id);
        let gains = rows
            .iter()
            .map(|(row, weight)| (&row.0, *weight))
            .coalesce(|a, b| if a.0 == b.0 { Ok((a.0, a.1 + b.1)) } else { Err((a, b)) });
        for (key, gained) in gains.filter(|(_, gained)| layout.is_keyed() && *gained > 0) {
            let earlier = own
                .into_iter()
                .flat_map(|own| own.range((key.clone(), Vec::new())..))
                .take_while(|(row, _)| row.0 == *key);
            if i64::from(stored(&at, key)?.is_some())
                + earlier.map(|change| change.1).sum::<i64>()
                + gained
                > 1
            {
                let row = rows.range((key.clone(), Vec::new())..).next().map(|change| change.0);
                let error = duplicate(table, &layout, row, self.settings.zone());
                return Err(latest.catalog.about(table, error));
            }
        }
        for entries in unique {
            entries.check(
                self.transaction.writes.unique.get(&entries.index.id),
                &latest,
                self.settings.zone(),
            )?;
        }
        self.transaction.writes.held.absorb(new);
        Ok(Ok(()))
    }

    /// Inside `BEGIN` a conflict is an error. Outside, the statement waits until it has its keys.
    pub(super) async fn resolve(
        &mut self,
        conflict: Conflict,
        table: &Relation,
        Staged { rows, is_first, nowait, .. }: &Staged,
        unique: &[Entries],
    ) -> Result<()> {
        if *nowait && conflict == Conflict::Held {
            let message = format!("could not obtain lock on row in relation \"{}\"", table.name);
            return Err(SqlError::new(SqlState("55P03"), message));
        }
        if self.transaction.mode != Mode::Implicit && !*is_first {
            let error = SqlError::new(
                SqlState::SERIALIZATION_FAILURE,
                "could not serialize access due to concurrent update",
            );
            return Err(error.with_hint("Run the transaction again."));
        }
        self.transaction.at = None;
        if conflict == Conflict::Written {
            return Ok(());
        }
        let (office, deadline) =
            (self.database.hub.office()?, LockDeadline::after(self.settings.lock_timeout()));
        let taking = self.transaction.writes.held.wait_for(&office, contested(table, rows, unique));
        self.link.wait(deadline.bound(taking)).await
    }
}

/// The keys that a writer must hold. With no key, an insert can't conflict with anything.
pub(super) fn contested(table: &Relation, rows: &Uncommitted, unique: &[Entries]) -> Vec<Key> {
    let keys = rows
        .iter()
        .filter(|(_, weight)| table.key.is_some() || **weight <= 0)
        .map(|(row, _)| (table.id, row.0.clone()));
    let values = unique
        .iter()
        .flat_map(|entries| entries.gains.keys().map(|value| (entries.index.id, value.clone())));
    keys.chain(values).collect()
}

fn duplicate(
    table: &Relation,
    layout: &Layout,
    row: Option<&(Vec<u8>, Vec<u8>)>,
    zone: Zone,
) -> SqlError {
    let key = table.key.as_deref().unwrap_or_default();
    let (mut decoder, fields) =
        (layout.decoder(key), key.iter().map(|&at| table.columns[at].clone()).collect::<Vec<_>>());
    match row.map(|row| decoder.push(&row.0, &row.1, 1)) {
        Some(Ok(())) => unique::violation(
            &table.primary_key().map(|key| key.0).unwrap_or_default(),
            &unique::show_key(&fields, &decoder.finish().rows, zone),
        ),
        _ => SqlError::internal("a duplicate key that can't be read"),
    }
}
