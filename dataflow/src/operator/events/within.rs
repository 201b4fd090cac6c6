//! Two streams joined within a span of event time.
//!
//! ```text
//! for each side:  join key | time | it is owed a padded row | row  ->  copies
//! a timeline of:  the last moment that a match can come | side | time | join key
//! a timeline of the events that are ahead of the frontier
//! ```
//!
//! A pair is emitted by whichever of its events comes second, at the cost of one range scan. An
//! event is forgotten, and padded if it is owed that, when the watermark passes its last moment.

use std::ops::{ControlFlow, RangeInclusive};

use weir_storage::state::{Bag, Cached};
use weir_storage::{State, TableId};

use super::inbox::{Event, Inbox, Side};
use super::on_time::LATE;
use super::{Emitter, padding};
use crate::Changes;
use crate::operator::timeline::{Timeline, instant, read_instant};
use crate::operator::{Operator, Output, Result, Time};

const CACHED_EVENTS: usize = 64;
/// With no grace period, for about how long an event is kept, in milliseconds.
const DAY: i64 = 86_400_000;
/// Where a stored event's flag is.
const OWED: usize = 8;

pub struct Within {
    sides: [Side; 2],
    outer: [bool; 2],
    /// For each side, how much later than its event the other's may be.
    reach: [i64; 2],
    grace: i64,
    pads_at_once: bool,
    padding: [Vec<u8>; 2],
    inbox: Inbox,
    waiting: Timeline,
    events: [Bag; 2],
    expiries: Timeline,
    due: Option<i64>,
}

impl Within {
    pub fn new(
        outer: [bool; 2],
        sides: [Side; 2],
        reach: [i64; 2],
        grace: Option<i64>,
        [waiting, left, right, expiries]: [TableId; 4],
        state: &State,
    ) -> Self {
        Self {
            padding: sides.each_ref().map(|side| padding(&side.types)),
            sides,
            outer,
            reach,
            grace: grace.unwrap_or((DAY - reach[0] - reach[1]).max(0)),
            pads_at_once: grace.is_none(),
            inbox: Inbox::default(),
            waiting: Timeline::new(waiting, state, false),
            events: [left, right].map(|table| Bag::new(table, state, CACHED_EVENTS, false)),
            expiries: Timeline::new(expiries, state, false),
            due: None,
        }
    }

    /// One side's stored events of a key, in a span of time.
    fn find(
        &mut self,
        side: usize,
        key: &[u8],
        times: RangeInclusive<i64>,
        state: &State,
    ) -> Result<Vec<(Vec<u8>, i64)>> {
        let mut found = Vec::new();
        let _ = self.events[side].scan(
            state,
            key,
            Some(&instant(*times.start())),
            |item, copies| {
                if read_instant(item) > *times.end() {
                    return Ok(ControlFlow::Break(()));
                }
                found.push((item.to_vec(), copies));
                Ok(ControlFlow::Continue(()))
            },
        )?;
        Ok(found)
    }

    fn take(
        &mut self,
        event: &Event,
        watermark: i64,
        state: &State,
        emitter: &mut Emitter<0>,
        out: &mut Output,
    ) -> Result<()> {
        let (own, now) = (usize::from(event.rank), event.clock.max(watermark));
        let other = 1 - own;
        // What has expired by the event's clock counts as gone, whether or not it has been removed.
        let earliest =
            event.time.max(now.saturating_sub(self.grace)).saturating_sub(self.reach[other]);
        let latest = event.time.saturating_add(self.reach[own]);
        let matches = self.find(other, event.key, earliest..=latest, state)?;
        let matched = !matches.is_empty();
        for (mut item, copies) in matches {
            emitter.push(
                &in_order(own, event.row, &item[OWED + 1..]),
                [],
                event.weight * copies,
            )?;
            if item[OWED] != 0 {
                self.events[other].add(state, event.key, &item, -copies);
                item[OWED] = 0;
                self.events[other].add(state, event.key, &item, copies);
            }
        }
        let last_moment = latest.saturating_add(self.grace);
        let (is_kept, mut is_owed) =
            (!event.key_has_null && last_moment >= now, self.outer[own] && !matched);
        if is_owed && (self.pads_at_once || !is_kept) {
            is_owed = false;
            emitter.push(&in_order(own, event.row, &self.padding[other]), [], event.weight)?;
        } else if last_moment < now && !matched {
            out.fail_encoded(LATE, event.row, &self.sides[own].types, event.weight)?;
        }
        if is_kept {
            let time = instant(event.time);
            self.events[own].add(
                state,
                event.key,
                &[&time[..], &[is_owed.into()], event.row].concat(),
                event.weight,
            );
            let expiry = [&instant(last_moment)[..], &[event.rank], &time, event.key].concat();
            self.expiries.add(state, state.shards().of(event.key), &expiry, 1);
        }
        Ok(())
    }

    fn expire(&mut self, expiry: &[u8], state: &State, emitter: &mut Emitter<0>) -> Result<()> {
        let (side, time, key) = (usize::from(expiry[8]), read_instant(&expiry[9..]), &expiry[17..]);
        for (item, copies) in self.find(side, key, time..=time, state)? {
            self.events[side].add(state, key, &item, -copies);
            if item[OWED] != 0 {
                emitter.push(
                    &in_order(side, &item[OWED + 1..], &self.padding[1 - side]),
                    [],
                    copies,
                )?;
            }
        }
        Ok(())
    }
}

fn in_order<'a>(side: usize, own: &'a [u8], other: &'a [u8]) -> [&'a [u8]; 2] {
    if side == 0 { [own, other] } else { [other, own] }
}

impl Operator for Within {
    fn apply(&mut self, input: usize, changes: Changes, _: &State, _: &mut Output) -> Result<()> {
        self.inbox.add(&self.sides[input], input as u8, &changes, false)
    }

    fn end_epoch(&mut self, time: Time, state: &State, out: &mut Output) -> Result<()> {
        let mut inbox = std::mem::take(&mut self.inbox);
        let mut emitter = Emitter::new(self.sides.iter().flat_map(|side| &side.types));
        inbox.recall(&mut self.waiting, time.frontier, state)?;
        inbox.defer(&mut self.waiting, time.frontier, state);
        for event in inbox.in_order() {
            self.take(&event, time.expired, state, &mut emitter, out)?;
        }
        for &shard in state.owned() {
            for (expiry, _) in self.expiries.take(state, shard, &instant(time.watermark))? {
                self.expire(&expiry, state, &mut emitter)?;
            }
        }
        self.due =
            self.expiries.first(state)?.map(|expiry| read_instant(&expiry).saturating_add(1));
        out.changes.extend(emitter.finish());
        Ok(())
    }

    fn held_bytes(&self) -> usize {
        self.inbox.bytes()
    }

    fn due_at(&self) -> Option<i64> {
        self.due
    }

    fn caches(&mut self) -> Vec<&mut dyn Cached> {
        let [left, right] = &mut self.events;
        vec![self.waiting.cache(), left, right, self.expiries.cache()]
    }
}
