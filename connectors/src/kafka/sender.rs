//! A librdkafka producer.
//!
//! The `rdkafka` crate's own producers allocate for each record, poll until their timeout however
//! soon a report comes, and can't be given the interceptor that a timestamp of 0 needs.
#![expect(unsafe_code, reason = "this is a binding of librdkafka's producer")]

use std::ffi::{CStr, c_int, c_void};
use std::ptr::{null, without_provenance};
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::bindings::{self as sys, rd_kafka_type_t, rd_kafka_vtype_t as Tag};
use rdkafka::client::{Client, DefaultClientContext};
use rdkafka::error::{KafkaResult, RDKafkaErrorCode as Code};
use weir_storage::log::{Offset, RecordRef};

use super::{TIMEOUT, check, layout};

/// The least severe of syslog's levels that is an error.
const LOG_ERR: c_int = 3;

/// Where a record went. One that was retried may be acknowledged with no offset.
pub type Delivery = Result<Option<(u32, Offset)>, Code>;

/// The failure of a step of a transaction, with librdkafka's account of it.
pub type Setback = (Code, String);

pub struct Sender {
    client: Client,
    events: *mut sys::rd_kafka_queue_t,
}

// SAFETY: librdkafka's clients and queues may be used from any thread.
unsafe impl Send for Sender {}
// SAFETY: and from several at once.
unsafe impl Sync for Sender {}

impl Sender {
    pub fn new(config: &ClientConfig) -> KafkaResult<Self> {
        let native = config.create_native_config()?;
        layout::allow_zero(&native);
        // SAFETY: the configuration is live.
        unsafe { sys::rd_kafka_conf_set_events(native.ptr(), sys::RD_KAFKA_EVENT_DR) };
        let client =
            Client::new(config, native, rd_kafka_type_t::RD_KAFKA_PRODUCER, DefaultClientContext)?;
        // SAFETY: the client is live, and every client has this queue.
        let events = unsafe { sys::rd_kafka_queue_get_main(client.native_ptr()) };
        Ok(Self { client, events })
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Queues a copy of a record. Unless this fails, a [`poll`](Self::poll) will report on `ticket`.
    pub fn send(&self, topic: &CStr, record: RecordRef, ticket: usize) -> Result<(), Code> {
        let parts =
            |bytes: Option<&[u8]>| bytes.map_or((null(), 0), |bytes| (bytes.as_ptr(), bytes.len()));
        let (key, value) = (parts(record.key), parts(record.value));
        // SAFETY: each tag is followed by the types that rdkafka.h gives for it. The bytes are
        // copied during the call, and the ticket is never read as a pointer.
        let code = unsafe {
            sys::rd_kafka_producev(
                self.client.native_ptr(),
                Tag::RD_KAFKA_VTYPE_TOPIC,
                topic.as_ptr(),
                Tag::RD_KAFKA_VTYPE_PARTITION,
                record.partition.map_or(-1, |partition| partition as i32),
                Tag::RD_KAFKA_VTYPE_MSGFLAGS,
                sys::RD_KAFKA_MSG_F_COPY,
                Tag::RD_KAFKA_VTYPE_KEY,
                key.0,
                key.1,
                Tag::RD_KAFKA_VTYPE_VALUE,
                value.0,
                value.1,
                Tag::RD_KAFKA_VTYPE_TIMESTAMP,
                layout::timestamp(record.timestamp),
                Tag::RD_KAFKA_VTYPE_OPAQUE,
                without_provenance::<c_void>(ticket),
                Tag::RD_KAFKA_VTYPE_END,
            )
        };
        check(code)
    }

    /// Handles one event, such as the acknowledgement of a batch. False if none came in time.
    pub fn poll(&self, wait: Duration, mut report: impl FnMut(usize, Delivery)) -> bool {
        // SAFETY: the queue is live. The event owns its messages, and is destroyed after them.
        unsafe {
            let event = sys::rd_kafka_queue_poll(self.events, wait.as_millis() as c_int);
            if event.is_null() {
                return false;
            }
            if sys::rd_kafka_event_type(event) == sys::RD_KAFKA_EVENT_LOG {
                log(event);
            }
            while let Some(sent) = sys::rd_kafka_event_message_next(event).as_ref() {
                let place = (sent.offset >= 0).then_some((sent.partition as u32, sent.offset));
                report(sent._private.addr(), check(sent.err).map(|()| place));
            }
            sys::rd_kafka_event_destroy(event);
        }
        true
    }

    pub fn init_transactions(&self) -> Result<(), Setback> {
        let (client, wait) = (self.client.native_ptr(), TIMEOUT.as_millis() as c_int);
        // SAFETY: the client is live, and the error is ours.
        unsafe { outcome(sys::rd_kafka_init_transactions(client, wait)) }
    }

    pub fn begin(&self) -> Result<(), Setback> {
        // SAFETY: the client is live, and the error is ours.
        unsafe { outcome(sys::rd_kafka_begin_transaction(self.client.native_ptr())) }
    }

    /// Every record must have been reported on.
    pub fn commit(&self) -> Result<(), Setback> {
        let (client, wait) = (self.client.native_ptr(), TIMEOUT.as_millis() as c_int);
        // SAFETY: the client is live, and the error is ours.
        unsafe { outcome(sys::rd_kafka_commit_transaction(client, wait)) }
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        let everything = sys::RD_KAFKA_PURGE_F_QUEUE | sys::RD_KAFKA_PURGE_F_INFLIGHT;
        // SAFETY: the client is live until this returns.
        unsafe { sys::rd_kafka_purge(self.client.native_ptr(), everything) };
        while self.poll(Duration::ZERO, |_, _| ()) {}
        // SAFETY: this releases the one reference that `new` took.
        unsafe { sys::rd_kafka_queue_destroy(self.events) }
    }
}

/// # Safety
///
/// `error` is null, or the caller's to destroy.
unsafe fn outcome(error: *mut sys::rd_kafka_error_t) -> Result<(), Setback> {
    if error.is_null() {
        return Ok(());
    }
    // SAFETY: the error owns its text, which is copied before the error is destroyed.
    unsafe {
        let why = CStr::from_ptr(sys::rd_kafka_error_string(error)).to_string_lossy().into_owned();
        let code = Code::from(sys::rd_kafka_error_code(error));
        sys::rd_kafka_error_destroy(error);
        Err((code, why))
    }
}

/// # Safety
///
/// `event` is a live log event.
unsafe fn log(event: *mut sys::rd_kafka_event_t) {
    let (mut facility, mut text, mut level) = (null(), null(), 0);
    // SAFETY: a log event has a text, which it owns.
    let text = unsafe {
        sys::rd_kafka_event_log(event, &mut facility, &mut text, &mut level);
        CStr::from_ptr(text).to_string_lossy()
    };
    if level <= LOG_ERR {
        tracing::error!(target: "librdkafka", "{text}");
    } else {
        tracing::debug!(target: "librdkafka", "{text}");
    }
}
