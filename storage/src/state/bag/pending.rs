//! A bag's changes in the open epoch.
//!
//! All are in one buffer, in order of arrival, and are netted by a hash table. Each changed group
//! has a list of its own, which is put in order only when it is read.

use hashbrown::HashTable;
use smallvec::SmallVec;

use crate::Shard;
use crate::row::{Rows, sort_by_bytes};
use crate::state::fingerprint::Fingerprint;

#[derive(Default)]
pub struct Pending {
    /// For each net, its group and item as one.
    keys: Rows,
    nets: Vec<Net>,
    index: HashTable<(Fingerprint, u32)>,
    lists: Vec<List>,
    /// The size of the last epoch's keys. This one's are likely to be alike, and then need not grow.
    last_size: usize,
    /// The part of a list that is being merged.
    moved: Vec<u32>,
}

/// The sum of one item's weights.
pub struct Net {
    pub weight: i64,
    pub print: Fingerprint,
    /// Its group's number in the cache.
    pub group: u32,
    pub shard: Shard,
    /// It is in the unsorted part of its list.
    queued: bool,
}

struct List {
    group: u32,
    shard: Shard,
    /// The length of the group's bytes.
    prefix: usize,
    /// First the nets that were not zero when it was last read, in order. Then those that have
    /// left zero or come to it since.
    nets: SmallVec<[u32; 4]>,
    sorted: usize,
}

impl Pending {
    /// Starts the list of a group that has none, and returns its number.
    pub fn open(&mut self, group: u32, shard: Shard, prefix: usize) -> u32 {
        if self.lists.is_empty() {
            self.keys = Rows::with_room(self.last_size + self.last_size / 4);
        }
        self.lists.push(List { group, shard, prefix, nets: SmallVec::new(), sorted: 0 });
        self.lists.len() as u32 - 1
    }

    #[inline]
    pub fn add(&mut self, list: u32, group: &[u8], item: &[u8], weight: i64) {
        self.keys.push_with(|out| {
            out.extend_from_slice(group);
            out.extend_from_slice(item);
        });
        let (keys, next) = (&self.keys, self.nets.len() as u32);
        let key = keys.get(next as usize);
        let print = Fingerprint::of(key);
        let same = |&(has, at): &(Fingerprint, u32)| has == print && keys.get(at as usize) == key;
        let place = self.index.entry(print.spread(), same, |place| place.0.spread());
        let at = place.or_insert((print, next)).get().1;

        let list = &mut self.lists[list as usize];
        if at == next {
            let (group, shard) = (list.group, list.shard);
            self.nets.push(Net { weight: 0, print, group, shard, queued: false });
        } else {
            self.keys.pop();
        }
        let net = &mut self.nets[at as usize];
        let was_zero = net.weight == 0;
        net.weight += weight;
        if was_zero != (net.weight == 0) && !std::mem::replace(&mut net.queued, true) {
            list.nets.push(at);
        }
    }

    /// Merges a list's unsorted part into the rest, at the cost of a binary search for each.
    fn sort(&mut self, list: u32) {
        let list = &mut self.lists[list as usize];
        let (keys, prefix, sorted) = (&self.keys, list.prefix, list.sorted);
        if sorted == list.nets.len() {
            return;
        }
        let item = move |at: u32| &keys.get(at as usize)[prefix..];
        let place = |old: &[u32], new: u32| old.partition_point(|&at| item(at) < item(new));
        sort_by_bytes(&mut list.nets[sorted..], item);
        let start = place(&list.nets[..sorted], list.nets[sorted]);
        self.moved.clear();
        self.moved.extend_from_slice(&list.nets[start..]);
        list.nets.truncate(start);

        let (mut old, new) = self.moved.split_at(sorted - start);
        for &at in new {
            if !old.is_empty() {
                let (before, rest) = old.split_at(place(old, at));
                list.nets.extend_from_slice(before);
                old = if rest.first() == Some(&at) { &rest[1..] } else { rest };
            }
            let net = &mut self.nets[at as usize];
            net.queued = false;
            if net.weight != 0 {
                list.nets.push(at);
            }
        }
        list.nets.extend_from_slice(old);
        list.sorted = list.nets.len();
    }

    /// A list's items that follow `after`, in order, with their nets. None of those is zero.
    #[inline]
    pub fn items(
        &mut self,
        list: Option<u32>,
        after: Option<&[u8]>,
    ) -> impl Iterator<Item = (&[u8], i64)> + use<'_> {
        if let Some(list) = list {
            self.sort(list);
        }
        let (keys, nets) = (&self.keys, &self.nets);
        let (order, prefix): (&[u32], usize) = match list {
            Some(at) => (self.lists[at as usize].nets.as_slice(), self.lists[at as usize].prefix),
            None => (&[], 0),
        };
        let item = move |at: u32| &keys.get(at as usize)[prefix..];
        let skipped = after.map_or(0, |after| order.partition_point(|&at| item(at) <= after));
        order[skipped..].iter().map(move |&at| (item(at), nets[at as usize].weight))
    }

    /// No fewer than a list has items.
    pub fn most_items(&self, list: u32) -> usize {
        self.lists[list as usize].nets.len()
    }

    /// The changed groups, by their numbers in the cache.
    pub fn groups(&self) -> Vec<u32> {
        self.lists.iter().map(|list| list.group).collect()
    }

    /// Every net that is not zero, after its key.
    pub fn nets(&self) -> impl Iterator<Item = (&[u8], &Net)> {
        self.keys.iter().zip(&self.nets).filter(|change| change.1.weight != 0)
    }

    pub fn size(&self) -> usize {
        let per_net = size_of::<Net>() + size_of::<(Fingerprint, u32)>() + size_of::<u32>();
        self.keys.size() + self.nets.len() * per_net + self.lists.len() * size_of::<List>()
    }

    pub fn clear(&mut self) {
        *self = Self { last_size: self.keys.size(), ..Self::default() };
    }
}
