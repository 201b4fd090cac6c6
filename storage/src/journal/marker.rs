//! The sinks' markers, which say how far each sink's topic has come. The last committed one counts.

use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Patience, topic};
use crate::log::{Record, Retention, TopicSpec};
use crate::{Epoch, Error, FORMAT_VERSION, Log, Result};

pub const SPEC: TopicSpec =
    TopicSpec { partitions: 1, replicas: None, retention: Retention::Forever };

/// For each sink, the last epoch that its topic has.
pub type Marker<Sink = u32> = BTreeMap<Sink, Epoch>;

/// Tells a database's markers from those of an earlier one with its name.
pub fn key(log: &dyn Log, manifest: &str) -> Result<Vec<u8>> {
    Ok(log.topic_id(manifest)?.to_be_bytes().to_vec())
}

pub fn record(key: &[u8], marker: &Marker<impl Serialize>) -> Result<Record> {
    let value = postcard::to_extend(marker, vec![FORMAT_VERSION])?;
    Ok(Record { key: Some(key.to_vec()), value: Some(value), ..Record::default() })
}

/// The last one with this key, or an empty one.
pub fn read<Sink: Ord + DeserializeOwned>(
    log: &dyn Log,
    markers: &str,
    key: &[u8],
) -> Result<Marker<Sink>> {
    let (mut unread, mut marker) = (log.bounds(markers)?.remove(0), Marker::new());
    let (mut reader, mut patience) =
        (log.reader(markers, &[(0, unread.start)])?, Patience::new(markers));
    while !unread.is_empty() {
        let before = unread.start;
        for fetched in reader.poll(Patience::STEP)? {
            let own = fetched.iter().filter(|message| message.key == Some(key));
            for value in own.filter_map(|message| message.value) {
                marker = postcard::from_bytes(Error::unless_current("a sink's marker", value)?)?;
            }
            unread.start = fetched.next;
        }
        patience.waited(unread.start > before)?;
    }
    Ok(marker)
}

/// As [`read`], while a publisher may be writing and trimming.
pub(crate) fn latest(log: &dyn Log, cluster: &str) -> Result<Marker> {
    let markers = topic(cluster, "sinks");
    if log.partitions(&markers)?.is_none() {
        return Ok(Marker::new());
    }
    let key = key(log, &topic(cluster, "manifest"))?;
    match read(log, &markers, &key) {
        // The next trim is a long way off.
        Err(Error::Overtaken { .. }) => read(log, &markers, &key),
        outcome => outcome,
    }
}

/// Gives a restored database its first.
pub(crate) fn inherit(log: &dyn Log, cluster: &str, marker: &Marker) -> Result<()> {
    if marker.is_empty() {
        return Ok(());
    }
    let (markers, key) = (topic(cluster, "sinks"), key(log, &topic(cluster, "manifest"))?);
    log.ensure_topic(&markers, &SPEC)?;
    log.append(&markers, &[record(&key, marker)?]).map(drop)
}
