//! ksqlDB's language: what it adds to both dialects, and what the same text means in its own.
//!
//! The rest of the binder calls in here wherever the two differ. In either dialect a quoted literal
//! has no type until something takes it, so that PostgreSQL's types and functions stay usable.

mod aggregate;
mod call;
mod coerce;
mod lambda;
mod listing;
mod naming;
mod nested;
mod predicate;
mod query;

pub use aggregate::AGGREGATES;
pub use call::SPECIAL_FUNCTIONS;
pub use listing::functions;
pub use naming::Namer;

use weir_types::Dialect;

use super::Binder;

impl Binder<'_> {
    pub(super) fn is_ksql(&self) -> bool {
        self.dialect == Dialect::Ksqldb
    }
}
