//! A consumer group, for knowing who is alive and who leads.
//!
//! Its members subscribe to a topic of one partition, and read none of it. The one that is assigned
//! the partition leads, until it leaves or the brokers stop hearing from it.

use std::sync::Arc;
use std::sync::mpsc::{self, TryRecvError};
use std::time::Duration;

use itertools::Itertools;
use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, TopicPartitionList};
use weir_storage::{Error, Result};

use super::config::Config;
use super::coordinators::Coordinators;
use super::inspector::Inspector;
use super::rights::denied;
use super::{SHORT_TIMEOUT, c_name, code_of, failure, requests};

/// How soon a member notices that it is to leave.
const POLL: Duration = Duration::from_millis(50);

pub struct Group {
    name: String,
    topic: String,
    config: Config,
    inspector: Arc<Inspector>,
    coordinators: Coordinators,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub name: String,
    pub leads: bool,
}

impl Group {
    pub(super) fn new(name: &str, topic: &str, config: Config, inspector: Arc<Inspector>) -> Self {
        let coordinators = Coordinators::new(config.clone());
        Self { name: name.to_owned(), topic: topic.to_owned(), config, inspector, coordinators }
    }

    /// The members, as the group's coordinator has them now. In a rebalance, it may be that none
    /// leads.
    pub fn members(&self) -> Result<Vec<Member>> {
        let name = c_name(&self.name)?;
        let found = self
            .coordinators
            .ask(SHORT_TIMEOUT, |client, wait| requests::members(client, &name, wait))?;
        let message = |why: &str| format!("cannot look up consumer group \"{}\": {why}", self.name);
        match found {
            Ok(members) => Ok(distinct(members)),
            Err(Code::GroupIdNotFound) => Ok(Vec::new()),
            Err(Code::GroupAuthorizationFailed) => {
                Err(Error::Rejected(message(&denied("Read on it"))))
            }
            Err(code) => {
                let plain = || failure(code, message(&code.to_string()));
                Err(self.inspector.outage(code).unwrap_or_else(plain))
            }
        }
    }

    /// Returns at once. The member joins when it can, and again whenever it has been put out.
    pub fn join(&self, name: &str) -> Result<Membership> {
        let consumer = self.config.member(&self.name, name, Idle)?;
        consumer.subscribe(&[&self.topic]).map_err(|error| self.inspector.explain(&error))?;
        let ((stay, staying), (present, left)) = (mpsc::channel(), mpsc::channel());
        let group = self.name.clone();
        std::thread::Builder::new().name("group".to_owned()).spawn(move || {
            attend(&consumer, &group, &staying);
            drop(consumer);
            drop(present);
        })?;
        Ok(Membership { stay: Some(stay), left: Mutex::new(left) })
    }
}

/// One that has lost its session and joined again is listed twice, until the old session expires.
fn distinct(members: Vec<Member>) -> Vec<Member> {
    let leader_first = members.into_iter().sorted_by_key(|member| !member.leads);
    leader_first.unique_by(|member| member.name.clone()).collect()
}

/// Takes part in rebalances, and reports what keeps the member out.
fn attend(consumer: &BaseConsumer<Idle>, group: &str, staying: &mpsc::Receiver<()>) {
    let mut reported = None;
    while staying.try_recv() == Err(TryRecvError::Empty) {
        let Some(Err(error)) = consumer.poll(POLL) else { continue };
        let code = code_of(&error);
        let why = match code {
            Some(Code::GroupAuthorizationFailed) => denied("Read on it"),
            Some(Code::InvalidSessionTimeout) => "set -X session.timeout.ms between the brokers' \
                group.min.session.timeout.ms and group.max.session.timeout.ms"
                .to_owned(),
            Some(Code::InconsistentGroupProtocol) => "other consumers are using it".to_owned(),
            _ => {
                tracing::debug!(group, %error, "a member of the group has met an error");
                continue;
            }
        };
        if std::mem::replace(&mut reported, code) != code {
            tracing::error!("cannot join consumer group \"{group}\": {why}");
        }
    }
}

/// Accepts each assignment, and fetches nothing for it.
struct Idle;

impl ClientContext for Idle {
    /// Polling returns the same errors.
    fn error(&self, _: KafkaError, _: &str) {}
}

impl ConsumerContext for Idle {
    fn rebalance(
        &self,
        consumer: &BaseConsumer<Self>,
        change: RDKafkaRespErr,
        _: &mut TopicPartitionList,
    ) {
        let nothing = TopicPartitionList::new();
        let answered = match change {
            RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS => {
                consumer.incremental_assign(&nothing)
            }
            _ => consumer.incremental_unassign(&nothing),
        };
        if let Err(error) = answered {
            tracing::debug!(%error, "cannot take part in a rebalance");
        }
    }
}

/// Dropping it leaves the group.
pub struct Membership {
    stay: Option<mpsc::Sender<()>>,
    /// Disconnects once the member has left.
    left: Mutex<mpsc::Receiver<()>>,
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.stay = None;
        // If the brokers can't be told, the session runs out by itself.
        let _ = self.left.get_mut().recv_timeout(SHORT_TIMEOUT);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_with_two_sessions_is_listed_once_and_leads_if_either_does() {
        let member = |name: &str, leads| Member { name: name.to_owned(), leads };
        let listed = vec![member("a", false), member("b", false), member("a", true)];
        assert_eq!(distinct(listed), [member("a", true), member("b", false)]);
    }
}
