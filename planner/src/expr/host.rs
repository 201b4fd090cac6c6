//! Functions of the catalog or the connection. They are closures, so no stored plan has one.

use std::sync::Arc;

use weir_types::{Datum, Result};

pub type HostBody = Arc<dyn Fn(&[Datum]) -> Result<Datum> + Send + Sync>;

/// Called for each row, with NULL arguments too.
#[derive(Clone)]
pub struct Host {
    pub name: &'static str,
    /// It has an effect, or its result can differ between calls.
    pub volatile: bool,
    pub body: HostBody,
}

impl PartialEq for Host {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && !self.volatile
    }
}

impl std::fmt::Debug for Host {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name)
    }
}
