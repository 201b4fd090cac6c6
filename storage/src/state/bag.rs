//! Groups of ordered items, each with a number of copies.
//!
//! ```text
//! group | item  ->  copies
//! ```
//!
//! A group lives in the shard that its bytes hash to. `copies` is the item's summed weight; at
//! zero the key is deleted. Within an epoch it may dip below zero, since a delete can overtake
//! its insert.
//!
//! Adding reads and sorts nothing: weights are netted in memory, and the epoch's end costs one
//! `multi_get` for the items whose stored copies aren't known. Scanning costs a seek, unless it
//! stays within the group's leaders: its first items, which are cached if the group is small or
//! has been scanned before.

mod leaders;
mod pending;

use std::hint::black_box;
use std::ops::ControlFlow;

use self::leaders::{Draft, Leaders};
use self::pending::Pending;
use super::cache::Cache;
use super::fingerprint::{Fingerprint, Fingerprints};
use super::{Cached, State, Stored};
use crate::row::Rows;
use crate::{KeyRange, Result, Shard, TableId};

/// The most leaders of a group that was never scanned. A larger one's first scan shares its seek
/// among many items, and may never come.
const UNSCANNED_DEPTH: usize = 4;

/// A cache smaller than this stays in the processor's by itself.
const WARM_BYTES: usize = 1 << 20;

pub struct Bag {
    id: TableId,
    groups: Cache<Group>,
    pending: Pending,
    /// Of the stored keys, so that a new item needs no read.
    stored: Fingerprints,
    /// The most leaders to cache for a group.
    depth: usize,
    /// No item ever ends an epoch with more than one copy, so a change tells what was stored.
    distinct: bool,
    /// Each group is one byte: the shard that it lives in.
    by_shard: bool,
}

struct Group {
    /// Without this epoch's changes.
    leaders: Leaders,
    /// The list of those, if it has any.
    list: Option<u32>,
    scanned: bool,
}

impl Bag {
    pub fn new(id: TableId, state: &State, depth: usize, distinct: bool) -> Self {
        let is_empty = state.is_empty(id);
        Self {
            id,
            groups: Cache::new(is_empty),
            pending: Pending::default(),
            stored: Fingerprints::new(is_empty && !distinct),
            depth,
            distinct,
            by_shard: false,
        }
    }

    /// One ordered queue in each shard, whose group is the shard's number.
    pub fn by_shard(self) -> Self {
        Self { by_shard: true, ..self }
    }

    fn cache(&mut self, state: &State, print: Fingerprint, group: &[u8]) -> u32 {
        let shard = if self.by_shard { group[0] } else { state.shards().of(group) };
        let leaders = Leaders::none(!self.groups.may_be_stored(print));
        self.groups.insert(print, group, shard, Group { leaders, list: None, scanned: false })
    }

    fn set_leaders(&mut self, at: u32, leaders: Leaders) {
        self.groups.weigh(at, leaders.size());
        self.groups[at].value.leaders = leaders;
    }

    pub fn add(&mut self, state: &State, group: &[u8], item: &[u8], weight: i64) {
        self.add_all(state, group, [(item, weight)]);
    }

    /// Adds items with their weights, and looks for their group only once.
    pub fn add_all<'a>(
        &mut self,
        state: &State,
        group: &[u8],
        items: impl IntoIterator<Item = (&'a [u8], i64)>,
    ) {
        let print = Fingerprint::of(group);
        let at = self.groups.find(print, group).unwrap_or_else(|| self.cache(state, print, group));
        let (entry, pending) = (&mut self.groups[at], &mut self.pending);
        let shard = entry.shard;
        let list = *entry.value.list.get_or_insert_with(|| pending.open(at, shard, group.len()));
        for (item, weight) in items {
            pending.add(list, group, item, weight);
        }
    }

