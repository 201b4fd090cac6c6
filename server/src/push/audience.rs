//! The work that a relation's subscribers share.
//!
//! The first to reach a part of an epoch's changes decodes it, and the first to want it in some
//! style encodes it. A part is kept while anyone has yet to read its epoch, and there is room. No
//! one waits for another: whoever doesn't find a part makes it.

use std::sync::{Arc, Weak};

use arrow::array::RecordBatch;
use bytes::Bytes;
use parking_lot::Mutex;
use weir_dataflow::{Delta, Layout};
use weir_planner::catalog::Relation;
use weir_storage::Epoch;
use weir_types::Result;

use super::{Unread, label};
use crate::protocol::{Encoding, Style};

const MAX_PARTS: usize = 64;
/// For each part.
const MAX_STYLES: usize = 8;

pub struct Audience {
    relation: Arc<Relation>,
    layout: Layout,
    /// About the most bytes that it keeps. Half of them are left for encodings.
    limit: usize,
    parts: Mutex<Vec<Part>>,
}

struct Part {
    deltas: Weak<Vec<Delta>>,
    epoch: Epoch,
    /// Where an [`Unread`] is before it, and after.
    start: (usize, usize),
    end: (usize, usize),
    batch: RecordBatch,
    /// `None` where there was no room.
    encodings: Vec<(Style, Option<Arc<[Bytes]>>)>,
    bytes: usize,
}

impl Part {
    fn is_wanted(&self) -> bool {
        self.deltas.strong_count() > 0
    }

    /// A slice of its batch has other arrays, and so is not it.
    fn is(&self, batch: &RecordBatch) -> bool {
        Arc::ptr_eq(self.batch.column(0), batch.column(0))
    }
}

fn size(parts: &[Part]) -> usize {
    parts.iter().map(|part| part.bytes).sum()
}

impl Audience {
    /// Those who subscribed before the relation was altered may have other columns, and stay apart.
    pub fn join(relation: &Arc<Relation>, limit: usize) -> Arc<Self> {
        static AUDIENCES: Mutex<Vec<Weak<Audience>>> = Mutex::new(Vec::new());
        let mut audiences = AUDIENCES.lock();
        audiences.retain(|audience| audience.strong_count() > 0);
        let is_same = |audience: &Arc<Self>| Arc::ptr_eq(&audience.relation, relation);
        if let Some(audience) = audiences.iter().filter_map(Weak::upgrade).find(is_same) {
            return audience;
        }
        let (relation, layout) = (relation.clone(), Layout::rows(relation));
        let audience = Arc::new(Self { relation, layout, limit, parts: Mutex::default() });
        audiences.push(Arc::downgrade(&audience));
        audience
    }

    /// The next batch of an epoch's changes, as a subscription gives it.
    pub fn decode(&self, unread: &mut Unread, epoch: Epoch) -> Result<Option<RecordBatch>> {
        let start = (unread.worker, unread.given);
        let is_next = |part: &&Part| {
            part.start == start && std::ptr::eq(part.deltas.as_ptr(), Arc::as_ptr(&unread.deltas))
        };
        let known = self.parts.lock().iter().find(is_next).map(|it| (it.end, it.batch.clone()));
        if let Some((end, batch)) = known {
            (unread.worker, unread.given) = end;
            return Ok(Some(batch));
        }
        let changes = unread.decode(&self.layout, &self.layout.all_columns())?;
        let Some(batch) = changes.map(|changes| label(epoch, changes)) else { return Ok(None) };
        if Arc::strong_count(&unread.deltas) > 1 {
            self.keep(Part {
                deltas: Arc::downgrade(&unread.deltas),
                epoch,
                start,
                end: (unread.worker, unread.given),
                batch: batch.clone(),
                encodings: Vec::new(),
                bytes: batch.get_array_memory_size(),
            });
        }
        Ok(Some(batch))
    }

    /// Only earlier epochs make room. Else the first subscriber through a large epoch would push
    /// out each part before the second came to it.
    fn keep(&self, part: Part) {
        let mut parts = self.parts.lock();
        parts.retain(Part::is_wanted);
        while parts.len() >= MAX_PARTS || size(&parts) + part.bytes > self.limit / 2 {
            let Some(earlier) = parts.iter().position(|it| it.epoch < part.epoch) else { return };
            parts.remove(earlier);
        }
        parts.push(part);
    }

    /// For when a subscriber has let go of an epoch, and may have been the last.
    pub fn forget_what_is_read(&self) {
        self.parts.lock().retain(Part::is_wanted);
    }

    /// The messages for a batch of a subscription's, if it is shared.
    pub fn encode(&self, batch: &RecordBatch, encoding: &Encoding) -> Option<Arc<[Bytes]>> {
        let style = encoding.style()?;
        let room = {
            let parts = self.parts.lock();
            let known = &parts.iter().find(|part| part.is(batch))?.encodings;
            match known.iter().find(|known| known.0 == style) {
                Some((_, messages)) => return messages.clone(),
                None if known.len() >= MAX_STYLES => return None,
                None => self.limit.saturating_sub(size(&parts)),
            }
        };
        let messages = encoding.encode(batch, room);
        let mut parts = self.parts.lock();
        if let Some(part) = parts.iter_mut().find(|part| part.is(batch))
            && part.encodings.iter().all(|known| known.0 != style)
        {
            part.bytes +=
                messages.as_deref().unwrap_or_default().iter().map(Bytes::len).sum::<usize>();
            part.encodings.push((style, messages.clone()));
        }
        messages
    }
}
