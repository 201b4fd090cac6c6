//! Refuses the schemas that no record can hold.

use super::{Format, Language, Origin, RecordSchema, Side, TimeColumn, TimeUnit, Windowed};
use crate::java::Pattern;
use crate::{Field, Result, SqlError, SqlState, Type};

impl RecordSchema {
    /// Records may be read and written only by a schema that has passed this.
    pub fn check(&self) -> Result<()> {
        if self.origins.len() != self.columns.len() {
            return Err(SqlError::internal("a record's columns and their origins don't pair up"));
        }
        let fields = |origin: &Origin| -> Vec<&Field> {
            self.positions(origin).into_iter().map(|at| &self.columns[at]).collect()
        };
        let (key, value) = (fields(&Origin::Key), fields(&Origin::Value));
        let is_map = |ty: &Type| matches!(ty, Type::Map(..));
        if let Some(field) = key.iter().find(|field| field.ty.any(&is_map)) {
            let message = format!("key column \"{}\" contains a map", field.name);
            return Err(invalid(message).with_hint(
                "A map's entries have no fixed order, so equal keys could differ. Use a struct.",
            ));
        }
        if self.value_format == Format::None {
            return Err(invalid("the format 'none' is only for keys")
                .with_hint("Use key_format = 'none' with another value_format."));
        }
        check_part("key_format", self.key_format, &key)?;
        check_part("value_format", self.value_format, &value)?;
        Side::BOTH.into_iter().try_for_each(|side| self.check_schema_options(side))?;
        let always_wraps = self.value_format == Format::Protobuf || self.value_format.is_debezium();
        if !self.wrap_single_value && always_wraps {
            let message = format!("the {} format has no bare values", self.value_format);
            return Err(invalid(message).with_hint("Leave wrap_single_value out."));
        }
        if !self.wrap_single_value && value.len() != 1 {
            let message = format!(
                "wrap_single_value = false needs one value column, and there are {}",
                value.len()
            );
            return Err(invalid(message).with_hint("Leave the option out."));
        }
        match self.windowed {
            Some(Windowed::Fixed { size: ..=0 }) => {
                return Err(SqlError::invalid_parameter("a window's size must be above zero")
                    .with_hint("Give a size such as window_size = '5 seconds'."));
            }
            Some(_) if self.key_format == Format::None => {
                return Err(invalid("key_format 'none' has no key to hold a window")
                    .with_hint("Declare a key column, in another key_format."));
            }
            _ => {}
        }
        for (field, origin) in self.columns.iter().zip(&self.origins) {
            check_origin(field, origin)?;
        }
        let Some(time) = &self.time else { return Ok(()) };
        check_time(time, &self.columns)?;
        let Field { name, ty } = &self.columns[time.column];
        if *ty == Type::Int8 && self.timestamp_unit.unwrap_or_default() != TimeUnit::Millis {
            let message = format!("timestamp column \"{name}\" is a bigint, so it is milliseconds");
            return Err(SqlError::invalid_parameter(message)
                .with_hint("Declare it as TIMESTAMP, to which timestamp_unit applies."));
        }
        Ok(())
    }

    /// Refuses the options that pick a schema which nothing would use.
    pub fn check_schema_options(&self, side: Side) -> Result<()> {
        let (part, format) = (self.part(side), self.format(side));
        let (problem, hint) = match format.language() {
            None | Some(Language::JsonSchema) if part.inline.is_some() => (
                format!("the {format} format has no {side}_schema"),
                "Only Avro and Protobuf take a schema inline.",
            ),
            None if part.id.is_some() || part.full_name.is_some() => (
                format!("the {format} format has no {side}_schema_id or {side}_schema_full_name"),
                "They are for the formats 'avro', 'protobuf', 'json_sr' and 'debezium_avro'.",
            ),
            _ if part.inline.is_some() && part.id.is_some() => (
                format!("{side}_schema and {side}_schema_id exclude each other"),
                "Records of an inline schema have no id.",
            ),
            Some(Language::Avro | Language::JsonSchema)
                if part.full_name.is_some() && (part.inline.is_some() || part.id.is_some()) =>
            {
                (
                    format!(
                        "the given schema has a name already, so it takes no {side}_schema_full_name"
                    ),
                    "Leave the option out.",
                )
            }
            _ => return Ok(()),
        };
        Err(SqlError::invalid_parameter(problem).with_hint(hint))
    }
}

