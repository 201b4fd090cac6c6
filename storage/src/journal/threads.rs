//! Shares work among threads that end with it.

use crate::Result;

/// Runs each of `others` on a thread of its own, and `own` on this one.
pub fn side_by_side<T: Send, U>(
    others: impl Iterator<Item = impl FnOnce() -> Result<T> + Send>,
    own: impl FnOnce() -> Result<U>,
) -> Result<(Vec<T>, U)> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = others.map(|work| scope.spawn(work)).collect();
        let own = own()?;
        let others = threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        Ok((others.collect::<Result<_>>()?, own))
    })
}
