//! ksqlDB's grammar, which both dialects accept.
//!
//! Its statements and its queries are read by rules of their own. Its types and expressions must
//! also work inside PostgreSQL's statements, so sqlparser reads those, from tokens that `tokens`
//! has prepared and with the hooks in `expr`.

mod commands;
mod definition;
mod expr;
mod query;
mod script;
#[cfg(test)]
mod tests;
mod tokens;
mod tree;
mod window;

pub use definition::column_name;
pub use expr::{infix, is_field_arrow, prefix};
pub use script::{Context, Script, Substitution};
pub use tokens::{adapt, is_word};
pub use tree::*;
pub use window::duration;
