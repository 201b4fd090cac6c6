//! A source that leaves its columns out is bound twice: to say what must be found out, which takes
//! I/O, and then with what was found.

use sqlparser::ast::ColumnOption;
use weir_types::record::{Format, PartSchema, Side};
use weir_types::{Field, Result};

use crate::bind::Binder;
use crate::bind::definition::{Definition, Inferred, Unfinished};
use crate::bind::topic::TopicOptions;
use crate::catalog::{Kind, Relation};
use crate::parse::{Column, CreateTable, Noun, Role, Rule, fold};

/// The names of the columns that a statement calls the key's.
fn declared_key(create: &CreateTable) -> Vec<String> {
    let is_key = |Column { role, definition, .. }: &&Column| {
        *role == Role::Key
            || definition.options.iter().any(|it| matches!(it.option, ColumnOption::PrimaryKey(_)))
    };
    let mut key: Vec<_> =
        create.columns.iter().filter(is_key).map(|it| fold(&it.definition.name)).collect();
    for constraint in &create.constraints {
        if let Rule::PrimaryKey(names) = &constraint.rule {
            key.extend(names.iter().map(|name| name.last().to_owned()));
        }
    }
    key
}

impl Binder<'_> {
    /// `None` if the statement declares all that can be known of its columns.
    pub(in crate::bind) fn unfinished_source(
        &self,
        create: &CreateTable,
    ) -> Result<Option<Definition>> {
        let key = declared_key(create);
        let is_value =
            |it: &Column| it.role == Role::Value && !key.contains(&fold(&it.definition.name));
        let lacks_value = !create.columns.iter().any(is_value);
        // A stream's key is left unread unless asked for, but ksqlDB reads one that has a schema.
        let lacks_key =
            key.is_empty() && (lacks_value || create.noun == Noun::Table || self.is_ksql());
        let is_primary = !key.is_empty() && create.columns.iter().all(|it| it.role != Role::Key);
        // These are refused whatever the topic holds.
        if create.options.is_empty() || create.noun == Noun::Stream && is_primary {
            return Ok(None);
        }
        let options =
            TopicOptions::take(&mut create.options.clone())?.or_default_formats(self.session)?;
        let (topic, wanted) = options.without_columns(self.dialect)?;
        let schema = topic.schema;
        let is_wanted = |side: &Side| {
            let has_schema = schema.format(*side).language().is_some();
            match (side, schema.format(*side)) {
                (Side::Key, Format::DebeziumJson) => {
                    lacks_key
                        && schema.value_format == Format::DebeziumJson
                        && (lacks_value || create.noun == Noun::Table)
                }
                (Side::Key, _) => {
                    has_schema
                        && (lacks_key
                            || key.is_empty() && schema.key_schema != PartSchema::default())
                }
                (Side::Value, Format::Json) => lacks_value && schema.wrap_single_value,
                (Side::Value, format) => lacks_value && (has_schema || format.is_debezium()),
            }
        };
        let sides: Vec<_> = Side::BOTH.into_iter().filter(is_wanted).collect();
        if sides.is_empty() {
            return Ok(None);
        }
        let (place, name) = self.new_name(&create.name)?;
        let named = self.placed(place, Relation::new(name, Vec::new(), Kind::Table, String::new()));
        let unfinished = Unfinished { topic: topic.name, schema, sides, create: create.clone() };
        Ok(Some(Definition {
            topic: Some(wanted),
            unfinished: Some(Box::new(unfinished)),
            ..named.into()
        }))
    }

    /// Where the key and the value have a field of one name, or it is declared, it is one column.
    pub fn finish_source(
        &mut self,
        source: &Unfinished,
        key: Vec<Field>,
        value: Vec<Field>,
    ) -> Result<Definition> {
        let (create, mut inferred) = (&source.create, Inferred::default());
        let declared: Vec<_> = create.columns.iter().map(|it| fold(&it.definition.name)).collect();
        let declared_as =
            |field: &Field| declared.iter().find(|name| name.eq_ignore_ascii_case(&field.name));
        if source.sides.contains(&Side::Key) {
            inferred.key =
                key.iter().map(|it| declared_as(it).unwrap_or(&it.name).clone()).collect();
        }
        // A change's row has its key's columns too, whichever of them are declared as the key.
        let keeps_key =
            source.sides.contains(&Side::Key) || source.schema.value_format.is_debezium();
        let (key, value) = (
            if keeps_key { key } else { Vec::new() },
            if source.sides.contains(&Side::Value) { value } else { Vec::new() },
        );
        for field in key.into_iter().chain(value).filter(|field| declared_as(field).is_none()) {
            if inferred.columns.iter().all(|other| other.name != field.name) {
                inferred.columns.push(field);
            }
        }
        self.create_with(create, inferred)
    }
}
