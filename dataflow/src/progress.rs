//! How far each source has been read, and each new view has caught up. It commits with the epoch.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use weir_planner::catalog::{Catalog, RelationId};
use weir_planner::stream::Node;
use weir_storage::log::Offset;
use weir_types::time::check_timestamp;
use weir_types::{Type, Zone, text};

#[derive(Clone, Debug, Default)]
pub struct Progress {
    pub sources: BTreeMap<RelationId, Source>,
    /// The views that don't equal their query: not yet or, having stopped, no longer.
    pub backfills: BTreeMap<RelationId, Backfill>,
    /// What `now()` is in every view, in microseconds since 1970; 0 until an epoch has set it.
    pub now: i64,
    /// Of the plans that keep event time.
    pub times: BTreeMap<RelationId, EventTime>,
    /// What sources are waiting for. It isn't stored.
    pub stalls: BTreeMap<RelationId, String>,
}

/// A source, and one of its partitions.
pub type Partition = (RelationId, u32);

/// How far one plan has come, in milliseconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EventTime {
    /// The greatest event time that it has had from each partition.
    pub clocks: BTreeMap<Partition, i64>,
    pub watermark: i64,
    /// Some of its state waits for a later watermark, and this partition has the next word.
    pub waits_for: Option<Partition>,
}

impl Default for EventTime {
    fn default() -> Self {
        Self { clocks: BTreeMap::new(), watermark: i64::MIN, waits_for: None }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Source {
    /// Of the topic that the positions are in.
    pub topic_id: u128,
    /// For each partition, the next offset to read.
    pub positions: Vec<Offset>,
    /// Why it is no longer read.
    pub stopped: Option<String>,
    /// It stopped because records were lost, so no restart resumes it.
    pub lost: bool,
    /// It stopped before this bad record.
    pub paused_at: Option<(u32, Offset)>,
    /// The bad records that it has been told to skip, and has yet to.
    pub tolerated: Vec<(u32, Offset)>,
    /// For each partition, the first offset that is the relation's.
    pub floors: Vec<Offset>,
    /// For each partition, the records from before a stream was made that no view has read.
    pub unread: Vec<Range<Offset>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Backfill {
    /// For each stream and partition that the view has yet to catch up with, its own next offset.
    /// Once that meets the source's, the view shares the source's feed.
    pub cursors: BTreeMap<Partition, Offset>,
    /// Why it can't go on.
    pub stopped: Option<String>,
}

impl Source {
    /// Where a reader of the whole relation begins, given where a partition does.
    pub fn start(&self, partition: u32, retained: Offset) -> Offset {
        self.floors.get(partition as usize).map_or(retained, |&floor| floor.max(retained))
    }

    pub fn position(&self, partition: u32) -> Offset {
        self.positions.get(partition as usize).copied().unwrap_or(0)
    }
}

impl Progress {
    /// What holds a plan's event time back, if it has output that waits for that.
    pub fn holdup(&self, view: RelationId, catalog: &Catalog) -> Option<String> {
        let (time, relation) = (self.times.get(&view)?, catalog.get(view)?);
        let (source, partition) =
            time.waits_for.filter(|_| relation.plan().is_some_and(Node::awaits_watermark))?;
        let topic = catalog.get(source)?.topic()?;
        let at = time.watermark.checked_mul(1000).and_then(|micros| check_timestamp(micros).ok());
        let at = at.map_or(String::new(), |at| {
            format!(" at {}", text::to_string(&at.into(), &Type::Timestamp, Zone::default()))
        });
        let idle = if relation.idle_timeout.or(topic.idle_timeout).is_some() {
            "or for idle_timeout"
        } else {
            "as there is no idle_timeout"
        };
        Some(format!(
            "the watermark waits{at} for a later record in partition {partition} of topic \"{}\", {idle}",
            topic.name
        ))
    }

    /// About how many records a view has yet to catch up on.
    pub fn records_behind(&self, view: RelationId) -> i64 {
        let cursors = self.backfills.get(&view).into_iter().flat_map(|backfill| &backfill.cursors);
        cursors
            .map(|((stream, partition), cursor)| self.sources[stream].position(*partition) - cursor)
            .sum()
    }
}
