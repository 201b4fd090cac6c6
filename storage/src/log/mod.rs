//! Topics of ordered partitions: Kafka, or its [embedded](EmbeddedLog) stand-in.

mod embedded;

pub use embedded::EmbeddedLog;

use std::ops::Range;
use std::time::Duration;

use crate::Result;
use crate::row::Rows;

pub type Offset = i64;

/// Every call blocks. One that fails with [`Unavailable`](crate::Error::Unavailable) may have
/// taken effect, or may still.
pub trait Log: Send + Sync {
    fn topics(&self) -> Result<Vec<String>>;

    /// `None` if there is no such topic.
    fn partitions(&self, topic: &str) -> Result<Option<u32>>;

    /// Tells a topic from any other that has had its name.
    fn topic_id(&self, topic: &str) -> Result<u128>;

    /// Makes a topic unless it exists. One that does must keep records as `retention` asks, if
    /// that is [`Retention::Forever`].
    fn ensure_topic(&self, topic: &str, partitions: u32, retention: Retention) -> Result<()>;

    /// For each partition, from its first retained offset to the end of what can be read.
    fn bounds(&self, topic: &str) -> Result<Vec<Range<Offset>>>;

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retention {
    /// As the broker's defaults say.
    Default,
    /// The latest record of each key.
    Compacted,
    /// Everything, until it is trimmed.
    Forever,
}

#[derive(Clone, Debug, Default)]
pub struct Record {
    /// `None` to choose by the key.
    pub partition: Option<u32>,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
}

/// A record that was read.
#[derive(Clone, Copy, Debug)]
pub struct Message<'a> {
    pub offset: Offset,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
}

/// Consecutive records of one partition, in one buffer.
#[derive(Debug, Default)]
pub struct Fetched {
    pub partition: u32,
    /// Where reading goes on. Transaction markers and compaction leave gaps, so this can lie
    /// beyond the last record, and advance with no record at all.
    pub next: Offset,
    /// Each record's key, then its value.
    parts: Rows,
    records: Vec<(Offset, [bool; 2])>,
}

impl Fetched {
    pub fn new(partition: u32) -> Self {
        Self { partition, ..Self::default() }
    }

    #[inline]
    pub fn push(&mut self, Message { offset, key, value }: Message) {
        self.parts.push(key.unwrap_or_default());
        self.parts.push(value.unwrap_or_default());
        self.records.push((offset, [key.is_some(), value.is_some()]));
        self.next = offset + 1;
    }

    pub fn len(&self) -> usize {
        self.records.len()
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    pub fn size(&self) -> usize {
        self.parts.size()
    }

    pub fn iter(&self) -> impl Iterator<Item = Message<'_>> {
        self.records.iter().enumerate().map(|(index, &(offset, [key, value]))| Message {
            offset,
            key: key.then(|| self.parts.get(2 * index)),
            value: value.then(|| self.parts.get(2 * index + 1)),
        })
    }

    /// Takes away the records from `end` on, and returns them.
    pub fn split_off(&mut self, end: Offset) -> Fetched {
        let (kept, mut rest) =
            (self.records.partition_point(|record| record.0 < end), Fetched::new(self.partition));
        if kept < self.len() {
            self.iter().skip(kept).for_each(|message| rest.push(message));
            self.records.truncate(kept);
        }
        (rest.next, self.next) = (self.next, self.next.min(end));
        rest
    }
}
