//! The admin requests that the `rdkafka` crate lacks.
#![expect(unsafe_code, reason = "these requests have no safe binding")]

use std::ffi::CStr;
use std::ptr::null_mut;
use std::time::Duration;

use rdkafka::TopicPartitionList;
use rdkafka::bindings as sys;
use rdkafka::client::{Client, ClientContext};
use rdkafka::error::RDKafkaErrorCode as Code;

use super::{Member, TIMEOUT, check};

/// The longest timeout that librdkafka takes. [`super::coordinators`] says why it is used.
const AN_HOUR_MS: i32 = 3_600_000;

/// A topic's id, which tells it from an earlier topic of the same name.
pub fn topic_id(client: &Client<impl ClientContext>, topic: &CStr) -> Result<u128, Code> {
    let answer = Answer::to(client, TIMEOUT, |_, queue| {
        // SAFETY: the client and the name outlive the call, which copies the collection.
        unsafe {
            let topics = sys::rd_kafka_TopicCollection_of_topic_names(&mut topic.as_ptr(), 1);
            sys::rd_kafka_DescribeTopics(client.native_ptr(), topics, null_mut(), queue);
            sys::rd_kafka_TopicCollection_destroy(topics);
        }
    })?;
    // SAFETY: each pointer comes from the answer, which owns it, and is read only where the answer
    // says that it is there.
    unsafe {
        let mut count = 0;
        let result = sys::rd_kafka_event_DescribeTopics_result(answer.0);
        let topics = sys::rd_kafka_DescribeTopics_result_topics(result, &mut count);
        if count == 0 {
            return Err(Code::UnknownTopic);
        }
        check(sys::rd_kafka_error_code(sys::rd_kafka_TopicDescription_error(*topics)))?;
        let id = sys::rd_kafka_TopicDescription_topic_id(*topics);
        let (high, low) = (
            sys::rd_kafka_Uuid_most_significant_bits(id),
            sys::rd_kafka_Uuid_least_significant_bits(id),
        );
        Ok(u128::from(high as u64) << 64 | u128::from(low as u64))
    }
}

/// Commits offsets for a group that has no members. One client can do so for any number of groups.
pub fn commit_offsets(
    client: &Client<impl ClientContext>,
    group: &CStr,
    offsets: &TopicPartitionList,
    wait: Duration,
) -> Result<(), Code> {
    let answer = Answer::to(client, wait, |patient, queue| {
        let (client, group, offsets) = (client.native_ptr(), group.as_ptr(), offsets.ptr());
        // SAFETY: the client, the name and the list outlive the call, which copies the request.
        unsafe {
            let mut asked = sys::rd_kafka_AlterConsumerGroupOffsets_new(group, offsets);
            sys::rd_kafka_AlterConsumerGroupOffsets(client, &mut asked, 1, patient, queue);
            sys::rd_kafka_AlterConsumerGroupOffsets_destroy(asked);
        }
    })?;
    // SAFETY: each pointer comes from the answer, which owns it, and is read only where the answer
    // says that it is there.
    unsafe {
        let mut count = 0;
        let result = sys::rd_kafka_event_AlterConsumerGroupOffsets_result(answer.0);
        let groups = sys::rd_kafka_AlterConsumerGroupOffsets_result_groups(result, &mut count);
        for index in 0..count {
            let group = *groups.add(index);
            check(sys::rd_kafka_error_code(sys::rd_kafka_group_result_error(group)))?;
            if let Some(list) = sys::rd_kafka_group_result_partitions(group).as_ref() {
                (0..list.cnt as usize).try_for_each(|at| check((*list.elems.add(at)).err))?;
            }
        }
    }
    Ok(())
}

/// A group's members by client id. Those that have been assigned a partition lead.
pub fn members(
    client: &Client<impl ClientContext>,
    group: &CStr,
    wait: Duration,
) -> Result<Vec<Member>, Code> {
    let answer = Answer::to(client, wait, |patient, queue| {
        let (client, mut group) = (client.native_ptr(), group.as_ptr());
        // SAFETY: the client and the name outlive the call, which copies the name.
        unsafe { sys::rd_kafka_DescribeConsumerGroups(client, &mut group, 1, patient, queue) }
    })?;
    // SAFETY: each pointer comes from the answer, which owns it, and is read only where the answer
    // says that it is there. A member always has a client id, which ends with NUL.
    unsafe {
        let mut count = 0;
        let result = sys::rd_kafka_event_DescribeConsumerGroups_result(answer.0);
        let groups = sys::rd_kafka_DescribeConsumerGroups_result_groups(result, &mut count);
        if count == 0 {
            return Err(Code::GroupIdNotFound);
        }
        check(sys::rd_kafka_error_code(sys::rd_kafka_ConsumerGroupDescription_error(*groups)))?;
        let member = |index| {
            let member = sys::rd_kafka_ConsumerGroupDescription_member(*groups, index);
            let name = CStr::from_ptr(sys::rd_kafka_MemberDescription_client_id(member));
            let assignment = sys::rd_kafka_MemberDescription_assignment(member);
            let partitions = sys::rd_kafka_MemberAssignment_partitions(assignment).as_ref();
            let leads = partitions.is_some_and(|list| list.cnt > 0);
            Member { name: name.to_string_lossy().into_owned(), leads }
        };
        Ok((0..sys::rd_kafka_ConsumerGroupDescription_member_count(*groups)).map(member).collect())
    }
}

/// The event that answers a request. It is never null.
struct Answer(*mut sys::rd_kafka_event_t);

impl Answer {
    /// `send` makes one request, to be answered on the queue that it is given. With the options
    /// that it is given, librdkafka leaves the timing out to `wait`.
    fn to(
        client: &Client<impl ClientContext>,
        wait: Duration,
        send: impl FnOnce(*const sys::rd_kafka_AdminOptions_t, *mut sys::rd_kafka_queue_t),
    ) -> Result<Self, Code> {
        // SAFETY: the client is live, and the queue and the options are each released once, after
        // their last use. A request copies its options.
        let event = unsafe {
            let queue = sys::rd_kafka_queue_new(client.native_ptr());
            let any = sys::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY;
            let patient = sys::rd_kafka_AdminOptions_new(client.native_ptr(), any);
            sys::rd_kafka_AdminOptions_set_request_timeout(patient, AN_HOUR_MS, null_mut(), 0);
            send(patient, queue);
            sys::rd_kafka_AdminOptions_destroy(patient);
            let event = sys::rd_kafka_queue_poll(queue, wait.as_millis() as i32);
            sys::rd_kafka_queue_destroy(queue);
            event
        };
        if event.is_null() {
            return Err(Code::OperationTimedOut);
        }
        let answer = Self(event);
        // SAFETY: the event is live.
        check(unsafe { sys::rd_kafka_event_error(event) })?;
        Ok(answer)
    }
}

impl Drop for Answer {
    fn drop(&mut self) {
        // SAFETY: the event is ours, and nothing borrows from it any more.
        unsafe { sys::rd_kafka_event_destroy(self.0) }
    }
}
