//! A topic's id, which tells it from an earlier topic of the same name.
#![expect(unsafe_code, reason = "librdkafka's DescribeTopics has no safe binding")]

use rdkafka::bindings as sys;
use rdkafka::client::{Client, ClientContext};
use rdkafka::error::RDKafkaErrorCode as Code;
use weir_storage::Result;

use super::{TIMEOUT, c_name, failure};

pub fn topic_id(client: &Client<impl ClientContext>, topic: &str) -> Result<u128> {
    let name = c_name(topic)?;
    // SAFETY: the client and the name outlive the call, which copies the collection. The queue
    // and the event are released once each, after their last use.
    let found = unsafe {
        let queue = sys::rd_kafka_queue_new(client.native_ptr());
        let topics = sys::rd_kafka_TopicCollection_of_topic_names(&mut name.as_ptr(), 1);
        sys::rd_kafka_DescribeTopics(client.native_ptr(), topics, std::ptr::null(), queue);
        sys::rd_kafka_TopicCollection_destroy(topics);
        let event = sys::rd_kafka_queue_poll(queue, TIMEOUT.as_millis() as i32);
        let found = read(event);
        sys::rd_kafka_event_destroy(event);
        sys::rd_kafka_queue_destroy(queue);
        found
    };
    found.map_err(|code| failure(code, format!("cannot describe topic \"{topic}\": {code}")))
}

/// # Safety
///
/// `event` is null, or a live result of DescribeTopics.
unsafe fn read(event: *mut sys::rd_kafka_event_t) -> Result<u128, Code> {
    let check = |code: Code| if code == Code::NoError { Ok(()) } else { Err(code) };
    if event.is_null() {
        return Err(Code::OperationTimedOut);
    }
    // SAFETY: each pointer comes from the event, which owns it, and is read only where the event
    // says that it is there.
    unsafe {
        check(sys::rd_kafka_event_error(event).into())?;
        let mut count = 0;
        let result = sys::rd_kafka_event_DescribeTopics_result(event);
        let topics = sys::rd_kafka_DescribeTopics_result_topics(result, &mut count);
        if count == 0 {
            return Err(Code::UnknownTopic);
        }
        check(sys::rd_kafka_error_code(sys::rd_kafka_TopicDescription_error(*topics)).into())?;
        let id = sys::rd_kafka_TopicDescription_topic_id(*topics);
        let (high, low) = (
            sys::rd_kafka_Uuid_most_significant_bits(id),
            sys::rd_kafka_Uuid_least_significant_bits(id),
        );
        Ok(u128::from(high as u64) << 64 | u128::from(low as u64))
    }
}
