//! Weir's edge towards topics: Kafka as a [`Log`](weir_storage::Log), record formats, the schema
//! registry, and the threads that follow a topic.

mod feed;
pub mod format;
mod kafka;
mod registry;
mod schema;

pub use feed::{Delivery, Feed, Subscription};
pub use kafka::{Group, KafkaLog, Member, Membership};
pub use registry::{RegistryConfig, Schemas};
