//! Stops one view without stopping the server.

use std::sync::{Arc, OnceLock};

use weir_storage::Error;

use crate::operator::Result;

/// Shared by the coordinator and every worker. Once it is set, the view's operators discard their
/// input and its state is never written again; the same epoch records it as stopped.
#[derive(Clone, Default)]
pub struct Halt(Arc<OnceLock<String>>);

impl Halt {
    /// The first reason stands.
    pub fn set(&self, why: impl Into<String>) {
        self.0.get_or_init(|| why.into());
    }

    pub fn reason(&self) -> Option<&str> {
        self.0.get().map(String::as_str)
    }

    pub fn is_set(&self) -> bool {
        self.0.get().is_some()
    }

    /// Runs some of the view's work. A failure or panic in it halts the view, unless it is the
    /// disk's, which is returned: no view could go on.
    pub fn contain<T: Default>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.is_set() {
            return Ok(T::default());
        }
        match std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)) {
            Ok(Ok(done)) => return Ok(done),
            Ok(Err(error)) if error.is::<Error>() => return Err(error),
            Ok(Err(error)) => self.set(error.to_string()),
            Err(_) => self.set("an operator panicked; the server's log says where"),
        }
        Ok(T::default())
    }
}
