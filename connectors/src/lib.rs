//! Weir's edge towards topics: Kafka as a [`Log`](weir_storage::Log), record formats, and the
//! threads that follow a topic.

mod feed;
pub mod format;
mod kafka;

pub use feed::Feed;
pub use kafka::KafkaLog;
