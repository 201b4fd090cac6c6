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
//! Adding reads nothing: weights are netted in memory, and the epoch's end costs one `multi_get`
//! for the items whose stored copies aren't known. Scanning costs a seek, unless it stays within
//! the group's leaders: its first items, which are cached.

use std::collections::BTreeMap;
use std::ops::{Bound, ControlFlow};
use std::rc::Rc;

use hashbrown::HashMap;

use super::{Cached, Change, State, Stored};
use crate::row::Rows;
use crate::{KeyRange, Result, Shard, TableId};

type Item = Box<[u8]>;

/// What the cache spends on an item or a group beyond its bytes.
const ITEM_OVERHEAD: usize = 40;
const GROUP_OVERHEAD: usize = 120;

pub struct Bag {
    id: TableId,
    groups: HashMap<Rc<[u8]>, Group>,
    dirty: Vec<Rc<[u8]>>,
    /// The most leaders to cache for a group.
    depth: usize,
    /// No item ever ends an epoch with more than one copy, so a change tells what was stored.
    distinct: bool,
    /// Every stored group is cached, so one that is not is empty.
    complete: bool,
    /// Each group is one byte: the shard that it lives in.
    by_shard: bool,
    bytes: usize,
}

struct Group {
    shard: Shard,
    /// This epoch's net changes.
    pending: BTreeMap<Item, i64>,
    /// The first stored items, without this epoch's changes.
    leaders: Vec<(Item, i64)>,
    /// Nothing is stored beyond the leaders.
    whole: bool,
    dirty: bool,
    hot: bool,
}

impl Group {
    /// The stored copies of an item, if the leaders tell.
    fn stored(&self, item: &[u8]) -> Option<i64> {
        match self.leaders.binary_search_by(|leader| (*leader.0).cmp(item)) {
            Ok(at) => Some(self.leaders[at].1),
            Err(at) => (self.whole || at < self.leaders.len()).then_some(0),
        }
    }

    /// Brings the leaders up to date with an item's new copies.
    fn store(&mut self, item: Item, copies: i64, depth: usize) {
        match self.leaders.binary_search_by(|leader| leader.0.cmp(&item)) {
            Ok(at) if copies == 0 => drop(self.leaders.remove(at)),
            Ok(at) => self.leaders[at].1 = copies,
            Err(at) if copies != 0 && (self.whole || at < self.leaders.len()) => {
                self.leaders.insert(at, (item, copies));
                self.whole &= self.leaders.len() <= depth;
                self.leaders.truncate(depth);
            }
            Err(_) => {}
        }
    }

    fn leader_bytes(&self) -> usize {
        self.leaders.iter().map(|leader| leader.0.len() + ITEM_OVERHEAD).sum()
    }
}

impl Bag {
    pub fn new(id: TableId, state: &State, depth: usize, distinct: bool) -> Self {
        let (groups, dirty) = Default::default();
        Self {
            id,
            groups,
            dirty,
            depth,
            distinct,
            complete: state.is_empty(id),
            by_shard: false,
            bytes: 0,
        }
    }

    /// One ordered queue in each shard, whose group is the shard's number.
    pub fn by_shard(self) -> Self {
        Self { by_shard: true, ..self }
    }

    fn cache(&mut self, state: &State, group: &[u8]) {
        let (pending, leaders) = Default::default();
        let (shard, whole) =
            (if self.by_shard { group[0] } else { state.shards().of(group) }, self.complete);
        self.bytes += group.len() + GROUP_OVERHEAD;
        let entry = Group { shard, pending, leaders, whole, dirty: false, hot: false };
        self.groups.insert(group.into(), entry);
    }

