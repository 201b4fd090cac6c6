//! The patterns that a thread has compiled lately, so that each row needn't compile its own.

use std::cell::RefCell;
use std::rc::Rc;

use weir_types::Result;

const CAPACITY: usize = 32;

/// The most recently used comes first.
pub(super) struct Recent<K, V>(RefCell<Vec<(K, Rc<V>)>>);

impl<K, V> Recent<K, V> {
    pub(super) const fn new() -> Self {
        Self(RefCell::new(Vec::new()))
    }

    /// Finds a key by a test, so that only a miss allocates.
    pub(super) fn find_or_make(
        &self,
        is_wanted: impl Fn(&K) -> bool,
        make: impl FnOnce() -> Result<(K, V)>,
    ) -> Result<Rc<V>> {
        let mut entries = self.0.borrow_mut();
        match entries.iter().position(|(key, _)| is_wanted(key)) {
            Some(index) => entries[..=index].rotate_right(1),
            None => {
                let (key, value) = make()?;
                entries.truncate(CAPACITY - 1);
                entries.insert(0, (key, Rc::new(value)));
            }
        }
        Ok(Rc::clone(&entries[0].1))
    }
}