    /// Brings what is cached of some groups into the processor's cache. A short loop for each step
    /// lets it wait for many lines at once, where a scan waits for three in turn.
    pub fn warm<'a>(&self, groups: impl Iterator<Item = &'a [u8]>) {
        if self.groups.bytes() < WARM_BYTES {
            return;
        }
        let prints: Vec<_> = groups.map(Fingerprint::of).collect();
        let found: Vec<_> = prints.into_iter().filter_map(|it| self.groups.guess(it)).collect();
        let entries = found.into_iter().map(|at| &self.groups[at]);
        black_box(entries.clone().map(|it| it.key.len() + it.value.leaders.size()).max());
        black_box(entries.map(|entry| entry.value.leaders.count()).max());
    }

    /// Visits a group's items and their copies in order, starting after `after`. Says whether
    /// `visit` broke off.
    pub fn scan(
        &mut self,
        state: &State,
        group: &[u8],
        after: Option<&[u8]>,
        mut visit: impl FnMut(&[u8], i64) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<()>> {
        self.compare(state, group, after, |item, _, copies| match copies {
            0 => Ok(ControlFlow::Continue(())),
            _ => visit(item, copies),
        })
    }

    /// As `scan`, with each item's copies before this epoch and then now. Either may be zero.
    pub fn compare(
        &mut self,
        state: &State,
        group: &[u8],
        after: Option<&[u8]>,
        mut visit: impl FnMut(&[u8], i64, i64) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<()>> {
        let print = Fingerprint::of(group);
        let at = match self.groups.find(print, group) {
            Some(at) => at,
            None if self.groups.may_be_stored(print) => self.cache(state, print, group),
            None => return Ok(ControlFlow::Continue(())),
        };
        let entry = &mut self.groups[at].value;
        entry.scanned = true;
        if !entry.leaders.whole && entry.leaders.count() <= self.depth / 2 {
            self.fetch_leaders(state, at)?;
        }

        let entry = &self.groups[at];
        let leaders = &entry.value.leaders;
        let mut pending = self.pending.items(entry.value.list, after).peekable();
        // Visits the pending items up to a stored one, then that one with its pending change.
        let mut merge = |stored: Option<(&[u8], i64)>| -> Result<ControlFlow<()>> {
            while let Some((item, net)) =
                pending.next_if(|new| stored.is_none_or(|old| new.0 < old.0))
            {
                if visit(item, 0, net)?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
            let Some((item, copies)) = stored else { return Ok(ControlFlow::Continue(())) };
            let net = pending.next_if(|new| new.0 == item).map_or(0, |new| new.1);
            visit(item, copies, copies + net)
        };
        for leader in leaders.after(after) {
            if merge(Some(leader))?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        if !leaders.whole {
            let after = after.max(leaders.last());
            let rest = |item: &[u8], copies| merge(Some((item, copies)));
            if scan_stored(state, self.id, entry.shard, group, after, rest)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        merge(None)
    }

    fn fetch_leaders(&mut self, state: &State, at: u32) -> Result<()> {
        let (entry, depth, mut draft) = (&self.groups[at], self.depth, Draft::default());
        let known = &entry.value.leaders;
        known.after(None).for_each(|(item, copies)| draft.push(item, copies));
        let fill = |item: &[u8], copies: i64| {
            if draft.count() == depth {
                return Ok(ControlFlow::Break(()));
            }
            draft.push(item, copies);
            Ok(ControlFlow::Continue(()))
        };
        let flow = scan_stored(state, self.id, entry.shard, &entry.key, known.last(), fill)?;
        self.set_leaders(at, draft.take(flow.is_continue()));
        Ok(())
    }

    pub fn is_empty(&mut self, state: &State, group: &[u8]) -> Result<bool> {
        Ok(self.scan(state, group, None, |_, _| Ok(ControlFlow::Break(())))?.is_continue())
    }

    /// The groups that have been added to in this epoch.
    pub fn changed_groups(&self) -> Rows {
        let mut groups = Rows::default();
        self.pending.groups().into_iter().for_each(|at| groups.push(&self.groups[at].key));
        groups
    }

    /// Roughly the memory that this epoch's items and groups take until it ends.
    pub fn held_bytes(&self) -> usize {
        self.pending.size() + self.groups.growth()
    }

    /// The stored copies of each pending item.
    fn stored_copies(&self, state: &State) -> Result<Vec<i64>> {
        let (mut copies, mut unknown) = (Vec::new(), Vec::new());
        for (key, net) in self.pending.nets() {
            let known = if self.distinct {
                Some(i64::from(net.weight < 0))
            } else if self.stored.may_have(net.print) {
                let entry = &self.groups[net.group];
                entry.value.leaders.copies(&key[entry.key.len()..])
            } else {
                Some(0)
            };
            if known.is_none() {
                unknown.push((net.shard, key, copies.len()));
            }
            copies.push(known.unwrap_or(0));
        }
        state.get_many(self.id, unknown.iter().map(|at| (at.0, at.1)), |index, bytes| {
            copies[unknown[index].2] = i64::decode(bytes)?;
            Ok(())
        })?;
        Ok(copies)
    }

    /// Brings a changed group's leaders up to date.
    fn update_leaders(&mut self, at: u32, draft: &mut Draft) {
        let Group { leaders, list, scanned } = &mut self.groups[at].value;
        let Some(list) = list.take() else { return };
        let is_small = leaders.count() + self.pending.most_items(list) <= UNSCANNED_DEPTH;
        let changed = if *scanned || (leaders.whole && is_small) {
            leaders.changed(self.pending.items(Some(list), None), self.depth, draft)
        } else {
            Some(Leaders::none(false))
        };
        if let Some(leaders) = changed {
            self.set_leaders(at, leaders);
        }
    }
}

fn scan_stored(
    state: &State,
    table: TableId,
    shard: Shard,
    group: &[u8],
    after: Option<&[u8]>,
    mut visit: impl FnMut(&[u8], i64) -> Result<ControlFlow<()>>,
) -> Result<ControlFlow<()>> {
    let all = KeyRange::prefix(group);
    let range = after.map(|item| all.after(&[group, item].concat())).unwrap_or(all);
    state.scan(shard, table, &range, |key, copies| visit(&key[group.len()..], i64::decode(copies)?))
}

impl Cached for Bag {
    fn flush(&mut self, state: &mut State) -> Result<()> {
        let copies = self.stored_copies(state)?;
        for ((_, net), &before) in self.pending.nets().zip(&copies) {
            if before == 0 {
                self.stored.add(net.print);
            } else if before + net.weight == 0 {
                self.stored.remove(net.print);
            }
        }
        for ((key, net), before) in self.pending.nets().zip(copies) {
            state.write_copies(net.shard, self.id, key, before, before + net.weight)?;
        }
        let mut draft = Draft::default();
        for at in self.pending.groups() {
            self.update_leaders(at, &mut draft);
        }
        self.pending.clear();
        self.groups.end_epoch();
        Ok(())
    }

    fn cached_bytes(&self) -> usize {
        self.groups.bytes() + self.stored.bytes()
    }

    fn evict(&mut self) {
        self.groups.evict(|group| !group.leaders.whole || group.leaders.count() > 0);
        self.stored.limit(self.groups.bytes() / 2);
    }
}
