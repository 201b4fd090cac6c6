//! The settings as `SHOW` and `pg_settings` give them.

use itertools::Itertools;
use weir_types::{Datum, Field, Result, Type};

use super::{Settings, definitions, postgres};

pub struct Listed<'a> {
    pub name: &'static str,
    pub value: &'a str,
    /// What `RESET` returns it to.
    pub default: &'a str,
    pub description: &'static str,
}

impl Settings {
    /// By name. An application's own settings are left out, as in PostgreSQL.
    pub fn all(&self) -> impl Iterator<Item = Listed<'_>> {
        let names = definitions().map(|definition| definition.name);
        names.sorted_by_key(|name| name.to_ascii_lowercase()).map(|name| Listed {
            name,
            value: &self.current[name],
            default: &self.initial[name],
            description: description(name),
        })
    }

    /// The columns and rows of `SHOW`.
    pub fn show(&self, name: &str) -> Result<(Vec<Field>, Vec<Vec<Datum>>)> {
        let column = |name: &str| Field::new(name, Type::Text);
        if name != "all" {
            let (name, value) = self.get(name)?;
            return Ok((vec![column(&name)], vec![vec![Datum::Text(value)]]));
        }
        let rows = self.all().map(|Listed { name, value, description, .. }| {
            vec![Datum::from(name), value.into(), description.into()]
        });
        Ok((["name", "setting", "description"].map(column).into(), rows.collect()))
    }
}

fn description(name: &str) -> &'static str {
    match name {
        "application_name" => "The name that the client goes by.",
        "auto.offset.reset" => "Where in their topics ksqlDB's queries start.",
        "background_ddl" => "Whether CREATE returns before its relation has caught up.",
        "block_size" => "The page size by which PostgreSQL's clients convert sizes.",
        "bytea_output" => "How bytea is written as text.",
        "client_encoding" => "The client's character set.",
        "client_min_messages" => "The least severe messages that the client is sent.",
        "DateStyle" => "How dates are written, and the order of an ambiguous date's fields.",
        "default_transaction_isolation" => "The isolation level of each new transaction.",
        "default_transaction_read_only" => "Whether each new transaction is read-only.",
        "dialect" => "Whose meaning holds where PostgreSQL and ksqlDB differ.",
        "extra_float_digits" => "Above 0, floats are written as the shortest text that is exact.",
        "idle_in_transaction_session_timeout" => {
            "How long a transaction, or a cursor WITH HOLD, may be idle; 0 is for ever."
        }
        "in_hot_standby" => "Whether this server only follows another.",
        "integer_datetimes" => "Whether binary times are integers.",
        "IntervalStyle" => "How intervals are written.",
        "is_superuser" => "Whether the user is a superuser.",
        "ksql.output.topic.name.prefix" => "What a persistent query's default topic begins with.",
        "ksql.persistence.default.format.key" => "The key format of a source that names none.",
        "ksql.persistence.default.format.value" => "The value format of a source that names none.",
        "lc_collate" => "The locale by which text sorts.",
        "lc_ctype" => "The locale that classifies characters.",
        "lock_timeout" => "How long to wait for a row or an advisory lock; 0 is for ever.",
        "list_view_columns" => {
            "Whether information_schema.columns has materialized views' columns."
        }
        "max_connections" => "How many clients may be connected at once.",
        "max_identifier_length" => "The longest name, in bytes, that clients should make.",
        "max_index_keys" => "The most columns that clients should expect in an index.",
        "max_prepared_transactions" => "How many transactions may await a two-phase commit.",
        "search_path" => "The schemas in which a bare name is looked for.",
        "server_encoding" => "The character set that text is stored in.",
        "server_version" => "The version of PostgreSQL that Weir behaves as.",
        "server_version_num" => "The version of PostgreSQL that Weir behaves as, as a number.",
        "session_authorization" => "The role that logged in.",
        "standard_conforming_strings" => "Whether a backslash in a plain string is just that.",
        "statement_timeout" => "How long a statement may run; 0 is for ever.",
        "TimeZone" => "The zone in which instants are read and written.",
        "transaction_isolation" => "This transaction's isolation level.",
        "transaction_read_only" => "Whether this transaction is read-only.",
        _ if postgres::INERT.iter().any(|inert| inert.name == name) => {
            "PostgreSQL's clients may set it, and it has no effect."
        }
        _ => "",
    }
}
