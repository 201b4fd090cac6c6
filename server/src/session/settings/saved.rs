//! The settings as a savepoint remembers them.

use super::{CUSTOM_OVERHEAD, Settings, Values};

/// Where the present values, and those that a commit would leave, differ from the ones that the
/// transaction began with.
#[derive(Default)]
pub struct Changed([Values; 2]);

impl Changed {
    pub fn size(&self) -> usize {
        let entries = self.0.iter().flatten();
        entries.map(|(name, value)| name.len() + value.len() + CUSTOM_OVERHEAD).sum()
    }
}

impl Settings {
    pub fn save(&self) -> Changed {
        let Some([before, committed]) = &self.outcomes else { return Changed::default() };
        Changed([&self.current, committed].map(|values| {
            let changed = values.iter().filter(|&(name, value)| before.get(name) != Some(value));
            changed.map(|(name, value)| (name.clone(), value.clone())).collect::<Values>()
        }))
    }

    pub fn restore(&mut self, saved: &Changed) {
        let Some([before, committed]) = &mut self.outcomes else { return };
        for (values, changed) in [&mut self.current, committed].into_iter().zip(&saved.0) {
            values.clone_from(before);
            values.extend(changed.clone());
        }
        self.changed();
    }
}
