//! The statements that are ksqlDB's own. Both dialects have them.

mod control;
mod describe;
mod listing;
mod print;
mod properties;
mod push;

pub use describe::{explain_new, plans_named};
pub use listing::listed_fields;
pub use print::printed_fields;
pub use properties::{needless, property};

use weir_planner::bind::{Binder, Parameters};
use weir_planner::catalog::Relation;
use weir_planner::parse::{Ksql, Noun, syntax};
use weir_types::{Result, SqlError};

use super::Session;

/// The write that an `INSERT INTO … SELECT` stands for, if it starts no query.
pub fn ordinary_write<'a>(statement: &'a Ksql, binder: &Binder) -> Option<&'a syntax::Statement> {
    match statement {
        Ksql::InsertInto { once, .. } if !binder.is_persistent(statement) => once.as_deref(),
        _ => None,
    }
}

/// What statements call a query.
fn query_id(query: &Relation) -> String {
    if query.temporary { format!("PUSH_{}", query.id.0) } else { query.label() }
}

impl Session {
    /// Runs one that returns no rows, and returns its command tag.
    pub(super) async fn ksql_command(
        &mut self,
        statement: &Ksql,
        parameters: &Parameters,
    ) -> Result<String> {
        match statement {
            Ksql::CreateAs { table, if_not_exists, .. } => {
                let noun = if *table { Noun::Table } else { Noun::Stream };
                self.create(noun, *if_not_exists, |binder| binder.define(statement)).await
            }
            Ksql::CreateSink { if_not_exists, .. } => {
                self.create(Noun::Sink, *if_not_exists, |binder| binder.define(statement)).await
            }
            Ksql::CreateType { if_not_exists, .. } => {
                self.create(Noun::Type, *if_not_exists, |binder| binder.define(statement)).await
            }
            Ksql::InsertInto { .. } => {
                let at = self.transaction.peek(&self.database)?;
                let once = ordinary_write(statement, &self.binder(&at, parameters));
                drop(at);
                if let Some(write) = once {
                    return self.write(write, parameters).await;
                }
                self.define("INSERT", |binder| binder.define(statement)).await?;
                Ok("INSERT 0 0".to_owned())
            }
            Ksql::Control { action, query } => {
                self.control_queries(*action, query.as_deref()).await.map(str::to_owned)
            }
            Ksql::Define(name, Some(value)) => {
                self.settings.variables().insert(name.clone(), value.clone());
                Ok("DEFINE".to_owned())
            }
            Ksql::Define(name, None) => {
                self.settings.variables().remove(name);
                Ok("UNDEFINE".to_owned())
            }
            Ksql::List { .. } | Ksql::Describe { .. } | Ksql::DescribeFunction(_) => {
                Err(SqlError::internal("rows where none are due"))
            }
        }
    }
}
