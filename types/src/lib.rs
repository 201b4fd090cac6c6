//! SQL types and values, with PostgreSQL's meaning.
//!
//! A [`Type`] is what users see. Its values live in Arrow arrays of a few physical types
//! ([`column`]), chosen so that sorting and hashing them needs no knowledge of SQL. A [`Datum`] is
//! one value outside an array. [`text`] and [`binary`] are PostgreSQL's two wire forms.

pub mod binary;
pub mod catalog;
pub mod column;
mod datum;
mod dialect;
mod error;
pub mod java;
pub mod json;
pub mod native;
mod numeric;
pub mod record;
pub mod text;
pub mod time;
mod ty;

pub use catalog::Reg;
pub use datum::Datum;
pub use dialect::Dialect;
pub use error::{Result, SqlError, SqlState};
pub use numeric::Numeric;
pub use time::{Interval, Zone};
pub use ty::{Category, Field, Type};
