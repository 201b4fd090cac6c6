//! SQL text to checked plans, with no I/O.
//!
//! [`parse`] reads statements. [`bind`] resolves their names and types by PostgreSQL's rules into
//! a relational [`plan`], free of subqueries, which pull queries run as it is. A view's is lowered
//! once more, into the [`stream`] plan that the [`catalog`] stores. Both kinds of plan evaluate
//! the same [`expr`]essions, [`aggregate`]s and [`window`] functions, so they can't disagree.

pub mod aggregate;
pub mod bind;
mod cast;
pub mod catalog;
pub mod expr;
mod functions;
pub mod parse;
pub mod plan;
pub mod stream;
pub mod window;
