//! Topics of ordered partitions: Kafka, or its [embedded](EmbeddedLog) stand-in.

mod embedded;
mod fetched;
mod partitioner;

pub use embedded::EmbeddedLog;
pub(crate) use embedded::Import;
pub use fetched::{Fetched, Message, pack_header};
pub use partitioner::partition_of;

use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Result;

pub type Offset = i64;

/// Every call blocks. One that fails with [`Unavailable`](crate::Error::Unavailable) may have
/// taken effect, or may still.
pub trait Log: Send + Sync {
    fn topics(&self) -> Result<Vec<String>>;

    /// Itself, if its topics are Weir's own, and so belong in a backup.
    fn embedded(&self) -> Option<&EmbeddedLog> {
        None
    }

    /// `None` if there is no such topic.
    fn partitions(&self, topic: &str) -> Result<Option<u32>>;

    /// Tells a topic from any other that has had its name.
    fn topic_id(&self, topic: &str) -> Result<u128>;

    /// Makes a topic unless it exists. One that does must keep records as `spec` asks, if
    /// that is [`Retention::Forever`].
    fn ensure_topic(&self, topic: &str, spec: &TopicSpec) -> Result<()>;

    /// `None` if there is no such topic. Kafka reports the settings in force, so its retention is
    /// [`Compacted`](Retention::Compacted) or [`For`](Retention::For), unless it hides them.
    fn describe(&self, topic: &str) -> Result<Option<TopicSpec>>;

    /// Returns once there is no such topic. Its readers then fail.
    fn delete_topic(&self, topic: &str) -> Result<()>;

    /// For each partition, from its first retained offset to the end of what can be read.
    fn bounds(&self, topic: &str) -> Result<Vec<Range<Offset>>>;

    /// The ends of [`bounds`](Self::bounds), for callers that ask often. It gives up sooner, and
    /// may miss a partition that was added in the last few seconds.
    fn ends(&self, topic: &str) -> Result<Vec<Offset>> {
        Ok(self.bounds(topic)?.into_iter().map(|bounds| bounds.end).collect())
    }

    /// For each partition, the offset of its first record whose timestamp is `millis` or later, or
    /// else its end. A record with no timestamp is never that record.
    fn offsets_at(&self, topic: &str, millis: i64) -> Result<Vec<Offset>>;

    /// Commits each partition's position to a consumer group that nobody joins, only so that lag
    /// monitors see it. A log that has no groups does nothing.
    fn show_positions(&self, _group: &str, _topic: &str, _positions: &[Offset]) -> Result<()> {
        Ok(())
    }

    /// The greatest [size](Record::size) of a record that may be written.
    fn record_limit(&self) -> usize;

    /// Fences every earlier transactor with this id, and returns once any transaction that they
    /// left open is settled. The [`ends`](Self::ends) of a topic that only they wrote are then final.
    fn transactor(&self, id: &str) -> Result<Box<dyn Transactor>>;

    /// Returns once all records are durable, with the place of each where that is known.
    fn append(&self, topic: &str, records: &[Record]) -> Result<Vec<Option<(u32, Offset)>>>;

    /// Reads committed records from the given offset of each given partition.
    fn reader(&self, topic: &str, from: &[(u32, Offset)]) -> Result<Box<dyn Reader>>;

    /// Deletes what lies before the given offset of each given partition.
    fn trim(&self, topic: &str, before: &[(u32, Offset)]) -> Result<()>;
}

pub trait Reader: Send {
    /// Waits up to `wait` for more. Fails with [`Overtaken`](crate::Error::Overtaken) if the next
    /// offset is gone.
    fn poll(&mut self, wait: Duration) -> Result<Vec<Fetched>>;
}

pub trait Transactor: Send {
    /// Appends each topic's records, in order within a partition: all of them, or none. Returns
    /// once readers can see them, unless that takes long, as behind another's open transaction.
    ///
    /// It fails with [`Refused`](crate::Error::Refused) if one topic is at fault, and nothing is
    /// appended. After any error, make a new transactor at once: until then the transaction may be
    /// open, and hold up readers.
    fn commit(&mut self, batches: &[(&str, &[RecordRef])]) -> Result<()>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TopicSpec {
    pub partitions: u32,
    /// `None` to let the log choose.
    pub replicas: Option<u16>,
    pub retention: Retention,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Retention {
    /// As the broker's defaults say.
    Default,
    /// The latest record of each key.
    Compacted,
    /// Everything, until it is trimmed.
    Forever,
    /// Records younger than `millis`, or of any age if that is -1. If `compacted`, only the latest
    /// of each key.
    For { millis: i64, compacted: bool },
}

impl Retention {
    pub fn is_compacted(self) -> bool {
        matches!(self, Self::Compacted | Self::For { compacted: true, .. })
    }
}

#[derive(Clone, Debug, Default)]
pub struct Record {
    /// `None` to choose by the key.
    pub partition: Option<u32>,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    /// Milliseconds since 1970, or `None` for now. A negative one is written as no timestamp.
    pub timestamp: Option<i64>,
}

impl Record {
    /// The bytes of its key and value.
    pub fn size(&self) -> usize {
        RecordRef::from(self).size()
    }
}

/// A [`Record`] whose bytes lie elsewhere.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RecordRef<'a> {
    pub partition: Option<u32>,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub timestamp: Option<i64>,
}

impl RecordRef<'_> {
    /// The bytes of its key and value.
    #[inline]
    pub fn size(&self) -> usize {
        self.key.map_or(0, <[u8]>::len) + self.value.map_or(0, <[u8]>::len)
    }
}

impl<'a> From<&'a Record> for RecordRef<'a> {
    fn from(record: &'a Record) -> Self {
        let (key, value) = (record.key.as_deref(), record.value.as_deref());
        Self { partition: record.partition, key, value, timestamp: record.timestamp }
    }
}
