//! Tells each event which session it is in, for an aggregate to group by.
//!
//! ```text
//! key | end | start | number  ->  1
//! key | number | row          ->  copies
//! a timeline of:  end | start | number | key
//! ```
//!
//! A session keeps its number as it grows, so an event that extends one costs a few writes. Only
//! when two merge are the later one's events read, to be retracted and emitted under the other's.

use std::ops::ControlFlow;

use weir_storage::state::{Bag, Cached};
use weir_storage::{State, TableId};

use super::Emitter;
use super::inbox::{Event, Inbox, Side};
use super::on_time::LATE;
use crate::Changes;
use crate::operator::timeline::{Timeline, instant, read_instant};
use crate::operator::{Operator, Output, Result, Time};

const CACHED: usize = 32;

pub struct Rules {
    pub gap: i64,
    pub grace: i64,
    pub retention: i64,
    pub sealed: bool,
}

#[derive(Clone, Copy)]
struct Session {
    end: i64,
    start: i64,
    /// The time of the event that began it.
    number: i64,
}

impl Session {
    const BYTES: usize = 24;

    fn read(bytes: &[u8]) -> Self {
        let [end, start, number] = [0, 8, 16].map(|at| read_instant(&bytes[at..]));
        Self { end, start, number }
    }

    fn bytes(self) -> Vec<u8> {
        [self.end, self.start, self.number].map(instant).concat()
    }
}

pub struct Sessions {
    side: Side,
    rules: Rules,
    inbox: Inbox,
    sessions: Bag,
    events: Bag,
    expiries: Timeline,
    due: Option<i64>,
}

impl Sessions {
    pub fn new(
        side: Side,
        rules: Rules,
        [sessions, events, expiries, _]: [TableId; 4],
        state: &State,
    ) -> Self {
        let (sessions, events) =
            (Bag::new(sessions, state, CACHED, true), Bag::new(events, state, CACHED, false));
        Self {
            side,
            rules,
            inbox: Inbox::default(),
            sessions,
            events,
            expiries: Timeline::new(expiries, state, true),
            due: None,
        }
    }

    fn record(&mut self, key: &[u8], session: Session, weight: i64, state: &State) {
        let bytes = session.bytes();
        self.sessions.add(state, key, &bytes, weight);
        self.expiries.add(state, state.shards().of(key), &[&bytes, key].concat(), weight);
    }

    fn put(
        &mut self,
        key: &[u8],
        number: i64,
        (row, weight): (&[u8], i64),
        state: &State,
        emitter: &mut Emitter<1>,
    ) -> Result<()> {
        self.events.add(state, key, &[&instant(number), row].concat(), weight);
        Ok(emitter.push(&[row], [number], weight)?)
    }

    /// Takes a session's events out of it, and puts them into another or nowhere.
    fn empty(
        &mut self,
        key: &[u8],
        from: i64,
        into: Option<i64>,
        state: &State,
        emitter: &mut Emitter<1>,
    ) -> Result<()> {
        let (prefix, mut rows) = (instant(from), Vec::new());
        let _ = self.events.scan(state, key, Some(&prefix), |item, copies| {
            let Some(row) = item.strip_prefix(&prefix) else { return Ok(ControlFlow::Break(())) };
            rows.push((row.to_vec(), copies));
            Ok(ControlFlow::Continue(()))
        })?;
        for (row, copies) in rows {
            self.put(key, from, (&row, -copies), state, emitter)?;
            into.map_or(Ok(()), |into| self.put(key, into, (&row, copies), state, emitter))?;
        }
        Ok(())
    }

    fn take(
        &mut self,
        event: &Event,
        watermark: i64,
        state: &State,
        emitter: &mut Emitter<1>,
        out: &mut Output,
    ) -> Result<()> {
        let Rules { gap, grace, retention, sealed } = self.rules;
        let now = if sealed { event.clock.max(watermark) } else { event.clock };
        // The earliest end of a session that is still kept, and of one that is still open.
        let kept = event.clock.max(watermark).saturating_sub(retention).saturating_add(1);
        let open = now.saturating_sub(gap + grace).max(kept);
        let (earliest, mut near) =
            (event.time.saturating_sub(gap).max(if sealed { open } else { kept }), Vec::new());
        let _ = self.sessions.scan(state, event.key, Some(&instant(earliest)), |item, _| {
            let session = Session::read(item);
            if session.start > event.time.saturating_add(gap) {
                return Ok(ControlFlow::Break(()));
            }
            near.push(session);
            Ok(ControlFlow::Continue(()))
        })?;
        let alone = Session {
            end: event.time,
            start: event.time,
            number: near.first().map_or(event.time, |first| first.number),
        };
        let merged = near.iter().fold(alone, |all, next| Session {
            end: all.end.max(next.end),
            start: all.start.min(next.start),
            ..all
        });
        if merged.end < open {
            return out.fail_encoded(LATE, event.row, &self.side.types, event.weight);
        }
        for session in near {
            self.record(event.key, session, -1, state);
            if session.number != merged.number {
                self.empty(event.key, session.number, Some(merged.number), state, emitter)?;
            }
        }
        self.record(event.key, merged, 1, state);
        self.put(event.key, merged.number, (event.row, event.weight), state, emitter)
    }
}

impl Operator for Sessions {
    fn apply(&mut self, _: usize, changes: Changes, _: &State, _: &mut Output) -> Result<()> {
        self.inbox.add(&self.side, 0, &changes, false)
    }

    fn end_epoch(&mut self, time: Time, state: &State, out: &mut Output) -> Result<()> {
        let (inbox, mut emitter) =
            (std::mem::take(&mut self.inbox), Emitter::new(&self.side.types));
        let kept = instant(time.expired.saturating_sub(self.rules.retention).saturating_add(1));
        for &shard in state.owned() {
            for (expiry, _) in self.expiries.take(state, shard, &kept)? {
                let (session, key) = expiry.split_at(Session::BYTES);
                self.sessions.add(state, key, session, -1);
                self.empty(key, Session::read(session).number, None, state, &mut emitter)?;
            }
        }
        inbox
            .in_order()
            .try_for_each(|event| self.take(&event, time.expired, state, &mut emitter, out))?;
        self.due = self
            .expiries
            .first(state)?
            .map(|expiry| read_instant(&expiry).saturating_add(self.rules.retention));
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
        vec![&mut self.sessions, &mut self.events, self.expiries.cache()]
    }
}