fn invalid(message: impl Into<String>) -> SqlError {
    SqlError::new(SqlState::INVALID_TABLE_DEFINITION, message)
}

fn check_part(option: &str, format: Format, fields: &[&Field]) -> Result<()> {
    use Type::{Bool, Bytea, Float4, Float8, Int2, Int4, Int8, Text, Uuid, Varchar};
    let name = format.to_string().to_ascii_lowercase();
    let use_json = format!("Use {option} = 'json'.");
    if let Format::Delimited(delimiter @ ('"' | '\r' | '\n')) = format {
        return Err(SqlError::invalid_parameter(format!("{delimiter:?} cannot be a delimiter"))
            .with_hint("A delimiter is any one character but a double quote or a line break."));
    }
    if format == Format::Kafka && fields.len() > 1 {
        let message = format!("{option} 'kafka' holds one column, and there are {}", fields.len());
        return Err(invalid(message).with_hint(use_json));
    }
    let holds = |ty: &Type| match format {
        Format::Kafka => matches!(
            ty,
            Bool | Int2 | Int4 | Int8 | Float4 | Float8 | Text | Varchar(_) | Bytea | Uuid
        ),
        Format::Delimited(_) => !ty.is_nested(),
        Format::None => false,
        _ => true,
    };
    let Some(field) = fields.iter().find(|field| !holds(&field.ty)) else { return Ok(()) };
    let message =
        format!("{option} '{name}' cannot hold column \"{}\" of type {}", field.name, field.ty);
    let held = match format {
        Format::Kafka => "one boolean, integer, float, text, uuid or bytea column",
        Format::Delimited(_) => "no arrays, maps or structs",
        _ => "no columns",
    };
    Err(invalid(message).with_hint(format!("It holds {held}. {use_json}")))
}

fn check_origin(field: &Field, origin: &Origin) -> Result<()> {
    let (fits, wanted) = match origin {
        Origin::Key | Origin::Value => return Ok(()),
        Origin::Headers => (is_headers(&field.ty), "ARRAY<STRUCT<key STRING, value BYTES>>"),
        Origin::Header(_) => (field.ty == Type::Bytea, "BYTES"),
        Origin::Partition => (field.ty == Type::Int4, "INTEGER"),
        Origin::Deleted => (field.ty == Type::Bool, "BOOLEAN"),
        Origin::WindowStart | Origin::WindowEnd | Origin::Time | Origin::Offset => {
            (field.ty == Type::Int8, "BIGINT")
        }
    };
    if fits {
        return Ok(());
    }
    let message = format!("column \"{}\" cannot be of type {}", field.name, field.ty);
    Err(invalid(message).with_hint(format!("Declare it as {wanted}.")))
}

fn is_headers(ty: &Type) -> bool {
    let Some(Type::Struct(fields)) = ty.element() else { return false };
    let [key, value] = &fields[..] else { return false };
    key.name.eq_ignore_ascii_case("key")
        && value.name.eq_ignore_ascii_case("value")
        && matches!((&key.ty, &value.ty), (Type::Text | Type::Varchar(None), Type::Bytea))
}