    pub fn add(&mut self, state: &State, group: &[u8], item: &[u8], weight: i64) {
        let Some((key, entry)) = self.groups.get_key_value_mut(group) else {
            self.cache(state, group);
            return self.add(state, group, item, weight);
        };
        if !std::mem::replace(&mut entry.dirty, true) {
            self.dirty.push(key.clone());
        }
        match entry.pending.get_mut(item) {
            Some(net) if *net == -weight => drop(entry.pending.remove(item)),
            Some(net) => *net += weight,
            None => drop(entry.pending.insert(item.into(), weight)),
        }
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
        let Some(entry) = self.groups.get_mut(group) else {
            if self.complete {
                return Ok(ControlFlow::Continue(()));
            }
            self.cache(state, group);
            return self.scan(state, group, after, visit);
        };
        entry.hot = true;
        if !entry.whole && entry.leaders.len() <= self.depth / 2 {
            self.bytes -= entry.leader_bytes();
            let (shard, last) = (entry.shard, entry.leaders.last().map(|last| last.0.clone()));
            let filled =
                scan_stored(state, self.id, shard, group, last.as_deref(), |item, copies| {
                    if entry.leaders.len() == self.depth {
                        return Ok(ControlFlow::Break(()));
                    }
                    entry.leaders.push((item.into(), copies));
                    Ok(ControlFlow::Continue(()))
                });
            self.bytes += entry.leader_bytes();
            entry.whole = filled?.is_continue();
        }

        let start = after.map_or(Bound::Unbounded, Bound::Excluded);
        let mut pending = entry.pending.range::<[u8], _>((start, Bound::Unbounded)).peekable();
        // Visits the pending items up to a stored one, then that one with its pending change.
        let mut merge = |stored: Option<(&[u8], i64)>| {
            while let Some((item, &net)) =
                pending.next_if(|new| stored.is_none_or(|old| **new.0 < *old.0))
            {
                if net != 0 && visit(item, net)?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
            let Some((item, copies)) = stored else { return Ok(ControlFlow::Continue(())) };
            match copies + pending.next_if(|new| **new.0 == *item).map_or(0, |new| *new.1) {
                0 => Ok(ControlFlow::Continue(())),
                copies => visit(item, copies),
            }
        };
        let skipped = entry.leaders.partition_point(|leader| Some(&*leader.0) <= after);
        for (item, copies) in &entry.leaders[skipped..] {
            if merge(Some((item, *copies)))?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        if !entry.whole {
            let after = after.max(entry.leaders.last().map(|last| &*last.0));
            let rest = |item: &[u8], copies| merge(Some((item, copies)));
            if scan_stored(state, self.id, entry.shard, group, after, rest)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        merge(None)
    }

    pub fn is_empty(&mut self, state: &State, group: &[u8]) -> Result<bool> {
        Ok(self.scan(state, group, None, |_, _| Ok(ControlFlow::Break(())))?.is_continue())
    }

    /// The stored copies of the dirty groups' pending items, in order.
    fn stored_copies(&self, state: &State) -> Result<Vec<i64>> {
        let (mut copies, mut keys, mut unknown) = (Vec::new(), Rows::default(), Vec::new());
        for group in &self.dirty {
            let entry = &self.groups[group];
            for (item, &net) in &entry.pending {
                let known =
                    if self.distinct { Some(i64::from(net < 0)) } else { entry.stored(item) };
                if known.is_none() {
                    keys.push_with(|out| out.extend(group.iter().chain(item)));
                    unknown.push((entry.shard, copies.len()));
                }
                copies.push(known.unwrap_or(0));
            }
        }
        state.get_many(
            self.id,
            unknown.iter().map(|at| at.0).zip(keys.iter()),
            |index, bytes| {
                copies[unknown[index].1] = i64::decode(bytes)?;
                Ok(())
            },
        )?;
        Ok(copies)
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
        let mut stored = self.stored_copies(state)?.into_iter();
        let mut key = Vec::new();
        for group in std::mem::take(&mut self.dirty) {
            let entry = self.groups.get_mut(&group).expect("a dirty group is cached");
            entry.dirty = false;
            self.bytes -= entry.leader_bytes();
            for ((item, net), before) in
                std::mem::take(&mut entry.pending).into_iter().zip(&mut stored)
            {
                key.clear();
                key.extend(group.iter().chain(&item));
                state.write_copies(entry.shard, self.id, &key, before, before + net)?;
                entry.store(item, before + net, self.depth);
            }
            self.bytes += entry.leader_bytes();
        }
        Ok(())
    }

    fn cached_bytes(&self) -> usize {
        self.bytes
    }

    fn evict(&mut self) {
        let (room, mut kept) = (self.bytes / 2, 0);
        self.groups.retain(|group, entry| {
            let bytes = group.len() + GROUP_OVERHEAD + entry.leader_bytes();
            let keep = std::mem::take(&mut entry.hot) && kept + bytes <= room;
            kept += if keep { bytes } else { 0 };
            keep
        });
        self.groups.shrink_to_fit();
        (self.bytes, self.complete) = (kept, false);
    }
}

impl State {
    /// Records that a key which counts copies went from `before` to `after`.
    pub fn write_copies(
        &mut self,
        shard: Shard,
        table: TableId,
        key: &[u8],
        before: i64,
        after: i64,
    ) -> Result<()> {
        let buffer = &mut [0; 10];
        let old_length = Some(postcard::to_slice(&before, buffer)?.len()).filter(|_| before != 0);
        let new = Some(&*postcard::to_slice(&after, buffer)?).filter(|_| after != 0);
        self.write(shard, table, Change { key, old_length, new, rows: after - before });
        Ok(())
    }
}
