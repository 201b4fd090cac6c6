//! What statements ask of a topic's subjects, `<topic>-key` and `<topic>-value`. Every call blocks.

use weir_types::record::{Language, RecordSchema, Registered, SchemaText, Side};
use weir_types::{Field, Result, SqlError, SqlState};

use super::client::Client;
use super::{Schemas, about, unknown};
use crate::format::shape;

fn subject(topic: &str, side: Side) -> String {
    format!("{topic}-{side}")
}

/// The sides that are in use and have a schema.
fn sides(schema: &RecordSchema) -> Vec<(Side, Language)> {
    let used = Side::BOTH.into_iter().filter(|&side| schema.has(side));
    used.filter_map(|side| Some((side, schema.format(side).language()?))).collect()
}

/// What an error calls the schema that a side goes by.
fn label(topic: &str, schema: &RecordSchema, side: Side) -> String {
    match schema.part(side) {
        part if part.inline.is_some() => format!("{side}_schema"),
        part if let Some(id) = part.id => format!("schema {id}"),
        _ => format!("the latest schema of subject \"{}\"", subject(topic, side)),
    }
}

impl Schemas {
    fn client(&self, schema: &RecordSchema, side: Side) -> Result<&Client> {
        self.client.as_ref().ok_or_else(|| {
            let format = schema.format(side);
            let hint = match format.language() {
                Some(Language::JsonSchema) => {
                    "Start the server with --schema-registry URL.".to_owned()
                }
                _ => format!(
                    "Start the server with --schema-registry URL or, for records that have no \
                     schema id, give {side}_schema."
                ),
            };
            let message = format!("the {side} format {format} needs a schema registry");
            SqlError::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message).with_hint(hint)
        })
    }

    /// The schema of the side's id, or else the latest of its subject.
    fn chosen(&self, topic: &str, schema: &RecordSchema, side: Side) -> Result<Option<Registered>> {
        let (client, label) = (self.client(schema, side)?, label(topic, schema, side));
        let blame = |error| about(format!("{label} cannot be used"), error);
        let found = match schema.part(side).id {
            Some(id) => {
                let schema = client.by_id(id).map_err(blame)?.ok_or_else(|| unknown(id))?;
                Some(Registered { id, schema })
            }
            None => client.latest(&subject(topic, side)).map_err(blame)?,
        };
        let format = schema.format(side);
        match found.as_ref().map(|found| found.schema.language) {
            Some(language) if Some(language) != format.language() => {
                let message = format!("{label} is {language}, and the {side} format is {format}");
                Err(SqlError::new(SqlState::DATATYPE_MISMATCH, message)
                    .with_hint(format!("Change {side}_format.")))
            }
            _ => Ok(found),
        }
    }

    fn known(&self, topic: &str, schema: &RecordSchema, side: Side) -> Result<Option<SchemaText>> {
        match schema.part(side).inline.as_ref().zip(schema.format(side).language()) {
            Some((text, language)) => Ok(Some(SchemaText::new(language, text))),
            None => Ok(self.chosen(topic, schema, side)?.map(|found| found.schema)),
        }
    }

    /// A side's columns. Keys whose subject doesn't exist have none.
    pub fn infer(&self, topic: &str, schema: &RecordSchema, side: Side) -> Result<Vec<Field>> {
        match self.known(topic, schema, side)? {
            Some(known) => shape::columns(schema, side, &known).map_err(|error| {
                about(format!("cannot infer columns from {}", label(topic, schema, side)), error)
            }),
            None if side == Side::Key => Ok(Vec::new()),
            None => {
                let subject = subject(topic, side);
                let message = format!("cannot infer columns: subject \"{subject}\" has no schema");
                Err(SqlError::new(SqlState::UNDEFINED_OBJECT, message)
                    .with_hint("Declare the columns, or pick a schema with value_schema_id."))
            }
        }
    }

    /// Fails if a source has a column that its topic's schema can never fill.
    pub fn check_source(&self, topic: &str, schema: &RecordSchema) -> Result<()> {
        for (side, _) in sides(schema) {
            let Some(known) = self.known(topic, schema, side)? else { continue };
            shape::check_readable(schema, side, &known).map_err(|error| {
                let error = about(format!("cannot read {}", label(topic, schema, side)), error);
                match error.code {
                    SqlState::DATATYPE_MISMATCH => {
                        error.with_hint("Leave the columns out, to have them inferred.")
                    }
                    _ => error,
                }
            })?;
        }
        Ok(())
    }

    /// Settles what a query writes a topic of its own with, registering its columns' schemas.
    pub fn settle_output(&self, topic: &str, schema: &mut RecordSchema) -> Result<()> {
        let mut unsettled = Vec::new();
        for (side, language) in sides(schema) {
            if schema.is_framed(side) {
                if schema.part(side).id.is_none() {
                    unsettled.push((side, language));
                    continue;
                }
                schema.part_mut(side).writer = self.chosen(topic, schema, side)?;
            }
            check_writable(topic, schema, side)?;
        }
        self.register(topic, schema, &unsettled)
    }

    /// Settles what is inserted into a source with: its subjects' latest schemas. One is registered
    /// where there is none, or where Weir made the latest and the source has outgrown it.
    ///
    /// If `strict`, it fails unless every column has a place. Otherwise the others must be NULL.
    pub fn settle_insert(
        &self,
        topic: &str,
        schema: &mut RecordSchema,
        strict: bool,
    ) -> Result<()> {
        let mut unsettled = Vec::new();
        for (side, language) in sides(schema) {
            if schema.is_framed(side) {
                schema.part_mut(side).writer = self.chosen(topic, schema, side)?;
                let part = schema.part(side);
                let is_outgrown = |latest: &Registered| {
                    part.id.is_none()
                        && shape::is_generated(schema, side, &latest.schema)
                        && shape::check_writable(schema, side).is_err()
                };
                if part.writer.as_ref().is_none_or(is_outgrown) {
                    unsettled.push((side, language));
                    continue;
                }
            }
            if strict {
                check_writable(topic, schema, side)?;
            }
        }
        self.register(topic, schema, &unsettled)
    }

    /// Registers nothing until every side is known to fit its subject.
    fn register(
        &self,
        topic: &str,
        schema: &mut RecordSchema,
        sides: &[(Side, Language)],
    ) -> Result<()> {
        let refused = |side, error: SqlError| {
            let what =
                format!("cannot register a schema under subject \"{}\"", subject(topic, side));
            match about(what, error) {
                error if error.code == SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE => error.with_hint(
                    "Write to another topic, make the columns fit, or change the subject's compatibility.",
                ),
                error => error,
            }
        };
        let mut vetted = Vec::new();
        for &(side, language) in sides {
            let (client, text) =
                (self.client(schema, side)?, shape::generate(schema, side, language)?);
            schema.part_mut(side).writer = Some(Registered { id: 0, schema: text.clone() });
            shape::check_writable(schema, side)?;
            let id =
                client.vet(&subject(topic, side), &text).map_err(|error| refused(side, error))?;
            vetted.push((side, client, text, id));
        }
        for (side, client, text, id) in vetted {
            let id = id.map_or_else(|| client.register(&subject(topic, side), &text), Ok);
            let id = id.map_err(|error| refused(side, error))?;
            schema.part_mut(side).writer = Some(Registered { id, schema: text });
        }
        Ok(())
    }
}

fn check_writable(topic: &str, schema: &RecordSchema, side: Side) -> Result<()> {
    shape::check_writable(schema, side)
        .map_err(|error| about(format!("cannot write with {}", label(topic, schema, side)), error))
}
