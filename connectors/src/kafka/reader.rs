//! Reads assigned partitions, thousands of records to a call.
//!
//! The `rdkafka` crate hands over one record at a time, each with an allocation and a clock
//! read, so this calls librdkafka's batch interface directly.
#![expect(unsafe_code, reason = "librdkafka's batch consume has no safe binding")]

use std::ffi::{CStr, c_void};
use std::ptr::{NonNull, null, null_mut};
use std::time::Duration;

use rdkafka::bindings::{
    rd_kafka_consume_batch_queue, rd_kafka_header_get_all, rd_kafka_message_destroy,
    rd_kafka_message_errstr, rd_kafka_message_headers, rd_kafka_message_t,
    rd_kafka_message_timestamp, rd_kafka_queue_destroy, rd_kafka_queue_get_consumer,
    rd_kafka_queue_t,
};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode as Code;
use weir_storage::log::{Fetched, Message, Offset, Reader, pack_header};
use weir_storage::{Error, Result};

use super::config::Config;
use super::rights::Action;
use super::{failure, layout, offset_list};

const BATCH_RECORDS: usize = 8192;
/// Small enough that the batches on their way to the workers stay in the processor's cache.
const BATCH_BYTES: usize = 1 << 20;
/// Records taken in one call; a batch's size is checked between calls.
const STEP: usize = 256;

pub struct KafkaReader {
    /// Declared first, as it must be released before its consumer.
    queue: Queue,
    _consumer: BaseConsumer,
    topic: String,
    /// Where each record's headers are packed, in turn.
    headers: Vec<u8>,
}

impl KafkaReader {
    pub fn open(config: &Config, topic: &str, from: &[(u32, Offset)]) -> Result<Self> {
        let consumer = config.consumer()?;
        let assigned = consumer.assign(&offset_list(topic, from)?);
        assigned.map_err(|error| Error::Unavailable(config.at_brokers(error)))?;
        // SAFETY: the handle is valid while `consumer` lives.
        let queue = unsafe { rd_kafka_queue_get_consumer(consumer.client().native_ptr()) };
        let missing = || Error::Rejected("the Kafka consumer has no queue".to_owned());
        let queue = Queue(NonNull::new(queue).ok_or_else(missing)?);
        Ok(Self { queue, _consumer: consumer, topic: topic.to_owned(), headers: Vec::new() })
    }

    /// A new batch has `room` for that many bytes.
    fn sort(&mut self, event: &Event, batches: &mut Vec<Fetched>, room: usize) -> Result<()> {
        let raw = event.raw();
        let partition = raw.partition as u32;
        let code = Code::from(raw.err);
        match code {
            Code::NoError | Code::PartitionEOF => {}
            // librdkafka looks for its group's coordinator, which a reader has no use for.
            Code::GroupAuthorizationFailed => return Ok(()),
            Code::AutoOffsetReset | Code::OffsetOutOfRange | Code::UnknownPartition => {
                return Err(Error::Overtaken { topic: self.topic.clone(), partition });
            }
            Code::TopicAuthorizationFailed => return Err(Action::Read.failure(&self.topic, code)),
            _ => {
                let message = format!("cannot read topic \"{}\": {}", self.topic, event.reason());
                return Err(failure(code, message));
            }
        }
        let batch = match batches.iter().rposition(|batch| batch.partition == partition) {
            Some(index) => &mut batches[index],
            None => batches.push_mut(Fetched::with_room(partition, room)),
        };
        match code {
            Code::NoError => {
                event.pack_headers(&mut self.headers);
                batch.push(event.message(&self.headers));
            }
            _ => (batch.next, batch.at_end) = (batch.next.max(raw.offset), true),
        }
        Ok(())
    }
}