fn check_time(time: &TimeColumn, columns: &[Field]) -> Result<()> {
    let Some(Field { name, ty }) = columns.get(time.column) else {
        return Err(SqlError::internal("the timestamp column is no column"));
    };
    let (problem, hint) = match (ty.unrounded(), &time.pattern) {
        (Type::Int8 | Type::Timestamp | Type::Timestamptz, None) => return Ok(()),
        (Type::Text | Type::Varchar(_), Some(pattern)) => return Pattern::new(pattern).map(drop),
        (Type::Text | Type::Varchar(_), None) => (
            "is text, so it needs a timestamp_format".to_owned(),
            "Add a Java date pattern, such as timestamp_format = 'yyyy-MM-dd HH:mm:ss'.",
        ),
        (Type::Int8 | Type::Timestamp | Type::Timestamptz, Some(_)) => {
            ("is not text, so it takes no timestamp_format".to_owned(), "Leave the option out.")
        }
        _ => (
            format!("is of type {ty}"),
            "Use a timestamp, a bigint of milliseconds, or text with a timestamp_format.",
        ),
    };
    let message = format!("timestamp column \"{name}\" {problem}");
    Err(SqlError::invalid_parameter(message).with_hint(hint))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Dialect;
    use crate::record::PartSchema;

    /// The error for a good schema after one change.
    fn error(change: impl FnOnce(&mut RecordSchema)) -> String {
        let mut schema = RecordSchema {
            columns: ["k", "a", "b"].map(|name| Field::new(name, Type::Text)).to_vec(),
            origins: vec![Origin::Key, Origin::Value, Origin::Value],
            required: Vec::new(),
            keyed: false,
            key_format: Format::Kafka,
            value_format: Format::Delimited(','),
            key_schema: PartSchema::default(),
            value_schema: PartSchema::default(),
            wrap_single_value: true,
            windowed: None,
            time: None,
            timestamp_unit: None,
            dialect: Dialect::Postgres,
        };
        assert_eq!(schema.check(), Ok(()));
        change(&mut schema);
        let error = schema.check().unwrap_err();
        assert!(error.hint.is_some(), "{error}");
        error.message.clone()
    }

    #[test]
    fn what_a_format_cannot_hold_is_refused() {
        assert_eq!(
            error(|schema| schema.columns[1].ty = Type::array(Type::Int4)),
            "value_format 'delimited' cannot hold column \"a\" of type integer[]"
        );
        assert_eq!(
            error(|schema| schema.columns[0].ty = Type::Date),
            "key_format 'kafka' cannot hold column \"k\" of type date"
        );
        assert_eq!(
            error(|schema| schema.value_format = Format::Kafka),
            "value_format 'kafka' holds one column, and there are 2"
        );
        assert_eq!(
            error(|schema| schema.key_format = Format::None),
            "key_format 'none' cannot hold column \"k\" of type text"
        );
        assert_eq!(
            error(|schema| schema.value_format = Format::None),
            "the format 'none' is only for keys"
        );
        assert_eq!(
            error(|schema| schema.columns[0].ty = Type::array(Type::map(Type::Text, Type::Text))),
            "key column \"k\" contains a map"
        );
        assert_eq!(
            error(|schema| schema.wrap_single_value = false),
            "wrap_single_value = false needs one value column, and there are 2"
        );
        assert_eq!(
            error(|schema| schema.key_format = Format::Delimited('"')),
            "'\"' cannot be a delimiter"
        );
        assert_eq!(
            error(|schema| schema.key_schema.inline = Some("\"int\"".to_owned())),
            "the KAFKA format has no key_schema"
        );
    }

    #[test]
    fn headers_windows_and_times_need_the_right_columns() {
        for origin in [Origin::Headers, Origin::Header("h".to_owned())] {
            assert_eq!(
                error(|schema| schema.origins[2] = origin),
                "column \"b\" cannot be of type text"
            );
        }
        assert_eq!(
            error(|schema| schema.windowed = Some(Windowed::Fixed { size: 0 })),
            "a window's size must be above zero"
        );
        let time = |ty: Type, pattern: Option<&str>| {
            let time = TimeColumn { column: 0, pattern: pattern.map(str::to_owned) };
            check_time(&time, &[Field::new("t", ty)]).map_err(|error| error.code.0)
        };
        assert_eq!(time(Type::Text, Some("yyyy-MM-dd")), Ok(()));
        assert_eq!(time(Type::Timestamp, None), Ok(()));
        assert_eq!(time(Type::Text, None), Err("22023"));
        assert_eq!(time(Type::Int8, Some("yyyy")), Err("22023"));
        assert_eq!(time(Type::Int4, None), Err("22023"));
        assert!(time(Type::Text, Some("yyyy'")).is_err());
    }
}
