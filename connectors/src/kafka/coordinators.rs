//! Requests to the coordinators of consumer groups.
//!
//! If librdkafka times such a request out while the coordinator is down, it frees the request twice
//! when the coordinator returns, and the process aborts. So the request is given the longest
//! timeout there is, and a client that has not been answered is destroyed long before that. A new
//! client also looks the coordinator up again, which an old one doesn't when it has moved.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::admin::AdminClient;
use rdkafka::client::{Client, DefaultClientContext};
use rdkafka::error::RDKafkaErrorCode as Code;
use weir_storage::Result;

use super::SHORT_TIMEOUT;
use super::config::Config;

pub struct Coordinators {
    config: Config,
    admin: Mutex<Option<Arc<AdminClient<DefaultClientContext>>>>,
}

impl Coordinators {
    pub fn new(config: Config) -> Self {
        Self { config, admin: Mutex::default() }
    }

    /// `request` is told how long to wait: `wait`, and more if the client has yet to connect.
    pub fn ask<T>(
        &self,
        wait: Duration,
        request: impl FnOnce(&Client<DefaultClientContext>, Duration) -> Result<T, Code>,
    ) -> Result<Result<T, Code>> {
        let (admin, wait) = match &mut *self.admin.lock() {
            Some(admin) => (admin.clone(), wait),
            none => (none.insert(Arc::new(self.config.admin()?)).clone(), wait + SHORT_TIMEOUT),
        };
        let answer = request(admin.inner(), wait);
        let is_final = |code: &Code| {
            matches!(
                code,
                Code::GroupAuthorizationFailed
                    | Code::TopicAuthorizationFailed
                    | Code::UnknownMemberId
            )
        };
        if answer.as_ref().is_err_and(|code| !is_final(code)) {
            self.admin.lock().take_if(|current| Arc::ptr_eq(current, &admin));
        }
        Ok(answer)
    }
}