impl Reader for KafkaReader {
    fn poll(&mut self, wait: Duration) -> Result<Vec<Fetched>> {
        // librdkafka would wait for a full batch, so only the first record is waited for.
        let (mut events, mut batches) = (self.queue.take(1, wait), Vec::new());
        if !events.is_empty() {
            events.extend(self.queue.take(STEP - 1, Duration::ZERO));
        }
        while !events.is_empty() {
            // A full step means a backlog, whose batch would otherwise be copied as it grows.
            let room = if events.len() == STEP { BATCH_BYTES + BATCH_BYTES / 4 } else { 0 };
            events.iter().try_for_each(|event| self.sort(event, &mut batches, room))?;
            let records: usize = batches.iter().map(Fetched::len).sum();
            if records >= BATCH_RECORDS
                || batches.iter().map(Fetched::size).sum::<usize>() >= BATCH_BYTES
            {
                break;
            }
            events = self.queue.take(STEP, Duration::ZERO);
        }
        Ok(batches)
    }
}

struct Queue(NonNull<rd_kafka_queue_t>);

// SAFETY: librdkafka's queues may be used from any thread.
unsafe impl Send for Queue {}

impl Queue {
    fn take(&self, most: usize, wait: Duration) -> Vec<Event> {
        let mut events = vec![null_mut(); most];
        let wait = wait.as_millis().try_into().unwrap_or(i32::MAX);
        // SAFETY: the queue is valid, and `events` has room for `most` pointers.
        let count = unsafe {
            rd_kafka_consume_batch_queue(self.0.as_ptr(), wait, events.as_mut_ptr(), most)
        };
        events.truncate(count.max(0) as usize);
        events.into_iter().filter_map(NonNull::new).map(Event).collect()
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: this releases the one reference that `open` took.
        unsafe { rd_kafka_queue_destroy(self.0.as_ptr()) }
    }
}

/// A record, the end of a partition, or an error.
struct Event(NonNull<rd_kafka_message_t>);

impl Event {
    fn raw(&self) -> &rd_kafka_message_t {
        // SAFETY: the message is ours, and unchanged, until `drop`.
        unsafe { self.0.as_ref() }
    }

    /// Of an error.
    fn reason(&self) -> String {
        // SAFETY: an error has a text that ends with NUL, and lives as long as the message.
        let text = unsafe { CStr::from_ptr(rd_kafka_message_errstr(self.0.as_ptr())) };
        text.to_string_lossy().into_owned()
    }

    /// Of a record. Headers that librdkafka can't parse count as none.
    fn pack_headers(&self, out: &mut Vec<u8>) {
        out.clear();
        let (message, mut headers) = (self.0.as_ptr(), null_mut());
        let (mut name, mut value, mut length) = (null(), null(), 0);
        // SAFETY: the message is a consumed record, and owns its headers. Each has a name that
        // ends with NUL, and a value that is null or has `length` bytes.
        unsafe {
            if !layout::has_headers(message)
                || Code::from(rd_kafka_message_headers(message, &mut headers)) != Code::NoError
            {
                return;
            }
            for index in 0.. {
                let found =
                    rd_kafka_header_get_all(headers, index, &mut name, &mut value, &mut length);
                if Code::from(found) != Code::NoError {
                    break;
                }
                let value = (!value.is_null())
                    .then(|| std::slice::from_raw_parts(value.cast::<u8>(), length));
                pack_header(CStr::from_ptr(name).to_bytes(), value, out);
            }
        }
    }

    fn message<'a>(&'a self, headers: &'a [u8]) -> Message<'a> {
        let bytes = |start: *mut c_void, length| {
            // SAFETY: a key or payload that is not null has `length` bytes, owned by the message.
            (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start.cast(), length) })
        };
        let raw = self.raw();
        // SAFETY: the message is live, and the timestamp's type may go unasked.
        let timestamp = unsafe { rd_kafka_message_timestamp(self.0.as_ptr(), null_mut()) };
        Message {
            offset: raw.offset,
            timestamp,
            key: bytes(raw.key, raw.key_len),
            value: bytes(raw.payload, raw.len),
            headers,
        }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the message came from `take`, and nothing borrows from it any more.
        unsafe { rd_kafka_message_destroy(self.0.as_ptr()) }
    }
}
