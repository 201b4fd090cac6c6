//! Says which ACL is missing, where the brokers say only that one is.

use rdkafka::error::RDKafkaErrorCode as Code;
use weir_storage::Error;

use super::failure;

/// How the names of a database's own topics start.
const INTERNAL: &str = "_weir-";

/// What was being done to a topic.
#[derive(Clone, Copy)]
pub enum Action {
    LookUp,
    Read,
    Write,
    Create,
    Delete,
    Trim,
}

impl Action {
    pub fn failure(self, topic: &str, code: Code) -> Error {
        let verb = match self {
            Self::LookUp => "look up",
            Self::Read => "read",
            Self::Write => "write to",
            Self::Create => "create",
            Self::Delete => "delete",
            Self::Trim => "trim",
        };
        failure(code, format!("cannot {verb} topic \"{topic}\": {}", self.reason(topic, code)))
    }

    pub fn reason(self, topic: &str, code: Code) -> String {
        if code != Code::TopicAuthorizationFailed {
            return code.to_string();
        }
        if let Some((prefix, _)) = topic.rsplit_once('-').filter(|_| topic.starts_with(INTERNAL)) {
            return denied(&format!(
                "Create, Read, Write, Delete and DescribeConfigs on topics with the prefix \
                 \"{prefix}-\""
            ));
        }
        denied(match self {
            // Either implies Describe, which alone would be of no use.
            Self::LookUp => "Read on it for a source, or Write for a sink",
            Self::Read => "Read on it",
            Self::Write => "Write on it",
            Self::Create => "Create on it",
            Self::Delete | Self::Trim => "Delete on it",
        })
    }
}

pub fn denied(rights: &str) -> String {
    format!("access is denied. Grant Weir's Kafka user {rights}")
}
